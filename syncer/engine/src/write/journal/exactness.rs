//! Finds the stored values that reading would change, and that no undo could so give back.

use redoflow_core::data::{Batch, Column};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Relation, Scan, TableName, Write, key_predicate};
use redoflow_core::{Result, bail};

use crate::write::Session;

/// The first of `columns` that has such a value in a row for which `predicate` holds.
pub async fn inexact_column<'a>(
    session: &mut Session,
    table: &TableName,
    columns: &'a [Column],
    predicate: Option<String>,
) -> Result<Option<&'a Column>> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    for column in columns {
        let Some(is_inexact) = dialect.inexact_value(column) else {
            continue;
        };
        let scan = Scan::new(dialect, Relation::Table(table.clone()), []);
        let scan = scan.and(predicate.clone()).and([is_inexact]).counting();
        let connection = session.transaction().await?;
        if connection.fetch(&scan.query(dialect)).await?.count() > 0 {
            return Ok(Some(column));
        }
    }
    Ok(None)
}

/// Fails if the rows for which `predicate` holds have such a value in `columns`.
pub(super) async fn require_exact(
    session: &mut Session,
    table: &TableName,
    columns: &[Column],
    predicate: Option<String>,
) -> Result<()> {
    if let Some(column) = inexact_column(session, table, columns, predicate).await? {
        bail!(
            Unsupported,
            "the run would replace or delete a value in {table}.{} ({}) that `undo` could not give back \
             exactly, such as a zone's name, a date within JSON or an invalid ENUM value; store it in a \
             plain form, or leave out `undo`",
            column.name,
            column.declared
        );
    }
    Ok(())
}

/// Fails if `write` would do away with such a value, in the rows of `whole` that have these keys.
pub(super) async fn require_exact_by_key(
    session: &mut Session,
    whole: &Write,
    write: &Write,
    keys: &Batch,
) -> Result<()> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let is_lost = |column: &&Column| match write.action {
        Action::Delete | Action::Rekey => true,
        Action::Upsert | Action::Update => write.updated_columns().any(|it| it.name == column.name),
        Action::Append | Action::Insert => false,
    };
    let mut lost = Vec::from_iter(whole.columns.iter().filter(is_lost).cloned());
    lost.retain(|column| dialect.inexact_value(column).is_some());
    if lost.is_empty() {
        return Ok(());
    }
    let key = Vec::from_iter(write.key_columns().cloned());
    for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
        let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
        let has_key = key_predicate(dialect, &key, &part);
        require_exact(session, &whole.table, &lost, Some(has_key)).await?;
    }
    Ok(())
}
