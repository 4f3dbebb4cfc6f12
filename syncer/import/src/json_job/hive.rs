//! `hdfswriter`, which fills a Hive table's folder, as a writer of an Iceberg table.

use redoflow_core::{Result, bail};
use redoflow_crds::{ColumnMapping, Iceberg, JobWriteMode, TableCommon};

use super::writer::Writer;
use crate::endpoint::Place;
use crate::options::Options;
use crate::{sql, variables};

const URL: &str = "iceberg://CATALOG:8181/WAREHOUSE";
/// They say where and how the files were written.
const OF_FILES: [&str; 7] = [
    "defaultFS",
    "fileName",
    "fileType",
    "compress",
    "fieldDelimiter",
    "encoding",
    "hadoopConfig",
];

/// A folder such as `dt=${dt}`.
pub(super) struct Partition {
    column: String,
    value: String,
}

pub(super) fn read(mut options: Options, notes: &mut Vec<String>) -> Result<Writer> {
    let (namespace, table, partitions) = parse_path(&options.required("path")?)?;
    let mut columns = Vec::new();
    let mut definitions = Vec::new();
    for mut column in options.children("column") {
        let name = column.required("name")?;
        definitions.push(format!("{name} {}", spark_type(&column.required("type")?)));
        columns.push(name);
    }
    if columns.is_empty() || !variables::names(&columns.join(" ")).is_empty() {
        bail!(
            InvalidSpec,
            "the writer must name each column, with its type"
        );
    }
    let mode = mode(&options.required("writeMode")?, notes)?;
    for key in OF_FILES {
        options.take(key);
    }
    options.finish(notes);

    let names = Vec::from_iter(partitions.iter().map(|it| it.column.as_str()));
    definitions.extend(names.iter().map(|name| format!("{name} STRING")));
    let partitioning = match names.is_empty() {
        true => String::new(),
        false => format!(" PARTITIONED BY ({})", names.join(", ")),
    };
    notes.push(format!(
        "the files in HDFS became an Iceberg table in Parquet on S3, which has none of the old rows; put your REST \
         catalog in place of {URL}, and create the table, as in Spark: CREATE TABLE {namespace}.{table} ({}) USING \
         iceberg{partitioning}",
        definitions.join(", ")
    ));
    notes.push(
        "a value that its column cannot hold exactly is rejected, and no longer rounded or cut"
            .into(),
    );
    let mut place = Place::default();
    place.endpoint.url = Some(URL.into());
    place.endpoint.iceberg = Some(Iceberg {
        namespace: Some(namespace),
        ..Iceberg::default()
    });
    Ok(Writer {
        place,
        table,
        columns,
        mode,
        partitions,
        ..Writer::default()
    })
}

/// `.../NAMESPACE.db/TABLE/COLUMN=VALUE/...`. Hive keeps the tables of `default` in no such folder.
fn parse_path(path: &str) -> Result<(String, String, Vec<Partition>)> {
    let mut folders = Vec::from_iter(path.split('/').filter(|it| !it.is_empty()));
    let mut partitions = Vec::new();
    while let Some((column, value)) = folders.last().and_then(|last| last.split_once('=')) {
        let (column, value) = (column.to_lowercase(), value.to_owned());
        partitions.insert(0, Partition { column, value });
        folders.pop();
    }
    let table = folders.pop().unwrap_or_default();
    let namespace = folders
        .last()
        .and_then(|it| it.strip_suffix(".db"))
        .unwrap_or("default");
    let is_name =
        |text: &str| !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || it == '_');
    let columns = partitions.iter().map(|it| it.column.as_str());
    if !columns.chain([namespace, table]).all(is_name) {
        bail!(
            InvalidSpec,
            "the writer's path must end in DATABASE.db/TABLE and any folders COLUMN=VALUE, with variables only in the values"
        );
    }
    Ok((namespace.into(), table.into(), partitions))
}

fn mode(written: &str, notes: &mut Vec<String>) -> Result<JobWriteMode> {
    match written.to_lowercase().as_str() {
        "append" => {
            notes.push(
                "append became Insert, so a second run adds its rows again; if a script emptied the folder first, set \
                 writeMode: Overwrite, with the partition as targetScope"
                    .into(),
            );
            Ok(JobWriteMode::Insert)
        }
        "truncate" | "overwrite" | "nonconflict" => {
            notes.push(format!(
                "{written} became Overwrite, which replaces all rows of the folder's table or partition in one step, \
                 whatever their fileName; if other jobs fill that folder too, add a partition column that tells them apart"
            ));
            Ok(JobWriteMode::Overwrite)
        }
        _ => bail!(
            InvalidSpec,
            "the writeMode `{written}` is not supported; use append, nonConflict or truncate"
        ),
    }
}

/// Hive's TIMESTAMP has no zone, and its texts need no length.
fn spark_type(hive: &str) -> String {
    match hive.to_uppercase().as_str() {
        "TIMESTAMP" => "TIMESTAMP_NTZ".into(),
        text if text.starts_with("VARCHAR") || text.starts_with("CHAR") => "STRING".into(),
        other => other.into(),
    }
}

/// Hive takes a partition's values from its path, and Iceberg from the rows.
pub(super) fn direct(partitions: &[Partition], mode: JobWriteMode, table: &mut TableCommon) {
    let constants = partitions.iter().map(|it| ColumnMapping {
        target: it.column.clone(),
        expression: Some(sql::quote(&it.value)),
        ..ColumnMapping::default()
    });
    match table.columns.is_empty() {
        true => table.override_columns.extend(constants),
        false => table.columns.extend(constants),
    }
    let terms = partitions
        .iter()
        .map(|it| format!("\"{}\" = {}", it.column, sql::quote(&it.value)));
    if mode == JobWriteMode::Overwrite && !partitions.is_empty() {
        table.target_scope = Some(Vec::from_iter(terms).join(" AND "));
    }
}
