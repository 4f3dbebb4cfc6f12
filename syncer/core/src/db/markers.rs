//! Commit markers in a target that runs no SQL.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Writer;
use crate::Result;

/// What one resource has committed.
#[derive(Clone, Debug, Default)]
pub struct StoredMarkers {
    /// The highest under which any of its workers has taken over, or 0.
    pub epoch: i64,
    /// The last note of each part.
    pub notes: BTreeMap<String, String>,
}

/// Does for such a target what `redoflow_state` does in a database.
/// `resource` is a [`Writer::name`] without a worker.
#[async_trait]
pub trait MarkerStore: Send {
    /// For `check`: fails as a takeover would, and disturbs no writer.
    async fn rehearse(&mut self, resource: &str) -> Result<()>;

    /// It fences nobody, so they may change at once.
    async fn markers(&mut self, resource: &str) -> Result<StoredMarkers>;

    /// Fences the earlier writers in the place of `worker`, and those beyond `workers`. It gives
    /// the markers only once all that was committed with them has been delivered.
    async fn take_over(
        &mut self,
        writer: &Writer,
        worker: usize,
        workers: usize,
    ) -> Result<StoredMarkers>;

    /// Adds notes, by their parts, to the open transaction.
    async fn mark(&mut self, notes: Vec<(String, String)>) -> Result<()>;
}
