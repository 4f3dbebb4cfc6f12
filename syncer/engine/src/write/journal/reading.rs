//! Reads a target's rows within the open transaction, a batch at a time.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row};
use redoflow_core::db::{
    Expected, KEYS_PER_LOOKUP, Outlet, Query, Relation, Scan, SqlDialect, TableName, Write,
    key_predicate,
};
use tokio::sync::mpsc::Receiver;

use crate::write::{Session, Target, watch_for_locks};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locking {
    /// No other session can change the rows until the commit.
    Rows,
    None,
}

/// Locks and reads the rows of `whole` for which `predicate` holds.
pub async fn read_locked(
    session: &mut Session,
    whole: &Write,
    predicate: Option<String>,
    take: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<()> {
    read(session, whole, predicate, Locking::Rows, take).await
}

/// Locks and reads the rows of `whole` that have one of `keys`, or another spelling of one.
pub async fn read_by_key(
    session: &mut Session,
    whole: &Write,
    keys: &Batch,
    take: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<()> {
    let key = Vec::from_iter(whole.key_columns().cloned());
    look_up(session, whole, (&key, keys), Locking::Rows, take).await
}

/// The keys' values are those of the columns that come with them.
pub(super) async fn look_up(
    session: &mut Session,
    wanted: &Write,
    (columns, keys): (&[Column], &Batch),
    locking: Locking,
    mut take: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<()> {
    let target = session.target().clone();
    for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
        let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
        let has_key = key_predicate(target.pool().sql()?, columns, &part);
        read(session, wanted, Some(has_key), locking, &mut take).await?;
    }
    Ok(())
}

/// See [`redoflow_core::db::Sink::lock_due_rows`]. `take` gets the rows of `whole`.
pub(super) async fn lock_due_rows(
    session: &mut Session,
    (write, batch): (&Write, &Batch),
    keys: Expected,
    whole: &Write,
    take: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<Option<[Vec<usize>; 2]>> {
    // A lookup also finds the rows that have another spelling of a key, and must do so each time.
    if write.key_columns().any(|column| column.loose_collation) {
        return Ok(None);
    }
    let target = session.target().clone();
    let (outlet, batches) = Outlet::channel(&Query::new("", whole.columns.clone()));
    let connection = session.transaction().await?;
    let locking = connection.lock_due_rows(write, batch, keys, &whole.columns, outlet);
    let locking = watch_for_locks(target.pool(), &target.0.progress, &write.table, locking);
    Ok(tokio::try_join!(biased; take_each(&target, batches, take), locking)?.1)
}

async fn take_each(
    target: &Target,
    mut batches: Receiver<Batch>,
    mut take: impl FnMut(Row<'_>) -> Result<()>,
) -> Result<()> {
    while let Some(batch) = batches.recv().await {
        target.0.progress.advance();
        batch.rows().try_for_each(&mut take)?;
    }
    Ok(())
}

pub(super) async fn read(
    session: &mut Session,
    wanted: &Write,
    predicate: Option<String>,
    locking: Locking,
    take: impl FnMut(Row<'_>) -> Result<()> + Send,
) -> Result<()> {
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let table = &wanted.table;
    let query = query(dialect, table, &wanted.columns, predicate, locking);
    let (outlet, batches) = Outlet::channel(&query);
    let reading = session.transaction().await?.sql()?.read(&query, outlet);
    let reading = watch_for_locks(target.pool(), &target.0.progress, table, reading);
    tokio::try_join!(biased; take_each(&target, batches, take), reading).map(drop)
}

fn query(
    dialect: &dyn SqlDialect,
    table: &TableName,
    columns: &[Column],
    predicate: Option<String>,
    locking: Locking,
) -> Query {
    let scan = Scan::new(dialect, Relation::Table(table.clone()), columns).and(predicate);
    let mut query = scan.within_size_limit(dialect).query(dialect);
    if let (Locking::Rows, Some(clause)) = (locking, dialect.row_lock()) {
        query.sql = format!("{} {clause}", query.sql);
    }
    query
}
