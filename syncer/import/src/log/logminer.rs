//! Chunjun's LogMiner source, whose settings are the same in JSON and in SQL but for their
//! spelling.

use jiff::Timestamp;
use redoflow_core::{Result, bail, names};
use redoflow_crds::{Start, StartFrom};

use super::{Followed, Tables, operations, start_from as from};
use crate::endpoint::Place;
use crate::options::Options;

pub(super) fn read(
    options: &mut Options,
    login: &Place,
    notes: &mut Vec<String>,
) -> Result<Followed> {
    let urls = options.any_texts(&["jdbcUrl", "url", "jdbc-url"])?;
    let default = options.any_text(&["schema", "schema-name", "database-name"])?;
    let listed = options.any_texts(&["table-name", "table"])?.join(",");
    if listed.is_empty() {
        bail!(InvalidSpec, "{} is missing", options.path("table"));
    }
    let tables = listed.split(',').map(|typed| {
        let (schema, name) = names::split_schema(typed);
        Tables {
            schema: schema.map(str::to_owned).or(default.clone()),
            name: name.into(),
        }
    });
    Ok(Followed {
        place: login.at(&urls, notes)?,
        tables: tables.collect(),
        operations: operations(options)?,
        start: start(options, notes)?,
    })
}

fn start(options: &mut Options, notes: &mut Vec<String>) -> Result<Start> {
    let position = options
        .any_text(&["readPosition", "read-position"])?
        .unwrap_or_else(|| "current".into());
    Ok(match position.to_lowercase().as_str() {
        "current" => from(StartFrom::Now),
        "scn" => Start {
            scn: options.any_text(&["startSCN", "startScn", "start-scn"])?,
            ..from(StartFrom::Scn)
        },
        "time" => {
            let milliseconds = options
                .any_text(&["startTime", "start-time"])?
                .and_then(|text| text.parse().ok());
            let Some(Ok(time)) = milliseconds.map(Timestamp::from_millisecond) else {
                bail!(
                    InvalidSpec,
                    "the read position `time` needs a start time in milliseconds since 1970"
                );
            };
            Start {
                time: Some(time),
                ..from(StartFrom::Time)
            }
        }
        "all" => {
            notes.push("the read position `all` became a snapshot, which also has rows older than the redo".into());
            from(StartFrom::Snapshot)
        }
        _ => bail!(
            InvalidSpec,
            "the read position `{position}` is not all, current, time or scn"
        ),
    })
}
