//! A copy of the state, whose changes are never saved.

use async_trait::async_trait;
use redoflow_core::Result;
use tokio::sync::Mutex;

use super::{Change, State, Store};

pub struct ScratchStore(Mutex<State>);

impl ScratchStore {
    pub async fn copy_of(store: &dyn Store) -> Result<ScratchStore> {
        Ok(ScratchStore(Mutex::new(store.load().await?)))
    }
}

#[async_trait]
impl Store for ScratchStore {
    async fn load(&self) -> Result<State> {
        Ok(self.0.lock().await.clone())
    }

    async fn update(&self, change: Change<'_>) -> Result<State> {
        let mut current = self.0.lock().await;
        let mut changed = current.clone();
        change(&mut changed)?;
        current.clone_from(&changed);
        Ok(changed)
    }
}
