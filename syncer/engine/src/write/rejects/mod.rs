//! The error limit, and the rows that `redoflow_rejects` keeps within it.

mod record;
mod tables;

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use record::RecordId;
pub(super) use record::{Fidelity, Record};
use redoflow_core::db::{Counts, Write};
use redoflow_core::{RejectKind, Result, bail, error};
use redoflow_crds::{Common, StoreKind};
pub use tables::{Kept, RejectTables};

use super::OwnTable;
use crate::plan::Plan;
use crate::transform::Reject;

pub struct Rejects {
    writer: String,
    /// The upsert of `redoflow_rejects`. `None` when no row may fail.
    write: Option<Write>,
    /// `None` when no row may fail and none ever has, or the records cannot be read back.
    tables: Option<RejectTables>,
    /// By mapping: its target table, and [`RecordId::selection_of`] its entry.
    mappings: HashMap<String, (String, String)>,
    /// The digests of the rows that a person has given up.
    discarded: HashSet<String>,
    most_rows: u64,
    most_percent: Option<f64>,
    hides_keys: bool,
    /// Since the takeover.
    tally: Mutex<Tally>,
}

/// Rows that count against the limit.
#[derive(Default)]
pub(super) struct Tally {
    rows: u64,
    recorded: HashSet<RecordId>,
}

impl Rejects {
    pub(super) async fn open(plan: &Plan, spec: &Common, writer: &str) -> Result<Self> {
        let is_tolerant = OwnTable::needed(&plan.target, spec).contains(&OwnTable::Rejects);
        let write = match is_tolerant {
            true => Some(OwnTable::Rejects.open(&plan.target).await?),
            false => None,
        };
        let found = Rejects::find(plan, spec, writer).await?;
        Ok(Rejects { write, ..found })
    }

    /// It creates no table, and so can admit no row.
    pub(super) async fn find(plan: &Plan, spec: &Common, writer: &str) -> Result<Self> {
        let is_tolerant = OwnTable::needed(&plan.target, spec).contains(&OwnTable::Rejects);
        let tables = RejectTables::find(&plan.target, writer).await?;
        let discarded = match &tables {
            Some(tables) => tables.discarded().await?,
            None => HashSet::new(),
        };
        let mut mappings = HashMap::new();
        for target_plan in &plan.target_plans {
            let place = (
                target_plan.table.name.to_string(),
                RecordId::selection_of(&target_plan.entry),
            );
            mappings.extend(
                target_plan
                    .mappings
                    .iter()
                    .map(|mapping| (mapping.name.clone(), place.clone())),
            );
        }
        let limit = spec.error_limit.clone().unwrap_or_default();
        Ok(Rejects {
            writer: writer.to_owned(),
            write: None,
            tables,
            mappings,
            discarded,
            most_rows: if is_tolerant {
                limit.rows().unwrap_or(u64::MAX)
            } else {
                0
            },
            most_percent: limit.percent(),
            hides_keys: spec.store() == StoreKind::Secret,
            tally: Mutex::default(),
        })
    }

    pub fn tables(&self) -> Option<&RejectTables> {
        self.tables.as_ref()
    }

    /// Whether the row has been rejected since the takeover.
    pub fn has_recorded(&self, id: &RecordId) -> bool {
        self.tally().recorded.contains(id)
    }

    /// Makes these records, of earlier runs too, the only ones that count against the limit.
    pub fn count_only(&self, recorded: HashSet<RecordId>) {
        *self.tally() = Tally {
            rows: recorded.len() as u64,
            recorded,
        };
    }

    /// The records count no more.
    pub fn release<'a>(&self, ids: impl IntoIterator<Item = &'a RecordId>) {
        let mut tally = self.tally();
        for id in ids {
            if tally.recorded.remove(id) {
                tally.rows -= 1;
            }
        }
    }

    pub fn recorded_count(&self) -> usize {
        self.tally().recorded.len()
    }

    pub fn recorded_except(&self, is_known: impl Fn(&RecordId) -> bool) -> Vec<RecordId> {
        self.tally()
            .recorded
            .iter()
            .filter(|id| !is_known(id))
            .cloned()
            .collect()
    }

    /// How many refused rows are worth finding, after `pending` that are yet to be admitted. More
    /// pass the limit.
    pub(super) fn tolerance(&self, pending: &Tally) -> usize {
        let tally = self.tally();
        let left = usize::try_from(self.most_rows.saturating_sub(tally.rows + pending.rows))
            .unwrap_or(usize::MAX);
        left.saturating_add(self.discarded.len() + tally.recorded.len())
    }

    /// Adds the row to `pending` if [`Rejects::admit`] would count it, or gives its refusal.
    pub(super) fn foresee(
        &self,
        mapping: &str,
        reject: &Reject,
        pending: &mut Tally,
    ) -> Result<()> {
        let record = self.record(mapping, reject);
        let tally = self.tally();
        if self.is_excused(&record, &tally) || self.is_excused(&record, pending) {
            return Ok(());
        }
        if tally.rows + pending.rows >= self.most_rows {
            return Err(self.refusal(&record).of_mapping(mapping));
        }
        pending.rows += 1;
        pending.recorded.insert(record.id);
        Ok(())
    }

    /// Whether a person has given the row up.
    pub fn is_discarded(&self, mapping: &str, reject: &Reject) -> bool {
        self.is_excused(&self.record(mapping, reject), &Tally::default())
    }

    /// The refusal that the row would meet after `earlier` others.
    pub fn check_count(&self, mapping: &str, reject: &Reject, earlier: u64) -> Result<()> {
        match earlier >= self.most_rows {
            true => Err(self.refusal(&self.record(mapping, reject))),
            false => Ok(()),
        }
    }

    /// Counts the rejects against the limit, and gives a record for each that counts.
    pub(super) fn admit<'a>(
        &'a self,
        mapping: &str,
        rejects: &'a [Reject],
    ) -> Result<Vec<Record<'a>>> {
        let mut tally = self.tally();
        let mut records = Vec::new();
        for reject in rejects {
            let record = self.record(mapping, reject);
            if self.is_excused(&record, &tally) {
                continue;
            }
            if tally.rows >= self.most_rows {
                return Err(self.refusal(&record).of_mapping(mapping));
            }
            tally.rows += 1;
            tally.recorded.insert(record.id.clone());
            records.push(record);
        }
        Ok(records)
    }

    /// The upsert of `redoflow_rejects`, for the records that [`Rejects::admit`] gave.
    pub(super) fn write(&self) -> &Write {
        self.write.as_ref().expect("no row is admitted without it")
    }

    /// Applies `errorLimit.percent`, which means something only once `counts` is a fair sample.
    pub fn check_share(&self, subject: &str, counts: Counts) -> Result<()> {
        match self.most_percent {
            Some(most) if counts.rejected as f64 * 100.0 > counts.read as f64 * most => bail!(
                RowRejected,
                "{subject}: {} of {} rows were rejected, more than errorLimit.percent ({most}); redoflow_rejects has them, with the causes",
                counts.rejected,
                counts.read
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn describe(&self, record: &Record<'_>) -> String {
        let Record { table, reject, .. } = record;
        let verb = if reject.kind == RejectKind::Removal {
            "give up"
        } else {
            "take"
        };
        match self.hides_keys || reject.key.is_empty() {
            true => format!("{table} cannot {verb} a row: {}", reject.cause),
            false => format!(
                "{table} cannot {verb} the row {}: {}",
                reject.key, reject.cause
            ),
        }
    }

    /// A row that is read again gets the same id, and so replaces its own record.
    fn record<'a>(&'a self, mapping: &str, reject: &'a Reject) -> Record<'a> {
        let (table, selection) = &self.mappings[mapping];
        let digest = RecordId::digest_row(&self.writer, table, &reject.key, &reject.row);
        Record {
            id: RecordId::new(reject.kind, selection, &digest),
            writer: &self.writer,
            table,
            reject,
        }
    }

    /// A row that is rejected twice counts once. Without a key it may well be another row with the
    /// same values.
    fn is_excused(&self, record: &Record<'_>, tally: &Tally) -> bool {
        let is_discarded = record
            .id
            .row_digest()
            .is_some_and(|digest| self.discarded.contains(digest));
        is_discarded || !record.reject.key.is_empty() && tally.recorded.contains(&record.id)
    }

    fn refusal(&self, record: &Record<'_>) -> redoflow_core::Error {
        let fix = match self.most_rows {
            0 => "Correct the row or the mapping, or set errorLimit to keep such rows in redoflow_rejects".to_owned(),
            most => format!(
                "That is more than errorLimit.rows ({most}); correct the rows or the mapping, raise it, or give up \
                 the rows that are kept with `redoflow rejects --discard`"
            ),
        };
        error!(RowRejected, "{}. {fix}", self.describe(record))
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
