//! Writes to a table whose triggers, rules or policies can drop a change without an error.
//!
//! The server's count of rows proves nothing there: it leaves out a row that a trigger sent to a
//! child table, and includes one whose trigger kept the old values. So the table is looked at
//! before and after each statement. Each statement is a plain one, since rules refuse or misread
//! those that do several things.

use std::collections::BTreeMap;

use redoflow_core::data::Batch;
use redoflow_core::db::{Action, Counts, SqlDialect, TableName, Write};
use redoflow_core::{Result, error};

use super::Prepared;
use crate::catalog::table_id;
use crate::link::Link;
use crate::statement::{self, Input, Look};

/// The table, its descendants and, for a view, the tables that it reads, as `holders (oid)`.
macro_rules! with_holders {
    () => {
        concat!(
            "WITH RECURSIVE holders (oid) AS (SELECT ",
            table_id!(),
            " UNION SELECT next.oid FROM holders, LATERAL (
                SELECT inhrelid FROM pg_inherits WHERE inhparent = holders.oid
                UNION ALL
                SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
                WHERE ev_class = holders.oid AND ev_type = '1' AND refclassid = 'pg_class'::regclass) next (oid)) "
        )
    };
}

/// In `tgtype`, 1 is for each row, 2 is BEFORE, 4 is INSERT, 16 is UPDATE and 64 is INSTEAD OF.
/// Code that reads neither the old row nor a table cannot put the old values back.
const MEDDLING: &str = concat!(
    with_holders!(),
    ", triggers AS (SELECT tgtype, tgtype & 64 > 0 OR tgoldtable IS NOT NULL OR lanname <> 'plpgsql'
                                   OR prosrc ~* '[[:<:]](old|select|execute)[[:>:]]' AS may_restore
                    FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
                    WHERE tgrelid = ANY (ARRAY (SELECT oid FROM holders)) AND NOT tgisinternal AND tgenabled <> 'D')
     SELECT EXISTS (SELECT FROM triggers) OR bool_or(relhasrules OR row_security_active(oid)),
            EXISTS (SELECT FROM triggers WHERE tgtype & 7 = 7)
                OR NOT bool_or(relhasrules) AND (SELECT NOT bool_or(may_restore) FROM triggers WHERE tgtype & 16 > 0),
            bool_or(relkind = 'v'),
            current_setting('track_counts')::bool AND bool_and(relkind <> 'f')
     FROM pg_class WHERE oid = ANY (ARRAY (SELECT oid FROM holders))"
);

/// The server counts each table's changes within the transaction, whoever made them.
const TALLY: &str = concat!(
    with_holders!(),
    "SELECT sum(pg_stat_get_xact_tuples_inserted(oid) - pg_stat_get_xact_tuples_deleted(oid))::int8,
            sum(pg_stat_get_xact_tuples_updated(oid))::int8
     FROM holders"
);

pub struct Watch {
    /// A trigger may have rewritten the stored rows, and then does so again with each update.
    rewrites_rows: bool,
    /// Its trigger may take a row by updating one.
    is_view: bool,
    /// [`TALLY`] sees every row.
    is_tallied: bool,
    find_new: String,
    find_due: String,
    /// Updates, deletes or rekeys.
    change: String,
}

/// What became of a batch.
pub enum Verdict {
    Landed(Counts),
    /// With the places of the rows that were swallowed, if they are known.
    Swallowed(Vec<usize>),
}

impl Watch {
    /// `None` for a table where nothing can interfere.
    pub async fn of(
        link: &Link,
        dialect: &dyn SqlDialect,
        write: &Write,
        inputs: &[Input],
    ) -> Result<Option<Watch>> {
        let found = link
            .rows(MEDDLING, &[&write.table.schema, &write.table.name])
            .await?;
        let is = |index: usize| found[0].get::<_, Option<bool>>(index).unwrap_or(false);
        if !is(0) {
            return Ok(None);
        }
        let change = if write.action == Action::Upsert {
            &write.with_action(Action::Update)
        } else {
            write
        };
        Ok(Some(Watch {
            rewrites_rows: is(1),
            is_view: is(2),
            is_tallied: is(3),
            find_new: statement::look(dialect, write, inputs, Look::New),
            find_due: statement::look(dialect, write, inputs, Look::Due),
            change: statement::from_arrays(dialect, change, inputs),
        }))
    }

    /// The caller undoes the batch unless it has landed.
    pub async fn apply(
        &self,
        prepared: &Prepared,
        link: &Link,
        batch: &Batch,
        in_step: &mut bool,
    ) -> Result<Verdict> {
        let write = &prepared.write;
        let mut changed = 0;
        let updates = matches!(write.action, Action::Upsert | Action::Update)
            && !write.update_columns.is_empty();
        if updates || matches!(write.action, Action::Delete | Action::Rekey) {
            let due = places(prepared, link, &self.find_due, batch).await?;
            if let Some(swallowed) = self.change(prepared, link, batch, &due).await? {
                return Ok(Verdict::Swallowed(swallowed));
            }
            changed = due.len() as u64;
        }
        let new: Vec<usize> = match write.action {
            Action::Delete => return Ok(Verdict::Landed(Counts::deleted(changed))),
            Action::Update | Action::Rekey => Vec::new(),
            Action::Append => (0..batch.len()).collect(),
            Action::Insert | Action::Upsert => places(prepared, link, &self.find_new, batch)
                .await?
                .into_keys()
                .collect(),
        };
        Ok(
            match self.insert(prepared, link, batch, &new, in_step).await? {
                Some(swallowed) => Verdict::Swallowed(swallowed),
                None => Verdict::Landed(Counts::merged(batch.len(), new.len() as u64, changed)),
            },
        )
    }

    /// Changes the rows that are `due`. Gives `Some` if any was swallowed.
    async fn change(
        &self,
        prepared: &Prepared,
        link: &Link,
        batch: &Batch,
        due: &Places,
    ) -> Result<Option<Vec<usize>>> {
        if due.is_empty() {
            return Ok(None);
        }
        let (_, reported) = prepared.query(link, &self.change, None, batch).await?;
        let is_short = reported < due.len() as u64;
        let swallowed: Vec<usize> = match prepared.write.action {
            // One row's old key may be another's new one.
            Action::Rekey => return Ok(is_short.then(Vec::new)),
            Action::Delete => places(prepared, link, &self.find_due, batch)
                .await?
                .into_keys()
                .collect(),
            _ if self.rewrites_rows && !is_short => return Ok(None),
            _ => {
                let still_due = places(prepared, link, &self.find_due, batch).await?;
                still_due
                    .into_iter()
                    .filter(|(place, values)| due.get(place) == Some(values))
                    .map(|it| it.0)
                    .collect()
            }
        };
        Ok(Some(swallowed).filter(|places| !places.is_empty()))
    }

    /// Adds the rows in the `new` places. Gives `Some` if any was swallowed.
    async fn insert(
        &self,
        prepared: &Prepared,
        link: &Link,
        batch: &Batch,
        new: &[usize],
        in_step: &mut bool,
    ) -> Result<Option<Vec<usize>>> {
        if new.is_empty() {
            return Ok(None);
        }
        let table = &prepared.write.table;
        let wanted = new.len() as i64;
        let rows = if new.len() == batch.len() {
            batch
        } else {
            &new.iter().map(|&place| batch.row(place)).collect()
        };
        let before = self.tally(link, table).await?;
        let reported = prepared.send(link, None, rows, in_step).await?.written as i64;
        let taken = if self.is_tallied {
            self.tally(link, table).await? - before
        } else {
            reported
        };
        // Where one row is stored as several, the surplus could hide a loss. Smaller batches then
        // settle it.
        if taken == wanted || taken > wanted && (reported == wanted || wanted == 1) {
            if reported == 0 || prepared.write.key.is_empty() {
                return Ok(None);
            }
            // A row that a trigger gave another key would be added again by each run. One that was
            // routed is not reported, and may be in a child that this write does not see.
            let missing: Vec<usize> = places(prepared, link, &self.find_new, batch)
                .await?
                .into_keys()
                .collect();
            return Ok((missing.len() as i64 > (wanted - reported).max(0)).then_some(missing));
        }
        if prepared.write.action == Action::Append {
            return Ok(Some(Vec::new()));
        }
        // A trigger may also have removed other rows.
        let missing: Vec<usize> = places(prepared, link, &self.find_new, batch)
            .await?
            .into_keys()
            .collect();
        Ok(Some(missing).filter(|places| !places.is_empty()))
    }

    async fn tally(&self, link: &Link, table: &TableName) -> Result<i64> {
        let found = link.rows(TALLY, &[&table.schema, &table.name]).await?;
        let added: i64 = found[0].get(0);
        let updated: i64 = found[0].get(1);
        Ok(if self.is_view { added + updated } else { added })
    }
}

/// Rows of a batch, each with a digest of the stored values that it would replace.
type Places = BTreeMap<usize, String>;

async fn places(prepared: &Prepared, link: &Link, sql: &str, batch: &Batch) -> Result<Places> {
    let (rows, _) = prepared.query(link, sql, None, batch).await?;
    Ok(rows
        .iter()
        .map(|row| (row.get::<_, i64>(0) as usize, row.get(1)))
        .collect())
}

pub fn swallowed(write: &Write) -> redoflow_core::Error {
    let fix = write.way_past_triggers();
    error!(
        RowRejected,
        "a trigger, rule or policy of the table dropped the change without an error, or changed the row's key; {fix}"
    )
}
