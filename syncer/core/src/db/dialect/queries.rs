//! The parts of a SELECT that differ from one database to the next.

use super::Spelling;
use crate::data::Column;
use crate::db::TableName;

/// Each takes and gives SQL that is already quoted.
pub trait Queries: Spelling {
    /// Wraps `sql`, of `column`'s type, in the conversion that [`super::Sql::read`] relies on, if
    /// any.
    fn select_item(&self, sql: &str, _column: &Column) -> String {
        sql.to_owned()
    }

    /// The length of `sql`, which is text or bytes, in characters, UTF-8 bytes or UTF-16 units.
    /// `None` where the server's figure need not be that of the value as it is read.
    fn length(&self, _sql: &str, _column: &Column) -> Option<String> {
        None
    }

    /// `sql`, with a [`super::oversize::STAND_IN`] for each value above our limit.
    /// `None` where there can be none, or the connection sees to it.
    fn within_size_limit(&self, _sql: &str, _column: &Column) -> Option<String> {
        None
    }

    /// Is true if `column`'s character set has all characters of the text `sql`. `None` where it
    /// has every character, or the server cannot say.
    fn has_characters(&self, _sql: &str, _column: &Column) -> Option<String> {
        None
    }

    /// Wraps `sql`, a column or a literal of `column`'s type, so that `<` and `MAX` follow the
    /// values' own order.
    fn ordered(&self, sql: &str, _column: &Column) -> String {
        sql.to_owned()
    }

    /// Ends a SELECT whose rows no other session may change until the commit. `None` where a writer
    /// has the database to itself.
    fn row_lock(&self) -> Option<&'static str> {
        Some("FOR UPDATE")
    }

    /// Selects the rows whose value in `column` would be another once it is read and written again.
    /// `None` where its type has no such values.
    fn inexact_value(&self, _column: &Column) -> Option<String> {
        None
    }

    /// Selects the rows whose time in `column` stands for none, without being NULL.
    fn zero_time(&self, _column: &Column) -> Option<String> {
        None
    }

    /// Selects at least the rows of `table` that were written after [`super::History::next_commit`]
    /// had this value.
    fn written_since(&self, _table: &TableName, _next_commit: u64) -> Option<String> {
        None
    }

    /// For a database whose UPDATE has no `DEFAULT`: a query that yields the SQL of a column's
    /// default.
    fn find_default(&self, _table: &TableName, _column: &Column) -> Option<String> {
        None
    }
}
