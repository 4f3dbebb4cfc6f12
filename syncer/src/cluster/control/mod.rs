//! The commands that act on a resource in a cluster. Each does only what plain kubectl can: it sets
//! a field or an annotation and reads the status, or for `check` starts a Job and reads its log.

mod check;
mod checkpoint;
mod show;
mod target;
mod trigger;

use redoflow_core::Result;
use redoflow_crds::cluster::RESUME_ANNOTATION;
use serde_json::json;

pub use self::check::check;
pub use self::checkpoint::LocalReset;
use self::target::Target;
pub use self::target::TargetArgs;
use crate::answer::Answer;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Show whether a resource in a cluster works, how fresh it is, and its recent runs
    #[command(
        after_help = "Exits with 1 unless it is Ready.\n\nExample:\n  redoflow status sj/orders -n erp"
    )]
    Status(TargetArgs),
    /// Start a run, an undo, a snapshot or a comparison now, or have a stalled stream try again
    #[command(after_help = trigger::EXAMPLES)]
    Trigger(trigger::Args),
    /// Stop a stream, or keep a SyncJob from starting runs
    #[command(after_help = "Example:\n  redoflow suspend cdc/users")]
    Suspend(TargetArgs),
    /// End a suspension, or the wait that follows an undo
    #[command(after_help = "Example:\n  redoflow resume cdc/users")]
    Resume(TargetArgs),
    /// Read or change the saved position
    #[command(subcommand, after_help = checkpoint::EXAMPLES)]
    Checkpoint(checkpoint::Command),
}

impl Command {
    /// `checkpoint reset -f`, which needs no cluster.
    pub fn local_reset(&self) -> Option<&LocalReset> {
        match self {
            Command::Checkpoint(checkpoint::Command::Reset { local, .. }) => {
                Some(local).filter(|local| !local.files.is_empty())
            }
            _ => None,
        }
    }
}

fn done(target: &Target, result: &str) -> Answer {
    Answer::new(
        format!("{} {result}", target.id),
        json!({"resource": target.id.to_string(), "result": result}),
    )
}

pub async fn run(command: Command) -> Result<Answer> {
    match command {
        Command::Status(args) => show::status(&args.connect().await?).await,
        Command::Trigger(args) => trigger::run(args).await,
        Command::Suspend(args) => suspend(args).await,
        Command::Resume(args) => resume(args).await,
        Command::Checkpoint(command) => checkpoint::run(command).await,
    }
}

async fn suspend(args: TargetArgs) -> Result<Answer> {
    let target = args.connect().await?;
    target.patch(json!({"spec": {"suspend": true}})).await?;
    Ok(done(&target, "suspended"))
}

async fn resume(args: TargetArgs) -> Result<Answer> {
    let target = args.connect().await?;
    let mut patch = json!({"spec": {"suspend": null}});
    if target.get().await?.1.undo.is_some() {
        patch["metadata"] = json!({"annotations": {RESUME_ANNOTATION: new_token()}});
    }
    target.patch(patch).await?;
    Ok(done(&target, "resumed"))
}

/// A value for an annotation that differs from every earlier one.
fn new_token() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
