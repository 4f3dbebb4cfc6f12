//! One event on each line.

use std::io::{Error, Result, Write as Sink};

use redoflow_core::data::Batch;
use redoflow_core::db::Write;
use redoflow_events::{Encoder, Event, Plain};

pub fn is_unfinished(line: &[u8]) -> bool {
    (line.starts_with(Plain::OPENING) || Plain::OPENING.starts_with(line))
        && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err()
}

pub fn is_from(line: &[u8], stream: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Line {
        source: Source,
    }
    #[derive(serde::Deserialize)]
    struct Source {
        name: String,
    }
    serde_json::from_slice::<Line>(line).is_ok_and(|event| event.source.name == stream)
}

/// `stream` is the name of the stream that writes, if one does.
pub fn write_all(
    write: &Write,
    batch: &Batch,
    stream: Option<&str>,
    out: &mut impl Sink,
) -> Result<()> {
    let encoder = Plain::new(write, stream);
    let mut line = Vec::new();
    for row in batch.rows() {
        let values: Vec<_> = row.values().collect();
        line.clear();
        let event = Event::of(write, &values);
        encoder.event(&event, &mut line).map_err(Error::other)?;
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}
