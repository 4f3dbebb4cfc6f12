//! What a pattern matches beside tables: views and routines are named, and sequences are copied.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::db::TableName;
use redoflow_core::db::schema::Sequence;

use super::pairing::{Pairing, Standing};
use super::sequence_names::{SequenceNames, Wanted};
use super::translator::Languages;
use super::{Blueprint, naming, not_copied};
use crate::plan::{Plan, Planner, wildcard_selects};

pub(super) const NO_SUCH_KIND: &str = "copySchema does not carry its kind";

pub(super) const GRANT: &str = "(`check --grants` prints the grant)";

/// Without `copySchema` it names only views, whose rows a person may have expected.
pub(super) async fn note_objects(planner: &Planner<'_>, plan: &mut Plan) -> Result<()> {
    let Some(sql) = planner.source.dialect().schema() else {
        return Ok(());
    };
    let by_wildcard = plan.links.iter().filter(|(_, is_wildcard)| **is_wildcard);
    let schemas: BTreeSet<&String> = by_wildcard.map(|(link, _)| &link.source.schema).collect();
    for schema in schemas {
        let mut session = planner.source.get().await?;
        let objects = match sql.objects(&mut *session, schema).await {
            Ok(objects) => objects,
            Err(error) if error.reason.is_transient() => return Err(error),
            Err(error) => {
                let remark = format!("its views and routines cannot be listed ({error})");
                plan.notes.add(remark, format!("schema {schema}"));
                continue;
            }
        };
        session.release();
        for object in objects {
            let name = TableName::new(schema, object.name);
            let is_selected = planner.entries.iter().any(|it| wildcard_selects(it, &name));
            if !is_selected || plan.links.keys().any(|link| link.source == name) {
                continue;
            }
            let has_rows = object.kind.ends_with("view") || object.kind.ends_with("table");
            let subject = format!("{} {name}", object.kind);
            if has_rows {
                let remark = "left out, since a pattern takes only plain tables \
                              (an entry that names one copies its rows)";
                plan.notes.add(remark, subject);
            } else if planner.spec.copy_schema() {
                plan.notes.add(not_copied(NO_SUCH_KIND), subject);
            }
        }
    }
    Ok(())
}

/// A server may hide what the login has no right to, so that no list can name it.
pub(super) async fn note_unseen(
    planner: &Planner<'_>,
    pairings: &[Pairing],
    languages: Languages<'_>,
    plan: &mut Plan,
    blueprint: &mut Blueprint,
) -> Result<()> {
    let copied = pairings.iter().filter(|it| it.standing == Standing::Copied);
    blueprint.source_schemas = copied.map(|it| it.source.name.schema.clone()).collect();
    let mut session = planner.source.get().await?;
    for schema in &blueprint.source_schemas {
        for kind in languages.source.unseen_kinds(&mut *session, schema).await? {
            let remark =
                format!("neither copied nor listed, since this login may not see them {GRANT}");
            plan.notes.add(remark, format!("any {kind} of {schema}"));
        }
    }
    session.release();
    Ok(())
}

/// An application draws from these by itself, so no column leads to them.
pub(super) async fn copy_free_sequences(
    planner: &Planner<'_>,
    pairings: &[Pairing],
    languages: Languages<'_>,
    copies: &mut SequenceNames<'_>,
    plan: &mut Plan,
    blueprint: &mut Blueprint,
) -> Result<()> {
    let sql = languages.target;
    let counters = pairings.iter().flat_map(|pairing| &pairing.counters);
    let bound: BTreeSet<&TableName> = counters.map(|counter| &counter.sequence.name).collect();
    let mut homes = BTreeMap::new();
    for pairing in pairings.iter().filter(|it| it.standing == Standing::Copied) {
        let place = (&pairing.source.name.schema, pairing.entry.index);
        homes.entry(place).or_insert(pairing);
    }
    for ((schema, _), pairing) in homes {
        if !wildcard_selects(&pairing.entry, &pairing.source.name) {
            continue;
        }
        let mut session = planner.source.get().await?;
        let sequences = languages.source.sequences(&mut *session, schema).await?;
        session.release();
        for sequence in sequences {
            let name = naming::shortened(&languages.name(&sequence.name.name), sql);
            let copy = TableName::new(&pairing.target.name.schema, name);
            let is_it = |(original, other): &(TableName, TableName)| {
                *original == sequence.name && other.schema == copy.schema
            };
            let is_free = !bound.contains(&sequence.name)
                && !blueprint.free_sequences.iter().any(is_it)
                && wildcard_selects(&pairing.entry, &sequence.name);
            if !is_free {
                continue;
            }
            let subject = format!("sequence {}", sequence.name);
            if sql.next_value(&copy).is_none() {
                plan.notes
                    .add(not_copied("the target cannot have it"), subject);
                continue;
            }
            blueprint.source_sequences.insert(sequence.name.clone());
            if sequence.next.is_none() {
                let obstacle = format!("this login cannot see where it stands {GRANT}");
                plan.notes.add(not_copied(&obstacle), subject);
                continue;
            }
            let wanted = Wanted {
                original: &sequence.name,
                preferred: copy,
                is_owned: false,
            };
            let copy = copies.choose(wanted, &mut plan.notes);
            let pair = (sequence.name.clone(), copy.clone());
            if !copies.exists(&copy) {
                let sequence = Sequence {
                    name: copy,
                    start: sequence.start_in_step(),
                    ..sequence
                };
                blueprint.additions.push(sql.create_sequence(&sequence));
            }
            blueprint.free_sequences.push(pair);
        }
    }
    Ok(())
}
