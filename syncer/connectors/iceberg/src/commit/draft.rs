//! New snapshots on top of a table's current one, which commit together or not at all.

use std::collections::HashSet;

use redoflow_core::Result;

use super::WRITER;
use crate::catalog::Table;
use crate::format::manifest::{Content, DataFile, Rewrite};
use crate::format::manifest_list::Manifest;
use crate::format::metadata::{Properties, Snapshot, Update};
use crate::lake::Lake;

/// So many small manifests are merged.
const MANY_MANIFESTS: usize = 20;
const SMALL_MANIFEST_BYTES: i64 = 512 << 10;

/// What a file adds to a sum in the summary.
type Figure = fn(&DataFile) -> u64;

pub struct Draft<'a> {
    lake: &'a Lake,
    pub base: &'a Table,
    writer: &'a str,
    /// Of its last snapshot.
    pub files: Vec<DataFile>,
    manifests: Vec<Manifest>,
    parent: Option<i64>,
    sequence: i64,
    updates: Vec<Update>,
    /// The manifests and lists that only this draft uses.
    written: Vec<String>,
}

/// What a snapshot does.
pub struct Change {
    pub snapshot_id: i64,
    pub operation: &'static str,
    pub manifests: Vec<Manifest>,
    /// Those in its manifests.
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    pub notes: Properties,
}

impl<'a> Draft<'a> {
    pub fn new(lake: &'a Lake, base: &'a Table, writer: &'a str) -> Result<Draft<'a>> {
        let current = base.metadata.current_snapshot();
        let manifests = lake.manifests(current)?;
        Ok(Draft {
            lake,
            base,
            writer,
            files: lake.files_of(base, &manifests)?,
            manifests,
            parent: current.map(|snapshot| snapshot.snapshot_id),
            sequence: base.metadata.last_sequence_number,
            updates: Vec::new(),
            written: Vec::new(),
        })
    }

    pub fn next_sequence(&self) -> i64 {
        self.sequence + 1
    }

    pub fn add_snapshot(&mut self, change: Change) -> Result<()> {
        self.sequence += 1;
        let sequence = self.sequence;
        let removed = HashSet::from_iter(change.removed.iter().map(|file| file.path.as_str()));
        self.carry_manifests_over(change.snapshot_id, &removed)?;
        let added = change.manifests.iter().cloned().map(|manifest| Manifest {
            sequence,
            min_sequence: sequence,
            ..manifest
        });
        self.manifests.splice(..0, added);
        self.files
            .retain(|file| !removed.contains(file.path.as_str()));
        let added = change.added.iter().cloned();
        self.files
            .extend(added.map(|file| DataFile { sequence, ..file }));

        let metadata = &self.base.metadata;
        let manifest_list =
            self.lake
                .save_manifest_list(self.base, change.snapshot_id, &self.manifests)?;
        self.written.push(manifest_list.clone());
        let snapshot = Snapshot {
            snapshot_id: change.snapshot_id,
            parent_snapshot_id: self.parent.replace(change.snapshot_id),
            sequence_number: sequence,
            timestamp_ms: metadata.now_ms(),
            manifest_list,
            summary: self.summary(&change),
            schema_id: Some(metadata.current_schema_id),
            ..Snapshot::default()
        };
        self.updates.push(Update::AddSnapshot { snapshot });
        Ok(())
    }

    /// Rewrites those that list a removed file, and the small ones once they are many.
    fn carry_manifests_over(&mut self, snapshot_id: i64, removed: &HashSet<&str>) -> Result<()> {
        self.manifests.retain(Manifest::has_live_files);
        let is_small = |manifest: &Manifest| manifest.length < SMALL_MANIFEST_BYTES;
        let merges = self.manifests.iter().filter(|it| is_small(it)).count() >= MANY_MANIFESTS;
        let mut rewrite = Rewrite::new(snapshot_id, self.sequence, removed);
        for manifest in std::mem::take(&mut self.manifests) {
            let is_removed = |file: &DataFile| removed.contains(file.path.as_str());
            if merges && is_small(&manifest)
                || !removed.is_empty()
                    && self
                        .lake
                        .files_in(self.base, &manifest)?
                        .iter()
                        .any(is_removed)
            {
                rewrite.add(&manifest, &self.lake.files.read(&manifest.path)?)?;
            } else {
                self.manifests.push(manifest);
            }
        }
        for unsaved in rewrite.finish() {
            let manifest = self.lake.save_manifest(self.base, unsaved?)?;
            self.written.push(manifest.path.clone());
            self.manifests.push(manifest);
        }
        Ok(())
    }

    /// Some engines answer a count from these figures.
    fn summary(&self, change: &Change) -> Properties {
        let mut summary = change.notes.clone();
        summary.insert("operation".into(), change.operation.into());
        summary.insert(WRITER.into(), self.writer.into());
        // The specification says `deleted` of rows and `removed` of all else.
        let figures: [(&str, &str, Figure); 6] = [
            ("data-files", "deleted", |it| it.has_rows().into()),
            ("records", "deleted", |it| {
                it.rows * u64::from(it.has_rows())
            }),
            ("delete-files", "removed", |it| (!it.has_rows()).into()),
            ("position-deletes", "removed", |it| {
                it.rows * u64::from(it.content == Content::Positions)
            }),
            ("equality-deletes", "removed", |it| {
                it.rows * u64::from(matches!(it.content, Content::Equalities(_)))
            }),
            ("files-size", "removed", |it| it.bytes),
        ];
        for (name, gone, figure) in figures {
            for (prefix, files) in [
                ("total", &self.files),
                ("added", &change.added),
                (gone, &change.removed),
            ] {
                let sum: u64 = files.iter().map(figure).sum();
                if sum > 0 || prefix == "total" {
                    summary.insert(format!("{prefix}-{name}"), sum.to_string());
                }
            }
        }
        summary
    }

    /// See [`crate::catalog::Catalog::commit`]. It also gives the files that are of no use unless
    /// the commit has landed.
    pub fn commit(mut self, properties: Properties) -> Result<(Option<Table>, Vec<String>)> {
        let last = self.parent.expect("a draft that commits has a snapshot");
        self.updates.push(self.base.metadata.move_main(last));
        if !properties.is_empty() {
            self.updates.push(Update::SetProperties {
                updates: properties,
            });
        }
        Ok((self.lake.commit(self.base, self.updates)?, self.written))
    }
}
