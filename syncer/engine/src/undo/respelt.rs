//! Moves a row back to the earlier spelling of its key: from `Ann` to `ann`.
//!
//! The log has that as one row that went and one that came. But the rows that refer to it would not
//! let it be deleted.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row};
use redoflow_core::db::Action;
use redoflow_core::spool::Sorter;

use super::rows::Rows;
use super::table::Restoring;
use crate::copy::SORT_BYTES;
use crate::write::journal::read_by_key;
use crate::write::{Session, key_bytes};

/// Turns each removal into a move whose row stands in the place of one of the `absent` keys.
pub(super) async fn find_moves(
    session: &mut Session,
    table: &mut Restoring,
    mut absent: Rows,
) -> Result<()> {
    let by_key = table.plan.write.by_key(Action::Delete);
    let is_loose = by_key.columns.iter().any(|column| column.loose_collation);
    if !is_loose || !table.plan.table.has_children() {
        return Ok(());
    }
    let target = session.target().clone();
    let work = &mut table.work;
    // By the stored key: first the move, if there is one, and then the removal.
    let mut sorter = Sorter::on(&work.spool, SORT_BYTES);
    while let Some(keys) = absent.next_batch(&target)? {
        let mut pending = vec![keys];
        while let Some(keys) = pending.pop() {
            let mut found = Batch::new();
            read_by_key(session, &by_key, &keys, |stored| {
                found.push_row(stored);
                Ok(())
            })
            .await?;
            if found.is_empty() {
                continue;
            }
            let (half, all) = (keys.len() / 2, keys.len());
            if all > 1 {
                pending.extend([keys.slice(0..half), keys.slice(half..all)]);
            } else {
                let step = [keys.row(0).as_bytes(), found.row(0).as_bytes()].concat();
                sorter.push(&key_bytes(&by_key, found.row(0)), &step)?;
            }
        }
    }
    let mut removals = std::mem::replace(&mut work.removals, Rows::new(&work.spool));
    while let Some(keys) = removals.next_batch(&target)? {
        for key in keys.rows() {
            sorter.push(&key_bytes(&by_key, key), key.as_bytes())?;
        }
    }
    let mut sorted = sorter.finish()?;
    let mut last_move = (Vec::new(), Vec::new());
    while let Some((stored, payload)) = sorted.next_entry()? {
        let row = Row::from_bytes(payload);
        if row.values().count() > by_key.columns.len() {
            last_move = (stored.to_vec(), payload.to_vec());
        } else if last_move.0 == stored {
            work.report.removed -= 1;
            work.moves.push(Row::from_bytes(&last_move.1))?;
            // The stored row may differ from the one that returns in any column.
            work.differing.extend(0..table.plan.write.columns.len());
        } else {
            work.removals.push(row)?;
        }
    }
    Ok(())
}
