//! A catalog and its storage, as one connection uses them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redoflow_core::db::TableName;
use redoflow_core::{Backoff, Result, bail, error};
use tokio::runtime::Handle;

use crate::address::Address;
use crate::catalog::{Catalog, DELETE_OLD_METADATA, Folder, Rest, Table, new_uuid};
use crate::files::{Files, S3};
use crate::format::manifest::{self, DataFile, Unsaved};
use crate::format::manifest_list::{self, Manifest};
use crate::format::metadata::{Snapshot, Update};
use crate::{Shared, lock};

const MOST_ATTEMPTS: usize = 20;

/// The files in each manifest that a table had when it was last read, by the table's UUID and the
/// manifest's path.
pub type ManifestCache = Mutex<HashMap<String, HashMap<String, Arc<[DataFile]>>>>;

pub struct Lake {
    pub shared: Arc<Shared>,
    pub catalog: Box<dyn Catalog>,
    pub files: Files,
    /// For what outgrows memory.
    pub spool: PathBuf,
}

impl Lake {
    pub fn open(shared: Arc<Shared>, runtime: Handle) -> Result<Lake> {
        let (settings, options) = (&shared.settings, &shared.dialect.options);
        let (catalog, files): (Box<dyn Catalog>, _) = match &shared.address {
            Address::Folder(path) => (Box::new(Folder(path.clone())), Files::Local),
            Address::Rest {
                host,
                port,
                warehouse,
            } => {
                let s3 = S3::new(settings, options, runtime.clone())?;
                let rest = Rest::open(
                    settings,
                    options,
                    &format!("{host}:{port}"),
                    warehouse,
                    runtime,
                )?;
                (Box::new(rest), Files::S3(Arc::new(s3)))
            }
        };
        Ok(Lake {
            spool: settings.spool.clone().unwrap_or_else(std::env::temp_dir),
            shared,
            catalog,
            files,
        })
    }

    pub fn require(&self, name: &TableName) -> Result<Table> {
        let found = self.catalog.load(name)?;
        found.ok_or_else(|| error!(TableNotFound, "the target has no table {name}"))
    }

    /// [`Catalog::commit`]. It also removes the metadata that has thereby left the table's log, the
    /// oldest first, since not every catalog does.
    pub fn commit(&self, base: &Table, updates: Vec<Update>) -> Result<Option<Table>> {
        let committed = self.catalog.commit(base, updates)?;
        if let Some(Table { metadata, .. }) = &committed
            && metadata.property(DELETE_OLD_METADATA) == Some(true)
            && let Some(oldest) = metadata.metadata_log.first()
        {
            let earlier = base
                .metadata
                .metadata_log
                .iter()
                .map(|it| &it.metadata_file);
            self.files
                .discard(earlier.take_while(|file| **file != oldest.metadata_file));
        }
        Ok(committed)
    }

    pub fn manifests(&self, snapshot: Option<&Snapshot>) -> Result<Vec<Manifest>> {
        let Some(Snapshot { manifest_list, .. }) = snapshot else {
            return Ok(Vec::new());
        };
        manifest_list::decode(&self.files.read(manifest_list)?)
            .map_err(|error| error.at(manifest_list))
    }

    pub fn files_in(&self, table: &Table, manifest: &Manifest) -> Result<Arc<[DataFile]>> {
        let cache = lock(&self.shared.manifests);
        let of_table = cache.get(&table.metadata.table_uuid);
        if let Some(files) = of_table.and_then(|it| it.get(&manifest.path)) {
            return Ok(files.clone());
        }
        drop(cache);
        let files = manifest::decode(&self.files.read(&manifest.path)?, manifest, &table.metadata);
        Ok(files.map_err(|error| error.at(&manifest.path))?.into())
    }

    /// Those of the current snapshot.
    pub fn live_files(&self, table: &Table) -> Result<Vec<DataFile>> {
        self.files_of(table, &self.manifests(table.metadata.current_snapshot())?)
    }

    /// `manifests` are those of the current snapshot, and become the ones that are remembered.
    pub fn files_of(&self, table: &Table, manifests: &[Manifest]) -> Result<Vec<DataFile>> {
        let mut all = Vec::new();
        let mut by_manifest = HashMap::new();
        for manifest in manifests.iter().filter(|it| it.has_live_files()) {
            let files = self.files_in(table, manifest)?;
            all.extend_from_slice(&files);
            by_manifest.insert(manifest.path.clone(), files);
        }
        lock(&self.shared.manifests).insert(table.metadata.table_uuid.clone(), by_manifest);
        Ok(all)
    }

    pub fn save_manifest(
        &self,
        table: &Table,
        Unsaved(manifest, bytes): Unsaved,
    ) -> Result<Manifest> {
        let path = table.place("metadata", &format!("{}-m0.avro", new_uuid()));
        self.files.write(&path, &bytes)?;
        Ok(Manifest {
            path,
            length: bytes.len() as i64,
            ..manifest
        })
    }

    pub fn save_manifest_list(
        &self,
        table: &Table,
        snapshot_id: i64,
        manifests: &[Manifest],
    ) -> Result<String> {
        let path = table.place(
            "metadata",
            &format!("snap-{snapshot_id}-1-{}.avro", new_uuid()),
        );
        self.files
            .write(&path, &manifest_list::encode(manifests)?)?;
        Ok(path)
    }
}

/// Repeats `attempt` for as long as it gives `None`, which says that another commit came first.
pub fn until_first<T>(
    table: &TableName,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
    for _ in 0..MOST_ATTEMPTS {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        std::thread::sleep(backoff.next_pause().mul_f64(rand::random()));
    }
    bail!(
        DatabaseBusy,
        "other writers' commits to {table} came first {MOST_ATTEMPTS} times"
    )
}
