//! Finds the target's triggers and rules by which writing one of a resource's rows changes others
//! of them.

mod own_row;
mod plain;
mod program;
mod rewriting;
mod stamps;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::db::{Action, Pool, Query, TableName};
use redoflow_core::{Result, bail};
use redoflow_crds::WriteMode;

use self::program::{Change, Program, tokens};
pub use self::rewriting::Rewriting;
pub(super) use self::stamps::allow_for_stamps;
use super::TargetPlan;

/// The resource's tables whose other rows the triggers of a target plan's table reach.
#[derive(Default)]
pub struct Triggered {
    pub changed: BTreeSet<TableName>,
    /// The text of some trigger or routine does not tell whether it changes these.
    pub suspected: BTreeSet<TableName>,
    /// Those of `changed` that get rows under keys which the target makes up.
    pub extended: BTreeSet<TableName>,
    /// They overwrite the target plan's own `versionColumn`.
    pub stamps_version: bool,
    /// Each trigger that may put another value into a written column, with that column's place.
    pub rewritten: BTreeSet<(String, usize)>,
    /// The places of the columns that every update overwrites, whatever it gives them.
    pub stamped: BTreeSet<usize>,
    /// Those of them that were taken out of [`redoflow_core::db::Write::update_columns`].
    pub spared: BTreeSet<usize>,
    rewriting: Option<Rewriting>,
    /// What they make of each row is remembered, so that it is not written again.
    keeps_outcomes: bool,
}

impl Triggered {
    pub fn may_change(&self, table: &TableName) -> bool {
        self.changed.contains(table) || self.suspected.contains(table)
    }

    /// For a table whose rows get an entry in `redoflow_outcomes`.
    pub fn tracked(&self) -> Option<&Rewriting> {
        self.rewriting.as_ref().filter(|_| self.keeps_outcomes)
    }
}

struct Trigger {
    name: String,
    /// What it gives its own row stays, and no column list or condition keeps it from firing.
    is_unconditional: bool,
    exact_table: TableName,
    /// In lower case.
    table: TableName,
    events: Vec<String>,
    /// The events, and all else that decides whether it fires.
    heading: String,
    /// `None` if this login may not read it.
    program: Option<Program>,
}

impl Trigger {
    fn fires_on(&self, event: &str) -> bool {
        self.events.iter().any(|own| own == event)
    }

    fn runs_after(&self) -> bool {
        self.events.iter().any(|word| word == "after")
    }
}

struct Programs {
    triggers: Vec<Trigger>,
    /// By name. They are parsed only once a trigger is seen to call them.
    routines: BTreeMap<String, Vec<Option<String>>>,
}

/// All that writing one table sets off.
#[derive(Default)]
struct Reach {
    changes: Vec<Change>,
    /// The names of tables that may be changed too.
    suspects: BTreeSet<String>,
    is_partly_hidden: bool,
}

/// Fills in [`TargetPlan::triggered`].
pub(super) async fn trace(target: &Pool, target_plans: &mut [TargetPlan]) -> Result<()> {
    let Some(programs) = Programs::read(target, target_plans).await? else {
        return Ok(());
    };
    for index in 0..target_plans.len() {
        target_plans[index].triggered = programs.effects(&target_plans[index], target_plans);
    }
    Ok(())
}

/// Refuses a target plan whose rows a trigger would change, and that could not put them right.
pub(super) fn check_can_be_undone(
    target_plan: &TargetPlan,
    target_plans: &[Arc<TargetPlan>],
) -> Result<()> {
    const SPARE_LOGIN: &str = "keep the trigger from firing for this login";
    let name = &target_plan.table.name;
    let entry = &target_plan.entry;
    if target_plan.triggered.stamps_version {
        bail!(
            Unsupported,
            "a trigger of {name} overwrites its `versionColumn`, so the source's later changes could count as older \
             and be dropped; remove `versionColumn`, or {SPARE_LOGIN}"
        );
    }
    let Some(cause) = target_plans
        .iter()
        .find(|other| other.triggered.changed.contains(name))
    else {
        return Ok(());
    };
    let is_narrowed = entry.table.update_when.is_some() || entry.table.version_column.is_some();
    let obstacle = if entry.streamed {
        // Copying the table again after each commit would never let a reader see it right.
        format!(
            "which would then differ from its source; leave {name} or the columns that it sets to the trigger"
        )
    } else if entry.mode == WriteMode::Insert {
        format!(
            "and `writeMode: Insert` cannot put the source's rows back; use Upsert or Overwrite, leave {name} to the trigger"
        )
    } else if is_narrowed && entry.mode != WriteMode::Overwrite {
        "and `updateWhen` or `versionColumn` may keep the source's rows from being put back; remove that option".into()
    } else if !entry.prunes
        && target_plans
            .iter()
            .any(|other| other.triggered.extended.contains(name))
    {
        format!(
            "where it adds rows that the source lacks; set `deletes.compareKeysEvery`, leave {name} to the trigger"
        )
    } else {
        return Ok(());
    };
    bail!(
        Unsupported,
        "a trigger or rule of {} changes {name}, {obstacle}, or {SPARE_LOGIN}",
        cause.table.name
    )
}

/// The tables that store the target plan's rows, in lower case.
fn holders(target_plan: &TargetPlan) -> impl Iterator<Item = TableName> {
    let stored = target_plan.table.with_those_behind();
    let names = stored.flat_map(|table| {
        [&table.name]
            .into_iter()
            .chain(table.family.members.iter().map(|it| &it.name))
    });
    names.map(|table| TableName::new(table.schema.to_lowercase(), table.name.to_lowercase()))
}

/// Whether a statement that names `written` may mean `table`.
fn may_mean(written: &TableName, table: &TableName) -> bool {
    written.name == table.name
        && (written.schema.is_empty() || table.schema.is_empty() || written.schema == table.schema)
}

/// An update of columns that the target plan does not write leaves its rows as they should be.
fn touches(change: &Change, target_plan: &TargetPlan) -> bool {
    let mut columns = target_plan
        .write
        .names()
        .enumerate()
        .filter(|(index, _)| !target_plan.write.key.contains(index));
    holders(target_plan).any(|table| may_mean(&change.table, &table))
        && change
            .assignments
            .as_ref()
            .is_none_or(|words| columns.any(|(_, name)| words.contains(&name.to_lowercase())))
}

/// As an audit trigger does, whose rows are numbered by the target.
fn makes_up_keys(change: &Change, target_plan: &TargetPlan) -> bool {
    let Some(listed) = &change.listed_columns else {
        return false;
    };
    touches(change, target_plan)
        && target_plan
            .write
            .key_columns()
            .any(|column| !listed.contains(&column.name.to_lowercase()))
}

/// What a trigger does to its own row would be done again by each write, and so stays.
fn touches_other_rows(change: &Change, target_plan: &TargetPlan) -> bool {
    let Some(tied) = &change.tied_columns else {
        return false;
    };
    let is_own_row = tied.contains("rowid")
        || target_plan
            .write
            .key_columns()
            .all(|column| tied.contains(&column.name.to_lowercase()));
    !is_own_row && touches(change, target_plan)
}

fn fires(target_plan: &TargetPlan, event: &str) -> bool {
    match event {
        "insert" => target_plan.write.action != Action::Update,
        "update" => {
            !matches!(
                target_plan.entry.mode,
                WriteMode::Insert | WriteMode::History
            ) || target_plan.deletion_mark.is_some()
        }
        "delete" => target_plan.entry.deletes || target_plan.entry.prunes,
        _ => false,
    }
}

impl Programs {
    /// `None` if no trigger can matter.
    async fn read(target: &Pool, target_plans: &[TargetPlan]) -> Result<Option<Programs>> {
        let Some(neighbours) = target.dialect().sql().map(|sql| sql.neighbours()) else {
            return Ok(None);
        };
        let schemas: BTreeSet<&str> = target_plans
            .iter()
            .filter(|target_plan| target_plan.exists)
            .map(|target_plan| target_plan.table.name.schema.as_str())
            .collect();
        let Some(sql) = neighbours
            .triggers(&schemas)
            .filter(|_| !schemas.is_empty())
        else {
            return Ok(None);
        };
        let mut triggers = Vec::new();
        for row in target.fetch(&Query::of_texts(sql, 6)).await?.rows() {
            let [schema, table, events] =
                [0, 1, 2].map(|at| row.get(at).as_str().unwrap_or_default().to_lowercase());
            triggers.push(Trigger {
                name: row.get(4).to_string(),
                is_unconditional: row.get(5).as_str() == Some("Y"),
                exact_table: TableName::new(row.get(0).to_string(), row.get(1).to_string()),
                table: TableName::new(schema, table),
                events: tokens(&events)
                    .into_iter()
                    .take_while(|word| word != "on")
                    .collect(),
                heading: events,
                program: row.get(3).as_str().map(Program::parse),
            });
        }
        let written: BTreeSet<TableName> = target_plans.iter().flat_map(holders).collect();
        if !triggers
            .iter()
            .any(|trigger| written.contains(&trigger.table))
        {
            return Ok(None);
        }
        let mut routines: BTreeMap<_, Vec<_>> = BTreeMap::new();
        if let Some(sql) = neighbours.routines() {
            for row in target.fetch(&Query::of_texts(sql, 2)).await?.rows() {
                let text = row.get(1).as_str().map(str::to_owned);
                routines
                    .entry(row.get(0).to_string().to_lowercase())
                    .or_default()
                    .push(text);
            }
        }
        let programs = triggers
            .iter()
            .filter_map(|trigger| trigger.program.as_ref());
        for call in programs
            .flat_map(|program| &program.bare_calls)
            .filter(|_| neighbours.hides_routines())
        {
            if !call.iter().any(|part| routines.contains_key(part)) {
                routines.insert(call[call.len() - 1].clone(), vec![None]);
            }
        }
        for program in triggers.iter_mut().flat_map(|it| &mut it.program) {
            program.own_row.follow_calls(&routines);
        }
        Ok(Some(Programs { triggers, routines }))
    }

    /// `all` are the resource's target plans, with `own`.
    fn effects(&self, own: &TargetPlan, all: &[TargetPlan]) -> Triggered {
        let mut triggered = Triggered {
            stamps_version: self.stamp_version(own),
            rewritten: self.rewritten_columns(own),
            stamped: self.stamped_columns(own),
            rewriting: self.rewriting(own),
            ..Triggered::default()
        };
        let reach = self.reach_from(self.fired_by(own), own);
        let changes = || reach.changes.iter();
        for other in all.iter().filter(|it| it.table.name != own.table.name) {
            let name = &other.table.name;
            let is_named = holders(other).any(|table| reach.suspects.contains(&table.name));
            if changes().any(|change| touches(change, other)) {
                triggered.changed.insert(name.clone());
            } else if reach.is_partly_hidden || is_named {
                triggered.suspected.insert(name.clone());
            }
            if changes().any(|change| makes_up_keys(change, other)) {
                triggered.extended.insert(name.clone());
            }
        }
        if changes().any(|change| touches_other_rows(change, own)) {
            triggered.suspected.insert(own.table.name.clone());
        }
        triggered
    }

    fn fired_by<'a>(&'a self, target_plan: &'a TargetPlan) -> impl Iterator<Item = &'a Trigger> {
        let own: BTreeSet<TableName> = holders(target_plan).collect();
        self.triggers.iter().filter(move |it| {
            own.contains(&it.table) && it.events.iter().any(|event| fires(target_plan, event))
        })
    }

    fn stamp_version(&self, target_plan: &TargetPlan) -> bool {
        let compares_with_target = matches!(
            target_plan.entry.mode,
            WriteMode::Upsert | WriteMode::Update
        );
        let Some(version) = target_plan
            .entry
            .table
            .version_column
            .as_ref()
            .filter(|_| compares_with_target)
        else {
            return false;
        };
        let version = version.trim_matches('"').to_lowercase();
        self.fired_by(target_plan)
            .flat_map(|trigger| &trigger.program)
            .any(|program| program.stamps.contains(&version))
    }

    /// Follows calls, and the triggers of each table that is changed on the way.
    fn reach_from<'a>(
        &self,
        triggers: impl IntoIterator<Item = &'a Trigger>,
        target_plan: &TargetPlan,
    ) -> Reach {
        let mut waiting = Vec::from_iter(triggers.into_iter().map(|it| it.program.clone()));
        let mut entered: BTreeSet<TableName> = holders(target_plan).collect();
        let mut reach = Reach::default();
        let mut called = BTreeSet::new();
        while let Some(program) = waiting.pop() {
            let Some(Program {
                words,
                changes,
                is_dynamic,
                ..
            }) = program
            else {
                reach.is_partly_hidden = true;
                continue;
            };
            for (name, texts) in words
                .iter()
                .filter_map(|word| self.routines.get_key_value(word))
            {
                if called.insert(name) {
                    waiting.extend(texts.iter().map(|text| text.as_deref().map(Program::parse)));
                }
            }
            let is_changed = |trigger: &&Trigger| {
                is_dynamic && words.contains(&trigger.table.name)
                    || changes
                        .iter()
                        .any(|change| may_mean(&change.table, &trigger.table))
            };
            let next: Vec<_> = self
                .triggers
                .iter()
                .filter(is_changed)
                .filter(|it| !entered.contains(&it.table))
                .collect();
            for trigger in next {
                entered.insert(trigger.table.clone());
                waiting.push(trigger.program.clone());
            }
            reach.changes.extend(changes);
            if is_dynamic {
                reach.suspects.extend(words);
            }
        }
        reach
    }
}
