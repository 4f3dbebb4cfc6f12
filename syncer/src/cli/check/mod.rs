//! `redoflow check`.

mod details;
mod grouping;
mod scripts;
mod summary;
pub(super) mod warnings;

use clap::ArgGroup;
use redoflow_core::db::Pool;
use redoflow_core::{Error, Result};
use redoflow_engine::context::Options;
use redoflow_engine::plan::{Plan, unheeded_types};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::details::TablePlan;
pub(super) use self::grouping::group_errors;
use super::local::{Access, Files, Local};
use crate::answer::{Answer, Format};
use crate::cluster::control::{self, TargetArgs};

pub(super) const EXAMPLES: &str = "\
Examples:
  redoflow check -f orders.yaml -f secrets.yaml
  redoflow check -f orders.yaml -f secrets.yaml --grants
  redoflow check sj/orders -n erp --verbose";

#[derive(clap::Args)]
#[command(
    mut_arg("files", |files| files.required(false)),
    mut_arg("resource", |resource| resource.required(false)),
    mut_group("TargetArgs", |group| group.conflicts_with_all(["files", "state", "spool", "at"])),
    group(ArgGroup::new("subject").args(["files", "resource"]).required(true)),
)]
pub(super) struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    in_cluster: Option<TargetArgs>,
    /// Print the whole plan, and each problem by itself
    #[arg(short, long)]
    verbose: bool,
    /// Print the statements with which a run would create and alter the target's tables
    #[arg(long, conflicts_with = "grants")]
    ddl: bool,
    /// Print the least grants and the logging that the resource needs, as a script for the DBA
    #[arg(long)]
    grants: bool,
}

/// What is asked of a check, wherever it runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Question {
    subject: Subject,
    is_verbose: bool,
    format: Format,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Subject {
    Plan,
    Ddl,
    Grants,
}

pub(super) async fn check(args: Args, format: Format) -> Result<Answer> {
    let subject = match (args.ddl, args.grants) {
        (true, _) => Subject::Ddl,
        (_, true) => Subject::Grants,
        _ => Subject::Plan,
    };
    let question = Question {
        subject,
        is_verbose: args.verbose,
        format,
    };
    if let Some(target) = args.in_cluster {
        return control::check(target, question).await;
    }
    let stop = CancellationToken::new();
    let mut answers = Vec::new();
    for local in args
        .files
        .open(Access::ReadOnly, &Options::default(), &stop)?
    {
        answers.push(question.answer(&local).await);
    }
    Ok(Answer::list(answers))
}

impl Question {
    pub async fn answer(self, local: &Local) -> Answer {
        let work = async {
            let found = self.look(local).await;
            found.unwrap_or_else(|error| local.answer(Answer::default(), [error]))
        };
        if self.format == Format::Json {
            return work.await;
        }
        let (mut answer, warnings) = warnings::collect(work).await;
        answer.warnings = warnings;
        if !self.is_verbose {
            answer.warnings = grouping::group_warnings(&answer.warnings);
            answer.errors = grouping::group_errors(&answer.errors);
        }
        answer
    }

    async fn look(self, local: &Local) -> Result<Answer> {
        let plan = local.check().await?;
        for sentence in unheeded_types(&plan, &local.resource.common().type_mappings) {
            tracing::warn!("{sentence}");
        }
        match self.subject {
            Subject::Plan => self.show_plan(local, &plan),
            Subject::Ddl => scripts::ddl(local, &plan).await,
            Subject::Grants => scripts::grants(local, &plan).await,
        }
    }

    fn show_plan(self, local: &Local, plan: &Plan) -> Result<Answer> {
        let tables = TablePlan::all(plan)?;
        let mut paragraphs = match self.is_verbose {
            true => tables.iter().map(TablePlan::text).collect(),
            false => Vec::from_iter(summary::of(plan)),
        };
        paragraphs.push(verdict(local, plan, tables.len()));
        let json = json!({"tables": tables, "problems": Vec::from_iter(problems(plan))});
        let answer = Answer {
            headings: tables.iter().map(TablePlan::heading).collect(),
            ..Answer::new(paragraphs.join("\n\n"), json)
        };
        Ok(local.answer(answer, problems(plan)))
    }
}

fn problems(plan: &Plan) -> impl Iterator<Item = Error> {
    plan.problems.iter().map(|problem| problem.error.clone())
}

fn product(pool: &Pool) -> &str {
    pool.dialect().capabilities().name
}

fn verdict(local: &Local, plan: &Plan, tables: usize) -> String {
    let counted = |count: usize, noun: &str| match count {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    };
    format!(
        "{}, {} to {}: {} planned, {}.",
        local.title(),
        product(&plan.source),
        product(&plan.target),
        counted(tables, "table"),
        counted(plan.problems.len(), "problem"),
    )
}
