//! Keeps a key comparison from removing the rows that another entry of the resource writes to the same table.

use std::collections::HashSet;

use super::Copier;
use super::lookup::{Finder, look_up};
use crate::Result;
use crate::data::Batch;
use crate::db::Action;
use crate::plan::Load;
use crate::write::overlap;

impl Copier {
    /// Leaves out of a few `keys` those whose row is also in another entry's scope, and in that entry's source.
    pub(super) async fn without_rows_of_siblings(&self, load: &Load, mut keys: Batch) -> Result<Batch> {
        let (pool, by_key) = (self.target.pool(), load.write.by_key(Action::Delete));
        for sibling in self.target.siblings(load) {
            let can_be_asked = sibling.write.key_columns().eq(load.write.key_columns())
                && sibling.feeds.iter().all(|feed| feed.key_sources.is_some());
            if !can_be_asked && sibling.write.scope.is_none() {
                continue;
            }
            let owned = sibling.owned_rows(pool.dialect(), &by_key.columns).and(load.write.scope.clone());
            let in_both = look_up(&mut Finder::Aside(pool), &owned, &by_key.columns, &keys).await?;
            if in_both.is_empty() {
                continue;
            }
            if !can_be_asked {
                return Err(overlap(load, sibling));
            }
            let missing = self.still_missing(sibling, &by_key, &in_both).await?;
            let missing: HashSet<_> = missing.rows().collect();
            let kept: HashSet<_> = in_both.rows().filter(|key| !missing.contains(key)).collect();
            keys = keys.rows().filter(|key| !kept.contains(key)).collect();
        }
        Ok(keys)
    }
}
