//! A file has no log and no ids, only a counter of its DDL.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension};

use super::quote;
use crate::Result;
use crate::db::{Footing, Relation, TableName};

/// The program that reads a view opens each table, or an index of it, by its first page.
pub fn tables_behind(file: &Connection, view: &str) -> Result<Option<Vec<TableName>>> {
    if !file.prepare_cached("SELECT 1 FROM sqlite_schema WHERE type = 'view' AND name = ?1")?.exists([view])? {
        return Ok(None);
    }
    let mut owner = file.prepare_cached("SELECT tbl_name FROM sqlite_schema WHERE rootpage = ?1")?;
    let mut program = file.prepare(&format!("EXPLAIN SELECT * FROM {}", quote(view)))?;
    let (mut steps, mut tables) = (program.query([])?, BTreeSet::new());
    while let Some(step) = steps.next()? {
        if step.get::<_, String>("opcode")? == "OpenRead" {
            let name: Option<String> = owner.query_row([step.get::<_, i64>("p2")?], |row| row.get(0)).optional()?;
            tables.extend(name.map(|name| TableName::new("", name)));
        }
    }
    Ok(Some(Vec::from_iter(tables)))
}

pub fn footings(file: &Connection, relations: &[Relation]) -> Result<Vec<Footing>> {
    let version: i64 = file.pragma_query_value(None, "schema_version", |row| row.get(0))?;
    let mut views = file.prepare_cached("SELECT sql FROM sqlite_schema WHERE type = 'view' AND name = ?1")?;
    let mut triggers =
        file.prepare_cached("SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE")?;
    let mut footings = Vec::new();
    for relation in relations {
        let mut footing = Footing { definition: Some(version.to_string()), ..Footing::default() };
        if let Some(table) = relation.table() {
            footing.view = views.query_row([&table.name], |row| row.get(0)).optional()?;
            for definition in triggers.query_map([&table.name], |row| row.get::<_, String>(0))? {
                let definition = definition?.to_lowercase();
                if let Some((_, code)) = definition.split_once("insert") {
                    footing.rewrites.add_after_insert(code, &table.name);
                }
            }
        }
        footings.push(footing);
    }
    Ok(footings)
}
