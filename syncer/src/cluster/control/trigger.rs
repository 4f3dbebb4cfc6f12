//! `redoflow trigger`.

use kube::ResourceExt;
use redoflow_core::{Result, bail, error};
use redoflow_crds::cluster::{TRIGGER_ANNOTATION, Trigger};
use redoflow_crds::state::undo::RunId;
use redoflow_crds::status::{READY, RUNNING, STALLED, UNDONE, WOULD_SUCCEED};
use redoflow_crds::{Kind, Status, SyncJobSpec};
use serde::Deserialize;
use serde_json::json;

use super::target::{Patience, Target, TargetArgs};
use super::{Answer, done, new_token, show};

pub const EXAMPLES: &str = "Examples:
  redoflow trigger sj/orders --wait
  redoflow trigger sj/shop --table orders --dry-run --wait
  redoflow trigger sj/orders --undo --wait
  redoflow trigger sj/daily --at 2026-03-01
  redoflow trigger cdc/users --snapshot APP.USERS
  redoflow trigger cdc/users --verify --wait";

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Wait for the result, and exit with 1 unless it is a success
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    patience: Patience,
    /// SyncJob: read every row, whatever the watermarks say
    #[arg(long)]
    full: bool,
    /// SyncJob: the time from which variables count; without an offset it is in spec.timeZone
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// CdcStream: copy one source table again, or all
    #[arg(long, value_name = "TABLE", num_args = 0..=1)]
    snapshot: Option<Option<String>>,
    /// Compare source and target row by row, and write nothing
    #[arg(long)]
    verify: bool,
    /// SyncJob: say what a run would insert, update, delete and reject, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Run, preview or compare this target or source table alone
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// SyncJob: take back the last run, or all from this one on; its schedule then waits for `resume`
    #[arg(long, value_name = "ID", num_args = 0..=1, require_equals = true)]
    undo: Option<Option<RunId>>,
}

pub async fn run(args: Args) -> Result<Answer> {
    let kind = args.target.kind();
    let target = args.target.connect().await?;
    let (object, status) = target.get().await?;
    let zone = SyncJobSpec::deserialize(&object.data["spec"])
        .unwrap_or_default()
        .time_zone()
        .unwrap_or(jiff::tz::TimeZone::UTC);
    let at = args
        .at
        .map(|text| redoflow_engine::context::parse_at(&text, zone))
        .transpose()?;
    let trigger = Trigger {
        token: new_token(),
        full: args.full,
        at,
        verify: args.verify,
        dry_run: args.dry_run,
        table: args.table,
        snapshot: args.snapshot,
        undo: args.undo,
    };
    let text = trigger.to_string();
    if Trigger::parse(&text, kind).map_err(|cause| error!(InvalidSpec, "{cause}"))? != trigger {
        bail!(
            InvalidSpec,
            "a table's name in a trigger can neither hold ` --` nor end in a blank"
        );
    }

    let earlier = object
        .annotations()
        .get(TRIGGER_ANNOTATION)
        .filter(|&it| status.last_trigger.as_ref() != Some(it));
    if let Some(earlier) = earlier.filter(|it| Trigger::parse(it, kind).is_ok()) {
        bail!(
            RunsOverlapping,
            "the trigger `{earlier}` has yet to start, and this one would replace it; see `redoflow status {}`",
            target.id
        );
    }
    target
        .patch(json!({"metadata": {"annotations": {TRIGGER_ANNOTATION: text}}}))
        .await?;
    if !args.wait {
        return Ok(done(&target, "triggered"));
    }
    let outcome = async || {
        let (_, status) = target.get().await?;
        let is_ours = status.last_trigger.as_ref() == Some(&text);
        Ok(if is_ours {
            outcome(&target, &status)
        } else {
            None
        }
        .or_else(|| obstacle(&target, &status)))
    };
    target.wait_for("the result", args.patience, outcome).await
}

/// The result of the last trigger, once there is one.
fn outcome(target: &Target, status: &Status) -> Option<Answer> {
    let Some(job) = &status.last_trigger_job else {
        let settled = target.id.kind == Kind::CdcStream && (status.is(READY) || status.is(STALLED));
        return settled.then(|| readiness(target, status));
    };
    let undo = status.undo.as_ref();
    if let Some(undo) = undo.filter(|it| it.job == *job && it.result != RUNNING) {
        let text = format!("{}\n{}", show::undo(undo), readiness(target, status).text);
        return Some(Answer::new(text, json!(undo)).failed_if(undo.result != UNDONE));
    }
    let preview = status.preview.as_ref();
    if let Some(preview) = preview.filter(|it| it.job == *job && it.result != RUNNING) {
        let answer = Answer::new(show::preview(preview), json!(preview));
        return Some(answer.failed_if(preview.result != WOULD_SUCCEED));
    }
    let mut comparisons = status.verify.iter().chain(&status.table_verify);
    if let Some(verify) = comparisons.find(|it| it.job == *job && it.result != RUNNING) {
        return Some(
            Answer::new(show::comparison(verify), json!(verify))
                .failed_if(verify.result != "Equal"),
        );
    }
    let run = status
        .runs
        .iter()
        .find(|run| run.job == *job && run.result != RUNNING)?;
    let text = [Some(show::run(run)), run.message.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n");
    Some(Answer::new(text, json!(run)).failed_if(run.result != "Succeeded"))
}

/// What keeps a Job from ever starting, so that waiting for it is no use.
fn obstacle(target: &Target, status: &Status) -> Option<Answer> {
    use redoflow_core::Reason::*;
    let causes = [
        StateMissing,
        StateDamaged,
        NameConflict,
        ObjectRejected,
        QuotaExceeded,
        ImagePullFailed,
    ];
    let stalled = status.condition(STALLED)?;
    let is_blocked = status.missing_secret.is_some()
        || causes
            .iter()
            .any(|cause| cause.to_string() == stalled.reason);
    is_blocked.then(|| readiness(target, status))
}

fn readiness(target: &Target, status: &Status) -> Answer {
    let ready = status.condition(READY);
    let text = ready
        .map(|ready| format!("{} {}: {}", target.id, ready.reason, ready.message))
        .unwrap_or_default();
    Answer::new(text, json!(ready)).failed_if(!status.is(READY))
}
