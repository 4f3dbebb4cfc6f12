//! A CdcStream.
//!
//! ```text
//! follow: logs -> committed transactions ─> apply: decode -> net -> write -> note the position
//!                              marks ─────> snapshot: copy ranges as of the position
//! ```
//!
//! After a transient failure, or DDL that changes the plan, a new attempt starts from the saved position, exactly
//! as a new process would after a kill.

mod apply;
mod attempt;
mod check;
mod decode;
mod follow;
mod history;
mod logging;
mod positions;
mod route;
mod snapshot;
mod start;

use std::time::Duration;

pub use check::{check, privileges};
pub use positions::noted_position;
use redoflow_crds::CdcStreamSpec;

use crate::retry::Backoff;
use crate::{Context, Error, Reason, Result};
use attempt::Ending;

/// How long a stream that is told to stop may take to commit what it has.
const GRACE: Duration = Duration::from_secs(5);
/// A stream that is to end by itself gives up in about a minute.
const RETRIES: u32 = 8;

/// Returns when it is stopped, when it has caught up if that was asked for, or when a person must act.
pub async fn run(spec: &CdcStreamSpec, context: &Context) -> Result<()> {
    let overdue = async {
        context.stop.cancelled().await;
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        outcome = retrying(spec, context) => outcome,
        () = overdue => Ok(()),
    }
}

async fn retrying(spec: &CdcStreamSpec, context: &Context) -> Result<()> {
    let mut backoff = Backoff::new(context.options.until_caught_up.then_some(RETRIES));
    let (mut last, mut missed) = (None, None);
    loop {
        let missed_before = missed.take();
        match attempt::run(spec, context, last.take()).await {
            Ok(Ending::Done) => return Ok(()),
            Ok(ending) => last = Some(ending),
            // A drop can come between the plan and a read. What a new plan misses too is really wanted.
            Err(Error { reason: Reason::ColumnNotFound | Reason::TableNotFound, message, .. })
                if missed_before.as_ref() != Some(&message) =>
            {
                missed = Some(message)
            }
            Err(error) => match backoff.after(error, context).await {
                Err(error) if error.reason == Reason::Interrupted && context.stop.is_cancelled() => return Ok(()),
                outcome => outcome?,
            },
        }
    }
}

/// What to do where changes cannot be had from the redo.
fn way_out(context: &Context) -> String {
    let name = context.writer.rsplit('/').next().unwrap_or_default();
    format!(
        "copy the tables again with `redoflow trigger cdcstream/{name} --snapshot` (outside a cluster, `redoflow run --snapshot`)"
    )
}
