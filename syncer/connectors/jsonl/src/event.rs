//! Lines in the shape of Debezium's change events: `before`, `after`, `op` and `source`.

use std::collections::BTreeMap;
use std::io::{Result, Write as Sink};

use base64::Engine;
use redoflow_core::data::{Batch, Column, Value};
use redoflow_core::db::{Action, Content, Write};
use redoflow_core::history;
use serde::Serialize;

const OPENING: &[u8] = b"{\"before\":";

/// An event's `source`.
#[derive(Serialize)]
struct Origin<'a> {
    schema: &'a str,
    table: &'a str,
    /// Of the stream.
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
    xid: Option<&'a str>,
}

pub fn is_unfinished(line: &[u8]) -> bool {
    (line.starts_with(OPENING) || OPENING.starts_with(line))
        && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err()
}

pub fn is_from(line: &[u8], stream: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Event {
        source: Source,
    }
    #[derive(serde::Deserialize)]
    struct Source {
        name: String,
    }
    serde_json::from_slice::<Event>(line).is_ok_and(|event| event.source.name == stream)
}

/// Plain rows become the events of a snapshot. `stream` is the name of the stream that writes, if
/// one does.
pub fn write_all(
    write: &Write,
    batch: &Batch,
    stream: Option<&str>,
    out: &mut impl Sink,
) -> Result<()> {
    let width = match write.content {
        Content::Rows => write.columns.len(),
        Content::Changes => history::image_width(write.columns.len()),
    };
    for row in batch.rows() {
        let values: Vec<_> = row.values().collect();
        let (first, rest) = values.split_at(width);
        let mut source = Origin {
            schema: &write.table.schema,
            table: &write.table.name,
            name: stream,
            unknown: None,
            commit: None,
        };
        let (op, before, after) = match rest {
            [before @ .., operation, scn, sequence, time, xid, unknown] => {
                source.unknown = unknown.as_str().map(|names| names.split(',').collect());
                source.commit = Some(Commit {
                    place: [(place_name(write, width), scn.to_string())].into(),
                    ssn: sequence.as_i64(),
                    ts_ms: millis(time),
                    xid: xid.as_str(),
                });
                match operation.as_str().unwrap_or_default() {
                    "insert" => ("c", None, Some(first)),
                    "update" => ("u", Some(before), Some(first)),
                    "delete" => ("d", Some(before), None),
                    "snapshot" => ("r", None, Some(first)),
                    "truncate" => ("t", None, None),
                    other => (other, None, None),
                }
            }
            _ if write.action == Action::Delete => ("d", Some(first), None),
            _ => ("r", None, Some(first)),
        };
        out.write_all(OPENING)?;
        image(&write.columns, before, out)?;
        out.write_all(b",\"after\":")?;
        image(&write.columns, after, out)?;
        write!(out, ",\"op\":\"{op}\",\"source\":")?;
        serde_json::to_writer(&mut *out, &source)?;
        out.write_all(b"}\n")?;
    }
    Ok(())
}

fn place_name(write: &Write, width: usize) -> &str {
    let name = &write.columns[2 * width + 1].name;
    name.strip_prefix("change_").unwrap_or(name)
}

fn millis(time: &Value<'_>) -> Option<i64> {
    let Value::TimestampTz(at, offset) = time else {
        return None;
    };
    offset
        .to_timestamp(*at)
        .ok()
        .map(|time| time.as_millisecond())
}

/// Numbers keep all their digits, bytes are base64, and times are text.
fn image(columns: &[Column], values: Option<&[Value<'_>]>, out: &mut impl Sink) -> Result<()> {
    let Some(values) = values else {
        return out.write_all(b"null");
    };
    for (position, (column, value)) in columns.iter().zip(values).enumerate() {
        out.write_all(if position == 0 { b"{" } else { b"," })?;
        serde_json::to_writer(&mut *out, &column.name)?;
        out.write_all(b":")?;
        match *value {
            Value::Null | Value::Absent => out.write_all(b"null")?,
            Value::Bool(_) | Value::Int(_) | Value::Decimal(_) => write!(out, "{value}")?,
            Value::Float(number) if number.is_finite() => {
                serde_json::to_writer(&mut *out, &number)?
            }
            Value::Text(text) => serde_json::to_writer(&mut *out, text)?,
            Value::Bytes(bytes) => write!(
                out,
                "\"{}\"",
                base64::prelude::BASE64_STANDARD.encode(bytes)
            )?,
            _ => serde_json::to_writer(&mut *out, &value.to_string())?,
        }
    }
    out.write_all(b"}")
}
