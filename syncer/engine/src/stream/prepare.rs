//! Plans an attempt, and brings the target's tables into shape for it.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::db::TableName;
use redoflow_core::log::{ChangeSource, Observation};
use redoflow_crds::CdcStreamSpec;
use redoflow_crds::state::stream::{SnapshotCause, StreamCheckpoint};

use super::change_saved;
use super::check::open_planner;
use super::dropped::{self, Dropped};
use super::positions::make_due;
use super::refill::{fill_occupied_columns, forget_lost_rows, is_missing};
use super::renamed::{self, Missing};
use super::triage::{Findings, Triage};
use crate::Context;
use crate::plan::{Plan, Planner};

pub(super) struct Prepared<'a> {
    pub planner: Planner<'a>,
    pub log: Box<dyn ChangeSource>,
    /// It has no problems, and no DDL left to run.
    pub plan: Plan,
    pub findings: Findings,
    /// Made just before the plan, which has therefore seen all DDL up to its SCN.
    pub observation: Observation,
    pub created: BTreeSet<TableName>,
    /// Those of [`Missing::dropped`] that could not be planned.
    pub dropped: BTreeMap<TableName, Dropped>,
    /// The target tables on which it has run DDL.
    pub altered: BTreeSet<TableName>,
}

/// `later_columns` has, by mapping, layout entries that the redo after the position will bring.
pub(super) async fn prepare<'a>(
    spec: &'a CdcStreamSpec,
    context: &Context,
    later_columns: &BTreeMap<String, BTreeSet<String>>,
) -> Result<Prepared<'a>> {
    let mut planner = open_planner(spec, context).await?;
    for (mapping, entries) in later_columns {
        let layout = planner.stored_columns.entry(mapping.clone()).or_default();
        layout.0.extend(entries.iter().cloned());
    }
    let log = planner.source.open_log().await?;
    if let Some(slot) = log.slot() {
        slot.spare_application().await?;
    }
    let saved = context
        .store
        .load()
        .await?
        .checkpoint
        .stream
        .unwrap_or_default();
    let mut triage = Triage::new(spec, saved.clone());
    let mut created = BTreeSet::new();
    let mut altered = BTreeSet::new();
    let mut sought_dropped = BTreeSet::new();
    loop {
        // A table that is found to be gone leads to another round, so that this comes after its
        // last change. If it fails, the triage says why.
        let observation = log.observe().await;
        let planned = triage.plan(&mut planner, &*log).await;
        if !triage.findings.unlogged.is_empty() {
            doubt_unlogged(&triage.findings.unlogged, context).await?;
        }
        let plan = planned?;
        let Missing { renamed, dropped } = renamed::find(&saved, &plan).await?;
        if renamed
            .keys()
            .any(|former| !planner.renamed.contains_key(former))
        {
            planner.renamed.extend(renamed);
            continue;
        }
        if dropped.keys().any(|name| !sought_dropped.contains(name)) {
            sought_dropped.extend(dropped.keys().cloned());
            let dialect = plan.source.log_dialect()?;
            dropped::warn_of_unlogged_changes(&dropped, &saved, dialect, context);
            dropped::plan_from_checkpoints(&dropped, &saved, &plan, &mut planner).await?;
            continue;
        }
        for mapping in renamed::never_copied(&saved, &plan).await? {
            dropped::warn_of_missed_copy(context, mapping);
        }
        doubt_forced_logging(&plan, &*log, context).await?;
        triage.require_a_table(&plan)?;
        forget_lost_rows(&plan, context).await?;
        fill_occupied_columns(&plan, &saved, context).await?;
        created.extend(
            plan.target_plans
                .iter()
                .filter(|target_plan| is_missing(target_plan))
                .map(|target_plan| target_plan.table.name.clone()),
        );
        altered.extend(
            plan.target_plans
                .iter()
                .filter(|target_plan| !target_plan.ddl.is_empty())
                .map(|target_plan| target_plan.table.name.clone()),
        );

        let inspected = plan.links.clone();
        let mut plan = planner.prepare(plan).await?;
        if !triage.leave_out_problems(&mut planner, &mut plan).await? && plan.links == inspected {
            warn_of_unclear_triggers(&plan);
            let findings = triage.findings;
            let observation = observation?;
            return Ok(Prepared {
                planner,
                log,
                plan,
                findings,
                observation,
                created,
                dropped,
                altered,
            });
        }
    }
}

/// A trigger that is known to change another of the stream's tables is a problem of the plan.
fn warn_of_unclear_triggers(plan: &Plan) {
    for target_plan in &plan.target_plans {
        let Some(other) = target_plan.triggered.suspected.first() else {
            continue;
        };
        tracing::warn!(
            "a trigger of {} may change other rows of {other}, and a stream does not put those right; \
             `redoflow verify` shows whether it does",
            target_plan.table.name
        );
    }
}

/// A table that was seen without logging may have been loaded meanwhile. Once it is mended nothing
/// shows that any more.
async fn doubt_unlogged(mappings: &BTreeSet<String>, context: &Context) -> Result<()> {
    change_saved(context, |stream| {
        stream.logging_forced_since = None;
        for mapping in mappings.iter() {
            copy_again(stream, mapping);
        }
    })
    .await
}

/// FORCE LOGGING may have been off for a while that no look fell into. A write without redo since
/// then shows that.
async fn doubt_forced_logging(
    plan: &Plan,
    log: &dyn ChangeSource,
    context: &Context,
) -> Result<()> {
    let saved = context.store.load().await?.checkpoint.stream;
    let Some(forced_since) = saved.and_then(|stream| stream.logging_forced_since) else {
        return Ok(());
    };
    if log
        .last_unlogged_write()
        .await?
        .is_none_or(|scn| scn <= forced_since)
    {
        return Ok(());
    }
    let mut unlogged = BTreeSet::new();
    for mapping in plan
        .target_plans
        .iter()
        .flat_map(|target_plan| &target_plan.mappings)
        .filter(|mapping| !mapping.is_dropped)
    {
        if log.allows_unlogged_writes(&mapping.table.name).await? {
            tracing::warn!(
                "{}: it may have been loaded while logging was not forced, so it will be copied again",
                mapping.name
            );
            unlogged.insert(mapping.name.clone());
        }
    }
    doubt_unlogged(&unlogged, context).await
}

fn copy_again(stream: &mut StreamCheckpoint, mapping: &str) {
    if let Some(table) = stream
        .tables
        .get_mut(mapping)
        .filter(|table| table.since.is_some())
    {
        make_due(table, SnapshotCause::Gap);
    }
}
