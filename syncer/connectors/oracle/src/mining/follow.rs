//! Mines window after window, and sends on what has committed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use redoflow_core::log::{Event, Mark, Retention, Subscription};
use redoflow_core::{Backoff, Error, Reason, Result, bail, error};
use redoflow_crds::state::stream::Scn;
use tokio::sync::mpsc;

use super::contents::Wanted;
use super::logs::Survey;
use super::{Miner, Mining};
use crate::error::is_broken_text;
use crate::redo::logs::{Gap, Window};
use crate::redo::{Assembler, Charset, Encodings, Verdict};

/// Polls slow down from the first to the second while nothing commits.
const SHORTEST_POLL: Duration = Duration::from_millis(40);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long a log may stay unlisted before it counts as lost. The archiver can be that far behind.
const ARCHIVER_PATIENCE: Duration = Duration::from_secs(120);
/// An online log was reused during the read.
const LOG_REUSED: &[u32] = &[310, 334, 1368];
/// LogMiner found no log for some of the range.
const RANGE_NOT_COVERED: &[u32] = &[1291, 1292];
const FAILURES_IN_A_ROW: u32 = 8;
const ROWS_PER_EVENT: u32 = 1024;

pub(super) struct Follower {
    assembler: Assembler,
    wanted: Wanted,
    incarnation: String,
    encodings: Encodings,
    events: mpsc::Sender<Result<Event>>,
}

struct Progress {
    as_bytes: bool,
    mined_to: u64,
    /// Readings of the current SCN that the redo on disk has not reached yet.
    readings: VecDeque<(u64, Timestamp)>,
    gap_since: Option<Instant>,
    failures: u32,
    backoff: Backoff,
}

impl Follower {
    pub fn new(
        subscription: Subscription,
        encodings: Encodings,
        events: mpsc::Sender<Result<Event>>,
    ) -> Follower {
        let Subscription {
            tables,
            watches_every_schema,
            position,
            spool,
            ..
        } = subscription;
        Follower {
            assembler: Assembler::new(&tables, &position, &spool),
            wanted: Wanted::new(&tables, watches_every_schema),
            incarnation: position.incarnation,
            encodings,
            events,
        }
    }

    pub async fn run(self, mut miner: Miner) -> Result<()> {
        let as_bytes = self.encodings.text.hides_cut_characters();
        let progress = Progress {
            as_bytes,
            mined_to: 0,
            readings: VecDeque::new(),
            gap_since: None,
            failures: 0,
            backoff: Backoff::new(SHORTEST_POLL, LONGEST_POLL),
        };
        let state = Arc::new(tokio::sync::Mutex::new((self, progress)));
        miner.call(|mining| mining.begin()).await?;
        loop {
            let mut held = state.clone().lock_owned().await;
            let step = miner.call(move |mining| {
                let (follower, progress) = &mut *held;
                follower.step(mining, progress)
            });
            match step.await {
                Err(error)
                    if is_broken_text(&error)
                        && !std::mem::replace(&mut state.lock().await.1.as_bytes, true) =>
                {
                    miner = Miner::open(miner.database.clone()).await?;
                    miner.call(|mining| mining.begin()).await?;
                }
                pause => tokio::time::sleep(pause?).await,
            }
        }
    }

    /// Mines one window, and says how long to pause before the next.
    fn step(&mut self, mining: &mut Mining<'_>, progress: &mut Progress) -> Result<Duration> {
        let began = Instant::now();
        let now = Timestamp::now();
        let survey = mining.poll()?;
        if survey.incarnation != self.incarnation {
            bail!(DatabaseBusy, "the database has been opened with RESETLOGS");
        }
        if progress.readings.len() < 10_000 {
            progress.readings.push_back((survey.current_scn, now));
        }
        let window = match survey.inventory.window(
            |thread| self.assembler.cursor(thread),
            self.assembler.look_back(),
            survey.fence,
        ) {
            Ok(window) => window,
            Err(gap)
                if gap.may_close
                    && progress.gap_since.get_or_insert(began).elapsed() < ARCHIVER_PATIENCE =>
            {
                mining.forget_logs();
                return Ok(LONGEST_POLL);
            }
            Err(gap) => return Err(missing(&gap)),
        };
        progress.gap_since = None;
        let from = survey
            .inventory
            .threads
            .iter()
            .map(|thread| self.assembler.cursor(thread.id))
            .min()
            .unwrap_or(0);
        let mut commits = 0;
        if window.end > progress.mined_to && window.end >= from {
            self.send(Event::Observation(mining.observe()?))?;
            match self.read(mining, &survey, &window, progress.as_bytes) {
                Err(error)
                    if (error.reason == Reason::RedoMissing || error.has_code(LOG_REUSED))
                        && progress.failures < FAILURES_IN_A_ROW =>
                {
                    tracing::debug!("choosing the logs again: {error}");
                    progress.failures += 1;
                    mining.forget_logs();
                    return Ok(SHORTEST_POLL);
                }
                // The list of logs was whole, so this is no proof that one is lost.
                Err(error) if error.has_code(RANGE_NOT_COVERED) => bail!(DatabaseBusy, "{error}"),
                Ok(None) => return Ok(Duration::ZERO),
                read => {
                    commits = read?.unwrap_or(0);
                    progress.failures = 0;
                    progress.mined_to = window.end;
                }
            }
        }
        let reached = progress
            .readings
            .partition_point(|(scn, _)| *scn <= window.end);
        let oldest = self.assembler.oldest_open();
        let restart_scn = self.assembler.restart_scn();
        self.send(Event::Mark(Mark {
            scn: Scn::new(window.end),
            restart_scn: Scn::new(restart_scn),
            gtids: None,
            caught_up: (window.end == survey.fence).then_some(began),
            current_as_of: progress
                .readings
                .drain(..reached)
                .next_back()
                .map(|(_, time)| time),
            oldest_open: oldest.and_then(|open| Some((open.xid.to_string(), open.began?))),
            retention: retention(&survey, restart_scn),
        }))?;
        if commits > 0 {
            progress.backoff.reset();
        }
        let pause = progress.backoff.next_pause();
        Ok(if window.end < survey.fence {
            Duration::ZERO
        } else {
            pause
        })
    }

    /// Counts the transactions that it sent. `None` if the window must be chosen again.
    fn read(
        &mut self,
        mining: &mut Mining<'_>,
        survey: &Survey,
        window: &Window,
        as_bytes: bool,
    ) -> Result<Option<usize>> {
        let Follower {
            assembler,
            wanted,
            encodings,
            events,
            ..
        } = self;
        let charset = if as_bytes {
            encodings.text
        } else {
            Charset::Utf8
        };
        let resume = assembler.begin_window(
            &survey.inventory.threads,
            window,
            charset,
            mining.oldest_transaction()?,
        );
        let mut rows = 0;
        let mut commits = 0;
        let mut verdict = Verdict::GoOn;
        let mut hand_over = |assembler: &mut Assembler| {
            let committed = assembler.take_committed();
            commits += committed.len();
            if committed.is_empty() && !events.is_closed() {
                Ok(())
            } else {
                let transactions = committed
                    .into_iter()
                    .map(|committed| committed.into_transaction(*encodings));
                send(events, Event::Transactions(transactions.collect()))
            }
        };
        if !window.logs.is_empty() {
            let read = mining.read(window, &resume, wanted, as_bytes, &mut |record| {
                verdict = assembler.accept(record)?;
                rows += 1;
                match verdict {
                    Verdict::MineAgain => {
                        Err(error!(Interrupted, "the window is to be chosen again"))
                    }
                    Verdict::GoOn if rows % ROWS_PER_EVENT == 0 => hand_over(assembler),
                    Verdict::GoOn => Ok(()),
                }
            });
            hand_over(assembler)?;
            if verdict == Verdict::MineAgain {
                mining.forget_logs();
                return Ok(None);
            }
            read?;
        }
        assembler.end_window(window).map(|()| Some(commits))
    }

    fn send(&self, event: Event) -> Result<()> {
        send(&self.events, event)
    }
}

fn send(events: &mpsc::Sender<Result<Event>>, event: Event) -> Result<()> {
    events
        .blocking_send(Ok(event))
        .map_err(|_| error!(Interrupted, "the stream has ended"))
}

fn missing(gap: &Gap) -> Error {
    let sequence = gap
        .sequence
        .map_or(String::new(), |sequence| format!(" sequence {sequence}"));
    let resumes = gap.resumes_at.map_or(String::new(), |scn| {
        format!(", and the logs go on at SCN {scn}")
    });
    error!(
        RedoMissing,
        "the redo from SCN {} on is gone (thread {}{sequence}){resumes}; restore that archived log",
        gap.scn,
        gap.thread
    )
}

fn retention(survey: &Survey, restart_scn: u64) -> Option<Retention> {
    let logs = &survey.inventory.logs;
    let kept = || logs.iter().filter(|log| !log.files.is_empty());
    let needed_began = kept()
        .filter(|log| log.next > restart_scn)
        .filter_map(|log| log.began)
        .min()?;
    let oldest = kept().min_by_key(|log| log.first)?;
    let is_purging = logs.iter().any(|log| log.first < oldest.first) && oldest.archived;
    Some(Retention {
        oldest_began: oldest.began?,
        needed_began,
        is_purging,
    })
}
