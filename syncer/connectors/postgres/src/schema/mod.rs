//! [`SchemaSql`] for PostgreSQL.

mod definition;
mod sequences;

use async_trait::async_trait;
pub use definition::needs;
use redoflow_core::Result;
use redoflow_core::data::{Column, Type};
use redoflow_core::db::schema::{
    Body, Counter, Definition, Features, IndexRole, Now, Object, Partition, Reaction, Rule,
    RuleKind, SchemaSql, Sequence, UsedName, standard, texts,
};
use redoflow_core::db::{Additions, Connection, Syntax, Table, TableName};

use crate::dialect::{PostgresDialect, qualified, quoted, string};

/// An extension brings its own objects along.
const OBJECTS: &str = "
    SELECT kind, name FROM (
        SELECT tableoid, oid, relnamespace, relname::text,
               CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view'
                            ELSE 'foreign table' END
        FROM pg_class WHERE relkind IN ('v', 'm', 'f')
        UNION ALL
        SELECT tableoid, oid, pronamespace, proname::text,
               CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END
        FROM pg_proc WHERE oid >= 16384) objects (class, id, namespace, name, kind)
    JOIN pg_namespace n ON n.oid = namespace
    WHERE NOT EXISTS (SELECT FROM pg_depend
                      WHERE classid = class AND objid = id AND deptype IN ('e', 'i'))
      AND nspname = ";

/// Indexes share their names with tables and sequences.
const USED_NAMES: &str = "
    SELECT name, coalesce((SELECT relname::text FROM pg_class WHERE oid = holder), ''), is_index
    FROM (SELECT relnamespace, relname::text, indrelid, 'Y'
          FROM pg_class LEFT JOIN pg_index ON indexrelid = oid
          UNION ALL
          SELECT connamespace, conname::text, conrelid, 'N'
          FROM pg_constraint WHERE contype IN ('c', 'f')) names (namespace, name, holder, is_index)
    JOIN pg_namespace n ON n.oid = namespace WHERE nspname = ";

#[async_trait]
impl SchemaSql for PostgresDialect {
    fn features(&self) -> Features {
        Features {
            language: "PostgreSQL",
            syntax: Syntax::STANDARD,
            adds_constraints: true,
            builds_indexes_together: true,
            partitions_are_tables: true,
            shares_index_names: true,
            shares_constraint_names: false,
            defers_references: true,
            defers_unique_keys: true,
            nulls_collide: false,
            checks_any_column: true,
            prefers_identity: false,
            overrides_identity: true,
            on_delete: &Reaction::ALL,
            on_update: &Reaction::ALL,
        }
    }

    async fn definition(&self, session: &mut dyn Connection, table: &Table) -> Result<Definition> {
        definition::read(session, table).await
    }

    async fn objects(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Object>> {
        let rows = texts(session, format!("{OBJECTS}{}", string(schema))).await?;
        let object = |[kind, name]: [String; 2]| Object { kind, name };
        Ok(rows.into_iter().map(object).collect())
    }

    async fn used_names(
        &self,
        session: &mut dyn Connection,
        schema: &str,
    ) -> Result<Vec<UsedName>> {
        UsedName::read(session, format!("{USED_NAMES}{}", string(schema))).await
    }

    async fn counters(&self, session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
        sequences::counters(session, table).await
    }

    async fn sequences(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>> {
        sequences::of_schema(session, schema).await
    }

    async fn advance(
        &self,
        session: &mut dyn Connection,
        sequence: &Sequence,
        value: i128,
    ) -> Result<()> {
        sequences::advance(session, sequence, value).await
    }

    fn read_clock(&self, sql: &str) -> Option<Now> {
        let sql = sql.replace(|character: char| character.is_ascii_digit(), "");
        match sql.trim_end_matches("()") {
            "now" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP" | "transaction_timestamp" => {
                Some(Now::LOCAL)
            }
            "statement_timestamp" | "clock_timestamp" => Some(Now::LOCAL),
            "CURRENT_DATE" | "('now'::text)::date" => Some(Now::TODAY),
            "timezone('utc'::text, now())" | "(now() AT TIME ZONE 'utc'::text)" => Some(Now::UTC),
            "timezone('UTC'::text, now())" | "(now() AT TIME ZONE 'UTC'::text)" => Some(Now::UTC),
            _ => None,
        }
    }

    fn clock(&self, now: Now, column: &Column) -> Option<String> {
        let sql = match (column.ty, now.is_utc) {
            (Type::TimestampTz { .. }, _) => "now()",
            (Type::Date, false) => "CURRENT_DATE",
            (Type::Date, true) => "(now() AT TIME ZONE 'UTC')::date",
            (_, false) if now.is_date => "CURRENT_DATE",
            (_, false) => "LOCALTIMESTAMP",
            (_, true) => "(now() AT TIME ZONE 'UTC')",
        };
        Some(sql.into())
    }

    fn add_identity(&self, table: &Table, counter: &Counter, additions: &mut Additions) -> bool {
        let is_integer = |column: &Column| {
            matches!(column.declared.as_str(), "smallint" | "integer" | "bigint")
                && !column.nullable
        };
        if !table.column(&counter.column).is_some_and(is_integer) {
            return false;
        }
        let identity = counter.sequence.identity.as_ref();
        let generation = match identity.is_some_and(|identity| identity.is_always) {
            true => "ALWAYS",
            false => "BY DEFAULT",
        };
        let options = standard::options(&counter.sequence);
        let clause = format!("GENERATED {generation} AS IDENTITY ({options})");
        additions.add_clause(&counter.column, &clause);
        true
    }

    fn next_value(&self, sequence: &TableName) -> Option<String> {
        Some(format!("nextval({})", string(&qualified(sequence))))
    }

    fn create_sequence(&self, sequence: &Sequence) -> String {
        let ty = match sequence.bits {
            Some(16) => "smallint",
            Some(32) => "integer",
            _ => "bigint",
        };
        let name = qualified(&sequence.name);
        let options = standard::options(sequence);
        format!("CREATE SEQUENCE {name} AS {ty} {options}")
    }

    fn own_sequence(&self, table: &TableName, counter: &Counter) -> Option<String> {
        Some(format!(
            "ALTER SEQUENCE {} OWNED BY {}.{}",
            qualified(&counter.sequence.name),
            qualified(table),
            quoted(&counter.column)
        ))
    }

    fn comment_on(&self, table: &TableName, column: Option<&str>, text: &str) -> Option<String> {
        Some(standard::comment_on(self, table, column, &string(text)))
    }

    /// The parent's index must be able to compare the child's values.
    fn can_refer(&self, child: &Column, parent: &Column) -> bool {
        match (child.ty, parent.ty) {
            (Type::Int { .. }, Type::Decimal { .. } | Type::Number { .. }) => true,
            (Type::Decimal { .. } | Type::Number { .. }, Type::Int { .. }) => false,
            (child, parent) => child.is_of_kind(parent),
        }
    }

    fn constraint(&self, rule: &Rule) -> Option<String> {
        match &rule.body {
            Body::Index(index) if index.role <= IndexRole::Exclusion && index.code.is_some() => {
                let code = &index.code.as_ref()?.sql;
                Some(format!("CONSTRAINT {} {code}", quoted(&rule.name)))
            }
            _ => standard::constraint(self, rule),
        }
    }

    fn add_rule(&self, table: &Table, rule: &Rule) -> Option<String> {
        let holder = rule.partition.as_ref().unwrap_or(&table.name);
        if let Body::Inheritance(parent) = &rule.body {
            let child = qualified(holder);
            return Some(format!("ALTER TABLE {child} INHERIT {}", qualified(parent)));
        }
        let statement = standard::add_rule(self, table, rule)?;
        let Some(comment) = rule.comment.as_deref().map(string) else {
            return Some(statement);
        };
        let index = TableName::new(&holder.schema, &rule.name);
        let subject = match rule.kind() {
            Some(RuleKind::Index) => format!("INDEX {}", qualified(&index)),
            _ => format!("CONSTRAINT {} ON {}", quoted(&rule.name), qualified(holder)),
        };
        Some(format!("{statement}; COMMENT ON {subject} IS {comment}"))
    }

    fn name_key(&self, table: &Table, name: &str) -> Option<String> {
        let present = &table.primary_key()?.name;
        let rename = format!(
            "ALTER TABLE {} RENAME CONSTRAINT {} TO {}",
            qualified(&table.name),
            quoted(present),
            quoted(name)
        );
        (!present.is_empty() && present != name).then_some(rename)
    }

    fn create_partition(&self, partition: &Partition) -> Option<String> {
        let mut statement = format!(
            "CREATE TABLE {} PARTITION OF {} {}",
            qualified(&partition.name),
            qualified(&partition.parent),
            partition.bounds
        );
        let partitioning = partition.partitioning.as_ref();
        statement.extend(partitioning.map(|key| format!(" PARTITION BY {key}")));
        Some(statement)
    }
}
