//! Tries again the rows that earlier runs rejected, and forgets those that have landed or left the source.
//!
//! A row that is refused again replaces its own record. So once a table's rows have all been tried, each record that
//! this run has not written is out of date.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::{Map, Value as Json};

use super::attempt::{Attempt, can_repeat};
use super::field::Field;
use super::landing_rejects::stored_source_key;
use super::shares::Task;
use crate::copy::{Transfer, read_batches, value_from_text};
use crate::data::{self, Batch, Column, Type};
use crate::db::{Action, KEYS_PER_LOOKUP};
use crate::error::RejectKind;
use crate::plan::{Load, Plan};
use crate::write::{Backlog, Kept, RecordId, Target};
use crate::{Reason, Result};

/// Past this many, reading the whole table is about as quick as looking the keys up.
const MOST_KEYS: usize = 10_000;

/// The records that were in `redoflow_rejects` when the attempt began, by target table.
pub(super) struct Outstanding {
    by_table: BTreeMap<String, Vec<Record>>,
    /// `where` and `query` may hold variables that change from run to run.
    selections_vary: bool,
}

pub(super) struct Record {
    pub id: RecordId,
    /// The text of the key's columns, or without a key of the source's.
    key: Map<String, Json>,
    /// This run selects the same rows as the one that rejected it. One for another day, say, cannot tell its fate.
    pub is_selected: bool,
}

impl Outstanding {
    pub async fn read(plan: &Plan, target: &Target, selections_vary: bool) -> Result<Outstanding> {
        let mut outstanding = Outstanding { by_table: BTreeMap::new(), selections_vary };
        let Some(tables) = target.rejects().tables() else { return Ok(outstanding) };
        let mut loads: BTreeMap<String, Vec<&Load>> = BTreeMap::new();
        for load in &plan.loads {
            loads.entry(load.table.name.to_string()).or_default().push(load);
        }
        read_batches(target.pool(), &tables.records(), |batch| {
            for kept in batch.rows().map(Kept::of) {
                let Some(loads) = loads.get(kept.table) else { continue };
                let mut key: Map<String, Json> = serde_json::from_str(kept.row).unwrap_or_default();
                key.retain(|name, _| loads.iter().any(|load| naming_columns(load).iter().any(|key| key.name == *name)));
                let selects = |load: &&Load| {
                    let reads_all = load.entry.where_sql.is_none() && load.entry.query.is_none();
                    reads_all || kept.id.selection() == Some(&RecordId::selection_of(&load.entry))
                };
                let is_selected = !selections_vary || loads.iter().any(selects);
                outstanding.by_table.entry(kept.table.to_owned()).or_default().push(Record {
                    id: kept.id,
                    key,
                    is_selected,
                });
            }
            Ok(())
        })
        .await?;
        Ok(outstanding)
    }

    pub fn of(&self, load: &Load) -> &[Record] {
        self.by_table.get(&load.table.name.to_string()).map_or(&[], Vec::as_slice)
    }

    /// Whether a row of the table could not be deleted, which only a key comparison may try again.
    pub fn has_removals(&self, load: &Load) -> bool {
        self.of(load).iter().any(|record| record.id.kind() == Some(RejectKind::Removal))
    }
}

fn naming_columns(load: &Load) -> Vec<Column> {
    match load.write.key.is_empty() {
        true => stored_source_key(load).map(|(_, in_target)| in_target).unwrap_or_default(),
        false => load.write.key_columns().cloned().collect(),
    }
}

impl Attempt {
    /// Whether the table has rejected rows that its pass, if it `has_pass`, will not read anyway.
    pub(super) fn must_retry_rejects(&self, task: &Task, has_pass: bool) -> bool {
        let has_rejects = !self.outstanding.of(&task.load).is_empty() || self.has_lost_records(task);
        task.leads && has_rejects && !(has_pass && self.reads_every_row(task))
    }

    /// Whether a table with neither key nor watermark is given the rows of an earlier run again, for the sake of
    /// those that it rejected: the same day, or the whole source once more. It must then get only what it lacks.
    pub(super) fn repeats_for_rejects(&self, task: &Task) -> bool {
        let entry = &task.load.entry;
        let reads_the_same_rows = match entry.where_sql.is_some() || entry.query.is_some() {
            true => self.outstanding.selections_vary,
            false => self.spec.schedule.is_none(),
        };
        !can_repeat(task)
            && entry.watermark.is_empty()
            && reads_the_same_rows
            && self.reads_every_row(task)
            && self.outstanding.of(&task.load).iter().any(|record| record.is_selected)
    }

    /// Somebody has removed records since the last run, so only the whole table shows which rows are missing.
    pub(super) fn has_lost_records(&self, task: &Task) -> bool {
        self.outstanding.of(&task.load).len() < self.positions.get(&task.parts[0].name).rejects
    }

    /// For the next run's [`Attempt::has_lost_records`].
    pub(super) async fn count_records(&self, plan: &Plan, field: &Field) -> Result<()> {
        let left = Outstanding::read(plan, &self.copier.target, false).await?;
        for task in field.tasks.iter().filter(|task| task.leads) {
            self.positions.change(&task.parts[0].name, |table| table.rejects = left.of(&task.load).len());
        }
        Ok(())
    }

    pub(super) async fn retry_rejects(&self, task: &Task, backlog: &Backlog) -> Result<()> {
        let load = &task.load;
        let mut keys = Batch::new();
        let mut has_all_keys = !self.has_lost_records(task);
        for record in self.outstanding.of(load) {
            let is_keyed = self.push_key(load, record, &mut keys);
            has_all_keys &= is_keyed || !record.is_selected;
        }
        let mut by_key = self.copier.scans_by_key(load, &keys).filter(|_| has_all_keys && keys.len() <= MOST_KEYS);
        if by_key.is_some() && self.may_have_new_key(load).await? {
            by_key = None;
        }
        let transfer = match by_key {
            Some(scans) if load.is_idempotent() => Transfer::new(load, scans),
            _ => match self.second_reading(task)? {
                Some(transfer) => transfer,
                None => return Ok(()),
            },
        };
        self.copier.copy(Transfer { backlog: Some(backlog.clone()), ..transfer }).await.map(drop)
    }

    /// Whether a rejected row is no longer under its key. It may have been corrected, and not deleted.
    /// Where several have one key, finding that key does not show that all of them still have it.
    async fn may_have_new_key(&self, load: &Load) -> Result<bool> {
        let is_to_land = |record: &&Record| record.is_selected && record.id.kind() != Some(RejectKind::Removal);
        let records: Vec<&Record> = self.outstanding.of(load).iter().filter(is_to_land).collect();
        let keys: HashSet<_> = records.iter().map(|record| &record.key).collect();
        Ok(keys.len() < records.len() || self.still_in_source(load, &records).await?.len() < records.len())
    }

    /// Appends the record's key as the target has it, and says whether it has one.
    fn push_key(&self, load: &Load, record: &Record, keys: &mut Batch) -> bool {
        let key: Vec<Column> = load.write.key_columns().cloned().collect();
        record.id.kind() != Some(RejectKind::Unkeyed) && !key.is_empty() && self.push_values(record, &key, keys)
    }

    /// Appends a row of the record's values in `columns`, and says whether it has them all.
    pub(super) fn push_values(&self, record: &Record, columns: &[Column], rows: &mut Batch) -> bool {
        let limits = &self.copier.target.pool().dialect().capabilities().limits;
        let mut push = |column: &Column| {
            // Where a column takes any kind of value, the text does not say which kind it was.
            if column.ty == Type::Other && limits.any_value {
                return None;
            }
            let value = value_from_text(record.key.get(&column.name)?.as_str()?, column).ok()?;
            data::fit(value.row(0).get(0), column.ty, column, limits, rows).ok()
        };
        let has_all = columns.iter().all(|column| push(column).is_some());
        if has_all {
            rows.end_row();
        } else {
            rows.abandon_row();
        }
        has_all
    }

    /// Removes the records that are out of date, and makes the resource `Degraded` for the others.
    pub(super) async fn forget_landed_rejects(&self, field: &Field, all_tasks: &[std::sync::Arc<Task>]) -> Result<()> {
        let target = &self.copier.target;
        let Some(tables) = target.rejects().tables() else { return Ok(()) };
        let mut outdated = Vec::new();
        let mut seen = BTreeSet::new();
        for task in all_tasks.iter().filter(|task| task.leads && seen.insert(&task.load.table.name)) {
            let can_retry = self.can_read_again(task) || self.landing_rejects(task).is_some();
            let was_tried = can_retry && !field.failed_tables.contains(&task.load.table.name);
            let mut missing = 0;
            let mut unselected = Vec::new();
            for record in self.outstanding.of(&task.load) {
                if target.rejects().has_recorded(&record.id) {
                    continue;
                } else if !was_tried {
                    missing += 1;
                } else if record.is_selected {
                    outdated.push(record.id.clone());
                } else {
                    unselected.push(record);
                }
            }
            // Those that this run selects after all have been tried by their keys.
            let landed = self.still_in_source(&task.load, &unselected).await?;
            missing += unselected.len() - landed.len();
            outdated.extend(landed);
            if missing > 0 {
                let message = format!(
                    "{} still lacks rows that earlier runs rejected ({missing}); `redoflow rejects` lists them",
                    task.load.table.name
                );
                self.context.progress.warn(Reason::RowsRejected, &task.load.table.name.to_string(), message);
            }
        }
        if outdated.is_empty() {
            return Ok(());
        }
        let mut session = target.session().await?;
        tables.remove(session.transaction().await?, &outdated).await?;
        session.finish(&[]).await.map(drop)
    }

    /// The records whose keys are among the rows that this run selects.
    async fn still_in_source(&self, load: &Load, records: &[&Record]) -> Result<Vec<RecordId>> {
        let by_key = load.write.by_key(Action::Delete);
        let mut selected = Vec::new();
        for part in records.chunks(KEYS_PER_LOOKUP) {
            let (mut keys, mut ids) = (Batch::new(), Vec::new());
            for record in part {
                if self.push_key(load, record, &mut keys) {
                    ids.push(&record.id);
                }
            }
            if keys.is_empty() {
                continue;
            }
            let missing = self.copier.still_missing(load, &by_key, &keys).await?;
            for (key, id) in keys.rows().zip(ids) {
                if !missing.rows().any(|other| other == key) {
                    selected.push(id.clone());
                }
            }
        }
        Ok(selected)
    }
}
