//! How changes are laid out in `redoflow_undo`. Every later release must read it.
//!
//! A record is a row whose first value is a [`Form`] in JSON. Each further value is a [`Change`],
//! which is a row too.

use redoflow_core::Result;
use redoflow_core::data::{Column, Row, Value, comparable_as_written};
use redoflow_core::db::{TableName, Write};
use serde::{Deserialize, Serialize};

use super::log::{Kind, Log, damaged};
use crate::write::Session;

const RECORD_BYTES: usize = 512 << 10;

/// The table and the columns of some changes, as they were then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Form {
    schema: String,
    table: String,
    /// Each column's name, and its declared type.
    pub columns: Vec<(String, String)>,
    /// Empty for rows without a key.
    pub key: Vec<String>,
    /// The further columns, which the target filled with their defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<String>,
}

impl Form {
    pub fn of(write: &Write) -> Form {
        let describe = |column: &Column| (column.name.clone(), column.declared.clone());
        Form {
            schema: write.table.schema.clone(),
            table: write.table.name.clone(),
            columns: write.columns.iter().map(describe).collect(),
            key: write.key_columns().map(|it| it.name.clone()).collect(),
            filled: Vec::new(),
        }
    }

    pub fn table(&self) -> TableName {
        TableName::new(&self.schema, &self.table)
    }
}

/// What a write did to one row.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// Empty for a row without a key.
    pub key: Row<'a>,
    /// `None` if it was inserted.
    pub before: Option<Row<'a>>,
    /// The row's [`digests`], or without a key the row itself. `None` if it was deleted.
    pub after: Option<&'a [u8]>,
}

impl<'a> Change<'a> {
    pub fn encode(self, out: &mut Vec<u8>) {
        let before = self.before.map(Row::as_bytes);
        for part in [Some(self.key.as_bytes()), before, self.after] {
            part.map_or(Value::Null, Value::Bytes).encode(out);
        }
    }

    pub fn decode(encoded: Row<'a>) -> Change<'a> {
        Change {
            key: encoded.nested(0).unwrap_or(Row::from_bytes(&[])),
            before: encoded.nested(1),
            after: encoded.nested(2).map(Row::as_bytes),
        }
    }
}

/// Tells whether a value is still the one that was written. `scratch` is only room to work in.
pub fn digest(value: Value<'_>, column: &Column, scratch: &mut Vec<u8>) -> [u8; 4] {
    scratch.clear();
    comparable_as_written(value, column, scratch);
    crc32fast::hash(scratch).to_be_bytes()
}

/// Replaces `out` with a [`digest`] for each column, so that one may be dropped meanwhile.
pub fn digests(row: Row<'_>, columns: &[Column], scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    out.clear();
    for (value, column) in row.values().zip(columns) {
        out.extend(digest(value, column, scratch));
    }
}

/// A record as it is read back.
pub struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    pub fn form(&self) -> Result<Form> {
        let json = Row::from_bytes(self.0).get(0).as_str();
        serde_json::from_str(json.ok_or_else(damaged)?).map_err(|_| damaged())
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'a>> + use<'a> {
        let values = Row::from_bytes(self.0).values();
        values.filter_map(|value| match value {
            Value::Bytes(change) => Some(Change::decode(Row::from_bytes(change))),
            _ => None,
        })
    }
}

/// Gathers changes of one form into records.
pub struct Recorder<'a> {
    log: &'a Log,
    kind: Kind,
    record: Vec<u8>,
    /// The length of a record without changes.
    start: usize,
    change: Vec<u8>,
}

impl<'a> Recorder<'a> {
    pub fn new(log: &'a Log, kind: Kind, form: &Form) -> Self {
        let mut record = Vec::new();
        Value::Text(&serde_json::json!(form).to_string()).encode(&mut record);
        Recorder {
            log,
            kind,
            start: record.len(),
            record,
            change: Vec::new(),
        }
    }

    pub async fn push(&mut self, session: &mut Session, change: Change<'_>) -> Result<()> {
        self.change.clear();
        change.encode(&mut self.change);
        Value::Bytes(&self.change).encode(&mut self.record);
        if self.record.len() >= RECORD_BYTES {
            self.flush(session).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self, session: &mut Session) -> Result<()> {
        if self.record.len() > self.start {
            self.log.add(session, self.kind, &self.record).await?;
            self.record.truncate(self.start);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use jiff::tz::Offset;
    use redoflow_core::data::{Batch, Interval, Type};

    use super::*;

    #[test]
    fn a_change_keeps_the_bytes_that_targets_already_hold() {
        let noon = date(2026, 3, 1).at(12, 0, 0, 5);
        let mut rows = Batch::new();
        rows.push_values([Value::Int(7)]);
        rows.push_values([
            Value::Null,
            Value::Bool(true),
            Value::Decimal("1.50"),
            Value::Float(0.5),
            Value::Text("é"),
            Value::Bytes(&[9]),
            Value::Date(noon.date()),
            Value::Time(noon.time()),
            Value::Timestamp(noon),
            Value::TimestampTz(noon, Offset::constant(8)),
            Value::Interval(Interval {
                months: 1,
                days: 2,
                nanos: 3,
            }),
            Value::Native("NaN"),
        ]);
        let after = digest(
            Value::Decimal("7.0"),
            &Column::new("", Type::NUMBER),
            &mut Vec::new(),
        );
        let mut encoded = Vec::new();
        Change {
            key: rows.row(0),
            before: Some(rows.row(1)),
            after: Some(&after),
        }
        .encode(&mut encoded);
        let released = "0800000009048000000000000007080000007300030500000004312e3530063fe000000000000007\
            00000002c3a90800000001090907ea03010a0c0000000000050b07ea03010c0000000000050c07ea\
            03010c000000000005000070800d0000000000000001000000000000000200000000000000000000\
            0000000000030e000000034e614e080000000476ba55db";
        assert_eq!(hex::encode(encoded), released);
    }
}
