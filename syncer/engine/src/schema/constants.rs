//! The values of the defaults that are constants.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::data::{self, Batch, Column, Type, Value};
use redoflow_core::db::schema::{ColumnDefinition, SchemaSql};
use redoflow_core::db::{Pool, Spellings, Table};

use super::translator::{Literal, literal, parse};

/// By their columns' names, each as a row of one value. It takes a connection.
pub async fn constant_defaults(pool: &Pool, table: &Table) -> Result<BTreeMap<String, Batch>> {
    let Some(dialect) = pool.sql()?.schema() else {
        return Ok(BTreeMap::new());
    };
    let mut connection = pool.get().await?;
    let definition = dialect.definition(&mut *connection, table).await?;
    connection.release();
    let constant = |defined: ColumnDefinition| {
        let code = defined.default.or(defined.type_default)?;
        let literal = literal(&parse(dialect, &code.sql)?)?;
        let value = as_stored(dialect, &literal, table.column(&defined.name)?)?;
        Some((defined.name, value))
    };
    Ok(definition
        .columns
        .into_iter()
        .filter_map(constant)
        .collect())
}

fn as_stored(dialect: &dyn SchemaSql, literal: &Literal, column: &Column) -> Option<Batch> {
    let mut stored = Batch::new();
    let (value, ty) = match (literal, column.ty) {
        (Literal::Null, _) => {
            stored.push_values([Value::Null]);
            return Some(stored);
        }
        // Each database spells these in its own way.
        (_, Type::Bytes { .. } | Type::Interval { .. }) => return None,
        (Literal::Bool(flag), _) => (Value::Bool(*flag), Type::Bool),
        (Literal::Number(text) | Literal::Text(text), _) => (Value::Text(text), Type::TEXT),
    };
    data::fit(
        value,
        ty,
        column,
        &dialect.capabilities().limits,
        &mut stored,
    )
    .ok()?;
    stored.end_row();
    let Some(ty) = dialect.stored_type(column) else {
        return Some(stored);
    };
    let unconverted = Column {
        ty,
        ..column.clone()
    };
    match dialect.spellings(&stored, &unconverted) {
        Spellings::Known(spelt) => Some(spelt),
        Spellings::Ask(_) => None,
    }
}
