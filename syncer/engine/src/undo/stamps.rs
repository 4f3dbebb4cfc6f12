//! A trigger may give a row that returns other values, as one does that keeps `updated_at`.
//!
//! The log is told, so that the undo of an earlier run does not take this for someone's change.

use std::collections::{BTreeSet, HashMap};

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row};
use redoflow_core::db::Write;
use redoflow_core::spool::Spool;

use super::rows::Rows;
use super::table::{Restoring, Return};
use crate::write::journal::{Change, Form, Kind, Log, Recorder, digests, read_by_key};
use crate::write::{Session, key_bytes};

/// For a table whose rows have been written back. Gives a note for the report, if any differs.
pub(super) async fn note(
    session: &mut Session,
    log: &Log,
    table: &mut Restoring,
) -> Result<Option<String>> {
    let mut columns = BTreeSet::new();
    for ((way, places), mut rows) in std::mem::take(&mut table.work.returns) {
        if way != Return::WithoutKey {
            let write = table.returning_write(way, &places);
            let changes = find(session, &write, &mut rows, &table.work.spool, &mut columns);
            let mut changes = changes.await?;
            record(session, log, &write, &mut changes).await?;
        }
    }
    let names = Vec::from_iter(columns).join(", ");
    let name = &table.plan.table.name;
    // A row that was refused differs too, and has been reported.
    let is_news = !names.is_empty() && !table.work.has_refusals;
    Ok(is_news.then(|| format!("a trigger of {name} has set {names} anew in the restored rows")))
}

/// The changes from `rows` to what the table has. It adds the columns that differ to `columns`.
async fn find(
    session: &mut Session,
    write: &Write,
    rows: &mut Rows,
    spool: &Spool,
    columns: &mut BTreeSet<String>,
) -> Result<Rows> {
    let target = session.target().clone();
    let mut changes = Rows::new(spool);
    let (mut scratch, mut given, mut now) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(batch) = rows.next_batch(&target)? {
        let mut keys = Batch::new();
        let mut indexes = HashMap::new();
        for (index, row) in batch.rows().enumerate() {
            keys.push_values(write.key.iter().map(|&place| row.get(place)));
            indexes.insert(key_bytes(write, row), index);
        }
        read_by_key(session, write, &keys, |stored| {
            let Some(&index) = indexes.get(&key_bytes(write, stored)) else {
                return Ok(());
            };
            digests(batch.row(index), &write.columns, &mut scratch, &mut given);
            digests(stored, &write.columns, &mut scratch, &mut now);
            if given == now {
                return Ok(());
            }
            let pairs = given.chunks(4).zip(now.chunks(4)).zip(write.names());
            let differing = pairs.filter(|((given, now), _)| given != now);
            columns.extend(differing.map(|(_, name)| name.to_owned()));
            let change = Change {
                key: keys.row(index),
                before: Some(batch.row(index)),
                after: Some(&now),
            };
            scratch.clear();
            change.encode(&mut scratch);
            changes.push(Row::from_bytes(&scratch))
        })
        .await?;
    }
    Ok(changes)
}

async fn record(session: &mut Session, log: &Log, write: &Write, changes: &mut Rows) -> Result<()> {
    let target = session.target().clone();
    let mut recorder = Recorder::new(log, Kind::Stamped, &Form::of(write));
    while let Some(batch) = changes.next_batch(&target)? {
        for change in batch.rows() {
            recorder.push(session, Change::decode(change)).await?;
        }
    }
    recorder.flush(session).await
}
