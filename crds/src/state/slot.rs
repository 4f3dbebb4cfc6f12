//! What a stream's replication slot costs its source, and when that needs a look.

use serde::{Deserialize, Serialize};

use super::report::Problem;
use crate::Reason;

/// Four times what PostgreSQL lets its WAL grow to by default.
const MUCH_WAL: u64 = 4 << 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SlotReport {
    pub name: String,
    pub retained_bytes: u64,
    /// How much more may be written before the server gives the slot up. `None` if it never does.
    pub safe_bytes: Option<u64>,
    pub is_lost: bool,
}

impl SlotReport {
    pub fn warning(&self) -> Option<Problem> {
        let name = &self.name;
        let retained = size(self.retained_bytes);
        let causes = "get the stream going, or end the source's oldest open transaction";
        let (reason, message) = match self.safe_bytes {
            _ if self.is_lost => (
                Reason::RedoRetentionShort,
                format!(
                    "the source has given up the slot {name}, so the tables must be copied again; raise max_slot_wal_keep_size"
                ),
            ),
            Some(safe) if safe < self.retained_bytes => (
                Reason::RedoRetentionShort,
                format!(
                    "the slot {name} holds {retained} of WAL, and is lost after {} more; raise max_slot_wal_keep_size, {causes}",
                    size(safe)
                ),
            ),
            _ if self.retained_bytes >= MUCH_WAL => (
                Reason::WalRetained,
                format!(
                    "the slot {name} makes the source keep {retained} of WAL; before its disk is full, {causes}"
                ),
            ),
            _ => return None,
        };
        Some(Problem::new(reason, message))
    }
}

/// For a person: drops the slot and the publication of this name, whichever exist.
pub fn release_sql(name: &str) -> String {
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{name}'; DROP PUBLICATION IF EXISTS {name};"
    )
}

/// Such as `48 MiB` or `4.2 GiB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}
