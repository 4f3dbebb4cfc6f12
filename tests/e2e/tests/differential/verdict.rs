//! Holds a command's outcome, and the target after it, to the model.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_e2e::Outcome;

use crate::case::{Row, World};
use crate::model::{self, Comparison, Expected, Snapshot};
use crate::spec::Reading;

/// The reasons with which a spec may be refused. Any other says that something broke on the way.
const REFUSALS: [&str; 4] = [
    "InvalidSpec",
    "Unsupported",
    "KeyMissing",
    "LateCommitsUnknown",
];

#[derive(Clone, Debug)]
pub struct Fault {
    /// The same for faults that look alike. A case shrinks as long as it keeps its symptom.
    pub symptom: String,
    pub detail: String,
}

pub type Verdict = Result<(), Fault>;

pub fn fault(symptom: impl Into<String>, detail: impl Into<String>) -> Verdict {
    Err(Fault {
        symptom: symptom.into(),
        detail: detail.into(),
    })
}

pub fn reason(outcome: &Outcome) -> &str {
    outcome.json["reason"].as_str().unwrap_or("no reason")
}

pub fn message(outcome: &Outcome) -> String {
    outcome.json["message"]
        .as_str()
        .map_or_else(|| format!("{:.2000}", outcome.output()), str::to_owned)
}

pub fn succeeded(command: &str, outcome: &Outcome) -> Verdict {
    if outcome.code == Some(0) {
        return Ok(());
    }
    fault(
        format!("{command} failed with {}", reason(outcome)),
        message(outcome),
    )
}

pub fn refused(command: &str, outcome: &Outcome, why: &str) -> Verdict {
    if outcome.code == Some(0) {
        return fault(format!("{command} accepted what it must refuse"), why);
    }
    if REFUSALS.contains(&reason(outcome)) {
        Ok(())
    } else {
        succeeded(command, outcome)
    }
}

/// The refused tables must keep their rows, though one that was missing may have been created. The
/// run may have written the other tables, or failed on them first.
pub fn refused_run(
    refusals: &BTreeMap<String, &str>,
    expected: &Expected,
    outcome: &Outcome,
    before: &Snapshot,
    after: &Snapshot,
) -> Verdict {
    let others_may_fail = expected.rejects() > 0 || expected.may_reject;
    if !(others_may_fail && reason(outcome) == "RowRejected") {
        refused("a run", outcome, &format!("{refusals:?}"))?;
    }
    let rows_in = |snapshot: &Snapshot, table: &str| {
        snapshot
            .get(table)
            .map(|found| found.rows.clone())
            .unwrap_or_default()
    };
    if let Some(table) = refusals
        .keys()
        .find(|table| rows_in(before, table) != rows_in(after, table))
    {
        return fault("a run changed a table that it must refuse", table);
    }
    rows(expected, after, false)
}

pub fn unchanged(command: &str, before: &Snapshot, after: &Snapshot) -> Verdict {
    match before
        .keys()
        .chain(after.keys())
        .find(|table| before.get(*table) != after.get(*table))
    {
        Some(table) => fault(
            format!("{command} changed the target"),
            format!(
                "{table} was {:?}\nand is {:?}",
                before.get(table),
                after.get(table)
            ),
        ),
        None => Ok(()),
    }
}

pub fn run(world: &World, expected: &Expected, outcome: &Outcome, after: &Snapshot) -> Verdict {
    let rejects = expected.rejects();
    let limit = world.spec.error_limit.unwrap_or(0);
    let doubtful = expected.may_reject || expected.ambiguous;
    if reason(outcome) == "RowRejected" && (rejects > limit || doubtful && limit <= 1) {
        return rows(expected, after, false);
    }
    succeeded("a run", outcome)?;
    rows(expected, after, true)?;

    let warnings = outcome.json["warnings"].as_array().into_iter().flatten();
    let warning = warnings
        .into_iter()
        .find(|warning| warning["reason"] == "RowsRejected");
    // A row that may still wait for an open transaction need not have been tried yet.
    let must_report = rejects > 0 && !expected.ambiguous && !world.commit_pending;
    match warning {
        None if must_report => fault(
            "a run did not report its rejects",
            format!("{rejects} rows are not in the target"),
        ),
        Some(warning) if rejects == 0 && !doubtful => {
            fault("a run reported rejects and has none", warning.to_string())
        }
        Some(warning) if must_report && rejects > limit => {
            fault("a run passed its errorLimit", warning.to_string())
        }
        _ => Ok(()),
    }
}

pub fn repair(expected: &Expected, outcome: &Outcome, after: &Snapshot) -> Verdict {
    succeeded("a repair", outcome)?;
    rows(expected, after, true)
        .or_else(|wrong| fault(format!("after a repair, {}", wrong.symptom), wrong.detail))
}

/// After a run that was not `complete`, each row may be as it was or as it is wanted, but nothing
/// else.
fn rows(expected: &Expected, after: &Snapshot, complete: bool) -> Verdict {
    if let Some(table) = after
        .keys()
        .find(|table| !expected.tables.contains_key(*table))
    {
        return fault("a run made a table that the spec does not ask for", table);
    }
    for (table, fates) in &expected.tables {
        if complete && !after.contains_key(table) {
            return fault("a table is missing", table);
        }
        let found = after
            .get(table)
            .map(|found| found.rows.clone())
            .unwrap_or_default();
        for key in fates.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
            let fate = fates.get(key).cloned().unwrap_or_default();
            let row = found.get(key).cloned();
            let mut allowed = fate.also_right.clone();
            allowed.push(fate.after().clone());
            if !complete || expected.ambiguous {
                allowed.extend([fate.before.clone(), fate.wanted.clone()]);
            }
            if expected.ambiguous && (fate.overwritten || fate.left_source) {
                allowed.push(None);
            }
            if !allowed.contains(&row) {
                return wrong_row(
                    &format!("{table}, id {:?}", key.0),
                    key.1 > 0,
                    &fate.before,
                    fate.after(),
                    &row,
                );
            }
        }
    }
    Ok(())
}

pub fn wrong_row(
    place: &str,
    repeat: bool,
    before: &Option<Row>,
    right: &Option<Row>,
    found: &Option<Row>,
) -> Verdict {
    let symptom = match (right, found) {
        (_, None) if before.is_some() => "a row was lost",
        (_, None) => "a row did not arrive",
        (None, _) if repeat => "a row was repeated",
        (None, _) if before.is_some() => "a row was not deleted",
        (None, _) => "a row arrived that must not",
        _ if found == before => "a row was not updated",
        _ => "a row has a wrong value",
    };
    let show = |row: &Option<Row>| match row {
        Some(row) => row
            .iter()
            .map(|(column, value)| format!("{column}={value:?}"))
            .collect::<Vec<_>>()
            .join(" "),
        None => "no row".into(),
    };
    fault(
        symptom,
        format!(
            "{place}\nbefore:   {}\nexpected: {}\nfound:    {}",
            show(before),
            show(right),
            show(found)
        ),
    )
}

/// Between like databases, a table that the run created has its source's column names and types.
pub fn created_alike(
    world: &World,
    source: &BTreeMap<String, Vec<(String, String)>>,
    before: &Snapshot,
    after: &Snapshot,
) -> Verdict {
    let loads = world.spec.loads(&world.tables);
    for entry in &loads {
        let mut writers = loads.iter().filter(|other| other.target == entry.target);
        let is_plain =
            writers.all(|writer| writer.reading == Reading::Table && !writer.masks_secret);
        let is_new =
            is_plain && !world.spec.wording.names_types() && !before.contains_key(&entry.target);
        let Some(created) = after.get(&entry.target).filter(|_| is_new) else {
            continue;
        };
        let mapped = model::mapped_columns(world, entry);
        let name = &world.tables[entry.table].name;
        let (_, columns) = source
            .iter()
            .find(|(table, _)| table.eq_ignore_ascii_case(name))
            .unwrap();
        for column in columns
            .iter()
            .filter(|(name, _)| mapped.contains(&name.to_lowercase()))
        {
            if !created.columns.contains(column) {
                let found = created
                    .columns
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case(&column.0));
                return fault(
                    "a created column is not like its source",
                    format!("{column:?} became {found:?}"),
                );
            }
        }
    }
    Ok(())
}

pub fn verify(expected: &Comparison, outcome: &Outcome) -> Verdict {
    if *expected == Comparison::Refused {
        return refused("verify", outcome, "entries share a table without scopes");
    }
    if outcome.json["missing"].is_null() {
        return fault(
            format!("verify failed with {}", reason(outcome)),
            message(outcome),
        );
    }
    let counts = ["missing", "extra", "different"].map(|name| outcome.json[name].as_u64().unwrap());
    let says_equal = outcome.code == Some(0);
    let detail = format!(
        "the model has {expected:?}, and verify {counts:?}: {}",
        outcome.json["tables"]
    );
    match expected {
        Comparison::Equal if !says_equal => fault("verify saw differences in equal tables", detail),
        Comparison::Counts(_) | Comparison::Unequal if says_equal => {
            fault("verify missed a difference", detail)
        }
        Comparison::Counts(right) if *right != counts => fault("verify miscounted", detail),
        _ => Ok(()),
    }
}
