//! Reading rows: what to select, and where the batches go.

use tokio::sync::mpsc;

use super::{Dialect, SqlDialect, TableName, oversize};
use crate::data::{Batch, Column, Type, Value};
use crate::{Result, error};

/// One moment of a database that any of its connections can read: an SCN, or an exported snapshot's
/// name.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot(pub String);

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    Table(TableName),
    /// The user's own SELECT.
    Query(String),
}

impl Relation {
    pub fn table(&self) -> Option<&TableName> {
        if let Relation::Table(name) = self {
            Some(name)
        } else {
            None
        }
    }
}

/// A SELECT, and the types in which its columns are wanted.
#[derive(Clone, Debug)]
pub struct Query {
    pub sql: String,
    pub columns: Vec<Column>,
    pub snapshot: Option<Snapshot>,
}

impl Query {
    pub fn new(sql: impl Into<String>, columns: Vec<Column>) -> Self {
        Query {
            sql: sql.into(),
            columns,
            snapshot: None,
        }
    }
}

/// Builds the [`Query`] for full loads, watermark runs, snapshots and comparisons alike.
#[derive(Clone, Debug)]
pub struct Scan {
    pub from: Relation,
    /// An expression in the database's SQL, and the column that it yields.
    pub items: Vec<(String, Column)>,
    /// All must hold.
    pub predicates: Vec<String>,
    /// So must these.
    pub conditions: Vec<Condition>,
    pub snapshot: Option<Snapshot>,
}

/// A predicate that a target without SQL can judge too.
#[derive(Clone, Debug)]
pub enum Condition {
    /// The columns have the values of one of a few rows. See [`key_predicate`].
    Among(Vec<Column>, Batch),
    HasValue(Column),
    /// The column is NULL, or has another value than the batch's only one.
    IsNot(Column, Batch),
}

impl Condition {
    fn sql(&self, dialect: &dyn SqlDialect) -> String {
        match self {
            Condition::Among(columns, keys) => key_predicate(dialect, columns, keys),
            Condition::HasValue(column) => format!("{} IS NOT NULL", dialect.quote(&column.name)),
            Condition::IsNot(column, value) => {
                let name = dialect.quote(&column.name);
                let literal = dialect.literal(value.row(0).get(0), column);
                format!("{name} IS NULL OR {name} <> {literal}")
            }
        }
    }
}

impl Scan {
    pub fn new<'a>(
        dialect: &dyn Dialect,
        from: Relation,
        columns: impl IntoIterator<Item = &'a Column>,
    ) -> Self {
        let quote = |name: &str| dialect.sql().map_or(name.into(), |sql| sql.quote(name));
        let items = columns
            .into_iter()
            .map(|column| (quote(&column.name), column.clone()))
            .collect();
        Scan {
            from,
            items,
            predicates: Vec::new(),
            conditions: Vec::new(),
            snapshot: None,
        }
    }

    /// The same rows, with other columns.
    #[must_use]
    pub fn selecting(&self, items: Vec<(String, Column)>) -> Self {
        Scan {
            from: self.from.clone(),
            items,
            predicates: self.predicates.clone(),
            conditions: self.conditions.clone(),
            snapshot: self.snapshot.clone(),
        }
    }

    /// Counts the same rows; see [`Batch::count`].
    #[must_use]
    pub fn counting(&self) -> Self {
        self.selecting(vec![(
            "COUNT(*)".into(),
            Column::new("count", Type::BIGINT),
        )])
    }

    #[must_use]
    pub fn and(mut self, predicates: impl IntoIterator<Item = String>) -> Self {
        self.predicates.extend(predicates);
        self
    }

    #[must_use]
    pub fn meeting(mut self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        self.conditions.extend(conditions);
        self
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.items.iter().map(|(_, column)| column)
    }

    #[must_use]
    pub fn at(mut self, snapshot: Option<Snapshot>) -> Self {
        self.snapshot = snapshot;
        self
    }

    pub fn query(&self, dialect: &dyn SqlDialect) -> Query {
        let items = self
            .items
            .iter()
            .map(|(sql, column)| dialect.select_item(sql, column));
        let columns = self
            .items
            .iter()
            .map(|(_, column)| column.clone())
            .collect();
        Query {
            sql: self.sql(dialect, items.collect()),
            columns,
            snapshot: self.snapshot.clone(),
        }
    }

    /// Without the conversions for reading, so that the server reports the items' own types.
    pub fn bare_sql(&self, dialect: &dyn SqlDialect) -> String {
        self.sql(
            dialect,
            self.items.iter().map(|(sql, _)| sql.clone()).collect(),
        )
    }

    fn sql(&self, dialect: &dyn SqlDialect, items: Vec<String>) -> String {
        // Users' SQL may end in a comment, so a line break follows it.
        let from = match (&self.from, &self.snapshot) {
            (Relation::Table(table), Some(snapshot)) => dialect.table_as_of(table, snapshot),
            (Relation::Table(table), None) => dialect.rows_of(table),
            (Relation::Query(sql), _) => format!("({sql}\n) q"),
        };
        let mut sql = format!("SELECT {} FROM {from}", items.join(", "));
        let of_members = self
            .from
            .table()
            .and_then(|table| dialect.member_predicate(table));
        let conditions = Vec::from_iter(self.conditions.iter().map(|it| it.sql(dialect)));
        let predicates = self.predicates.iter().chain(&conditions).chain(&of_members);
        for (index, predicate) in predicates.enumerate() {
            let line_end = if predicate.contains("--") || predicate.contains('#') {
                "\n"
            } else {
                ""
            };
            sql += &format!(
                " {} ({predicate}{line_end})",
                if index == 0 { "WHERE" } else { "AND" }
            );
        }
        sql
    }
}

/// The most keys that one [`key_predicate`] should get: well under Oracle's 1,000 for an IN list.
pub const KEYS_PER_LOOKUP: usize = 250;

/// Selects the rows that have one of `keys`, whose values are in the order of `columns`.
pub fn key_predicate(dialect: &dyn SqlDialect, columns: &[Column], keys: &Batch) -> String {
    if let [column] = columns {
        let literals: Vec<_> = keys
            .rows()
            .map(|key| dialect.literal(key.get(0), column))
            .collect();
        return format!(
            "{} IN ({})",
            dialect.quote(&column.name),
            literals.join(", ")
        );
    }
    let equals = |(value, column): (Value<'_>, &Column)| {
        format!(
            "{} = {}",
            dialect.quote(&column.name),
            dialect.literal(value, column)
        )
    };
    let each = keys.rows().map(|key| {
        key.values()
            .zip(columns)
            .map(equals)
            .collect::<Vec<_>>()
            .join(" AND ")
    });
    each.collect::<Vec<_>>().join(" OR ")
}

/// Takes the batches of a read. A full channel holds the read back, which keeps memory flat.
#[derive(Clone)]
pub struct Outlet {
    sender: mpsc::Sender<Batch>,
    names: Vec<String>,
}

impl Outlet {
    const BATCH_BYTES: usize = 128 << 10;

    pub fn channel(query: &Query) -> (Outlet, mpsc::Receiver<Batch>) {
        Outlet::of_columns(query.columns.iter())
    }

    pub fn of_columns<'a>(
        columns: impl Iterator<Item = &'a Column>,
    ) -> (Outlet, mpsc::Receiver<Batch>) {
        let (sender, receiver) = mpsc::channel(2);
        let names = columns.map(|column| column.name.clone()).collect();
        (Outlet { sender, names }, receiver)
    }

    /// An empty batch with room for what [`Outlet::is_full`] allows.
    pub fn batch(&self) -> Batch {
        Batch::with_capacity(Self::BATCH_BYTES + Self::BATCH_BYTES / 8)
    }

    pub fn is_full(&self, batch: &Batch) -> bool {
        batch.byte_size() >= Self::BATCH_BYTES
    }

    /// Fails once nobody wants the rows any more.
    pub async fn send(&self, batch: Batch) -> Result<()> {
        oversize::check_batch(&batch, &self.names)?;
        self.sender.send(batch).await.map_err(abandoned)
    }

    /// [`Outlet::send`] for a driver's own thread.
    pub fn blocking_send(&self, batch: Batch) -> Result<()> {
        oversize::check_batch(&batch, &self.names)?;
        self.sender.blocking_send(batch).map_err(abandoned)
    }
}

fn abandoned(_: mpsc::error::SendError<Batch>) -> crate::Error {
    error!(Interrupted, "the read was abandoned")
}
