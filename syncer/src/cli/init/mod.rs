//! `redoflow init`: drafts a manifest from the source's catalog, and mends the draft until `check`
//! has nothing left that a manifest could mend.

mod address;
mod choices;
mod draft;

use std::path::PathBuf;

use redoflow_core::db::{Pool, Product, Role};
use redoflow_core::{Error, Result};
use redoflow_crds::Kind;
use redoflow_engine::context::Options;
use redoflow_engine::plan::describe_matching;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use self::address::Address;
use self::draft::Draft;
use super::check::{group_errors, warnings};
use super::local::{Access, Files, Local};
use crate::answer::Answer;
use crate::manifest::{Input, Manifests};

pub(super) const EXAMPLES: &str = "\
Examples:
  redoflow init postgres://app@db/shop sqlite:shop.db > shop.yaml
  redoflow init oracle://erp:1521/ERP postgres://dwh/dwh --tables 'SALES.*' -f secrets.yaml";

/// Leaving a table out may bring up a problem of another.
const MOST_ROUNDS: usize = 5;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The URL of the database to read. A password in it is used, and left out of the draft
    source: String,
    /// The URL of the database to write
    target: String,
    /// The tables to take, as an entry's `source` has them; may be repeated
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    tables: Vec<String>,
    /// Draft a CdcStream, and not a SyncJob
    #[arg(long)]
    stream: bool,
    /// The resource's name
    #[arg(long, default_value = "copy")]
    name: String,
    /// The Secrets NAME-source and NAME-target, in place of passwords in the URLs
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub(super) async fn init(args: Args) -> Result<Answer> {
    // `check` shows these, for the draft as it is in the end.
    let (answer, _) = warnings::collect(draft(args)).await;
    answer
}

async fn draft(args: Args) -> Result<Answer> {
    let files = args.files.iter().map(|file| Input::read(file));
    let mut secrets = files.collect::<Result<Vec<_>>>()?;
    let source = Address::new(&args.source, Role::Source, &args.name, &mut secrets)?;
    let target = Address::new(&args.target, Role::Target, &args.name, &mut secrets)?;
    let kind = if args.stream {
        Kind::CdcStream
    } else {
        Kind::SyncJob
    };
    let mut draft = Draft::new(kind, args.name, source, target, args.tables);
    read_catalog(&mut draft, &secrets).await?;

    let mut plan = open(&draft, &secrets)?.check().await?;
    for _ in 0..MOST_ROUNDS {
        if !choices::avoid_problems(&mut draft, &plan) {
            break;
        }
        plan = open(&draft, &secrets)?.check().await?;
    }
    let problems: Vec<Error> = plan.problems.into_iter().map(|it| it.error).collect();
    let text = draft.text();
    let notes = draft.notes();
    let json = json!({"manifest": text, "notes": notes, "problems": problems});
    let answer = Answer {
        notes,
        ..Answer::new(text, json)
    };
    Ok(answer.with_errors(group_errors(&problems)))
}

async fn read_catalog(draft: &mut Draft, secrets: &[Input]) -> Result<()> {
    let context = open(draft, secrets)?.context;
    let (source, target) = Pool::open_both(&context.source, &context.target, 1).await?;
    let mut tables = Vec::new();
    for pattern in &draft.patterns {
        tables.push(describe_matching(&source, pattern).await?);
    }
    let of_target = target.dialect().sql().and_then(|sql| sql.schema());
    draft.copies_schema = source.dialect().schema().and(of_target).is_some();
    let has_schemas = Product::of(&context.target)? != Product::Sqlite;
    choices::name_tables(draft, &tables, &source.server().default_schema, has_schemas);
    choices::treat_tables(draft, &tables.concat(), source.dialect(), target.dialect());
    Ok(())
}

/// Reads the draft from its text, as `check` will.
fn open(draft: &Draft, secrets: &[Input]) -> Result<Local> {
    let own = Input {
        name: "the draft".into(),
        text: draft.text(),
    };
    let mut manifests = Manifests::secrets_of(secrets)?;
    manifests.resources = Manifests::parse([Ok(own)])?.resources;
    let stop = CancellationToken::new();
    let files = Files::new(Vec::new(), None);
    let mut opened = files.open_loaded(&manifests, Access::ReadOnly, &Options::default(), &stop)?;
    Ok(opened.remove(0))
}
