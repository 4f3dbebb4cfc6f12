//! The SQL that finds out who else is there: other logins' tables, and other servers with the same
//! identity.

use std::collections::BTreeSet;

use super::{Query, TableName};
use crate::data::{Column, Type};

/// The provided methods suit a database with the standard's `information_schema`. All results are
/// text.
pub trait Neighbours: Send + Sync {
    /// The tables with one of these plain names, in any schema: the schema, the name, `N` if this
    /// login is known to lack the right to read it, and its notice.
    fn find_tables(&self, names: &[String]) -> String {
        format!(
            "SELECT table_schema, table_name, 'Y', '' FROM information_schema.tables WHERE table_name IN ('{}')",
            names.join("', '")
        )
    }

    /// Puts a text on a table of ours, where every login can see it. `None` where the database has
    /// no such place.
    fn post_notice(&self, _table: &TableName, _text: &str) -> Option<String> {
        None
    }

    /// The other logins that may insert into both tables, where the database tells.
    fn common_writers(&self, _one: &TableName, _other: &TableName) -> Option<String> {
        None
    }

    /// The triggers and rules that fire for this session, at least in `schemas`: the table's schema
    /// and name, the events as words, and the code. That is NULL where this login may not read it.
    /// Then the trigger's name, and `Y` if it runs for each row, without a column list or a
    /// condition, and at a time when it can change that row. A condition that is no part of the
    /// code follows the events, after the words `on` and `when`. Among the events is the word
    /// `after` if the row is stored by the time that it runs.
    fn triggers(&self, _schemas: &BTreeSet<&str>) -> Option<String> {
        None
    }

    /// What a trigger can call: the name, and the code or NULL. Code with the word EXECUTE may
    /// change any table that it names. That of a procedure with an output parameter ends in INOUT.
    fn routines(&self) -> Option<String> {
        None
    }

    /// Whether a trigger can call, by its name alone, a routine that [`Neighbours::routines`] does
    /// not list.
    fn hides_routines(&self) -> bool {
        false
    }

    /// One row that tells a database from its physical copies: a name for the running server, and
    /// then `Y` or `N` for whether it is a standby, whether it streams from another server, and
    /// whether any may stream from it.
    fn instance(&self) -> Option<&'static str> {
        None
    }
}

pub(super) struct StandardNeighbours;

impl Neighbours for StandardNeighbours {}

impl Query {
    /// For a query that yields this many columns of text.
    pub fn of_texts(sql: impl Into<String>, columns: usize) -> Query {
        Query::new(
            sql,
            (0..columns)
                .map(|index| Column::new(format!("text_{index}"), Type::varchar(4000)))
                .collect(),
        )
    }
}
