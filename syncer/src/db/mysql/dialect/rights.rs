//! Asks whether this login has a right, without using it. The server checks rights when it prepares a statement.

use crate::db::mysql::{portable_text, qualified, quote};
use crate::db::{Privilege, TableName};

/// See [`crate::db::Dialect::rehearsal`].
pub fn rehearsal(right: &Privilege, table: &TableName, column: &str) -> Option<String> {
    let (table, column) = (qualified(table), quote(column));
    let statement = match right {
        Privilege::Insert(_) => format!("INSERT INTO {table} ({column}) SELECT NULL FROM DUAL WHERE 1 = 0"),
        Privilege::Update(_) => format!("UPDATE {table} SET {column} = NULL WHERE 1 = 0"),
        Privilege::Delete(_) => format!("DELETE FROM {table} WHERE 1 = 0"),
        Privilege::CreateTables(_) => format!("CREATE TABLE {table} ({column} INT)"),
        _ => return None,
    };
    Some(format!(
        "SET @redoflow_rehearsal = {}; PREPARE redoflow_rehearsal FROM @redoflow_rehearsal",
        portable_text(&statement)
    ))
}
