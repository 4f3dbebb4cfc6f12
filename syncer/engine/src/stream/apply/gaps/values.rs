//! Chooses, for each value that a change lacks, among the sources that may know it.

use redoflow_core::data::{Batch, Column, Row, Type, Value};
use redoflow_core::log::{Edit, Logged};

use super::{Gaps, is_history, needs_past};
use crate::stream::route::Route;

/// Other states of a change's row.
pub(super) struct Sources<'a> {
    /// Just before the change.
    pub old: Option<Row<'a>>,
    /// Before the change, as the target has it.
    pub stored: Option<Row<'a>>,
    /// Just after it.
    pub outcome: Option<Row<'a>>,
    /// Whichever row had its key at the commit.
    pub at_commit: Option<Row<'a>>,
    /// Whichever row has it now, where the source can no longer show the commit.
    pub today: Option<Row<'a>>,
}

pub(super) struct Completed {
    /// The row before the change and the row after it, where there is one.
    pub rows: Batch,
    /// The row after it, with only the values that are certain. Empty where no later change can
    /// need it.
    pub known: Batch,
    /// The inputs for which the row after it has no value.
    pub unknown: Vec<usize>,
}

fn first_known<const N: usize>(choices: [Value<'_>; N]) -> Value<'_> {
    choices
        .into_iter()
        .find(|value| *value != Value::Absent)
        .unwrap_or(Value::Absent)
}

pub(super) fn complete(
    route: &Route,
    before: Option<Row<'_>>,
    after: Option<Row<'_>>,
    gaps: &Gaps,
    sources: &Sources<'_>,
) -> Completed {
    let [old, outcome, at_commit, today] = [
        sources.old,
        sources.outcome,
        sources.at_commit,
        sources.today,
    ]
    .map(|row| usable_values(route, row));
    let edit_of = |input: usize| {
        gaps.edits
            .iter()
            .find(|(edited, _)| *edited == input)
            .map(|(_, edit)| edit)
    };
    let is_unchanged =
        |input: usize| edit_of(input).is_none() && route.logging.inputs[input] != Logged::Never;
    let new: Vec<Value<'_>> = after.into_iter().flat_map(Row::values).collect();

    let mut completed = Completed {
        rows: Batch::new(),
        known: Batch::new(),
        unknown: Vec::new(),
    };
    let mut old_values = vec![Value::Absent; old.len()];
    if let Some(before) = before {
        for (input, logged) in before.values().enumerate() {
            let is_kept = new.get(input) == Some(&Value::Absent) && is_unchanged(input);
            old_values[input] = first_known([
                logged,
                old[input],
                if is_kept {
                    outcome[input]
                } else {
                    Value::Absent
                },
            ]);
        }
        completed.rows.push_values(old_values.iter().copied());
    }
    if after.is_none() {
        return completed;
    }

    let mut given = Batch::new();
    for (input, logged) in new.into_iter().enumerate() {
        let column = &route.inputs[input];
        let old_value =
            old_values[input].or(sources.stored.map_or(Value::Absent, |row| row.get(input)));
        let rewritten = match edit_of(input) {
            Some(Edit::InPlace(patch)) => patch.apply(old_value),
            _ => None,
        };
        let (derived, likely) = match edit_of(input) {
            Some(Edit::Written(bytes)) => (lob_value(column, bytes), Value::Absent),
            Some(Edit::InPlace(_)) => (
                rewritten
                    .as_ref()
                    .map_or(Value::Absent, |it| lob_value(column, it)),
                Value::Absent,
            ),
            Some(Edit::Respelt(bytes)) => (Value::Absent, lob_value(column, bytes)),
            Some(Edit::Empty) => (Value::Absent, lob_value(column, &[])),
            Some(Edit::Null) => (Value::Absent, Value::Null),
            None if is_unchanged(input) => (old_value, Value::Absent),
            Some(Edit::Unknown) | None => (Value::Absent, Value::Absent),
        };
        let (known, value) = if is_history(route) {
            // The table can show a commit that shares this one's SCN, so the redo comes first.
            let known = first_known([logged, derived, outcome[input], likely]);
            (known, known)
        } else {
            let certain = first_known([logged, outcome[input], derived]);
            let known = if gaps.is_last {
                certain
            } else {
                first_known([certain, likely])
            };
            let later = at_commit[input].or(today[input]);
            // What is known may come from the target, which may have it from another row of today.
            // A row's last change must put that right.
            let rests_on_old_value =
                logged == Value::Absent && (is_unchanged(input) || rewritten.is_some());
            let first = if rests_on_old_value {
                today[input]
            } else {
                Value::Absent
            };
            (known, first_known([first, known, later, likely]))
        };
        given.push(value);
        if value == Value::Absent {
            completed.unknown.push(input);
        }
        if needs_past(route) {
            completed.known.push(known);
        }
    }
    given.end_row();
    completed.known.end_row();
    if is_history(route) || before.is_some() && can_be_judged(route, given.row(0)) {
        completed.rows.append(&given);
    } else {
        completed
            .rows
            .push_values(given.row(0).values().zip(&route.inputs).map(blank));
    }
    completed
}

fn lob_value<'a>(column: &Column, bytes: &'a [u8]) -> Value<'a> {
    match column.ty {
        Type::Bytes { .. } => Value::Bytes(bytes),
        _ => str::from_utf8(bytes).map_or(Value::Absent, Value::Text),
    }
}

/// One for each input.
fn usable_values<'a>(route: &Route, row: Option<Row<'a>>) -> Vec<Value<'a>> {
    let mut values: Vec<Value<'_>> = row.into_iter().flat_map(Row::values).collect();
    values.resize(route.inputs.len(), Value::Absent);
    // Where not every change comes by here, one that did not may have set the column.
    if is_history(route) && !route.logging.has_gaps {
        for (value, _) in values
            .iter_mut()
            .zip(&route.logging.inputs)
            .filter(|(_, it)| **it == Logged::Always)
        {
            *value = Value::Absent;
        }
    }
    values
}

/// An update leaves the target's value where ours is `Absent`, which works unless the filter or the
/// key needs it.
fn can_be_judged(route: &Route, row: Row<'_>) -> bool {
    if !row.has_absent_value() {
        return true;
    }
    let transform = &route.mapping().rows.transform;
    let values = Vec::from_iter(row.values());
    let mut key = Batch::new();
    transform.selects(&values).is_ok()
        && transform.key(&values, &mut key).is_ok()
        && !key.row(0).has_absent_value()
}

/// A mirror's value is unknown only if a later change deletes the row or moves it.
fn blank<'a>((value, column): (Value<'a>, &Column)) -> Value<'a> {
    match (value, column.ty) {
        (Value::Absent, Type::Text { .. }) if !column.nullable => Value::Text(""),
        (Value::Absent, Type::Bytes { .. }) if !column.nullable => Value::Bytes(&[]),
        (Value::Absent, _) => Value::Null,
        _ => value,
    }
}
