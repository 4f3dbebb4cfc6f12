//! `redoflow undo`.

use indicatif::HumanCount;
use redoflow_core::{Result, bail};
use redoflow_crds::state::undo::RunId;
use redoflow_crds::{Kind, Resource, SyncJobSpec};
use redoflow_engine::context::Options;
use redoflow_engine::undo::{self, KeptRun, Report, Request, TableReport};
use serde_json::json;

use super::local::{Access, Files, Local, stop_on_signal};
use crate::answer::{Answer, columns};

pub(super) const EXAMPLES: &str = "\
Examples:
  redoflow undo -f orders.yaml -f secrets.yaml
  redoflow undo -f orders.yaml -f secrets.yaml --list
  redoflow undo -f orders.yaml -f secrets.yaml --run 20260301-020000-417";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    /// Take back this run and all later ones [default: the last that has not been undone]
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Only list the runs that are kept
    #[arg(long, conflicts_with = "run")]
    list: bool,
}

/// The SyncJobs of a file run one after another, and so are undone in the opposite order.
pub(super) async fn undo(args: Args) -> Result<Answer> {
    let access = match args.list {
        true => Access::ReadOnly,
        false => Access::Write,
    };
    let options = Options::default();
    let mut locals = args.files.open(access, &options, &stop_on_signal())?;
    locals.retain(|local| local.resource.kind() == Kind::SyncJob);
    if locals.is_empty() {
        bail!(
            InvalidSpec,
            "only a SyncJob's runs can be undone, and the files have none"
        );
    }
    let mut answers = Vec::new();
    for local in locals.iter().rev() {
        let Resource::SyncJob(job) = &local.resource else {
            continue;
        };
        answers.push(match perform(local, &job.spec, &args).await {
            Ok(answer) => local.answer(answer, []),
            Err(error) => local.answer(Answer::default(), [error]),
        });
    }
    Ok(Answer::list(answers))
}

async fn perform(local: &Local, spec: &SyncJobSpec, args: &Args) -> Result<Answer> {
    if args.list {
        return Ok(list(local, &undo::kept_runs(spec, &local.context).await?));
    }
    let request = Request {
        from: args.run,
        ..Request::default()
    };
    let report = undo::run(spec, &local.context, &request).await?;
    Ok(answer(local, &report))
}

fn list(local: &Local, runs: &[KeptRun]) -> Answer {
    let line = |run: &KeptRun| {
        let expires = run.expires.strftime("%Y-%m-%d %H:%M UTC").to_string();
        let state = if run.is_undone { "undone" } else { "" };
        vec![run.id.to_string(), expires, state.to_owned()]
    };
    let heads = ["RUN", "KEPT UNTIL", ""].map(String::from).to_vec();
    let lines = Vec::from_iter([heads].into_iter().chain(runs.iter().map(line)));
    let text = match runs {
        [] => format!("The target keeps no run of {}.", local.title()),
        _ => columns(&lines, |_| false).join("\n"),
    };
    Answer::new(text, json!({"runs": runs}))
}

fn answer(local: &Local, report: &Report) -> Answer {
    let mut text = Vec::new();
    if !report.tables.is_empty() {
        text.push(summary(&report.tables).join("\n"));
    }
    text.extend(report.tables.iter().filter_map(details));
    text.push(format!("{}: {}.", local.title(), report.verdict()));
    let mut json = json!(report);
    json["left"] = json!(report.left());
    let answer = Answer {
        notes: report.notes.clone(),
        ..Answer::new(text.join("\n\n"), json)
    };
    answer.failed_if(report.left() > 0)
}

fn summary(tables: &[TableReport]) -> Vec<String> {
    let heads = ["TABLE", "RESTORED", "REMOVED", "LEFT"];
    let mut lines = vec![heads.map(String::from).to_vec()];
    for table in tables {
        let figures = [table.restored, table.removed, table.left];
        let figures = figures.map(|it| HumanCount(it).to_string());
        lines.push([table.name.clone()].into_iter().chain(figures).collect());
    }
    columns(&lines, |column| column > 0)
}

fn details(table: &TableReport) -> Option<String> {
    let samples = table.samples.iter();
    let samples = samples.map(|it| vec!["  left".into(), it.key.clone(), it.cause.clone()]);
    let mut lines = columns(&Vec::from_iter(samples), |_| false);
    let more = table.left - table.samples.len() as u64;
    if more > 0 {
        lines.push(format!("  and {} more", HumanCount(more)));
    }
    (!lines.is_empty()).then(|| format!("{}\n{}", table.name, lines.join("\n")))
}
