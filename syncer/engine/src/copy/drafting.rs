//! The writing half of a preview's transfer. It only asks the target.

use std::collections::HashSet;

use redoflow_core::Result;
use redoflow_core::data::{Batch, Column, Row, Value};
use redoflow_core::db::{Action, Counts, KEYS_PER_LOOKUP};

use super::lookup::Finder;
use super::{Copier, Draft, Intent};
use crate::plan::TargetPlan;
use crate::transform::{Reject, Transformed};
use crate::write::{Destination, Session, key_bytes, respell_as_written};

impl Copier {
    pub(super) async fn draft_parcel(
        &self,
        draft: &Draft,
        session: &mut Session,
        to: &Destination,
        mut content: Transformed,
    ) -> Result<()> {
        let target_plan = &to.target_plan;
        if target_plan.is_idempotent() && !content.deleted.is_empty() {
            let keys = std::mem::take(&mut content.deleted);
            let keys = self.without_keys_of_siblings(target_plan, keys).await?;
            draft.remove(
                target_plan,
                &owned_keys(draft, session, target_plan, keys).await?,
            )?;
        }
        respell_as_written(self.target.pool(), &to.write, &mut content.rows).await?;
        let offered = content.rows.len() as u64;
        if target_plan.exists && to.write.action != Action::Append {
            drop_forbidden(session, to, &mut content).await?;
            content.rows = without_stored(draft, session, target_plan, content.rows).await?;
            let moves = self
                .respelt_keys(session, target_plan, &content.rows)
                .await?;
            draft.add(target_plan, Intent::Rekey, &moves)?;
        }
        draft.add(target_plan, Intent::Write, &content.rows)?;

        let mut rejects = Batch::new();
        for reject in &content.rejects {
            if !self.target.rejects().is_discarded(&to.mapping, reject) {
                let texts = [&reject.key, &reject.cause, &reject.row];
                rejects.push_values(texts.map(|text| Value::Text(text)));
            }
        }
        let counts = Counts {
            written: offered,
            rejected: rejects.len() as u64,
            ..Counts::default()
        };
        session.count(&to.mapping, counts);
        draft.add(target_plan, Intent::Reject, &rejects)
    }

    /// The moves that [`Copier::rekey`] would make.
    async fn respelt_keys(
        &self,
        session: &mut Session,
        target_plan: &TargetPlan,
        rows: &Batch,
    ) -> Result<Batch> {
        let mut moves = Batch::new();
        if !target_plan.may_be_rekeyed() {
            return Ok(moves);
        }
        let by_key = target_plan.write.by_key(Action::Rekey);
        let mut finder = Finder::On(self.target.pool(), session.reader().await?);
        let keys = keys_of(target_plan, rows);
        for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
            let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
            self.pair_keys(&mut finder, target_plan, &by_key, &part, &mut moves)
                .await?;
        }
        Ok(moves)
    }
}

/// Those of `keys` whose row is there to be removed. A file gets a line for each.
async fn owned_keys(
    draft: &Draft,
    session: &mut Session,
    target_plan: &TargetPlan,
    keys: Batch,
) -> Result<Batch> {
    let Some(dialect) = draft.stored.pool().dialect().sql() else {
        return Ok(keys);
    };
    let by_key = target_plan.write.by_key(Action::Delete);
    let owned = target_plan.owned_rows(dialect, &by_key.columns);
    let connection = session.reader().await?;
    let found = draft
        .stored
        .look_up(connection, &owned, &by_key.columns, &keys)
        .await?;
    let wanted: HashSet<_> = keys.rows().map(|key| key_bytes(&by_key, key)).collect();
    let is_wanted = |key: &Row<'_>| wanted.contains(&key_bytes(&by_key, *key));
    Ok(found.rows().filter(is_wanted).collect())
}

async fn drop_forbidden(
    session: &mut Session,
    to: &Destination,
    content: &mut Transformed,
) -> Result<()> {
    let mut forbidden = session
        .forbidden_rows(&to.mapping, &to.write, &content.rows)
        .await?;
    if forbidden.is_empty() {
        return Ok(());
    }
    for (index, row) in std::mem::take(&mut content.rows).rows().enumerate() {
        match forbidden.remove(&index) {
            Some(cause) => content.rejects.push(Reject::of(&to.write, row, cause)),
            None => content.rows.push_row(row),
        }
    }
    Ok(())
}

/// Spares the spool the rows that the target has just so, unless another entry may change them.
async fn without_stored(
    draft: &Draft,
    session: &mut Session,
    target_plan: &TargetPlan,
    rows: Batch,
) -> Result<Batch> {
    if target_plan.shared {
        return Ok(rows);
    }
    let scan = target_plan.owned_rows(draft.stored.pool().sql()?, &target_plan.write.columns);
    let key: Vec<Column> = target_plan.write.key_columns().cloned().collect();
    let keys = keys_of(target_plan, &rows);
    let found = draft
        .stored
        .look_up(session.reader().await?, &scan, &key, &keys)
        .await?;
    let stored: HashSet<Row<'_>> = found.rows().collect();
    Ok(rows.rows().filter(|row| !stored.contains(row)).collect())
}

fn keys_of(target_plan: &TargetPlan, rows: &Batch) -> Batch {
    let mut keys = Batch::new();
    for row in rows.rows() {
        keys.push_values(target_plan.write.key.iter().map(|&place| row.get(place)));
    }
    keys
}
