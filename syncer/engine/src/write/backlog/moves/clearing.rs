//! Keeps a new row from inheriting the target's own values from the row that was carried away from
//! its key.

use redoflow_core::data::{Batch, Column};
use redoflow_core::db::{KEYS_PER_LOOKUP, Query, Write, key_predicate};
use redoflow_core::{Reason, Result};

use super::super::references::{self, Guard};
use super::super::{Backlog, Destination, MOST_SOUGHT};
use super::carry::own_columns;
use super::joint_scope;
use crate::write::Session;

impl Backlog {
    /// Deletes the rows with these keys. One that must stay, for its children or its mark, gets its
    /// defaults back. `to` is for the new rows; the old ones may be any other writer's.
    pub async fn clear(&self, session: &mut Session, to: &Destination, keys: &Batch) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let target = session.target().clone();
        let target_plan = &to.target_plan;
        let plans = self.0.target_plans.iter().map(|other| &other.write);
        let scope = joint_scope(plans.filter(|other| other.table == to.write.table));
        let within = |write: Write| Destination {
            write: Write {
                within: scope.clone(),
                ..write
            },
            ..to.clone()
        };
        let has_transactions = target.pool().dialect().capabilities().has_transactions();
        // Only a delete gives a row its defaults back in a target without transactions.
        if has_transactions && target_plan.deletion_mark.is_some() {
            let counts = session.counts();
            let mark = within(target_plan.removal()).write;
            let rows = target_plan.removal_rows(keys);
            session.offer(&to.mapping, &mark, &rows, usize::MAX).await?;
            session.set_counts(counts);
        } else {
            let delete = within(target_plan.deletion());
            references::offer(session, &delete, keys, MOST_SOUGHT, Guard::Cascades).await?;
            if !has_transactions || !target_plan.table.has_children() {
                return Ok(());
            }
        }
        let dialect = target.pool().sql()?;
        let mut assignments = Vec::new();
        for column in own_columns(to).filter(|column| can_reset(to, column)) {
            assignments.push(format!(
                "{} = {}",
                dialect.quote(&column.name),
                default_of(session, to, column).await?
            ));
        }
        if assignments.is_empty() {
            return Ok(());
        }
        let table = &target_plan.table.name;
        let assignments = assignments.join(", ");
        let key_columns: Vec<Column> = to.write.key_columns().cloned().collect();
        let members = dialect
            .member_predicate(table)
            .unwrap_or_else(|| "1 = 1".into());
        let scope = scope.as_deref().unwrap_or("1 = 1");
        let savepoint = session.savepoint().await?;
        for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
            let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
            let has_key = key_predicate(dialect, &key_columns, &part);
            let rows = dialect.rows_of(table);
            let sql = format!(
                "UPDATE {rows} SET {assignments} WHERE ({has_key}) AND {members} AND ({scope}\n)"
            );
            match session.execute(table, &sql).await {
                // A check may tie these columns to the values that are about to be replaced.
                Err(error) if error.reason == Reason::RowRejected => {
                    return session.roll_back_to(&savepoint).await;
                }
                outcome => outcome?,
            };
        }
        Ok(())
    }
}

/// Not a value that others refer to, nor one from a counter, which only an insert is sure to draw.
fn can_reset(to: &Destination, column: &Column) -> bool {
    let table = &to.target_plan.table;
    let is_referred_to = table
        .referrers
        .iter()
        .any(|key| key.parent_columns.contains(&column.name));
    let is_unique = table
        .indexes
        .iter()
        .any(|index| index.unique && index.columns.contains(&column.name));
    !is_referred_to
        && if column.has_default {
            !is_unique
        } else {
            column.nullable
        }
}

async fn default_of(session: &mut Session, to: &Destination, column: &Column) -> Result<String> {
    if !column.has_default {
        return Ok("NULL".into());
    }
    let Some(sql) = session
        .target()
        .pool()
        .sql()?
        .find_default(&to.write.table, column)
    else {
        return Ok("DEFAULT".into());
    };
    let found = session
        .transaction()
        .await?
        .fetch(&Query::of_texts(sql, 1))
        .await?;
    let expression = found
        .rows()
        .next()
        .and_then(|row| row.get(0).as_str())
        .unwrap_or("NULL");
    Ok(format!("({expression}\n)"))
}
