//! [`redoflow_core::db::Sink::lock_due_rows`], in one statement that takes the batch as arrays.

use std::error::Error;

use futures::TryStreamExt;
use redoflow_core::data::{Batch, Column};
use redoflow_core::db::{Expected, Outlet, Relation, Scan, SqlDialect};
use redoflow_core::{Reason, Result, error};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type as Pg};

use super::{Prepared, UNDO};
use crate::binary::Decoder;
use crate::errors::classify;
use crate::link::Link;
use crate::read::{SelectList, select_list};
use crate::statement;

/// The place, and whether the row is stored.
const LEADING_COLUMNS: usize = 2;

impl Prepared {
    /// `None` if the server refuses one of the batch's values, which only the write can explain.
    pub async fn lock_due_rows(
        &mut self,
        link: &Link,
        dialect: &dyn SqlDialect,
        (batch, keys): (&Batch, Expected),
        columns: &[Column],
        outlet: Outlet,
    ) -> Result<Option<[Vec<usize>; 2]>> {
        self.describe_stored(link, dialect, columns).await?;
        let (_, list) = self.stored.as_ref().expect("it has just been described");
        let write = (&self.respelling, &self.inputs[..]);
        let sql = statement::lock_due(dialect, write, keys, columns, list);
        let (saved, found) = tokio::join!(
            biased;
            link.client.batch_execute("SAVEPOINT redoflow"),
            self.stream(link, &sql, batch, list, outlet)
        );
        saved.map_err(classify)?;
        let (ending, found) = match found {
            Err(failure) if failure.reason == Reason::RowRejected => (UNDO, None),
            found => ("RELEASE redoflow", Some(found?)),
        };
        link.client.batch_execute(ending).await.map_err(classify)?;
        Ok(found)
    }

    async fn describe_stored(
        &mut self,
        link: &Link,
        dialect: &dyn SqlDialect,
        columns: &[Column],
    ) -> Result<()> {
        if self.stored.as_ref().is_some_and(|it| it.0 == columns) {
            return Ok(());
        }
        let scan = Scan::new(dialect, Relation::Table(self.write.table.clone()), columns);
        let described = link.client.prepare(&scan.bare_sql(dialect)).await;
        let list = select_list(link, &described.map_err(classify)?, columns).await?;
        self.stored = Some((columns.to_vec(), list));
        Ok(())
    }

    async fn stream(
        &self,
        link: &Link,
        sql: &str,
        batch: &Batch,
        list: &SelectList,
        outlet: Outlet,
    ) -> Result<[Vec<usize>; 2]> {
        let rows = link.client.query_typed_raw(sql, self.arrays(batch)?).await;
        let mut rows = std::pin::pin!(rows.map_err(|cause| self.explain(cause))?);
        let mut decoder = Decoder::new(list.wires.clone());
        let (mut due, mut new) = (Vec::new(), Vec::new());
        let mut stored = outlet.batch();
        let mut message = Vec::new();
        while let Some(row) = rows.try_next().await.map_err(|cause| self.explain(cause))? {
            let place = row.get::<_, i64>(0) as usize;
            if !row.get::<_, bool>(1) {
                new.push(place);
                continue;
            }
            due.push(place);
            as_copied(&row, &mut message);
            decoder.row(&message, &mut stored).ok_or_else(|| {
                error!(
                    SchemaChanged,
                    "a column of {} has changed its type", self.write.table
                )
            })?;
            if outlet.is_full(&stored) {
                let full = std::mem::replace(&mut stored, outlet.batch());
                outlet.send(full).await?;
            }
        }
        outlet.send(stored).await.map(|()| [due, new])
    }
}

/// Replaces `message` with the row's stored values, as binary COPY would send them.
fn as_copied(row: &Row, message: &mut Vec<u8>) {
    message.clear();
    message.extend(((row.len() - LEADING_COLUMNS) as u16).to_be_bytes());
    for index in LEADING_COLUMNS..row.len() {
        let field = row.get::<_, Option<Field<'_>>>(index).map(|field| field.0);
        message.extend(field.map_or(-1, |it| it.len() as i32).to_be_bytes());
        message.extend(field.unwrap_or_default());
    }
}

/// A value of any type, in binary.
struct Field<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Field<'a> {
    fn from_sql(_: &Pg, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Field(raw))
    }

    fn accepts(_: &Pg) -> bool {
        true
    }
}
