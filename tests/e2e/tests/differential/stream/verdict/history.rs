//! Holds a `History` table to the source's changes: each once, in order, and with its true values.

use std::collections::VecDeque;

use crate::case::Row;
use crate::model::Snapshot;
use crate::stream::model::Event;
use crate::stream::source::{ADDED_DEFAULT, Change};
use crate::verdict::{Verdict, fault};

/// What each source calls the column that orders its commits.
const POSITIONS: [&str; 3] = ["change_scn", "change_lsn", "change_number"];

/// A row of the table, without its position.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    operation: String,
    before: Row,
    after: Row,
    /// The columns that the row says are unknown.
    unknown: Vec<String>,
}

impl Record {
    fn found(row: &Row) -> Record {
        let mut before = Row::new();
        let mut after = Row::new();
        for (column, value) in row
            .iter()
            .filter(|(column, _)| !column.starts_with("change_"))
        {
            match column.strip_prefix("before_") {
                Some(column) => before.insert(column.into(), value.clone()),
                None => after.insert(column.clone(), value.clone()),
            };
        }
        let unknown = row
            .get("change_unknown")
            .into_iter()
            .flat_map(|list| list.split(','))
            .map(str::to_lowercase);
        Record {
            unknown: unknown.collect(),
            ..Record::new(&row["change_op"], Some(&before), Some(&after))
        }
    }

    fn of(change: &Change) -> Record {
        let operation = match (&change.before, &change.after) {
            (None, _) => "insert",
            (_, None) => "delete",
            _ => "update",
        };
        Record::new(operation, change.before.as_ref(), change.after.as_ref())
    }

    /// A change from before a column was renamed may have its value under either name.
    fn new(operation: &str, before: Option<&Row>, after: Option<&Row>) -> Record {
        let [before, after] = [before, after].map(|row| {
            let mut row = row.cloned().unwrap_or_default();
            if let Some(value) = row.remove("renamed") {
                row.insert("extra".into(), value);
            }
            row
        });
        Record {
            operation: operation.into(),
            before,
            after,
            unknown: Vec::new(),
        }
    }

    /// Gives up the values that `found` calls unknown, unless the statement wrote them and so the
    /// redo has them. The redo lacks LOBs, and the default of a column that was added after the row
    /// was written.
    fn forget_unknown(&mut self, found: &Record) {
        let [before, after] = [&self.before, &self.after].map(|row| row.get("body"));
        let extends_old_value = before
            .zip(after)
            .is_some_and(|(before, after)| after.starts_with(before));
        let needs_old_value = self.operation == "update" && (before == after || extends_old_value);
        let has_default = self
            .before
            .get("added")
            .is_some_and(|value| value == ADDED_DEFAULT);
        let keeps_default = has_default && self.after.get("added") == self.before.get("added");
        for column in &found.unknown {
            match column.as_str() {
                "body" if needs_old_value => self.after.remove("body"),
                "before_body" if self.operation != "insert" => self.before.remove("body"),
                "added" if keeps_default => self.after.remove("added"),
                "before_added" if has_default => self.before.remove("added"),
                _ => continue,
            };
            self.unknown.push(column.clone());
        }
    }

    fn tag(&self) -> Option<&String> {
        self.after.get("tag").or(self.before.get("tag"))
    }
}

pub fn tells(table: &str, events: &[Event], after: &Snapshot) -> Verdict {
    let Some(found) = after.get(table) else {
        return fault("a table is missing", table);
    };
    let mut rows: Vec<_> = found.rows.values().collect();
    rows.sort_by_key(|row| {
        let [place, sequence] = [&POSITIONS[..], &["change_seq"]].map(|columns| {
            let value = columns.iter().find_map(|column| row.get(*column));
            value.unwrap().parse::<i64>().unwrap()
        });
        (
            place,
            sequence,
            row["change_op"] != "gap",
            row["change_op"] != "snapshot",
        )
    });
    let records: Vec<_> = rows.into_iter().map(Record::found).collect();
    from_snapshot(&records, events, Cause::Start)
        .or_else(|wrong| fault(wrong.symptom, format!("{table}: {}", wrong.detail)))
}

/// Why a snapshot is expected.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Start,
    Gap,
    /// An earlier run began to record changes, and stopped before it had copied the rows.
    Owed,
}

/// The records start with a snapshot, which one of the runs has taken. That run passes over the
/// changes before it, but none that an earlier run had to bring.
fn from_snapshot(records: &[Record], events: &[Event], cause: Cause) -> Verdict {
    let length = records
        .iter()
        .take_while(|record| record.operation == "snapshot")
        .count();
    let mut snapshot: Vec<_> = records[..length].iter().collect();
    snapshot.sort();
    let mut faults = Vec::new();
    let mut has_skipped = cause != Cause::Gap;
    for (index, event) in events.iter().enumerate() {
        let Event::Run {
            rows,
            may_copy_again,
            caught_up,
            ..
        } = event
        else {
            if cause == Cause::Owed {
                break;
            }
            has_skipped = true;
            continue;
        };
        if cause != Cause::Gap || *may_copy_again {
            let mut right: Vec<_> = rows
                .iter()
                .map(|row| Record::new("snapshot", None, Some(row)))
                .collect();
            right.sort();
            let is_owed = snapshot.is_empty() && !caught_up;
            let verdict = if is_owed || right.iter().eq(snapshot.iter().copied()) {
                follows(
                    &records[length..],
                    &events[index + 1..],
                    is_owed && !right.is_empty(),
                )
            } else {
                fault(
                    "a History has a wrong snapshot",
                    format!("\nexpected: {right:?}\nfound:    {snapshot:?}"),
                )
            };
            let Err(wrong) = verdict else { return Ok(()) };
            faults.push(wrong);
        }
        if *caught_up && has_skipped {
            break;
        }
    }
    // The run whose snapshot fits says most about what is wrong.
    match faults
        .into_iter()
        .min_by_key(|wrong| wrong.symptom.ends_with("snapshot"))
    {
        Some(wrong) => Err(wrong),
        None => fault(
            "a History has a gap or snapshot without a cause",
            format!("before {:?}", records.first()),
        ),
    }
}

fn follows(records: &[Record], events: &[Event], owes_snapshot: bool) -> Verdict {
    let mut events: VecDeque<_> = events.iter().cloned().collect();
    let is_due = |event: &Event| matches!(event, Event::Run { rows, caught_up: true, .. } if !rows.is_empty());
    let lacks_snapshot = || {
        fault(
            "a History lacks its snapshot",
            "a stream stopped before it, and went on without it",
        )
    };
    for (index, record) in records.iter().enumerate() {
        if record.operation == "gap" {
            let gaps = records[index..]
                .iter()
                .take_while(|record| record.operation == "gap")
                .count();
            let events = &*events.make_contiguous();
            let after_gaps =
                |gaps: usize| from_snapshot(&records[index + gaps..], events, Cause::Gap);
            // Gaps that follow one another are tries at one copy, unless the table was empty at an
            // earlier copy.
            return if (1..gaps).any(|gaps| after_gaps(gaps).is_ok()) {
                Ok(())
            } else {
                after_gaps(gaps)
            };
        } else if record.operation == "snapshot" && owes_snapshot {
            return from_snapshot(&records[index..], events.make_contiguous(), Cause::Owed);
        }
        while let Some(run) = events.pop_front_if(|event| matches!(event, Event::Run { .. })) {
            if owes_snapshot && is_due(&run) {
                return lacks_snapshot();
            }
        }
        let mut right = match events.remove(place_in_statement(record, &events)) {
            Some(Event::Change(change)) => Record::of(&change),
            Some(_) => Record::new("truncate", None, None),
            None => {
                return fault(
                    "a History has a change that never happened",
                    format!("{record:?}"),
                );
            }
        };
        let next_run = events.iter().find(|event| {
            matches!(
                event,
                Event::Run {
                    caught_up: true,
                    ..
                }
            )
        });
        if matches!(
            next_run,
            Some(Event::Run {
                lacks_undo: true,
                ..
            })
        ) {
            right.forget_unknown(record);
        }
        if *record != right {
            let is_same_change = record.operation == right.operation && record.tag() == right.tag();
            let symptom = if is_same_change {
                "a History has a wrong value"
            } else {
                "a History has a wrong change"
            };
            return fault(
                symptom,
                format!("\nexpected: {right:?}\nfound:    {record:?}"),
            );
        }
    }
    match events
        .iter()
        .find(|event| !matches!(event, Event::Run { .. }))
    {
        Some(event) => fault("a History lacks a change", format!("{event:?}")),
        None if owes_snapshot && events.iter().any(is_due) => lacks_snapshot(),
        None => Ok(()),
    }
}

/// The rows of one statement may come in any order.
fn place_in_statement(record: &Record, events: &VecDeque<Event>) -> usize {
    let Some(Event::Change(first)) = events.front() else {
        return 0;
    };
    let is_it = |event: &Event| match event {
        Event::Change(change) => {
            change.statement == first.statement
                && record.tag().is_some_and(|tag| tag == change.tag())
        }
        _ => false,
    };
    events.iter().position(is_it).unwrap_or(0)
}
