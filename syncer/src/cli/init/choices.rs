//! Decides how a draft treats each table. Where it has to guess, it takes the way that misses no
//! row, and says so in a comment.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Dialect, Table, TableName};
use redoflow_core::{Reason, names};
use redoflow_crds::Kind;
use redoflow_engine::plan::{Link, Plan, Problem};

use super::draft::{Draft, TableDraft};

/// Parts of the names of columns that hold the time of a row's last change. An id or a time of
/// creation would miss every update.
const WORDS_OF_CHANGE: [&str; 3] = ["update", "modif", "change"];
/// What may stand around them. `password_changed_at` is not the time of every change.
#[rustfmt::skip]
const FILLERS: [&str; 15] = [
    "timestamp", "date", "time", "last", "row", "gmt", "utc", "sys", "ication", "ied", "at", "on",
    "ts", "dt", "_",
];

/// `tables` has those of each pattern.
pub(super) fn name_tables(
    draft: &mut Draft,
    tables: &[Vec<Table>],
    default_schema: &str,
    target_has_schemas: bool,
) {
    let all = BTreeSet::from_iter(tables.iter().flatten().map(|table| &table.name));
    let schemas = BTreeSet::from_iter(all.iter().map(|name| &name.schema));
    let has_several_schemas = schemas.len() > 1;
    draft.template = match (has_several_schemas, target_has_schemas) {
        (false, _) => None,
        (true, true) => Some("{schema}.{table}"),
        (true, false) => Some("{schema}_{table}"),
    };
    for (place, of_pattern) in tables.iter().enumerate() {
        for TableName { schema, name } in of_pattern.iter().map(|table| &table.name) {
            let mut typed = exactly(name, all.iter().map(|it| &it.name));
            if has_several_schemas || schema != default_schema {
                typed = format!("{}.{typed}", exactly(schema, schemas.iter().copied()));
            }
            let table = draft
                .tables
                .entry(TableName::new(schema, name))
                .or_default();
            table.typed = typed;
            table.patterns.push(place);
        }
    }
}

/// In quotes if it would otherwise stand for one of `others` too.
fn exactly<'a>(name: &str, mut others: impl Iterator<Item = &'a String>) -> String {
    match others.any(|other| other != name && names::same_but_for_case(other, name)) {
        true => format!("\"{}\"", name.replace('"', "\"\"")),
        false => names::as_typed(name),
    }
}

pub(super) fn treat_tables(
    draft: &mut Draft,
    tables: &[Table],
    source: &dyn Dialect,
    target: &dyn Dialect,
) {
    let is_job = draft.kind == Kind::SyncJob;
    if is_job {
        choose_watermarks(draft, tables);
    }
    let can_carry = |column: &Column| {
        column.ty != Type::Unsupported
            || target.is_like(source) && target.stored_type(column).is_some()
    };
    let by_name = BTreeMap::from_iter(tables.iter().map(|table| (&table.name, table)));
    for (name, own) in &mut draft.tables {
        let table = by_name[name];
        for column in table.columns.iter().filter(|column| !can_carry(column)) {
            own.excluded_columns.push(column.name.clone());
            own.comments.push(format!(
                "{} is not copied, since redoflow cannot carry its type {}.",
                column.name, column.declared
            ));
        }
        if is_job && table.key().is_none() {
            own.is_overwritten = true;
            own.comments.push(
                "without a key, each run replaces all of the target's rows. Or set `primaryKey`."
                    .into(),
            );
        } else if is_job {
            take_watermark(own, table, &draft.watermarks);
        }
    }
}

fn is_time_of_change(column: &Column) -> bool {
    let name = column.name.to_lowercase();
    let Some((before, after)) = WORDS_OF_CHANGE
        .iter()
        .find_map(|word| name.split_once(word))
    else {
        return false;
    };
    let rest = FILLERS
        .iter()
        .fold(format!("{before} {after}"), |rest, it| rest.replace(it, ""));
    column.ty.is_point_in_time() && matches!(rest.as_str(), " " | " d" | " y")
}

fn indexed_time_of_change(table: &Table) -> Option<&Column> {
    let mut leading = table
        .indexes
        .iter()
        .filter_map(|it| table.column(it.columns.first()?));
    leading.find(|column| is_time_of_change(column))
}

fn choose_watermarks(draft: &mut Draft, tables: &[Table]) {
    let keyed = tables.iter().filter(|table| table.key().is_some());
    for column in keyed.clone().filter_map(indexed_time_of_change) {
        if !draft
            .watermarks
            .iter()
            .any(|it| names::same_but_for_case(it, &column.name))
        {
            draft.watermarks.push(column.name.clone());
        }
    }
    let is_unused = |column: &&Column| {
        is_time_of_change(column)
            && !draft
                .watermarks
                .iter()
                .any(|it| names::same_but_for_case(it, &column.name))
    };
    let without_index = keyed
        .filter(|table| indexed_time_of_change(table).is_none())
        .filter_map(|table| table.columns.iter().find(is_unused));
    let unused = BTreeSet::from_iter(without_index.map(|column| column.name.as_str()));
    if !unused.is_empty() {
        let names = Vec::from_iter(unused).join(", ");
        draft.comments.push(format!(
            "With an index, {names} could be a watermark. Until then such tables are read whole."
        ));
    }
    draft.comments.push(
        "Rows that the source deletes stay in the target, unless an entry has `deletes`.".into(),
    );
}

/// Gives the table an entry of its own where the pattern's `firstOf` would take the wrong column.
fn take_watermark(own: &mut TableDraft, table: &Table, first_of: &[String]) {
    let namesake = |name: &String| {
        let mut usable = table.columns.iter().filter(|it| it.can_be_watermark());
        usable.find(|it| names::same_but_for_case(&it.name, name))
    };
    let taken = first_of.iter().find_map(namesake);
    let wanted = indexed_time_of_change(table).or(taken.filter(|it| is_time_of_change(it)));
    own.watermark = wanted.map(|column| column.name.clone());
    if let Some(taken) = taken.filter(|_| taken != wanted) {
        let name = &taken.name;
        own.comments.push(format!(
            "{name} is not its watermark, since it is no indexed time."
        ));
    }
}

/// Changes the draft so that it no longer has the problems of `plan`. False if it changed nothing.
pub(super) fn avoid_problems(draft: &mut Draft, plan: &Plan) -> bool {
    let mut by_table: BTreeMap<&TableName, &Problem> = BTreeMap::new();
    // Rights and logging are for the DBA to mend, and no reason to copy less.
    let is_of_the_table =
        |it: &&Problem| it.error.reason != Reason::PermissionDenied && it.error.logging.is_empty();
    for problem in plan.problems.iter().filter(is_of_the_table) {
        for link in plan.links.keys().filter(|link| concerns(problem, link)) {
            by_table.entry(&link.source).or_insert(problem);
        }
    }
    let is_of_watermark = |problem: &Problem| problem.error.reason == Reason::LateCommitsUnknown;
    let refuses_watermark = |name| by_table.get(name).is_some_and(|it| is_of_watermark(it));
    let mut incremental = draft.tables.iter().filter(|(_, it)| it.watermark.is_some());
    if let Some(problem) = by_table.values().find(|it| is_of_watermark(it))
        && incremental.all(|(name, _)| refuses_watermark(name))
    {
        give_up_watermarks(draft, &problem.error.message);
        return true;
    }
    // A draft of nothing would help nobody.
    if draft
        .tables
        .iter()
        .all(|(name, it)| it.is_left_out || by_table.contains_key(name))
    {
        return false;
    }
    for (name, problem) in &by_table {
        let Some(table) = draft.tables.get_mut(name) else {
            continue;
        };
        let message = &problem.error.message;
        let entry = format!("spec.tables[{}]: ", problem.entry);
        let cause = message.strip_prefix(&entry).unwrap_or(message);
        if is_of_watermark(problem) && table.watermark.take().is_some() {
            table.comments.push(format!("read whole: {cause}"));
        } else {
            table.is_left_out = true;
            table.comments = vec![format!("LEFT OUT: {cause}")];
        }
    }
    !by_table.is_empty()
}

fn concerns(problem: &Problem, link: &Link) -> bool {
    problem.target.as_ref() == Some(&link.target)
        || problem
            .error
            .mapping
            .as_ref()
            .is_some_and(|it| link.has_mapping(it))
}

fn give_up_watermarks(draft: &mut Draft, cause: &str) {
    let names = std::mem::take(&mut draft.watermarks).join(", ");
    draft.comments.push(format!(
        "All tables are read whole, since {names} cannot be a watermark yet: {cause}"
    ));
    for table in draft.tables.values_mut() {
        table.watermark = None;
    }
}
