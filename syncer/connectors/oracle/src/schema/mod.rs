//! [`SchemaSql`] for Oracle.

mod definition;
mod partitions;
mod sequences;

use async_trait::async_trait;
use redoflow_core::Result;
use redoflow_core::data::{Column, Length, Type};
use redoflow_core::db::schema::{
    Body, Counter, Definition, Features, IndexRole, Now, Object, Partition, Reaction, Rule,
    SchemaSql, Sequence, UsedName, standard, texts,
};
use redoflow_core::db::{Additions, Connection, Product, Spelling, Syntax, Table, TableName};

use crate::dialect::OracleDialect;
use crate::types::TypeFamily;

/// In blocks of 8 KiB.
const KEY_BYTES: u32 = 6398;
const LONGEST_STRING: u32 = 4000;

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn syntax() -> Syntax {
    Syntax::candidates(Product::Oracle)[0]
}

/// The most that a value takes in an index.
fn key_bytes(column: &Column) -> u32 {
    let bytes = match column.ty {
        _ if TypeFamily::of(column).is_large() => KEY_BYTES,
        Type::Text {
            length: Some(Length::Chars(chars)),
            ..
        } => chars.saturating_mul(4).min(LONGEST_STRING).max(chars),
        Type::Text {
            length: Some(Length::Bytes(bytes)),
            ..
        }
        | Type::Bytes {
            length: Some(bytes),
        } => bytes,
        _ => 22,
    };
    bytes + 1
}

#[async_trait]
impl SchemaSql for OracleDialect {
    fn features(&self) -> Features {
        Features {
            language: "Oracle",
            syntax: syntax(),
            adds_constraints: true,
            builds_indexes_together: false,
            partitions_are_tables: false,
            shares_index_names: true,
            shares_constraint_names: true,
            defers_references: true,
            defers_unique_keys: true,
            nulls_collide: true,
            checks_any_column: true,
            prefers_identity: false,
            overrides_identity: false,
            on_delete: &[Reaction::NoAction, Reaction::Cascade, Reaction::SetNull],
            on_update: &[Reaction::NoAction],
        }
    }

    async fn definition(&self, session: &mut dyn Connection, table: &Table) -> Result<Definition> {
        definition::read(session, table, self.has_identities()).await
    }

    async fn objects(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Object>> {
        let sql = format!(
            "SELECT OBJECT_TYPE, OBJECT_NAME FROM ALL_OBJECTS WHERE OWNER = {} AND OBJECT_TYPE IN \
             ('VIEW', 'MATERIALIZED VIEW', 'SYNONYM', 'PROCEDURE', 'FUNCTION', 'PACKAGE', 'TYPE')",
            string(schema)
        );
        let object = |[kind, name]: [String; 2]| Object::new(kind.to_lowercase(), name);
        Ok(texts(session, sql).await?.into_iter().map(object).collect())
    }

    async fn used_names(
        &self,
        session: &mut dyn Connection,
        schema: &str,
    ) -> Result<Vec<UsedName>> {
        let schema = string(schema);
        let sql = format!(
            "SELECT INDEX_NAME, TABLE_NAME, 'Y' FROM ALL_INDEXES WHERE OWNER = {schema} \
             UNION ALL SELECT CONSTRAINT_NAME, TABLE_NAME, \
                              DECODE(CONSTRAINT_TYPE, 'P', 'Y', 'U', 'Y', 'N') \
             FROM ALL_CONSTRAINTS WHERE OWNER = {schema}"
        );
        UsedName::read(session, sql).await
    }

    async fn counters(&self, session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>> {
        match self.has_identities() {
            true => sequences::counters(session, table).await,
            false => Ok(Vec::new()),
        }
    }

    async fn sequences(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>> {
        sequences::read(session, schema, "SEQUENCE_NAME NOT LIKE 'ISEQ$$%'").await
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
        let sql = sql.to_uppercase().replace(char::is_whitespace, "");
        match sql.trim_matches(|character: char| "()0123456789".contains(character)) {
            "SYSDATE" | "SYSTIMESTAMP" | "CURRENT_DATE" | "CURRENT_TIMESTAMP" => Some(Now::LOCAL),
            "LOCALTIMESTAMP" => Some(Now::LOCAL),
            "TRUNC(SYSDATE" | "TRUNC(CURRENT_DATE" => Some(Now::TODAY),
            "SYS_EXTRACT_UTC(SYSTIMESTAMP" => Some(Now::UTC),
            _ => None,
        }
    }

    fn clock(&self, now: Now, column: &Column) -> Option<String> {
        let sql = match (column.ty, now.is_date, now.is_utc) {
            (Type::TimestampTz { .. }, ..) => "CURRENT_TIMESTAMP",
            (_, false, false) => "LOCALTIMESTAMP",
            (_, false, true) => "SYS_EXTRACT_UTC(SYSTIMESTAMP)",
            (_, true, false) => "TRUNC(CURRENT_DATE)",
            (_, true, true) => "TRUNC(SYS_EXTRACT_UTC(SYSTIMESTAMP))",
        };
        Some(sql.into())
    }

    /// One that is `ALWAYS` would refuse the copied values.
    fn add_identity(&self, table: &Table, counter: &Counter, additions: &mut Additions) -> bool {
        let column = table.column(&counter.column);
        let is_number = column.is_some_and(|it| it.ty.is_exact_number() && !it.nullable);
        if !is_number || !self.has_identities() || additions.has_identity {
            return false;
        }
        additions.has_identity = true;
        let options = standard::options(&counter.sequence);
        let clause = format!("GENERATED BY DEFAULT AS IDENTITY ({options})");
        additions.add_clause(&counter.column, &clause);
        true
    }

    fn next_value(&self, sequence: &TableName) -> Option<String> {
        let name = self.table(sequence);
        self.has_identities().then(|| format!("{name}.NEXTVAL"))
    }

    fn comment_on(&self, table: &TableName, column: Option<&str>, text: &str) -> Option<String> {
        let fits = text.len() <= LONGEST_STRING as usize;
        fits.then(|| standard::comment_on(self, table, column, &string(text)))
    }

    fn can_refer(&self, child: &Column, parent: &Column) -> bool {
        let is_padded = |column: &Column| matches!(column.ty, Type::Text { padded: true, .. });
        let family = TypeFamily::of(child);
        family == TypeFamily::of(parent)
            && !family.is_large()
            && is_padded(child) == is_padded(parent)
    }

    /// Where the source has deleted a row and added it to another partition, we update it.
    fn partition_clause(&self, key: &str, partitions: &[Partition]) -> String {
        standard::partition_clause(self, key, partitions) + " ENABLE ROW MOVEMENT"
    }

    fn create_partition(&self, partition: &Partition) -> Option<String> {
        let table = self.table(&partition.parent);
        let definition = standard::partition(self, partition);
        Some(format!("ALTER TABLE {table} ADD {definition}"))
    }

    fn add_rule(&self, table: &Table, rule: &Rule) -> Option<String> {
        let Body::Index(index) = &rule.body else {
            return standard::add_rule(self, table, rule);
        };
        let columns = Vec::from_iter(index.columns().filter_map(|name| table.column(name)));
        if columns.iter().copied().map(key_bytes).sum::<u32>() > KEY_BYTES {
            return None;
        }
        if index.role < IndexRole::UniqueIndex {
            // Only an index can keep such a column unique.
            let has_zone = |column: &&Column| TypeFamily::of(column) == TypeFamily::Zoned;
            return standard::add_rule(self, table, rule).filter(|_| !columns.iter().any(has_zone));
        }
        let name = self.table(&TableName::new(&table.name.schema, &rule.name));
        let table = self.table(&table.name);
        Some(standard::create_index(self, &name, &table, index))
    }
}
