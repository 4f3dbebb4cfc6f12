//! A database's names, types and SQL. Nothing here does I/O.

mod alterations;
mod definitions;
mod queries;
mod rights;
mod spelling;
mod types;
mod writes;

pub use definitions::{Additions, Definitions};
pub use queries::Queries;
pub use rights::{Privilege, Rehearsal, Rights};
pub use spelling::Spelling;
pub use types::{ColumnUse, Narrowing, Spellings, Types};
pub use writes::Writes;

use super::neighbours::StandardNeighbours;
use super::schema::SchemaSql;
use super::{Neighbours, Table, Write};
use crate::data::Limits;
use crate::log::LogDialect;
use crate::{Result, error};

/// What a target promises about the rows that it is given, and so how each gets there exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// One transaction can span tables and statements. Rows commit together with their position in
    /// `redoflow_state`, which also fences an earlier writer.
    Transactions,
    /// A commit lands whole or not at all, with its markers, and may become visible table by table.
    /// There is no SQL and no savepoint. See [`super::Store`] and [`super::MarkerStore`].
    Commits,
    /// Each batch becomes visible by itself. The sink fences earlier writers, and takes rows that
    /// have an idempotency key only once.
    FencedLoads,
    /// It keeps no rows, and is given each change in the columns of a `History`. See
    /// [`super::Tail`].
    Events,
    /// The same, but a transaction's events commit together with their position, in a
    /// [`super::MarkerStore`] that also fences an earlier writer.
    CommittedEvents,
}

impl Delivery {
    pub fn is_of_events(self) -> bool {
        matches!(self, Delivery::Events | Delivery::CommittedEvents)
    }
}

#[derive(Clone, Debug)]
pub struct Capabilities {
    /// As users call it: `PostgreSQL`.
    pub name: &'static str,
    pub delivery: Delivery,
    /// How many connections can usefully write at once. Above 1, they never share a key.
    pub max_writers: usize,
    /// The size of batch at which [`super::Sink::write`] is fastest.
    pub batch_bytes: usize,
    pub max_name_bytes: usize,
    pub limits: Limits,
    /// How long a stream gathers changes before it commits them.
    pub commit_interval: std::time::Duration,
}

impl Capabilities {
    pub fn has_transactions(&self) -> bool {
        self.delivery == Delivery::Transactions
    }

    /// Whether a position commits together with the rows.
    pub fn keeps_markers(&self) -> bool {
        self.has_transactions() || self.has_marker_store()
    }

    /// See [`super::MarkerStore`].
    pub fn has_marker_store(&self) -> bool {
        self.is_store() || self.commits_events()
    }

    /// See [`super::Store`].
    pub fn is_store(&self) -> bool {
        self.delivery == Delivery::Commits
    }

    pub fn takes_events(&self) -> bool {
        self.delivery.is_of_events()
    }

    pub fn commits_events(&self) -> bool {
        self.delivery == Delivery::CommittedEvents
    }
}

/// Of the names of the tables and columns that are created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LetterCase {
    /// As the target spells a name without quotes.
    Usual,
    /// As the source has it.
    Kept,
}

impl LetterCase {
    /// Only between like databases does a name's case mean the same on both sides.
    pub fn between(source: &dyn Dialect, target: &dyn Dialect) -> LetterCase {
        if target.is_like(source) {
            LetterCase::Kept
        } else {
            LetterCase::Usual
        }
    }
}

/// What planning must know about any source or target: its names, its types and the writes that it
/// takes.
pub trait Dialect: Types {
    fn capabilities(&self) -> &Capabilities;

    /// The two are the same product, and share their types and their `Native` values.
    fn is_like(&self, other: &dyn Dialect) -> bool {
        self.capabilities().name == other.capabilities().name
    }

    /// `None` for a database whose log cannot be read.
    fn log(&self) -> Option<&'static dyn LogDialect> {
        None
    }

    /// The name that a created table or column gets: the usual letter case, and only characters
    /// that are allowed.
    fn usual_name(&self, name: &str) -> String;

    /// [`Dialect::usual_name`], but in the given letter case.
    fn created_name(&self, name: &str, case: LetterCase) -> String {
        let usual = self.usual_name(name);
        if case == LetterCase::Kept && crate::names::same_but_for_case(&usual, name) {
            name.to_owned()
        } else {
            usual
        }
    }

    /// What [`super::Sink::write`] would do, for `check` to show. An option that `table` cannot
    /// honour is refused here, and never ignored. Planning asks about every write of a run.
    fn explain(&self, write: &Write, table: &Table) -> Result<String>;

    /// Refuses an `Overwrite` that could not be published in one step.
    fn check_overwrite(&self, _write: &Write, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// `None` for a target that runs no SQL, such as a file.
    fn sql(&self) -> Option<&dyn SqlDialect>;
}

impl dyn Dialect + '_ {
    /// [`Dialect::sql`], for work that cannot do without.
    pub fn require_sql(&self) -> Result<&dyn SqlDialect> {
        let product = self.capabilities().name;
        self.sql()
            .ok_or_else(|| error!(Unsupported, "{product} cannot be read, and runs no SQL"))
    }
}

/// All of a database's SQL. The provided methods of its parts are standard SQL.
pub trait SqlDialect: Definitions + Queries + Rights + Writes {
    fn neighbours(&self) -> &dyn Neighbours {
        &StandardNeighbours
    }

    /// `None` for a database whose tables have only columns and a key.
    fn schema(&self) -> Option<&dyn SchemaSql> {
        None
    }
}
