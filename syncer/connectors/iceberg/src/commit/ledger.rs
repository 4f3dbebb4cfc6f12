//! A resource's ledger: a table without rows, whose one snapshot holds in its summary the fences,
//! the commit markers and the files of the last transaction.
//!
//! A catalog commits one table at a time. So a transaction commits here, in one step that an older
//! epoch cannot take. Whoever commits next first sees to it that its tables have its files.

use std::collections::BTreeMap;

use redoflow_core::db::{ColumnDefinition, StoredMarkers, TableName, Writer};
use redoflow_core::{Error, Result, bail, error, names};
use serde::{Deserialize, Serialize};

use super::{TableCommit, WRITER, publish};
use crate::alter::{new_schema, usual_properties};
use crate::catalog::{NewTable, Table};
use crate::format::metadata::{Metadata, Properties, Snapshot, Update, new_snapshot_id};
use crate::format::partition::PartitionSpec;
use crate::lake::{Lake, until_first};

const STATE: &str = "redoflow.state";
/// A table's snapshot repeats its transaction's markers, for people to read, up to this length.
const LONGEST_NOTE: usize = 1000;

/// Later releases must read it.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The epoch that may commit, by `WORKERS/WORKER`.
    fences: BTreeMap<String, i64>,
    markers: BTreeMap<String, String>,
    /// Of the last transaction. The tables may not have them yet.
    commits: Vec<TableCommit>,
}

/// What a process knows once it has taken over.
pub struct Tenure {
    resource: String,
    fence: String,
    /// A snapshot of the ledger whose commits are known to be in their tables.
    published: i64,
}

/// Shows in a table that it has a transaction. It is a property, since snapshots expire.
pub struct Receipt {
    ledger_uuid: String,
    /// Of the ledger's snapshot.
    sequence: i64,
    markers: String,
}

impl Receipt {
    fn property(&self) -> String {
        format!("redoflow.commit.{}", self.ledger_uuid)
    }

    pub fn is_in(&self, metadata: &Metadata) -> bool {
        metadata.property::<i64>(&self.property()) >= Some(self.sequence)
    }

    pub fn properties(&self) -> Properties {
        [(self.property(), self.sequence.to_string())].into()
    }

    pub fn notes(&self) -> Properties {
        let mut notes = Properties::from([("redoflow.commit".into(), self.sequence.to_string())]);
        if (1..=LONGEST_NOTE).contains(&self.markers.len()) {
            notes.insert("redoflow.markers".into(), self.markers.clone());
        }
        notes
    }
}

struct Ledger {
    table: Table,
    state: State,
}

impl Ledger {
    fn name(lake: &Lake, resource: &str) -> TableName {
        let name = format!("redoflow_state_{}", &names::digest([resource])[..12]);
        TableName::new(lake.shared.dialect.options.namespace(), name)
    }

    fn load(lake: &Lake, resource: &str) -> Result<Option<Ledger>> {
        let Some(table) = lake.catalog.load(&Ledger::name(lake, resource))? else {
            return Ok(None);
        };
        let state = match table.metadata.current_snapshot() {
            Some(snapshot) => snapshot
                .summary
                .get(STATE)
                .and_then(|it| serde_json::from_str(it).ok()),
            None => Some(State::default()),
        };
        let Some(state) = state else {
            bail!(
                StateDamaged,
                "the last snapshot of {} is not redoflow's; roll that table back, or drop it and reset the checkpoint",
                table.name
            );
        };
        Ok(Some(Ledger { table, state }))
    }

    fn create(lake: &Lake, resource: &str) -> Result<()> {
        let column = ColumnDefinition {
            name: "unused".into(),
            declared: "string".into(),
            nullable: true,
        };
        let mut properties = usual_properties();
        properties.insert("comment".into(), format!("The position of {resource}"));
        let table = NewTable {
            schema: new_schema(&[column], &[]),
            spec: PartitionSpec::default(),
            properties,
        };
        lake.catalog.create(&Ledger::name(lake, resource), table)
    }

    fn snapshot_id(&self) -> Option<i64> {
        self.table
            .metadata
            .current_snapshot()
            .map(|it| it.snapshot_id)
    }

    /// Gives the tables that this call has changed.
    fn publish(&self, lake: &Lake, resource: &str, markers: String) -> Result<Vec<Table>> {
        let metadata = &self.table.metadata;
        let receipt = Receipt {
            ledger_uuid: metadata.table_uuid.clone(),
            sequence: metadata
                .current_snapshot()
                .map_or(0, |it| it.sequence_number),
            markers,
        };
        let commits = self.state.commits.iter();
        let published = commits.map(|commit| publish(lake, commit, resource, Some(&receipt)));
        published.filter_map(Result::transpose).collect()
    }

    /// Replaces its snapshot by one with the present state. `None` if another has come first.
    fn save(self, lake: &Lake, resource: &str, snapshot_id: i64) -> Result<Option<Ledger>> {
        let Ledger { table, state } = self;
        let metadata = &table.metadata;
        let manifest_list = match metadata.current_snapshot() {
            Some(last) => last.manifest_list.clone(),
            None => lake.save_manifest_list(&table, snapshot_id, &[])?,
        };
        let json = serde_json::to_string(&state).expect("its keys are strings");
        let summary = [("operation", "append"), (WRITER, resource), (STATE, &json)];
        let snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: metadata.current_snapshot().map(|it| it.snapshot_id),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: metadata.now_ms(),
            manifest_list,
            summary: summary
                .map(|(name, text)| (name.into(), text.into()))
                .into(),
            schema_id: Some(metadata.current_schema_id),
            ..Snapshot::default()
        };
        let mut updates = vec![
            Update::AddSnapshot { snapshot },
            metadata.move_main(snapshot_id),
        ];
        let snapshot_ids = Vec::from_iter(metadata.snapshots.iter().map(|it| it.snapshot_id));
        if !snapshot_ids.is_empty() {
            updates.push(Update::RemoveSnapshots { snapshot_ids });
        }
        Ok(lake
            .commit(&table, updates)?
            .map(|table| Ledger { table, state }))
    }
}

impl State {
    fn into_markers(self) -> StoredMarkers {
        StoredMarkers {
            epoch: self.fences.into_values().max().unwrap_or(0),
            notes: self.markers,
        }
    }
}

pub fn markers(lake: &Lake, resource: &str) -> Result<StoredMarkers> {
    let state = Ledger::load(lake, resource)?.map(|ledger| ledger.state);
    Ok(state.unwrap_or_default().into_markers())
}

/// Reads the ledger and its one file, which shows whether the storage takes the keys.
pub fn rehearse(lake: &Lake, resource: &str) -> Result<()> {
    match Ledger::load(lake, resource)? {
        Some(ledger) => lake
            .manifests(ledger.table.metadata.current_snapshot())
            .map(drop),
        None => Ok(()),
    }
}

pub fn take_over(
    lake: &Lake,
    writer: &Writer,
    worker: usize,
    workers: usize,
) -> Result<(Tenure, StoredMarkers)> {
    let resource = &writer.name;
    let fence = format!("{workers}/{worker}");
    let is_replaced = |name: &String| *name == fence || !name.starts_with(&format!("{workers}/"));
    until_first(&Ledger::name(lake, resource), || {
        let Some(mut ledger) = Ledger::load(lake, resource)? else {
            return Ledger::create(lake, resource).map(|()| None);
        };
        let fences = &mut ledger.state.fences;
        if fences
            .iter()
            .any(|(name, epoch)| is_replaced(name) && *epoch > writer.epoch)
        {
            return Err(superseded());
        }
        fences.retain(|name, _| !is_replaced(name));
        fences.insert(fence.clone(), writer.epoch);
        ledger.publish(lake, resource, String::new())?;
        ledger.state.commits.clear();
        let snapshot_id = new_snapshot_id();
        let tenure = Tenure {
            resource: resource.clone(),
            fence: fence.clone(),
            published: snapshot_id,
        };
        let saved = ledger.save(lake, resource, snapshot_id)?;
        Ok(saved.map(|ledger| (tenure, ledger.state.into_markers())))
    })
}

impl Tenure {
    /// Commits and publishes, and gives the tables that it has changed.
    pub fn commit(
        &mut self,
        lake: &Lake,
        epoch: i64,
        commits: Vec<TableCommit>,
        markers: &[(String, String)],
    ) -> Result<Vec<Table>> {
        let resource = &self.resource;
        let name = Ledger::name(lake, resource);
        let snapshot_id = new_snapshot_id();
        let ledger = until_first(&name, || {
            let Some(mut ledger) = Ledger::load(lake, resource)? else {
                bail!(DatabaseBusy, "{name} has been dropped");
            };
            if ledger.snapshot_id() == Some(snapshot_id) {
                return Ok(Some(ledger));
            }
            if ledger.state.fences.get(&self.fence) != Some(&epoch) {
                return Err(superseded());
            }
            if ledger.snapshot_id() != Some(self.published) {
                ledger.publish(lake, resource, String::new())?;
            }
            ledger.state.markers.extend(markers.iter().cloned());
            ledger.state.commits.clone_from(&commits);
            ledger.save(lake, resource, snapshot_id)
        })?;
        let notes = Vec::from_iter(markers.iter().map(|(part, note)| format!("{part}={note}")));
        let tables = ledger.publish(lake, resource, notes.join("\n"))?;
        self.published = snapshot_id;
        Ok(tables)
    }
}

fn superseded() -> Error {
    error!(
        Superseded,
        "a newer run of this resource has taken over the target, so this one stops"
    )
}
