//! `--table`: narrows a plan to one target table.
//!
//! The target table is the unit, since the entries that share one must be judged together: for
//! their keys' clashes, and for the rows that move between their scopes.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::db::TableName;
use redoflow_core::{Error, Result, bail, error, names};

use super::Plan;

pub(super) fn narrow(plan: &mut Plan, tables: &BTreeSet<TableName>) {
    let others = plan
        .target_plans
        .extract_if(.., |target_plan| !tables.contains(&target_plan.table.name));
    plan.passed_over.extend(others.map(|it| it.entry.index));
    let others = plan.problems.extract_if(.., |problem| {
        problem
            .target
            .as_ref()
            .is_none_or(|it| !tables.contains(it))
    });
    plan.passed_over.extend(others.map(|problem| problem.entry));
    Arc::get_mut(&mut plan.schema)
        .expect("it has just been designed")
        .narrow(tables);
}

/// The target table of that name, or else those that get the rows of such a source table.
pub(super) fn find(plan: &Plan, typed: &str) -> Result<BTreeSet<TableName>> {
    let planned = plan.target_plans.iter().map(|it| &it.table.name);
    let refused = plan.problems.iter().filter_map(|it| it.target.as_ref());
    let targets: BTreeSet<&TableName> = planned.chain(refused).collect();
    if let Some(target) = only_match(typed, &targets)? {
        return Ok(BTreeSet::from([target.clone()]));
    }
    let sources = plan.links.keys().map(|link| &link.source).collect();
    if let Some(source) = only_match(typed, &sources)? {
        let links = plan.links.keys().filter(|link| link.source == *source);
        return Ok(links.map(|link| link.target.clone()).collect());
    }
    let known = targets.union(&sources).map(|table| table.name.as_str());
    let hint = names::hint(names::split_schema(typed).1, known);
    let unknown = error!(
        InvalidSpec,
        "--table: the spec has no target or source table {typed}{hint}"
    );
    // One of these entries may be the one that was meant.
    let unpaired = plan.problems.iter().filter(|it| it.target.is_none());
    let causes = unpaired.map(|problem| problem.error.clone());
    Error::all([unknown].into_iter().chain(causes)).map(|()| BTreeSet::new())
}

fn only_match<'a>(typed: &str, tables: &BTreeSet<&'a TableName>) -> Result<Option<&'a TableName>> {
    let mut matches = Vec::from_iter(tables.iter().copied().filter(|it| it.is_named(typed)));
    let is_exact = |table: &&TableName| table.name == typed || table.to_string() == typed;
    if matches.iter().any(is_exact) {
        matches.retain(is_exact);
    }
    if let [one, other, ..] = &matches[..] {
        bail!(
            InvalidSpec,
            "--table: {typed} could be {one} or {other}; write one of those"
        );
    }
    Ok(matches.pop())
}

/// A run copies again the tables that its triggers change. No later run would know of the need.
pub(super) fn add_triggered(plan: &Plan, tables: &mut BTreeSet<TableName>) {
    let is_reached = |table: &TableName, tables: &BTreeSet<TableName>| {
        let mut causes = plan.target_plans.iter();
        !tables.contains(table)
            && causes.any(|it| tables.contains(&it.table.name) && it.triggered.may_change(table))
    };
    let all = || plan.target_plans.iter().map(|it| &it.table.name);
    while let Some(table) = all().find(|table| is_reached(table, tables)) {
        tables.insert(table.clone());
    }
}
