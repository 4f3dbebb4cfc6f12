//! What a row of a [`Write`] says has happened.

use jiff::Timestamp;
use redoflow_core::data::{Column, Value};
use redoflow_core::db::{Action, Content, Write};
use redoflow_core::history;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A row of a snapshot, or of a SyncJob.
    Read,
    Create,
    Update,
    Delete,
    Truncate,
    /// Changes are missing here.
    Gap,
}

impl Operation {
    /// An event's `op`.
    pub fn code(self) -> &'static str {
        match self {
            Operation::Read => "r",
            Operation::Create => "c",
            Operation::Update => "u",
            Operation::Delete => "d",
            Operation::Truncate => "t",
            Operation::Gap => "gap",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub operation: Operation,
    pub before: Option<&'a [Value<'a>]>,
    pub after: Option<&'a [Value<'a>]>,
    /// `None` for a SyncJob.
    pub stamp: Option<Stamp<'a>>,
}

/// Where a change is in the source's log.
#[derive(Clone, Copy)]
pub struct Stamp<'a> {
    /// The SCN, the LSN or the number of its commit.
    pub place: Value<'a>,
    /// Within its transaction.
    pub sequence: Option<i64>,
    pub time: Option<Timestamp>,
    pub transaction: Option<&'a str>,
    /// The columns whose values nobody can know, separated by commas.
    pub unknown: Option<&'a str>,
}

/// The columns of `before` and `after`.
pub(crate) fn image_columns(write: &Write) -> &[Column] {
    match write.content {
        Content::Rows => &write.columns,
        Content::Changes => &write.columns[..history::image_width(write.columns.len())],
    }
}

/// The places of the key's columns in an image.
pub(crate) fn key_places(write: &Write) -> Vec<usize> {
    let Some(subject) = &write.subject else {
        return write.key.clone();
    };
    let place = |name: &String| image_columns(write).iter().position(|it| it.name == *name);
    subject.key.iter().filter_map(place).collect()
}

impl<'a> Event<'a> {
    /// `values` are one row of `write`.
    pub fn of(write: &Write, values: &'a [Value<'a>]) -> Event<'a> {
        let (first, rest) = values.split_at(image_columns(write).len());
        let [
            before @ ..,
            word,
            place,
            sequence,
            time,
            transaction,
            unknown,
        ] = rest
        else {
            return Event::of_row(write.action, first);
        };
        let (operation, before, after) = match word.as_str().unwrap_or_default() {
            "insert" => (Operation::Create, None, Some(first)),
            "update" => (Operation::Update, Some(before), Some(first)),
            "delete" => (Operation::Delete, Some(before), None),
            "snapshot" => (Operation::Read, None, Some(first)),
            "truncate" => (Operation::Truncate, None, None),
            _ => (Operation::Gap, None, None),
        };
        let stamp = Stamp {
            place: *place,
            sequence: sequence.as_i64(),
            time: instant(*time),
            transaction: transaction.as_str(),
            unknown: unknown.as_str(),
        };
        Event {
            operation,
            before,
            after,
            stamp: Some(stamp),
        }
    }

    fn of_row(action: Action, row: &'a [Value<'a>]) -> Event<'a> {
        let (operation, before, after) = match action {
            Action::Delete => (Operation::Delete, Some(row), None),
            _ => (Operation::Read, None, Some(row)),
        };
        Event {
            operation,
            before,
            after,
            stamp: None,
        }
    }

    /// Whether the column of the write is NULL only because nobody can know its value.
    pub(crate) fn lacks(&self, column: &Column) -> bool {
        let unknown = self.stamp.and_then(|stamp| stamp.unknown);
        unknown.is_some_and(|names| format!(",{names},").contains(&format!(",{},", column.name)))
    }
}

fn instant(time: Value<'_>) -> Option<Timestamp> {
    let Value::TimestampTz(at, offset) = time else {
        return None;
    };
    offset.to_timestamp(at).ok()
}
