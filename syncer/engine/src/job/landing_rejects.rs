//! Tries again the rejected rows of a landing table without a key, which has nothing to compare
//! with.
//!
//! Each row is found by the source's key, and is written in the transaction that removes its
//! record. That comes before the run's pass, which brings a row whose watermark has moved on.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column};
use redoflow_core::db::Scan;
use redoflow_crds::state::job::Values;

use super::rejects::Rejects;
use super::running::RunningTasks;
use super::shares::Task;
use super::watermark::settled;
use crate::copy::{Transfer, lookups};
use crate::plan::TargetPlan;
use crate::write::Backlog;

/// The columns of the source's key, and the target's columns that get them as they are.
pub(super) fn stored_source_key(target_plan: &TargetPlan) -> Option<(Vec<Column>, Vec<Column>)> {
    let [mapping] = &target_plan.mappings[..] else {
        return None;
    };
    let both = |name: &String| {
        let place = mapping.mapped.iter().position(|it| {
            it.source_column()
                .is_some_and(|column| column.name == *name)
        })?;
        Some((
            mapping.table.column(name)?.clone(),
            target_plan.write.columns[place].clone(),
        ))
    };
    mapping.table.key()?.columns.iter().map(both).collect()
}

pub(super) async fn retry(rejects: &Rejects<'_>, running: &mut RunningTasks) {
    for task in running.tasks.clone() {
        let Some(scans) = scans(rejects, &task) else {
            continue;
        };
        if let Err(error) = write_and_forget(rejects, &task, scans).await {
            running.fail(&task, error);
        }
    }
}

/// Reads the task's rejected rows. `None` if it has none, has another way to retry them, or cannot
/// find them all.
pub(super) fn scans(rejects: &Rejects<'_>, task: &Task) -> Option<Vec<Scan>> {
    let target_plan = &task.target_plan;
    let records = rejects.outstanding.of(target_plan);
    let applies = !records.is_empty()
        && !rejects.run.can_read_again(task)
        && !target_plan.entry.watermark.is_empty()
        && !target_plan.shared
        && !task.is_shared()
        && rejects
            .run
            .copier
            .target
            .pool()
            .dialect()
            .capabilities()
            .keeps_markers();
    let (in_source, in_target) = stored_source_key(target_plan).filter(|_| applies)?;
    let mut keys = Batch::new();
    for record in records {
        if !record.is_selected || !rejects.push_values(record, &in_target, &mut keys) {
            return None;
        }
    }
    lookups(
        rejects.run.copier.source.dialect(),
        &target_plan.mappings[0].rows.scan,
        &in_target,
        &in_source,
        &keys,
    )
}

async fn write_and_forget(rejects: &Rejects<'_>, task: &Task, scans: Vec<Scan>) -> Result<()> {
    let target_plan = &task.target_plan;
    let target = &rejects.run.copier.target;
    let position = rejects.run.positions.get(&task.parts[0].name);
    let marks = position
        .pass
        .map_or(position.watermarks, |pass| pass.watermarks);
    let watch = rejects
        .run
        .watch(task, &target_plan.mappings[0], &task.parts[0])
        .expect("it has a watermark");
    let read_before = watch
        .rows_between(&Values::new(), &settled(&marks))?
        .predicates;
    let scans = scans
        .into_iter()
        .map(|scan| (0, scan.and(read_before.clone())))
        .collect();

    let backlog = Backlog::new(vec![target_plan.clone()], &rejects.run.context.spool);
    let held = Transfer {
        atomic: false,
        holds_all: true,
        backlog: Some(backlog.clone()),
        ..Transfer::new(target_plan, scans)
    };
    rejects.run.copier.copy(held).await?;
    if rejects.run.copier.draft.is_some() {
        return Ok(());
    }
    let records = rejects
        .outstanding
        .of(target_plan)
        .iter()
        .map(|record| record.id.clone());
    let outdated: Vec<_> = records
        .filter(|id| !target.rejects().has_recorded(id))
        .collect();
    let mut session = target.session().await?;
    session.forget_rejects(&outdated).await?;
    backlog.settle(&mut session).await?;
    session.finish(&[]).await.map(drop)
}
