//! Finds, without writing, all that would stop a stream.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::{LetterCase, Privilege, Table, TableName};
use redoflow_core::log::{ChangeSource, Layout, LogDialect, Notation};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::state::stream::TableCheckpoint;
use redoflow_crds::{CdcStreamSpec, StartFrom, WriteMode};

use super::logging::{refuse_generated_values, require_old_values};
use super::start::require_a_start;
use super::{route, source_settings};
use crate::Context;
use crate::plan::{Entry, Filled, Plan, Planner, Problem};
use crate::rights::{Privileges, try_rights};
use crate::write::ClaimedOwnership;

pub(super) struct Inspection {
    /// A source table's problem is there once for each of its mappings.
    pub plan: Plan,
    /// What keeps every table from being mined.
    pub database: Vec<Error>,
}

/// The plan, with every problem in it.
pub async fn check(spec: &CdcStreamSpec, context: &Context) -> Result<Plan> {
    let planner = open_planner(spec, context).await?;
    let log = planner.source.open_log().await?;
    let Inspection {
        mut plan,
        mut database,
    } = inspect(spec, &planner, &*log).await?;
    if database.is_empty() {
        match require_a_start(spec, context, &plan, &*log).await {
            Err(error) if error.reason.is_transient() => return Err(error),
            outcome => database.extend(outcome.err()),
        }
    }
    plan.problems
        .extend(database.into_iter().map(|error| Problem {
            entry: 0,
            target: None,
            error,
        }));
    let mut seen = BTreeSet::new();
    plan.problems
        .retain(|problem| seen.insert(problem.error.message.clone()));
    for target_plan in plan.target_plans.clone() {
        let errors = plan
            .probe(&target_plan)
            .await
            .into_iter()
            .map(|error| error.at(target_plan.entry.path()));
        plan.problems.extend(errors.map(|error| Problem {
            entry: target_plan.entry.index,
            target: Some(target_plan.table.name.clone()),
            error,
        }));
    }
    try_rights(&mut plan, &spec.common, &context.writer).await?;
    plan.notes.log();
    Ok(plan)
}

pub async fn privileges(spec: &CdcStreamSpec, plan: &Plan) -> Result<Privileges> {
    let mut needs = Privileges::of(plan, &spec.common).await?;
    needs.source.extend(
        source_tables(plan)
            .into_keys()
            .map(Privilege::Capture)
            .chain([Privilege::ReadLog]),
    );
    let given = spec.common.source.postgres.as_ref();
    let is_published = given.is_some_and(|given| given.publication.is_some());
    if plan.source.log_dialect()?.notation() == Notation::Lsn && !is_published {
        needs.source.insert(Privilege::Publish);
        needs
            .source
            .extend(source_tables(plan).into_keys().map(Privilege::PublishTable));
    }
    Ok(needs)
}

pub(super) async fn open_planner<'a>(
    spec: &'a CdcStreamSpec,
    context: &Context,
) -> Result<Planner<'a>> {
    let context = &Context {
        source: source_settings(context).await?,
        ..context.clone()
    };
    let mut planner = Planner::open(&spec.common, Vec::new(), context)
        .await?
        .for_writer(ClaimedOwnership(context.clone()));
    planner.entries = Entry::of_stream(spec, planner.target.dialect().capabilities().delivery);
    let saved = context
        .store
        .load()
        .await?
        .checkpoint
        .stream
        .unwrap_or_default();
    for (mapping, table) in saved.tables {
        planner
            .filled
            .insert(mapping.clone(), filled_by(&table, &planner));
        planner
            .stored_columns
            .insert(mapping.clone(), Layout(table.layout));
        planner.layouts.insert(mapping, table.columns);
    }
    Ok(planner)
}

/// A checkpoint from 0.1.0 names only the source's columns.
fn filled_by(table: &TableCheckpoint, planner: &Planner<'_>) -> Filled {
    if !table.filled.is_empty() {
        return Filled {
            all: table.filled.clone(),
            never_null: table.never_null.clone(),
        };
    }
    let dialect = planner.target.dialect();
    let case = LetterCase::between(planner.source.dialect(), dialect);
    let layout = Layout(table.layout.clone());
    let names = layout
        .names()
        .chain(table.stale_columns.iter().map(String::as_str));
    let all = BTreeSet::from_iter(names.map(|name| dialect.created_name(name, case)));
    Filled {
        all,
        never_null: BTreeSet::new(),
    }
}

pub(super) fn distinct(errors: impl IntoIterator<Item = Error>) -> impl Iterator<Item = Error> {
    let mut seen = BTreeSet::new();
    errors
        .into_iter()
        .filter(move |error| seen.insert(error.message.clone()))
}

/// Each once, with the first entry that reads it.
pub(super) fn source_tables(plan: &Plan) -> BTreeMap<TableName, (usize, Table)> {
    let mappings = plan.target_plans.iter().rev().flat_map(|target_plan| {
        target_plan
            .mappings
            .iter()
            .map(|mapping| (target_plan.entry.index, mapping.table.clone()))
    });
    mappings
        .map(|(entry, table)| (table.name.clone(), (entry, table)))
        .collect()
}

/// Plans, and adds what keeps the database or a table from being mined.
pub(super) async fn inspect(
    spec: &CdcStreamSpec,
    planner: &Planner<'_>,
    log: &dyn ChangeSource,
) -> Result<Inspection> {
    let mut plan = planner.resolve().await?;
    let mut tables = source_tables(&plan);
    tables.retain(|name, _| !planner.dropped.contains_key(name));
    let obstacles = log
        .obstacles(tables.values().map(|(_, table)| table.clone()).collect())
        .await?;
    let log_dialect = planner.source.log_dialect()?;
    let database = obstacles
        .of_database
        .into_iter()
        .map(|error| error.at("source"))
        .chain(require_fitting_spec(spec, log_dialect).err())
        .collect();
    let target = planner.target.dialect().capabilities();
    for target_plan in &plan.target_plans {
        for mapping in target_plan
            .mappings
            .iter()
            .filter(|mapping| !mapping.is_dropped)
        {
            let (first_entry, _) = tables[&mapping.table.name];
            let locate =
                |error: &Error| error.clone().at(format_args!("spec.tables[{first_entry}]"));
            let mut errors: Vec<Error> = obstacles.by_table[&mapping.table.name]
                .iter()
                .map(locate)
                .collect();
            errors.extend(
                route::check(mapping, log_dialect)
                    .err()
                    .map(|error| error.at(target_plan.entry.path())),
            );
            let inputs = &mapping.rows.scan.items;
            for (column, error) in obstacles
                .by_column
                .get(&mapping.table.name)
                .into_iter()
                .flatten()
            {
                if inputs.iter().any(|(_, input)| input.name == *column) {
                    errors.push(error.clone().at(target_plan.entry.path()));
                }
            }
            if let Some(old_keys) = obstacles.old_keys.get(&mapping.table.name) {
                let lack = require_old_values(target_plan, mapping, old_keys).err();
                errors.extend(lack.map(|error| error.at(target_plan.entry.path())));
            }
            if obstacles.lacks_generated_values {
                let lack = refuse_generated_values(target_plan, mapping).err();
                errors.extend(lack.map(|error| error.at(target_plan.entry.path())));
            }
            let entry = target_plan.entry.index;
            let problem = |error: Error| Problem {
                entry,
                target: None,
                error: error.of_mapping(&mapping.name),
            };
            plan.problems.extend(errors.into_iter().map(problem));
        }
        if target_plan.entry.mode == WriteMode::History
            && !target.keeps_markers()
            && !target.takes_events()
        {
            let name = target.name;
            let error = error!(
                Unsupported,
                "{name} cannot commit a position with the rows, so a History could repeat changes; use a SQL target"
            );
            plan.problems.push(Problem {
                entry: target_plan.entry.index,
                target: None,
                error: error.at(target_plan.entry.path()),
            });
        }
    }
    Ok(Inspection { plan, database })
}

/// Refuses the settings that are for another kind of source.
fn require_fitting_spec(spec: &CdcStreamSpec, log: &dyn LogDialect) -> Result<()> {
    let notation = log.notation();
    if spec.common.source.postgres.is_some() && notation != Notation::Lsn {
        bail!(
            InvalidSpec,
            "spec.source.postgres: the source is not PostgreSQL; remove it"
        );
    }
    let from = spec.start_from();
    let (needed, product) = match from {
        StartFrom::Snapshot | StartFrom::Now => return Ok(()),
        StartFrom::Scn | StartFrom::Time => (Notation::Scn, "Oracle"),
        StartFrom::Gtid => (Notation::Gtid, "MySQL and MariaDB"),
        StartFrom::Lsn => (Notation::Lsn, "PostgreSQL"),
    };
    if notation != needed {
        bail!(
            InvalidSpec,
            "spec.start.from: {from:?} is only for {product}; use Snapshot or Now"
        );
    }
    let given = spec.common.source.postgres.as_ref();
    if from == StartFrom::Lsn && given.is_none_or(|given| given.slot.is_none()) {
        bail!(
            InvalidSpec,
            "spec.start.from: a new slot has no log from before it; name one that has in source.postgres.slot"
        );
    }
    if let Some(gtid) = spec.start.as_ref().and_then(|start| start.gtid.as_ref()) {
        log.place(gtid)
            .map_err(|error| error.at("spec.start.gtid"))?;
    }
    Ok(())
}
