//! Rows that refer to each other by `NOT NULL` keys with `ON DELETE CASCADE` can only go together,
//! by that cascade. It is let loose only once it is proved to reach no other row.

use std::collections::HashSet;

use redoflow_core::Result;
use redoflow_core::data::Batch;
use redoflow_core::db::{Action, ForeignKey, KEYS_PER_LOOKUP, Relation, Scan};

use super::held::{Destination, Held, RowState};
use super::references::{is_referred_to, read_stored, referring_to};
use crate::write::{Session, key_bytes};

/// The keys are held in memory, so more rows than this are refused.
const MOST_ROWS: usize = 100_000;

/// The rows of one table that are still to be deleted.
struct Going {
    to: Destination,
    rows: Batch,
    keys: HashSet<Vec<u8>>,
}

/// Whether every row that refers to one that is still to be deleted is such a row itself.
pub(super) async fn only_going_rows_refer(
    session: &mut Session,
    sets: &mut [Held],
) -> Result<bool> {
    // `undo` could not bring them back, since none of them can be the first.
    if session.target().0.journal.is_some() {
        return Ok(false);
    }
    let Some(all) = going_rows(session, sets)? else {
        return Ok(false);
    };
    for parent in &all {
        for start in (0..parent.rows.len()).step_by(KEYS_PER_LOOKUP) {
            let keys = parent
                .rows
                .slice(start..parent.rows.len().min(start + KEYS_PER_LOOKUP));
            for key in &parent.to.target_plan.table.referrers {
                if has_staying_child(session, &all, &parent.to, key, &keys).await? {
                    return Ok(false);
                }
            }
        }
    }
    Ok(!all.is_empty())
}

/// `None` if there are too many, or a cascade would not do just what their own deletes do.
fn going_rows(session: &Session, sets: &mut [Held]) -> Result<Option<Vec<Going>>> {
    let is_going = |set: &Held| set.to.is_removal() && set.has_open_rows();
    let going = || sets.iter().filter(|set| is_going(set));
    let count = going()
        .flat_map(|set| &set.states)
        .filter(|state| state.is_open())
        .count();
    let is_plain =
        |set: &Held| set.to.write.within.is_none() && !set.to.target_plan.table.watches_deletes;
    if count > MOST_ROWS || !going().all(is_plain) {
        return Ok(None);
    }
    let mut all = Vec::new();
    for set in sets.iter_mut().filter(|set| is_going(set)) {
        let mut rows = Batch::new();
        while let Some(chunk) = set.next_chunk(session.target(), RowState::is_open)? {
            rows.append(&chunk.rows);
        }
        let keys = rows
            .rows()
            .map(|row| key_bytes(&set.to.write, row))
            .collect();
        all.push(Going {
            to: set.to.clone(),
            rows,
            keys,
        });
    }
    Ok(Some(all))
}

/// Whether a row that is not going may refer under `key` to a row of `parent` with one of `keys`.
async fn has_staying_child(
    session: &mut Session,
    all: &[Going],
    parent: &Destination,
    key: &ForeignKey,
    keys: &Batch,
) -> Result<bool> {
    if key.hides_rows {
        return Ok(true);
    }
    let target = session.target().clone();
    let dialect = target.pool().sql()?;
    let Some(child) = all.iter().find(|child| child.to.write.table == key.child) else {
        let predicate = is_referred_to(dialect, &parent.target_plan, key);
        let write = &parent.write;
        let found = read_stored(
            session,
            write,
            &write.table,
            keys.rows(),
            &[],
            Some(&predicate),
        )
        .await?;
        return Ok(!found.is_empty());
    };
    let by_key = child.to.write.by_key(Action::Delete);
    let refers = referring_to(
        dialect,
        &child.to.target_plan,
        key,
        &parent.target_plan,
        keys,
    );
    let scan =
        Scan::new(dialect, Relation::Table(key.child.clone()), &by_key.columns).and([refers]);
    // One more than are going is enough to show a row that stays.
    let mut query = scan.query(dialect);
    query.sql = dialect.first_rows(&query.sql, child.rows.len() as u64 + 1);
    let found = session.transaction().await?.fetch(&query).await?;
    Ok(found.len() > child.rows.len()
        || found
            .rows()
            .any(|row| !child.keys.contains(&key_bytes(&by_key, row))))
}
