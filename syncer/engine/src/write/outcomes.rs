//! `redoflow_outcomes`: what the target's triggers have made of the rows that they changed.
//!
//! Such a row differs from its source's for good, so each full read would write it again. Its
//! outcome is a digest of the row as given, the row as stored and the triggers, and commits with
//! it. A row is skipped only while all three are the same. A lost outcome costs one more write.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use redoflow_core::data::{Batch, Column, Row, Value, comparable_as_spelt};
use redoflow_core::db::{
    Action, Counts, KEYS_PER_LOOKUP, Pool, Relation, Scan, Write, key_predicate,
};
use redoflow_core::{Error, Reason, Result, names};
use redoflow_crds::Common;

use super::{OwnTable, Session, StoredRows, key_bytes};
use crate::plan::{Plan, Rewriting, TargetPlan};

/// By the mapping's name. Most have none.
#[derive(Default)]
pub(super) struct Outcomes(BTreeMap<String, Arc<Tracker>>);

/// Keeps the outcomes of one target plan's rows.
struct Tracker {
    target_plan: Arc<TargetPlan>,
    rewriting: Rewriting,
    /// The written columns, and then the table's others, which a trigger may read.
    columns: Vec<Column>,
    /// Into `redoflow_outcomes`.
    upsert: Write,
    /// Stands for the writer and the table.
    owner: String,
    /// Stands for all but the row that decides an outcome.
    basis: String,
}

/// What is to be written of a batch.
pub(super) struct Due<'a> {
    pub rows: Cow<'a, Batch>,
    /// Counts the other rows.
    pub skipped: Counts,
    tracker: Option<Arc<Tracker>>,
    /// Those of `rows` that may get an outcome, by their places, as they were. `None` is a new row.
    watched: Vec<(usize, Option<Stored>)>,
}

/// A stored row, beside the one that is given for it.
struct Stored {
    outcome: String,
    /// The places of the updated columns that are not as given.
    differences: BTreeSet<usize>,
}

impl Outcomes {
    pub async fn open(plan: &Plan, spec: &Common, writer: &str) -> Result<Outcomes> {
        let mut by_mapping = BTreeMap::new();
        for target_plan in &plan.target_plans {
            let Some(rewriting) = target_plan.triggered.tracked() else {
                continue;
            };
            match Tracker::open(&plan.target, target_plan, rewriting, spec, writer).await {
                Ok(tracker) => {
                    let tracker = Arc::new(tracker);
                    let names = target_plan.mappings.iter().map(|it| it.name.clone());
                    by_mapping.extend(names.map(|name| (name, tracker.clone())));
                }
                Err(error) if error.reason.is_transient() => return Err(error),
                Err(error) => tracing::warn!(
                    "each full read writes the rows of {} that its triggers change: {error}",
                    target_plan.table.name
                ),
            }
        }
        Ok(Outcomes(by_mapping))
    }
}

impl<'a> Due<'a> {
    /// Leaves out the rows whose stored outcome shows that writing them would bring nothing new.
    pub async fn of(
        session: &mut Session,
        mapping: &str,
        write: &Write,
        batch: &'a Batch,
    ) -> Result<Due<'a>> {
        let tracker = session.target().0.outcomes.0.get(mapping);
        let tracker = tracker.filter(|tracker| tracker.covers(write)).cloned();
        let mut due = Due {
            rows: Cow::Borrowed(batch),
            skipped: Counts::default(),
            tracker: tracker.clone(),
            watched: Vec::new(),
        };
        let Some(tracker) = tracker else {
            return Ok(due);
        };
        if write.action == Action::Append {
            due.watched = (0..batch.len()).map(|place| (place, None)).collect();
            return Ok(due);
        }
        let mut rows = Batch::new();
        for chunk in Vec::from_iter(batch.rows()).chunks(KEYS_PER_LOOKUP) {
            let stored = tracker.read_stored(session, chunk).await?;
            let known = tracker.read_outcomes(session, chunk, &stored).await?;
            for (&row, stored) in chunk.iter().zip(stored) {
                if matches!(&stored, Some(stored) if known.contains(&stored.outcome)) {
                    due.skipped.unchanged += 1;
                    continue;
                }
                if tracker.may_get_outcome(stored.as_ref()) {
                    due.watched.push((rows.len(), stored));
                }
                rows.push_row(row);
            }
        }
        due.rows = Cow::Owned(rows);
        Ok(due)
    }

    /// For when all of the rows have been written.
    pub async fn record_outcomes(&self, session: &mut Session) -> Result<()> {
        let Some(tracker) = &self.tracker else {
            return Ok(());
        };
        let given = Vec::from_iter(self.rows.rows());
        let mut outcomes = Batch::new();
        for chunk in self.watched.chunks(KEYS_PER_LOOKUP) {
            let rows = Vec::from_iter(chunk.iter().map(|(place, _)| given[*place]));
            let stored = tracker.read_stored(session, &rows).await?;
            for ((place, before), after) in chunk.iter().zip(stored) {
                if let Some(after) = after.filter(|it| tracker.is_final(before.as_ref(), it)) {
                    let id = tracker.id(given[*place]);
                    outcomes.push_values([Value::Text(&id), Value::Text(&after.outcome)]);
                }
            }
        }
        if outcomes.is_empty() {
            return Ok(());
        }
        let connection = session.transaction().await?;
        let written = connection.write(&tracker.upsert, &outcomes).await;
        written.map(drop).map_err(|error| {
            // The rows are in, so this is no refusal of theirs.
            let reason = match error.reason {
                Reason::RowRejected => Reason::SqlFailed,
                other => other,
            };
            Error::new(reason, error.message).at(&tracker.upsert.table)
        })
    }
}

impl Tracker {
    /// It tries its rights now, since a refusal would later end a transaction.
    async fn open(
        target: &Pool,
        target_plan: &Arc<TargetPlan>,
        rewriting: &Rewriting,
        spec: &Common,
        writer: &str,
    ) -> Result<Tracker> {
        let TargetPlan { table, write, .. } = &**target_plan;
        let sql = target.sql()?;
        let is_unwritten = |column: &&Column| write.names().all(|name| name != column.name);
        let others = table.columns.iter().filter(is_unwritten);
        let columns = Vec::from_iter(write.columns.iter().chain(others).cloned());
        let scan = Scan::new(sql, Relation::Table(table.name.clone()), &columns);
        let no_rows = scan.and(["1 = 0".to_owned()]).query(sql);
        target.fetch(&no_rows).await?;

        let upsert = OwnTable::Outcomes.open(target).await?;
        let own_table = sql.table(&upsert.table);
        let outcome = sql.quote(&upsert.columns[1].name);
        let rehearsals = [
            format!("INSERT INTO {own_table} SELECT * FROM {own_table} WHERE 1 = 0"),
            format!("UPDATE {own_table} SET {outcome} = {outcome} WHERE 1 = 0"),
        ];
        target.execute(&rehearsals).await?;

        let settings = spec.target.session_sql.iter().map(String::as_str);
        let updated = write.updated_columns().map(|column| column.name.as_str());
        let basis = write.names().chain(updated).chain(settings);
        Ok(Tracker {
            target_plan: target_plan.clone(),
            rewriting: rewriting.clone(),
            columns,
            upsert,
            owner: names::digest([writer, &table.name.schema, &table.name.name]),
            basis: names::digest(basis.chain([rewriting.digest.as_str()])),
        })
    }

    fn covers(&self, write: &Write) -> bool {
        let is_tracked = match write.action {
            Action::Upsert | Action::Update => true,
            Action::Append => self.rewriting.repeats_inserts,
            Action::Insert | Action::Delete | Action::Rekey => false,
        };
        is_tracked && *write == self.target_plan.write.with_action(write.action)
    }

    /// A row that differs is sure to be written, and so locked against other writers.
    fn may_get_outcome(&self, before: Option<&Stored>) -> bool {
        before.map_or(self.rewriting.repeats_inserts, |it| self.is_rewritten(it))
    }

    fn is_rewritten(&self, stored: &Stored) -> bool {
        let mut places = self.rewriting.places.iter();
        places.any(|place| stored.differences.contains(place))
    }

    /// Whether a further write of the same row would bring it no closer to the source's.
    fn is_final(&self, before: Option<&Stored>, after: &Stored) -> bool {
        let version = self.target_plan.write.version;
        let is_held_back = version.is_some_and(|place| after.differences.contains(&place));
        if is_held_back || !self.is_rewritten(after) {
            return false;
        }
        let Some(before) = before else { return true };
        let has_come_closer = !before.differences.is_subset(&after.differences);
        !has_come_closer || self.rewriting.repeats_updates
    }

    /// One for each of `rows`, which are few.
    async fn read_stored(
        &self,
        session: &mut Session,
        rows: &[Row<'_>],
    ) -> Result<Vec<Option<Stored>>> {
        let write = &self.target_plan.write;
        let mut keys = Batch::new();
        for row in rows {
            keys.push_values(write.key.iter().map(|&place| row.get(place)));
        }
        let stored = StoredRows::read(session, write, keys, &self.columns).await?;
        let compare = |(place, &given)| Some(self.compare(given, stored.get(place)?));
        Ok(rows.iter().enumerate().map(compare).collect())
    }

    fn compare(&self, given: Row<'_>, stored: Row<'_>) -> Stored {
        let write = &self.target_plan.write;
        let values = given.values().zip(stored.values()).enumerate();
        let mut differences = BTreeSet::new();
        for (place, (given, stored)) in values.filter(|it| write.update_columns.contains(&it.0)) {
            let spelling = |value| {
                let mut bytes = Vec::new();
                comparable_as_spelt(value, &write.columns[place], &mut bytes);
                bytes
            };
            if spelling(given) != spelling(stored) {
                differences.insert(place);
            }
        }
        let parts = [self.basis.as_bytes(), given.as_bytes(), stored.as_bytes()];
        Stored {
            outcome: names::long_digest(parts),
            differences,
        }
    }

    /// Those that are recorded for `rows`.
    async fn read_outcomes(
        &self,
        session: &mut Session,
        rows: &[Row<'_>],
        stored: &[Option<Stored>],
    ) -> Result<HashSet<String>> {
        let mut ids = Batch::new();
        for (&row, stored) in rows.iter().zip(stored) {
            if stored.as_ref().is_some_and(|it| self.is_rewritten(it)) {
                ids.push_values([Value::Text(&self.id(row))]);
            }
        }
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        let target = session.target().clone();
        let sql = target.pool().sql()?;
        let (id, outcome) = self.upsert.columns.split_at(1);
        let scan = Scan::new(sql, Relation::Table(self.upsert.table.clone()), outcome);
        let query = scan.and([key_predicate(sql, id, &ids)]).query(sql);
        let found = session.transaction().await?.fetch(&query).await;
        let found = found.map_err(|error| error.at(&self.upsert.table))?;
        Ok(found.rows().map(|row| row.get(0).to_string()).collect())
    }

    fn id(&self, row: Row<'_>) -> String {
        let key = key_bytes(&self.target_plan.write, row);
        names::long_digest([self.owner.as_bytes(), &key])
    }
}
