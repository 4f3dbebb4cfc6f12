//! The document that a resource keeps between runs: in a ConfigMap or a Secret, or in a local file.
//!
//! Every later release must open it. Add fields with defaults; anything else needs a new
//! [`FORMAT_VERSION`] and a migration in [`State::parse`].

pub mod job;
pub mod report;
pub mod slot;
pub mod stream;
pub mod undo;

use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub version: u32,
    #[serde(default)]
    pub checkpoint: Checkpoint,
    #[serde(default)]
    pub report: report::Report,
}

/// How far the data has got. It is saved after the target commits, so it may trail the target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Checkpoint {
    /// Names one unbroken history of positions; empty until the first writer starts. The target's
    /// commit markers count only if they carry the same name, so setting or resetting a position
    /// must call [`Checkpoint::renew`].
    pub lineage: String,
    /// Tells this resource from another of the same name in the target's claims. Unlike `lineage`,
    /// it outlasts a reset.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub origin: String,
    /// The name under which a stream reads its source's log, and that its slot has. It too outlasts
    /// a reset.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub log_reader: String,
    /// The epoch of the newest writer.
    pub epoch: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<job::JobCheckpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<stream::StreamCheckpoint>,
    /// It outlasts a reset, as the rows that are kept in the target do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<undo::UndoCheckpoint>,
}

impl Checkpoint {
    /// Starts a new history, in which this checkpoint is believed over whatever the target has
    /// noted.
    pub fn renew(&mut self) {
        self.lineage = format!("{:x}", jiff::Timestamp::now().as_nanosecond());
    }

    /// Sets the position, or with the default forgets it. The resource stays the same writer.
    pub fn replace(&mut self, mut new: Checkpoint) {
        if new.origin.is_empty() {
            new.origin = std::mem::take(&mut self.origin);
        }
        // A position from another resource must not bring that one's slot along.
        new.log_reader = std::mem::take(&mut self.log_reader);
        new.undo = self.undo.as_ref().map(|_| Default::default());
        new.epoch = new.epoch.max(self.epoch);
        new.renew();
        *self = new;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("the saved state is damaged ({0}); restore it, or reset the checkpoint")]
    Damaged(#[from] serde_json::Error),
    #[error(
        "the saved state has format {0}, which a newer redoflow wrote; upgrade, or reset the checkpoint"
    )]
    Newer(u32),
}

impl Default for State {
    fn default() -> Self {
        State {
            version: FORMAT_VERSION,
            checkpoint: Checkpoint::default(),
            report: report::Report::default(),
        }
    }
}

impl State {
    pub fn parse(json: &[u8]) -> Result<State, StateError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        match serde_json::from_slice::<Header>(json)?.version {
            newer if newer > FORMAT_VERSION => Err(StateError::Newer(newer)),
            _ => Ok(serde_json::from_slice(json)?),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("the state has only string keys")
    }
}
