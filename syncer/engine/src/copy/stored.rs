//! Reads target tables whose DDL has not run, as if it had: a missing table has no rows, and a
//! missing column is NULL.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::data::{self, Batch, Column, Value};
use redoflow_core::db::{Connection, KEYS_PER_LOOKUP, Pool, Scan, Table, TableName};

use super::lookup::{Finder, look_up};
use super::read_batches;
use crate::plan::Plan;

pub struct StoredTables {
    pool: Pool,
    missing: BTreeSet<TableName>,
    /// As they are before their DDL.
    altered: BTreeMap<TableName, Table>,
}

impl StoredTables {
    pub async fn describe(plan: &Plan) -> Result<StoredTables> {
        let mut tables = StoredTables {
            pool: plan.target.clone(),
            missing: BTreeSet::new(),
            altered: BTreeMap::new(),
        };
        let mut connection = plan.target.get().await?;
        for target_plan in &plan.target_plans {
            let name = &target_plan.table.name;
            if !target_plan.exists {
                tables.missing.insert(name.clone());
            } else if !target_plan.ddl.is_empty() {
                let table = connection.describe(name).await?;
                tables.altered.extend(table.map(|it| (name.clone(), it)));
            }
        }
        connection.release();
        Ok(tables)
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// As [`read_batches`].
    pub async fn read(&self, scan: &Scan, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        let Some(possible) = self.possible_part(scan) else {
            return Ok(());
        };
        read_batches(&self.pool, &possible, |rows| {
            take(self.complete(scan, rows))
        })
        .await
    }

    /// The rows of `scan` that have one of `keys` in `columns`.
    pub async fn look_up(
        &self,
        connection: &mut dyn Connection,
        scan: &Scan,
        columns: &[Column],
        keys: &Batch,
    ) -> Result<Batch> {
        let mut found = Batch::new();
        let Some(possible) = self.possible_part(scan) else {
            return Ok(found);
        };
        let mut finder = Finder::On(&self.pool, connection);
        for start in (0..keys.len()).step_by(KEYS_PER_LOOKUP) {
            let part = keys.slice(start..keys.len().min(start + KEYS_PER_LOOKUP));
            found.append(&look_up(&mut finder, &possible, columns, &part).await?);
        }
        Ok(self.complete(scan, found))
    }

    /// The scan of the columns that are there, in their present types. `None` without the table.
    fn possible_part(&self, scan: &Scan) -> Option<Scan> {
        let name = scan.from.table().filter(|it| !self.missing.contains(it))?;
        let Some(table) = self.altered.get(name) else {
            return Some(scan.clone());
        };
        let item = |(sql, column): &(String, Column)| {
            Some((sql.clone(), as_it_is(table, column)?.clone()))
        };
        Some(scan.selecting(scan.items.iter().filter_map(item).collect()))
    }

    /// Turns the rows of [`StoredTables::possible_part`] into those of `scan`.
    fn complete(&self, scan: &Scan, rows: Batch) -> Batch {
        let Some(table) = scan.from.table().and_then(|name| self.altered.get(name)) else {
            return rows;
        };
        let limits = &self.pool.dialect().capabilities().limits;
        let present = Vec::from_iter(scan.items.iter().map(|(_, it)| (as_it_is(table, it), it)));
        let mut complete = Batch::new();
        for row in rows.rows() {
            let mut values = row.values();
            for (old, new) in &present {
                let value = old.and_then(|_| values.next()).unwrap_or(Value::Null);
                let retyped = old.filter(|old| old.ty != new.ty);
                if retyped
                    .is_none_or(|old| data::fit(value, old.ty, new, limits, &mut complete).is_err())
                {
                    complete.push(value);
                }
            }
            complete.end_row();
        }
        complete
    }
}

/// A plan may read a column in another form than the catalog's, which holds unless it is retyped.
fn as_it_is<'a>(table: &'a Table, planned: &'a Column) -> Option<&'a Column> {
    let column = table.column(&planned.name)?;
    Some(if column.declared == planned.declared {
        planned
    } else {
        column
    })
}
