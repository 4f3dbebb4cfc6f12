//! The commit markers of a target that keeps them itself. See
//! [`redoflow_core::db::MarkerStore`].

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::db::{Pool, StoredMarkers, Writer};

use super::SavedMarker;
use crate::context::Share;

/// Empty for any other target.
pub(super) async fn read(pool: &Pool, resource: &str) -> Result<StoredMarkers> {
    if !pool.dialect().capabilities().has_marker_store() {
        return Ok(StoredMarkers::default());
    }
    let mut connection = pool.get().await?;
    let stored = connection.marker_store()?.markers(resource).await?;
    connection.release();
    Ok(stored)
}

pub(super) async fn take_over(pool: &Pool, writer: &Writer, share: Share) -> Result<StoredMarkers> {
    let mut connection = pool.get().await?;
    let store = connection.marker_store()?;
    let stored = store.take_over(writer, share.index, share.workers).await?;
    connection.release();
    Ok(stored)
}

pub(super) fn by_part(stored: StoredMarkers) -> BTreeMap<String, SavedMarker> {
    let parse = |(part, note): (String, String)| (part, SavedMarker::of_note(&note));
    stored.notes.into_iter().map(parse).collect()
}
