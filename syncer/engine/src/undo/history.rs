//! Reads what the log has of the runs that are to be undone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use redoflow_core::db::TableName;
use redoflow_core::spool::{SpillBuffer, Spool};
use redoflow_core::{Result, bail};
use redoflow_crds::state::job::JobCheckpoint;
use redoflow_crds::state::undo::RunId;

use super::rows::MEMORY_BYTES;
use crate::Context;
use crate::write::journal::{Form, Kind, Log, Place, Prelude, Record};
use crate::write::{StoredMarker, Target};

#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptRun {
    pub id: RunId,
    pub expires: Timestamp,
    pub is_undone: bool,
}

pub(super) async fn kept_runs(log: &Log) -> Result<Vec<KeptRun>> {
    let undone = log.runs(Kind::Undone).await?;
    let describe = |(id, expires)| KeptRun {
        id,
        expires: Timestamp::from_millisecond(expires).unwrap_or(Timestamp::MAX),
        is_undone: undone.contains_key(&id),
    };
    let runs = log.runs(Kind::Run).await?;
    Ok(runs.into_iter().map(describe).collect())
}

#[derive(Default)]
pub(super) struct History {
    /// Oldest first.
    pub runs: Vec<KeptRun>,
    /// From before the first of them.
    pub position: Option<JobCheckpoint>,
    /// The commit markers that they wrote, and those that these replaced.
    pub later_markers: Vec<StoredMarker>,
    pub earlier_markers: Vec<StoredMarker>,
    pub has_statements: bool,
    /// The tables that they created or altered.
    pub altered: BTreeSet<String>,
    pub tables: BTreeMap<TableName, TableHistory>,
}

/// One table's records, in the spool.
pub(super) struct TableHistory {
    /// Each form that a record has, with the record's kind.
    pub forms: Vec<(Kind, Form)>,
    records: SpillBuffer,
}

/// A record, and where it came from.
pub(super) struct Entry<'a> {
    /// Its place in [`TableHistory::forms`].
    pub form: usize,
    /// These bytes sort as the records were written.
    pub order: &'a [u8; 16],
    pub record: Record<'a>,
}

impl TableHistory {
    fn push(&mut self, kind: Kind, form: Form, place: Place, record: &[u8]) -> Result<()> {
        let form = (kind, form);
        let known = self.forms.iter().position(|other| *other == form);
        let index = known.unwrap_or(self.forms.len());
        self.forms.extend(known.is_none().then_some(form));
        let [epoch, piece] = [place.epoch, place.piece].map(i64::to_be_bytes);
        self.records
            .push(&[&index.to_be_bytes(), &epoch, &piece, record]);
        self.records.spill_above(MEMORY_BYTES)
    }

    pub fn each_record(&mut self, mut take: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        const PUSHED: &str = "it is what `push` wrote";
        self.records.rewind();
        while self.records.advance()? {
            let (form, rest) = self.records.record().split_first_chunk().expect(PUSHED);
            let (order, record) = rest.split_first_chunk().expect(PUSHED);
            take(Entry {
                form: usize::from_be_bytes(*form),
                order,
                record: Record(record),
            })?;
        }
        self.records.rewind();
        Ok(())
    }
}

impl History {
    /// Of the run `first` and all later ones. The target has been taken over, so they stay so.
    pub async fn read(
        target: &Target,
        log: &Log,
        first: RunId,
        context: &Context,
    ) -> Result<History> {
        let mut history = History {
            runs: kept_runs(log).await?,
            ..History::default()
        };
        history.runs.retain(|run| run.id >= first);
        history.read_preludes(target, log, first).await?;
        let spool = Spool::new(target.spool());
        for kind in [Kind::Keyed, Kind::Keyless, Kind::Stamped] {
            log.read(kind, first..=RunId(i64::MAX), |place, record| {
                context.progress.advance();
                let form = Record(record).form()?;
                let new = || TableHistory {
                    forms: Vec::new(),
                    records: SpillBuffer::new(&spool),
                };
                let table = history.tables.entry(form.table()).or_insert_with(new);
                table.push(kind, form, place, record)
            })
            .await?;
        }
        // Another resource's run removes what has expired, and is not fenced by this one.
        if !log.runs(Kind::Run).await?.contains_key(&first) {
            bail!(StateMissing, "run {first} has just expired");
        }
        Ok(history)
    }

    /// A worker that began later may have seen markers of this very run, but it had seen the
    /// earlier ones for its own ranges.
    async fn read_preludes(&mut self, target: &Target, log: &Log, first: RunId) -> Result<()> {
        let mut earlier = BTreeMap::new();
        let mut position = None;
        log.read(Kind::Run, first..=RunId(i64::MAX), |place, record| {
            let prelude = Prelude::decode(record)?;
            self.has_statements |= prelude.facts.has_statements;
            self.altered.extend(prelude.facts.altered);
            position.get_or_insert(prelude.position);
            let is_earlier = |marker: &StoredMarker| place.run == first && marker.epoch < first.0;
            let markers = prelude.markers.into_iter().filter(is_earlier);
            earlier.extend(markers.map(|marker| (marker.part.clone(), marker)));
            Ok(())
        })
        .await?;
        self.position = position.flatten();
        self.later_markers = target.stored_markers().await?;
        self.later_markers.retain(|marker| marker.epoch >= first.0);
        let replaced = |later: &StoredMarker| earlier.remove(&later.part);
        self.earlier_markers = self.later_markers.iter().filter_map(replaced).collect();
        Ok(())
    }
}
