//! Reads a table's range, list or hash partitions from the dictionary.

use redoflow_core::db::schema::{Definition, Object, Partition, texts};
use redoflow_core::db::{Connection, TableName};
use redoflow_core::{Reason, Result};

use super::definition::{about, code};
use super::string;

pub async fn read(
    session: &mut dyn Connection,
    table: &TableName,
    definition: &mut Definition,
) -> Result<()> {
    let sql = format!(
        "SELECT PARTITIONING_TYPE, SUBPARTITIONING_TYPE, \"INTERVAL\" FROM ALL_PART_TABLES WHERE {}",
        about("OWNER", table)
    );
    let Some([method, inner_method, interval]) = texts(session, sql).await?.pop() else {
        return Ok(());
    };
    if !matches!(method.as_str(), "RANGE" | "LIST" | "HASH") {
        let option = format!("PARTITION BY {method}");
        definition.others.push(Object::new("option", option));
        return Ok(());
    }
    if inner_method != "NONE" {
        let option = format!("SUBPARTITION BY {inner_method}");
        definition.others.push(Object::new("option", option));
    }
    let mut key = format!("{method} ({})", key_columns(session, table).await?);
    if !interval.is_empty() {
        key += &format!(" INTERVAL ({interval})");
    }
    if method == "LIST" && is_automatic(session, table).await? {
        key += " AUTOMATIC";
    }
    definition.partitioning = Some(code(&key));
    definition.partitions = partitions(session, table, &method).await?;
    Ok(())
}

async fn key_columns(session: &mut dyn Connection, table: &TableName) -> Result<String> {
    let sql = format!(
        "SELECT '\"' || COLUMN_NAME || '\"' FROM ALL_PART_KEY_COLUMNS \
         WHERE OWNER = {} AND NAME = {} AND OBJECT_TYPE = 'TABLE' ORDER BY COLUMN_POSITION",
        string(&table.schema),
        string(&table.name)
    );
    Ok(texts::<1>(session, sql).await?.concat().join(", "))
}

/// The column came with release 12.2, as did such lists.
async fn is_automatic(session: &mut dyn Connection, table: &TableName) -> Result<bool> {
    let own = about("OWNER", table);
    let sql = format!("SELECT AUTOLIST FROM ALL_PART_TABLES WHERE {own}");
    match texts(session, sql).await {
        Ok(rows) => Ok(rows == [["YES"]]),
        Err(error) if matches!(error.reason, Reason::SqlFailed | Reason::ColumnNotFound) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Without those that an interval has made, since the copy makes its own.
async fn partitions(
    session: &mut dyn Connection,
    table: &TableName,
    method: &str,
) -> Result<Vec<Partition>> {
    let sql = format!(
        "SELECT PARTITION_NAME, HIGH_VALUE FROM ALL_TAB_PARTITIONS \
         WHERE {} AND \"INTERVAL\" = 'NO' ORDER BY PARTITION_POSITION",
        about("TABLE_OWNER", table)
    );
    let partition = |[name, values]: [String; 2]| Partition {
        name: TableName::new("", name),
        parent: table.clone(),
        bounds: match method {
            "RANGE" => format!("VALUES LESS THAN ({values})"),
            "LIST" => format!("VALUES ({values})"),
            _ => String::new(),
        },
        partitioning: None,
    };
    let rows = texts(session, sql).await?;
    Ok(rows.into_iter().map(partition).collect())
}
