//! The state of a run in a cluster.

use std::time::Duration;

use async_trait::async_trait;
use redoflow_core::{Result, bail};
use redoflow_crds::StoreKind;
use redoflow_crds::cluster::{StateObject, StateObjects};
use redoflow_engine::state::{Change, State, Store};
use tokio::sync::Mutex;

pub struct ClusterStore {
    objects: StateObjects,
    kind: StoreKind,
    /// The count of handovers when this pod's turn began.
    handovers: u64,
    /// False for a check or a comparison, which may only report.
    keeps_checkpoint: bool,
    /// Keeps the pod's own writes from conflicting with each other.
    writing: Mutex<()>,
}

impl ClusterStore {
    pub fn new(
        objects: StateObjects,
        kind: StoreKind,
        handovers: u64,
        keeps_checkpoint: bool,
    ) -> Self {
        ClusterStore {
            objects,
            kind,
            handovers,
            keeps_checkpoint,
            writing: Mutex::default(),
        }
    }

    pub async fn save(
        &self,
        change: impl Fn(&mut State) -> Result<()>,
    ) -> Result<(State, StateObject)> {
        let _alone = self.writing.lock().await;
        self.objects
            .update(self.kind, |state, _| {
                self.require_current(state).and_then(|()| change(state))
            })
            .await
    }

    fn require_current(&self, state: &State) -> Result<()> {
        if state.report.handovers != self.handovers {
            bail!(
                Interrupted,
                "the checkpoint was replaced while this pod held an earlier one"
            );
        }
        Ok(())
    }
}

#[async_trait]
impl Store for ClusterStore {
    async fn load(&self) -> Result<State> {
        let state = self.objects.get(self.kind).await?.state()?;
        self.require_current(&state).map(|()| state)
    }

    async fn update(&self, change: Change<'_>) -> Result<State> {
        if self.keeps_checkpoint {
            return Ok(self.save(change).await?.0);
        }
        let mut state = self.load().await?;
        change(&mut state).map(|()| state)
    }

    async fn await_slot_guard(&self) -> Result<()> {
        for _ in 0..40 {
            if self.load().await?.report.slot_guarded {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        bail!(
            StateUnavailable,
            "no slot is made until the operator has put its finalizer on the resource; check that it runs"
        )
    }
}
