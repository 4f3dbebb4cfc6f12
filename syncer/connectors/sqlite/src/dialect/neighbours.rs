//! [`Neighbours`] for SQLite, which has one schema and no logins.

use std::collections::BTreeSet;

use redoflow_core::db::Neighbours;

pub struct SqliteNeighbours;

impl Neighbours for SqliteNeighbours {
    /// The event is among the words with which the definition begins.
    fn triggers(&self, _schemas: &BTreeSet<&str>) -> Option<String> {
        let sql = "SELECT '', tbl_name, sql, sql, name, \
                          iif(sql LIKE '%AFTER UPDATE ON%' AND sql NOT LIKE '%UPDATE OF%', 'Y', 'N') \
                   FROM sqlite_schema WHERE type = 'trigger'";
        Some(sql.into())
    }

    fn find_tables(&self, names: &[String]) -> String {
        format!(
            "SELECT '', name, 'Y', '' FROM sqlite_schema WHERE type = 'table' AND name IN ('{}')",
            names.join("', '")
        )
    }
}
