//! For the rows of a mirror that have left their key in the source, where its undo is gone too.
//!
//! Only the target then has the values that such a row took to another key, and those to which
//! `DBMS_LOB` made its last edits. That matters most where deleted rows are kept.

use std::collections::BTreeSet;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Type, Value};
use redoflow_core::log::Edit;
use redoflow_core::spool::{Shelf, Spool};

use super::lookup::{Address, Found, Moment};
use super::memory::Memory;
use super::{Gaps, is_history, row_name};
use crate::stream::apply::changes::Change;
use crate::stream::apply::event::RowId;
use crate::stream::apply::tables::Tables;
use crate::stream::route::Route;
use crate::transform::Source;
use crate::write::{Target, fill_absent};

const MEMORY_BYTES: usize = 1 << 20;
const MOST_WRITERS: usize = 8;

pub(super) struct Kept {
    target: Target,
    /// The values that have changed since the target's last commit, by their row's address and
    /// their input. Each has the ROWIDs of the rows that brought the change.
    outdated: Shelf,
    /// The routes and inputs whose loss has been reported.
    reported: BTreeSet<(usize, usize)>,
}

fn value_name(address: &Address, input: usize) -> Vec<u8> {
    [&address.name[..], &input.to_be_bytes()].concat()
}

/// The place of a column that holds the input as it is, and is set by every update.
fn stored_place(route: &Route, input: usize) -> Option<usize> {
    let outputs = &route.mapping().rows.transform.outputs;
    route
        .target_plan
        .write
        .update_columns
        .iter()
        .copied()
        .find(|&place| {
            let types = (route.inputs[input].ty, outputs[place].column.ty);
            matches!(outputs[place].source, Source::Input(own) if own == input)
                && matches!(
                    types,
                    (Type::Text { .. }, Type::Text { .. })
                        | (Type::Bytes { .. }, Type::Bytes { .. })
                )
        })
}

impl Kept {
    pub fn new(target: &Target, spool: &Spool) -> Kept {
        Kept {
            target: target.clone(),
            outdated: Shelf::new(spool, MEMORY_BYTES),
            reported: BTreeSet::new(),
        }
    }

    pub fn note_commit(&mut self) {
        self.outdated.clear();
    }

    /// In a shift of keys, a row comes to a key before the one that the target has there leaves it.
    fn is_current(&self, value: &[u8], row: RowId) -> Result<bool> {
        let writers = self.outdated.get(value)?.unwrap_or_default();
        let mut writers = writers.as_chunks().0.iter().copied().map(RowId::from_bytes);
        Ok(writers.all(|writer| writer.is_of_another_row(row)))
    }

    fn outdate(&mut self, value: &[u8], row: RowId) -> Result<()> {
        let mut writers = self.outdated.get(value)?.unwrap_or_default();
        let known = writers.as_chunks().0;
        // No ROWID stands for any row.
        let writer = if known.len() < MOST_WRITERS {
            row
        } else {
            RowId::default()
        };
        if known.contains(&writer.to_bytes()) {
            return Ok(());
        }
        writers.extend(writer.to_bytes());
        self.outdated.put(value, &writers)
    }

    /// The row before such a change, with the values that the target has for it, if the source no
    /// longer knows it. The row that has its key today may be another.
    pub async fn stored_row(
        &self,
        tables: &Tables,
        memory: &Memory,
        change: &Change,
        gaps: &Gaps,
        rows: &Batch,
        found: &Found,
    ) -> Result<Option<Batch>> {
        let route = &tables.routes[change.route];
        let Some((before, after)) = change
            .before
            .zip(change.after)
            .filter(|_| !is_history(route))
        else {
            return Ok(None);
        };
        let before = rows.row(before);
        let after = rows.row(after);
        let address_of = |row| Address::of(change.route, route, row, &gaps.row_id);
        let (Some(address), Some(new_address)) = (address_of(before), address_of(after)) else {
            return Ok(None);
        };
        let edits_in_place = gaps
            .edits
            .iter()
            .any(|(_, edit)| matches!(edit, Edit::InPlace(_)));
        let is_found = found.get(&address, Moment::BeforeCommit).is_some()
            || gaps.is_last && found.get(&new_address, Moment::AfterCommit).is_some();
        let is_remembered = memory.has_whole_row(&row_name(tables, &address, gaps))?;
        let may_stay_at_new_key =
            route.target_plan.keeps_deleted_rows() && address.name != new_address.name;
        if is_found || is_remembered || !edits_in_place && !may_stay_at_new_key {
            return Ok(None);
        }
        let mut mapped = Batch::new();
        if route
            .mapping()
            .rows
            .transform
            .row(&Vec::from_iter(before.values()), &mut mapped)
            .is_err()
        {
            return Ok(None);
        }
        let mut session = self.target.session().await?;
        let stored = fill_absent(&mut session, &route.target_plan.write, mapped).await?;
        session.finish(&[]).await?;

        let mut row = Batch::new();
        for input in 0..route.inputs.len() {
            let is_current = self.is_current(&value_name(&address, input), change.row_id)?;
            let value = stored_place(route, input).map(|place| stored.row(0).get(place));
            // A row that the target lacks has NULL too, so that is no base for an edit. But a row
            // that moves must bring it along, or it would get the value that its new key has.
            let may_be_null = !edits_in_place && route.inputs[input].nullable;
            row.push(
                value
                    .filter(|value| is_current && (may_be_null || !value.is_null()))
                    .unwrap_or(Value::Absent),
            );
        }
        row.end_row();
        Ok(Some(row))
    }

    /// For values that only the source's present row has, which may not be applied.
    pub fn report_outrun(&mut self, tables: &Tables, index: usize, unknown: &[usize]) {
        let route = &tables.routes[index];
        for &input in unknown {
            if self.reported.insert((index, input)) {
                tracing::warn!(
                    "{}: the log lacks {} for the commit at {}, and its row has changed since; unless a \
                     later change is applied, the row has the target's earlier value there, or NULL",
                    route.name(),
                    route.inputs[input].name,
                    route.log.describe(tables.current.scn)
                );
            }
        }
    }

    /// Notes the values that the target no longer has right, and reports those that nobody knows.
    ///
    /// `after` is the row as the redo gives it, and `unknown` are the inputs that no source could
    /// fill in.
    pub fn note_written_values(
        &mut self,
        tables: &Tables,
        change: &Change,
        gaps: &Gaps,
        after: Row<'_>,
        [old_address, new_address]: [&Option<Address>; 2],
        unknown: &[usize],
    ) -> Result<()> {
        let route = &tables.routes[change.route];
        let Some(address) = new_address.as_ref().filter(|_| !is_history(route)) else {
            return Ok(());
        };
        let has_moved = old_address
            .as_ref()
            .is_none_or(|old| old.name != address.name);
        for (input, value) in after
            .values()
            .enumerate()
            .filter(|(input, _)| !route.is_logged(*input))
        {
            let is_edited = gaps.edits.iter().any(|(edited, _)| *edited == input);
            if has_moved || is_edited || value != Value::Absent {
                self.outdate(&value_name(address, input), change.row_id)?;
            }
            let is_lost = unknown.contains(&input) && (is_edited || has_moved);
            if is_lost
                && route.target_plan.keeps_deleted_rows()
                && self.reported.insert((change.route, input))
            {
                tracing::warn!(
                    "{}: the commit at {} wrote a value of {} that is not in the log, and its row has since left \
                     that key; a row that is kept as deleted has an earlier value there, or NULL",
                    route.name(),
                    route.log.describe(tables.current.scn),
                    route.inputs[input].name
                );
            }
        }
        Ok(())
    }
}
