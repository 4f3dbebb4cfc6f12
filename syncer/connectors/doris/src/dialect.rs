//! The SQL of Doris and StarRocks, and the options that their tables cannot honour.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::tz::TimeZone;
use redoflow_core::data::{Column, Limits, Type, TypeName, Value};
use redoflow_core::db::{
    Action, Capabilities, ColumnUse, Ddl, Definitions, Delivery, Dialect, Privilege, Queries,
    Rights, Spelling, SqlDialect, Table, TableName, Types, Write, Writes,
};
use redoflow_core::{Result, bail};
use redoflow_mysql::{quote, text_literal};

use super::catalog::{Attributes, KeyKind, Model, Sequence, table_sql};
use super::{Flavor, fence, types};

/// Each load adds a version that compaction must merge.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
const SEQUENCE_COLUMN: &str = "function_column.sequence_col";

pub struct DorisDialect {
    pub flavor: Flavor,
    pub zone_name: String,
    /// The server has the function `format`.
    pub has_format: bool,
    capabilities: Capabilities,
    properties: BTreeMap<String, String>,
    /// Of the tables that have been described.
    models: Mutex<BTreeMap<TableName, Model>>,
}

impl DorisDialect {
    pub fn new(
        flavor: Flavor,
        zone: TimeZone,
        zone_name: String,
        options: &redoflow_crds::Doris,
    ) -> Self {
        let capabilities = Capabilities {
            name: if flavor == Flavor::Doris {
                "Doris"
            } else {
                "StarRocks"
            },
            delivery: Delivery::FencedLoads,
            max_writers: 2,
            batch_bytes: 4 << 20,
            max_name_bytes: 64,
            commit_interval: options
                .flush_interval
                .map_or(FLUSH_INTERVAL, |interval| interval.get()),
            limits: Limits {
                non_finite_floats: false,
                years: 0..=9999,
                zone,
                ..Limits::default()
            },
        };
        DorisDialect {
            flavor,
            zone_name,
            has_format: false,
            capabilities,
            properties: options.table_properties.clone(),
            models: Mutex::default(),
        }
    }

    pub fn models(&self) -> MutexGuard<'_, BTreeMap<TableName, Model>> {
        self.models.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A column's definition, with all that MODIFY COLUMN must repeat.
    fn redefinition(&self, table: &TableName, column: &Column) -> String {
        let known = self
            .models()
            .get(table)
            .and_then(|model| model.attributes.get(&column.name).cloned());
        let Attributes { is_key, rest } = known.unwrap_or_default();
        let key = if is_key { " KEY" } else { "" };
        let null = if column.nullable { "NULL" } else { "NOT NULL" };
        format!(
            "{} {}{key} {null}{rest}",
            quote(&column.name),
            column.declared
        )
    }

    /// The column of a table yet to be created that `doris.tableProperties` makes its sequence
    /// column.
    fn wanted_sequence(&self, table: &Table) -> Option<&String> {
        let has_it = |name: &&String| table.column(name).is_some() && table.primary_key().is_some();
        self.properties.get(SEQUENCE_COLUMN).filter(has_it)
    }

    fn check_version(&self, write: &Write, model: &Model) -> Result<()> {
        let table = &write.table;
        let version = write.version.map(|index| &write.columns[index].name);
        match (&model.sequence, version) {
            (Sequence::Foreign, _) => bail!(
                Unsupported,
                "{table} has a hidden sequence column that is no LARGEINT; make the table without it"
            ),
            (Sequence::Visible(column), _)
                if write.action != Action::Delete && !write.names().any(|name| name == column) =>
            {
                bail!(
                    Unsupported,
                    "{table} orders its rows by {column}, so every write must have it; map that column, without markDeleted"
                )
            }
            (Sequence::Visible(column), Some(version)) if column == version => Ok(()),
            (_, Some(version)) if self.flavor == Flavor::Doris => {
                bail!(
                    Unsupported,
                    "versionColumn: {table} must be created with the property \"{SEQUENCE_COLUMN}\" = \"{version}\"; \
                     create it so, or put that in doris.tableProperties before redoflow creates it"
                )
            }
            _ => Ok(()),
        }
    }
}

fn alter(table: &TableName, change: &str) -> Vec<Ddl> {
    vec![Ddl::Background {
        table: table.clone(),
        statement: format!("ALTER TABLE {} {change}", table_sql(table)),
    }]
}

impl Dialect for DorisDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn usual_name(&self, name: &str) -> String {
        name.to_lowercase()
            .replace(|letter: char| !letter.is_alphanumeric(), "_")
    }

    fn explain(&self, write: &Write, table: &Table) -> Result<String> {
        let sequence = self
            .wanted_sequence(table)
            .cloned()
            .map_or(Sequence::None, Sequence::Visible);
        let created = || Model {
            takes_parts: true,
            sequence,
            settable_columns: table.columns.len(),
            ..Model::default()
        };
        let model = self
            .models()
            .get(&table.name)
            .cloned()
            .unwrap_or_else(created);
        let name = &table.name;
        let product = self.capabilities.name;
        let keeps_columns = matches!(write.action, Action::Upsert | Action::Update)
            && write.key.len() + write.update_columns.len() < model.settable_columns;
        if model.kind == KeyKind::Aggregates {
            bail!(
                Unsupported,
                "{name} has an AGGREGATE KEY, so a row that is loaded again would be counted twice; use a unique key"
            );
        } else if write.update_when.is_some() {
            bail!(
                Unsupported,
                "updateWhen: a load into {product} has no conditions; use versionColumn"
            );
        } else if keeps_columns && !model.takes_parts {
            bail!(
                Unsupported,
                "an update would blank the other columns of {name}; map and update them all, or make it a merge-on-write table"
            );
        } else if write.action == Action::Append
            && write.key.is_empty()
            && model.kind == KeyKind::Keyed
            && table.primary_key().is_some()
        {
            bail!(
                KeyMissing,
                "rows with one key would replace each other in {name}; map its key columns"
            );
        }
        self.check_version(write, &model)?;
        let lookup = if keeps_columns || write.action == Action::Insert {
            "a look-up of the keys, then "
        } else {
            ""
        };
        Ok(format!(
            "{lookup}Stream Load of JSON in strict mode, with the columns {}",
            self.list(&mut write.names())
        ))
    }

    fn check_overwrite(&self, write: &Write, _: &Table) -> Result<()> {
        if write.scope.is_some() {
            let product = self.capabilities.name;
            bail!(
                Unsupported,
                "{product} can replace only a whole table at once; with targetScope, use Upsert and `deletes: {{compareKeysEvery: 0s}}`"
            );
        }
        Ok(())
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }
}

impl SqlDialect for DorisDialect {}

impl Spelling for DorisDialect {
    fn literal(&self, value: Value<'_>, _: &Column) -> String {
        match value {
            Value::Null | Value::Absent => "NULL".into(),
            Value::Bool(_) | Value::Int(_) | Value::Decimal(_) | Value::Float(_) => {
                value.to_string()
            }
            _ => text_literal(&value.to_string()),
        }
    }

    fn placeholder(&self, _: usize) -> String {
        "?".into()
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }
}

impl Types for DorisDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        types::natural(ty, usage, self.flavor)
            .map(|declared| (types::parse(&declared, self.flavor), declared))
    }

    fn named_type(&self, name: &TypeName, usage: ColumnUse) -> Option<(Type, String)> {
        super::type_names::spell(name, usage, self.flavor)
            .map(|declared| (types::parse(&declared, self.flavor), declared))
    }
}

impl Queries for DorisDialect {
    /// Doris 4 prints a float with too few digits to tell it from its neighbours.
    fn select_item(&self, sql: &str, column: &Column) -> String {
        match column.ty {
            Type::Float32 | Type::Float64 if self.has_format => {
                format!("format('{{}}', CAST({sql} AS DOUBLE))")
            }
            _ => sql.to_owned(),
        }
    }

    fn length(&self, sql: &str, column: &Column) -> Option<String> {
        matches!(column.ty, Type::Text { .. }).then(|| format!("LENGTH({sql})"))
    }
}

impl Definitions for DorisDialect {
    fn create_schema(&self, schema: &str) -> Option<String> {
        Some(format!("CREATE DATABASE IF NOT EXISTS {}", quote(schema)))
    }

    /// Key columns come first. The others may be NULL, since a delete is a load of the key alone.
    fn create_table(&self, table: &Table) -> Vec<String> {
        let key = table.primary_key().map_or(&[][..], |key| &key.columns);
        let mut columns: Vec<&Column> = table.columns.iter().collect();
        let can_sort =
            |column: &Column| !["STRING", "FLOAT", "DOUBLE"].contains(&column.declared.as_str());
        columns.sort_by_key(|column| {
            key.iter()
                .position(|name| *name == column.name)
                .unwrap_or(key.len())
        });
        if let Some(first) = columns.iter().position(|column| can_sort(column)) {
            columns[..=first].rotate_right(1);
        }
        let define = |column: &&Column| {
            format!(
                "{} {} {}",
                quote(&column.name),
                column.declared,
                if key.contains(&column.name) {
                    "NOT NULL"
                } else {
                    "NULL"
                }
            )
        };
        let names = self.list(&mut key.iter().map(String::as_str));
        let mut properties = self.properties.clone();
        let has_own_sequence = self.wanted_sequence(table).is_some();
        if !has_own_sequence {
            properties.remove(SEQUENCE_COLUMN);
        }
        let layout = match self.flavor {
            _ if key.is_empty() => "DISTRIBUTED BY RANDOM".to_owned(),
            Flavor::StarRocks => format!("PRIMARY KEY ({names}) DISTRIBUTED BY HASH ({names})"),
            Flavor::Doris => {
                properties.insert("enable_unique_key_merge_on_write".into(), "true".into());
                if !has_own_sequence {
                    properties.insert("function_column.sequence_type".into(), "largeint".into());
                }
                format!("UNIQUE KEY ({names}) DISTRIBUTED BY HASH ({names}) BUCKETS AUTO")
            }
        };
        let properties: Vec<_> = properties
            .iter()
            .map(|(name, value)| format!("{} = {}", text_literal(name), text_literal(value)))
            .collect();
        let properties = if properties.is_empty() {
            String::new()
        } else {
            format!(" PROPERTIES ({})", properties.join(", "))
        };
        vec![format!(
            "CREATE TABLE {} ({}) {layout}{properties}",
            table_sql(&table.name),
            columns.iter().map(define).collect::<Vec<_>>().join(", ")
        )]
    }

    fn add_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        alter(
            table,
            &format!(
                "ADD COLUMN {} {} NULL",
                quote(&column.name),
                column.declared
            ),
        )
    }

    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        if self
            .models()
            .get(table)
            .is_some_and(|model| model.fixed_columns.contains(&column.name))
        {
            return Vec::new();
        }
        alter(
            table,
            &format!("MODIFY COLUMN {}", self.redefinition(table, column)),
        )
    }

    /// Doris changes an integer into text, and not into a decimal.
    fn reachable_from(&self, current: &Column, wider: Column) -> Column {
        let gains_fraction = current.declared.to_uppercase().contains("INT")
            && wider.declared.starts_with("DECIMAL");
        match self
            .natural_type(Type::TEXT, ColumnUse::Value)
            .filter(|_| gains_fraction)
        {
            Some((ty, declared)) => Column {
                ty,
                declared,
                ..wider
            },
            None => wider,
        }
    }

    fn allow_nulls(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        alter(
            table,
            &format!("MODIFY COLUMN {}", self.redefinition(table, column)),
        )
    }

    fn rename_column(&self, table: &TableName, from: &str, to: &str) -> Vec<Ddl> {
        let keyword = if self.flavor == Flavor::StarRocks {
            " TO"
        } else {
            ""
        };
        alter(
            table,
            &format!("RENAME COLUMN {}{keyword} {}", quote(from), quote(to)),
        )
    }

    fn drop_table(&self, table: &TableName) -> String {
        format!("DROP TABLE {} FORCE", table_sql(table))
    }

    fn how_to_add_key(&self, _: &TableName, _: &[String]) -> String {
        "create it anew with that key, or have a SyncJob append to it with `writeMode: Insert`"
            .into()
    }
}

impl Writes for DorisDialect {
    fn delete_all(&self, table: &TableName, scope: Option<&str>) -> String {
        let table = table_sql(table);
        scope.map_or(format!("TRUNCATE TABLE {table}"), |scope| {
            format!("DELETE FROM {table} WHERE ({scope}\n)")
        })
    }

    fn create_stage(&self, write: &Write, stage: &TableName) -> Vec<String> {
        vec![format!(
            "CREATE TABLE {} LIKE {}",
            table_sql(stage),
            table_sql(&write.table)
        )]
    }

    /// Swapping the two tables would be faster, but would lose the rollups, and in StarRocks grants
    /// and views too.
    fn publish_stage(&self, write: &Write, stage: &TableName) -> Vec<String> {
        let table = table_sql(&write.table);
        let stage = table_sql(stage);
        let columns = self.list(&mut write.names());
        let has_our_sequence = self
            .models()
            .get(&write.table)
            .is_some_and(|model| model.sequence == Sequence::Ours);
        let (sequence, lowest) = if has_our_sequence {
            (", `__DORIS_SEQUENCE_COL__`", ", 0")
        } else {
            ("", "")
        };
        let keyword = if self.flavor == Flavor::Doris {
            " TABLE"
        } else {
            ""
        };
        vec![format!(
            "INSERT OVERWRITE{keyword} {table} ({columns}{sequence}) SELECT {columns}{lowest} FROM {stage}"
        )]
    }
}

impl Rights for DorisDialect {
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String> {
        let user = text_literal(user);
        let is_doris = self.flavor == Flavor::Doris;
        let on_table = |doris: &str, starrocks: &str, table: &TableName| match is_doris {
            true => format!("GRANT {doris} ON {} TO {user}", table_sql(table)),
            false => format!(
                "GRANT {starrocks} ON TABLE {} TO USER {user}",
                table_sql(table)
            ),
        };
        let mut own_tables = BTreeSet::new();
        let mut grants = BTreeSet::new();
        for privilege in privileges {
            grants.extend(match privilege {
                Privilege::Select(table) => vec![on_table("SELECT_PRIV", "SELECT", table)],
                Privilege::Insert(table) | Privilege::Update(table) | Privilege::Delete(table) => {
                    let fence = fence::definition(&table.schema, self);
                    own_tables.extend(
                        self.create_table(&fence)
                            .into_iter()
                            .map(|sql| sql.replacen("TABLE", "TABLE IF NOT EXISTS", 1)),
                    );
                    vec![
                        on_table("LOAD_PRIV", "INSERT, DELETE", table),
                        on_table("SELECT_PRIV, LOAD_PRIV", "SELECT, INSERT, DELETE", &fence.name),
                    ]
                }
                Privilege::Alter(table) => vec![on_table("ALTER_PRIV", "ALTER", table)],
                Privilege::CreateTables(schema) if is_doris => {
                    vec![format!(
                        "GRANT SELECT_PRIV, LOAD_PRIV, ALTER_PRIV, CREATE_PRIV, DROP_PRIV ON {}.* TO {user}",
                        quote(schema)
                    )]
                }
                Privilege::CreateTables(schema) => vec![
                    format!("GRANT CREATE TABLE ON DATABASE {} TO USER {user}", quote(schema)),
                    format!(
                        "GRANT SELECT, INSERT, DELETE, ALTER, DROP ON ALL TABLES IN DATABASE {} TO USER {user}",
                        quote(schema)
                    ),
                ],
                _ => Vec::new(),
            });
        }
        own_tables.into_iter().chain(grants).collect()
    }
}
