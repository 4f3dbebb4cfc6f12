//! A stream's pod. It stays up through failures, so that the status keeps their cause and no crash
//! loop hides it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redoflow_core::log::Notation;
use redoflow_core::names::without_digests;
use redoflow_core::{Backoff, Error, Reason, Result, bail};
use redoflow_crds::Kind;
use redoflow_crds::cluster::{Task, Trigger};
use redoflow_crds::state::report::{Heartbeat, Inputs, Problem, Report, StreamReport};
use redoflow_crds::status::{MOST_LISTED_TABLES, StreamStatus, TableStatus};
use redoflow_engine::Context;
use redoflow_engine::context::{Options, SnapshotRequest};
use redoflow_engine::progress::StreamFigures;
use redoflow_engine::stream::SlotWatch;

use super::lease::Lease;
use super::{Pod, heartbeat};

const BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));
/// An attempt that has followed the redo for this long has got past the failure of the one before.
const PROBATION: Duration = Duration::from_secs(10);

/// Lasts from taking the Lease until the stream has failed and paused, or is asked to stop or start
/// again.
struct StreamRun {
    pod: Arc<Pod>,
    lease: Lease,
    context: Context,
    inputs: Inputs,
    began: Instant,
    failure: Mutex<Failure>,
}

enum Failure {
    None,
    /// Of the attempt before. It stands until this one has proved itself.
    Inherited(Problem),
    Own(Problem),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Running,
    /// The pod is about to end in good order.
    Finished,
}

pub async fn run(pod: &Arc<Pod>) -> Result<()> {
    let mut backoff = BACKOFF;
    let mut slot_watch = SlotWatch::default();
    while let Some(lease) = Lease::wait(pod).await {
        let known = lease.report.stream.as_ref();
        pod.live
            .slot
            .send_replace(known.and_then(|it| it.slot.clone()));
        let attempt = Arc::new(StreamRun::new(pod, lease));
        pod.live
            .show(&attempt.lease.id, attempt.context.progress.clone());
        heartbeat::survive(attempt.report(Phase::Running).await, &attempt.context);
        let reporter = tokio::spawn(attempt.clone().keep_reporting());
        tokio::select! {
            () = attempt.follow_then_pause(&mut backoff) => {}
            never = attempt.keep_measuring(&mut slot_watch) => never,
        }
        reporter.abort();
        if attempt.lease.renew().await.is_ok() {
            let phase = if pod.stop.is_cancelled() {
                Phase::Finished
            } else {
                Phase::Running
            };
            _ = attempt.report(phase).await;
            attempt.lease.end().await;
        }
    }
    Ok(())
}

impl StreamRun {
    fn new(pod: &Arc<Pod>, lease: Lease) -> Self {
        let inputs = pod.inputs(&lease);
        let trigger = inputs
            .trigger
            .as_ref()
            .and_then(|text| Trigger::parse(text, Kind::CdcStream).ok());
        let snapshot = trigger.and_then(|trigger| {
            Some(SnapshotRequest {
                token: trigger.to_string(),
                table: trigger.snapshot?,
            })
        });
        let context = pod.context(
            &lease,
            Options {
                snapshot,
                ..Options::default()
            },
        );
        let before = lease
            .report
            .stream
            .as_ref()
            .filter(|before| before.inputs == inputs);
        let failure = before
            .and_then(|before| before.heartbeat.failure.clone())
            .map_or(Failure::None, Failure::Inherited);
        StreamRun {
            pod: pod.clone(),
            lease,
            context,
            inputs,
            began: Instant::now(),
            failure: Mutex::new(failure),
        }
    }

    /// Even a failure that needs a person is tried again, slowly, since the fix is often in the
    /// database where nothing else would notice it.
    async fn follow_then_pause(&self, backoff: &mut Backoff) {
        let Some(error) = self
            .follow()
            .await
            .err()
            .filter(|error| error.reason != Reason::Interrupted)
        else {
            backoff.reset();
            return;
        };
        tracing::error!(reason = %error.reason, "{error}");
        let before = std::mem::replace(&mut *self.failure(), Failure::Own((&error).into()));
        if matches!(before, Failure::None) {
            backoff.reset();
        }
        let pause = backoff.next_pause();
        heartbeat::survive(self.report(Phase::Running).await, &self.context);
        let wait = if error.reason == Reason::AuthenticationFailed {
            Duration::MAX
        } else {
            pause
        };
        let _ = tokio::time::timeout(wait, self.context.stop.cancelled()).await;
    }

    async fn follow(&self) -> Result<()> {
        heartbeat::earlier_refusal(&self.lease.report, &self.inputs)?;
        // The stream may cancel its own token as it winds down, which must not cut the pause short.
        let context = Context {
            stop: self.context.stop.child_token(),
            ..self.context.clone()
        };
        super::work::perform(Task::Stream, &self.lease.resource, &context)
            .await
            .map(drop)
    }

    /// The stream logs in first, so that a wrong password is tried once.
    async fn keep_measuring(&self, watch: &mut SlotWatch) {
        while self.began.elapsed() < SlotWatch::INTERVAL
            && self.context.progress.figures().stream.is_none()
            && !matches!(*self.failure(), Failure::Own(_))
        {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        loop {
            if !self.may_be_refused_by_source() {
                match watch.look(&self.context).await {
                    Ok(slot) => _ = self.pod.live.slot.send_replace(slot),
                    Err(error) => tracing::debug!("cannot measure the slot: {error}"),
                }
            }
            tokio::time::sleep(SlotWatch::INTERVAL).await;
        }
    }

    /// A refusal by both databases names the source first.
    fn may_be_refused_by_source(&self) -> bool {
        matches!(&*self.failure(), Failure::Own(Problem { reason, message })
            if *reason == Reason::AuthenticationFailed && !message.starts_with("target:"))
    }

    async fn keep_reporting(self: Arc<Self>) {
        heartbeat::keep_reporting(&self.lease, &self.context, || self.report(Phase::Running)).await;
    }

    /// Fails with `Interrupted` when the state holds a request to which the stream must give way.
    async fn report(&self, phase: Phase) -> Result<()> {
        let (heartbeat, figures) = {
            let figures = self.context.progress.figures();
            (
                heartbeat::take(&self.pod.args.pod, &figures),
                figures.stream.clone().unwrap_or_default(),
            )
        };
        let heartbeat = Heartbeat {
            finished: phase == Phase::Finished,
            failure: self.standing_failure(&figures),
            ..heartbeat
        };
        let saved = self.lease.store.save(|state| {
            self.record(&mut state.report, &heartbeat, &figures);
            Ok(())
        });
        let (state, object) = saved.await?;
        if object.request().is_some() || state.report.requests.restart != self.inputs.trigger {
            bail!(
                Interrupted,
                "a trigger or a change of the checkpoint is waiting"
            );
        }
        Ok(())
    }

    fn standing_failure(&self, figures: &StreamFigures) -> Option<Problem> {
        let mut failure = self.failure();
        let has_proved_itself = self.began.elapsed() > PROBATION
            && (figures.snapshotting || figures.current_as_of.is_some());
        if has_proved_itself && matches!(*failure, Failure::Inherited(_)) {
            *failure = Failure::None;
        }
        match &*failure {
            Failure::None => None,
            Failure::Inherited(problem) | Failure::Own(problem) => Some(problem.clone()),
        }
    }

    fn record(&self, report: &mut Report, heartbeat: &Heartbeat, figures: &StreamFigures) {
        heartbeat::note_refusal(report, &self.inputs, heartbeat);
        // Nothing else adds to the total during this turn.
        report.total_rows = self.lease.report.total_rows + heartbeat.rows;
        let StreamReport {
            position: known,
            tables: known_tables,
            ..
        } = report.stream.take().unwrap_or_default();
        let (stalled_tables, tables) = match &figures.stalled {
            Some(stalled) => (
                Some(stalled.len() as i64).filter(|count| *count > 0),
                listed(stalled),
            ),
            None => (known.stalled_tables, known_tables),
        };
        let (oldest_transaction, oldest_transaction_time) =
            figures.oldest_transaction.clone().unzip();
        let place = |notation, known| match &figures.place {
            Some(place) => (place.notation == notation).then(|| place.text.clone()),
            None => known,
        };
        let position = StreamStatus {
            scn: place(Notation::Scn, known.scn),
            lsn: place(Notation::Lsn, known.lsn),
            gtid: place(Notation::Gtid, known.gtid),
            retained_bytes: None,
            lag: None,
            current_as_of: figures.current_as_of.or(known.current_as_of),
            oldest_transaction,
            oldest_transaction_time,
            redo_headroom: figures
                .redo_headroom
                .map(|time| redoflow_crds::Duration(Duration::from_secs(time.as_secs()))),
            stalled_tables,
        };
        report.stream = Some(StreamReport {
            inputs: self.inputs.clone(),
            heartbeat: heartbeat.clone(),
            snapshotting: figures.snapshotting,
            position,
            following: figures.current_as_of.is_some(),
            tables,
            slot: self.pod.live.slot.borrow().clone(),
        });
    }

    fn failure(&self) -> MutexGuard<'_, Failure> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn listed(stalled: &[(String, Error)]) -> Vec<TableStatus> {
    let status = |(table, error): &(String, Error)| {
        let Problem { reason, message } = error.into();
        TableStatus {
            table: without_digests(table.clone()),
            reason: reason.to_string(),
            message,
        }
    };
    stalled
        .iter()
        .take(MOST_LISTED_TABLES)
        .map(status)
        .collect()
}
