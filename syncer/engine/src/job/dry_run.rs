//! A run's own steps, on a copy of its state, with a [`Draft`] in place of the target's writes.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use redoflow_core::db::TableName;
use redoflow_core::{Error, Result, bail};
use redoflow_crds::SyncJobSpec;

use super::first_load::NewTables;
use super::group::{are_tied, connected};
use super::outstanding::Outstanding;
use super::positions::Positions;
use super::rejects::Rejects;
use super::resume::Evidence;
use super::rounds::Rounds;
use super::run::Run;
use super::running::RunningTasks;
use super::survey::Survey;
use super::{Times, attempt, resolve_variables, scheduled_time, statements};
use crate::Context;
use crate::context::Share;
use crate::copy::{Copier, Draft, Intent};
use crate::plan::{Entry, Plan, Planner, TargetPlan};
use crate::state::ScratchStore;
use crate::write::{ClaimedOwnership, Takeover, Target};

pub struct DryRun {
    /// With its variables filled in.
    pub spec: Arc<SyncJobSpec>,
    /// Its DDL has not run.
    pub plan: Plan,
    pub draft: Arc<Draft>,
    /// It adds to `draft`.
    pub copier: Copier,
    /// What would stop the `failed_tables`.
    pub errors: Vec<Error>,
    pub failed_tables: BTreeSet<TableName>,
}

/// The positions depend on the number of `workers`, whose parts it takes in turn.
pub async fn dry_run(written: &SyncJobSpec, workers: usize, context: &Context) -> Result<DryRun> {
    let mut context = Context {
        store: Arc::new(ScratchStore::copy_of(&*context.store).await?),
        ..context.clone()
    };
    let times = Times {
        began: Timestamp::now(),
        at: scheduled_time(written, &context)?,
    };
    let spec = Arc::new(resolve_variables(written, &context).await?);
    let mut planner = Planner::open(&spec.common, Entry::of_job(&spec), &context)
        .await?
        .for_writer(ClaimedOwnership(context.clone()));
    let target = planner.target.dialect().capabilities();
    if target.is_store() {
        bail!(
            Unsupported,
            "a preview looks up each row, which {} has no index for; `redoflow verify` lists the rows that differ",
            target.name
        );
    }
    let plan = attempt::plan(&spec, written, &mut planner, &context).await?;
    let draft = Arc::new(Draft::new(&plan, &context).await?);
    let takeover = Target::observe(&plan, &spec.common, &context).await?;
    let mut dry_run = DryRun {
        copier: Copier {
            draft: Some(draft.clone()),
            ..Copier::new(&plan.source, &takeover.target, &spec.common, &context)
        },
        spec: spec.clone(),
        plan,
        draft,
        errors: Vec::new(),
        failed_tables: BTreeSet::new(),
    };
    for index in 0..workers {
        context.options.share = Share { index, workers };
        let running = dry_run.take_part(&takeover, times, &context).await?;
        dry_run.failed_tables.extend(running.failed_tables);
        for error in running.errors {
            dry_run.add_error(error);
        }
    }
    dry_run.follow_deletes().await?;
    match Error::all(dry_run.errors.clone()) {
        Err(error) if error.reason.is_transient() => Err(error),
        _ => Ok(dry_run),
    }
}

impl DryRun {
    async fn take_part(
        &self,
        takeover: &Takeover,
        times: Times,
        context: &Context,
    ) -> Result<RunningTasks> {
        let DryRun { spec, plan, .. } = self;
        let altered = attempt::tables(plan, |target_plan| !target_plan.ddl.is_empty());
        let positions = Arc::new(Positions::new(&takeover.checkpoint, times.at, context));
        let run = &Run {
            id: positions.change_run(|run| run.id),
            spec: spec.clone(),
            context: context.clone(),
            survey: Survey::begin_run(spec, plan, altered, context).await?,
            copier: self.copier.clone(),
            positions,
        };
        let outstanding = Outstanding::read(plan, &takeover.target, spec).await?;
        let rejects = &Rejects { run, outstanding };
        let evidence = Evidence {
            markers: takeover.markers.clone(),
            lineage: run.positions.lineage().to_owned(),
            last_append: takeover.last_append,
        };
        evidence.flag_outrun(&*context.store).await?;

        let mut running = attempt::assign(run, plan).await?;
        let all_tasks = running.tasks.clone();
        let prepared = statements::due_pre_sql(run, &running);
        let empty =
            attempt::settle_positions(run, &mut running, plan, &evidence, &prepared, times.began)
                .await?;
        let rounds = Rounds::new(rejects, NewTables::default());
        attempt::copy_rows(&rounds, &mut running, &all_tasks, &empty).await?;
        Ok(running)
    }

    /// A run does this for the deletes that the target refuses. For the others it finds no row.
    async fn follow_deletes(&self) -> Result<()> {
        let deletes = &self.draft.parent_deletes;
        let mut target_plans = self.plan.target_plans.clone();
        target_plans.retain(|it| it.exists && !self.failed_tables.contains(&it.table.name));
        for group in connected(&target_plans, |one, other| are_tied(one, other)) {
            self.copier.follow_deletes(&group, deletes).await?;
            for target_plan in &group {
                deletes.each_removal(&self.copier.target, target_plan, |keys| {
                    self.draft.add(target_plan, Intent::Remove, keys)
                })?;
            }
        }
        Ok(())
    }

    /// A row that lacks a unique value brings the key comparison forward. Says whether there is one.
    pub async fn compare_keys_early(&mut self, target_plan: &Arc<TargetPlan>) -> Result<bool> {
        let deletes = &self.spec.tables[target_plan.entry.index].deletes;
        if deletes.iter().all(|it| it.compare_keys_every.is_none()) {
            return Ok(false);
        }
        match self.copier.prune(target_plan).await {
            Err(error) if error.reason.is_transient() => return Err(error),
            Err(error) => self.fail(target_plan, error),
            Ok(()) => self.follow_deletes().await?,
        }
        Ok(true)
    }

    pub fn fail(&mut self, target_plan: &TargetPlan, error: Error) {
        self.failed_tables.insert(target_plan.table.name.clone());
        self.add_error(error);
    }

    fn add_error(&mut self, error: Error) {
        if !self.errors.contains(&error) {
            self.errors.push(error);
        }
    }
}
