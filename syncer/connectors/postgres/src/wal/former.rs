//! The relations that have been members of a captured table, and are no longer. The log has their
//! changes, and does not say whose they were at the time.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::log::Captured;
use redoflow_crds::state::stream::Scn;

use super::facts::Facts;
use super::message::Relation;
use super::{Wal, end_of_log};

/// DETACH writes a new version of each column's row. So a column that has the version with which
/// the table was made, or one from before the slot's position, shows that there was none since.
const NEVER_DETACHED: &str = "
    SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
    WHERE attrelid = $1::oid AND system.attnum = -1 AND own.attnum > 0 AND NOT own.attisdropped
      AND (own.xmin = system.xmin AND own.cmin = system.cmin
           OR age(own.xmin) > (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $2::text))";

#[derive(Default)]
pub struct FormerMembers {
    /// Those that are known, and are tables in their own right now.
    pub detached: BTreeSet<u32>,
    /// They had left by here.
    pub left_by: Scn,
    /// Each partitioned table's place among the captured ones, and its columns.
    partitioned: Vec<(usize, Vec<String>)>,
}

impl FormerMembers {
    pub async fn find(
        wal: &Wal,
        captured: &[Captured],
        planned: &BTreeMap<u32, Facts>,
    ) -> Result<FormerMembers> {
        let mut found = FormerMembers::default();
        let mut former = Vec::new();
        for (index, table) in captured.iter().enumerate() {
            let Some(facts) = planned.get(&(table.object_ids[0] as u32)) else {
                continue;
            };
            let members = BTreeSet::from_iter(facts.members.iter().map(|member| member.id));
            let ids = table.object_ids.iter().map(|id| *id as u32);
            former.extend(ids.filter(|id| !members.contains(id)));
            if facts.root().is_partitioned() {
                let names = facts.columns.iter().map(|column| column.name.clone());
                found.partitioned.push((index, names.collect()));
            }
        }
        if !former.is_empty() {
            found.detached = wal.facts(&former).await?.into_keys().collect();
            found.left_by = end_of_log(&wal.link).await?;
        }
        Ok(found)
    }

    /// The tables of which an unknown relation may have been a partition, between two readings of
    /// the catalog. Only its columns tell.
    pub async fn possible_parents(&self, wal: &Wal, stranger: &Relation) -> Result<Vec<usize>> {
        let has_its_columns =
            |names: &[String]| stranger.columns.iter().all(|it| names.contains(&it.name));
        let alike = self
            .partitioned
            .iter()
            .filter(|(_, names)| has_its_columns(names));
        let parents = Vec::from_iter(alike.map(|(index, _)| *index));
        if parents.is_empty() || was_never_detached(wal, stranger.id).await? {
            return Ok(Vec::new());
        }
        Ok(parents)
    }
}

/// False for one that is gone.
async fn was_never_detached(wal: &Wal, id: u32) -> Result<bool> {
    let witnesses = wal
        .link
        .rows(NEVER_DETACHED, &[&id, &wal.slot.name])
        .await?;
    Ok(!witnesses.is_empty())
}
