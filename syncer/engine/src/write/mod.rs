//! The one write path: fenced transactions, rejected rows and the error limit, for any database.

mod backlog;
mod claimant;
mod claims;
pub mod journal;
mod key;
mod ledger;
mod ledger_reader;
mod markers;
mod observer;
mod outcomes;
mod own_table;
mod register;
mod rejects;
mod rivals;
mod scope;
mod search;
mod session;
mod shut_out;
mod spelling;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backlog::guards::Guards;
pub use backlog::{Backlog, Destination, Heir, Move, MoveLog, Moves, Owners, referring_to};
use claimant::Claimant;
use claims::Stake;
pub use claims::register_beside;
use journal::{Journal, Log, Occasion};
pub use key::{key_bytes, key_of};
use ledger::Ledger;
pub use ledger::{CommitMarker, SavedMarker, StoredMarker};
pub use ledger_reader::LedgerReader;
use outcomes::Outcomes;
pub use own_table::OwnTable;
use redoflow_core::db::{Counts, Pool, TableName, Writer};
use redoflow_core::{Reason, Result, bail};
use redoflow_crds::{Common, WriteMode};
use register::{Change, Register};
pub use rejects::{Kept, RecordId, RejectTables, Rejects};
use rivals::Lookout;
pub use rivals::{ClaimedOwnership, Disowned, Rivals, disown, overlap};
use scope::deletes_by_lookup;
pub use session::{Offer, Session};
pub use spelling::{refused_values, respell_as_written, respell_keys, respell_rows};
use stored::StoredRows;
pub use stored::{fill_absent, fill_from_stored};
use tokio::sync::{Mutex, MutexGuard};

use crate::Context;
use crate::plan::{Plan, TargetPlan};
use crate::progress::Progress;
use crate::state::Checkpoint;

/// How long a statement waits before we ask who is in its way.
const PATIENCE: Duration = Duration::from_secs(5);
/// `maxDeletePercent` lets this many rows go from any table.
const HANDFUL: u64 = 10;

/// The target database, taken over by this process. After a transient failure, take it over again:
/// that fences a transaction whose outcome is unknown, and the commit markers then tell whether it
/// committed.
#[derive(Clone)]
pub struct Target(Arc<Shared>);

struct Shared {
    pool: Pool,
    /// See [`Target::observe`].
    is_observed: bool,
    writer: Writer,
    worker: usize,
    ledger: Option<Ledger>,
    /// Of the checkpoint.
    lineage: String,
    stakes: Vec<Stake>,
    /// As of the takeover.
    rivals: Rivals,
    lookout: Lookout,
    /// The target plans that add rows to a table which several entries write.
    sharing: Vec<Arc<TargetPlan>>,
    replacing: Mutex<()>,
    guards: Guards,
    outcomes: Outcomes,
    rejects: Rejects,
    /// With `undo`.
    journal: Option<Journal>,
    batch_rows: usize,
    max_delete_percent: u64,
    progress: Arc<Progress>,
}

/// What a new writer finds.
pub struct Takeover {
    pub target: Target,
    /// As saved, with the new epoch, and with a lineage.
    pub checkpoint: Checkpoint,
    /// The commit markers that committed with the data, by part. `None` for a target without
    /// transactions.
    pub markers: Option<BTreeMap<String, SavedMarker>>,
    /// For a target without commit markers: the last epoch under which the checkpoint's lineage
    /// added rows without a key.
    pub last_append: Option<i64>,
}

impl Target {
    /// Raises the epoch, in the saved state and then in the target, after which no earlier writer
    /// can commit.
    pub async fn take_over(plan: &Plan, spec: &Common, context: &Context) -> Result<Takeover> {
        Target::take_over_for(&Occasion::Other, plan, spec, context).await
    }

    /// [`Target::take_over`] for a run, or to undo one.
    pub async fn take_over_for(
        occasion: &Occasion,
        plan: &Plan,
        spec: &Common,
        context: &Context,
    ) -> Result<Takeover> {
        Target::succeed(occasion, plan, spec, context, &AtomicI64::new(0)).await
    }

    /// For a process that takes over at each attempt, and must not take the target back from its
    /// successor. `own_epoch` keeps the highest epoch that it has tried to save, and is 0 before
    /// the first.
    pub async fn take_over_again(
        plan: &Plan,
        spec: &Common,
        context: &Context,
        own_epoch: &AtomicI64,
    ) -> Result<Takeover> {
        Target::succeed(&Occasion::Other, plan, spec, context, own_epoch).await
    }

    async fn succeed(
        occasion: &Occasion,
        plan: &Plan,
        spec: &Common,
        context: &Context,
        own_epoch: &AtomicI64,
    ) -> Result<Takeover> {
        let pool = plan.target.clone();
        let keeps_undo = plan.keeps_undo();
        let needed = OwnTable::needed(&pool, spec);
        let mut ledger = match needed.contains(&OwnTable::State) {
            true => Some(Ledger::open(&pool, context).await?),
            false => None,
        };
        let floor = match &ledger {
            Some(ledger) => ledger.highest_epoch(),
            None => markers::read(&pool, &context.writer).await?.epoch,
        };
        let now = jiff::Timestamp::now().as_millisecond();
        let earlier_epoch = own_epoch.load(Relaxed);
        let raise = move |state: &mut crate::state::State| {
            let checkpoint = &mut state.checkpoint;
            let newest = checkpoint.epoch.max(floor);
            if earlier_epoch != 0 && newest > own_epoch.load(Relaxed) {
                bail!(
                    Superseded,
                    "a newer run of this resource has taken over, so this one stops"
                );
            }
            checkpoint.epoch = now.max(newest + 1);
            own_epoch.fetch_max(checkpoint.epoch, Relaxed);
            if checkpoint.lineage.is_empty() {
                checkpoint.renew();
            }
            if checkpoint.origin.is_empty() {
                checkpoint.origin = format!("{:016x}", rand::random::<u64>());
            }
            if let Some(keep) = keeps_undo {
                journal::enter(checkpoint, occasion, context.options.share.index, keep);
            }
            Ok(())
        };
        let checkpoint = context.store.update(&raise).await?.checkpoint;
        let writer = Writer {
            name: context.writer.clone(),
            epoch: checkpoint.epoch,
            slot: 0,
            idempotency_key: None,
            spool: context.spool.clone(),
        };
        // It may be refused, and so comes before any claim.
        let rejects = Rejects::open(plan, spec, &context.writer).await?;
        let mut journal = None;
        if let Some(keep) = keeps_undo {
            let log = Log::of_run(&pool, context, &checkpoint, keep).await?;
            journal = Some(Journal::open(plan, log).await?);
        }
        let claimant = Claimant::of(plan, context).await?;
        // An undo plans no tables, and leaves the claims on them as they are.
        let makes_claims = context.options.share.index == 0 && !matches!(occasion, Occasion::Undo);
        let mut markers = None;
        let mut stakes = Vec::new();
        if let Some(ledger) = &mut ledger {
            let table = ledger.table().clone();
            let no_change = Change::default();
            if makes_claims {
                stakes.push(Stake::of(plan, &claimant, &table, claimant.claims().collect()).await?);
            }
            let claims = stakes.first().map_or(&no_change, |stake| &stake.change);
            let fence = ledger.take_over(&pool, &writer, &checkpoint.lineage, claims);
            markers = Some(watch_for_locks(&pool, &context.progress, &table, fence).await?);
            if makes_claims {
                Register::post(&pool, &table).await?;
            }
        }
        let mut last_append = None;
        if pool.dialect().capabilities().has_marker_store() {
            let stored = markers::take_over(&pool, &writer, context.options.share).await?;
            markers = Some(markers::by_part(stored));
        } else if ledger.is_none() {
            let worker = of_worker(&writer, context.options.share.index);
            last_append = shut_out::predecessors(plan, &worker, &checkpoint.lineage).await?;
        }
        if makes_claims {
            stakes.extend(claims::stake_beside(plan, &claimant, &writer).await?);
        }
        // Looked for after claiming, so that of two which start together at least one sees the
        // other.
        let only_writes_by_key = |target_plan: &TargetPlan| {
            target_plan.is_idempotent() && !target_plan.entry.deletes && !target_plan.entry.streamed
        };
        let rivals = match plan
            .target_plans
            .iter()
            .all(|target_plan| only_writes_by_key(target_plan))
            && !deletes_by_lookup(&pool)
        {
            true => Rivals::default(),
            false => Rivals::of(&claimant, &pool).await?,
        };
        let sharing = plan.target_plans.iter().filter(|target_plan| {
            target_plan.shared && target_plan.entry.mode != WriteMode::Update
        });
        let shared = Shared {
            is_observed: false,
            sharing: sharing.cloned().collect(),
            replacing: Mutex::default(),
            guards: Guards::of(plan, context),
            outcomes: Outcomes::open(plan, spec, &context.writer).await?,
            rejects,
            journal,
            stakes,
            rivals,
            lookout: Lookout::new(claimant),
            batch_rows: spec.batch_size().unwrap_or(usize::MAX),
            max_delete_percent: spec.max_delete_percent(),
            progress: context.progress.clone(),
            pool,
            writer,
            worker: context.options.share.index,
            ledger,
            lineage: checkpoint.lineage.clone(),
        };
        let target = Target(Arc::new(shared));
        if let Some(refusal) = plan
            .target_plans
            .iter()
            .find_map(|target_plan| target.0.rivals.admit(target_plan).err())
        {
            target.withdraw_claims(&BTreeSet::new()).await?;
            return Err(refusal);
        }
        // Without a table there is nothing to keep, nor to tell whether the spec has `undo`.
        if !plan.target_plans.is_empty() {
            journal::begin(&target, &checkpoint, occasion, context).await?;
        }
        Ok(Takeover {
            target,
            checkpoint,
            markers,
            last_append,
        })
    }

    pub fn pool(&self) -> &Pool {
        &self.0.pool
    }

    /// The folder for what outgrows memory.
    pub fn spool(&self) -> &std::path::Path {
        &self.0.writer.spool
    }

    pub fn epoch(&self) -> i64 {
        self.0.writer.epoch
    }

    /// Whether this many rows and bytes make a batch worth writing.
    pub fn is_full_batch(&self, rows: usize, bytes: usize) -> bool {
        rows >= self.0.batch_rows || bytes >= self.0.pool.dialect().capabilities().batch_bytes
    }

    /// Whether `batchSize` forbids this many rows in one write.
    pub fn is_over_batch(&self, rows: usize) -> bool {
        rows > self.0.batch_rows
    }

    /// Waits for a free connection. Its transaction begins with the first write.
    pub async fn session(&self) -> Result<Session> {
        Ok(Session::new(self.clone(), self.0.pool.get().await?))
    }

    /// For a target without commit markers: whether the rows that `worker` sent with `marker` have
    /// become visible.
    pub async fn has_landed(
        &self,
        table: &TableName,
        worker: usize,
        marker: &CommitMarker,
    ) -> Result<bool> {
        let mut connection = self.0.pool.get().await?;
        let has_landed = connection
            .has_landed(
                &self.writer(worker, 0, Some(marker.idempotency_key())),
                table,
            )
            .await?;
        connection.release();
        Ok(has_landed)
    }

    fn writer(&self, worker: usize, slot: usize, idempotency_key: Option<String>) -> Writer {
        Writer {
            slot,
            idempotency_key,
            ..of_worker(&self.0.writer, worker)
        }
    }

    /// The resource's commit markers, as `redoflow_state` has them. It takes a connection.
    pub async fn stored_markers(&self) -> Result<Vec<StoredMarker>> {
        match &self.0.ledger {
            Some(ledger) => {
                ledger
                    .stored_markers(self.pool(), &self.0.writer.name)
                    .await
            }
            None => Ok(Vec::new()),
        }
    }

    /// Whether `undo` looks up the rows that `write` adds, for which their key must be in place.
    pub fn reads_back(&self, write: &redoflow_core::db::Write) -> bool {
        let journal = self.0.journal.as_ref();
        journal.is_some_and(|journal| journal.reads_back(write))
    }

    pub fn rejects(&self) -> &Rejects {
        &self.0.rejects
    }

    /// Applies `errorLimit.percent`, which means something only once `counts` is a fair sample.
    pub fn check_reject_share(&self, subject: &str, counts: Counts) -> Result<()> {
        self.0.rejects.check_share(subject, counts)
    }

    /// See [`Rivals::require_ownership`].
    pub fn require_ownership(&self, target_plan: &TargetPlan) -> Result<()> {
        self.0.rivals.require_ownership(target_plan)
    }

    /// [`Target::require_ownership`] for a key comparison, which also reads the sources of
    /// [`Target::fellow_mirrors`].
    pub fn require_comparable(&self, target_plan: &TargetPlan) -> Result<()> {
        if self
            .siblings(target_plan)
            .all(|sibling| target_plan.mirrors_with(sibling))
            && target_plan.entry.streamed
        {
            return self.0.rivals.require_no_rival(target_plan);
        }
        self.require_ownership(target_plan)
    }

    /// See [`TargetPlan::mirrors_with`].
    pub fn fellow_mirrors<'a>(
        &'a self,
        target_plan: &'a TargetPlan,
    ) -> impl Iterator<Item = &'a Arc<TargetPlan>> {
        self.siblings(target_plan)
            .filter(|sibling| target_plan.mirrors_with(sibling))
    }

    /// Looks for other resources once more, for when the rows to remove are known. It takes a
    /// connection.
    pub async fn confirm_ownership(&self, target_plan: &TargetPlan) -> Result<()> {
        if target_plan.entry.mode == WriteMode::Overwrite {
            self.require_own_scope(target_plan).await?;
        }
        self.0
            .lookout
            .require_no_rival(&self.0.pool, target_plan)
            .await
    }

    /// For a removal that cannot spare another entry's rows: no row may lie in both scopes.
    pub async fn require_own_scope(&self, target_plan: &TargetPlan) -> Result<()> {
        require_own_scope(&self.0.pool, target_plan, &self.0.sharing).await
    }

    /// Entries that replace parts of a table take turns, since two that trade rows would wait for
    /// each other's locks.
    pub async fn turn_to_replace(&self, target_plan: &TargetPlan) -> Option<MutexGuard<'_, ()>> {
        if target_plan.shared {
            Some(self.0.replacing.lock().await)
        } else {
            None
        }
    }

    /// The resource's other target plans that add rows to the table of `target_plan`.
    pub fn siblings<'a>(
        &'a self,
        target_plan: &'a TargetPlan,
    ) -> impl Iterator<Item = &'a Arc<TargetPlan>> {
        self.0.sharing.iter().filter(|it| {
            it.table.name == target_plan.table.name && it.entry.index != target_plan.entry.index
        })
    }

    /// After a refusal: takes back the claims that this takeover made, except on the `written`
    /// tables.
    pub async fn withdraw_claims(&self, written: &BTreeSet<&TableName>) -> Result<()> {
        for stake in &self.0.stakes {
            stake
                .withdraw(&self.0.pool, &self.0.writer, written)
                .await?;
        }
        Ok(())
    }

    /// Applies `maxDeletePercent` before `going` of a table's `rows` are removed.
    pub fn check_shrink(&self, table: &TableName, rows: u64, going: u64) -> Result<()> {
        let most = self.0.max_delete_percent;
        if going > HANDFUL && going * 100 > rows * most {
            bail!(
                DeleteLimitExceeded,
                "{table} would lose {going} of its {rows} rows, more than maxDeletePercent ({most}), so nothing was removed; \
                 check the source, and raise maxDeletePercent if this is right"
            );
        }
        Ok(())
    }
}

/// [`Target::require_own_scope`] among the resource's `target_plans`, before any takeover.
pub async fn require_own_scope(
    pool: &Pool,
    target_plan: &TargetPlan,
    target_plans: &[Arc<TargetPlan>],
) -> Result<()> {
    for other in target_plans.iter().filter(|it| {
        it.table.name == target_plan.table.name && it.entry.index != target_plan.entry.index
    }) {
        let Some(scope) = other
            .write
            .scope
            .clone()
            .filter(|_| other.entry.mode != WriteMode::Update)
        else {
            continue;
        };
        if pool
            .has_rows(&target_plan.owned_rows(pool.sql()?, []).and([scope]))
            .await?
        {
            return Err(overlap(target_plan, other));
        }
    }
    Ok(())
}

fn of_worker(writer: &Writer, worker: usize) -> Writer {
    let mut writer = writer.clone();
    if worker > 0 {
        writer.name += &format!("#{worker}");
    }
    writer
}

/// Awaits `work`, and while it takes long, names the session that blocks it.
async fn watch_for_locks<T>(
    pool: &Pool,
    progress: &Progress,
    table: &TableName,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut warned = false;
    let watch = async {
        loop {
            tokio::time::sleep(PATIENCE).await;
            // Only a hint is at stake, so a failure here waits for `work` to tell its own story.
            let Ok(mut connection) = pool.connect().await else {
                return std::future::pending().await;
            };
            while let Ok(blocker) = connection.blocker(table).await {
                if let Some(session) = blocker {
                    warned = true;
                    let message = format!(
                        "a write to {table} is waiting for {session}; end that session's transaction"
                    );
                    progress.warn(Reason::TargetLocked, &table.to_string(), message);
                }
                tokio::time::sleep(PATIENCE).await;
            }
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = watch => never,
    };
    if warned && outcome.is_ok() {
        progress.clear_warning(Reason::TargetLocked, &table.to_string());
    }
    outcome
}
