//! Moves scanned rows into the target, reading and writing at the same time.
//!
//! ```text
//! scan -> transform ─┐                      ┌─> session
//! scan -> transform ─┴─> (drop duplicates) ─┴─> session
//! ```

mod children;
mod clashes;
mod draft;
mod drafting;
mod duplicates;
mod known;
mod lacking;
mod lookup;
mod overlay;
mod pairing;
mod prune;
mod ranges;
mod read;
mod rekey;
mod siblings;
mod stored;
mod throttle;
mod writers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;

pub use clashes::may_clash;
pub use draft::{Draft, Intent};
pub use known::KnownRows;
pub use lacking::{Identity, Present, Proof};
pub use lookup::lookups;
pub use overlay::Overlay;
pub use prune::Deleting;
pub use ranges::{
    Cuts, hold_snapshot, literal_from_text, range_count, range_count_among, value_from_text,
};
pub use read::{read_batches, read_first, read_in_order, read_with};
use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::db::{Counts, Scan, SqlPool, Write};
use redoflow_crds::Common;
pub use stored::StoredTables;
pub use throttle::Throttle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use writers::Written;

use crate::Context;
use crate::plan::TargetPlan;
use crate::progress::Progress;
use crate::transform::Transformed;
use crate::write::{Backlog, CommitMarker, Target};

/// What a sort may keep in memory before it spills.
pub const SORT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Copier {
    pub source: SqlPool,
    pub target: Target,
    pub throttle: Arc<Throttle>,
    pub progress: Arc<Progress>,
    pub spool: PathBuf,
    /// For a preview: takes the rows in place of the target.
    pub draft: Option<Arc<Draft>>,
}

/// Rows that reach the target together: a key range, an increment, or a whole load.
pub struct Transfer {
    pub target_plan: Arc<TargetPlan>,
    /// Each with the index of its mapping, and derived from that mapping's `rows.scan`. They run
    /// side by side. Unless the target plan's keys are unique, they must be all of the target
    /// plan's, since duplicates are sought among them.
    pub scans: Vec<(usize, Scan)>,
    pub write: Write,
    /// All of it commits in one transaction. Otherwise it may use several connections and commit as
    /// it goes.
    pub atomic: bool,
    /// The target is expected to lack these keys, so the rows are first offered to the faster
    /// `Append`.
    pub expect_new: bool,
    /// One row of values that follow each transformed row, where `write` has more columns than the
    /// mapping.
    pub tail: Option<Batch>,
    /// They commit with the last rows.
    pub markers: Vec<CommitMarker>,
    /// Where rows wait for those of other transfers. Without it they are settled at the end of this
    /// one.
    pub backlog: Option<Backlog>,
    /// Every row goes to the backlog, and so all commit together with its settlement.
    pub holds_all: bool,
    /// For a store: its rows take the place of all in the write's scope. It must be atomic.
    pub replaces_all: bool,
    /// For a target without a key: only the rows that it lacks are written.
    pub present: Option<Present>,
    /// By mapping. The scans leave out the rows that it has.
    pub overlays: BTreeMap<usize, Arc<Overlay>>,
    /// Source rows that go along with the scanned ones, each batch with its mapping.
    pub given_rows: Vec<(usize, Batch)>,
}

pub struct Copied {
    pub counts: Counts,
    /// Some rows wait in the caller's backlog. The commit markers have not been committed, and must
    /// be with the settlement.
    pub is_waiting: bool,
}

impl Transfer {
    /// A transfer by the target plan's own write, which is atomic unless it can safely be repeated.
    pub fn new(target_plan: &Arc<TargetPlan>, scans: Vec<(usize, Scan)>) -> Self {
        let write = target_plan.write.clone();
        let atomic = !target_plan.is_idempotent();
        Transfer {
            target_plan: target_plan.clone(),
            scans,
            write,
            atomic,
            expect_new: false,
            tail: None,
            markers: Vec::new(),
            backlog: None,
            holds_all: false,
            replaces_all: false,
            present: None,
            overlays: BTreeMap::new(),
            given_rows: Vec::new(),
        }
    }
}

/// A batch's worth of one mapping's rows.
struct Parcel {
    mapping: usize,
    content: Transformed,
}

impl Copier {
    pub fn new(source: &SqlPool, target: &Target, spec: &Common, context: &Context) -> Self {
        Copier {
            source: source.clone(),
            target: target.clone(),
            throttle: Arc::new(Throttle::new(
                spec.rate_limit.as_ref(),
                context.options.share.workers,
            )),
            progress: context.progress.clone(),
            spool: context.spool.clone(),
            draft: None,
        }
    }

    /// Transfers may run side by side in any number: each waits for a connection before it reads
    /// anything.
    pub async fn copy(&self, mut transfer: Transfer) -> Result<Copied> {
        // An event that is sent again is seen again, whatever its key.
        transfer.atomic |= self.target.pool().dialect().capabilities().commits_events();
        if transfer.target_plan.table.has_deferred_trigger {
            transfer.holds_all |= transfer.backlog.is_some();
        } else if transfer.atomic {
            // Rows that must commit together either all wait for their parents, or none does.
            transfer.backlog = transfer
                .backlog
                .filter(|backlog| backlog.awaits_parents(&transfer.target_plan));
            transfer.holds_all = transfer.backlog.is_some();
        }
        let backlog = transfer
            .backlog
            .clone()
            .unwrap_or_else(|| self.backlog_of(&transfer.target_plan));
        let pairing = self.gather_present(&transfer).await?;
        // The target's connection comes first. Were it the source's, two transfers could each hold
        // what the other needs.
        let mut session = self.target.session().await?;
        session.idempotency_key = transfer
            .markers
            .first()
            .filter(|_| transfer.atomic)
            .map(CommitMarker::idempotency_key);
        let mut replaced = None;
        if transfer.replaces_all {
            replaced = Some(
                session
                    .transaction()
                    .await?
                    .store()?
                    .clear(&transfer.write)
                    .await?,
            );
        }
        let transfer = Arc::new(transfer);
        let mut tasks = JoinSet::new();
        let (sender, mut parcels) = mpsc::channel(1);
        for index in 0..transfer.scans.len() {
            tasks.spawn(self.clone().read(transfer.clone(), index, sender.clone()));
        }
        if !transfer.given_rows.is_empty() {
            tasks.spawn(
                self.clone()
                    .send_given_rows(transfer.clone(), sender.clone()),
            );
        }
        drop(sender);
        if !transfer.target_plan.keys_are_unique && !transfer.write.key.is_empty() {
            let (sender, distinct) = mpsc::channel(1);
            let unsorted = std::mem::replace(&mut parcels, distinct);
            let copier = self.clone();
            let transfer = transfer.clone();
            let reads = std::mem::take(&mut tasks);
            tasks.spawn(async move {
                copier
                    .drop_duplicates(&transfer, unsorted, join_all(reads), sender)
                    .await
            });
        }
        if let Some(pairing) = pairing {
            let (sender, lacking) = mpsc::channel(1);
            let offered = std::mem::replace(&mut parcels, lacking);
            let copier = self.clone();
            let transfer = transfer.clone();
            let reads = std::mem::take(&mut tasks);
            tasks.spawn(async move {
                copier
                    .drop_present(&transfer, pairing, offered, join_all(reads), sender)
                    .await
            });
        }
        // The channel closes when a read fails too, so nothing may be noted as whole before every
        // read has succeeded.
        let writing = self.write(session, transfer.clone(), parcels, backlog.clone());
        let (
            Written {
                mut session,
                mut counts,
                has_held_rows,
            },
            _,
        ) = tokio::try_join!(writing, join_all(tasks))?;
        if transfer.backlog.is_none() {
            backlog.settle(&mut session).await?;
        }
        if let Some(old) = replaced {
            let table = &transfer.write.table;
            let new = Counts {
                read: counts.read,
                ..session.uncommitted()
            };
            self.target.check_reject_share(&table.to_string(), new)?;
            self.target
                .check_shrink(table, old, old.saturating_sub(new.written))?;
        }
        let is_waiting = transfer.backlog.is_some() && has_held_rows;
        counts += session
            .finish(if is_waiting { &[] } else { &transfer.markers })
            .await?;
        Ok(Copied { counts, is_waiting })
    }

    /// For a target plan whose rows wait only for each other.
    fn backlog_of(&self, target_plan: &Arc<TargetPlan>) -> Backlog {
        Backlog::new(vec![target_plan.clone()], &self.spool)
    }
}

/// Runs transfers as tasks, which queue for connections in this order: an index takes ascending
/// keys fastest.
pub async fn join_in_order<T, F>(transfers: Vec<F>) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    for mut transfer in transfers.into_iter().map(Box::pin) {
        match futures::poll!(&mut transfer) {
            Poll::Ready(outcome) => tasks.spawn(std::future::ready(outcome)),
            Poll::Pending => tasks.spawn(transfer),
        };
    }
    join_all(tasks).await
}

/// Waits for every task, or for the first to fail, which ends the others.
pub async fn join_all<T: 'static>(mut tasks: JoinSet<Result<T>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while let Some(joined) = tasks.join_next().await {
        results
            .push(joined.map_err(|cause| {
                redoflow_core::error!(InternalError, "a task ended: {cause}")
            })??);
    }
    Ok(results)
}
