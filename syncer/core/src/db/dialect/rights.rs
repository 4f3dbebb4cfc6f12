//! The rights that a resource needs, and how to find out whether a login has them.

use super::Spelling;
use crate::db::{Table, TableName, Write};

/// A right that a resource needs, for `check --grants`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privilege {
    Connect,
    Select(TableName),
    Insert(TableName),
    Update(TableName),
    Delete(TableName),
    Alter(TableName),
    /// [`super::Catalog::tables_behind`].
    SeeView(TableName),
    /// The foreign keys of tables on which the user has no right.
    SeeAllKeys,
    /// In this schema.
    CreateTables(String),
    /// Create this schema, and then tables in it.
    CreateSchema(String),
    /// Give the tables that are created in this schema their sequences, indexes and constraints.
    CopySchema(String),
    /// See the triggers and routines of this schema.
    SeeDefinitions(String),
    /// Move this sequence on.
    Advance(TableName),
    /// [`super::TableReader::open_transactions`].
    SeeTransactions,
    /// Read the table at the moment that a stream needs.
    Capture(TableName),
    ReadLog,
    /// Make a publication.
    Publish,
    PublishTable(TableName),
}

/// Statements for one connection, which leave nothing behind.
pub struct Rehearsal {
    pub statements: Vec<String>,
    /// They may lack a right or a schema that the real ones would not.
    pub needs_more: bool,
}

/// A rehearsal changes nothing.
pub trait Rights: Spelling {
    /// The statements that give `user` these rights and no more.
    fn grants(&self, user: &str, privileges: &[Privilege]) -> Vec<String>;

    /// A statement that changes nothing, and fails if this login lacks `right`. `table` and
    /// `column` are ones that the right would be used on.
    fn rehearsal(&self, _right: &Privilege, _table: &TableName, _column: &str) -> Option<String> {
        None
    }

    /// Statements that change nothing, and fail if the table would refuse `write` whatever its
    /// rows.
    fn write_rehearsals(&self, _write: &Write) -> Vec<String> {
        Vec::new()
    }

    /// One that fails if the server would refuse `statements`, which create `table`.
    fn creation_rehearsal(&self, _table: &Table, _statements: &[String]) -> Option<Rehearsal> {
        None
    }
}
