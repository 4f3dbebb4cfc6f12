//! Merges the files that redoflow has written, so that their number grows with the table's size and
//! not with its commits. Only files of like sizes are merged, so a row is rewritten a few times.

use std::collections::BTreeMap;

use redoflow_core::Result;
use redoflow_core::data::Row;
use redoflow_core::spool::Sorter;

use super::draft::{Change, Draft};
use crate::catalog::Table;
use crate::format::manifest::{self, DataFile, NewFile};
use crate::format::metadata::{Properties, new_snapshot_id};
use crate::format::partition::Partition;
use crate::lake::Lake;
use crate::read::{GO_ON, Reading, SORT_BYTES};
use crate::write::Output;

/// The files of so many commits are worth merging.
const MANY: usize = 8;
/// A file of rows that is larger is rewritten only in order to apply deletes.
const SMALL_BYTES: u64 = 16 << 20;
/// Of the files that one compaction reads. The next commit waits meanwhile.
const MOST_BYTES: u64 = 128 << 20;
/// Anything with fewer rows is of a like size with anything else.
const FEW_ROWS: u64 = 20_000;

/// Files of one partition that are to be replaced.
struct Merge<'a> {
    files: Vec<&'a DataFile>,
    /// Some of its deletes may hit rows of the files that stay.
    keeps_deletes: bool,
}

/// Gives the table as it is afterwards, or `None` if another commit has come first.
pub fn compact(lake: &Lake, table: Table, writer: &str) -> Result<Option<Table>> {
    let mut draft = Draft::new(lake, &table, writer)?;
    let mut data = Output::of_rows(&lake.files, &table);
    let mut deletes = Output::of_deletes(&lake.files, &table);
    let merges = choose(&draft.files, &table, &deletes);
    if merges.is_empty() {
        return Ok(Some(table));
    }
    for merge in &merges {
        merge.rewrite_rows(lake, &draft, &mut data)?;
        if merge.keeps_deletes {
            merge.rewrite_deletes(lake, &table, &mut deletes)?;
        }
    }
    let mut change = Change {
        snapshot_id: new_snapshot_id(),
        operation: "replace",
        manifests: Vec::new(),
        added: Vec::new(),
        removed: merges
            .iter()
            .flat_map(|merge| &merge.files)
            .copied()
            .cloned()
            .collect(),
        notes: Properties::new(),
    };
    for files in [data.finish()?, deletes.finish()?] {
        add_files(lake, &table, &files, &mut change)?;
    }
    let snapshot_id = change.snapshot_id;
    let manifests = change
        .manifests
        .iter()
        .map(|manifest| manifest.path.clone());
    let new = Vec::from_iter(manifests.chain(change.added.iter().map(|file| file.path.clone())));
    draft.add_snapshot(change)?;
    let (committed, written) = draft.commit(Properties::new())?;
    if committed.is_none()
        && lake
            .require(&table.name)?
            .metadata
            .snapshot(snapshot_id)
            .is_none()
    {
        lake.files.discard(new.iter().chain(&written));
    }
    Ok(committed)
}

fn add_files(lake: &Lake, table: &Table, files: &[NewFile], change: &mut Change) -> Result<()> {
    if !files.is_empty() {
        let manifest = manifest::encode(files, change.snapshot_id, &table.metadata)?;
        change.manifests.push(lake.save_manifest(table, manifest)?);
        change
            .added
            .extend(files.iter().map(|new| new.file.clone()));
    }
    Ok(())
}

fn choose<'a>(files: &'a [DataFile], table: &Table, deletes: &Output) -> Vec<Merge<'a>> {
    let spec_id = table.metadata.default_spec_id;
    let mut partitions: BTreeMap<&Partition, Vec<&DataFile>> = BTreeMap::new();
    for file in files.iter().filter(|file| file.spec_id == spec_id) {
        partitions.entry(&file.partition).or_default().push(file);
    }
    // Otherwise a delete may reach beyond its partition.
    let has_one_spec = files.iter().all(|file| file.spec_id == spec_id);
    let can_rewrite = |file: &DataFile| {
        file.is_own() && (file.has_rows() || has_one_spec && file.content == *deletes.content())
    };
    let mut merges = Vec::new();
    let mut budget = MOST_BYTES;
    for mut files in partitions.into_values() {
        files.sort_by_key(|file| -file.sequence);
        let merge = newest_commits(&files, &can_rewrite, budget, table);
        if let Some(merge) = merge.or_else(|| small_files(&files, budget)) {
            budget -= merge.files.iter().map(|file| file.bytes).sum::<u64>();
            merges.push(merge);
        }
    }
    merges
}

/// The rewritten deletes become the newest files. That is right only if all rows that came after
/// one of them are rewritten too, so the commits are taken from the newest back, without a gap.
fn newest_commits<'a>(
    newest_first: &[&'a DataFile],
    can_rewrite: &dyn Fn(&DataFile) -> bool,
    budget: u64,
    table: &Table,
) -> Option<Merge<'a>> {
    let commits = newest_first.chunk_by(|one, next| one.sequence == next.sequence);
    let commits = commits.take_while(|files| files.iter().all(|file| can_rewrite(file)));
    let commits = of_like_sizes(commits, budget);
    let files = commits.concat();
    let (data, deletes): (Vec<&DataFile>, Vec<_>) = files.iter().partition(|file| file.has_rows());
    let older = &newest_first[files.len()..];
    let hits = |old: &&DataFile| {
        old.has_rows() && deletes.iter().any(|it| it.reaches(old, &table.metadata))
    };
    let keeps_deletes = older.iter().any(hits);
    let is_mostly_stale = !keeps_deletes && 3 * rows(&deletes) >= rows(&data);
    let is_due = !deletes.is_empty() && (commits.len() >= MANY || is_mostly_stale);
    is_due.then_some(Merge {
        files,
        keeps_deletes,
    })
}

/// Any files of rows can be rewritten, since the deletes that reach them are applied.
fn small_files<'a>(files: &[&'a DataFile], budget: u64) -> Option<Merge<'a>> {
    let mut small = files.to_vec();
    small.retain(|file| file.has_rows() && file.is_own() && file.bytes < SMALL_BYTES);
    small.sort_by_key(|file| file.rows);
    let files = of_like_sizes(small.chunks(1), budget).concat();
    (files.len() >= MANY).then_some(Merge {
        files,
        keeps_deletes: false,
    })
}

/// Up to the first that has more than twice the rows of all before it.
fn of_like_sizes<'a, 'b>(
    groups: impl Iterator<Item = &'b [&'a DataFile]>,
    budget: u64,
) -> Vec<&'b [&'a DataFile]> {
    let (mut all_rows, mut all_bytes) = (0, 0);
    let fits = |files: &&[&DataFile]| {
        let is_alike = all_rows == 0 || rows(files) <= FEW_ROWS.max(2 * all_rows);
        all_rows += rows(files);
        all_bytes += files.iter().map(|file| file.bytes).sum::<u64>();
        is_alike && all_bytes <= budget
    };
    groups.take_while(fits).collect()
}

fn rows(files: &[&DataFile]) -> u64 {
    files.iter().map(|file| file.rows).sum()
}

impl Merge<'_> {
    fn rewrite_rows(&self, lake: &Lake, draft: &Draft<'_>, output: &mut Output) -> Result<()> {
        let metadata = &draft.base.metadata;
        let mut files = Vec::from_iter(self.files.iter().copied().filter(|file| file.has_rows()));
        files.sort_by_key(|file| file.sequence);
        files.extend(draft.files.iter().filter(|file| !file.has_rows()));
        let reading = Reading {
            lake,
            metadata,
            wanted: None,
        };
        let mut push = |row: Row<'_>| output.push(&self.files[0].partition, row).and(GO_ON);
        reading.rows(&files, &metadata.schema().primitives(), &mut push)
    }

    fn rewrite_deletes(&self, lake: &Lake, table: &Table, output: &mut Output) -> Result<()> {
        let reading = Reading {
            lake,
            metadata: &table.metadata,
            wanted: None,
        };
        let key = table.metadata.schema().key();
        let mut sorter = Sorter::new(&lake.spool, SORT_BYTES);
        for file in self.files.iter().filter(|file| !file.has_rows()) {
            let mut push = |row: Row<'_>| sorter.push(row.as_bytes(), &[]).and(GO_ON);
            _ = reading.present_rows(file, &[], &key, &mut push)?;
        }
        let mut sorted = sorter.finish()?;
        let mut last = Vec::new();
        while let Some((key, _)) = sorted.next_entry()? {
            if key != last {
                output.push(&self.files[0].partition, Row::from_bytes(key))?;
                key.clone_into(&mut last);
            }
        }
        Ok(())
    }
}
