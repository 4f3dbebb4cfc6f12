//! Where the saved state is kept.

mod file;
mod scratch;

use async_trait::async_trait;
pub use file::FileStore;
use redoflow_core::Result;
pub use redoflow_crds::state::{Checkpoint, State, StateError};
pub(crate) use scratch::ScratchStore;

/// Changes the state. It may run again on a fresher copy, if another worker saved first.
pub type Change<'a> = &'a (dyn Fn(&mut State) -> Result<()> + Send + Sync);

#[async_trait]
pub trait Store: Send + Sync {
    async fn load(&self) -> Result<State>;

    /// Reads, changes and durably saves the state as one step, and returns what it saved.
    async fn update(&self, change: Change<'_>) -> Result<State>;

    /// Returns once whoever has to drop a slot under the saved `log_reader` knows of it.
    async fn await_slot_guard(&self) -> Result<()> {
        Ok(())
    }
}
