//! One worker of a run, or a check, a comparison, a preview or an undo.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use redoflow_core::names::without_digests;
use redoflow_core::{Result, bail, error};
use redoflow_crds::cluster::Task;
use redoflow_crds::state::report::{Heartbeat, Inputs, Problem, Report, Run, TableRun};
use redoflow_crds::status::Rows;
use redoflow_crds::{Resource, Schedule};
use redoflow_engine::Context;
use redoflow_engine::context::{Options, Share};
use redoflow_engine::progress::Figures;
use redoflow_engine::retry::Retries;
use redoflow_engine::state::Store;
use redoflow_engine::undo;

use super::lease::Lease;
use super::work::Findings;
use super::{Pod, heartbeat};

/// The longest that a worker waits for the first one to log in.
const LONGEST_FOLLOW: Duration = Duration::from_secs(30);

struct Worker {
    pod: Arc<Pod>,
    lease: Lease,
    context: Context,
    inputs: Inputs,
    /// What earlier pods of this worker had done.
    earlier_rows: Rows,
    earlier_table_rows: BTreeMap<String, Rows>,
}

pub async fn run(pod: &Arc<Pod>) -> Result<()> {
    let lease = Lease::wait(pod)
        .await
        .ok_or_else(|| error!(Interrupted, "stopped before its turn came"))?;
    if is_held_back(pod, &lease) {
        tracing::info!("the schedule waits since an undo, so this Job does nothing");
        lease.end().await;
        return Ok(());
    }
    let worker = Arc::new(Worker::begin(pod, lease).await?);
    let reporter = tokio::spawn(worker.clone().keep_reporting());
    let outcome = worker.work().await;
    reporter.abort();
    worker.finish(&outcome).await?;
    outcome.map(drop)
}

/// A CronJob may make one more Job in the moment in which it is suspended.
fn is_held_back(pod: &Pod, lease: &Lease) -> bool {
    let job = &pod.args.job;
    lease.report.requests.awaits_resume
        && lease.report.run_of(job).is_none()
        && minute_in_name(&lease.resource, job).is_some()
}

impl Worker {
    async fn begin(pod: &Arc<Pod>, lease: Lease) -> Result<Worker> {
        let args = &pod.args;
        let inputs = pod.inputs(&lease);
        let now = Timestamp::now();
        let at = args
            .at
            .or_else(|| scheduled_time(&lease.resource, &args.job))
            .unwrap_or(now);
        let run = Run {
            job: args.job.clone(),
            table: args.table.clone(),
            id: None,
            is_undone: false,
            inputs: inputs.clone(),
            started: now,
            at,
            workers: vec![None; args.workers],
        };
        let (state, _) = lease
            .store
            .save(|state| {
                state.report.begin(args.task, run.clone());
                Ok(())
            })
            .await?;
        let run = state.report.run_of(&args.job).unwrap_or(&run);
        let earlier_rows = run
            .workers
            .get(args.index)
            .and_then(Option::as_ref)
            .map(|heartbeat| heartbeat.rows)
            .unwrap_or_default();
        let own_rows = |(table, run): (&String, &TableRun)| {
            let rows = run.workers.get(&args.index).filter(|_| run.job == args.job);
            Some((table.clone(), *rows?))
        };
        let earlier_table_rows = state
            .report
            .table_rows
            .iter()
            .filter_map(own_rows)
            .collect();
        let share = Share {
            index: args.index,
            workers: args.workers,
        };
        let context = pod.context(
            &lease,
            Options {
                at: Some(run.at),
                full: args.full,
                table: args.table.clone(),
                share,
                ..Options::default()
            },
        );
        let worker = Worker {
            pod: pod.clone(),
            lease,
            context,
            inputs,
            earlier_rows,
            earlier_table_rows,
        };
        worker.report(&worker.heartbeat(), None).await?;
        Ok(worker)
    }

    async fn work(&self) -> Result<Option<Findings>> {
        self.await_first_login().await?;
        let args = &self.pod.args;
        if let (Task::Undo, Resource::SyncJob(job)) = (args.task, &self.lease.resource) {
            let request = undo::Request {
                from: args.run,
                name: args.job.clone(),
            };
            return super::work::take_back(&job.spec, &self.context, &request)
                .await
                .map(Some);
        }
        super::work::perform(args.task, &self.lease.resource, &self.context).await
    }

    /// The first worker logs in alone, so that a wrong password is tried once and not once for
    /// each.
    async fn await_first_login(&self) -> Result<()> {
        let began = Instant::now();
        loop {
            let report = self.lease.store.load().await?.report;
            heartbeat::earlier_refusal(&report, &self.inputs)?;
            let first = report
                .run_of(&self.pod.args.job)
                .and_then(|run| run.workers.first()?.as_ref());
            if self.pod.args.index == 0
                || first.is_some_and(|it| it.planned || it.finished)
                || began.elapsed() > LONGEST_FOLLOW
            {
                return Ok(());
            }
            if self
                .context
                .stop
                .run_until_cancelled(tokio::time::sleep(Duration::from_millis(500)))
                .await
                .is_none()
            {
                bail!(Interrupted, "stopped");
            }
        }
    }

    async fn keep_reporting(self: Arc<Self>) {
        heartbeat::keep_reporting(&self.lease, &self.context, || async {
            self.report(&self.heartbeat(), None).await.map(drop)
        })
        .await;
    }

    async fn finish(&self, outcome: &Result<Option<Findings>>) -> Result<()> {
        let failure = outcome.as_ref().err().map(Problem::from);
        let heartbeat = Heartbeat {
            finished: true,
            failure,
            retrying: None,
            ..self.heartbeat()
        };
        let mut retries = Retries::new(Some(8));
        let findings = outcome.as_ref().ok().and_then(Option::as_ref);
        let report = loop {
            match self.report(&heartbeat, findings).await {
                Ok(report) => break report,
                Err(error) => retries.after(error, &self.context).await?,
            }
        };
        if report
            .run_of(&self.pod.args.job)
            .is_none_or(Run::is_finished)
        {
            self.lease.end().await;
        }
        if self.pod.args.task == Task::Run {
            log_tables(&self.context.progress.figures());
        }
        let Rows {
            read,
            written,
            deleted,
            rejected,
        } = heartbeat.rows;
        tracing::info!(
            read,
            written,
            deleted,
            rejected,
            "the {} has ended",
            self.pod.args.task.name()
        );
        Ok(())
    }

    fn heartbeat(&self) -> Heartbeat {
        let heartbeat = heartbeat::take(&self.pod.args.pod, &self.context.progress.figures());
        Heartbeat {
            rows: heartbeat.rows + self.earlier_rows,
            ..heartbeat
        }
    }

    async fn report(&self, heartbeat: &Heartbeat, findings: Option<&Findings>) -> Result<Report> {
        let figures = self.context.progress.figures().clone();
        let saved = self.lease.store.save(|state| {
            self.record(&mut state.report, heartbeat, &figures);
            self.record_findings(&mut state.report, findings);
            Ok(())
        });
        Ok(saved.await?.0.report)
    }

    fn record(&self, report: &mut Report, heartbeat: &Heartbeat, figures: &Figures) {
        let args = &self.pod.args;
        heartbeat::note_refusal(report, &self.inputs, heartbeat);
        let Some(run) = report.run_of_mut(&args.job) else {
            return;
        };
        run.id = run.id.or(figures.run);
        run.workers.resize(args.workers, None);
        let before = run.workers[args.index]
            .replace(heartbeat.clone())
            .map(|before| before.rows)
            .unwrap_or_default();
        let succeeded = run.succeeded();
        if args.task == Task::Run {
            report.total_rows = report.total_rows + (heartbeat.rows - before);
            self.record_tables(report, figures);
            if let (true, None, Resource::SyncJob(job)) =
                (succeeded, &args.table, &self.lease.resource)
            {
                report.last_success = Some(heartbeat.time);
                report.copied_entries = job.spec.entry_digests();
                report.table_rows.retain(|_, run| run.job == args.job);
            }
        }
    }

    fn record_tables(&self, report: &mut Report, figures: &Figures) {
        let args = &self.pod.args;
        // 0.1.0 listed them by their saved names.
        let is_label = |name: &String| without_digests(name.clone()) == *name;
        report.watermarks.retain(|name, _| is_label(name));
        for (label, table) in figures.labelled_tables() {
            if let Some(watermark) = &table.watermark {
                report.watermarks.insert(label.clone(), watermark.clone());
            }
            let earlier = self.earlier_table_rows.get(&label).copied();
            let rows = heartbeat::rows_of(table.counts) + earlier.unwrap_or_default();
            let run = report.table_rows.entry(label).or_default();
            if run.job != args.job {
                run.job.clone_from(&args.job);
                run.workers.clear();
            }
            run.workers.insert(args.index, rows);
        }
    }

    fn record_findings(&self, report: &mut Report, findings: Option<&Findings>) {
        match findings {
            None => {}
            Some(Findings::Reversal(reversal)) => report.note_reversal(reversal.clone()),
            Some(Findings::Forecast(forecast)) => report.forecast = Some(forecast.clone()),
            Some(Findings::Differences(found)) if self.pod.args.table.is_some() => {
                report.table_differences = Some(*found)
            }
            Some(Findings::Differences(found)) => report.differences = Some(*found),
        }
    }
}

fn log_tables(figures: &Figures) {
    for (label, table) in figures.labelled_tables() {
        let counts = table.counts;
        tracing::info!(
            table = label,
            read = counts.read,
            written = counts.written,
            unchanged = counts.unchanged,
            deleted = counts.deleted,
            rejected = counts.rejected,
            "the rows of a table"
        );
    }
}

/// A CronJob names each Job by its scheduled time in minutes, which holds however late the pod
/// starts.
fn scheduled_time(resource: &Resource, job: &str) -> Option<Timestamp> {
    let Resource::SyncJob(sync) = resource else {
        return None;
    };
    let schedule = Schedule::of(&sync.spec).ok()??;
    minute_in_name(resource, job)
        .filter(|&time| schedule.last_at_or_before(time) == Some(time))
        .or_else(|| schedule.last_at_or_before(Timestamp::now()))
}

fn minute_in_name(resource: &Resource, job: &str) -> Option<Timestamp> {
    let suffix = job
        .strip_prefix(resource.name())
        .and_then(|rest| rest.strip_prefix('-'));
    let minutes = suffix
        .filter(|digits| digits.len() == 8)
        .and_then(|digits| digits.parse::<i64>().ok());
    minutes.and_then(|minutes| Timestamp::from_second(minutes * 60).ok())
}
