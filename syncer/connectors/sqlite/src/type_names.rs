//! The types that a manifest may ask for. None has a size, since SQLite would not enforce it.

use redoflow_core::data::TypeName;

#[rustfmt::skip]
const NAMES: [&str; 17] = [
    "INTEGER", "INT", "BIGINT", "REAL", "NUMERIC", "DECIMAL TEXT", "TEXT", "BLOB", "BOOLEAN",
    "DATE", "TIME", "DATETIME", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL", "UUID", "JSON TEXT",
];

pub fn spell(name: &TypeName) -> Option<&'static str> {
    let (words, []) = name.parts() else {
        return None;
    };
    NAMES
        .into_iter()
        .find(|own| own.eq_ignore_ascii_case(words))
}
