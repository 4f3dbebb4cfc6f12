//! DataX's JSON, and Chunjun's, which grew from it.

mod hive;
mod limits;
mod stream;
mod writer;

use std::borrow::Cow;
use std::sync::LazyLock;

use jsonc_parser::ParseOptions;
use redoflow_core::db::Role;
use redoflow_core::{Result, bail, error};
use redoflow_crds::{JobTable, JobWriteMode, Watermark};
use regex::{Captures, Regex};
use serde_json::Value;

use self::writer::Writer;
use super::endpoint::{Place, Plugin, regex};
use super::options::Options;
use super::reading::{self, Reading};
use super::{Draft, Work, sql, transformers};

/// How deeply a job file's lists and maps may nest.
const MAX_DEPTH: usize = 64;

pub(super) fn read(document: Value, notes: &mut Vec<String>) -> Result<Vec<Draft>> {
    let mut root = Options::new("", document);
    let mut job = root.child("job");
    let Ok([mut content]) = <[Options; 1]>::try_from(job.children("content")) else {
        bail!(
            InvalidSpec,
            "job.content must hold one reader and its writer, as in a DataX or Chunjun job"
        );
    };
    let (plugin, mut reader) = section(&mut content, "reader", notes)?;
    let (writer_plugin, writer) = section(&mut content, "writer", notes)?;
    let writer = Writer::read(
        writer_plugin,
        writer,
        matches!(plugin, Plugin::Log(_)),
        notes,
    )?;
    let mut common = limits::read(job.child("setting"), root.child("core"), notes)?;
    common.batch_size = writer.batch_size;
    let parts = match plugin {
        Plugin::Log(log) => vec![stream::follow(
            log,
            &mut reader,
            &mut content,
            &writer,
            notes,
        )?],
        _ => copy(&mut reader, &mut content, &writer, notes)?,
    };
    for options in [reader, content, job, root] {
        options.finish(notes);
    }
    let draft = |(source, work)| Draft {
        source,
        target: writer.place.clone(),
        common: common.clone(),
        work,
    };
    Ok(parts.into_iter().map(draft).collect())
}

pub(super) fn parse(text: &str) -> Result<Value> {
    fn depth(value: &Value) -> usize {
        let fields = value
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.values());
        fields
            .chain(value.as_array().into_iter().flatten())
            .map(|inner| depth(inner) + 1)
            .max()
            .unwrap_or(0)
    }
    let options = ParseOptions {
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let value = jsonc_parser::parse_to_serde_value(&escape_line_breaks(text), &options).map_err(
        |cause| {
            let line = text
                .lines()
                .nth(cause.line_display() - 1)
                .unwrap_or_default();
            let hint = if line.contains('$') {
                "; a variable must stand in quotes"
            } else {
                ""
            };
            error!(InvalidSpec, "it is not JSON: {cause}{hint}")
        },
    )?;
    if depth(&value) > MAX_DEPTH {
        bail!(
            InvalidSpec,
            "it nests deeper than the limit of {MAX_DEPTH} levels"
        );
    }
    Ok(value)
}

/// DataX lets a string run over several lines. The breaks are added again after it, so that errors
/// name the right line.
fn escape_line_breaks(text: &str) -> Cow<'_, str> {
    static COMMENT_OR_STRING: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"(?s)//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"#)
    });
    COMMENT_OR_STRING.replace_all(text, |found: &Captures<'_>| match found.get(1) {
        Some(string) => {
            let string = string.as_str().replace("\r\n", "\n").replace('\r', "\n");
            string.replace('\n', "\\n").replace('\t', "\\t")
                + &"\n".repeat(string.matches('\n').count())
        }
        None => found[0].to_owned(),
    })
}

/// The reader's or the writer's plugin and parameters.
fn section(content: &mut Options, key: &str, notes: &mut Vec<String>) -> Result<(Plugin, Options)> {
    let mut section = Options::new(key, content.take(key).unwrap_or_default());
    let role = if key == "reader" {
        Role::Source
    } else {
        Role::Target
    };
    let plugin = Plugin::named(&section.required("name")?, role)?;
    let parameters = Options::new(key, section.take("parameter").unwrap_or_default());
    section.finish(notes);
    Ok((plugin, parameters))
}

/// A select list, or nothing for `*`. Chunjun writes a column as an object, with a `value` for a
/// constant.
fn column_list(options: &mut Options) -> Result<String> {
    let item = |mut column: Options| match column.scalar() {
        Some(text) => Ok(sql::code(&text).to_owned()),
        None => match (column.required("name")?, column.text("value")?) {
            (name, Some(constant)) => Ok(format!("{} AS {name}", sql::quote(&constant))),
            (name, None) => Ok(name),
        },
    };
    let list = options
        .children("column")
        .into_iter()
        .map(item)
        .collect::<Result<Vec<_>>>()?
        .join(", ");
    Ok(if list.trim() == "*" {
        String::new()
    } else {
        list
    })
}

fn copy(
    reader: &mut Options,
    content: &mut Options,
    writer: &Writer,
    notes: &mut Vec<String>,
) -> Result<Vec<(Place, Work)>> {
    let login = Place::login(reader)?;
    let reading = Reading {
        columns: column_list(reader)?,
        filter: reader
            .text("where")?
            .map(|filter| filter.trim_end_matches([';', '；']).to_owned()),
        split_by: reader.text("splitPk")?,
        transformers: transformers::read(content, notes)?,
        targets: writer.columns.clone(),
    };
    let start = reader.text("startLocation")?;
    let watermark = reader.text("increColumn")?.map(|column| Watermark {
        columns: vec![column],
        ..Watermark::default()
    });
    notes.extend(start.map(|start| {
        format!("not carried over: startLocation {start}; give it as watermark.start")
    }));
    let custom = reader.text("customSql")?;

    let mut parts: Vec<(Place, JobTable)> = Vec::new();
    for mut connection in reader.children("connection") {
        let place = login.at(&connection.texts("jdbcUrl")?, notes)?;
        let tables = reading::by_schema(
            &connection.texts("table")?,
            connection.text("schema")?.as_deref(),
        )?;
        let queries = connection.texts("querySql")?;
        if let Some(custom) = &custom {
            parts.push((
                place.clone(),
                reading.of_tables(&[format!("({}) custom", sql::code(custom))], notes)?,
            ));
        }
        for tables in tables.iter().filter(|_| custom.is_none()) {
            parts.push((place.clone(), reading.of_tables(tables, notes)?));
        }
        for query in &queries {
            parts.push((place.clone(), reading.of_query(query, notes)?));
        }
        connection.finish(notes);
    }
    let Some(last) = parts.len().checked_sub(1) else {
        bail!(InvalidSpec, "the reader names no table or querySql")
    };
    if last > 0 && writer.mode == JobWriteMode::Overwrite {
        bail!(
            InvalidSpec,
            "the job would become several, of which each replaces the others' rows; read one connection and schema"
        );
    }
    let finish = |(index, (place, mut table)): (usize, (Place, JobTable))| {
        writer.direct(&mut table.common);
        table.write_mode = Some(writer.mode);
        table.watermark = watermark.clone();
        table.pre_sql = if index == 0 {
            writer.pre_sql.clone()
        } else {
            Vec::new()
        };
        table.post_sql = if index == last {
            writer.post_sql.clone()
        } else {
            Vec::new()
        };
        (place, Work::Copy(Box::new(table)))
    };
    Ok(parts.into_iter().enumerate().map(finish).collect())
}
