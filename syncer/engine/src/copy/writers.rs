//! The writing half of a transfer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Counts};
use redoflow_core::{Reason, Result};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::rekey::OtherSpelling;
use super::{Copier, Parcel, Transfer};
use crate::transform::Transformed;
use crate::write::{Backlog, Destination, Session};

/// Bounds the undo that one transaction needs, where the transfer need not be atomic.
const TRANSACTION_BYTES: usize = 64 << 20;
/// A store needs no undo, and makes files of each commit. Until then its rows may be in the spool.
const STORE_COMMIT_BYTES: usize = 256 << 20;
/// Each refused row takes several savepoints to find, and a transaction slows down as those add up.
const TRANSACTION_REJECTS: u64 = 50;

/// The parcels of one transfer, which its writers take in turn.
struct Queue {
    parcels: Mutex<mpsc::Receiver<Parcel>>,
    /// There is more than one batch, so more writers are worth their connections.
    busy: CancellationToken,
    drained: CancellationToken,
    backlog: Backlog,
    has_held_rows: AtomicBool,
}

/// What the writers of a transfer leave.
pub(super) struct Written {
    /// Its last transaction is still open.
    pub session: Session,
    /// Of the other transactions.
    pub counts: Counts,
    pub has_held_rows: bool,
}

impl Copier {
    /// Writes every parcel, except for the rows that have to wait in `backlog`.
    pub(super) async fn write(
        &self,
        first: Session,
        transfer: Arc<Transfer>,
        parcels: mpsc::Receiver<Parcel>,
        backlog: Backlog,
    ) -> Result<Written> {
        let queue = Arc::new(Queue {
            parcels: parcels.into(),
            busy: CancellationToken::new(),
            drained: CancellationToken::new(),
            backlog,
            has_held_rows: AtomicBool::new(false),
        });
        // Sessions that wait for each other's end must not also wait for each other's locks.
        let rows_interact = transfer.target_plan.refers_to_itself()
            || transfer.target_plan.has_second_unique_index();
        let helpers = if transfer.atomic || rows_interact {
            0
        } else {
            self.target.pool().size() - 1
        };
        let mut tasks = JoinSet::new();
        for _ in 0..helpers {
            tasks.spawn(self.clone().help(transfer.clone(), queue.clone()));
        }
        let lead = async {
            let mut writer = Writer::new(self, &transfer, first);
            writer.drain(&queue).await?;
            if helpers > 0 && queue.busy.is_cancelled() {
                writer.counts += writer.session.commit(&[]).await?;
            }
            Ok(writer)
        };
        let (writer, helped) = tokio::try_join!(lead, super::join_all(tasks))?;
        let counts = helped.into_iter().chain([writer.counts]).sum();
        Ok(Written {
            session: writer.session,
            counts,
            has_held_rows: queue.has_held_rows.load(Relaxed),
        })
    }

    /// Joins in if the transfer turns out large and a connection is free.
    async fn help(self, transfer: Arc<Transfer>, queue: Arc<Queue>) -> Result<Counts> {
        let join = async {
            queue.busy.cancelled().await;
            self.target.session().await
        };
        let Some(session) = queue.drained.run_until_cancelled(join).await else {
            return Ok(Counts::default());
        };
        let mut writer = Writer::new(&self, &transfer, session?);
        writer.drain(&queue).await?;
        writer.counts += writer.session.finish(&[]).await?;
        Ok(writer.counts)
    }
}

struct Writer<'a> {
    copier: &'a Copier,
    transfer: &'a Transfer,
    session: Session,
    expect_new: bool,
    counts: Counts,
}

impl<'a> Writer<'a> {
    fn new(copier: &'a Copier, transfer: &'a Transfer, mut session: Session) -> Self {
        let expect_new = transfer.expect_new
            && matches!(transfer.write.action, Action::Upsert | Action::Insert)
            && copier
                .target
                .pool()
                .dialect()
                .capabilities()
                .has_transactions();
        session.check_at_once(&transfer.target_plan.table);
        Writer {
            copier,
            transfer,
            session,
            expect_new,
            counts: Counts::default(),
        }
    }

    async fn drain(&mut self, queue: &Queue) -> Result<()> {
        let mut uncommitted = 0;
        loop {
            let Some(Parcel { mapping, content }) = queue.parcels.lock().await.recv().await else {
                break;
            };
            if self
                .copier
                .target
                .is_full_batch(content.rows.len(), content.byte_size())
            {
                queue.busy.cancel();
            }
            uncommitted += content.byte_size();
            self.counts.read += content.read;
            if self.write_parcel(mapping, content, &queue.backlog).await? {
                queue.has_held_rows.store(true, Relaxed);
            }
            let is_long = match self
                .copier
                .target
                .pool()
                .dialect()
                .capabilities()
                .is_store()
            {
                true => uncommitted >= STORE_COMMIT_BYTES,
                false => {
                    uncommitted >= TRANSACTION_BYTES
                        || self.session.uncommitted().rejected >= TRANSACTION_REJECTS
                }
            };
            if is_long && !self.transfer.atomic {
                self.counts += self.session.commit(&[]).await?;
                uncommitted = 0;
            }
        }
        queue.drained.cancel();
        Ok(())
    }

    /// Says whether any row was left in the backlog.
    async fn write_parcel(
        &mut self,
        mapping: usize,
        content: Transformed,
        backlog: &Backlog,
    ) -> Result<bool> {
        if let Some(draft) = &self.copier.draft {
            let to = Destination::new(
                &self.transfer.target_plan,
                mapping,
                self.transfer.write.clone(),
            );
            let drafted = self
                .copier
                .draft_parcel(draft, &mut self.session, &to, content);
            return drafted.await.map(|()| false);
        }
        let Transfer {
            target_plan,
            write,
            tail,
            holds_all,
            ..
        } = self.transfer;
        let to = Destination::new(target_plan, mapping, write.clone());
        self.session.reject(&to.mapping, &content.rejects).await?;
        let deleted = if target_plan.is_idempotent() {
            content.deleted
        } else {
            Batch::new()
        };
        let deleted = self
            .copier
            .without_keys_of_siblings(target_plan, deleted)
            .await?;
        let holds_deletes = !deleted.is_empty()
            && backlog
                .remove(&mut self.session, target_plan, mapping, &deleted)
                .await?;
        let rows = with_tail(content.rows, tail.as_ref());
        if self.write_or_rekey(&to, &rows).await? {
            return Ok(holds_deletes);
        }
        if *holds_all {
            backlog.hold(&to, &rows)?;
            return Ok(true);
        }
        let holds_rows = !self.append_if_new(&to, &rows).await?
            && backlog.write(&mut self.session, &to, &rows).await?;
        Ok(holds_deletes || holds_rows)
    }

    /// Where the target may spell the rows' keys otherwise, it gets their spelling. Says whether
    /// they are written too.
    async fn write_or_rekey(&mut self, to: &Destination, rows: &Batch) -> Result<bool> {
        let Transfer {
            target_plan,
            holds_all,
            ..
        } = self.transfer;
        let may_be_stored =
            !self.expect_new && to.write.action != Action::Append && !rows.is_empty();
        let Some(spelling) = OtherSpelling::of(target_plan).filter(|_| may_be_stored) else {
            return Ok(false);
        };
        // An insert that the key's index takes proves that there is nothing to look up.
        let index_would_refuse =
            spelling == OtherSpelling::Collation && to.write.action != Action::Update;
        if index_would_refuse && !holds_all && !self.copier.target.is_over_batch(rows.len()) {
            match self.session.write_whole(&to.mapping, &to.write, rows).await {
                Err(error) if error.reason == Reason::RowRejected => {}
                outcome => {
                    return outcome
                        .map(|()| true)
                        .map_err(|error| error.at(&to.write.table));
                }
            }
        }
        self.copier
            .rekey(&mut self.session, &to.mapping, target_plan, rows)
            .await
            .map(|()| false)
    }

    /// Says whether the rows went in by the faster path for new keys.
    async fn append_if_new(&mut self, to: &Destination, rows: &Batch) -> Result<bool> {
        if !self.expect_new || rows.is_empty() || self.copier.target.is_over_batch(rows.len()) {
            return Ok(false);
        }
        match self
            .session
            .write_whole(&to.mapping, &to.write.with_action(Action::Append), rows)
            .await
        {
            Err(error) if error.reason == Reason::RowRejected => self.expect_new = false,
            outcome => outcome.map_err(|error| error.at(&to.write.table))?,
        }
        Ok(self.expect_new)
    }
}

fn with_tail(rows: Batch, tail: Option<&Batch>) -> Batch {
    let Some(tail) = tail else { return rows };
    let mut longer = Batch::with_capacity(rows.byte_size() + rows.len() * tail.byte_size());
    for row in rows.rows() {
        longer.push_values(row.values().chain(tail.row(0).values()));
    }
    longer
}
