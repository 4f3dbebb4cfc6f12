//! Compares source and target through the spec's own mapping, and repairs what differs.
//!
//! ```text
//! sum both sides by bucket -> sort the rows of unequal buckets -> findings -> look again -> (repair)
//! ```
//!
//! Equal tables cost one scan of each side and no disk. Keys are matched here, as bytes, so neither database's
//! collation or ORDER BY matters.

mod comparison;
mod finding;
mod form;
mod judge;
mod lookup;
mod repair;
mod report;
mod scope;
mod sieve;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use comparison::Comparison;
use finding::Findings;
pub use finding::Kind;
use futures::{StreamExt, TryStreamExt};
use redoflow_crds::{Resource, WriteMode};
pub use report::{Report, Sample, TableReport, Tally};
use scope::Scope;
pub use stream::running;
use tokio::time::Instant;

use crate::copy::{Throttle, hold_snapshot};
use crate::db::Snapshot;
use crate::plan::{Entry, Load, Plan, Planner};
use crate::retry::Backoff;
use crate::spool::Spool;
use crate::write::{Onlooker, Target};
use crate::{Context, Error, Reason, Result, bail, error, job};

const RETRIES: u32 = 3;
/// The least time between two looks at a row, in which one that is being changed shows it.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A value that changed and changed back can fool one more look at a stream's target, but hardly two.
const STREAM_RECHECKS: usize = 2;

/// With `repair` it is a writer, so the caller must hold the resource's lock.
pub async fn run(resource: &Resource, context: &Context, repair: bool) -> Result<Report> {
    let mut resource = resource.clone();
    if let Resource::SyncJob(job) = &mut resource {
        job.spec = job::resolve_variables(&job.spec, context).await?;
    }
    let mut attempt = Attempt { resource: &resource, context, repair, uses_snapshot: true };
    let retrying = async {
        let mut backoff = Backoff::new(Some(RETRIES));
        loop {
            let error = match attempt.run().await {
                Ok(report) => return Ok(report),
                Err(error) => error,
            };
            attempt.uses_snapshot &= error.reason != Reason::SnapshotTooOld;
            backoff.after(error, context).await?;
        }
    };
    let outcome = context.stop.run_until_cancelled(retrying).await;
    outcome.unwrap_or_else(|| Err(error!(Interrupted, "the comparison was stopped")))
}

struct Attempt<'a> {
    resource: &'a Resource,
    context: &'a Context,
    repair: bool,
    /// A table that takes longer than the source keeps old rows is compared without one.
    uses_snapshot: bool,
}

/// A load, and the rows of it that differ as far as is known.
struct Case {
    comparison: Arc<Comparison>,
    findings: Findings,
    report: TableReport,
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Report> {
        let (plan, onlooker) = self.plan().await?;
        let target = match self.repair {
            true => Some(self.take_over(&plan, &onlooker).await?),
            false => None,
        };
        let mut cases = self.first_look(&plan).await?;
        let follows_stream = matches!(self.resource, Resource::CdcStream(_)) && !self.repair;
        for _ in 0..if follows_stream { STREAM_RECHECKS } else { 1 } {
            if cases.iter().all(|case| case.findings.is_empty()) {
                break;
            }
            if let (Resource::CdcStream(it), true) = (self.resource, follows_stream) {
                stream::wait_until_current(&plan, &onlooker, self.context, it.spec.max_lag()).await?;
            }
            for case in &mut cases {
                case.report.changed += case.look_again().await?;
            }
        }
        for case in &mut cases {
            case.report.describe(&mut case.findings, &case.comparison.load.write)?;
        }
        if let Some(target) = target {
            repair::repair(&target, &mut cases).await?;
            for case in &mut cases {
                case.report.repaired = Some(case.look_again().await?);
            }
        }
        self.context.progress.figures().retrying = None;
        let histories = plan.loads.iter().filter(|load| is_history(load));
        Ok(Report {
            tables: cases.into_iter().map(|case| case.report).collect(),
            not_compared: histories.map(|load| load.table.name.to_string()).collect(),
        })
    }

    async fn plan(&self) -> Result<(Plan, Onlooker)> {
        let entries = match self.resource {
            Resource::SyncJob(job) => Entry::of_job(&job.spec),
            Resource::CdcStream(stream) => Entry::of_stream(&stream.spec, false),
        };
        if entries.iter().all(|entry| entry.mode == WriteMode::History) {
            bail!(Unsupported, "a History table holds changes and not rows, so there is nothing to compare");
        }
        if self.context.target.url()?.starts_with("jsonl:") {
            bail!(Unsupported, "a jsonl: target holds changes and not rows, so there is nothing to compare");
        }
        let plan = Planner::open(self.resource.common(), entries, self.context).await?.resolve().await?;
        plan.require_sound()?;
        let onlooker = Onlooker::open(&plan.target, self.context).await?;
        let fault = |load: &Arc<Load>| {
            let name = &load.table.name;
            let fault = match load.ddl.first() {
                _ if !load.exists => error!(TableNotFound, "the target has no table {name} yet; a run creates it"),
                Some(ddl) => error!(SchemaChanged, "{name} lacks a column of the source; a run does: {ddl}"),
                None if Scope::of(self.resource, load).counts(Kind::Extra) => onlooker.require_ownership(load).err()?,
                None => return None,
            };
            Some(fault.at(load.entry.path()))
        };
        Error::all(plan.loads.iter().filter(|load| !is_history(load)).filter_map(fault))?;
        Ok((plan, onlooker))
    }

    async fn take_over(&self, plan: &Plan, onlooker: &Onlooker) -> Result<Target> {
        if let Resource::CdcStream(it) = self.resource {
            stream::require_stopped(it, plan, onlooker).await?;
        }
        Ok(Target::take_over(plan, self.resource.common(), self.context).await?.target)
    }

    /// Compares every load with the source as it is now, so that what changes from here on is not even seen.
    async fn first_look(&self, plan: &Plan) -> Result<Vec<Case>> {
        let feeds = plan.loads.iter().flat_map(|load| &load.feeds).collect();
        let (snapshot, _holder) =
            if self.uses_snapshot { hold_snapshot(&plan.source, feeds).await? } else { None }.unzip();
        let began = Instant::now();
        let throttle = Arc::new(Throttle::new(self.resource.common().rate_limit.as_ref(), 1));
        let spool = Spool::new(&self.context.spool);
        let mut comparisons = Vec::new();
        for load in plan.loads.iter().filter(|load| !is_history(load)) {
            let mut scope = Scope::of(self.resource, load);
            if let (Resource::SyncJob(job), true) = (self.resource, self.repair) {
                scope.source_bounds = job::delivered_rows(&job.spec, plan, load, self.context).await?;
            }
            comparisons.push(Arc::new(Comparison::new(plan, load, scope, &throttle, &spool, self.context)));
        }
        let looks: Vec<_> = comparisons.into_iter().map(|it| Case::open(it, snapshot.clone())).collect();
        let cases: Vec<Case> = futures::stream::iter(looks).buffered(plan.source.size()).try_collect().await?;
        if cases.iter().any(|case| !case.findings.is_empty()) {
            tokio::time::sleep_until(if snapshot.is_some() { began } else { Instant::now() } + BETWEEN_LOOKS).await;
        }
        Ok(cases)
    }
}

fn is_history(load: &Load) -> bool {
    load.entry.mode == WriteMode::History
}

impl Case {
    async fn open(comparison: Arc<Comparison>, snapshot: Option<Snapshot>) -> Result<Case> {
        let mut report = TableReport::new(&comparison.load);
        let look = async {
            let scans = comparison.whole(snapshot).await?;
            let sums = comparison.sum(&scans).await?;
            [report.source_rows, report.target_rows] = sums.rows();
            match sums.unequal() {
                None => Ok(Findings::new(&comparison.spool)),
                Some(sieve) => comparison.examine(&scans, sieve, None).await,
            }
        };
        let findings = look.await.map_err(|error: Error| error.at(&comparison.load.table.name))?;
        Ok(Case { comparison, findings, report })
    }

    /// Keeps the findings that still hold, and counts the rows of the others.
    async fn look_again(&mut self) -> Result<u64> {
        let (comparison, before) = (&self.comparison, self.findings.tally().total());
        if before > 0 {
            let look = async {
                let scans = match lookup::scans(comparison, &mut self.findings)? {
                    Some(scans) => scans,
                    None => comparison.whole(None).await?,
                };
                let sieve = comparison.sieve_of(&mut self.findings)?;
                comparison.examine(&scans, sieve, Some(&mut self.findings)).await
            };
            self.findings = look.await.map_err(|error| error.at(&comparison.load.table.name))?;
        }
        Ok(before.saturating_sub(self.findings.tally().total()))
    }
}
