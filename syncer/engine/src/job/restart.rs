//! Keeps a command from succeeding on rows that an interrupted one read before it began.
//!
//! A command without `--at` carries an interrupted run on, perhaps a day later. What that run has
//! read counts only if the source proves that no row has been written since. Otherwise its passes
//! are finished, and then made again.

use std::sync::Arc;

use jiff::Timestamp;
use redoflow_core::Result;
use redoflow_core::db::{Relation, Scan, TableKind};
use redoflow_crds::WriteMode;
use redoflow_crds::state::job::Reading;

use super::run::{Run, can_repeat};
use super::shares::Task;
use crate::plan::{Origin, TableMapping};

/// `began` tells this command from earlier ones.
pub(super) async fn outdate_earlier_reading(
    run: &Run,
    tasks: &[Arc<Task>],
    began: Timestamp,
) -> Result<()> {
    // A watermark is followed by a pass of its own anyway, and a table without a key cannot be read
    // twice.
    let tasks: Vec<_> = tasks
        .iter()
        .filter(|task| can_repeat(task) && run.watermark(task).is_none())
        .collect();
    let saved = run.positions.change_run(|saved| saved.clone());
    let goes_on = |reading: &Reading| reading.command == began || run.context.options.at.is_some();
    // Once `postSql` has run, only the rest of it is left, and it may have moved rows on.
    if tasks.is_empty()
        || saved.reading.as_ref().is_some_and(goes_on)
        || !saved.concluded.is_empty()
    {
        return Ok(());
    }
    let now = reading_now(run, began).await?;
    if let Some(earlier) = &saved.reading {
        let since = earlier.next_commit.filter(|_| earlier.server == now.server);
        for task in tasks.into_iter().filter(|task| has_read_some(run, task)) {
            if !is_unwritten(run, task, since).await? {
                outdate_passes(run, task);
            }
        }
    }
    run.positions.change_run(|saved| saved.reading = Some(now));
    Ok(())
}

async fn reading_now(run: &Run, command: Timestamp) -> Result<Reading> {
    let mut connection = run.copier.source.get().await?;
    let history = connection.reader()?.history().await?;
    connection.release();
    let started = history
        .started
        .map(|time| time.to_string())
        .unwrap_or_default();
    Ok(Reading {
        command,
        server: format!("{} {started}", history.line),
        next_commit: history.next_commit,
    })
}

fn has_read_some(run: &Run, task: &Task) -> bool {
    run.is_finished(task) || run.has_done_ranges(task)
}

/// Whether it is certain that the task's sources would give no row that they did not give at
/// `since`.
async fn is_unwritten(run: &Run, task: &Task, since: Option<u64>) -> Result<bool> {
    // A deleted row leaves no trace, and `Overwrite` has to drop it.
    let Some(since) = since.filter(|_| task.target_plan.entry.mode != WriteMode::Overwrite) else {
        return Ok(false);
    };
    for mapping in &task.target_plan.mappings {
        let Some(written) = rows_written(run, task, mapping, since) else {
            return Ok(false);
        };
        match run.copier.source.has_rows(&written).await {
            Ok(false) => {}
            Err(error) if error.reason.is_transient() => return Err(error),
            // A login with rights on single columns may not ask.
            Ok(true) | Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

/// `None` where the result may depend on more than the table's own rows.
fn rows_written(run: &Run, task: &Task, mapping: &TableMapping, since: u64) -> Option<Scan> {
    let entry = &task.target_plan.entry;
    let has_conditions =
        entry.where_sql.is_some() || entry.table.filter.is_some() || entry.deleted_when.is_some();
    let has_sql = mapping
        .mapped
        .iter()
        .any(|mapped| matches!(mapped.origin, Origin::Sql(..)))
        || !run.spec.common.source.session_sql.is_empty();
    let is_plain_table =
        mapping.table.kind == TableKind::Table && mapping.table.family.members.is_empty();
    let Relation::Table(table) = &mapping.rows.scan.from else {
        return None;
    };
    if has_conditions || has_sql || !is_plain_table {
        return None;
    }
    let predicate = run.copier.source.dialect().written_since(table, since)?;
    Some(mapping.rows.scan.clone().and([predicate]))
}

/// They then count as those of an earlier run.
fn outdate_passes(run: &Run, task: &Task) {
    tracing::info!(
        "the source of {} may have changed since the run was interrupted",
        task.target_plan.table.name
    );
    for part in &task.parts {
        run.positions.change(&part.name, |table| {
            if let Some(pass) = &mut table.pass {
                pass.run = 0;
            }
            if let Some(last) = &mut table.last_pass {
                last.run = 0;
            }
        });
    }
}
