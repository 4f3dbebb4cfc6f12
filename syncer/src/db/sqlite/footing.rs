//! A file has no log and no ids, only a counter of its DDL.

use rusqlite::{Connection, OptionalExtension};

use crate::Result;
use crate::db::{Footing, Relation};

pub fn footings(file: &Connection, relations: &[Relation]) -> Result<Vec<Footing>> {
    let version: i64 = file.pragma_query_value(None, "schema_version", |row| row.get(0))?;
    let mut views = file.prepare_cached("SELECT sql FROM sqlite_schema WHERE type = 'view' AND name = ?1")?;
    let mut triggers =
        file.prepare_cached("SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE")?;
    let mut footings = Vec::new();
    for relation in relations {
        let mut footing = Footing { definition: Some(version.to_string()), ..Footing::default() };
        if let Some(table) = relation.table() {
            footing.view = views.query_row([&table.name], |row| row.get(0)).optional()?;
            footing.has_triggers = triggers.exists([&table.name])?;
        }
        footings.push(footing);
    }
    Ok(footings)
}
