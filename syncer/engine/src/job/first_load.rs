//! Fills the large tables that this run has created quickly: in few ranges, and before their keys
//! are in place.
//!
//! A table says meanwhile which key it lacks, so after a crash the next plan adds that first.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::data::{Column, Length, Type};
use redoflow_core::db::TableName;
use redoflow_crds::WriteMode;

use super::group::are_tied;
use super::run::Run;
use super::shares::Task;
use crate::plan::{Plan, TargetPlan};

const WORTHWHILE_ROWS: u64 = 100_000;

/// The target tables that were missing when an attempt began.
#[derive(Default)]
pub(super) struct NewTables {
    names: BTreeSet<TableName>,
    /// The estimated rows of those that are large, and that wait for no other table.
    independent: BTreeMap<TableName, u64>,
}

impl NewTables {
    /// `plan` is from after their creation.
    pub fn new(names: BTreeSet<TableName>, plan: &Plan) -> NewTables {
        let all = &plan.target_plans;
        let rows_if_independent = |own: &TargetPlan| {
            let rows = own.mappings[0].table.estimated_rows?;
            let mut others = all.iter().filter(|it| it.table.name != own.table.name);
            let is_independent = rows >= WORTHWHILE_ROWS
                && names.contains(&own.table.name)
                && !others.any(|other| are_tied(own, other));
            is_independent.then(|| (own.table.name.clone(), rows))
        };
        let independent = all
            .iter()
            .filter_map(|it| rows_if_independent(it))
            .collect();
        NewTables { names, independent }
    }

    pub fn contains(&self, table: &TableName) -> bool {
        self.names.contains(table)
    }

    /// How many tables of about this one's size are loaded side by side, with this one.
    pub fn peers_of(&self, table: &TableName) -> usize {
        let Some(&own) = self.independent.get(table) else {
            return 1;
        };
        let is_peer = |rows: &&u64| (own / 2..=own.saturating_mul(2)).contains(rows);
        self.independent.values().filter(is_peer).count()
    }
}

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
