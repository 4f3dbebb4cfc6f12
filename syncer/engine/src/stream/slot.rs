//! What a stream keeps in its source: a slot that holds the log, and a publication of its tables.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use redoflow_core::db::{Login, Pool, Settings, Table};
use redoflow_core::log::{Captured, ChangeSource, Slot, SlotRetention};
use redoflow_core::{Backoff, Reason, Result, bail, error, names};
use redoflow_crds::state::slot::SlotReport;
use redoflow_crds::state::stream::StreamCheckpoint;

use super::way_out;
use crate::Context;
use crate::state::State;

/// Leaves room in a slot's name for the prefix and the digest.
const LONGEST_RESOURCE_NAME: usize = 30;
/// The server takes a reader whose node was lost for alive until `wal_sender_timeout`, by default a
/// minute, has passed.
const WAIT_FOR_READER: Duration = Duration::from_secs(75);
const WAIT_FOR_SERVER: Duration = Duration::from_secs(15);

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

async fn open_log(source: &Settings) -> Result<Box<dyn ChangeSource>> {
    Pool::open(source).await?.open_log().await
}

/// Measures a stream's slot over a connection of its own, so also while the stream stands still.
#[derive(Default)]
pub struct SlotWatch {
    log: Option<Box<dyn ChangeSource>>,
    /// A digest of the login that was refused. It is not tried again, so that no account is locked.
    refused: Option<String>,
    /// The stream had a slot once, and its source is now of a kind that has none.
    is_needless: bool,
    has_named_no_limit: bool,
}

impl SlotWatch {
    pub const INTERVAL: Duration = Duration::from_secs(15);

    /// `None` if the source keeps no log for this stream. One that never has is not logged in to.
    pub async fn look(&mut self, context: &Context) -> Result<Option<SlotReport>> {
        let asked = tokio::time::timeout(Self::INTERVAL, self.ask(context)).await;
        let silence = || error!(ConnectionFailed, "the source does not answer");
        let Some(slot) = asked.unwrap_or_else(|_| Err(silence()))? else {
            return Ok(None);
        };
        if slot.safe_bytes.is_none() && !slot.is_lost && !self.has_named_no_limit {
            self.has_named_no_limit = true;
            tracing::warn!(
                "max_slot_wal_keep_size sets no limit, so the slot {} can fill the source's disk while the stream stands still",
                slot.name
            );
        }
        Ok(Some(SlotReport {
            name: slot.name,
            retained_bytes: slot.retained_bytes,
            safe_bytes: slot.safe_bytes,
            is_lost: slot.is_lost,
        }))
    }

    /// A connection that has failed, or whose answer was not awaited, is not used again.
    async fn ask(&mut self, context: &Context) -> Result<Option<SlotRetention>> {
        let log = match self.log.take() {
            Some(log) => log,
            None if self.is_needless => return Ok(None),
            None if context.store.load().await?.checkpoint.log_reader.is_empty() => {
                return Ok(None);
            }
            None => self.log_in(context).await?,
        };
        let Some(slot) = log.slot() else {
            self.is_needless = true;
            return Ok(None);
        };
        let retention = slot.retention().await?;
        self.log = Some(log);
        Ok(retention)
    }

    async fn log_in(&mut self, context: &Context) -> Result<Box<dyn ChangeSource>> {
        let source = source_settings(context).await?;
        let Login { user, password } = source.login(Some(""))?;
        let login = Some(names::digest([source.url()?, user, password]));
        if self.refused == login {
            bail!(AuthenticationFailed, "the source has refused this login");
        }
        open_log(&source).await.inspect_err(|error| {
            if error.reason == Reason::AuthenticationFailed {
                self.refused = login;
            }
        })
    }
}

/// [`Slot::release`], for the slot that `source` names. It waits for a reader to leave.
pub async fn release_slot(source: &Settings) -> Result<Vec<String>> {
    let began = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
    loop {
        let release = async {
            match open_log(source).await?.slot() {
                Some(slot) => slot.release().await,
                None => Ok(Vec::new()),
            }
        };
        let error = match release.await {
            Ok(dropped) => return Ok(dropped),
            Err(error) => error,
        };
        let patience = match error.reason {
            Reason::DatabaseBusy => WAIT_FOR_READER,
            reason if reason.is_transient() => WAIT_FOR_SERVER,
            _ => return Err(error),
        };
        let pause = backoff.next_pause();
        if began.elapsed() + pause > patience {
            return Err(error);
        }
        tracing::warn!(reason = %error.reason, "{error}; trying again in {pause:?}");
        tokio::time::sleep(pause).await;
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
    context.store.await_slot_guard().await?;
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
