//! Drops the rows that a target without a key already has, by comparing both sides as multisets.
//!
//! Equal rows pair off first. Those that are left pair off once more on the columns that identify a
//! row, so that one which has changed since it was written is not added again. The rest go on in
//! the order in which they came.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Value};
use redoflow_core::db::Scan;
use tokio::sync::mpsc;

use super::pairing::{Lacking, Pairing, Side};
use super::read::send;
use super::{Copier, KnownRows, Parcel, Transfer, read_batches, read_with};
use crate::plan::TargetPlan;
use crate::transform::Transformed;
use crate::write::respell_rows;

/// How a transfer knows which of its rows have been written before.
#[derive(Default)]
pub struct Present {
    /// The target's rows, in the columns of the write. It must include all that the transfer's rows
    /// could equal.
    pub target: Option<Scan>,
    /// Source rows that account for some of the target's: a target plan, the index of its mapping,
    /// and that mapping's scan.
    pub others: Vec<(Arc<TargetPlan>, usize, Scan)>,
    /// Rows that were written, whether or not the target still has them.
    pub known: KnownRows,
    /// None of those rows is among the target's any more.
    pub has_drained: bool,
    pub identity: Identity,
}

/// Indexes of the write's columns. Two rows that agree in them are one row at two times.
#[derive(Clone, Default)]
pub struct Identity {
    /// `None` for all.
    pub columns: Option<Vec<usize>>,
    /// Takes the place of `columns` if most rows are equal, which shows that the target was filled
    /// from this source.
    pub if_most_agree: Option<Vec<usize>>,
    pub proof: Proof,
}

/// What it shows that an offered row agrees with one of the target's in the columns of an
/// [`Identity`].
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Proof {
    /// They are one row.
    #[default]
    Whole,
    /// The same, but if more such rows are offered than the target has, nothing tells which are the
    /// new ones.
    ByCount,
    /// Nothing.
    None,
}

impl Present {
    /// For a comparison with every row that `target_plan` owns.
    pub fn in_target(target_plan: &TargetPlan, copier: &Copier) -> Present {
        let dialect = copier.target.pool().dialect();
        let keeps_rows = !dialect.capabilities().takes_events();
        let columns = &target_plan.write.columns;
        Present {
            target: keeps_rows.then(|| target_plan.owned_rows(dialect, columns)),
            ..Present::default()
        }
    }
}

impl Copier {
    /// Reads all but the transfer's own rows. It needs a connection to the target, so it comes
    /// before the session.
    pub(super) async fn gather_present(&self, transfer: &Transfer) -> Result<Option<Pairing>> {
        let Some(present) = &transfer.present else {
            return Ok(None);
        };
        let mut pairing = Pairing::new(&transfer.write.columns, &self.spool);
        if let Some(scan) = &present.target {
            let add = |batch: Batch| {
                self.progress.advance();
                batch
                    .rows()
                    .try_for_each(|row| pairing.add(Side::Target, row))
            };
            let read = match &self.draft {
                Some(draft) => draft.read_with_additions(scan, add).await,
                None => read_batches(self.target.pool(), scan, add).await,
            };
            read.map_err(|error| error.at(&transfer.write.table))?;
        }
        for (target_plan, mapping, scan) in &present.others {
            let mapping = &target_plan.mappings[*mapping];
            let pairing = &mut pairing;
            let place = |name: &str| target_plan.write.names().position(|other| other == name);
            let places: Vec<Option<usize>> = transfer.write.names().map(place).collect();
            let consume = |mut batches: mpsc::Receiver<Batch>| async move {
                while let Some(batch) = batches.recv().await {
                    self.progress.advance();
                    let mut content = Transformed::default();
                    mapping.rows.transform.batch(&batch, &mut content);
                    let mut rows = rearranged(&content.rows, &places);
                    respell_rows(self.target.pool(), &transfer.write, &mut rows).await?;
                    for row in rows.rows() {
                        pairing.add(Side::Written, row)?;
                    }
                }
                Ok(())
            };
            read_with(&self.source, scan, consume)
                .await
                .map_err(|error| error.at(&mapping.table.name))?;
        }
        Ok(Some(pairing))
    }

    pub(super) async fn drop_present(
        &self,
        transfer: &Transfer,
        mut pairing: Pairing,
        mut offered: mpsc::Receiver<Parcel>,
        reads: impl Future<Output = Result<Vec<()>>>,
        out: mpsc::Sender<Parcel>,
    ) -> Result<()> {
        let present = transfer.present.as_ref().expect("it has a pairing");
        let gather = async {
            let mut known = present.known.clone();
            while let Some(Parcel {
                mapping,
                mut content,
            }) = offered.recv().await
            {
                let mut rows = std::mem::take(&mut content.rows);
                let is_known: Vec<bool> = rows.rows().map(|row| known.take(row)).collect();
                respell_rows(self.target.pool(), &transfer.write, &mut rows).await?;
                for (row, is_known) in rows.rows().zip(is_known) {
                    match is_known {
                        true if present.has_drained => {}
                        true => pairing.add(Side::Written, row)?,
                        false => pairing.offer(mapping, row)?,
                    }
                }
                send(&out, mapping, content).await?;
            }
            Ok(())
        };
        tokio::try_join!(gather, reads)?;
        let lacking = pairing
            .finish(&present.identity)
            .map_err(|error| error.at(&transfer.write.table))?;
        self.send_lacking(lacking, &out).await
    }

    async fn send_lacking(&self, mut lacking: Lacking, out: &mpsc::Sender<Parcel>) -> Result<()> {
        let mut content = Transformed::default();
        let mut current = 0;
        while let Some((mapping, row)) = lacking.next()? {
            if mapping != current
                || self
                    .target
                    .is_full_batch(content.rows.len(), content.byte_size())
            {
                send(out, current, std::mem::take(&mut content)).await?;
                current = mapping;
            }
            content.rows.push_row(row);
        }
        send(out, current, content).await
    }
}

/// The values at `places`, with NULL for a column that the rows lack.
pub(super) fn rearranged(rows: &Batch, places: &[Option<usize>]) -> Batch {
    let mut result = Batch::with_capacity(rows.byte_size());
    for row in rows.rows() {
        let values: Vec<_> = row.values().collect();
        result.push_values(
            places
                .iter()
                .map(|place| place.map_or(Value::Null, |place| values[place])),
        );
    }
    result
}
