//! Asks whether this login has a right, without using it.

use super::string;
use crate::db::{Dialect, Privilege};

/// See [`Dialect::rehearsal`]. A right on some columns counts, since the mapping may need no more.
pub fn rehearsal(dialect: &dyn Dialect, right: &Privilege) -> Option<String> {
    let name = |table| string(&dialect.table(table));
    let test = match right {
        Privilege::Insert(table) => format!("has_any_column_privilege({}, 'INSERT')", name(table)),
        Privilege::Update(table) => format!("has_any_column_privilege({}, 'UPDATE')", name(table)),
        Privilege::Delete(table) => format!("has_table_privilege({}, 'DELETE')", name(table)),
        Privilege::Alter(table) => {
            format!("(SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {}::regclass)", name(table))
        }
        Privilege::CreateTables(schema) => format!("has_schema_privilege({}, 'CREATE')", string(schema)),
        _ => return None,
    };
    let block = format!(
        "BEGIN IF NOT {test} THEN RAISE insufficient_privilege USING MESSAGE = 'permission denied'; END IF; END"
    );
    Some(format!("DO {}", string(&block)))
}
