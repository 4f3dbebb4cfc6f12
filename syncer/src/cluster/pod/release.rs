//! Drops the slot of a stream that is being deleted.
//!
//! The stream's other objects may be gone already, so this pod is told all that it needs, and has
//! no access to the cluster.

use redoflow_core::db::{Role, Settings};
use redoflow_core::{Result, error};
use redoflow_engine::stream::release_slot;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args, Clone, Debug)]
#[group(id = "release")]
pub struct Args {
    /// The checkpoint's `logReader`
    #[arg(long, required_if_eq("task", "release"))]
    log_reader: Option<String>,
    /// `spec.source`, as JSON
    #[arg(long, required_if_eq("task", "release"))]
    source: Option<String>,
}

pub async fn run(args: Args, stop: &CancellationToken) -> Result<()> {
    let endpoint = serde_json::from_str(&args.source.unwrap_or_default())
        .map_err(|cause| error!(InvalidSpec, "--source: {cause}"))?;
    let source = Settings {
        log_reader: args.log_reader,
        ..super::settings(Role::Source, &endpoint)
    };
    super::work::refuse_file(&source)?;
    let released = stop.run_until_cancelled(release_slot(&source)).await;
    for name in released.unwrap_or_else(|| Err(error!(Interrupted, "stopped")))? {
        tracing::info!("dropped {name}");
    }
    Ok(())
}
