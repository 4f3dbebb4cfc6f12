//! `redoflow run`.

use std::time::{Duration, Instant};

use futures::future::join_all;
use indicatif::HumanCount;
use redoflow_core::db::Counts;
use redoflow_core::{Error, Result, error};
use redoflow_crds::{Kind, Resource};
use redoflow_engine::context::{Options, SnapshotRequest};
use redoflow_engine::progress::Figures;
use redoflow_engine::stream::SlotWatch;
use redoflow_engine::{Context, job, stream};
use serde_json::json;

use super::local::{Access, Files, Local, stop_on_signal};
use super::{preview, terminal};
use crate::answer::Answer;
use crate::answer::columns;

pub(super) const EXAMPLES: &str = "\
Examples:
  redoflow run -f orders.yaml -f secrets.yaml
  redoflow run -f shop.yaml --table orders --dry-run
  redoflow run -f daily.yaml --at 2026-03-01T02:00:00Z
  redoflow run -f stream.yaml --until-caught-up";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    /// End a CdcStream once it has applied all that was committed when it started
    #[arg(long)]
    until_caught_up: bool,
    /// Have a CdcStream copy its tables, or this one, again
    #[arg(long, value_name = "TABLE")]
    snapshot: Option<Option<String>>,
    /// Read all rows of a SyncJob, whatever its watermarks say
    #[arg(long)]
    full: bool,
    /// Say what a SyncJob's run would insert, update, delete and reject, and write nothing
    #[arg(long, conflicts_with_all = ["snapshot", "until_caught_up"])]
    dry_run: bool,
    /// Run this target or source table of a SyncJob alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["snapshot", "until_caught_up"])]
    table: Option<String>,
}

/// SyncJobs run one after another, and streams beside them.
pub(super) async fn run(args: Args) -> Result<Answer> {
    let snapshot = args.snapshot.map(|table| SnapshotRequest {
        token: jiff::Timestamp::now().to_string(),
        table,
    });
    let options = Options {
        full: args.full,
        until_caught_up: args.until_caught_up,
        snapshot,
        table: args.table,
        ..Options::default()
    };
    if args.dry_run {
        let resources = args
            .files
            .open(Access::ReadOnly, &options, &stop_on_signal())?;
        return Ok(preview::preview_all(&resources).await);
    }
    let resources = args
        .files
        .open(Access::Write, &options, &stop_on_signal())?;
    let jobs_turn = tokio::sync::Mutex::new(());
    let runs = resources.iter().map(|local| async {
        let _turn = if local.resource.kind() == Kind::SyncJob {
            Some(jobs_turn.lock().await)
        } else {
            None
        };
        run_one(local).await
    });
    Ok(Answer::list(join_all(runs).await))
}

async fn run_one(local: &Local) -> Answer {
    let began = Instant::now();
    let context = &local.context;
    let work = async {
        match &local.resource {
            Resource::SyncJob(job) => job::run(&job.spec, context).await,
            Resource::CdcStream(_) if context.options.table.is_some() => Err(error!(
                InvalidSpec,
                "--table: a stream's tables go on together; --snapshot TABLE copies one again"
            )),
            Resource::CdcStream(it) => tokio::select! {
                outcome = stream::run(&it.spec, context) => outcome,
                never = warn_of_slot(context) => never,
            },
        }
    };
    let outcome = terminal::show_progress(&context.progress, work).await;
    let figures = context.progress.figures().clone();
    let took = began.elapsed();
    let place = figures
        .stream
        .as_ref()
        .and_then(|stream| stream.place.as_ref());
    let stalled = figures
        .stream
        .as_ref()
        .and_then(|stream| stream.stalled.clone())
        .unwrap_or_default();
    let tables = figures.labelled_tables();
    let mut json =
        json!({"seconds": took.as_secs_f64(), "rows": figures.total(), "tables": tables});
    let mut text = summary(&figures);
    text.push(format!(
        "{} {}",
        local.title(),
        verdict(outcome.is_ok(), stalled.len(), figures.total(), took)
    ));
    if !stalled.is_empty() {
        let describe = |(table, error): &(String, Error)| json!({"table": figures.label(table), "reason": error.reason, "message": error.message});
        json["stalledTables"] = stalled.iter().map(describe).collect();
    }
    if let Some(place) = place {
        json[place.notation.name()] = json!(place.text);
        let but = if figures
            .stream
            .as_ref()
            .is_some_and(|stream| stream.snapshotting)
        {
            ", except in the tables whose copy is not done"
        } else if stalled.is_empty() {
            ""
        } else {
            ", except in the tables that wait"
        };
        text.push(format!("Everything up to {place} is in the target{but}."));
    }
    let aside = context.target.url().is_ok_and(|url| url == "jsonl:-");
    local.answer(
        Answer {
            aside,
            ..Answer::new(text.join("\n"), json)
        },
        outcome
            .err()
            .into_iter()
            .chain(stream::stalled_summary(&stalled, usize::MAX)),
    )
}

/// Never returns. A stream ends when its login is refused, and this with it.
async fn warn_of_slot(context: &Context) -> Result<()> {
    let mut watch = SlotWatch::default();
    let mut standing = None;
    loop {
        tokio::time::sleep(SlotWatch::INTERVAL).await;
        let Ok(slot) = watch.look(context).await else {
            continue;
        };
        let warning = slot.and_then(|slot| slot.warning());
        let reason = warning.as_ref().map(|warning| warning.reason);
        if let Some(over) =
            std::mem::replace(&mut standing, reason).filter(|it| Some(*it) != reason)
        {
            context.progress.clear_warning(over, "slot");
        }
        if let Some(warning) = warning {
            context
                .progress
                .warn(warning.reason, "slot", warning.message);
        }
    }
}

fn verdict(succeeded: bool, stalled: usize, total: Counts, took: Duration) -> String {
    let seconds = took.as_secs_f64();
    let rate = HumanCount((total.read as f64 / took.as_secs_f64()) as u64);
    match succeeded {
        true if stalled > 0 => format!(
            "left tables behind: {} rows read in {seconds:.1}s.",
            HumanCount(total.read)
        ),
        true => format!(
            "succeeded: {} rows read in {seconds:.1}s ({rate}/s).",
            HumanCount(total.read)
        ),
        false => format!("failed after {seconds:.1}s."),
    }
}

/// A line for each table, without the columns that would be empty.
fn summary(figures: &Figures) -> Vec<String> {
    type Figure = fn(Counts) -> u64;
    const FIGURES: [(&str, Figure); 7] = [
        ("READ", |counts| counts.read),
        ("WRITTEN", |counts| counts.written),
        ("INSERTED", |counts| counts.inserted),
        ("UPDATED", |counts| counts.updated),
        ("UNCHANGED", |counts| counts.unchanged),
        ("DELETED", |counts| counts.deleted),
        ("REJECTED", |counts| counts.rejected),
    ];
    if figures.tables.is_empty() {
        return Vec::new();
    }
    let total = figures.total();
    let shown: Vec<_> = FIGURES
        .iter()
        .enumerate()
        .filter(|(place, (_, figure))| *place < 2 || figure(total) > 0)
        .map(|(_, it)| it)
        .collect();
    let has_watermarks = figures
        .tables
        .values()
        .any(|table| table.watermark.is_some());
    let heads = ["TABLE"]
        .into_iter()
        .chain(shown.iter().map(|(head, _)| *head))
        .chain(has_watermarks.then_some("WATERMARK"));
    let mut lines = vec![heads.map(String::from).collect()];
    for (name, table) in figures.labelled_tables() {
        let numbers = shown
            .iter()
            .map(|(_, figure)| HumanCount(figure(table.counts)).to_string());
        let watermark = has_watermarks.then(|| table.watermark.clone().unwrap_or_default());
        lines.push([name].into_iter().chain(numbers).chain(watermark).collect());
    }
    columns(&lines, |column| (1..=shown.len()).contains(&column))
}
