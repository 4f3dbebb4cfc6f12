//! Tables in `PATH/namespace/table`, laid out as by Iceberg's Hadoop catalog. A commit is the
//! making of `metadata/vN.metadata.json`, which only one process can do.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use redoflow_core::db::TableName;
use redoflow_core::{Result, bail, error};
use serde_json::json;

use super::{Catalog, NewTable, OLD_METADATA_KEPT, Table, new_uuid};
use crate::files::{Files, disk_failure, local_path, sync_folder_of};
use crate::format::metadata::{MAIN, Metadata, MetadataLogEntry, SnapshotLogEntry, Update};

const USUAL_METADATA_KEPT: usize = 100;

pub struct Folder(pub PathBuf);

impl Folder {
    fn metadata_folder(&self, table: &TableName) -> Result<PathBuf> {
        for part in [&table.schema, &table.name] {
            if matches!(part.as_str(), "" | "." | "..") || part.contains(['/', '\0']) {
                bail!(
                    InvalidSpec,
                    "`{part}` cannot be the name of a folder; choose another `target`"
                );
            }
        }
        Ok(self
            .0
            .join(&table.schema)
            .join(&table.name)
            .join("metadata"))
    }

    /// A table whose files are elsewhere would be written, and cleaned up, there.
    fn require_in_place(table: &Table, metadata_folder: &Path) -> Result<()> {
        let recorded = local_path(&table.metadata.location).join("metadata");
        if recorded.canonicalize().ok() != metadata_folder.canonicalize().ok() {
            bail!(
                Unsupported,
                "{} has been moved or copied from {}, where its metadata still looks for its files; put it back",
                table.name,
                table.metadata.location
            );
        }
        Ok(())
    }
}

impl Catalog for Folder {
    fn namespaces(&self) -> Result<Vec<String>> {
        let mut names = names_in(&self.0)?;
        names.retain(|name| self.0.join(name).is_dir());
        Ok(names)
    }

    fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let folder = self.0.join(namespace);
        let mut names = names_in(&folder)?;
        names.retain(|name| folder.join(name).join("metadata").is_dir());
        Ok(names)
    }

    /// `version-hint.text` may be behind, so it is only for other readers.
    fn load(&self, name: &TableName) -> Result<Option<Table>> {
        let folder = self.metadata_folder(name)?;
        let names = names_in(&folder)?;
        let Some(version) = names.iter().filter_map(|name| version_of(name)).max() else {
            if names.iter().any(|name| name.ends_with(".metadata.json")) {
                bail!(
                    Unsupported,
                    "{name} belongs to a catalog; write it through that, or choose another `target`"
                );
            }
            return Ok(None);
        };
        let location = location_of(&folder, version);
        let metadata = serde_json::from_slice(&Files::Local.read(&location)?)
            .map_err(|cause| error!(Unsupported, "{location} is no table's metadata: {cause}"))?;
        let table = Table::new(name, location, metadata)?;
        Folder::require_in_place(&table, &folder)?;
        Ok(Some(table))
    }

    fn create(&self, name: &TableName, table: NewTable) -> Result<()> {
        let folder = self.metadata_folder(name)?;
        let mut metadata = Metadata {
            format_version: 2,
            table_uuid: new_uuid().to_string(),
            location: self
                .0
                .join(&name.schema)
                .join(&name.name)
                .to_string_lossy()
                .into(),
            last_column_id: table.schema.fields.len() as i32,
            current_snapshot_id: Some(-1),
            properties: table.properties,
            schemas: vec![table.schema],
            ..Metadata::default()
        };
        metadata.last_updated_ms = metadata.now_ms();
        metadata.other.extend([
            (
                "last-partition-id".into(),
                json!(table.spec.last_field_id()),
            ),
            ("default-sort-order-id".into(), json!(0)),
            ("sort-orders".into(), json!([{"order-id": 0, "fields": []}])),
        ]);
        metadata.partition_specs.push(table.spec);
        if claim(&folder, 1, &metadata)? {
            leave_hint(&folder, 1)?;
        }
        Ok(())
    }

    fn commit(&self, base: &Table, updates: Vec<Update>) -> Result<Option<Table>> {
        let folder = self.metadata_folder(&base.name)?;
        let file_name = base.metadata_location.rsplit('/').next();
        let version = 1 + file_name
            .and_then(version_of)
            .expect("it was loaded from here");
        let mut metadata = base.metadata.clone();
        metadata.last_updated_ms = metadata.now_ms();
        for update in updates {
            apply(&mut metadata, update);
        }
        log_predecessor(&mut metadata, base);
        // A process that has slept long may find its number free again. Since old versions go in
        // their order, its base is then gone too. So it is if the table has been dropped.
        let has_base = || is_still_there(base);
        if !has_base() || !claim(&folder, version, &metadata)? || !has_base() {
            return Ok(None);
        }
        leave_hint(&folder, version)?;
        Table::new(&base.name, location_of(&folder, version), metadata).map(Some)
    }
}

fn is_still_there(base: &Table) -> bool {
    let uuid = base.metadata.table_uuid.as_str();
    std::fs::read_to_string(&base.metadata_location).is_ok_and(|json| json.contains(uuid))
}

fn apply(metadata: &mut Metadata, update: Update) {
    match update {
        Update::AddSchema {
            schema,
            last_column_id,
        } => {
            metadata.schemas.push(schema);
            metadata.last_column_id = last_column_id;
        }
        Update::SetCurrentSchema { .. } => {
            let added = metadata.schemas.last().expect("a table has a schema");
            metadata.current_schema_id = added.schema_id;
        }
        Update::AddSnapshot { snapshot } => {
            metadata.last_sequence_number = snapshot.sequence_number;
            metadata.last_updated_ms = metadata.last_updated_ms.max(snapshot.timestamp_ms);
            metadata.snapshots.push(snapshot);
        }
        Update::SetSnapshotRef { reference, .. } => {
            metadata.current_snapshot_id = Some(reference.snapshot_id);
            metadata.snapshot_log.push(SnapshotLogEntry {
                snapshot_id: reference.snapshot_id,
                timestamp_ms: metadata.last_updated_ms,
            });
            metadata.refs.insert(MAIN.into(), reference);
        }
        Update::RemoveSnapshots { snapshot_ids } => {
            metadata
                .snapshots
                .retain(|it| !snapshot_ids.contains(&it.snapshot_id));
            // A gap in the log would give a wrong snapshot for a time within it.
            let log = &mut metadata.snapshot_log;
            let last = log
                .iter()
                .rposition(|it| snapshot_ids.contains(&it.snapshot_id));
            log.drain(..last.map_or(0, |last| last + 1));
        }
        Update::SetProperties { updates } => metadata.properties.extend(updates),
    }
}

fn log_predecessor(metadata: &mut Metadata, base: &Table) {
    let kept = metadata
        .property(OLD_METADATA_KEPT)
        .unwrap_or(USUAL_METADATA_KEPT);
    let log = &mut metadata.metadata_log;
    log.push(MetadataLogEntry {
        metadata_file: base.metadata_location.clone(),
        timestamp_ms: base.metadata.last_updated_ms,
    });
    log.drain(..log.len().saturating_sub(kept.max(1)));
}

/// False if that version exists.
fn claim(folder: &Path, version: u64, metadata: &Metadata) -> Result<bool> {
    let bytes = serde_json::to_vec(metadata).expect("its keys are strings");
    let path = PathBuf::from(location_of(folder, version));
    by_way_of_draft(&path, &bytes, |draft| {
        match std::fs::hard_link(draft, &path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
            linked => linked.and_then(|()| sync_folder_of(&path)).map(|()| true),
        }
    })
}

fn leave_hint(folder: &Path, version: u64) -> Result<()> {
    let path = folder.join("version-hint.text");
    let bytes = version.to_string().into_bytes();
    by_way_of_draft(&path, &bytes, |draft| std::fs::rename(draft, &path))
}

/// So that nobody ever reads half a file.
fn by_way_of_draft<T>(
    path: &Path,
    bytes: &[u8],
    put_in_place: impl FnOnce(&str) -> io::Result<T>,
) -> Result<T> {
    let draft = path.with_file_name(format!(".{}.tmp", new_uuid()));
    let draft = draft.to_string_lossy().into_owned();
    Files::Local.write(&draft, bytes)?;
    let outcome = put_in_place(&draft);
    Files::Local.discard([&draft]);
    outcome.map_err(|cause| disk_failure(path, &cause))
}

fn location_of(folder: &Path, version: u64) -> String {
    format!("{}/v{version}.metadata.json", folder.display())
}

fn version_of(file_name: &str) -> Option<u64> {
    file_name
        .strip_prefix('v')?
        .strip_suffix(".metadata.json")?
        .parse()
        .ok()
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let name =
        |entry: io::Result<std::fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    match std::fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        names => names.map_err(|cause| disk_failure(folder, &cause)),
    }
}
