//! The position of a CdcStream.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::report::Problem;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StreamCheckpoint {
    /// Where a person has told the stream to begin, in place of `spec.start`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Scn>,
    /// The same as an LSN or a GTID set, up to which the target has everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// Keyed by `SOURCE -> TARGET`.
    pub tables: BTreeMap<String, TableCheckpoint>,
    /// The token of the last snapshot request that was acted on.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub snapshot_request: String,
    /// The groups of tables that have stayed behind `position`, each under a name that is never
    /// used again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub set_aside: BTreeMap<String, SetAside>,
    /// Digests of the mappings that left the stream most recently. One that returns has missed
    /// changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<String>,
    /// The database has been seen to force logging at every look since this SCN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logging_forced_since: Option<Scn>,
    /// The newest reading of the server's clock, after those on either side of its last changes of
    /// offset.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clock: Vec<ClockReading>,
    /// Where a `jsonl:` file ended when it held exactly what this checkpoint stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_end: Option<FileEnd>,
    /// How many rows of `redoflow_moves` tell how to take back the changes of key that were made
    /// after `position`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logged_moves: Option<u32>,
    /// The slot that held the log after `position` was given up, so all tables are copied again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub slot_released: bool,
}

impl StreamCheckpoint {
    /// A stream that applies what was committed from `scn` on, without a snapshot.
    pub fn at(scn: u64) -> Self {
        StreamCheckpoint {
            start_at: Some(Scn(scn)),
            ..StreamCheckpoint::default()
        }
    }

    /// A stream that applies what was committed after an LSN or a GTID set, without a snapshot.
    pub fn after(place: String) -> Self {
        StreamCheckpoint {
            start_after: Some(place),
            ..StreamCheckpoint::default()
        }
    }

    /// Everything committed up to here is in the target.
    pub fn scn(&self) -> Option<Scn> {
        self.position
            .as_ref()
            .map(|position| position.scn)
            .or(self.start_at)
    }
}

/// Tables that wait together, and catch up together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SetAside {
    #[serde(rename = "feeds")]
    pub mappings: BTreeSet<String>,
    pub position: Position,
    /// The mapping whose changes could not be applied, and why. What planning finds is not saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<(String, Problem)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClockReading {
    pub scn: Scn,
    pub time: Timestamp,
    /// Seconds east of UTC.
    pub offset: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileEnd {
    pub length: u64,
    /// Of the path and the last bytes, which tells the file from one that has taken its place.
    pub digest: String,
}

/// A place in a source's log. Only its connector knows what the number means.
///
/// It is saved as a string, since it can pass the 53 bits that JSON tools keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Scn(u64);

impl Scn {
    pub const fn new(number: u64) -> Scn {
        Scn(number)
    }

    /// For its connector, and for storing it.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl std::fmt::Display for Scn {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

impl TryFrom<String> for Scn {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Scn)
    }
}

impl From<Scn> for String {
    fn from(scn: Scn) -> String {
        scn.0.to_string()
    }
}

/// A place in the redo. A SQL target has it too, as a commit marker from the transaction that
/// applies the changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Position {
    /// SCNs mean nothing in another database, or in another incarnation of this one.
    pub database: String,
    pub incarnation: String,
    /// Everything committed up to here is in the target.
    pub scn: Scn,
    /// Mining resumes here: at or before the first change of every transaction that is still to be
    /// applied.
    pub restart_scn: Scn,
    /// Keyed by redo thread, since the instances of a cluster move on separately.
    pub applied: BTreeMap<u32, Applied>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gtids: Option<Gtids>,
}

/// A position in a binlog, whose server knows no SCNs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Gtids {
    /// The transactions up to the position's SCN.
    pub reached: String,
    /// Where reading resumes, if that is earlier: before an XA transaction that is prepared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<String>,
    /// The file that was being read. It shows up a server that has given the same GTIDs to other
    /// transactions since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

/// The newest commits that are in the target. Several can share an SCN.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Applied {
    pub scn: Scn,
    pub xids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TableCheckpoint {
    /// Stands for the two tables, the mapping and the filter. The rest holds only while it is the
    /// same.
    pub fingerprint: String,
    /// Stands for the two tables, the key and the write mode. While it is the same, an edited entry
    /// passes over no change.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pairing: String,
    /// The time zone whose wall clock the target holds for instants, if it holds any so.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    /// Changes committed from here on are applied. `None` while the table waits for a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Scn>,
    /// The snapshot that is due or under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// When the last snapshot ended. `None` if the target may lack rows that have not changed since
    /// the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_at: Option<Scn>,
    /// Stands for the source's column types, so that only a column that has changed widens its
    /// target.
    pub columns: String,
    /// The source's columns in their stored order, by which redo names them once DDL has changed
    /// the table.
    pub layout: Vec<String>,
    /// `layout` fits the changes committed after this.
    pub layout_scn: Scn,
    /// For the changes before `layout_scn` that follow a column which was added with a default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leading_columns: Option<LeadingColumns>,
    /// Source columns whose values the target may lack. To carry one of them again takes a
    /// snapshot.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stale_columns: BTreeSet<String>,
    /// A writer's epoch, and a count that rises when a snapshot becomes due or the layout changes.
    /// A SQL target has a commit marker for it, which shows when a saved state is older than the
    /// position there.
    pub revision: (i64, u64),
    /// The server's id of the source table, which tells it from a later one of the same name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source_id: String,
    /// The ids under which the redo after the position names its rows, if it has more than
    /// `source_id`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub object_ids: BTreeSet<u64>,
    /// It turned up under a pattern while the stream had a position, and its first snapshot is not
    /// done.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub joining: bool,
    /// The target columns that it fills.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub filled: BTreeSet<String>,
    /// Those of `filled` that copy a NOT NULL column.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub never_null: BTreeSet<String>,
    /// The target columns that identify a row, unless they are its primary key. A source table that
    /// has been dropped can no longer tell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unique_key: Vec<String>,
    /// From here on the source may have let rows share the key, until a later plan finds it
    /// enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_doubted_at: Option<Scn>,
    /// The source did enforce the key before that, so nobody has chosen to let rows share it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_key: bool,
    /// The target has kept rows that DDL removed from the source. No snapshot can tell them from
    /// deleted ones.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_removed_rows: bool,
    /// Since its last whole copy its entry has let the target differ from the source.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_differ: bool,
    /// The target columns whose values a snapshot has yet to bring.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unfilled: BTreeSet<String>,
    /// Changes with any DDL on the target table.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub target_stamp: String,
    /// For a log without DDL: what the source's catalog showed of the table at the last plan.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signature: String,
    /// A foreign key may change its rows without a trace in the log. A source table that has been
    /// dropped can no longer tell.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unlogged_cascades: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    pub cause: SnapshotCause,
    /// The source column that is cut into ranges, and the cuts in the text form of its values.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub column: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut_points: Vec<String>,
    /// The ranges that are in the target.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub done: BTreeSet<usize>,
    /// Until it begins, the redo from here on is sound, and can bring what no copy does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sound_since: Option<Scn>,
    /// No change has been passed over, so a history goes on until it begins.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_seamless: bool,
    /// If one of the changes from `sound_since` on cannot be applied, the rest are passed over.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_tentative: bool,
}

/// The start of a layout whose end is not known, since the server may have added hidden columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LeadingColumns {
    pub layout: Vec<String>,
    /// It fits the changes committed after this.
    pub scn: Scn,
}

/// In rising order of what the snapshot has to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SnapshotCause {
    /// It deletes nothing, since rows that the target had before are not ours.
    #[default]
    First,
    /// A column lacks its values. The table's changes are applied meanwhile, so it deletes nothing.
    Fill,
    /// Changes were passed over, so it removes the rows deleted meanwhile, and marks the gap in a
    /// history.
    Gap,
    /// The same after DDL that removes rows, which `maxDeletePercent` bounds no more than it does a
    /// DELETE.
    Removal,
}
