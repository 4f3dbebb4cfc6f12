//! A writer's parameters: where the rows go, and what a matching row gets.

use redoflow_core::{Result, bail};
use redoflow_crds::{JobWriteMode, TableCommon};

use super::{column_list, hive};
use crate::endpoint::{Place, Plugin, load_urls};
use crate::options::Options;
use crate::reading::{self, loosely};
use crate::{sql, variables};

#[derive(Default)]
pub(super) struct Writer {
    pub place: Place,
    pub table: String,
    /// None for all.
    pub columns: Vec<String>,
    pub mode: JobWriteMode,
    pub key: Vec<String>,
    pub updated: Vec<String>,
    pub partitions: Vec<hive::Partition>,
    pub batch_size: Option<i32>,
    pub pre_sql: Vec<String>,
    pub post_sql: Vec<String>,
}

impl Writer {
    pub fn read(
        plugin: Plugin,
        mut options: Options,
        streams: bool,
        notes: &mut Vec<String>,
    ) -> Result<Writer> {
        match plugin {
            Plugin::Hdfs if streams => bail!(
                InvalidSpec,
                "a log cannot go to hdfswriter; write a CdcStream into Iceberg"
            ),
            Plugin::Hdfs => return hive::read(options, notes),
            _ => {}
        }
        let mut connections = options.children("connection");
        let mut connection = connections.pop().unwrap_or_default();
        // Older Doris and StarRocks writers have no `connection`.
        let mut either = |keys: &[&str]| {
            Ok::<_, redoflow_core::Error>(connection.any_text(keys)?.or(options.any_text(keys)?))
        };
        let url = either(&["jdbcUrl", "url"])?;
        let schema = either(&["selectedDatabase", "database", "schema"])?;
        let listed = [connection.texts("table")?, options.texts("table")?].concat();
        let written = match reading::by_schema(&listed, None)?.concat().as_slice() {
            [only] if connections.is_empty() => only.clone(),
            [] => bail!(InvalidSpec, "the writer names no table"),
            _ => bail!(
                InvalidSpec,
                "a writer that spreads rows over several tables is not supported; name one"
            ),
        };
        let mut place = Place::login(&mut options)?;
        let mut table = written.clone();
        if url.is_some() || plugin == Plugin::Jdbc {
            place = place.at(url.as_slice(), notes)?;
        }
        match (plugin, schema) {
            (Plugin::StreamLoad(scheme), database) => {
                let load_urls = load_urls(&mut options, notes)?;
                place = place.for_stream_load(scheme, &load_urls, database, notes)?;
            }
            (_, Some(schema)) => table = format!("{schema}.{table}"),
            _ => {}
        }
        let listed = column_list(&mut options)?;
        if let Some(name) = variables::names(&listed).first() {
            bail!(
                InvalidSpec,
                "the writer's columns hold ${{{name}}}; write their names in the job"
            );
        }
        let (mode, key) = mode(plugin, &mut options, streams, notes)?;
        let mut statements = |key: &str| -> Result<Vec<String>> {
            Ok(options
                .texts(key)?
                .iter()
                .map(|statement| statement.replace("@table", &written))
                .collect())
        };
        let writer = Writer {
            pre_sql: statements("preSql")?,
            post_sql: statements("postSql")?,
            columns: sql::list(&listed)?.into_iter().map(str::to_owned).collect(),
            updated: names(&mut options, "updateColumn")?,
            batch_size: if plugin == Plugin::Jdbc {
                options.limit("batchSize")?
            } else {
                None
            },
            place,
            table,
            mode,
            key,
            partitions: Vec::new(),
        };
        for options in [connection, options] {
            options.finish(notes);
        }
        Ok(writer)
    }

    pub fn direct(&self, table: &mut TableCommon) {
        table.target = Some(self.table.clone());
        hive::direct(&self.partitions, self.mode, table);
        if self.mode == JobWriteMode::Upsert {
            table.primary_key = self.key.clone();
            table.update_columns = self.updated.clone();
        }
    }
}

/// With the key that it matches rows on, if it names one.
fn mode(
    plugin: Plugin,
    options: &mut Options,
    streams: bool,
    notes: &mut Vec<String>,
) -> Result<(JobWriteMode, Vec<String>)> {
    let written = options
        .any_text(&["writeMode", "mode"])?
        .unwrap_or_else(|| "insert".into());
    let (word, in_brackets) = written.split_once('(').unwrap_or((&written, ""));
    let mut key = split(in_brackets.trim_end_matches(')'));
    // Chunjun lists the columns under the index's name.
    for mut item in options.children("updateKey") {
        key.extend(item.scalar());
        key.extend(
            item.keys()
                .first()
                .map(|index| names(&mut item, index))
                .transpose()?
                .unwrap_or_default(),
        );
    }
    key.extend([names(options, "primaryKey")?, names(options, "uniqueKey")?].concat());
    let is_chunjun_upsert = options.keys().iter().any(|key| key == "allReplace");
    let keeps_values = is_chunjun_upsert && !options.flag("allReplace")?;
    let mode = match word.trim().to_lowercase().as_str() {
        _ if streams => JobWriteMode::Upsert,
        _ if plugin != Plugin::Jdbc => {
            notes.push("a stream load became Upsert; for a table without a unique key, set writeMode: Insert".into());
            JobWriteMode::Upsert
        }
        "insert" => JobWriteMode::Insert,
        "update" | "upsert" | "merge" => JobWriteMode::Upsert,
        "replace" => {
            notes.push(
                "replace became Upsert, which leaves a row's unmapped columns as they are".into(),
            );
            JobWriteMode::Upsert
        }
        _ => bail!(
            InvalidSpec,
            "the writeMode `{written}` is not supported; use insert, replace or update"
        ),
    };
    if keeps_values && mode == JobWriteMode::Upsert {
        notes.push(
            "not carried over: allReplace false; a NULL at the source replaces the target's value"
                .into(),
        );
    }
    if mode == JobWriteMode::Insert && !key.is_empty() {
        notes
            .push("not carried over: the writer's key, which writeMode insert does not use".into());
    }
    Ok((mode, key))
}

fn names(options: &mut Options, key: &str) -> Result<Vec<String>> {
    Ok(split(&options.texts(key)?.join(",")))
}

fn split(listed: &str) -> Vec<String> {
    listed
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(loosely)
        .collect()
}
