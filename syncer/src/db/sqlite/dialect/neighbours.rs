//! [`Neighbours`] for SQLite, which has one schema and no logins.

use crate::db::Neighbours;

pub struct SqliteNeighbours;

impl Neighbours for SqliteNeighbours {
    fn find_tables(&self, names: &[String]) -> String {
        format!(
            "SELECT '', name, 'Y', '' FROM sqlite_schema WHERE type = 'table' AND name IN ('{}')",
            names.join("', '")
        )
    }
}
