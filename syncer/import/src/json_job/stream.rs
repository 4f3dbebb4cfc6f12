//! A Chunjun job whose reader follows a log.

use redoflow_core::{Result, bail, names};
use redoflow_crds::{StreamTable, TableCommon};

use super::column_list;
use super::writer::Writer;
use crate::Work;
use crate::endpoint::Place;
use crate::log::{Followed, Log};
use crate::options::Options;
use crate::reading::Reading;

pub(super) fn follow(
    log: Log,
    reader: &mut Options,
    content: &mut Options,
    writer: &Writer,
    notes: &mut Vec<String>,
) -> Result<(Place, Work)> {
    if content.take("transformer").is_some()
        || !(writer.pre_sql.is_empty() && writer.post_sql.is_empty())
    {
        bail!(
            InvalidSpec,
            "a stream has no transformer, preSql or postSql; remove them, and use `columns` and `filter`"
        );
    }
    let Followed {
        place,
        tables: sources,
        operations,
        start,
    } = log.read(reader, notes)?;
    // They shape the event between Chunjun's reader and writer, not the rows.
    let is_split = reader.flag("split")?;
    _ = reader.take("pavingData");
    let listed = column_list(reader)?;
    let reading = Reading {
        columns: listed,
        targets: writer.columns.clone(),
        ..Reading::default()
    };
    let is_all = reading.columns.is_empty() && reading.targets.is_empty();
    let columns = if is_all {
        Vec::new()
    } else {
        reading.of_columns(notes)?.common.columns
    };

    let is_of_the_event = |name: &&str| matches!(name.split('_').next(), Some("before" | "after"));
    let mut read = columns.iter().filter_map(|column| column.source.as_deref());
    if let Some(name) = read.find(is_of_the_event).filter(|_| !is_split) {
        bail!(
            InvalidSpec,
            "{name} is a field of Chunjun's change event, so the job keeps a log of changes; list the table's \
             own columns, and set writeMode: History in the manifest. If it is a column, set split to true"
        );
    }

    let mut mapping = content.child("nameMapping");
    if mapping.take("fieldMappings").is_some() {
        bail!(
            InvalidSpec,
            "nameMapping.fieldMappings is not supported; remove it, and list the table's `columns`"
        );
    }
    let schemas = mapping.take("schemaMappings");
    let mut tables = mapping.child("tableMappings");
    let mut renamed = mapping.child("identifierMappings");
    for schema in tables.keys() {
        let mut in_schema = tables.child(&schema);
        for table in in_schema.keys() {
            renamed.insert(&format!("{schema}.{table}"), in_schema.required(&table)?);
        }
    }
    let mut entries = Vec::new();
    for source in &sources {
        let source = &source.to_string();
        let mut common = TableCommon {
            source: Some(source.into()),
            columns: columns.clone(),
            ..TableCommon::default()
        };
        let plain = source.replace('"', "");
        writer.direct(&mut common);
        if let (written_schema, "*") = names::split_schema(&writer.table) {
            let name = renamed.text(&plain)?.unwrap_or_else(|| "{table}".into());
            let mapped = schemas
                .as_ref()
                .zip(names::split_schema(&plain).0)
                .and_then(|(all, one)| all[one].as_str());
            if mapped.is_none() && !name.contains('.') {
                notes.push(
                    "the writer's table `*` became tables of the target's schema, where Chunjun used a schema \
                     named as the source's; for that, write `{schema}.{table}` in `target`"
                        .into(),
                );
            }
            let schema = mapped
                .or(written_schema)
                .filter(|schema| *schema != "*" && !name.contains('.'));
            common.target = Some(schema.map_or(name.clone(), |schema| format!("{schema}.{name}")));
        }
        entries.push(StreamTable {
            common,
            operations: Some(operations.clone()),
            write_mode: None,
        });
    }
    // A mapping is looked up by name, so one for a table that only a pattern takes would be lost.
    let has_schema_pattern = sources
        .iter()
        .any(|it| it.schema.as_deref().is_some_and(names::is_pattern));
    if (sources.iter().any(|it| it.is_pattern()) && !renamed.keys().is_empty())
        || (has_schema_pattern && schemas.is_some())
    {
        bail!(
            InvalidSpec,
            "nameMapping renames what the reader takes by a pattern; list the reader's tables by name"
        );
    }
    for options in [renamed, mapping] {
        options.finish(notes);
    }
    Ok((place, Work::Follow(entries, start)))
}
