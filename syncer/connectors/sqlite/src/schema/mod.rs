//! [`SchemaSql`] for SQLite.

mod definition;

use async_trait::async_trait;
use redoflow_core::Result;
use redoflow_core::data::{Column, Type};
use redoflow_core::db::schema::{
    Counter, Definition, Features, Now, Object, Phrase, Reaction, SchemaSql, Sequence, UsedName,
    texts,
};
use redoflow_core::db::{Additions, Connection, Product, Syntax, Table, TableName};

use crate::dialect::SqliteDialect;
use crate::types::Affinity;

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn syntax() -> Syntax {
    Syntax::candidates(Product::Sqlite)[0]
}

#[async_trait]
impl SchemaSql for SqliteDialect {
    fn features(&self) -> Features {
        Features {
            language: "SQLite",
            syntax: syntax(),
            adds_constraints: false,
            builds_indexes_together: false,
            partitions_are_tables: false,
            shares_index_names: true,
            shares_constraint_names: false,
            defers_references: true,
            defers_unique_keys: false,
            nulls_collide: false,
            checks_any_column: true,
            prefers_identity: true,
            overrides_identity: false,
            on_delete: &Reaction::ALL,
            on_update: &Reaction::ALL,
        }
    }

    async fn definition(&self, session: &mut dyn Connection, table: &Table) -> Result<Definition> {
        definition::read(session, table).await
    }

    async fn objects(&self, session: &mut dyn Connection, _schema: &str) -> Result<Vec<Object>> {
        let sql = "SELECT iif(type = 'view', type, 'virtual table'), name FROM pragma_table_list \
                   WHERE schema = 'main' AND type IN ('view', 'virtual')";
        let object = |[kind, name]: [String; 2]| Object { kind, name };
        Ok(texts(session, sql).await?.into_iter().map(object).collect())
    }

    /// Indexes share their names with tables.
    async fn used_names(
        &self,
        session: &mut dyn Connection,
        _schema: &str,
    ) -> Result<Vec<UsedName>> {
        let sql = "SELECT name, iif(type = 'index', tbl_name, ''), 'Y' FROM sqlite_schema";
        UsedName::read(session, sql.into()).await
    }

    /// Without `AUTOINCREMENT` a new row gets the highest id and one, and nothing keeps count.
    async fn counters(&self, session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
        let Some(key) = table.primary_key().filter(|key| key.name == "rowid") else {
            return Ok(Vec::new());
        };
        let statement = definition::statement(session, &table.name.name).await?;
        let terms = definition::parse(&statement)?;
        let mut words = terms.names().into_iter();
        let mut next = None;
        if words.any(|word| word.eq_ignore_ascii_case("AUTOINCREMENT")) {
            let name = string(&table.name.name);
            let sql = format!("SELECT CAST(seq AS TEXT) FROM sqlite_sequence WHERE name = {name}");
            let [last] = texts(session, sql).await?.pop().unwrap_or_default();
            next = Some(last.parse().unwrap_or(0) + 1);
        }
        Ok(vec![Counter::of_table(&table.name, &key.columns[0], next)])
    }

    async fn sequences(&self, _: &mut dyn Connection, _schema: &str) -> Result<Vec<Sequence>> {
        Ok(Vec::new())
    }

    async fn advance(
        &self,
        session: &mut dyn Connection,
        sequence: &Sequence,
        value: i128,
    ) -> Result<()> {
        if sequence.next.is_none() {
            return Ok(());
        }
        let name = string(&sequence.name.name);
        let statements = [
            format!(
                "INSERT INTO sqlite_sequence SELECT {name}, 0 \
                 WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = {name})"
            ),
            format!("UPDATE sqlite_sequence SET seq = max(seq, {value}) WHERE name = {name}"),
        ];
        session.sql()?.execute_all(&statements).await
    }

    fn read_clock(&self, sql: &str) -> Option<Now> {
        match sql.to_ascii_lowercase().replace(' ', "").as_str() {
            "current_timestamp" | "datetime('now')" | "datetime()" => Some(Now::UTC),
            "datetime('now','localtime')" => Some(Now::LOCAL),
            "date('now','localtime')" => Some(Now::TODAY),
            "current_date" | "date('now')" | "date()" => Some(Now {
                is_date: true,
                is_utc: true,
            }),
            _ => None,
        }
    }

    fn clock(&self, now: Now, column: &Column) -> Option<String> {
        let function = if now.is_date { "date" } else { "datetime" };
        Some(match column.ty {
            Type::TimestampTz { .. } => "datetime('now') || '+00:00'".into(),
            _ if now.is_utc => format!("{function}('now')"),
            _ => format!("{function}('now', 'localtime')"),
        })
    }

    /// A name in quotes stands for a text, but only without parentheses.
    fn default_clause(&self, sql: &str, _column: &Column) -> String {
        let terms = definition::parse(sql).unwrap_or_default();
        match &terms[..] {
            [_] => format!("DEFAULT {}", terms.text()),
            _ => format!("DEFAULT ({})", terms.text()),
        }
    }

    /// Only a key of one INTEGER is the row's id.
    fn add_identity(&self, table: &Table, counter: &Counter, additions: &mut Additions) -> bool {
        let name = &counter.column;
        let is_key = table
            .primary_key()
            .is_some_and(|key| key.columns == [name.as_str()]);
        let is_integer = |column: &Column| column.declared.eq_ignore_ascii_case("INTEGER");
        let is_row_id = is_key && table.column(name).is_some_and(is_integer);
        if !is_row_id || !counter.sequence.counts_up_by_one() {
            return false;
        }
        if counter.sequence.next.is_some() {
            additions.declares_key = true;
            additions.add_clause(name, "PRIMARY KEY AUTOINCREMENT");
        }
        true
    }

    fn next_value(&self, _sequence: &TableName) -> Option<String> {
        None
    }

    /// The parent's affinity is applied to the child's value.
    fn can_refer(&self, child: &Column, parent: &Column) -> bool {
        child.ty.is_exact_number() && parent.ty.is_exact_number()
            || Affinity::of(&child.declared) == Affinity::of(&parent.declared)
            || child.ty == Type::Other
    }
}
