//! `before`, `after`, `op` and `source`, with values that a person can read.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::data::Value;
use redoflow_core::db::Write;
use serde::Serialize;

use crate::event::{image_columns, key_places};
use crate::{Encoder, Event, json};

pub struct Plain<'a> {
    write: &'a Write,
    stream: Option<&'a str>,
    labels: Vec<Vec<u8>>,
    key: Vec<usize>,
}

#[derive(Serialize)]
struct Source<'a> {
    schema: &'a str,
    table: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unknown: Option<Vec<&'a str>>,
    #[serde(flatten)]
    commit: Option<Commit<'a>>,
}

#[derive(Serialize)]
struct Commit<'a> {
    /// Under the name of its column: `scn`, `lsn` or `number`.
    #[serde(flatten)]
    place: BTreeMap<&'a str, String>,
    ssn: Option<i64>,
    ts_ms: Option<i64>,
    #[serde(rename = "txId")]
    transaction: Option<&'a str>,
}

impl<'a> Plain<'a> {
    /// How each event begins.
    pub const OPENING: &'static [u8] = b"{\"before\":";

    /// `stream` becomes `source.name`.
    pub fn new(write: &'a Write, stream: Option<&'a str>) -> Self {
        let columns = image_columns(write).iter();
        Plain {
            write,
            stream,
            labels: columns.map(|column| json::label(&column.name)).collect(),
            key: key_places(write),
        }
    }

    fn image(&self, row: Option<&[Value<'_>]>, out: &mut Vec<u8>) -> Result<()> {
        match row {
            Some(row) => self.members(0..row.len(), row, out)?,
            None => out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    fn members(
        &self,
        places: impl Iterator<Item = usize>,
        row: &[Value<'_>],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        json::object(places, out, |place, out| {
            out.extend_from_slice(&self.labels[place]);
            spell(row[place], out);
            Ok(())
        })
    }

    fn source(&self, event: &Event<'a>) -> Source<'a> {
        let commit = event.stamp.map(|stamp| Commit {
            place: [(self.place_name(), stamp.place.to_string())].into(),
            ssn: stamp.sequence,
            ts_ms: stamp.time.map(|time| time.as_millisecond()),
            transaction: stamp.transaction,
        });
        let unknown = event.stamp.and_then(|stamp| stamp.unknown);
        Source {
            schema: &self.write.table.schema,
            table: &self.write.table.name,
            name: self.stream,
            unknown: unknown.map(|names| names.split(',').collect()),
            commit,
        }
    }

    fn place_name(&self) -> &'a str {
        let name = &self.write.columns[2 * self.labels.len() + 1].name;
        name.split('_').nth(1).unwrap_or(name)
    }
}

impl Encoder for Plain<'_> {
    fn key(&self, row: &[Value<'_>], out: &mut Vec<u8>) -> Result<()> {
        self.members(self.key.iter().copied(), row, out)
    }

    fn event(&self, event: &Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(Plain::OPENING);
        self.image(event.before, out)?;
        out.extend_from_slice(b",\"after\":");
        self.image(event.after, out)?;
        out.extend_from_slice(b",\"op\":");
        json::value(event.operation.code(), out);
        out.extend_from_slice(b",\"source\":");
        json::value(&self.source(event), out);
        out.push(b'}');
        Ok(())
    }
}

/// Numbers keep all their digits, bytes are base64, and times are text.
pub(crate) fn spell(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Null | Value::Absent => out.extend_from_slice(b"null"),
        Value::Bool(flag) => json::value(&flag, out),
        Value::Int(number) => json::integer(number, out),
        Value::Decimal(digits) => out.extend_from_slice(digits.as_bytes()),
        Value::Float(number) if number.is_finite() => json::value(&number, out),
        Value::Text(text) => json::value(text, out),
        Value::Bytes(bytes) => json::base64(bytes, out),
        _ => json::value(&value.to_string(), out),
    }
}
