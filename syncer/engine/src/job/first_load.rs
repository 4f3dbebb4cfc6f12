//! Fills a large table that this run has created before its key is in place, since building it
//! afterwards is faster.
//!
//! The table says meanwhile which key it lacks, so after a crash the next plan adds that first.

use redoflow_core::Result;
use redoflow_core::data::{Column, Length, Type};
use redoflow_crds::WriteMode;

use super::run::Run;
use super::shares::Task;

const WORTHWHILE_ROWS: u64 = 100_000;

/// An index refuses a very long value, and it would be too late to reject that row.
fn is_short(column: &Column) -> bool {
    match column.ty {
        Type::Text { length, .. } => {
            matches!(length, Some(Length::Chars(..=100) | Length::Bytes(..=400)))
        }
        Type::Int { .. }
        | Type::Uuid
        | Type::Date
        | Type::Timestamp { .. }
        | Type::TimestampTz { .. } => true,
        Type::Decimal { precision, .. } => precision <= 100,
        _ => false,
    }
}

/// For a table that this attempt has created.
/// True if the key is gone, so that rows must be appended and [`restore_key`] must follow.
pub(super) async fn postpone_key(run: &Run, task: &Task) -> Result<bool> {
    let target_plan = &task.target_plan;
    let target = run.copier.target.pool();
    // Nothing may bring a key twice: not another writer, nor a row that moves from one range to the
    // next. A worker that starts late would take the key for lost, and add it.
    let each_key_comes_once = target_plan.keys_are_unique
        && run.context.options.share.workers == 1
        && !(target_plan.shared || target_plan.entry.split_by.is_some())
        && !run.copier.source.dialect().capabilities().limits.any_value;
    let is_worthwhile = matches!(
        target_plan.entry.mode,
        WriteMode::Upsert | WriteMode::Insert
    ) && target_plan.mappings[0].table.estimated_rows >= Some(WORTHWHILE_ROWS)
        && target_plan.entry.deleted_when.is_none()
        && !run.copier.target.reads_back(&target_plan.write)
        && run.entry(task).pre_sql.is_empty()
        && (1..=4).contains(&target_plan.write.key.len())
        && target_plan.write.key_columns().all(is_short);
    let dialect = target.dialect().sql();
    let statement = dialect.and_then(|dialect| dialect.postpone_key(&target_plan.table));
    match statement.filter(|_| each_key_comes_once && is_worthwhile) {
        Some(statement) => target.execute(&[statement]).await.map(|()| true),
        None => Ok(false),
    }
}

pub(super) async fn restore_key(run: &Run, task: &Task) -> Result<()> {
    let table = &task.target_plan.table;
    let target = run.copier.target.pool();
    let key = table.primary_key().expect("it had one to postpone");
    target
        .execute(&target.sql()?.restore_key(&table.name, &key.columns))
        .await
        .map_err(|error| error.at(&table.name))
}
