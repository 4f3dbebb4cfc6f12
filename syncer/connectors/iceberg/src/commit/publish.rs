//! Adds a committed transaction's files to one table, once, whoever tries and however often.

use redoflow_core::Result;
use redoflow_core::data::Row;

use super::draft::{Change, Draft};
use super::ledger::Receipt;
use super::{Step, TableCommit};
use crate::catalog::Table;
use crate::format::manifest::DataFile;
use crate::format::manifest_list::{DELETES, Manifest};
use crate::format::metadata::Properties;
use crate::lake::{Lake, until_first};
use crate::read::{GO_ON, Reading};

/// To learn whether some keys are new, up to so many times as many stored keys are read.
const KEYS_READ_PER_KEY: u64 = 4;
/// Or up to so many.
const FEW_KEYS: u64 = 20_000;

/// Gives the table as the commit has left it, unless somebody else has made that. A table that has
/// been dropped takes nothing.
pub fn publish(
    lake: &Lake,
    commit: &TableCommit,
    writer: &str,
    receipt: Option<&Receipt>,
) -> Result<Option<Table>> {
    let name = commit.table();
    let mut of_last_attempt = Vec::new();
    let attempt = || {
        let table = lake.catalog.load(&name)?;
        let is_due = |table: &Table| {
            let metadata = &table.metadata;
            metadata.table_uuid == commit.uuid
                && metadata.snapshot(commit.steps[0].snapshot_id).is_none()
                && !receipt.is_some_and(|receipt| receipt.is_in(metadata))
        };
        let Some(table) = table.filter(is_due) else {
            return Ok(Some(None));
        };
        // Only now is it sure that the last attempt has not landed.
        lake.files.discard(&std::mem::take(&mut of_last_attempt));
        let mut draft = Draft::new(lake, &table, writer)?;
        let mut needless = Vec::new();
        for step in &commit.steps {
            let mut change = change_of(lake, &draft, step, &mut needless)?;
            change.notes = receipt.map(Receipt::notes).unwrap_or_default();
            draft.add_snapshot(change)?;
        }
        let (committed, written) =
            draft.commit(receipt.map(Receipt::properties).unwrap_or_default())?;
        of_last_attempt = written;
        if committed.is_some() {
            lake.files.discard(&needless);
        }
        Ok(committed.map(Some))
    };
    until_first(&name, attempt).map_err(|error| error.at(&name))
}

/// Deletes that would hit no row are left out, and their files added to `needless`. That is decided
/// here, since until the commit another writer may add such rows.
fn change_of(
    lake: &Lake,
    draft: &Draft<'_>,
    step: &Step,
    needless: &mut Vec<String>,
) -> Result<Change> {
    let removes = step
        .removal
        .as_ref()
        .map(|it| it.test(&draft.base.metadata))
        .transpose()?;
    let is_removed = |file: &&DataFile| removes.as_ref().is_some_and(|removes| removes(file));
    let (removed, kept): (Vec<_>, Vec<_>) = draft.files.iter().partition(is_removed);
    let mut manifests = Vec::new();
    let mut added = Vec::new();
    for manifest in &step.manifests {
        let manifest = Manifest {
            sequence: draft.next_sequence(),
            ..manifest.clone()
        };
        let files = lake.files_in(draft.base, &manifest)?;
        if manifest.content == DELETES && !may_hit(lake, draft.base, &files, &kept)? {
            needless.push(manifest.path);
            needless.extend(files.iter().map(|file| file.path.clone()));
        } else {
            manifests.push(manifest);
            added.extend_from_slice(&files);
        }
    }
    let adds_rows = added.iter().any(DataFile::has_rows);
    let operation = match removed.is_empty() && added.iter().all(DataFile::has_rows) {
        true => "append",
        false if adds_rows => "overwrite",
        false => "delete",
    };
    Ok(Change {
        snapshot_id: step.snapshot_id,
        operation,
        manifests,
        added,
        removed: removed.into_iter().cloned().collect(),
        notes: Properties::new(),
    })
}

fn may_hit(lake: &Lake, table: &Table, deletes: &[DataFile], stored: &[&DataFile]) -> Result<bool> {
    let metadata = &table.metadata;
    let is_reached =
        |file: &&DataFile| file.has_rows() && deletes.iter().any(|it| it.reaches(file, metadata));
    let mut files = Vec::from_iter(stored.iter().copied().filter(is_reached));
    let rows: u64 = files.iter().map(|file| file.rows).sum();
    let keys: u64 = deletes.iter().map(|file| file.rows).sum();
    if rows == 0 || rows > FEW_KEYS.max(KEYS_READ_PER_KEY * keys) {
        return Ok(rows > 0);
    }
    files.extend(deletes);
    let reading = Reading {
        lake,
        metadata,
        wanted: None,
    };
    let mut left = 0;
    let mut count = |_: Row<'_>| {
        left += 1;
        GO_ON
    };
    // A file that cannot be read may have any key.
    Ok(reading.rows(&files, &[], &mut count).is_err() || left < rows)
}
