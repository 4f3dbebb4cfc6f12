//! Fits an index into InnoDB's limit for a key.

use redoflow_core::data::{Column, Type};
use redoflow_core::db::Table;
use redoflow_core::db::schema::{IndexRule, standard};

use crate::dialect::MysqlDialect;
use crate::{Flavor, quote, sizes};

const MOST_COLUMNS: usize = 16;

/// What follows `ALTER TABLE ... ADD`.
pub fn define(sql: &MysqlDialect, table: &Table, name: &str, index: &IndexRule) -> Option<String> {
    let name = quote(name);
    if let Some(code) = &index.code {
        let (kind, content) = code.sql.split_once("KEY ")?;
        return Some(format!("{kind}KEY {name} {content}"));
    }
    let columns: Vec<&Column> = index
        .columns()
        .map(|name| table.column(name))
        .collect::<Option<_>>()?;
    if columns.len() > MOST_COLUMNS || columns.iter().any(|column| column.ty == Type::Json) {
        return None;
    }
    let whole = standard::keys(sql, index);
    Some(match (sizes::prefixed_key(&columns), index.is_unique()) {
        (None, false) => format!("KEY {name} ({whole})"),
        (Some(prefixes), false) => format!("KEY {name} ({prefixes})"),
        (None, true) => format!("UNIQUE KEY {name} ({whole})"),
        // MariaDB hashes a long key by itself.
        (Some(_), true) if sql.flavor == Flavor::MariaDb => format!("UNIQUE KEY {name} ({whole})"),
        (Some(_), true) => {
            let parts = Vec::from_iter(columns.into_iter().map(hashed));
            format!("UNIQUE KEY {name} ({})", parts.join(", "))
        }
    })
}

/// A prefix would refuse values that differ only after it.
fn hashed(column: &Column) -> String {
    let name = quote(&column.name);
    match column.ty {
        Type::Text { .. } | Type::Bytes { .. } => format!("(UNHEX(SHA2({name}, 256)))"),
        _ => name,
    }
}
