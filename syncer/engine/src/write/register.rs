//! The tables in which claims are kept, and how they are found, read and changed.
//!
//! A resource keeps its claims in its own `redoflow_state`. Other logins may not see that table, so
//! the claims are also posted as its notice where the database has such a thing. Elsewhere a claim
//! on a table outside the default schema is repeated in a `redoflow_claims` beside that table,
//! which is also where a target without `redoflow_state` keeps them.

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{
    Action, Connection, Pool, Query, Relation, Scan, SqlDialect, TableName, Write, Writer,
};
use redoflow_core::{Error, Reason, Result, error};
use serde::{Deserialize, Serialize};

use super::OwnTable;

/// Begins a notice. The claims follow in JSON.
const NOTICE: &str = "redoflow writes these tables: ";

/// One row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub writer: String,
    /// `table/DIGEST/ORIGIN`. Release 0.1.0 wrote no origin.
    pub part: String,
    /// See [`super::claimant::Reading`].
    pub note: String,
}

impl Claim {
    pub fn table(&self) -> &str {
        self.part.split('/').nth(1).unwrap_or_default()
    }

    /// See [`crate::state::Checkpoint::origin`].
    pub fn origin(&self) -> Option<&str> {
        self.part.split('/').nth(2)
    }
}

#[derive(Default)]
pub(super) struct Change {
    pub add: Vec<Claim>,
    pub remove: Vec<Claim>,
}

impl Change {
    pub fn removing(remove: Vec<Claim>) -> Change {
        Change {
            add: Vec::new(),
            remove,
        }
    }

    /// Within the open transaction. `upsert` is the register's.
    pub async fn write(
        &self,
        connection: &mut dyn Connection,
        upsert: &Write,
        epoch: i64,
    ) -> Result<()> {
        let mut added = Batch::new();
        let mut removed = Batch::new();
        for Claim { writer, part, note } in &self.add {
            added.push_values([
                Value::Text(writer),
                Value::Text(part),
                Value::Int(epoch),
                Value::Text(note),
            ]);
        }
        for claim in &self.remove {
            removed.push_values([Value::Text(&claim.writer), Value::Text(&claim.part)]);
        }
        for (write, rows) in [
            (upsert.clone(), added),
            (upsert.by_key(Action::Delete), removed),
        ] {
            if rows.is_empty() {
                continue;
            }
            connection
                .write(&write, &rows)
                .await
                .map_err(|error| match error.reason {
                    Reason::RowRejected => error!(
                        DatabaseBusy,
                        "another run of this resource was claiming its tables"
                    ),
                    _ => error.at(&upsert.table),
                })?;
        }
        Ok(())
    }
}

pub(super) struct Register {
    pub name: TableName,
    pub claims: Vec<Claim>,
    /// This login can read neither the table nor a notice.
    pub is_hidden: bool,
}

impl Register {
    /// Those of every login, as far as this one can see them.
    pub async fn find_all(pool: &Pool) -> Result<Vec<Register>> {
        let Some(dialect) = pool.dialect().sql() else {
            return Register::find_in_each_schema(pool).await;
        };
        let names =
            [OwnTable::State, OwnTable::Claims].map(|table| dialect.usual_name(table.name()));
        let found = pool
            .fetch(&Query::of_texts(
                dialect.neighbours().find_tables(&names),
                4,
            ))
            .await?;
        let mut registers = Vec::new();
        for row in found.rows() {
            let name = TableName::new(row.get(0).to_string(), row.get(1).to_string());
            if row.get(2).as_str() == Some("Y") {
                match Register::read(pool, name.clone()).await {
                    Ok(register) => {
                        registers.push(register);
                        continue;
                    }
                    Err(error) if is_out_of_reach(&error) => {}
                    Err(error) => return Err(error),
                }
            }
            let notice = row
                .get(3)
                .as_str()
                .and_then(|text| text.strip_prefix(NOTICE));
            let posted: Option<Vec<Claim>> =
                notice.and_then(|json| serde_json::from_str(json).ok());
            registers.push(Register {
                name,
                is_hidden: posted.is_none(),
                claims: posted.unwrap_or_default(),
            });
        }
        Ok(registers)
    }

    /// For a target whose catalog takes no query.
    async fn find_in_each_schema(pool: &Pool) -> Result<Vec<Register>> {
        if pool.dialect().capabilities().takes_events() {
            return Ok(Vec::new());
        }
        let mut connection = pool.get().await?;
        let schemas = connection.schemas().await?;
        connection.release();
        let mut registers = Vec::new();
        for schema in schemas {
            let name = TableName::new(schema, pool.dialect().usual_name(OwnTable::Claims.name()));
            match Register::read(pool, name).await {
                Err(error) if is_out_of_reach(&error) => {}
                register => registers.push(register?),
            }
        }
        Ok(registers)
    }

    pub async fn read(pool: &Pool, name: TableName) -> Result<Register> {
        let dialect = pool.dialect();
        let columns = OwnTable::State.definition(pool)?.columns;
        let [writer, part, _, note] = &columns[..] else {
            unreachable!("the table has four columns")
        };
        let scan = Scan::new(dialect, Relation::Table(name.clone()), [writer, part, note]);
        let has_only_claims = name.name.eq_ignore_ascii_case(OwnTable::Claims.name());
        let sql = dialect.sql().filter(|_| !has_only_claims);
        let scan = scan.and(sql.map(|sql| format!("{} LIKE 'table/%'", sql.quote(&part.name))));
        let rows = pool
            .fetch_rows(&scan)
            .await
            .map_err(|error| error.at(&name))?;
        let claim = |row: Row<'_>| {
            let [writer, part, note] = [0, 1, 2].map(|column| row.get(column).to_string());
            Claim { writer, part, note }
        };
        let mut claims: Vec<Claim> = rows.rows().map(claim).collect();
        claims.sort_by(|one, other| (&one.writer, &one.part).cmp(&(&other.writer, &other.part)));
        Ok(Register {
            name,
            claims,
            is_hidden: false,
        })
    }

    /// Makes the change in one transaction.
    pub async fn change(&self, pool: &Pool, writer: &Writer, change: &Change) -> Result<()> {
        if change.add.is_empty() && change.remove.is_empty() {
            return Ok(());
        }
        let upsert = OwnTable::State.open_at(pool, &self.name).await?;
        let mut connection = pool.get().await?;
        let slot = connection.slot();
        connection
            .begin(&Writer {
                slot,
                ..writer.clone()
            })
            .await?;
        change
            .write(&mut *connection, &upsert, writer.epoch)
            .await?;
        connection.commit().await?;
        connection.release();
        Ok(())
    }

    /// Brings the notice up to date, if the database has them.
    pub async fn post(pool: &Pool, name: &TableName) -> Result<()> {
        if !has_notices(pool) {
            return Ok(());
        }
        let claims = Register::read(pool, name.clone()).await?.claims;
        let text = format!("{NOTICE}{}", serde_json::json!(claims));
        pool.execute(pool.sql()?.neighbours().post_notice(name, &text).as_slice())
            .await
    }
}

pub(super) fn has_notices(pool: &Pool) -> bool {
    let notice = |sql: &dyn SqlDialect| sql.neighbours().post_notice(&TableName::default(), "");
    pool.dialect().sql().and_then(notice).is_some()
}

/// The table is another login's, has just been dropped, or only has the name of one of ours.
fn is_out_of_reach(error: &Error) -> bool {
    use Reason::{ColumnNotFound, DatabaseNotFound, PermissionDenied, TableNotFound};
    matches!(
        error.reason,
        PermissionDenied | TableNotFound | DatabaseNotFound | ColumnNotFound
    )
}
