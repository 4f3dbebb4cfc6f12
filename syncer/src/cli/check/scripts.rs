//! `check --ddl` and `check --grants`: statements for a person to read, or to run.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::{Pool, Privilege};
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::Resource;
use redoflow_engine::plan::Plan;
use redoflow_engine::rights::Privileges;
use redoflow_engine::{job, stream};
use serde_json::json;

use super::{problems, product};
use crate::answer::Answer;
use crate::cli::local::Local;

async fn privileges(local: &Local, plan: &Plan) -> Result<Privileges> {
    match &local.resource {
        Resource::SyncJob(job) => job::privileges(&job.spec, plan).await,
        Resource::CdcStream(it) => stream::privileges(&it.spec, plan).await,
    }
}

fn script(local: &Local, pool: &Pool, statements: &[String]) -> String {
    let head = format!(
        "-- {}: on the {} ({})\n",
        local.title(),
        pool.role(),
        product(pool)
    );
    statements
        .iter()
        .fold(head, |script, it| script + it + ";\n")
}

/// Tables may share a statement, such as one that creates a type.
fn each_once(statements: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    Vec::from_iter(statements.into_iter().filter(|it| seen.insert(it.clone())))
}

pub(super) async fn ddl(local: &Local, plan: &Plan) -> Result<Answer> {
    let mut first_of_table = BTreeMap::new();
    let mut statements = Vec::new();
    for target_plan in plan.target_plans.iter().filter(|it| !it.ddl.is_empty()) {
        let name = &target_plan.table.name;
        // Each entry's DDL assumes the table as it is now, so a run plans again after the first.
        if *first_of_table.entry(name).or_insert(&target_plan.ddl) == &target_plan.ddl {
            statements.extend(target_plan.ddl.iter().map(ToString::to_string));
        } else {
            tracing::warn!(
                "{} may need more of {name}; run this script, and ask again",
                target_plan.entry.path()
            );
        }
    }
    statements.extend(plan.schema.statements_before().cloned());
    statements.extend(plan.schema.statements_after().cloned());
    statements.extend(privileges(local, plan).await?.target_ddl);
    statements.extend(plan.schema.statements_of_record(&plan.target)?);
    let statements = each_once(statements);
    let text = script(local, &plan.target, &statements);
    Ok(local.answer(
        Answer::new(text, json!({"ddl": statements})),
        problems(plan),
    ))
}

pub(super) async fn grants(local: &Local, plan: &Plan) -> Result<Answer> {
    let needs = privileges(local, plan).await?;
    let statements = |pool: &Pool, rights: BTreeSet<Privilege>| match pool.dialect().sql() {
        Some(dialect) => dialect.grants(&pool.server().user, &Vec::from_iter(rights)),
        None => Vec::new(),
    };
    let source = statements(&plan.source, needs.source);
    let logging = each_once(problems(plan).flat_map(|error| error.logging));
    let target = [needs.target_ddl, statements(&plan.target, needs.target)].concat();
    let on_source = script(local, &plan.source, &[&source[..], &logging].concat());
    let text = [on_source, script(local, &plan.target, &target)].join("\n");
    // The script is the fix for these, unless the server must restart too. Any other problem may
    // have kept a table out of it.
    let is_fixed = |error: &Error| {
        matches!(
            error.reason,
            Reason::PermissionDenied | Reason::LateCommitsUnknown
        ) || !error.logging.is_empty() && error.reason != Reason::ArchiveLogOff
    };
    let others = problems(plan).filter(|error| !is_fixed(error));
    let json = json!({"source": source, "logging": logging, "target": target});
    Ok(local.answer(Answer::new(text, json), others))
}
