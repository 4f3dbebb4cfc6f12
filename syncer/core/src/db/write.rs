//! Writing rows: what to do with each row of a batch, and what came of it.

use std::sync::Arc;

use super::{Product, TableName};
use crate::data::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Adds every row by the fastest path. A key that is taken rejects the row.
    Append,
    /// Adds the rows whose key is new, and leaves the others as they are.
    Insert,
    /// Adds the rows whose key is new, and updates the others.
    Upsert,
    /// Updates the rows whose key exists, and skips the others.
    Update,
    /// Removes the rows with these keys. The columns are the key's alone.
    Delete,
    /// Moves rows to new keys, keeping their other columns. The columns are the key's alone, and
    /// each row holds the new key and then the old one. Rows whose old key is not there are
    /// skipped.
    Rekey,
}

/// What the rows of a [`Write`] stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Rows of the table.
    Rows,
    /// Changes, in the columns of a [`crate::history`].
    Changes,
}

/// The source of a [`Write`]'s rows, for events that describe it.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub product: Option<Product>,
    /// See [`super::Catalog::database_name`].
    pub database: String,
    /// The target's own name for the rows of a query, or of several tables.
    pub table: TableName,
    /// The mapped columns, with `declared` and `nullable` as in the source.
    pub columns: Vec<Column>,
    /// The names of those that identify a row.
    pub key: Vec<String>,
}

impl Subject {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// Rows come in the order of `columns`, already fitted to them, without `Absent`, and with each key
/// at most once. Columns that are not listed are never touched. An update that would change nothing
/// is not written.
///
/// Keys match exactly, whatever their collation. Where the key's index takes `a` for `A`, the
/// second is rejected.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub table: TableName,
    pub action: Action,
    pub content: Content,
    pub columns: Vec<Column>,
    /// Indexes into `columns`. Empty only for `Append`.
    pub key: Vec<usize>,
    /// The columns that an update sets, none of them in the key. If empty, nothing is updated.
    pub update_columns: Vec<usize>,
    /// The user's predicate over `source.` and `target.` columns: an update happens only where it
    /// is true.
    pub update_when: Option<String>,
    /// A row whose value here is higher than the new one is not updated. NULL is the lowest.
    pub version: Option<usize>,
    /// The user's predicate for the rows that this writer owns. It bounds statements on the whole
    /// table.
    pub scope: Option<String>,
    /// For a `Delete`, or an `Update` without `update_when`: a stored row counts only if this
    /// predicate holds for it. It is written as for a query of the table alone.
    pub within: Option<String>,
    /// Set for a source's rows on their way to [`super::Delivery::CommittedEvents`].
    pub subject: Option<Arc<Subject>>,
}

impl Write {
    /// A write without conditions, whose updates set every column outside the key.
    pub fn new(table: TableName, action: Action, columns: Vec<Column>, key: Vec<usize>) -> Self {
        let update_columns = (0..columns.len())
            .filter(|index| !key.contains(index))
            .collect();
        Write {
            table,
            action,
            content: Content::Rows,
            columns,
            key,
            update_columns,
            update_when: None,
            version: None,
            scope: None,
            within: None,
            subject: None,
        }
    }

    /// Whether an update sets every one of its columns outside the key.
    pub fn updates_all_columns(&self) -> bool {
        self.update_columns.len() + self.key.len() == self.columns.len()
    }

    /// Whether what it leaves of a row depends on what the row held.
    pub fn is_conditional(&self) -> bool {
        !self.updates_all_columns() || self.update_when.is_some() || self.version.is_some()
    }

    #[must_use]
    pub fn with_action(&self, action: Action) -> Self {
        Write {
            action,
            ..self.clone()
        }
    }

    /// The same write, which sets every column whatever the stored row holds.
    #[must_use]
    pub fn unconditional(&self) -> Self {
        Write {
            content: self.content,
            scope: self.scope.clone(),
            subject: self.subject.clone(),
            ..Write::new(
                self.table.clone(),
                self.action,
                self.columns.clone(),
                self.key.clone(),
            )
        }
    }

    /// `Delete` or `Rekey` for the same table.
    #[must_use]
    pub fn by_key(&self, action: Action) -> Self {
        let columns = self.key_columns().cloned().collect();
        let key = (0..self.key.len()).collect();
        Write {
            subject: self.subject.clone(),
            ..Write::new(self.table.clone(), action, columns, key)
        }
    }

    /// Advice for a row whose change a trigger dropped.
    pub fn way_past_triggers(&self) -> &'static str {
        match self.action {
            Action::Delete => "have it let the change pass, or use `markDeleted`",
            _ => "have it let the change pass, or leave the row out with `filter`",
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&index| &self.columns[index])
    }

    pub fn updated_columns(&self) -> impl Iterator<Item = &Column> {
        self.update_columns
            .iter()
            .map(|&index| &self.columns[index])
    }
}

/// What became of the rows. `written` counts inserts and updates together, for targets that cannot
/// tell them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub read: u64,
    pub written: u64,
    /// Of `written`, where the target can tell.
    pub inserted: u64,
    /// Of `written`, where the target can tell.
    pub updated: u64,
    /// Skipped on purpose: equal already, or excluded by the action or a condition.
    pub unchanged: u64,
    pub deleted: u64,
    pub rejected: u64,
}

impl Counts {
    /// For a batch of `rows` whose inserts and updates are known.
    pub fn merged(rows: usize, inserted: u64, updated: u64) -> Self {
        Counts {
            inserted,
            updated,
            ..Counts::written(rows, inserted + updated)
        }
    }

    /// For a batch of `rows` of which only the number written is known.
    pub fn written(rows: usize, written: u64) -> Self {
        Counts {
            written,
            unchanged: (rows as u64).saturating_sub(written),
            ..Counts::default()
        }
    }

    pub fn deleted(deleted: u64) -> Self {
        Counts {
            deleted,
            ..Counts::default()
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.read += other.read;
        self.written += other.written;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.deleted += other.deleted;
        self.rejected += other.rejected;
    }
}

/// Who is writing. A target with transactions is fenced through `redoflow_state` and ignores this;
/// one without must itself keep an older epoch's writes from landing after a newer one's.
#[derive(Clone, Debug, PartialEq)]
pub struct Writer {
    /// The resource, as `syncjob/NAMESPACE/NAME`. In [`super::Sink::begin`] each further worker
    /// adds `#INDEX`.
    pub name: String,
    /// Unix milliseconds at the takeover, or more: it never falls, even when the saved state is
    /// lost.
    pub epoch: i64,
    /// Tells this writer's parallel connections apart.
    pub slot: usize,
    /// Names the rows of this transaction, if they must go in once: a retry of them has the same
    /// name, and no other rows ever do. It is `SERIES/STEP`, and once a series has a later step, no
    /// earlier one is retried.
    pub idempotency_key: Option<String>,
    /// The folder for rows that must wait for the commit.
    pub spool: std::path::PathBuf,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(all: I) -> Counts {
        let mut total = Counts::default();
        for counts in all {
            total += counts;
        }
        total
    }
}
