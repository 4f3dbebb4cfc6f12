//! Compares source and target through the spec's own mapping, and repairs what differs.
//!
//! ```text
//! sum both sides by bucket -> sort the rows of unequal buckets -> findings -> look again -> (repair)
//! ```
//!
//! Equal tables cost one scan of each side and no disk. Keys are matched here, as bytes, so neither
//! database's collation or ORDER BY matters.

mod buckets;
mod census;
mod comparison;
mod finding;
mod form;
mod judge;
mod lookup;
mod repair;
mod report;
mod scope;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use census::Census;
use comparison::Comparison;
pub use finding::Difference;
use finding::Findings;
pub(crate) use form::Form;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use redoflow_core::db::Delivery;
use redoflow_core::db::{Ddl, Snapshot};
use redoflow_core::spool::Spool;
use redoflow_core::{Error, Reason, Result, bail, error};
use redoflow_crds::{Resource, WriteMode};
pub use report::{Report, Sample, TableReport, Tally};
use scope::Scope;
pub use stream::running;
use tokio::time::Instant;

use crate::copy::{Copier, Throttle, hold_snapshot};
use crate::plan::{Entry, Plan, Planner, TargetPlan};
use crate::retry::Retries;
use crate::write::{LedgerReader, Rivals, Target};
use crate::{Context, job};

const RETRIES: u32 = 3;
/// Of a table whose discrepancies keep changing, because it is being written.
const MOST_READINGS: u32 = 3;
/// The least time between two looks at a row, in which one that is being changed shows it.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// A value that changed and changed back can fool one more look at a stream's target, but hardly
/// two.
const STREAM_RECHECKS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Compare,
    /// It is then a writer, so the caller must hold the resource's lock.
    Repair,
}

pub async fn run(resource: &Resource, context: &Context, mode: Mode) -> Result<Report> {
    let mut resource = resource.clone();
    if let Resource::SyncJob(job) = &mut resource {
        job.spec = job::resolve_variables(&job.spec, context).await?;
    }
    let mut attempt = Verification {
        resource: &resource,
        context,
        mode,
        uses_snapshot: true,
    };
    let retrying = async {
        let mut retries = Retries::new(Some(RETRIES));
        loop {
            let error = match attempt.run().await {
                Ok(report) => return Ok(report),
                Err(error) => error,
            };
            attempt.uses_snapshot &= error.reason != Reason::SnapshotTooOld;
            retries.after(error, context).await?;
        }
    };
    let outcome = context.stop.run_until_cancelled(retrying).await;
    outcome.unwrap_or_else(|| Err(error!(Interrupted, "the comparison was stopped")))
}

struct Verification<'a> {
    resource: &'a Resource,
    context: &'a Context,
    mode: Mode,
    /// A table that takes longer than the source keeps old rows is compared without one.
    uses_snapshot: bool,
}

/// A target plan, and the rows of it that differ as far as is known.
struct Case {
    comparison: Arc<Comparison>,
    findings: Findings,
    report: TableReport,
    /// How a server's own figures differ from what was read.
    doubt: Option<String>,
    /// Its ranges have yielded all the rows that the servers count.
    trusts_ranges: bool,
}

impl Verification<'_> {
    async fn run(&self) -> Result<Report> {
        let (plan, with_computed, ledger_reader) = self.plan().await?;
        let target = match self.mode {
            Mode::Repair => Some(self.take_over(&plan, &ledger_reader).await?),
            Mode::Compare => None,
        };
        let mut cases = self.first_look(&plan, &with_computed).await?;
        Error::all(
            cases
                .iter()
                .filter_map(|case| case.require_sound_reading().err()),
        )?;
        let follows_stream =
            matches!(self.resource, Resource::CdcStream(_)) && self.mode == Mode::Compare;
        for _ in 0..if follows_stream { STREAM_RECHECKS } else { 1 } {
            if cases.iter().all(|case| case.findings.is_empty()) {
                break;
            }
            if let (Resource::CdcStream(it), true) = (self.resource, follows_stream) {
                stream::wait_until_current(&plan, &ledger_reader, self.context, it.spec.max_lag())
                    .await?;
            }
            for case in &mut cases {
                case.report.changed += case.look_again().await?;
            }
        }
        for case in &mut cases {
            case.report
                .describe(&mut case.findings, &case.comparison.target_plan.write)?;
        }
        if let Some(target) = target {
            repair::repair(
                &Copier::new(&plan.source, &target, self.resource.common(), self.context),
                &mut cases,
            )
            .await?;
            for case in &mut cases {
                case.report.repaired = Some(case.look_again().await?);
            }
        }
        self.context.progress.figures().retrying = None;
        let histories = plan
            .target_plans
            .iter()
            .filter(|target_plan| is_history(target_plan));
        Ok(Report {
            tables: cases.into_iter().map(|case| case.report).collect(),
            not_compared: histories
                .map(|target_plan| target_plan.table.name.to_string())
                .collect(),
        })
    }

    /// Also gives the target plans with their computed columns, if there are any.
    async fn plan(&self) -> Result<(Plan, Vec<Arc<TargetPlan>>, LedgerReader)> {
        let entries = match self.resource {
            Resource::SyncJob(job) => Entry::of_job(&job.spec),
            Resource::CdcStream(stream) => Entry::of_stream(&stream.spec, Delivery::Transactions),
        };
        if entries.iter().all(|entry| entry.mode == WriteMode::History) {
            bail!(
                Unsupported,
                "a History table holds changes and not rows, so there is nothing to compare"
            );
        }
        let mut context = self.context.clone();
        if let Resource::CdcStream(_) = self.resource {
            context.source = crate::stream::source_settings(&context).await?;
        }
        let mut planner = Planner::open(self.resource.common(), entries, &context).await?;
        if planner.target.dialect().capabilities().takes_events() {
            bail!(
                Unsupported,
                "the target holds changes and not rows, so there is nothing to compare"
            );
        }
        let plan = planner.resolve().await?;
        plan.require_sound()?;
        let ledger_reader = LedgerReader::open(&plan.target, self.context).await?;
        // Only a repair removes rows.
        let rivals = if self.mode == Mode::Repair {
            Rivals::find(&plan, self.context).await?
        } else {
            Rivals::default()
        };
        let fault = |target_plan: &Arc<TargetPlan>| {
            let name = &target_plan.table.name;
            let fault = match Ddl::script(&target_plan.ddl) {
                _ if !target_plan.exists => {
                    error!(
                        TableNotFound,
                        "the target has no table {name} yet; a run creates it"
                    )
                }
                ddl if !ddl.is_empty() => {
                    error!(
                        SchemaChanged,
                        "{name} lacks a column of the source; a run does: {ddl}"
                    )
                }
                _ if Scope::of(self.resource, target_plan).counts(Difference::Extra) => {
                    rivals.require_ownership(target_plan).err()?
                }
                _ => return None,
            };
            Some(fault.at(target_plan.entry.path()))
        };
        Error::all(
            plan.target_plans
                .iter()
                .filter(|target_plan| !is_history(target_plan))
                .filter_map(fault),
        )?;
        let mut with_computed = Vec::new();
        if plan
            .target_plans
            .iter()
            .flat_map(|target_plan| &target_plan.mappings)
            .any(|mapping| !mapping.computed.is_empty())
        {
            planner.maps_computed = true;
            let second = planner.resolve().await?;
            second.require_sound()?;
            with_computed = second.target_plans;
        }
        Ok((plan, with_computed, ledger_reader))
    }

    async fn take_over(&self, plan: &Plan, ledger_reader: &LedgerReader) -> Result<Target> {
        if let Resource::CdcStream(it) = self.resource {
            stream::require_stopped(it, plan, ledger_reader).await?;
        }
        Ok(
            Target::take_over(plan, self.resource.common(), self.context)
                .await?
                .target,
        )
    }

    /// Compares every target plan with the source as it is now, so that what changes from here on
    /// is not even seen.
    async fn first_look(
        &self,
        plan: &Plan,
        with_computed: &[Arc<TargetPlan>],
    ) -> Result<Vec<Case>> {
        let mappings = plan
            .target_plans
            .iter()
            .flat_map(|target_plan| &target_plan.mappings)
            .collect();
        let (snapshot, _holder) = if self.uses_snapshot {
            hold_snapshot(&plan.source, mappings).await?
        } else {
            None
        }
        .unzip();
        let began = Instant::now();
        let throttle = Arc::new(Throttle::new(self.resource.common().rate_limit.as_ref(), 1));
        let spool = Spool::new(&self.context.spool);
        let mut comparisons = Vec::new();
        for target_plan in plan
            .target_plans
            .iter()
            .filter(|target_plan| !is_history(target_plan))
        {
            let mut scope = Scope::of(self.resource, target_plan);
            if let (Resource::SyncJob(job), Mode::Repair) = (self.resource, self.mode) {
                scope.source_bounds =
                    job::delivered_rows(&job.spec, plan, target_plan, self.context).await?;
            }
            // Without a key, a row whose computed value differs counts as missing, and a repair
            // would add it again.
            let may_compare_computed =
                self.mode == Mode::Compare || !target_plan.write.key.is_empty();
            let wider = with_computed
                .iter()
                .find(|other| other.mappings[0].name == target_plan.mappings[0].name);
            let compared = wider
                .filter(|_| may_compare_computed)
                .unwrap_or(target_plan);
            comparisons.push(Arc::new(Comparison::new(
                plan,
                target_plan,
                compared,
                scope,
                &throttle,
                &spool,
                self.context,
            )?));
        }
        let looks: Vec<_> = comparisons
            .into_iter()
            .map(|it| Case::open(it, snapshot.clone()))
            .collect();
        let cases: Vec<Case> = futures::stream::iter(looks)
            .buffered(plan.source.size())
            .try_collect()
            .await?;
        if cases.iter().any(|case| !case.findings.is_empty()) {
            tokio::time::sleep_until(
                if snapshot.is_some() {
                    began
                } else {
                    Instant::now()
                } + BETWEEN_LOOKS,
            )
            .await;
        }
        Ok(cases)
    }
}

fn is_history(target_plan: &TargetPlan) -> bool {
    target_plan.entry.mode == WriteMode::History
}

impl Case {
    async fn open(comparison: Arc<Comparison>, snapshot: Option<Snapshot>) -> Result<Case> {
        let findings = Findings::new(&comparison.spool);
        let mut case = Case {
            report: TableReport::new(&comparison.target_plan),
            findings,
            doubt: None,
            trusts_ranges: true,
            comparison,
        };
        case.first_look(snapshot)
            .await
            .map_err(|error| error.at(&case.comparison.target_plan.table.name))?;
        Ok(case)
    }

    /// If the servers' own figures disagree with what was read, it reads again without ranges. A
    /// discrepancy that comes out the same twice is not the work of an application.
    async fn first_look(&mut self, snapshot: Option<Snapshot>) -> Result<()> {
        let comparison = &self.comparison;
        let mut scans = comparison.whole(snapshot.clone()).await?;
        let mut earlier = None;
        let mut readings = 0;
        let sums = loop {
            let censuses = comparison.censuses(snapshot.as_ref());
            let sums = comparison.sum(&scans, &censuses).await?;
            let discrepancies = try_join_all(censuses.iter().map(Census::discrepancy)).await?;
            let discrepancy = discrepancies.into_iter().flatten().next();
            readings += 1;
            if discrepancy.is_none() || discrepancy == earlier {
                self.doubt = discrepancy;
                break sums;
            } else if readings == MOST_READINGS {
                break sums;
            }
            scans = comparison.undivided(snapshot.as_ref());
            earlier = discrepancy;
        };
        self.trusts_ranges = readings == 1;
        [self.report.source_rows, self.report.target_rows] = sums.rows();
        if let Some(bucket_filter) = sums.unequal() {
            self.findings = comparison
                .examine(&scans, bucket_filter, None)
                .await?
                .findings;
        }
        Ok(())
    }

    /// Keeps the findings that still hold, and counts the rows of the others.
    async fn look_again(&mut self) -> Result<u64> {
        let before = self.findings.tally().total();
        if before > 0 {
            self.findings = self
                .recheck()
                .await
                .map_err(|error| error.at(&self.comparison.target_plan.table.name))?;
        }
        Ok(before.saturating_sub(self.findings.tally().total()))
    }

    /// Only a scan proves that a row is gone: a lookup also finds nothing if the server spells the
    /// key otherwise.
    async fn recheck(&mut self) -> Result<Findings> {
        let comparison = &self.comparison;
        let earlier = &mut self.findings;
        if let Some(lookups) = lookup::scans(comparison, earlier)? {
            let judgement = comparison
                .examine(
                    &lookups,
                    comparison.bucket_filter_of(earlier)?,
                    Some(earlier),
                )
                .await?;
            if !judgement.has_lost_rows {
                return Ok(judgement.findings);
            }
        }
        let scans = if self.trusts_ranges {
            comparison.whole(None).await?
        } else {
            comparison.undivided(None)
        };
        Ok(comparison
            .examine(&scans, comparison.bucket_filter_of(earlier)?, Some(earlier))
            .await?
            .findings)
    }

    /// Rows that arrive otherwise than the server has them can be neither called equal nor
    /// repaired.
    fn require_sound_reading(&self) -> Result<()> {
        let Some(doubt) = &self.doubt else {
            return Ok(());
        };
        bail!(
            Unsupported,
            "{}: {doubt}, so the comparison proves nothing, and the copy may be wrong in the same way; \
             if a view or `query` gives other rows each time, make it stable, and otherwise report this as a bug",
            self.comparison.target_plan.table.name
        )
    }
}
