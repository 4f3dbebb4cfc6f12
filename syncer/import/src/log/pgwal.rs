//! Chunjun's PostgreSQL WAL source, whose settings are the same in JSON and in SQL.

use redoflow_core::{Result, bail};
use redoflow_crds::StartFrom;

use super::{
    Followed, Tables, any_position, no_such_start, operations, slot_note, start_from, zone_note,
};
use crate::endpoint::Place;
use crate::options::Options;

pub(super) fn read(
    options: &mut Options,
    login: &Place,
    notes: &mut Vec<String>,
) -> Result<Followed> {
    let place = login.at(&options.any_texts(&["url", "jdbcUrl"])?, notes)?;
    // Chunjun, too, connects to the URL's database.
    let database = options.text("databaseName")?;
    if database.is_some() && database != place.database() {
        notes.push("not carried over: databaseName; the URL names the database".into());
    }
    if let Some(path) = any_position(options, &["lsn"])? {
        return Err(no_such_start(&path, "an LSN", ""));
    }
    let slot = options.text("slotName")?;
    notes.push(slot_note(slot.as_deref().unwrap_or("of the old job")));
    notes.push(zone_note("timestamptz", None));

    let path = options.path("tableList");
    let mut tables = Vec::new();
    // Flink puts semicolons between a list's items.
    let listed = options.texts("tableList")?.join(",");
    for item in listed
        .split([',', ';'])
        .map(str::trim)
        .filter(|it| !it.is_empty())
    {
        let [schema, name] = item.split('.').collect::<Vec<_>>()[..] else {
            bail!(InvalidSpec, "{path}: write `{item}` as SCHEMA.TABLE");
        };
        if item.contains('*') {
            bail!(
                InvalidSpec,
                "{path}: Chunjun takes no pattern such as `{item}` here; list the tables"
            );
        }
        tables.push(Tables {
            schema: Some(exactly(schema)),
            name: exactly(name),
        });
    }
    if tables.is_empty() {
        bail!(InvalidSpec, "{path} is missing");
    }
    notes.push(
        "only the listed tables are followed; Chunjun also took their namesakes in other schemas"
            .into(),
    );
    Ok(Followed {
        place,
        tables,
        operations: operations(options)?,
        start: start_from(StartFrom::Now),
    })
}

/// Chunjun compares names as they are written.
fn exactly(name: &str) -> String {
    if name
        .chars()
        .all(|it| it.is_lowercase() || it.is_ascii_digit() || it == '_')
    {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
