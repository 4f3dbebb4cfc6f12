//! Reads the source's tables as of the stream's position.

use std::collections::BTreeMap;
use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::db::{Scan, Snapshot, SqlPool};

use crate::copy::{Overlay, read_batches};

pub struct View {
    /// It may have only connections that each hold a snapshot.
    pub(super) source: SqlPool,
    pub(super) snapshot: Option<Snapshot>,
    /// By the name of their route.
    pub(super) overlays: BTreeMap<String, Arc<Overlay>>,
}

impl View {
    /// Gives the rows of `scan`, and may give other rows of the route too.
    pub async fn read(
        &self,
        route: &str,
        scan: Scan,
        mut take: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let scan = scan.at(self.snapshot.clone());
        let Some(overlay) = self.overlays.get(route) else {
            return read_batches(&self.source, &scan, take).await;
        };
        take(overlay.rows())?;
        read_batches(&self.source, &scan, |rows| take(overlay.untouched(&rows))).await
    }
}
