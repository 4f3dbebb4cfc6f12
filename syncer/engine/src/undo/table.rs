//! A table as it is today, and how its kept rows fit it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoflow_core::data::{self, Batch, Column, Limits, Row, Value};
use redoflow_core::db::{Action, Table, TableName, Write};
use redoflow_core::spool::Spool;
use redoflow_core::{Result, bail, error};

use super::TableReport;
use super::history::TableHistory;
use super::rows::Rows;
use super::unkept::{Defaults, Untouched};
use crate::plan::{TargetPlan, restoring_plans, whole_rows, with_triggers};
use crate::write::journal::{Form, Kind, digest};
use crate::write::{Destination, Target};

/// The tables that are to be restored, parents first.
#[derive(Default)]
pub(super) struct Tables {
    pub all: Vec<Restoring>,
    pub notes: Vec<String>,
}

/// The work on one table. Its rows are those of `plan.write`, which is the table's
/// [`whole_rows`].
pub(super) struct Restoring {
    pub plan: Arc<TargetPlan>,
    pub history: TableHistory,
    /// One for each of the history's forms.
    pub fittings: Vec<Fitting>,
    pub has_triggers: bool,
    pub work: Work,
}

/// What is to be written, and what has come of it.
pub(super) struct Work {
    pub spool: Spool,
    /// The keys of the rows that go.
    pub removals: Rows,
    /// The rows of a `Rekey`.
    pub moves: Rows,
    /// The rows that get their values back, by their action and the places of the values that are
    /// known. A column that was added since gets its default.
    pub returns: BTreeMap<(Return, Vec<usize>), Rows>,
    /// The places of the columns in which some stored row differs from the one that returns.
    pub differing: BTreeSet<usize>,
    /// The places of the columns whose values may not outlast being read and written again.
    pub inexact: Vec<usize>,
    /// The target would not take some row back.
    pub has_refusals: bool,
    pub report: TableReport,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Return {
    ByKey,
    /// The row is stored, and lacks the values that are to be left alone.
    InPlace,
    WithoutKey,
}

/// Gives rows of one form today's columns.
pub(super) struct Fitting {
    pub kind: Kind,
    /// For each column of today, its place in the form. `None` if it was added since.
    pub origins: Vec<Option<usize>>,
    /// For each column of today. It counts where there is no origin.
    pub untouched: Vec<Untouched>,
    /// The places of today's columns that have another type than they had.
    retyped: Vec<usize>,
    limits: Limits,
}

impl Fitting {
    /// Whether `value`, in the column at `place`, is the one of which `kept` is the digest.
    pub fn has_digest(&self, whole: &Write, place: usize, value: Value<'_>, kept: [u8; 4]) -> bool {
        let column = &whole.columns[place];
        let mut scratch = Vec::new();
        // Its earlier type may have kept no spelling.
        digest(value, column, &mut scratch) == kept
            || self.retyped.contains(&place)
                && digest(value, &Column::new("", column.ty), &mut scratch) == kept
    }

    /// Adds `row` to `out`, with `Absent` for each column that it lacks.
    pub fn push(&self, whole: &Write, row: Row<'_>, out: &mut Batch) -> Result<()> {
        let values = Vec::from_iter(row.values());
        for (place, origin) in self.origins.iter().enumerate() {
            let value = origin.map_or(Value::Absent, |origin| values[origin]);
            let column = &whole.columns[place];
            if !self.retyped.contains(&place) || value.is_null() {
                out.push(value);
            } else if data::fit(value, type_of(value, column.ty), column, &self.limits, out)
                .is_err()
            {
                bail!(
                    SchemaChanged,
                    "{}.{} is now {}, which cannot hold a value that it had, so nothing was undone; \
                     give it its earlier type",
                    whole.table,
                    column.name,
                    column.declared
                );
            }
        }
        out.end_row();
        Ok(())
    }
}

/// Only bytes need their type to tell what they are.
fn type_of(value: Value<'_>, otherwise: data::Type) -> data::Type {
    match (value, otherwise) {
        (Value::Bytes(_), data::Type::Bytes { .. }) => data::Type::BYTES,
        (Value::Text(_), _) => data::Type::TEXT,
        _ => otherwise,
    }
}

impl Work {
    /// Has `row` written back. It may have `Absent` values.
    pub fn bring_back(&mut self, way: Return, row: Row<'_>) -> Result<()> {
        let mut places = Vec::new();
        let mut known = Vec::new();
        for (place, value) in row.values().enumerate() {
            if !matches!(value, Value::Absent) {
                places.push(place);
                value.encode(&mut known);
            }
        }
        self.report.restored += 1;
        let new = || Rows::new(&self.spool);
        let rows = self.returns.entry((way, places)).or_insert_with(new);
        rows.push(Row::from_bytes(&known))
    }
}

impl Restoring {
    pub fn to(&self, write: Write) -> Destination {
        Destination {
            target_plan: self.plan.clone(),
            mapping: self.plan.table.name.to_string(),
            write,
        }
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.fittings.iter().any(|fitting| fitting.kind == kind)
    }

    /// The write for one entry of [`Work::returns`].
    pub fn returning_write(&self, way: Return, places: &[usize]) -> Write {
        let whole = &self.plan.write;
        let table = whole.table.clone();
        let columns = places.iter().map(|&it| whole.columns[it].clone()).collect();
        if way == Return::WithoutKey {
            return Write::new(table, Action::Append, columns, Vec::new());
        }
        let new_place = |old: &usize| places.iter().position(|place| place == old);
        let key = whole.key.iter().filter_map(new_place).collect();
        let action = match way {
            Return::InPlace => Action::Update,
            _ => Action::Upsert,
        };
        let mut write = Write::new(table, action, columns, key);
        write
            .update_columns
            .retain(|&index| self.must_set(places[index]));
        write
    }

    /// Whether an update back sets the column at `place`.
    fn must_set(&self, place: usize) -> bool {
        let column = &self.plan.write.columns[place];
        // The server may refuse even to set an identity column to the value that it has.
        let may_be_identity = column.has_default && column.ty.is_exact_number();
        // MySQL stamps such a column by `ON UPDATE`, unless it is set.
        let may_be_stamped = column.ty.is_point_in_time();
        // To get rows past constraints, the settlement may have to write any of their values.
        let has_constraints =
            self.plan.has_second_unique_index() || !self.plan.table.foreign_keys.is_empty();
        self.work.differing.contains(&place)
            || !may_be_identity && (may_be_stamped || has_constraints)
    }

    /// For a table whose rows have been judged. A run checks this too, but a key may be newer.
    pub fn require_no_cascade(&self) -> Result<()> {
        let table = &self.plan.table;
        let columns = self.work.differing.iter();
        for column in columns.map(|&place| &self.plan.write.columns[place].name) {
            let mut following = table.referrers.iter().filter(|key| key.follows_updates);
            if let Some(key) = following.find(|key| key.parent_columns.contains(column)) {
                bail!(
                    SchemaChanged,
                    "giving {}.{column} its earlier values would cascade to rows of {}, so nothing was undone; \
                     make its foreign key ON UPDATE NO ACTION for the while",
                    table.name,
                    key.child
                );
            }
        }
        Ok(())
    }
}

/// It takes a connection.
pub(super) async fn prepare(
    target: &Target,
    mut histories: BTreeMap<TableName, TableHistory>,
) -> Result<Tables> {
    let pool = target.pool();
    let mut tables = Tables::default();
    let mut described = Vec::new();
    let mut connection = pool.get().await?;
    for (name, history) in &histories {
        let Some(mut table) = connection.describe(name).await? else {
            bail!(
                TableNotFound,
                "the target no longer has {name}, or this login cannot see it, so nothing was undone; \
                 give it back its name, or create it again"
            );
        };
        // The runs wrote the table's own rows only.
        if table.family.has_heirs() {
            table.family.leave_out(|_| true);
            pool.sql()?.set_family(name, &table.family);
        }
        let whole = whole_rows(pool.dialect(), &table, &key_of(&table, history)?);
        require_safe_deletes(&table)?;
        tables.notes.extend(dropped_columns(&whole, history));
        described.push((table, whole));
    }
    connection.release();
    let all = Vec::from_iter(described.iter().map(|(table, _)| table));
    let triggered = with_triggers(pool, &all).await?;
    let spool = Spool::new(target.spool());
    let dialect = pool.sql()?;
    let limits = &pool.dialect().capabilities().limits;
    for plan in restoring_plans(described) {
        let name = &plan.table.name;
        let history = histories.remove(name).ok_or_else(|| {
            error!(
                SchemaChanged,
                "another name now leads to {name}, so nothing was undone; give the table its earlier name"
            )
        })?;
        let whole = &plan.write;
        let defaults = Defaults::read(pool, &plan.table, whole, &history).await?;
        let fit = |(kind, form): &(Kind, Form)| fitting(whole, *kind, form, &defaults, limits);
        let is_inexact = |place: &usize| dialect.inexact_value(&whole.columns[*place]).is_some();
        tables.all.push(Restoring {
            fittings: history.forms.iter().map(fit).collect(),
            has_triggers: triggered.contains(name),
            work: Work {
                spool: spool.clone(),
                removals: Rows::new(&spool),
                moves: Rows::new(&spool),
                returns: BTreeMap::new(),
                differing: BTreeSet::new(),
                inexact: (0..whole.columns.len()).filter(is_inexact).collect(),
                has_refusals: false,
                report: TableReport {
                    name: name.to_string(),
                    ..TableReport::default()
                },
            },
            history,
            plan,
        });
    }
    Ok(tables)
}

fn fitting(
    whole: &Write,
    kind: Kind,
    form: &Form,
    defaults: &Defaults<'_>,
    limits: &Limits,
) -> Fitting {
    let origin = |name: &str| form.columns.iter().position(|(own, _)| own == name);
    let origins = Vec::from_iter(whole.names().map(origin));
    let is_retyped = |place: &usize| {
        origins[*place].is_some_and(|it| form.columns[it].1 != whole.columns[*place].declared)
    };
    let untouched = |column| defaults.untouched(column, kind, form);
    Fitting {
        kind,
        untouched: whole.columns.iter().map(untouched).collect(),
        retyped: (0..origins.len()).filter(is_retyped).collect(),
        origins,
        limits: limits.clone(),
    }
}

/// The one key under which the table's rows were kept, which must still tell them apart.
fn key_of(table: &Table, history: &TableHistory) -> Result<Vec<String>> {
    let name = &table.name;
    let keys = history.forms.iter().map(|(_, form)| &form.key);
    let keys = BTreeSet::from_iter(keys.filter(|key| !key.is_empty()));
    if keys.len() > 1 {
        bail!(
            SchemaChanged,
            "the key of {name} changed between these runs, so nothing was undone; undo them one at a time"
        );
    }
    let Some(&key) = keys.first() else {
        return Ok(Vec::new());
    };
    let is_the_key = |columns: &[String]| {
        columns.len() == key.len() && key.iter().all(|column| columns.contains(column))
    };
    let mut unique = table.indexes.iter().filter(|index| index.unique);
    // A killed run may have left its new table without the key, which the next one adds.
    if !unique.any(|index| is_the_key(&index.columns)) && !is_the_key(&table.postponed_key) {
        bail!(
            SchemaChanged,
            "{name} no longer has a unique index on ({}), by which its rows were kept, so nothing was undone; \
             add one",
            key.join(", ")
        );
    }
    Ok(key.clone())
}

fn require_safe_deletes(table: &Table) -> Result<()> {
    if table.may_hide_referrers {
        bail!(
            PermissionDenied,
            "this login cannot see all the tables that deleting from {} could cascade to; grant it PROCESS",
            table.name
        );
    }
    Ok(())
}

fn dropped_columns(whole: &Write, history: &TableHistory) -> Option<String> {
    let kept = history.forms.iter().flat_map(|(_, form)| &form.columns);
    let kept = kept.map(|(name, _)| name.as_str());
    let dropped = BTreeSet::from_iter(kept.filter(|name| !whole.names().any(|it| it == *name)));
    let names = Vec::from_iter(dropped).join(", ");
    let table = &whole.table;
    (!names.is_empty()).then(|| format!("{table} no longer has {names}, which stays lost"))
}
