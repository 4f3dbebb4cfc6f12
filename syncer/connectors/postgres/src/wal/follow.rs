//! Reads the slot, and sends on what has committed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use redoflow_core::log::{Event, Mark, Slot, Subscription};
use redoflow_core::{Backoff, Result, bail, error};
use redoflow_crds::state::stream::Scn;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::Wal;
use super::assembler::{Assembler, Committed};
use super::connection::{self, Frame, Receiver, Sender};
use super::dialect::lsn;
use super::entries::Step;
use super::facts::{self, Facts};
use super::former::FormerMembers;
use super::login::log_in;
use super::obstacles::require_asynchronous;
use super::timeline::Timelines;
use super::visibility::Visible;
use crate::dialect::quoted;
use crate::errors::classify;
use crate::link::Link;

const MARK_INTERVAL: Duration = Duration::from_millis(250);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The catalog is read this often, or less if that would take over a twentieth of the time.
const CATALOG_INTERVAL: Duration = Duration::from_secs(1);
/// Each status asks for an answer.
const LONGEST_SILENCE: Duration = Duration::from_secs(180);
const FAREWELL: Duration = Duration::from_secs(1);
/// How much is gathered while the engine is busy.
const BATCH_BYTES: usize = 2 << 20;
/// The server sends each row by itself. While it has a backlog, a pause saves both sides many calls.
const SMALL_READ_BYTES: usize = 32 << 10;
const READ_PAUSE: Duration = Duration::from_millis(1);

struct Follower<'a> {
    wal: &'a Wal,
    events: &'a mpsc::Sender<Result<Event>>,
    assembler: Assembler,
    planned: BTreeMap<u32, Facts>,
    table_list: String,
    catalog_due: Instant,
    visible: Visible,
    /// Ends of the log that the stream has not come to yet.
    readings: VecDeque<Reading>,
    is_mark_due: bool,
}

struct Reading {
    end: Scn,
    instant: Instant,
    time: Timestamp,
}

pub async fn run(
    wal: &Wal,
    subscription: Subscription,
    events: &mpsc::Sender<Result<Event>>,
) -> Result<()> {
    let Subscription {
        tables,
        position,
        spool,
        mut acknowledged,
        ..
    } = subscription;
    let (mut receiver, mut sender) = start(wal, position.scn).await?;
    let planned = std::mem::take(&mut *wal.planned.lock().unwrap_or_else(PoisonError::into_inner));
    let former = FormerMembers::find(wal, &tables, &planned).await?;
    let mut follower = Follower {
        wal,
        events,
        assembler: Assembler::new(tables, &planned, former, position.scn, spool),
        planned,
        table_list: wal.table_list.clone(),
        catalog_due: Instant::now() + CATALOG_INTERVAL,
        visible: Visible::default(),
        readings: VecDeque::new(),
        is_mark_due: false,
    };
    tokio::select! {
        biased;
        () = events.closed() => {}
        outcome = follower.run(&mut receiver) => outcome?,
        outcome = report(wal, &mut sender, &mut acknowledged) => outcome?,
    }
    let confirmed = *acknowledged.borrow();
    sender.status(confirmed).await?;
    sender.terminate().await?;
    _ = timeout(FAREWELL, receiver.wait_until_closed()).await;
    Ok(())
}

/// The end of the log that the server can send.
pub async fn flushed(link: &Link) -> Result<Scn> {
    let rows = link
        .rows("SELECT (pg_current_wal_flush_lsn() - '0/0')::int8", &[])
        .await?;
    Ok(Scn::new(rows[0].get::<_, i64>(0).unsigned_abs()))
}

async fn start(wal: &Wal, position: Scn) -> Result<(Receiver, Sender)> {
    let name = &wal.slot.name;
    if wal.retention().await?.is_none_or(|slot| slot.is_lost) {
        bail!(
            RedoMissing,
            "the slot {name} is gone or lost, and with it the log from LSN {} on; go back to a server that has it",
            lsn(position)
        );
    }
    wal.evict_reader().await?;
    // Values are printed under the settings of a copy.
    let (socket, timelines) = log_in(wal, async |client| {
        wal.database.setup().apply(client).await?;
        if wal.database.dialect.counts_bytes() {
            let unchecked = client.batch_execute("SET client_encoding = SQL_ASCII");
            unchecked.await.map_err(classify)?;
        }
        Timelines::ask(client).await
    })
    .await?;
    if timelines != *wal.timelines().await? {
        bail!(
            ConnectionFailed,
            "another server has taken the source's place"
        );
    }
    let (mut receiver, mut sender) = connection::split(socket);
    // The command's grammar has no escapes with a backslash.
    let publication = quoted(&wal.publication.name).replace('\'', "''");
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{publication}')",
        quoted(name),
        lsn(position)
    );
    sender.command(&command).await?;
    let started = timeout(LONGEST_SILENCE, receiver.wait_until_started()).await;
    started.map_err(|_| silence())??;
    // The server would begin at the later of the two, and not say so. Nobody else can move it now.
    if let Some(slot) = wal
        .retention()
        .await?
        .filter(|slot| slot.confirmed > position)
    {
        bail!(
            RedoMissing,
            "the slot {name} is at LSN {}, past the stream's position {}, since it was made again or read by another; \
             restore the saved state that goes with it",
            lsn(slot.confirmed),
            lsn(position)
        );
    }
    Ok((receiver, sender))
}

fn silence() -> redoflow_core::Error {
    error!(
        ConnectionFailed,
        "the server has sent nothing for {LONGEST_SILENCE:?}"
    )
}

/// Keeps the connection alive, also while nothing is read from it.
///
/// A server that shuts down waits for us to confirm all its log. It ends ordinary sessions first,
/// so the query fails, and we leave.
async fn report(
    wal: &Wal,
    sender: &mut Sender,
    acknowledged: &mut watch::Receiver<Scn>,
) -> Result<()> {
    loop {
        require_asynchronous(&wal.link).await?;
        let confirmed = *acknowledged.borrow_and_update();
        sender.status(confirmed).await?;
        if let Ok(Err(_)) = timeout(STATUS_INTERVAL, acknowledged.changed()).await {
            return Ok(());
        }
    }
}

impl Follower<'_> {
    /// It returns once it has said that a table has changed, and nobody listens any more.
    async fn run(&mut self, receiver: &mut Receiver) -> Result<()> {
        let mut ticks = interval(MARK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        self.take_frames(receiver)?;
        loop {
            let has_news = self.is_mark_due || !self.assembler.committed.is_empty();
            let has_room = self.assembler.bytes < BATCH_BYTES;
            let is_as_planned = tokio::select! {
                biased;
                _ = ticks.tick() => {
                    silent_ticks += u32::from(has_room);
                    if MARK_INTERVAL * silent_ticks > LONGEST_SILENCE {
                        return Err(silence());
                    }
                    self.look().await?
                }
                _ = self.events.reserve(), if has_news => self.hand_over().await?,
                read = receiver.fill(), if has_room => {
                    silent_ticks = 0;
                    let is_small = read? < SMALL_READ_BYTES;
                    self.take_frames(receiver)?;
                    if is_small && !self.readings.is_empty() {
                        sleep(READ_PAUSE).await;
                    }
                    true
                }
            };
            if !is_as_planned {
                self.send(Event::TableChanged).await?;
                self.events.closed().await;
                return Ok(());
            }
        }
    }

    fn take_frames(&mut self, receiver: &mut Receiver) -> Result<()> {
        while let Some(frame) = receiver.next()? {
            match frame {
                Frame::Data(message) => self.assembler.accept(message)?,
                Frame::Keepalive(sent_to) => {
                    self.assembler.keepalive(sent_to);
                    self.is_mark_due = true;
                }
                Frame::Started | Frame::Aside => {}
            }
        }
        Ok(())
    }

    /// Reads the log's end and, when that is due, the catalog. False if a table has changed.
    async fn look(&mut self) -> Result<bool> {
        const MOST_READINGS: usize = 10_000;
        let instant = Instant::now();
        let time = Timestamp::now();
        let end = flushed(&self.wal.link).await?;
        if self.readings.len() < MOST_READINGS {
            self.readings.push_back(Reading { end, instant, time });
        }
        self.is_mark_due = true;
        if instant < self.catalog_due {
            return Ok(true);
        }
        let ids = Vec::from_iter(self.planned.keys().copied());
        let is_as_planned = self.are_as_planned(&ids).await?;
        let table_list = facts::table_list(&self.wal.link).await?;
        self.catalog_due = Instant::now() + CATALOG_INTERVAL.max(20 * instant.elapsed());
        if is_as_planned && table_list != self.table_list {
            self.table_list = table_list;
            self.send(Event::TableListChanged).await?;
        }
        Ok(is_as_planned)
    }

    async fn are_as_planned(&mut self, ids: &[u32]) -> Result<bool> {
        let found = self.wal.facts(ids).await?;
        Ok(ids.iter().all(|id| found.get(id) == self.planned.get(id)))
    }

    /// False if a table has changed, so that some of the transactions may not fit the plan.
    async fn hand_over(&mut self) -> Result<bool> {
        let mut waiting = std::mem::take(&mut self.assembler.committed);
        self.assembler.bytes = 0;
        while !waiting.is_empty() {
            let xids = Vec::from_iter(waiting.iter().map(|it| it.xid));
            let count = self.wait_until_visible(&xids).await?;
            let mut ready = Vec::from_iter(waiting.drain(..count));
            let mut redescribed =
                Vec::from_iter(ready.iter().flat_map(|it| &it.redescribed).copied());
            redescribed.retain(|id| self.planned.contains_key(id));
            if ready.iter().any(|it| !it.strangers.is_empty()) {
                redescribed = self.planned.keys().copied().collect();
            }
            if !redescribed.is_empty() && !self.are_as_planned(&redescribed).await? {
                return Ok(false);
            }
            for committed in &mut ready {
                self.doubt_former_parents(committed).await?;
            }
            let transactions = ready.into_iter().filter_map(Committed::into_transaction);
            let transactions = Vec::from_iter(transactions);
            if !transactions.is_empty() {
                self.send(Event::Transactions(transactions)).await?;
            }
        }
        if std::mem::take(&mut self.is_mark_due) {
            let mark = self.mark();
            self.send(Event::Mark(mark)).await?;
        }
        Ok(true)
    }

    async fn doubt_former_parents(&mut self, committed: &mut Committed) -> Result<()> {
        let former = &self.assembler.former;
        for stranger in &committed.strangers {
            for table in former.possible_parents(self.wal, stranger).await? {
                committed.entries.push_step(table, Step::Doubtful)?;
            }
        }
        Ok(())
    }

    /// Counts the first of them that other sessions see, once there is one. That takes long only
    /// while a commit waits for a synchronous standby.
    async fn wait_until_visible(&mut self, xids: &[u32]) -> Result<usize> {
        let count = |visible: &Visible| xids.iter().take_while(|xid| visible.sees(**xid)).count();
        if count(&self.visible) == xids.len() {
            return Ok(xids.len());
        }
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(200));
        loop {
            self.visible = Visible::now(&self.wal.link).await?;
            match count(&self.visible) {
                0 => sleep(backoff.next_pause()).await,
                seen => return Ok(seen),
            }
        }
    }

    fn mark(&mut self) -> Mark {
        let scn = self.assembler.passed;
        let reached = self.readings.partition_point(|reading| reading.end <= scn);
        let latest = self.readings.drain(..reached).next_back();
        Mark {
            scn,
            restart_scn: scn,
            caught_up: latest.as_ref().map(|reading| reading.instant),
            current_as_of: latest.map(|reading| reading.time),
            ..Mark::default()
        }
    }

    async fn send(&mut self, event: Event) -> Result<()> {
        let sent = self.events.send(Ok(event)).await;
        sent.map_err(|_| error!(Interrupted, "the stream has ended"))
    }
}
