//! Sends on the transactions that other sessions can see, and marks how far the stream has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use redoflow_core::log::{Commit, Event, Mark, Retention, Subscription, Transaction};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::state::stream::{Gtids, Scn};
use tokio::sync::mpsc;

use super::assembler::{Assembler, Finished, Restart};
use super::gtid::GtidSet;
use super::reader::Reader;
use super::readiness;
use super::server::Server;
use super::status::{Status, pause};
use super::watch::{Planned, Watch};
use crate::Flavor;
use crate::decode::Decoder;

const MARK_EVERY: Duration = Duration::from_millis(250);
/// A server can become a replica that does not log, and its log would only look idle.
const CHECK_SETTINGS_EVERY: Duration = Duration::from_secs(5);
const MOST_IDLE_BEATS: u32 = 5;

/// The SCN of the last XA transaction that MariaDB has committed to a captured table. It logs such
/// a commit, and counts it as seen, before it makes it.
pub type LastXaCommit = Arc<AtomicU64>;

pub struct Follower {
    status: Status,
    reader: Reader,
    events: mpsc::Sender<Result<Event>>,
    decoder: Decoder,
    last_xa_commit: LastXaCommit,
    /// What has been sent.
    reached: GtidSet,
    reached_time: Option<Timestamp>,
    restart: Option<Arc<Restart>>,
    file: Option<Arc<str>>,
    reading: Reading,
    /// When the last reading that the stream has reached was taken, until a mark has said so.
    caught_up: Option<(Instant, Timestamp)>,
    marked_at: Instant,
    checked_at: Option<Instant>,
    /// How long the server keeps its log, if it deletes any by itself.
    expiry: Option<Duration>,
}

/// What the server's sessions could see at some time.
struct Reading {
    visible: GtidSet,
    taken: (Instant, Timestamp),
    is_reached: bool,
}

impl Reading {
    async fn take(status: &mut Status, reached: &GtidSet) -> Result<Reading> {
        let taken = (Instant::now(), Timestamp::now());
        let visible = status.visible().await?;
        if !visible.has_all(reached) {
            bail!(ConnectionFailed, "the server's log has gone back");
        }
        Ok(Reading {
            visible,
            taken,
            is_reached: false,
        })
    }
}

/// What the stream has, and what it is to be read after.
pub fn sets_of(gtids: Option<&Gtids>) -> Result<(GtidSet, GtidSet)> {
    let lost = || {
        error!(
            StateDamaged,
            "the position has no GTIDs; reset the checkpoint"
        )
    };
    let gtids = gtids.ok_or_else(lost)?;
    let restart = gtids.restart.as_ref().unwrap_or(&gtids.reached);
    Ok((GtidSet::parse(&gtids.reached)?, GtidSet::parse(restart)?))
}

fn in_utc(time: Timestamp) -> DateTime {
    Offset::UTC.to_datetime(time)
}

impl Follower {
    pub async fn start(
        server: &Server,
        mut status: Status,
        subscription: Subscription,
        planned: Planned,
        last_xa_commit: LastXaCommit,
        events: mpsc::Sender<Result<Event>>,
    ) -> Result<Follower> {
        let folds_case = status.global("lower_case_table_names").await? != "0";
        let mut watch = Watch::new(&subscription, planned, folds_case);
        watch.read_keys(&mut status).await?;
        let Subscription {
            position,
            spool,
            acknowledged,
            ..
        } = subscription;
        drop(acknowledged);
        let (reached, after) = sets_of(position.gtids.as_ref())?;
        let file: Option<Arc<str>> = position.gtids.and_then(|it| it.file).map(Arc::from);
        let assembler = Assembler::new(watch, spool, after.clone(), reached.clone());
        let reader = Reader::open(server, &mut status, assembler, &after, file.as_deref()).await?;
        let restart = (after != reached).then(|| Restart {
            gtids: after,
            file: file.clone(),
            prepared: None,
        });
        Ok(Follower {
            reading: Reading::take(&mut status, &reached).await?,
            decoder: Decoder::new(status.session.client.decoder.zero_dates_are_null),
            status,
            reader,
            events,
            last_xa_commit,
            reached,
            reached_time: None,
            restart: restart.map(Arc::new),
            file,
            caught_up: None,
            marked_at: Instant::now(),
            checked_at: None,
            expiry: None,
        })
    }

    pub async fn run(mut self) -> Result<()> {
        let mut held_since = None;
        loop {
            let read = self.reader.read(&mut self.status).await;
            // What came before a failure is sound.
            let mut has_sent = self.send_visible().await?;
            let is_drained = read?;
            if self.wants_reading(is_drained) {
                self.reading = Reading::take(&mut self.status, &self.reached).await?;
                self.reader.idle_beats = 0;
                has_sent |= self.send_visible().await?;
            }
            let has_news = has_sent || self.caught_up.is_some();
            if has_news && is_drained || self.marked_at.elapsed() >= MARK_EVERY {
                self.mark().await?;
            }
            if self.wants_reading(is_drained) && !self.reader.assembler.finished.is_empty() {
                pause(*held_since.get_or_insert_with(Instant::now)).await;
                continue;
            }
            held_since = None;
            if is_drained {
                let until_mark = MARK_EVERY.saturating_sub(self.marked_at.elapsed());
                self.reader.wait(until_mark).await?;
            }
        }
    }

    /// Transactions of other tables wait for the next mark, so that they cost the server little.
    fn wants_reading(&self, is_drained: bool) -> bool {
        let waiting = &self.reader.assembler.finished;
        let is_used_up = self.reading.is_reached || !waiting.is_empty();
        is_used_up && self.marked_at.elapsed() >= MARK_EVERY
            || !waiting.is_empty() && !is_drained
            || waiting.iter().any(|it| !it.changes.is_empty())
    }

    /// Sends what the last reading has. False if none of that concerns the captured tables.
    async fn send_visible(&mut self) -> Result<bool> {
        let waiting = &self.reader.assembler.finished;
        let is_visible = |it: &&Finished| it.gtid.iter().all(|it| self.reading.visible.has(it));
        let mut count = waiting.iter().take_while(is_visible).count();
        let is_mariadb = self.status.flavor() == Flavor::MariaDb;
        if is_mariadb && waiting.range(..count).any(|it| it.commits.is_some()) {
            let prepared = self.status.prepared().await?;
            let is_over = |it: &&Finished| it.commits.iter().all(|xid| !prepared.contains(xid));
            count = waiting.range(..count).take_while(is_over).count();
        }
        let mut transactions = Vec::new();
        for _ in 0..count {
            let finished = self.reader.assembler.finished.pop_front();
            transactions.extend(finished.and_then(|it| self.pass(it, is_mariadb)));
        }
        if !self.reading.is_reached && self.reached.has_all(&self.reading.visible) {
            self.reading.is_reached = true;
            self.caught_up = Some(self.reading.taken);
        }
        if transactions.is_empty() {
            return Ok(false);
        }
        self.send(Event::Transactions(transactions)).await?;
        Ok(true)
    }

    fn pass(&mut self, finished: Finished, is_mariadb: bool) -> Option<Transaction> {
        finished.gtid.iter().for_each(|it| self.reached.add(it));
        self.reached_time = finished.time.or(self.reached_time);
        self.restart = finished.restart;
        self.file = Some(finished.file);
        if finished.changes.is_empty() {
            return None;
        }
        let scn = self.reached.scn();
        if is_mariadb && finished.commits.is_some() {
            self.last_xa_commit.store(scn.get(), Ordering::SeqCst);
        }
        let commit = Commit {
            xid: match finished.gtid {
                Some(gtid) => gtid.to_string(),
                None => format!("after {}", self.reached),
            },
            scn,
            complete_to: scn,
            thread: 0,
            time: finished.time.map(in_utc),
            restart_scn: self.restart_scn(),
            gtids: Some(self.gtids()),
        };
        let (changes, decoder) = (finished.changes, self.decoder);
        Some(Transaction {
            commit,
            open: Box::new(move |_| Ok(changes.into_entries(decoder))),
        })
    }

    fn restart_scn(&self) -> Scn {
        let restart = self.restart.as_ref();
        restart.map_or(&self.reached, |it| &it.gtids).scn()
    }

    fn gtids(&self) -> Gtids {
        let restart = self.restart.as_ref();
        let file = restart.map_or(&self.file, |it| &it.file);
        Gtids {
            reached: self.reached.to_string(),
            restart: restart.map(|it| it.gtids.to_string()),
            file: file.as_deref().map(str::to_owned),
        }
    }

    async fn mark(&mut self) -> Result<()> {
        self.check_server().await?;
        if self.reader.assembler.finished.is_empty() {
            self.file = Some(self.reader.assembler.file.clone());
        }
        let caught_up = self.caught_up.take();
        self.reached_time = self.reached_time.max(caught_up.map(|(_, time)| time));
        let prepared = self.restart.as_ref().and_then(|it| it.prepared.clone());
        let needed_since = prepared.as_ref().map(|it| it.1).or(self.reached_time);
        let mark = Mark {
            scn: self.reached.scn(),
            restart_scn: self.restart_scn(),
            gtids: Some(self.gtids()),
            caught_up: caught_up.map(|(instant, _)| instant),
            current_as_of: caught_up.map(|(_, time)| time),
            oldest_open: prepared.map(|(xid, time)| (format!("XA {}", xid.0), in_utc(time))),
            retention: needed_since.and_then(|since| self.retention(since)),
        };
        self.send(Event::Mark(mark)).await?;
        self.marked_at = Instant::now();
        Ok(())
    }

    /// The server keeps each file for a fixed time after its last event.
    fn retention(&self, needed_since: Timestamp) -> Option<Retention> {
        let kept_since = Timestamp::now().checked_sub(self.expiry?).ok()?;
        Some(Retention {
            oldest_began: in_utc(kept_since.min(needed_since)),
            needed_began: in_utc(needed_since),
            is_purging: true,
        })
    }

    async fn check_server(&mut self) -> Result<()> {
        let is_waiting = !self.reading.is_reached && self.reader.assembler.finished.is_empty();
        if is_waiting
            && self.reader.idle_beats >= MOST_IDLE_BEATS
            && self.reading.taken.0.elapsed() > Duration::from_secs(MOST_IDLE_BEATS.into())
        {
            bail!(
                ConnectionFailed,
                "the server has transactions that its log does not give, as after a restore"
            );
        }
        if self
            .checked_at
            .is_some_and(|at| at.elapsed() < CHECK_SETTINGS_EVERY)
        {
            return Ok(());
        }
        // The plan has just checked them.
        if self.checked_at.replace(Instant::now()).is_some() {
            Error::all(readiness::of_replica(&mut self.status).await?)?;
        }
        let seconds = self.status.global("binlog_expire_logs_seconds").await?;
        let seconds = seconds.parse().ok().filter(|seconds| *seconds > 0);
        self.expiry = seconds.map(Duration::from_secs);
        Ok(())
    }

    async fn send(&mut self, event: Event) -> Result<()> {
        let sent = self.events.send(Ok(event)).await;
        sent.map_err(|_| error!(Interrupted, "nobody reads the log any more"))
    }
}
