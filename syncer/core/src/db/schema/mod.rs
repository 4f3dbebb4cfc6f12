//! What a table has beyond its columns and key, and the SQL that gives it to another table.

mod definition;
mod phrase;
mod sequence;
pub mod standard;

use async_trait::async_trait;
pub use definition::{
    Body, Check, Code, ColumnDefinition, Definition, Formula, IndexKey, IndexRole, IndexRule, Need,
    Object, Partition, Reaction, Reference, Rule,
};
pub use phrase::{Phrase, Term};
pub use sequence::{Counter, Identity, Sequence};

use super::{Additions, Connection, Definitions, Queries, Query, Syntax, Table, TableName};
use crate::Result;
use crate::data::{Column, Value};

/// What a database's definitions can say.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// Two databases with the same one understand each other's expressions.
    pub language: &'static str,
    /// Of the SQL in a [`Definition`].
    pub syntax: Syntax,
    /// Otherwise constraints are part of `CREATE TABLE`, and stay for good.
    pub adds_constraints: bool,
    /// Two indexes of one table can be built at the same time.
    pub builds_indexes_together: bool,
    /// Otherwise partitions are clauses of their table's definition.
    pub partitions_are_tables: bool,
    /// No two tables of a schema can have indexes of one name.
    pub shares_index_names: bool,
    pub shares_constraint_names: bool,
    pub defers_references: bool,
    pub defers_unique_keys: bool,
    /// A unique key takes `(1, NULL)` and `(1, NULL)` for the same.
    pub nulls_collide: bool,
    /// A check may read an identity, and a column that a foreign key's action changes.
    pub checks_any_column: bool,
    /// Its applications expect an identity where others use a sequence.
    pub prefers_identity: bool,
    /// We can insert into an identity that is `ALWAYS`.
    pub overrides_identity: bool,
    pub on_delete: &'static [Reaction],
    pub on_update: &'static [Reaction],
}

/// A default that gives the present time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    /// Without the time of day.
    pub is_date: bool,
    /// A column without a zone gets UTC, and not the session's wall clock.
    pub is_utc: bool,
}

impl Now {
    pub const LOCAL: Now = Now {
        is_date: false,
        is_utc: false,
    };
    pub const TODAY: Now = Now {
        is_date: true,
        is_utc: false,
    };
    pub const UTC: Now = Now {
        is_date: false,
        is_utc: true,
    };
}

/// An index or constraint that a schema has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsedName {
    pub name: String,
    pub table: String,
    /// An index, or a constraint that makes one.
    pub is_index: bool,
}

impl UsedName {
    /// `sql` yields the name, the table, and `Y` for an index.
    pub async fn read(session: &mut dyn Connection, sql: String) -> Result<Vec<UsedName>> {
        let used = |[name, table, is_index]: [String; 3]| UsedName {
            name,
            table,
            is_index: is_index == "Y",
        };
        Ok(texts(session, sql).await?.into_iter().map(used).collect())
    }
}

/// How an index or constraint is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleKind {
    Reference,
    Check,
    UniqueConstraint,
    Index,
}

/// Reads definitions, and writes them. A method that gives `None` has no exact way to.
#[async_trait]
pub trait SchemaSql: Definitions + Queries {
    fn features(&self) -> Features;

    /// [`Features::language`], for a source whose dialect does not know its server.
    async fn language(&self, _session: &mut dyn Connection) -> Result<&'static str> {
        Ok(self.features().language)
    }

    async fn definition(&self, session: &mut dyn Connection, table: &Table) -> Result<Definition>;

    /// The schema's views, routines and the like.
    async fn objects(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Object>>;

    /// The kinds of object, such as `triggers`, that this login's rights may hide from it.
    async fn unseen_kinds(
        &self,
        _session: &mut dyn Connection,
        _schema: &str,
    ) -> Result<Vec<&'static str>> {
        Ok(Vec::new())
    }

    async fn used_names(&self, session: &mut dyn Connection, schema: &str)
    -> Result<Vec<UsedName>>;

    /// The columns whose default draws a number.
    async fn counters(&self, session: &mut dyn Connection, table: &Table) -> Result<Vec<Counter>>;

    /// All but those of identities.
    async fn sequences(&self, session: &mut dyn Connection, schema: &str) -> Result<Vec<Sequence>>;

    /// Makes the sequence's next value lie beyond `value`. It never moves back, even while others
    /// draw from it.
    async fn advance(
        &self,
        session: &mut dyn Connection,
        sequence: &Sequence,
        value: i128,
    ) -> Result<()>;

    /// What `sql`, a default in this database, means if it only reads the clock.
    fn read_clock(&self, sql: &str) -> Option<Now>;

    fn clock(&self, now: Now, column: &Column) -> Option<String>;

    /// A value in a default or a check.
    fn constant(&self, value: Value<'_>, column: &Column) -> String {
        self.literal(value, column)
    }

    fn default_clause(&self, sql: &str, _column: &Column) -> String {
        format!("DEFAULT {sql}")
    }

    /// What makes a column compute its values.
    fn formula_clause(&self, formula: &Formula) -> String {
        standard::formula_clause(formula)
    }

    /// False if the column cannot number its rows in that way.
    fn add_identity(&self, table: &Table, counter: &Counter, additions: &mut Additions) -> bool;

    /// The default that draws from a sequence. `None` where there are no sequences.
    fn next_value(&self, sequence: &TableName) -> Option<String>;

    fn create_sequence(&self, sequence: &Sequence) -> String {
        let name = self.table(&sequence.name);
        format!("CREATE SEQUENCE {name} {}", standard::options(sequence))
    }

    /// Makes a sequence go when its column does.
    fn own_sequence(&self, _table: &TableName, _counter: &Counter) -> Option<String> {
        None
    }

    /// For a database whose comments are part of `CREATE TABLE`. No column means the table.
    fn comment_clause(&self, _column: Option<&str>, _text: &str) -> Option<String> {
        None
    }

    /// For one that takes them afterwards.
    fn comment_on(&self, _table: &TableName, _column: Option<&str>, _text: &str) -> Option<String> {
        None
    }

    /// Makes a new text column tell all different texts apart.
    fn compare_exactly(&self, _column: &mut Column) {}

    /// Makes a new text column a CHAR, where there is one of its length.
    fn ignore_final_blanks(&self, _column: &mut Column) {}

    /// Whether the two types can be tied by a foreign key.
    fn can_refer(&self, child: &Column, parent: &Column) -> bool;

    /// The rule as a part of `CREATE TABLE`, or after `ALTER TABLE ... ADD`.
    fn constraint(&self, rule: &Rule) -> Option<String> {
        standard::constraint(self, rule)
    }

    /// `table` has the rule's columns.
    fn add_rule(&self, table: &Table, rule: &Rule) -> Option<String> {
        standard::add_rule(self, table, rule)
    }

    fn drop_rule(&self, table: &TableName, kind: RuleKind, name: &str) -> String {
        standard::drop_rule(self, table, kind, name)
    }

    /// Gives the primary key this name, where that matters to applications.
    fn name_key(&self, _table: &Table, _name: &str) -> Option<String> {
        None
    }

    /// For `CREATE TABLE`. `key` is what follows `PARTITION BY`, before the partitions.
    fn partition_clause(&self, key: &str, partitions: &[Partition]) -> String {
        standard::partition_clause(self, key, partitions)
    }

    /// Adds one to a table that exists.
    fn create_partition(&self, _partition: &Partition) -> Option<String> {
        None
    }
}

/// The rows of a query that yields `N` columns of text, with NULL as the empty text.
pub async fn texts<const N: usize>(
    session: &mut dyn Connection,
    sql: impl Into<String>,
) -> Result<Vec<[String; N]>> {
    let found = session.fetch(&Query::of_texts(sql, N)).await?;
    let text = |value: Value<'_>| match value {
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let rows = found.rows();
    Ok(Vec::from_iter(rows.map(|row| {
        std::array::from_fn(|index| text(row.get(index)))
    })))
}
