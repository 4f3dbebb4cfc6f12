//! The relations that have been members of a captured table, and are no longer. The log has their
//! changes, and does not say whose they were at the time.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::log::Captured;
use redoflow_crds::state::stream::Scn;

use super::facts::Facts;
use super::message::Relation;
use super::{Wal, end_of_log};

pub struct FormerMembers {
    /// They had left by here.
    pub left_by: Scn,
    /// Those that are known, and are tables in their own right now.
    pub detached: BTreeSet<u32>,
    /// What our own publication sends now. `None` for a DBA's, which may have any table.
    published: Option<BTreeSet<u32>>,
    /// Each partitioned table's place among the captured ones, and its columns.
    partitioned: Vec<(usize, Vec<String>)>,
}

impl FormerMembers {
    pub async fn find(
        wal: &Wal,
        captured: &[Captured],
        planned: &BTreeMap<u32, Facts>,
    ) -> Result<FormerMembers> {
        let mut former = Vec::new();
        let mut partitioned = Vec::new();
        for (index, table) in captured.iter().enumerate() {
            let Some(facts) = planned.get(&(table.object_ids[0] as u32)) else {
                continue;
            };
            let members = BTreeSet::from_iter(facts.members.iter().map(|member| member.id));
            let ids = table.object_ids.iter().map(|id| *id as u32);
            former.extend(ids.filter(|id| !members.contains(id)));
            if facts.root().is_partitioned() {
                let names = facts.columns.iter().map(|column| column.name.clone());
                partitioned.push((index, names.collect()));
            }
        }
        Ok(FormerMembers {
            detached: wal.facts(&former).await?.into_keys().collect(),
            published: wal.published().await?.filter(|_| wal.publication.is_own),
            partitioned,
            left_by: end_of_log(&wal.link).await?,
        })
    }

    /// The tables of which an unknown relation may have been a partition, between two plans. Only
    /// its columns tell.
    pub fn possible_parents(&self, stranger: &Relation) -> Vec<usize> {
        let published = self.published.as_ref();
        if published.is_none_or(|ids| ids.contains(&stranger.id)) {
            return Vec::new();
        }
        let has_its_columns =
            |names: &[String]| stranger.columns.iter().all(|it| names.contains(&it.name));
        let alike = self
            .partitioned
            .iter()
            .filter(|(_, names)| has_its_columns(names));
        alike.map(|(index, _)| *index).collect()
    }
}
