//! The fields of an entry of `tables` that both kinds have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Literal, MAX_SQL_LENGTH};

const MAX_TYPE_LENGTH: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TableCommon {
    /// `SCHEMA.TABLE`, or a pattern such as `SALES.*` or `SCAN_{00,01,OLD}`. Unquoted names match in any letter case,
    /// quoted ones exactly.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Tables or patterns to leave out of `source`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// The target table. Default: the source table's name, in the target's default schema and, between different
    /// kinds of database, its usual letter case. It may hold `{schema}` and `{table}`. A fixed name takes all the
    /// entry's tables as one load.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The target columns to write, and where each comes from. Default: all, matched by name. Target columns that are
    /// not mapped are never touched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<ColumnMapping>,
    /// Like `columns`, but all other columns are still copied. One replaces the source column that
    /// its `target` names, and renames the one that its `source` names. Under a pattern it applies
    /// to the tables that have its columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub override_columns: Vec<ColumnMapping>,
    /// Source columns to leave out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude_columns: Vec<String>,
    /// A SQL predicate over source columns, evaluated by redoflow. A row for which it does not hold counts as
    /// absent from the source.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// The target columns that identify a row. Default: the target's primary key, else its one NOT NULL unique key,
    /// else the source's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub primary_key: Vec<String>,
    /// The only target columns that an update sets. Default: all that are mapped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub update_columns: Vec<String>,
    /// A predicate in the target's SQL, over `source.` and `target.` columns. A row is updated only where it holds.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_when: Option<String>,
    /// A target column. A row is never replaced by one that has a lower value in it.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_column: Option<String>,
    /// A predicate in the target's SQL: the rows that this entry owns, such as one day or one region. It bounds
    /// `Overwrite`, TRUNCATE, every delete, later snapshots and `verify`.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_scope: Option<String>,
    /// Sets a target column in place of deleting the row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark_deleted: Option<MarkDeleted>,
}

impl TableCommon {
    /// Those of `columns` and of `overrideColumns`.
    pub fn column_mappings(&self) -> impl Iterator<Item = &ColumnMapping> {
        self.columns.iter().chain(&self.override_columns)
    }
}

/// One target column, with one of `source`, `expression` and `sourceSql`. With only a `type` it
/// copies its namesake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ColumnMapping {
    /// The target column.
    #[schemars(length(min = 1, max = 1024))]
    pub target: String,
    /// The source column to copy.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// A SQL expression over source columns, evaluated by redoflow.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expression: Option<String>,
    /// SyncJob only: an expression in the source's own SQL, evaluated by the source.
    #[schemars(length(min = 1, max = MAX_SQL_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_sql: Option<String>,
    /// The type to create, as the target spells it, such as `bigint` or `varchar(64)`. A column
    /// that exists keeps its type.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = MAX_TYPE_LENGTH))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
}

impl ColumnMapping {
    /// The part that decides the column's values.
    pub fn without_type(&self) -> ColumnMapping {
        ColumnMapping {
            type_name: None,
            ..self.clone()
        }
    }

    pub fn is_only_a_type(&self) -> bool {
        self.source.is_none() && self.expression.is_none() && self.source_sql.is_none()
    }
}

/// The type to create for the columns of one source type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TypeMapping {
    /// As the source spells it, with its size: `NUMBER` is not `NUMBER(10,2)`. `NUMBER(*)` stands
    /// for every size.
    #[schemars(length(min = 1, max = MAX_TYPE_LENGTH))]
    pub source: String,
    /// As the target spells it.
    #[schemars(length(min = 1, max = MAX_TYPE_LENGTH))]
    pub target: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MarkDeleted {
    /// The target column to set.
    #[schemars(length(min = 1, max = 1024))]
    pub column: String,
    /// The value that marks a deleted row, such as `1`, `Y` or `"true"`.
    pub value: Literal,
}

/// How rows reach the target, whichever kind writes them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WriteMode {
    #[default]
    Upsert,
    Insert,
    Update,
    Overwrite,
    History,
}

impl WriteMode {
    /// As a manifest has it. Saved fingerprints hold it too.
    pub fn name(self) -> &'static str {
        match self {
            WriteMode::Upsert => "Upsert",
            WriteMode::Insert => "Insert",
            WriteMode::Update => "Update",
            WriteMode::Overwrite => "Overwrite",
            WriteMode::History => "History",
        }
    }
}
