//! What planning has to know about a database's log, without asking the server.

use redoflow_crds::state::stream::{Position, Scn};

use super::{Effect, Logged, Place, Storage, Stored};
use crate::data::{Batch, Column};
use crate::db::{Query, Snapshot, TableName};
use crate::{Result, bail};

/// The name of the input that holds a row's physical address.
pub const ROWID: &str = "ROWID";

/// What users call a place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Scn,
    Lsn,
    Gtid,
}

impl Notation {
    /// As a field's name.
    pub fn name(self) -> &'static str {
        match self {
            Notation::Scn => "scn",
            Notation::Lsn => "lsn",
            Notation::Gtid => "gtid",
        }
    }
}

/// Nothing here does I/O. The engine only compares SCNs, and gets any other one from these methods.
///
/// The defaults suit a log whose changes name their columns.
pub trait LogDialect: Send + Sync {
    fn notation(&self) -> Notation;

    /// For a message: `SCN 4711`.
    fn describe(&self, scn: Scn) -> String {
        format!("SCN {scn}")
    }

    /// In its [`Notation`].
    fn spell(&self, position: &Position) -> String {
        position.scn.to_string()
    }

    /// Reads an LSN or a GTID set.
    fn place(&self, _text: &str) -> Result<Place> {
        bail!(InvalidSpec, "this source's positions are SCNs")
    }

    /// The last SCN before `scn`.
    fn before(&self, scn: Scn) -> Scn {
        Scn::new(scn.get().saturating_sub(1))
    }

    /// The first SCN after `scn`.
    fn after(&self, scn: Scn) -> Scn {
        Scn::new(scn.get() + 1)
    }

    /// Whether a commit may still get an SCN that the log has already been seen at.
    fn reuses_scns(&self) -> bool {
        false
    }

    /// `None` for a database that shows only the present. Its source gives [`super::Moments`].
    fn flashback(&self) -> Option<&dyn Flashback> {
        None
    }

    fn logged(&self, column: &Column, stored: &Stored) -> Logged {
        if stored.partly_logged.contains(&column.name) {
            Logged::Sometimes
        } else {
            Logged::Always
        }
    }

    /// Whether the log may lack the column's values, which are then read from the table.
    fn is_read_back(&self, _column: &Column) -> bool {
        false
    }

    /// Whether DDL may name a column in another letter case than the table does.
    fn ignores_case_of_columns(&self) -> bool {
        false
    }

    /// What must have happened to a table whose [`Stored::signature`] has changed in this way. The
    /// effects are among `AddFilled`, `Drop`, `ConstraintLifted`, `RowsChanged` and `RowsRemoved`.
    fn effects_between(&self, _earlier: &str, _later: &str) -> Vec<Effect> {
        Vec::new()
    }

    /// For an entry of a [`super::Layout`] whose column is gone: the widest column that is stored
    /// in this way. `None` if it was hidden or unused. `existing` is the target's column for it.
    fn former_column(&self, name: &str, storage: u8, _existing: Option<&Column>) -> Option<Column> {
        Some(Column::new(name, Storage::widest_type(storage)))
    }

    /// Selects NULL in the type of such a column.
    fn null_of(&self, _former: &Column) -> String {
        "NULL".into()
    }

    /// Whether nothing tells a table that was renamed from one that was dropped, nor from a new one.
    fn knows_tables_by_name(&self) -> bool {
        false
    }

    /// Yields the schema and the name that a table has now, or no row if it has been dropped.
    /// `None` where the log knows tables only by name.
    fn find_table(&self, _id: u64) -> Option<Query> {
        None
    }

    /// The name by which the log knows a table that has been dropped.
    fn name_of_dropped(&self, id: u64) -> TableName {
        TableName::new("", id.to_string())
    }

    /// The statement after which the log has the table's whole rows.
    fn enable_logging(&self, table: &TableName) -> String;
}

/// Reading tables as they were.
pub trait Flashback: Send + Sync {
    /// The moment at which a read sees every commit before `scn`. It may see those at `scn` too.
    fn snapshot(&self, scn: Scn) -> Snapshot;

    /// Selects [`ROWID`].
    fn row_id_item(&self) -> (String, Column);

    /// A predicate for the rows with these addresses, of which there is one in each row of the
    /// batch.
    fn has_row_id(&self, row_ids: &Batch) -> String;
}
