//! What a pattern matches beside tables: views and routines are named, and sequences are copied.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::db::TableName;
use redoflow_core::db::schema::Sequence;

use super::pairing::{Pairing, Standing};
use super::translator::Languages;
use super::{Blueprint, naming, not_copied};
use crate::plan::{Plan, Planner, wildcard_selects};

pub(super) const NO_SUCH_KIND: &str = "copySchema does not carry its kind";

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

/// Those in the schemas of the copies.
pub(super) async fn target_sequences(
    planner: &Planner<'_>,
    pairings: &[Pairing],
    languages: Languages<'_>,
) -> Result<BTreeSet<TableName>> {
    let schemas: BTreeSet<&String> = pairings.iter().map(|it| &it.target.name.schema).collect();
    let mut names = BTreeSet::new();
    let mut session = planner.target.get().await?;
    for schema in schemas {
        let sequences = languages.target.sequences(&mut *session, schema).await?;
        names.extend(sequences.into_iter().map(|sequence| sequence.name));
    }
    session.release();
    Ok(names)
}

/// An application draws from these by itself, so no column leads to them.
pub(super) async fn copy_free_sequences(
    planner: &Planner<'_>,
    pairings: &[Pairing],
    languages: Languages<'_>,
    known: &BTreeSet<TableName>,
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
            let pair = (sequence.name.clone(), copy.clone());
            let is_free = !bound.contains(&sequence.name)
                && !blueprint.free_sequences.contains(&pair)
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
            if sequence.next.is_none() {
                let obstacle = "this login cannot see where it stands";
                plan.notes.add(not_copied(obstacle), subject);
                continue;
            }
            if !known.contains(&copy) {
                let sequence = Sequence {
                    name: copy,
                    ..sequence
                };
                blueprint.additions.push(sql.create_sequence(&sequence));
            }
            blueprint.free_sequences.push(pair);
        }
    }
    Ok(())
}
