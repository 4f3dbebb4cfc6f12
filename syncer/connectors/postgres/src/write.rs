//! Sends a batch to the server, under a savepoint.

mod locking;
mod watched;

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use redoflow_core::data::{Batch, Column, Value};
use redoflow_core::db::{Action, Counts, Expected, SqlDialect, Write};
use redoflow_core::{Error, Reason, Result, bail, error};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, Type as Pg};
use tokio_postgres::{Row, Statement};

use self::watched::{Verdict, Watch};
use super::binary::{self, COPY_HEADER, COPY_TRAILER};
use super::catalog;
use super::errors::from_write;
use super::link::{Encoded, Link};
use super::statement::{self, Input, WOULD_ROUND};
use super::types::Wire;
use crate::errors::classify;

/// The server works on one piece of a COPY while the next is encoded.
const PIECE_BYTES: usize = 64 << 10;

const UNDO: &str = "ROLLBACK TO redoflow; RELEASE redoflow";

/// A [`Write`], worked out against the table as it is now.
pub struct Prepared {
    pub write: Write,
    /// See [`with_respelt_key`].
    respelling: Write,
    inputs: Vec<Input>,
    /// The columns that were last asked for of the stored rows.
    stored: Option<(Vec<Column>, super::read::SelectList)>,
    /// Under a `watch` it only appends.
    method: Method,
    watch: Option<Watch>,
    /// The places of the rows that the last batch lost to a trigger or rule.
    swallowed: Vec<usize>,
    was_all_new: bool,
    /// By [`Shortcut`].
    failed_at: [Option<Instant>; 2],
    layout: Layout,
    streak: Option<Streak>,
}

/// A write that is quicker than an upsert, and is undone if the keys are not as expected.
#[derive(Clone, Copy, PartialEq)]
pub enum Shortcut {
    /// It takes half as long, and the key's index stops it at a row that is not new.
    Copy,
    /// It looks for each row once, and must change them all.
    Update,
}

/// After a shortcut has failed, it is not tried for this long.
const DISTRUST: Duration = Duration::from_secs(60);

enum Method {
    Copy(Statement),
    Arrays(String),
}

/// Planning takes longer than a small batch, and a plan made for an empty table is slow once that
/// has grown. So a plan is kept only while small batches follow each other closely, and not for
/// long.
struct Streak {
    began: Instant,
    batches: u32,
    statement: Option<Statement>,
}

const SMALL_ROWS: usize = 256;
const PLAN_LIFE: Duration = Duration::from_millis(250);

/// See [`catalog::LAYOUT`].
#[derive(Default)]
struct Layout {
    types: Option<String>,
    has_triggers: bool,
}

async fn layout(link: &Link, write: &Write) -> Result<Layout> {
    let names: Vec<_> = write.names().collect();
    let found = link
        .rows(
            catalog::LAYOUT,
            &[&write.table.schema, &write.table.name, &names],
        )
        .await?;
    Ok(found
        .first()
        .map(|row| Layout {
            types: row.get(0),
            has_triggers: row.get(1),
        })
        .unwrap_or_default())
}

/// A key of 1.0 finds the row with 1.00, which is then to get the source's spelling.
async fn with_respelt_key(link: &Link, write: &Write) -> Result<Write> {
    let sets_all = write.updates_all_columns();
    let updates = matches!(write.action, Action::Upsert | Action::Update);
    let has_spellings = |column: &&Column| updates && sets_all && column.keeps_spelling;
    let columns = write.key_columns().filter(has_spellings);
    let names = Vec::from_iter(columns.map(|column| column.name.as_str()));
    let respellable = catalog::respellable(link, &write.table, &names).await?;
    let places = write.key.iter().copied();
    let mut respelling = write.clone();
    respelling
        .update_columns
        .extend(places.filter(|&place| respellable.contains(&write.columns[place].name)));
    Ok(respelling)
}

impl Prepared {
    pub async fn new(link: &Link, dialect: &dyn SqlDialect, write: &Write) -> Result<Prepared> {
        let table = &write.table;
        let (sent, layout, mut copy, actual) = tokio::try_join!(
            biased;
            with_respelt_key(link, write),
            layout(link, write),
            catalog::takes_copy(link, table),
            catalog::columns(link, table),
        )?;
        let mut inputs = Vec::new();
        let values_per_column = if write.action == Action::Rekey { 2 } else { 1 };
        for planned in std::iter::repeat_n(&write.columns, values_per_column).flatten() {
            let Some((column, base)) = actual
                .iter()
                .find(|(column, _)| column.name == planned.name)
            else {
                bail!(
                    SchemaChanged,
                    "{table} no longer has the column {}",
                    planned.name
                );
            };
            if column.ty != planned.ty && !planned.declared.is_empty() {
                bail!(
                    SchemaChanged,
                    "{table}.{} is now {}, not {}",
                    column.name,
                    column.declared,
                    planned.declared
                );
            }
            copy &= Wire::native(base.oid).is_some()
                && !base.rounds_unseen()
                && planned.encoding.is_none();
            inputs.push(
                Input::new(column, base)
                    .in_encoding(planned.encoding.clone())
                    .checked(planned.loss_check),
            );
        }
        let watch = Watch::of(link, dialect, &sent, &inputs).await?;
        let respelling = sent.clone();
        let inserts = matches!(write.action, Action::Insert | Action::Upsert);
        let sent = if inserts && watch.is_some() {
            &sent.with_action(Action::Append)
        } else {
            &sent
        };
        let method = match sent.action {
            Action::Append if copy => Method::Copy(
                link.client
                    .prepare(&statement::copy(dialect, sent))
                    .await
                    .map_err(classify)?,
            ),
            _ => Method::Arrays(statement::from_arrays(dialect, sent, &inputs)),
        };
        let write = write.clone();
        Ok(Prepared {
            write,
            respelling,
            inputs,
            stored: None,
            method,
            watch,
            swallowed: Vec::new(),
            was_all_new: false,
            failed_at: [None; 2],
            layout,
            streak: None,
        })
    }

    /// The one to try first. The index is looked for each time, since it may have been dropped.
    pub async fn shortcut(
        &self,
        link: &Link,
        rows: usize,
        keys: Expected,
    ) -> Result<Option<Shortcut>> {
        let shortcut = match (self.write.action, keys) {
            _ if rows <= SMALL_ROWS || self.watch.is_some() => return Ok(None),
            (Action::Upsert, Expected::Stored) => Shortcut::Update,
            (Action::Upsert | Action::Insert, Expected::New) => Shortcut::Copy,
            (_, Expected::Either) if self.was_all_new => Shortcut::Copy,
            _ => return Ok(None),
        };
        if self.failed_at[shortcut as usize].is_some_and(|time| time.elapsed() < DISTRUST) {
            return Ok(None);
        }
        let key = Vec::from_iter(self.write.key_columns().map(|column| column.name.as_str()));
        let is_enforced = catalog::refuses_duplicates(link, &self.write.table, &key).await?;
        Ok(is_enforced.then_some(shortcut))
    }

    pub fn distrust(&mut self, shortcut: Shortcut) {
        self.failed_at[shortcut as usize] = Some(Instant::now());
    }

    /// The server names only the first row that it refuses, so it is asked for all that break a
    /// check or lack a parent.
    pub async fn suspects(
        &self,
        link: &Link,
        dialect: &dyn SqlDialect,
        batch: &Batch,
    ) -> Result<Vec<usize>> {
        if !self.swallowed.is_empty() {
            return Ok(self.swallowed.clone());
        }
        let violations =
            catalog::violations(link, &self.write.table, &Vec::from_iter(self.write.names()))
                .await?;
        let (false, Ok(arrays)) = (violations.is_empty(), self.arrays(batch)) else {
            return Ok(Vec::new());
        };
        let sql = statement::matching(dialect, &self.write, &self.inputs, &violations);
        let ask = async {
            link.client
                .query_typed_raw(&sql, arrays)
                .await?
                .try_collect::<Vec<_>>()
                .await
        };
        let (saved, found, undone) = tokio::join!(biased; link.client.batch_execute("SAVEPOINT redoflow"), ask, link.client.batch_execute(UNDO));
        saved.and(undone).map_err(classify)?;
        // It may lack the right to read a parent, or a value may be unreadable. Halving the batch
        // still finds the rows.
        Ok(found
            .unwrap_or_default()
            .iter()
            .map(|row| row.get::<_, i64>(0) as usize)
            .collect())
    }

    async fn kept_statement(&mut self, link: &Link, rows: usize) -> Result<Option<Statement>> {
        let (Method::Arrays(sql), None, ..=SMALL_ROWS) = (&self.method, &self.watch, rows) else {
            return Ok(None);
        };
        if self
            .streak
            .as_ref()
            .is_some_and(|streak| streak.began.elapsed() > PLAN_LIFE)
        {
            self.streak = None;
        }
        let streak = self.streak.get_or_insert_with(|| Streak {
            began: Instant::now(),
            batches: 0,
            statement: None,
        });
        streak.batches += 1;
        if streak.batches == 4 {
            let types: Vec<_> = self
                .inputs
                .iter()
                .map(|input| input.wire.types().1)
                .collect();
            streak.statement = Some(
                link.client
                    .prepare_typed(sql, &types)
                    .await
                    .map_err(classify)?,
            );
        }
        Ok(streak.statement.clone())
    }

    pub async fn apply(
        &mut self,
        link: &mut Link,
        batch: &Batch,
        shortcut: Option<Shortcut>,
    ) -> Result<Counts> {
        let kept = self.kept_statement(link, batch.len()).await?;
        let mut in_step = true;
        let send = async {
            match &self.watch {
                Some(watch) => watch.apply(self, link, batch, &mut in_step).await,
                None => self
                    .send(link, kept.as_ref(), batch, &mut in_step)
                    .await
                    .map(Verdict::Landed),
            }
        };
        // Binary values mean something else in another type, so the layout is read again under the
        // write's lock.
        let (saved, sent, mut now) = tokio::join!(biased; link.client.batch_execute("SAVEPOINT redoflow"), send, layout(link, &self.write));
        saved.map_err(classify)?;
        if self.watch.is_some() && sent.is_ok() {
            now = layout(link, &self.write).await;
        }
        self.swallowed.clear();
        let failure = match sent.and_then(|verdict| Ok((verdict, now?))) {
            Ok((Verdict::Swallowed(places), _)) => {
                self.swallowed = places;
                watched::swallowed(&self.write)
            }
            // The next attempt watches it.
            Ok((_, now)) if now.has_triggers && self.watch.is_none() => {
                error!(
                    DatabaseBusy,
                    "{} has just got a trigger or rule", self.write.table
                )
            }
            Ok((Verdict::Landed(counts), _))
                if shortcut == Some(Shortcut::Update) && counts.updated != batch.len() as u64 =>
            {
                error!(RowRejected, "some rows are new or unchanged")
            }
            Ok((Verdict::Landed(counts), now)) if now.types == self.layout.types => {
                self.was_all_new =
                    self.write.action != Action::Append && counts.inserted == batch.len() as u64;
                // Nobody waits for the answer: if it fails, so does the commit.
                _ = futures::poll!(std::pin::pin!(
                    link.client.batch_execute("RELEASE redoflow")
                ));
                return Ok(counts);
            }
            Ok(_) => error!(
                SchemaChanged,
                "a column of {} has changed its type", self.write.table
            ),
            Err(failure) => failure,
        };
        if !in_step || failure.reason.is_transient() {
            link.close();
            return Err(failure);
        }
        link.client.batch_execute(UNDO).await.map_err(classify)?;
        if failure.reason == Reason::RowRejected && batch.len() == 1 {
            return Err(self.blame_column(link, batch).await?.unwrap_or(failure));
        }
        Err(failure)
    }

    /// Runs the write's own statement.
    async fn send(
        &self,
        link: &Link,
        kept: Option<&Statement>,
        batch: &Batch,
        in_step: &mut bool,
    ) -> Result<Counts> {
        match &self.method {
            Method::Copy(statement) => self.copy(link, statement, batch, in_step).await,
            Method::Arrays(sql) => self.merge(link, sql, kept, batch).await,
        }
    }

    async fn copy(
        &self,
        link: &Link,
        statement: &Statement,
        batch: &Batch,
        in_step: &mut bool,
    ) -> Result<Counts> {
        // When a COPY fails to start, the driver asks for one answer more than it expects.
        let sink = link
            .client
            .copy_in(statement)
            .await
            .inspect_err(|_| *in_step = false)
            .map_err(classify)?;
        let mut sink = std::pin::pin!(sink);
        let new_piece = || Vec::with_capacity(PIECE_BYTES + PIECE_BYTES / 8);
        let mut piece = new_piece();
        piece.extend_from_slice(COPY_HEADER);
        for row in batch.rows() {
            piece.extend_from_slice(&(self.inputs.len() as u16).to_be_bytes());
            for (index, value) in row.values().enumerate() {
                self.encode(index, value, &mut piece)?;
            }
            if piece.len() >= PIECE_BYTES {
                sink.feed(Bytes::from(std::mem::replace(&mut piece, new_piece())))
                    .await
                    .map_err(classify)?;
            }
        }
        piece.extend_from_slice(COPY_TRAILER);
        sink.feed(piece.into()).await.map_err(classify)?;
        Ok(Counts::merged(
            batch.len(),
            sink.finish().await.map_err(from_write)?,
            0,
        ))
    }

    /// One parameter for each column.
    fn arrays(&self, batch: &Batch) -> Result<Vec<(Encoded, Pg)>> {
        let mut arrays: Vec<_> = self
            .inputs
            .iter()
            .map(|input| binary::array_header(input.wire, batch.len()))
            .collect();
        for row in batch.rows() {
            for (index, (value, array)) in row.values().zip(&mut arrays).enumerate() {
                self.encode(index, value, array)?;
            }
        }
        let typed = |(array, input): (_, &Input)| {
            (Encoded(Format::Binary, Some(array)), input.wire.types().1)
        };
        Ok(arrays.into_iter().zip(&self.inputs).map(typed).collect())
    }

    /// Runs a statement that takes the batch as arrays. Gives its rows, and the number that it
    /// reports.
    async fn query(
        &self,
        link: &Link,
        sql: &str,
        kept: Option<&Statement>,
        batch: &Batch,
    ) -> Result<(Vec<Row>, u64)> {
        let parameters = self.arrays(batch)?;
        let rows = match kept {
            Some(statement) => {
                let values: Vec<_> = parameters.into_iter().map(|(value, _)| value).collect();
                link.client.query_raw(statement, values).await
            }
            None => link.client.query_typed_raw(sql, parameters).await,
        };
        let rows = rows.map_err(|cause| self.explain(cause))?;
        let mut rows = std::pin::pin!(rows);
        let mut found = Vec::new();
        while let Some(row) = rows.try_next().await.map_err(|cause| self.explain(cause))? {
            found.push(row);
        }
        Ok((found, rows.rows_affected().unwrap_or(0)))
    }

    async fn merge(
        &self,
        link: &Link,
        sql: &str,
        kept: Option<&Statement>,
        batch: &Batch,
    ) -> Result<Counts> {
        let (rows, matched) = self.query(link, sql, kept, batch).await?;
        let both = rows
            .first()
            .map(|row| (row.get::<_, i64>(1) as u64, row.get::<_, i64>(0) as u64));
        let (inserted, updated) = match self.write.action {
            Action::Delete => return Ok(Counts::deleted(matched)),
            Action::Update | Action::Rekey => (0, matched),
            Action::Append | Action::Insert | Action::Upsert => both.unwrap_or((matched, 0)),
        };
        Ok(Counts::merged(batch.len(), inserted, updated))
    }

    #[inline(always)]
    fn encode(&self, index: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
        binary::encode(self.inputs[index].wire, value, out)
            .ok_or_else(|| self.rejection(index, "PostgreSQL has no such value"))
    }

    #[cold]
    fn rejection(&self, index: usize, cause: &str) -> Error {
        let column = &self.write.columns[index % self.write.columns.len()];
        error!(
            RowRejected,
            "column {} ({}): {cause}", column.name, column.declared
        )
    }

    fn explain(&self, cause: tokio_postgres::Error) -> Error {
        let rounded_column = || {
            let refusal = cause
                .as_db_error()
                .filter(|error| *error.code() == SqlState::INVALID_TEXT_REPRESENTATION)?;
            let (_, rest) = refusal.message().split_once(WOULD_ROUND)?;
            rest.split(|character: char| !character.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        };
        rounded_column().map_or_else(
            || from_write(cause),
            |index| self.rejection(index, "it would be rounded or cut"),
        )
    }

    /// The server does not say which column's text it could not read, so each is tried alone.
    async fn blame_column(&self, link: &Link, batch: &Batch) -> Result<Option<Error>> {
        for (index, (value, input)) in batch.row(0).values().zip(&self.inputs).enumerate() {
            let (Value::Text(text), true) = (value, input.is_parsed()) else {
                continue;
            };
            let sql = format!(
                "SAVEPOINT redoflow; SELECT {}::text::{}",
                super::dialect::string(text),
                input.cast
            );
            let (cast, undone) = tokio::join!(biased; link.client.batch_execute(&sql), link.client.batch_execute(UNDO));
            undone.map_err(classify)?;
            if let Err(cause) = cast {
                return Ok(Some(self.rejection(index, &from_write(cause).message)));
            }
        }
        Ok(None)
    }
}
