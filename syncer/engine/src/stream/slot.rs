//! What a stream keeps in its source: a slot that holds the log, and a publication of its tables.

use std::collections::BTreeSet;

use redoflow_core::db::{Pool, Settings, Table};
use redoflow_core::log::{Captured, ChangeSource, Slot, SlotRetention};
use redoflow_core::{Result, bail, names};
use redoflow_crds::state::stream::StreamCheckpoint;

use super::way_out;
use crate::Context;
use crate::state::State;

/// Leaves room in a slot's name for the prefix and the digest.
const LONGEST_RESOURCE_NAME: usize = 30;

/// The context's source, with the name under which the stream reads its log.
///
/// Until that name is saved it rests only on the manifest, so that a stream which has lost its
/// state takes its slot back, and leaves none behind.
pub async fn source_settings(context: &Context) -> Result<Settings> {
    let mut name = context.store.load().await?.checkpoint.log_reader;
    if name.is_empty() {
        let resource = context.writer.rsplit('/').next().unwrap_or_default();
        let readable: String = resource
            .replace(
                |c: char| !c.is_ascii_lowercase() && !c.is_ascii_digit(),
                "_",
            )
            .chars()
            .take(LONGEST_RESOURCE_NAME)
            .collect();
        let digest = names::digest([
            &context.writer,
            &context.source.url()?,
            &context.target.url()?,
        ]);
        name = format!("redoflow_{readable}_{digest}");
    }
    Ok(Settings {
        log_reader: Some(name),
        ..context.source.clone()
    })
}

async fn open_log(context: &Context) -> Result<Box<dyn ChangeSource>> {
    let settings = source_settings(context).await?;
    Pool::open(&settings).await?.open_log().await
}

/// `None` if the source keeps no log for this stream.
pub async fn slot_retention(context: &Context) -> Result<Option<SlotRetention>> {
    match open_log(context).await?.slot() {
        Some(slot) => slot.retention().await,
        None => Ok(None),
    }
}

/// See [`Slot::release`].
pub async fn release_slot(context: &Context) -> Result<Vec<String>> {
    match open_log(context).await?.slot() {
        Some(slot) => slot.release().await,
        None => Ok(Vec::new()),
    }
}

/// Saves the slot's name before anything is made under it.
pub(super) async fn publish(slot: &dyn Slot, tables: &[&Table], context: &Context) -> Result<()> {
    let saved = context.store.load().await?.checkpoint;
    let begins_in_the_past = saved.stream.is_some_and(|it| it.start_after.is_some());
    if begins_in_the_past
        && context.options.snapshot.is_none()
        && let Some(table) = slot.unpublished(tables).await?.first()
    {
        bail!(
            RedoMissing,
            "{table} is not published yet, so the log lacks its changes since the position that was set; {}",
            way_out(context)
        );
    }
    if saved.log_reader.is_empty() {
        let name = source_settings(context).await?.log_reader;
        let save = |state: &mut State| {
            state.checkpoint.log_reader = name.clone().unwrap_or_default();
            Ok(())
        };
        context.store.update(&save).await?;
    }
    slot.publish(tables).await
}

/// Tables that wait stay published, since they are to catch up.
pub(super) async fn unpublish_others(
    slot: &dyn Slot,
    captured: &[Captured],
    checkpoint: &StreamCheckpoint,
) -> Result<()> {
    let mut ids = BTreeSet::new();
    for table in captured {
        ids.extend(&table.object_ids);
    }
    for table in checkpoint.tables.values() {
        ids.extend(table.source_id.parse::<u64>());
        ids.extend(&table.object_ids);
    }
    slot.publish_only(&ids).await
}
