//! Asks whether this login has a right, without using it. The server checks rights when it prepares
//! a statement.

use redoflow_core::db::{Privilege, TableName};

use crate::{portable_text, qualified, quote};

/// See [`redoflow_core::db::Rights::rehearsal`].
pub fn rehearsal(right: &Privilege, table: &TableName, column: &str) -> Option<String> {
    let table = qualified(table);
    let column = quote(column);
    let statement = match right {
        Privilege::Insert(_) => {
            format!("INSERT INTO {table} ({column}) SELECT NULL FROM DUAL WHERE 1 = 0")
        }
        Privilege::Update(_) => format!("UPDATE {table} SET {column} = NULL WHERE 1 = 0"),
        Privilege::Delete(_) => format!("DELETE FROM {table} WHERE 1 = 0"),
        Privilege::Advance(sequence) => format!("DO SETVAL({}, 0)", qualified(sequence)),
        Privilege::CreateTables(_) | Privilege::CreateSchema(_) => {
            format!("CREATE TABLE {table} ({column} INT)")
        }
        _ => return None,
    };
    Some(format!(
        "SET @redoflow_rehearsal = {}; PREPARE redoflow_rehearsal FROM @redoflow_rehearsal",
        portable_text(&statement)
    ))
}
