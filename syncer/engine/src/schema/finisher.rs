//! What follows the rows: indexes and constraints, and the sequences' positions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use redoflow_core::db::{Counts, Pool, SqlPool, TableName};
use redoflow_core::{Error, Reason, Result};

use super::build::Builder;
use super::naming::Names;
use super::record::Record;
use super::sequences::{Mover, Rows};
use super::{Blueprint, Part, Step};
use crate::Context;
use crate::plan::{Plan, TargetPlan};

/// How often a stream looks at the sequences of the tables that it has written.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// It spends no more than one part in so many on looking, or on a step that keeps failing.
const PATIENCE: u32 = 50;
const RETRY_AFTER: Duration = Duration::from_secs(60);
/// What another worker gets to note a step that it has built.
const TIME_TO_RECORD: Duration = Duration::from_secs(1);

pub(crate) struct Finisher {
    source: SqlPool,
    target: Pool,
    target_plans: Vec<Arc<TargetPlan>>,
    blueprint: Arc<Blueprint>,
    context: Context,
    /// By mapping: the figures when its sequences were last moved.
    seen: BTreeMap<String, Counts>,
    next_look: Instant,
    /// `None` once nothing is left to build.
    next_build: Option<Instant>,
}

impl Finisher {
    pub fn new(plan: &Plan, context: &Context) -> Finisher {
        Finisher {
            source: plan.source.clone(),
            target: plan.target.clone(),
            target_plans: plan.target_plans.clone(),
            blueprint: plan.schema.clone(),
            context: context.clone(),
            seen: BTreeMap::new(),
            next_look: Instant::now(),
            next_build: plan.schema.has_work().then(Instant::now),
        }
    }

    /// For a run that has copied all but the `failed` tables. It gives what could not be built.
    pub async fn finish_run(&self, failed: &BTreeSet<TableName>) -> Result<Vec<Error>> {
        let failures = match self.blueprint.has_work() {
            true => self.build(failed).await?.1,
            false => Vec::new(),
        };
        // A table that has failed may have got some of its rows.
        self.mover(Rows::Ended).move_all(&self.target_plans).await?;
        Ok(failures)
    }

    pub fn is_due(&self) -> bool {
        let now = Instant::now();
        self.next_look <= now || self.next_build.is_some_and(|next| next <= now)
    }

    /// For a stream that has copied all its tables and committed. It says whether any has changed.
    pub async fn tend_stream(&mut self) -> Result<bool> {
        let began = Instant::now();
        let mut has_built = false;
        if self.next_build.is_some_and(|next| next <= began) {
            let (built, failures) = self.build(&BTreeSet::new()).await?;
            has_built = built > 0;
            let pause = RETRY_AFTER.max(began.elapsed() * PATIENCE);
            self.next_build = (!failures.is_empty()).then(|| Instant::now() + pause);
            // A stream that has built something plans again, and then tries the rest at once.
            if failures.is_empty() || !has_built {
                self.report(failures)?;
            }
        }
        let began = Instant::now();
        let written = self.newly_written();
        if !written.is_empty() {
            self.mover(Rows::StillComing).move_all(&written).await?;
        }
        self.next_look = Instant::now() + LOOK_EVERY.max(began.elapsed() * PATIENCE);
        Ok(has_built)
    }

    /// For a stream that ends, perhaps for a cut-over.
    pub async fn leave_stream(&self) -> Result<()> {
        self.mover(Rows::Ended).move_all(&self.target_plans).await
    }

    /// A stream goes on without what it could not build, unless it is to end by itself.
    fn report(&self, failures: Vec<Error>) -> Result<()> {
        const SUBJECT: &str = "copySchema";
        let progress = &self.context.progress;
        match Error::all(failures) {
            Ok(()) => progress.clear_warning(Reason::IndexMissing, SUBJECT),
            Err(error) if self.context.options.until_caught_up => return Err(error),
            Err(error) => progress.warn(Reason::IndexMissing, SUBJECT, error.message),
        }
        Ok(())
    }

    fn newly_written(&mut self) -> Vec<Arc<TargetPlan>> {
        let figures = self.context.progress.figures();
        let mut written = self.target_plans.clone();
        written.retain(|target_plan| {
            let mut has_changed = false;
            for name in target_plan.mappings.iter().map(|mapping| &mapping.name) {
                let counts = figures.tables.get(name).map(|table| table.counts);
                let counts = counts.unwrap_or_default();
                has_changed |= self.seen.insert(name.clone(), counts) != Some(counts);
            }
            has_changed
        });
        written
    }

    fn mover(&self, rows: Rows) -> Mover<'_> {
        Mover {
            source: &self.source,
            target: &self.target,
            blueprint: &self.blueprint,
            progress: &self.context.progress,
            rows,
        }
    }

    /// Gives the number of steps that it has built, and the failures.
    async fn build(&self, failed: &BTreeSet<TableName>) -> Result<(usize, Vec<Error>)> {
        let (record, unready) = self.agree_on_loaded(failed).await?;
        let mut steps = self.blueprint.steps.clone();
        steps.retain(|step| !record.has(&step.part.table, &step.part.digest));
        let is_held = |step: &mut Step| step.tables().any(|table| unready.contains(table));
        let held: Vec<Step> = steps.extract_if(.., is_held).collect();
        let count = steps.len();
        if count > 0 {
            tracing::info!("building {count} indexes, constraints and comments");
        }
        let builder = Builder {
            target: &self.target,
            record: &record,
            progress: &self.context.progress,
        };
        let failures = builder.build(steps).await?;
        let failures = self.without_those_built_elsewhere(failures).await?;
        let open = held.iter().chain(failures.iter().map(|(step, _)| step));
        let open: BTreeSet<&TableName> = open.map(|step| &step.part.table).collect();
        let unfinished = self.blueprint.unfinished.iter();
        let finished = unfinished.filter(|table| !unready.contains(table) && !open.contains(table));
        try_join_all(finished.map(|table| record.mark_finished(table))).await?;
        let built = count - failures.len();
        Ok((built, failures.into_iter().map(explain).collect()))
    }

    /// Two workers that end together both build, and the later one fails. So does a run whose
    /// killed predecessor has left a statement running.
    async fn without_those_built_elsewhere(
        &self,
        failures: Vec<(Step, Error)>,
    ) -> Result<Vec<(Step, Error)>> {
        if failures.is_empty() {
            return Ok(failures);
        }
        if self.context.options.share.workers > 1 {
            tokio::time::sleep(TIME_TO_RECORD).await;
        }
        let record = Record::read(&self.target, &self.context.writer).await?;
        let mut left = Vec::new();
        for (step, error) in failures {
            if record.has(&step.part.table, &step.part.digest) {
                continue;
            }
            match self.is_in_catalog(&step.part).await? {
                true => record.add(&step.part).await?,
                false => left.push((step, error)),
            }
        }
        Ok(left)
    }

    async fn is_in_catalog(&self, part: &Part) -> Result<bool> {
        let Some((sql, kind)) = self.target.sql()?.schema().zip(part.kind) else {
            return Ok(false);
        };
        let mut session = self.target.get().await?;
        let present = sql.used_names(&mut *session, &part.table.schema).await?;
        session.release();
        Ok(present.contains(&Names::used(&part.holder, kind, &part.name)))
    }

    /// Gives the tables that must wait, since they have failed or another worker still loads them.
    async fn agree_on_loaded(
        &self,
        failed: &BTreeSet<TableName>,
    ) -> Result<(Record, BTreeSet<TableName>)> {
        let share = self.context.options.share;
        let mut record = Record::read(&self.target, &self.context.writer).await?;
        let mut unready = failed.clone();
        if share.workers > 1 {
            for table in self.blueprint.unfinished.difference(failed) {
                record.mark_loaded(table, share).await?;
            }
            record = Record::read(&self.target, &self.context.writer).await?;
            let unfinished = self.blueprint.unfinished.iter().cloned();
            unready.extend(unfinished.filter(|table| !record.is_loaded(table, share.workers)));
        }
        Ok((record, unready))
    }
}

fn explain((step, error): (Step, Error)) -> Error {
    let reason = match error.reason {
        Reason::RowRejected => Reason::SqlFailed,
        other => other,
    };
    let message = format!(
        "the {} could not be built: {error}; the rows are copied, and it is tried again. \
         Correct the cause, or build one of that name by hand",
        step.title
    );
    Error::new(reason, message)
}
