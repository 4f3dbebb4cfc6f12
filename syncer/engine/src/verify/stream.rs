//! Comparing beside a stream, which may run in another process or on another machine.

use std::time::Duration;

use redoflow_core::{Error, Result, error};
use redoflow_crds::CdcStream;
use tokio::time::Instant;

use crate::Context;
use crate::plan::Plan;
use crate::stream::marked_position;
use crate::write::LedgerReader;

const POLL: Duration = Duration::from_millis(250);
/// A stream that shows no sign of life for this long is taken for stopped.
const SILENCE: Duration = Duration::from_secs(3);

/// Gives the stream time to apply what the source has committed so far, for as long as it is
/// moving.
pub(super) async fn wait_until_current(
    plan: &Plan,
    ledger_reader: &LedgerReader,
    context: &Context,
    most: Duration,
) -> Result<()> {
    // A login that only compares may have no right to the log.
    let observation = async { plan.source.open_log().await?.observe().await };
    let now = observation.await.ok().map(|it| it.clock.scn);
    let began = Instant::now();
    let mut moved = Instant::now();
    let mut last = None;
    let silence = SILENCE + plan.target.dialect().capabilities().commit_interval;
    while began.elapsed() < most && moved.elapsed() < silence {
        let marked = marked_position(&ledger_reader.markers(&plan.target).await?)?
            .map(|position| position.scn);
        let scn = marked.max(
            context
                .store
                .load()
                .await?
                .checkpoint
                .stream
                .and_then(|stream| stream.scn()),
        );
        if now.is_some() && scn >= now {
            break;
        } else if scn != last {
            last = scn;
            moved = Instant::now();
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// A stream on this machine holds the state's lock. One elsewhere shows only in the target.
pub(super) async fn require_stopped(
    stream: &CdcStream,
    plan: &Plan,
    ledger_reader: &LedgerReader,
) -> Result<()> {
    let before = ledger_reader.markers(&plan.target).await?;
    let deadline = Instant::now() + SILENCE;
    while !before.is_empty() && Instant::now() < deadline {
        tokio::time::sleep(POLL).await;
        if ledger_reader.markers(&plan.target).await? != before {
            return Err(running(stream.metadata.name.as_deref().unwrap_or_default()));
        }
    }
    Ok(())
}

/// The refusal of a repair beside the stream `name`.
pub fn running(name: &str) -> Error {
    error!(
        RunsOverlapping,
        "the stream is running, and a repair would be a second writer; have it copy its tables again with \
         `redoflow trigger cdcstream/{name} --snapshot`, or stop it first"
    )
}
