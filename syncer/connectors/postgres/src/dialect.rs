//! PostgreSQL's SQL, where it differs from the standard's.

mod neighbours;
mod rights;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use jiff::civil::Date;
use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Interval, Limits, Type, TypeName, Value};
use redoflow_core::db::schema::SchemaSql;
use redoflow_core::db::{
    Action, Capabilities, ColumnUse, Ddl, Definitions, Delivery, Dialect, Family, ForeignKey,
    Neighbours, Postponement, Privilege, Queries, Query, Rehearsal, Rights, Spelling, Spellings,
    SqlDialect, Table, TableName, Types, Write, Writes,
};

use self::neighbours::PostgresNeighbours;
use super::catalog::family::Narrowed;
use super::statement::{self, Input};
use super::wal::WalDialect;
use super::{encoding, twin, types};
use redoflow_core::log::LogDialect;

/// No table may have a column of these names.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub struct PostgresDialect {
    capabilities: Capabilities,
    /// Without one in the URL, it is named after the user.
    database: Option<String>,
    narrowed: Narrowed,
    /// From the first login.
    encoding: OnceLock<String>,
}

impl PostgresDialect {
    pub fn new(database: Option<String>) -> Self {
        let limits = Limits {
            nul_in_text: false,
            times: 0..=Interval::NANOS_PER_DAY,
            years: -4713..=9999,
            ..Limits::default()
        };
        let capabilities = Capabilities {
            name: "PostgreSQL",
            delivery: Delivery::Transactions,
            max_writers: 64,
            batch_bytes: 768 << 10,
            max_name_bytes: 63,
            commit_interval: std::time::Duration::ZERO,
            limits,
        };
        PostgresDialect {
            narrowed: Narrowed::default(),
            capabilities,
            database,
            encoding: OnceLock::new(),
        }
    }

    pub fn learn_encoding(&self, encoding: String) {
        _ = self.encoding.set(encoding);
    }

    /// Its `varchar(4)` holds four bytes.
    pub fn counts_bytes(&self) -> bool {
        self.encoding
            .get()
            .is_some_and(|name| name == encoding::UNCHECKED)
    }
}

impl Dialect for PostgresDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn usual_name(&self, name: &str) -> String {
        let name = name.to_ascii_lowercase();
        if SYSTEM_COLUMNS.contains(&name.as_str()) {
            name + "_"
        } else {
            name
        }
    }

    fn explain(&self, write: &Write, _table: &Table) -> Result<String> {
        if write.action == Action::Append
            && write.columns.iter().all(|column| column.ty != Type::Other)
        {
            return Ok(statement::copy(self, write));
        }
        Ok(statement::from_arrays(
            self,
            write,
            &write
                .columns
                .iter()
                .map(Input::as_planned)
                .collect::<Vec<_>>(),
        ))
    }

    fn log(&self) -> Option<&'static dyn LogDialect> {
        Some(&WalDialect)
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }
}

impl SqlDialect for PostgresDialect {
    fn neighbours(&self) -> &dyn Neighbours {
        &PostgresNeighbours
    }

    fn schema(&self) -> Option<&dyn SchemaSql> {
        Some(self)
    }
}

impl Spelling for PostgresDialect {
    fn literal(&self, value: Value<'_>, column: &Column) -> String {
        match if matches!(value, Value::Interval(_)) {
            value
        } else {
            value.canonical()
        } {
            Value::Null | Value::Absent => "NULL".into(),
            number @ (Value::Int(_) | Value::Decimal(_)) if column.declared == "money" => {
                format!("({number})::money")
            }
            plain @ (Value::Bool(_) | Value::Int(_) | Value::Decimal(_)) => plain.to_string(),
            float @ Value::Float(_) => format!("'{float}'::float8"),
            // Beside a composite, a literal is not given the column's type.
            Value::Text(text) if column.custom_type && column.ty == Type::Other => {
                format!("{}::{}", string(text), column.declared)
            }
            Value::Text(text) | Value::Native(text) => string(text),
            Value::Bytes(bytes) => format!("E'\\\\x{}'::bytea", hex::encode(bytes)),
            Value::Date(date) => point_in_time("DATE", date, ""),
            Value::Time(time) => format!("TIME '{time}'"),
            Value::Timestamp(at) => {
                point_in_time("TIMESTAMP", at.date(), &format!(" {}", at.time()))
            }
            Value::TimestampTz(at, offset) => {
                point_in_time("TIMESTAMPTZ", at.date(), &format!(" {}{offset}", at.time()))
            }
            Value::Interval(span) => {
                let sign = if span.nanos < 0 { '-' } else { '+' };
                let micros = span.nanos.unsigned_abs() / 1000;
                let minutes = micros / 60_000_000;
                let micros = micros % 60_000_000;
                let time = format!(
                    "{}:{:02}:{:02}.{:06}",
                    minutes / 60,
                    minutes % 60,
                    micros / 1_000_000,
                    micros % 1_000_000
                );
                format!(
                    "INTERVAL '{:+} mons {:+} days {sign}{time}'",
                    span.months, span.days
                )
            }
        }
    }

    fn placeholder(&self, position: usize) -> String {
        format!("${position}")
    }

    fn set_family(&self, table: &TableName, family: &Family) {
        self.narrowed.set(table, family);
    }

    fn rows_of(&self, table: &TableName) -> String {
        let only = if self.narrowed.stands_alone(table) {
            "ONLY "
        } else {
            ""
        };
        format!("{only}{}", self.table(table))
    }

    fn member_predicate(&self, table: &TableName) -> Option<String> {
        self.narrowed.predicate(table)
    }
}

impl Types for PostgresDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        let natural = if self.counts_bytes() {
            types::natural_in_bytes
        } else {
            types::natural
        };
        (ty != Type::Unsupported).then(|| natural(ty, usage))
    }

    fn named_type(&self, name: &TypeName, _usage: ColumnUse) -> Option<(Type, String)> {
        super::type_names::resolve(name)
    }

    fn holds_more(&self, wider: &Column, current: &Column) -> bool {
        twin::holds_more(wider, current)
    }

    fn respells(&self, column: &Column) -> bool {
        matches!(column.ty, Type::Other | Type::Json)
    }

    fn spellings(&self, values: &Batch, column: &Column) -> Spellings {
        let texts: Vec<_> = values
            .rows()
            .map(|row| string(&row.get(0).to_string()))
            .collect();
        let whole = format!("given::{}", column.declared);
        let is_unrounded = column
            .uncut_type
            .as_ref()
            .map(|uncut| format!("{whole} = given::{uncut}"));
        let is_kept = column
            .loss_check
            .and_then(|check| super::loss::is_kept(check, "given", &whole));
        let conditions = Vec::from_iter(is_unrounded.into_iter().chain(is_kept)).join(" AND ");
        let stored = if conditions.is_empty() {
            whole
        } else {
            format!("CASE WHEN {conditions} THEN {whole} END")
        };
        let sql = format!(
            "SELECT place - 1, {stored} FROM unnest(ARRAY[{}]::text[]) WITH ORDINALITY texts (given, place)",
            texts.join(", ")
        );
        Spellings::Ask(Query::new(
            sql,
            vec![
                Column::new("place", Type::BIGINT),
                Column::new("stored", column.ty),
            ],
        ))
    }
}

impl Queries for PostgresDialect {
    /// Others can still add rows that refer to these.
    fn row_lock(&self) -> Option<&'static str> {
        Some("FOR NO KEY UPDATE")
    }

    fn length(&self, sql: &str, column: &Column) -> Option<String> {
        match column.ty {
            Type::Bytes { .. } => Some(format!("octet_length({sql})")),
            // A few encodings have one character for two of Unicode's.
            _ if column.encoding.is_some() => None,
            _ => Some(format!("octet_length(convert_to(({sql})::text, 'UTF8'))")),
        }
    }

    /// A row's `xmin` has 32 bits, so ages tell nothing once a billion transactions have passed.
    fn written_since(&self, _table: &TableName, next_commit: u64) -> Option<String> {
        Some(format!(
            "age(xmin) <= age('{}'::xid) OR txid_snapshot_xmax(txid_current_snapshot()) - {next_commit} > 1e9",
            next_commit as u32
        ))
    }
}

impl Definitions for PostgresDialect {
    fn create_schema(&self, schema: &str) -> Option<String> {
        Some(format!("CREATE SCHEMA IF NOT EXISTS {}", quoted(schema)))
    }

    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        let collate = column
            .collation
            .as_ref()
            .map_or(String::new(), |name| format!(" COLLATE {name}"));
        let table = self.table(table);
        let name = self.quote(&column.name);
        vec![Ddl::Statement(format!(
            "ALTER TABLE {table} ALTER {name} TYPE {}{collate}",
            column.declared
        ))]
    }

    fn postpone_key(&self, table: &Table) -> Option<String> {
        let name = self.table(&table.name);
        let key = table.primary_key()?;
        let comment = string(&format!(
            "{}{}",
            super::catalog::POSTPONED_KEY,
            serde_json::json!(key.columns)
        ));
        Some(format!(
            "ALTER TABLE {name} DROP CONSTRAINT {}; COMMENT ON TABLE {name} IS {comment}",
            self.quote(&key.name)
        ))
    }

    fn restore_key(&self, table: &TableName, key: &[String]) -> Vec<String> {
        let table = self.table(table);
        let key = self.list(&mut key.iter().map(String::as_str));
        vec![format!(
            "ALTER TABLE {table} ADD PRIMARY KEY ({key}); COMMENT ON TABLE {table} IS NULL"
        )]
    }
}

impl Writes for PostgresDialect {
    /// TRUNCATE would be faster, but shows an empty table to readers whose snapshot is older.
    fn publish_stage(&self, write: &Write, stage: &TableName) -> Vec<String> {
        vec![
            self.delete_all(&write.table, write.scope.as_deref()),
            format!(
                "{} FROM {} source",
                statement::insert(self, write),
                self.table(stage)
            ),
        ]
    }

    fn check_at_once(&self, table: &Table) -> Vec<String> {
        super::catalog::foreign_keys::check_at_once(table)
    }

    fn postpone_checks(&self, keys: &[ForeignKey]) -> Postponement {
        super::catalog::foreign_keys::postpone(self, keys)
    }
}

impl Rights for PostgresDialect {
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String> {
        let database = self.quote(self.database.as_deref().unwrap_or(user));
        let user = self.quote(user);
        let on_schema = |right: &str, schema: &str| {
            format!("GRANT {right} ON SCHEMA {} TO {user}", self.quote(schema))
        };
        let on_table = |right: &str, table: &TableName| {
            vec![
                on_schema("USAGE", &table.schema),
                format!("GRANT {right} ON {} TO {user}", self.table(table)),
            ]
        };
        let statements = privileges.iter().flat_map(|privilege| match privilege {
            Privilege::Connect => vec![format!("GRANT CONNECT ON DATABASE {database} TO {user}")],
            Privilege::Select(table) => on_table("SELECT", table),
            Privilege::Insert(table) => on_table("INSERT", table),
            Privilege::Update(table) => {
                [on_table("SELECT", table), on_table("UPDATE", table)].concat()
            }
            Privilege::Delete(table) => {
                [on_table("SELECT", table), on_table("DELETE", table)].concat()
            }
            Privilege::Alter(table) => {
                vec![format!("ALTER TABLE {} OWNER TO {user}", self.table(table))]
            }
            Privilege::CreateTables(schema) => {
                vec![on_schema("USAGE", schema), on_schema("CREATE", schema)]
            }
            Privilege::ReadLog => vec![format!("ALTER ROLE {user} REPLICATION")],
            Privilege::Publish => vec![format!("GRANT CREATE ON DATABASE {database} TO {user}")],
            Privilege::PublishTable(table) => vec![rights::join_owner(table, &user)],
            Privilege::Advance(sequence) => {
                let sequence = self.table(sequence);
                vec![format!(
                    "GRANT SELECT, UPDATE ON SEQUENCE {sequence} TO {user}"
                )]
            }
            Privilege::SeeView(_)
            | Privilege::CreateSchema(_)
            | Privilege::CopySchema(_)
            | Privilege::SeeDefinitions(_)
            | Privilege::SeeAllKeys
            | Privilege::SeeTransactions
            | Privilege::Capture(_) => Vec::new(),
        });
        let mut seen = BTreeSet::new();
        statements
            .filter(|statement| seen.insert(statement.clone()))
            .collect()
    }

    fn rehearsal(&self, right: &Privilege, _table: &TableName, _column: &str) -> Option<String> {
        rights::rehearsal(self, right)
    }

    fn write_rehearsals(&self, write: &Write) -> Vec<String> {
        rights::write_rehearsals(self, write)
    }

    fn creation_rehearsal(&self, _table: &Table, statements: &[String]) -> Option<Rehearsal> {
        Some(rights::creation_rehearsal(statements))
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

/// It has no type of its own, so it takes the column's. No stored text holds a NUL, and none equals
/// NULL.
pub fn string(text: &str) -> String {
    match text.replace('\'', "''") {
        _ if text.contains('\0') => "NULL".into(),
        quoted if text.contains('\\') => format!("E'{}'", quoted.replace('\\', "\\\\")),
        quoted => format!("'{quoted}'"),
    }
}

fn point_in_time(type_name: &str, date: Date, time: &str) -> String {
    let (year, era) = if date.year() > 0 {
        (date.year(), "")
    } else {
        (1 - date.year(), " BC")
    };
    format!(
        "{type_name} '{year:04}-{:02}-{:02}{time}{era}'",
        date.month(),
        date.day()
    )
}
