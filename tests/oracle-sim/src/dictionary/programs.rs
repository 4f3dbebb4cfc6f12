//! The views of triggers and procedures. Rights on a table show its triggers, but not what those
//! use or call.

use std::collections::BTreeSet;

use super::{Rows, View, yes_no};
use crate::db::{Key, Kind, State, Table};
use crate::exec::Env;
use crate::sql::ast::{Program, Trigger, TriggerInput};
use crate::value::Value;

pub const VIEWS: &[View] = &[
    View {
        name: "ALL_TRIGGERS",
        columns: "OWNER TRIGGER_NAME TRIGGERING_EVENT TABLE_OWNER TABLE_NAME STATUS TRIGGER_BODY& \
                  TRIGGER_TYPE WHEN_CLAUSE DESCRIPTION",
        rows: all_triggers,
    },
    View {
        name: "ALL_TRIGGER_COLS",
        columns: "TRIGGER_OWNER TRIGGER_NAME TABLE_OWNER TABLE_NAME COLUMN_NAME COLUMN_LIST COLUMN_USAGE",
        rows: trigger_columns,
    },
    View {
        name: "ALL_DEPENDENCIES",
        columns: "OWNER NAME TYPE REFERENCED_OWNER REFERENCED_NAME REFERENCED_TYPE",
        rows: dependencies,
    },
    View {
        name: "ALL_SOURCE",
        columns: "OWNER NAME TYPE LINE# TEXT",
        rows: source_lines,
    },
];

/// Each with whether it is enabled.
fn triggers<'e>(env: &'e Env) -> impl Iterator<Item = (&'e Table, &'e Trigger, bool)> {
    let is_here =
        |table: &&Table| table.state == State::Live && table.key.container == env.session.container;
    let tables = env.db.tables.iter().filter(is_here);
    tables.flat_map(|table| {
        table
            .triggers
            .iter()
            .map(move |(trigger, enabled)| (table, &**trigger, *enabled))
    })
}

fn sees_inside(env: &Env, table: &Table) -> bool {
    table.key.owner == *env.session.user || env.db.has(&env.session.user, "CREATE ANY TRIGGER")
}

fn all_triggers(env: &Env, _: Option<&str>) -> Rows {
    let mut rows = Vec::new();
    for (table, trigger, enabled) in triggers(env) {
        let Key { owner, name, .. } = &table.key;
        if sees_inside(env, table) || env.db.has_grant_on(&env.session.user, &table.key) {
            let events = trigger.events.join(" OR ");
            let status = if enabled { "ENABLED" } else { "DISABLED" };
            let time = if trigger.is_before { "BEFORE" } else { "AFTER" };
            let level = match trigger.is_for_each_row {
                true => "EACH ROW",
                false => "STATEMENT",
            };
            rows.push(row![
                owner,
                &trigger.name,
                events,
                owner,
                name,
                status,
                &trigger.program.source,
                format!("{time} {level}"),
                trigger.condition.as_ref(),
                &trigger.description
            ]);
        }
    }
    rows
}

fn trigger_columns(env: &Env, _: Option<&str>) -> Rows {
    let mut rows = Vec::new();
    for (table, trigger, _) in triggers(env).filter(|(table, ..)| sees_inside(env, table)) {
        let Key { owner, name, .. } = &table.key;
        for column in table.columns.iter().map(|column| &column.name) {
            let is_listed = trigger.update_of.contains(column);
            let usage = usage(trigger, column);
            if is_listed || usage.is_some() {
                let usage = usage.unwrap_or("NONE".into());
                rows.push(row![
                    owner,
                    &trigger.name,
                    owner,
                    name,
                    column,
                    yes_no(is_listed),
                    usage
                ]);
            }
        }
    }
    rows
}

fn usage(trigger: &Trigger, column: &str) -> Option<String> {
    let bind_of = |input: TriggerInput| trigger.inputs.iter().position(|known| *known == input);
    let new = bind_of(TriggerInput::New(column.into())).map(|bind| {
        match trigger.program.assigned_binds.get(&bind) {
            None => "NEW IN",
            Some(true) => "NEW IN OUT",
            Some(false) => "NEW OUT",
        }
    });
    let old = bind_of(TriggerInput::Old(column.into())).map(|_| "OLD IN");
    let parts: Vec<&str> = new.into_iter().chain(old).collect();
    (!parts.is_empty()).then(|| parts.join(" "))
}

/// The owner, name and type of each program whose inside the user may see, and the table of a
/// trigger.
fn programs<'e>(env: &'e Env) -> Vec<([&'e str; 3], &'e Program, Option<&'e Key>)> {
    let mut programs = Vec::new();
    for (table, trigger, _) in triggers(env).filter(|(table, ..)| sees_inside(env, table)) {
        programs.push((
            [table.key.owner.as_str(), &trigger.name, "TRIGGER"],
            &trigger.program,
            Some(&table.key),
        ));
    }
    for (key, object) in &env.db.objects {
        if let Kind::Procedure(program) = &object.kind
            && key.container == env.session.container
            && env.db.may(&env.session.user, "EXECUTE", key)
        {
            programs.push((
                [key.owner.as_str(), &key.name, "PROCEDURE"],
                &**program,
                None,
            ));
        }
    }
    programs
}

/// A program depends on a synonym, and not on what that stands for. Those of views are not listed
/// here.
fn dependencies(env: &Env, _: Option<&str>) -> Rows {
    let mut rows = Vec::new();
    for ([owner, name, kind], program, table) in programs(env) {
        let mut keys = BTreeSet::from_iter(table.cloned());
        for named in &program.names {
            let choices =
                [owner, "PUBLIC"].map(|schema| Key::new(env.session.container, schema, named));
            keys.extend(
                choices
                    .into_iter()
                    .find(|key| env.db.objects.contains_key(key)),
            );
        }
        rows.push(row![owner, name, kind, "SYS", "STANDARD", "PACKAGE"]);
        rows.extend(keys.iter().map(|key| {
            row![
                owner,
                name,
                kind,
                &key.owner,
                &key.name,
                env.db.objects[key].kind.name()
            ]
        }));
    }
    rows
}

fn source_lines(env: &Env, _: Option<&str>) -> Rows {
    let mut rows: Vec<Vec<Value>> = Vec::new();
    for ([owner, name, kind], program, _) in programs(env) {
        let lines = program.source.split_inclusive('\n').zip(1..);
        rows.extend(lines.map(|(text, line)| row![owner, name, kind, line, text]));
    }
    rows
}
