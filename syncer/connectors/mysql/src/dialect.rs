//! SQL that MySQL 8 and MariaDB share. They differ only in the name of the exact collation.

mod neighbours;
mod rights;

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::{Offset, TimeZone};
use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Limits, MAX_VALUE_BYTES, Type, TypeName, Value};
use redoflow_core::db::oversize::STAND_IN;
use redoflow_core::db::schema::SchemaSql;
use redoflow_core::db::{
    Additions, Capabilities, ColumnUse, Ddl, Definitions, Delivery, Dialect, ForeignKey, Narrowing,
    Neighbours, Postponement, Privilege, Queries, Query, Rehearsal, Retype, Rights, Spelling,
    Spellings, SqlDialect, Table, TableName, Types, Write, Writes,
};
use redoflow_core::log::LogDialect;

use self::neighbours::MysqlNeighbours;
use super::encode::{Encoder, Syntax};
use super::{charset, portable_text, qualified, quote, sizes, statements, twin, types};
use crate::Flavor;
use crate::binlog::Binlog;

/// 838:59:59.999999, on either side of zero.
const LONGEST_TIME_NANOS: i128 = 839 * 3_600_000_000_000 - 1000;

pub struct MysqlDialect {
    capabilities: Capabilities,
    /// Tells `a` from `A` and from `a `.
    pub exact_collation: &'static str,
    /// A grant then takes its database's name as it is, and not as a pattern.
    pub has_partial_revokes: bool,
    /// The server's `sql_mode` lacks `NO_BACKSLASH_ESCAPES`.
    pub has_backslash_escapes: bool,
    pub flavor: Flavor,
}

impl MysqlDialect {
    pub fn new(flavor: Flavor, zone: Option<TimeZone>) -> Self {
        let zone = zone.unwrap_or(TimeZone::UTC);
        let capabilities = Capabilities {
            // One name for both, since they share the values that no other database has.
            name: "MySQL",
            delivery: Delivery::Transactions,
            max_writers: 16,
            batch_bytes: 1 << 20,
            max_name_bytes: 64,
            commit_interval: std::time::Duration::ZERO,
            limits: Limits {
                non_finite_floats: false,
                strips_blanks: true,
                times: -LONGEST_TIME_NANOS..=LONGEST_TIME_NANOS,
                years: 1..=9999,
                zone,
                ..Limits::default()
            },
        };
        MysqlDialect {
            capabilities,
            has_partial_revokes: false,
            has_backslash_escapes: true,
            flavor,
            exact_collation: if flavor == Flavor::MariaDb {
                "utf8mb4_nopad_bin"
            } else {
                "utf8mb4_0900_bin"
            },
        }
    }

    /// As the object of a grant.
    fn all_tables_of(&self, schema: &str) -> String {
        let escaped = schema
            .replace('\\', "\\\\")
            .replace('_', "\\_")
            .replace('%', "\\%");
        let pattern = if self.has_partial_revokes {
            schema
        } else {
            &escaped
        };
        format!("{}.*", quote(pattern))
    }
}

impl Dialect for MysqlDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn usual_name(&self, name: &str) -> String {
        let name = if name.chars().any(char::is_lowercase) {
            name.to_owned()
        } else {
            name.to_ascii_lowercase()
        };
        name.trim_end_matches(' ')
            .replace(|character| character == '\0' || character > '\u{ffff}', "_")
    }

    fn explain(&self, write: &Write, table: &Table) -> Result<String> {
        statements::explain(write, table)
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        Some(self)
    }

    fn log(&self) -> Option<&'static dyn LogDialect> {
        Some(&Binlog)
    }
}

impl SqlDialect for MysqlDialect {
    fn neighbours(&self) -> &dyn Neighbours {
        &MysqlNeighbours
    }

    fn schema(&self) -> Option<&dyn SchemaSql> {
        Some(self)
    }
}

impl Spelling for MysqlDialect {
    fn literal(&self, value: Value<'_>, column: &Column) -> String {
        let encoder = Encoder::new(
            column,
            Syntax {
                backslash_escapes: true,
                offset: Offset::UTC,
            },
        );
        let mut literal = Vec::new();
        match encoder.stored(value) {
            Value::Text(text) | Value::Native(text) => return portable_text(text),
            Value::Bytes(bytes) if encoder.holds_text() => return charset::literal(bytes, column),
            Value::Bytes(bytes) => return format!("X'{}'", hex::encode(bytes)),
            other => encoder.literal(other, &mut literal),
        }
        let literal = String::from_utf8_lossy(&literal);
        match value {
            Value::TimestampTz(..) => {
                format!("CONVERT_TZ({literal}, '+00:00', @@session.time_zone)")
            }
            _ => literal.into_owned(),
        }
    }

    fn placeholder(&self, _position: usize) -> String {
        "?".into()
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }
}

impl MysqlDialect {
    /// Text in a key gets a collation that takes no two texts for one.
    fn created_type(&self, declared: String, usage: ColumnUse) -> (Type, String) {
        let ty = types::type_of(&declared);
        if usage == ColumnUse::Key && matches!(ty, Type::Text { .. }) {
            return (ty, format!("{declared} COLLATE {}", self.exact_collation));
        }
        (ty, declared)
    }
}

impl Types for MysqlDialect {
    fn natural_type(&self, ty: Type, usage: ColumnUse) -> Option<(Type, String)> {
        // MySQL's JSON would reorder members and round numbers. MariaDB's is text.
        let ty = if ty == Type::Json && self.flavor == Flavor::MySql {
            Type::TEXT
        } else {
            ty
        };
        let declared = types::declaration(ty, usage)?;
        Some(self.created_type(declared, usage))
    }

    fn named_type(&self, name: &TypeName, usage: ColumnUse) -> Option<(Type, String)> {
        Some(self.created_type(super::type_names::spell(name)?, usage))
    }

    fn narrowing(&self, ty: Type, key_columns: usize) -> Option<Narrowing> {
        types::narrowing(ty, key_columns)
    }

    fn holds_more(&self, wider: &Column, current: &Column) -> bool {
        twin::holds_more(wider, current)
    }

    fn fit_table(&self, table: &mut Table, first_new: usize) -> Result<()> {
        sizes::fit_table(table, first_new, self.flavor)
    }

    fn stored_type(&self, column: &Column) -> Option<Type> {
        types::is_geometry(&column.declared).then_some(Type::BYTES)
    }

    fn respells(&self, column: &Column) -> bool {
        matches!(column.declared.as_str(), "inet4" | "inet6")
    }

    fn spellings(&self, values: &Batch, column: &Column) -> Spellings {
        let select = |(place, row): (usize, redoflow_core::data::Row<'_>)| {
            format!(
                "SELECT {place}, CAST({} AS {})",
                self.literal(row.get(0), column),
                column.declared
            )
        };
        let sql = values
            .rows()
            .enumerate()
            .map(select)
            .collect::<Vec<_>>()
            .join(" UNION ALL ");
        Spellings::Ask(Query::new(
            sql,
            vec![
                Column::new("place", Type::BIGINT),
                Column::new("stored", column.ty),
            ],
        ))
    }
}

impl Queries for MysqlDialect {
    fn inexact_value(&self, column: &Column) -> Option<String> {
        let name = quote(&column.name);
        match types::parts(&column.declared).0.as_str() {
            // What an invalid value became outside strict mode. It reads as an empty text.
            "enum" => Some(format!("{name} + 0 = 0")),
            "json" => Some(super::json::has_typed_values(&name)),
            _ => None,
        }
    }

    fn select_item(&self, sql: &str, column: &Column) -> String {
        charset::select_item(sql, column)
    }

    fn length(&self, sql: &str, column: &Column) -> Option<String> {
        Some(if matches!(column.ty, Type::Bytes { .. }) {
            format!("LENGTH({sql})")
        } else {
            format!("CHAR_LENGTH({sql})")
        })
    }

    /// A conversion puts `?` for a character that is missing.
    fn has_characters(&self, sql: &str, column: &Column) -> Option<String> {
        let own = charset::of_collation(column.collation.as_deref()?);
        let given = format!("CONVERT({sql} USING utf8mb4)");
        (!matches!(own, "utf8mb4" | "binary" | "")).then(|| {
            format!("HEX(CONVERT(CONVERT({given} USING {own}) USING utf8mb4)) = HEX({given})")
        })
    }

    fn within_size_limit(&self, sql: &str, column: &Column) -> Option<String> {
        let is_long = ["long", "json"]
            .iter()
            .any(|name| column.declared.starts_with(name));
        let stand_in = format!("CONCAT('{}', LENGTH({sql}))", *STAND_IN);
        is_long.then(|| format!("IF(LENGTH({sql}) > {MAX_VALUE_BYTES}, {stand_in}, {sql})"))
    }

    /// `NO_ZERO_DATE` would refuse the literal `0000-00-00`.
    fn zero_time(&self, column: &Column) -> Option<String> {
        let first = if column.declared.starts_with("timestamp") {
            "1970-01-02"
        } else {
            "0001-01-01"
        };
        column
            .ty
            .is_point_in_time()
            .then(|| format!("{} < '{first}'", self.quote(&column.name)))
    }
}

impl Definitions for MysqlDialect {
    fn create_schema(&self, schema: &str) -> Option<String> {
        let name = quote(schema);
        Some(format!(
            "CREATE DATABASE IF NOT EXISTS {name} CHARACTER SET utf8mb4"
        ))
    }

    fn create_table_with(&self, table: &Table, additions: &Additions) -> String {
        let key = table.primary_key().map_or(&[][..], |key| &key.columns);
        let definition = |column: &Column| additions.define(&quote(&column.name), column);
        let mut parts: Vec<_> = table.columns.iter().map(definition).collect();
        let names = self.list(&mut key.iter().map(String::as_str));
        match sizes::prefixed_key(&Vec::from_iter(
            key.iter().filter_map(|name| table.column(name)),
        )) {
            None if key.is_empty() => {}
            None => parts.push(format!("PRIMARY KEY ({names})")),
            // MariaDB keeps a longer key unique through a hash, by which it cannot look rows up.
            Some(prefixes) if self.flavor == Flavor::MariaDb => {
                parts.push(format!("UNIQUE ({names}), KEY ({prefixes})"))
            }
            Some(prefixes) => parts.push(format!("PRIMARY KEY ({prefixes})")),
        }
        parts.extend(additions.elements.iter().cloned());
        let is_lenient = self.flavor == Flavor::MariaDb && sizes::may_overflow_page(&table.columns);
        let setting = if is_lenient {
            "SET STATEMENT innodb_strict_mode = OFF FOR "
        } else {
            ""
        };
        let options = "ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET = utf8mb4";
        format!(
            "{setting}CREATE TABLE {} ({}) {options}{}",
            qualified(&table.name),
            parts.join(", "),
            additions.ending()
        )
    }

    /// The table's own character set may hold fewer characters.
    fn add_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        let is_text = matches!(types::type_of(&column.declared), Type::Text { .. })
            && !column.declared.contains("COLLATE");
        let charset = if is_text {
            " CHARACTER SET utf8mb4"
        } else {
            ""
        };
        vec![Ddl::Statement(format!(
            "ALTER TABLE {} ADD {} {}{charset}",
            qualified(table),
            quote(&column.name),
            column.declared
        ))]
    }

    fn widen_column(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        vec![Ddl::Retype(retype(table, column))]
    }

    fn allow_nulls(&self, table: &TableName, column: &Column) -> Vec<Ddl> {
        vec![Ddl::Retype(Retype {
            lifts_not_null: true,
            ..retype(table, column)
        })]
    }

    fn how_to_run(&self, steps: &[Ddl]) -> String {
        let Some(Ddl::Retype(retype)) = steps.iter().find(|step| matches!(step, Ddl::Retype(_)))
        else {
            return format!("run: {}", Ddl::script(steps));
        };
        let table = &retype.table;
        let column = &retype.column;
        let declared = retype.new_type();
        format!(
            "make {column} a {declared} with ALTER TABLE ... MODIFY, repeating the attributes that \
             SHOW CREATE TABLE {table} lists for it, which would otherwise be lost"
        )
    }
}

fn retype(table: &TableName, column: &Column) -> Retype {
    let declared = types::split_collation(&column.declared).0.to_owned();
    Retype {
        table: super::qualified(table),
        column: super::quote(&column.name),
        declared,
        lifts_not_null: false,
    }
}

impl Writes for MysqlDialect {
    fn create_stage(&self, write: &Write, stage: &TableName) -> Vec<String> {
        let stage = qualified(stage);
        let table = qualified(&write.table);
        let columns = self.list(&mut write.names());
        // MySQL can be set to demand a key of each table. In MariaDB one would make parallel loads
        // take turns.
        let key = quote(&redoflow_core::names::unused("redoflow_row", write.names()));
        let key = if self.flavor == Flavor::MariaDb {
            String::new()
        } else {
            format!("({key} BIGINT AUTO_INCREMENT PRIMARY KEY) ")
        };
        vec![format!(
            "CREATE TABLE {stage} {key}ENGINE = InnoDB AS SELECT {columns} FROM {table} WHERE 1 = 0"
        )]
    }

    fn postpone_checks(&self, _keys: &[ForeignKey]) -> Postponement {
        Postponement::by_switch("SET foreign_key_checks = 0", "SET foreign_key_checks = 1")
    }
}

impl Rights for MysqlDialect {
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String> {
        let mut rights: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        let creates_in =
            |schema: &String| privileges.contains(&Privilege::CreateTables(schema.clone()));
        for privilege in privileges {
            // A write by key reads the rows first. Nobody owns a table in MySQL, not even its
            // creator.
            let (object, words) = match privilege {
                Privilege::Select(table)
                | Privilege::Insert(table)
                | Privilege::Update(table)
                | Privilege::Delete(table)
                | Privilege::Alter(table)
                    if creates_in(&table.schema) =>
                {
                    continue;
                }
                Privilege::Select(table) => (qualified(table), "SELECT"),
                Privilege::Insert(table) => (qualified(table), "SELECT,INSERT"),
                Privilege::Update(table) => (qualified(table), "SELECT,UPDATE"),
                Privilege::Delete(table) => (qualified(table), "SELECT,DELETE"),
                Privilege::Alter(table) => (qualified(table), "ALTER"),
                Privilege::CreateTables(schema) => (
                    self.all_tables_of(schema),
                    "SELECT,INSERT,UPDATE,DELETE,CREATE,ALTER,DROP",
                ),
                Privilege::CopySchema(schema) => (self.all_tables_of(schema), "INDEX,REFERENCES"),
                // No lesser right shows them in both MySQL and MariaDB.
                Privilege::SeeDefinitions(schema) => {
                    (self.all_tables_of(schema), "EVENT,EXECUTE,TRIGGER")
                }
                Privilege::Advance(sequence) => (qualified(sequence), "SELECT,INSERT"),
                Privilege::SeeView(view) => (qualified(view), "SELECT,SHOW VIEW"),
                Privilege::SeeTransactions | Privilege::SeeAllKeys => ("*.*".into(), "PROCESS"),
                // For the copy of a busy table that has no key.
                Privilege::Capture(table) => (self.all_tables_of(&table.schema), "LOCK TABLES"),
                // PROCESS shows the foreign keys by which a delete may cascade.
                Privilege::ReadLog => {
                    ("*.*".into(), "PROCESS,REPLICATION CLIENT,REPLICATION SLAVE")
                }
                Privilege::Connect
                | Privilege::CreateSchema(_)
                | Privilege::Publish
                | Privilege::PublishTable(_) => continue,
            };
            rights.entry(object).or_default().extend(words.split(','));
        }
        let (name, host) = user.rsplit_once('@').unwrap_or((user, "%"));
        let grant = |(object, words): (String, BTreeSet<&str>)| {
            format!(
                "GRANT {} ON {object} TO {}@{}",
                Vec::from_iter(words).join(", "),
                quote(name),
                quote(host)
            )
        };
        rights.into_iter().map(grant).collect()
    }

    /// `MODIFY` would also reset the column's default, collation and comment, so the connection
    /// completes it.
    fn rehearsal(&self, right: &Privilege, table: &TableName, column: &str) -> Option<String> {
        rights::rehearsal(right, table, column)
    }

    /// A temporary table has the limits of any other, but no partitions and no new sequence.
    fn creation_rehearsal(&self, table: &Table, statements: &[String]) -> Option<Rehearsal> {
        let creation = match statements {
            [only] if !only.contains("PARTITION BY") => only.clone(),
            _ => self.create_table_with(table, &Additions::default()),
        };
        let (before, after) = creation.split_once("CREATE TABLE ")?;
        Some(Rehearsal {
            statements: vec![
                format!("{before}CREATE TEMPORARY TABLE {after}"),
                format!("DROP TEMPORARY TABLE {}", qualified(&table.name)),
            ],
            needs_more: true,
        })
    }
}
