//! A target that is looked at as a writer would, and not taken over.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::db::Writer;
use redoflow_crds::{Common, WriteMode};
use tokio::sync::Mutex;

use super::{
    Claimant, Guards, LedgerReader, Lookout, Outcomes, Rejects, Rivals, Shared, Takeover, Target,
};
use crate::Context;
use crate::plan::Plan;

impl Target {
    /// What [`Target::take_over`] would find. It fences nobody, claims nothing and creates no
    /// table, and its sessions refuse to begin a transaction.
    pub async fn observe(plan: &Plan, spec: &Common, context: &Context) -> Result<Takeover> {
        let pool = plan.target.clone();
        // The state comes first, so a run that is under way leaves the target ahead of it, as a
        // killed one would.
        let mut checkpoint = context.store.load().await?.checkpoint;
        checkpoint.epoch = jiff::Timestamp::now()
            .as_millisecond()
            .max(checkpoint.epoch + 1);
        let markers = LedgerReader::open(&pool, context)
            .await?
            .markers(&pool)
            .await?;
        let has_markers = pool.dialect().capabilities().keeps_markers();
        let claimant = Claimant::of(plan, context).await?;
        let rivals = Rivals::of(&claimant, &pool).await?;
        for target_plan in &plan.target_plans {
            rivals.admit(target_plan)?;
        }
        let sharing = plan.target_plans.iter();
        let sharing = sharing.filter(|it| it.shared && it.entry.mode != WriteMode::Update);
        let shared = Shared {
            is_observed: true,
            writer: Writer {
                name: context.writer.clone(),
                epoch: checkpoint.epoch,
                slot: 0,
                idempotency_key: None,
                spool: context.spool.clone(),
            },
            worker: context.options.share.index,
            ledger: None,
            lineage: checkpoint.lineage.clone(),
            stakes: Vec::new(),
            rivals,
            lookout: Lookout::new(claimant),
            sharing: sharing.cloned().collect(),
            replacing: Mutex::default(),
            guards: Guards::of(plan, context),
            outcomes: Outcomes::default(),
            rejects: Rejects::find(plan, spec, &context.writer).await?,
            batch_rows: spec.batch_size().unwrap_or(usize::MAX),
            journal: None,
            max_delete_percent: spec.max_delete_percent(),
            progress: context.progress.clone(),
            pool,
        };
        Ok(Takeover {
            target: Target(Arc::new(shared)),
            checkpoint,
            markers: has_markers.then_some(markers),
            last_append: None,
        })
    }
}
