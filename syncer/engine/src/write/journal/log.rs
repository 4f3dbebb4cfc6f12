//! `redoflow_undo`: records of any size, in pieces that every database stores within its row.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::db::{Action, Pool, Relation, Scan, SqlDialect, Write};
use redoflow_core::{Error, Result, error, names};
use redoflow_crds::state::undo::RunId;

use crate::copy::{read_batches, read_in_order};
use crate::write::{OwnTable, Session};

/// Below Oracle's longest RAW, and the size at which PostgreSQL would stop to compress it.
pub(in crate::write) const PIECE_BYTES: usize = 1900;
/// A record begins with its length and its checksum.
const HEAD_BYTES: usize = 12;

const KIND: usize = 0;
const OWNER: usize = 1;
const RUN: usize = 2;
const EPOCH: usize = 3;
const PIECE: usize = 4;
const EXPIRES: usize = 5;
const DATA: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A [`super::Prelude`], one for each process that has worked on the run.
    Run,
    /// Changes of rows with a key.
    Keyed,
    /// Rows without a key that were added or removed.
    Keyless,
    /// Says that the run has been undone.
    Undone,
    /// What triggers made of the rows that an undo wrote back.
    Stamped,
}

impl Kind {
    const ALL: [Kind; 5] = [
        Kind::Run,
        Kind::Keyed,
        Kind::Keyless,
        Kind::Undone,
        Kind::Stamped,
    ];

    fn name(self) -> &'static str {
        match self {
            Kind::Run => "run",
            Kind::Keyed => "keyed",
            Kind::Keyless => "keyless",
            Kind::Undone => "undone",
            Kind::Stamped => "stamped",
        }
    }
}

/// Where a record stands in the order of its resource's writes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Place {
    pub run: RunId,
    pub epoch: i64,
    pub piece: i64,
}

/// One resource's records.
#[derive(Clone)]
pub struct Log {
    pool: Pool,
    append: Write,
    /// Stands for the resource and its saved state, since two folders may each have one of a name.
    owner: String,
    /// The run to which records are added, and when that expires, in milliseconds since 1970.
    run: RunId,
    expires: i64,
    next_piece: Arc<AtomicI64>,
}

impl Log {
    /// Creates the table if it is missing.
    pub async fn open(pool: &Pool, writer: &str, origin: &str) -> Result<Log> {
        Ok(Log {
            pool: pool.clone(),
            append: OwnTable::Undo.open(pool).await?.with_action(Action::Append),
            owner: names::digest([writer, origin]),
            run: RunId::default(),
            expires: 0,
            next_piece: Arc::default(),
        })
    }

    /// `None` if nothing was ever kept in this target.
    pub async fn find(pool: &Pool, writer: &str, origin: &str) -> Result<Option<Log>> {
        if !pool.dialect().capabilities().has_transactions()
            || OwnTable::Undo.find(pool).await?.is_none()
        {
            return Ok(None);
        }
        Log::open(pool, writer, origin).await.map(Some)
    }

    #[must_use]
    pub fn adding_to(self, run: RunId, expires: i64) -> Log {
        Log {
            run,
            expires,
            ..self
        }
    }

    pub fn run(&self) -> RunId {
        self.run
    }

    /// The rows that it tells of must still be locked, which keeps the records in their order.
    pub async fn add(&self, session: &mut Session, kind: Kind, record: &[u8]) -> Result<()> {
        let mut framed = Vec::with_capacity(HEAD_BYTES + record.len());
        framed.extend((record.len() as u64).to_be_bytes());
        framed.extend(crc32fast::hash(record).to_be_bytes());
        framed.extend(record);
        let count = framed.len().div_ceil(PIECE_BYTES) as i64;
        let first = self.next_piece.fetch_add(count, Relaxed);
        let mut rows = Batch::with_capacity(framed.len() * 9 / 8);
        for (piece, data) in (first..).zip(framed.chunks(PIECE_BYTES)) {
            rows.push_values([
                Value::Text(kind.name()),
                Value::Text(&self.owner),
                Value::Int(self.run.0),
                Value::Int(session.target().epoch()),
                Value::Int(piece),
                Value::Int(self.expires),
                Value::Bytes(data),
            ]);
        }
        let written = session
            .transaction()
            .await?
            .write(&self.append, &rows)
            .await;
        // No row of the user's is to blame, and that row is written already.
        written.map(drop).map_err(|error| {
            match error.reason {
                redoflow_core::Reason::RowRejected => error!(SqlFailed, "{error}"),
                _ => error,
            }
            .at(&self.append.table)
        })
    }

    /// The runs that have a record of this kind, each with the time at which it expires.
    pub async fn runs(&self, kind: Kind) -> Result<BTreeMap<RunId, i64>> {
        let dialect = self.pool.sql()?;
        let of_kind = self.condition(dialect, kind, &self.owner);
        let scan = self.scan(dialect, &[RUN, EXPIRES]).and([of_kind]);
        let mut runs = BTreeMap::new();
        read_batches(&self.pool, &scan, |rows| {
            let pairs = rows.rows().map(|row| (number(row, 0), number(row, 1)));
            runs.extend(pairs.map(|(run, expires)| (RunId(run), expires)));
            Ok(())
        })
        .await?;
        Ok(runs)
    }

    /// Gives `take` the records of the runs in `runs`, oldest first. It takes a connection.
    pub async fn read(
        &self,
        kind: Kind,
        runs: std::ops::RangeInclusive<RunId>,
        mut take: impl FnMut(Place, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let dialect = self.pool.sql()?;
        let scan = self.scan(dialect, &[RUN, EPOCH, PIECE, DATA]).and([
            self.condition(dialect, kind, &self.owner),
            format!("{} >= {}", self.name(dialect, RUN), runs.start().0),
            format!("{} <= {}", self.name(dialect, RUN), runs.end().0),
        ]);
        let order = [RUN, EPOCH, PIECE].map(|column| self.name(dialect, column));
        let mut framed = Vec::new();
        read_in_order(&self.pool, &scan, &order.join(", "), |rows| {
            for row in rows.rows() {
                let Value::Bytes(data) = row.get(3) else {
                    return Err(damaged());
                };
                framed.extend(data);
                if let Some(record) = unframe(&framed)? {
                    let place = Place {
                        run: RunId(number(row, 0)),
                        epoch: number(row, 1),
                        piece: number(row, 2),
                    };
                    take(place, record)?;
                    framed.clear();
                }
            }
            Ok(())
        })
        .await?;
        match framed.is_empty() {
            true => Ok(()),
            false => Err(damaged()),
        }
    }

    /// Removes the records of this kind from the run `first` on.
    pub async fn remove(&self, session: &mut Session, kind: Kind, first: RunId) -> Result<()> {
        let runs = format!(">= {}", first.0);
        self.delete(session, kind, &self.owner, &runs).await
    }

    pub async fn remove_all(&self, session: &mut Session) -> Result<()> {
        for kind in Kind::ALL {
            self.remove(session, kind, RunId::default()).await?;
        }
        Ok(())
    }

    /// For each resource, also one that is gone: the newest run that has expired, as all before it
    /// have. No run can be undone without those that followed it.
    pub async fn expired(&self) -> Result<BTreeMap<String, RunId>> {
        let dialect = self.pool.sql()?;
        let now = jiff::Timestamp::now().as_millisecond();
        let scan = self.scan(dialect, &[OWNER, RUN, EXPIRES]);
        let scan = scan.and([self.equals(dialect, KIND, Kind::Run.name())]);
        let mut owners: BTreeMap<String, BTreeMap<RunId, bool>> = BTreeMap::new();
        read_batches(&self.pool, &scan, |rows| {
            for row in rows.rows() {
                let runs = owners.entry(row.get(0).to_string()).or_default();
                *runs.entry(RunId(number(row, 1))).or_default() |= number(row, 2) >= now;
            }
            Ok(())
        })
        .await?;
        let last_expired = |(owner, runs): (String, BTreeMap<RunId, bool>)| {
            let expired = runs.into_iter().take_while(|(_, is_kept)| !is_kept);
            Some((owner, expired.last()?.0))
        };
        Ok(owners.into_iter().filter_map(last_expired).collect())
    }

    /// Removes the run `last` and all earlier ones.
    pub async fn expire(&self, session: &mut Session, owner: &str, last: RunId) -> Result<()> {
        for kind in Kind::ALL {
            self.delete(session, kind, owner, &format!("<= {}", last.0))
                .await?;
        }
        Ok(())
    }

    async fn delete(
        &self,
        session: &mut Session,
        kind: Kind,
        owner: &str,
        runs: &str,
    ) -> Result<()> {
        let dialect = self.pool.sql()?;
        let of_kind = self.condition(dialect, kind, owner);
        let chosen = format!("{of_kind} AND {} {runs}", self.name(dialect, RUN));
        let table = &self.append.table;
        let statement = dialect.delete_all(table, Some(&chosen));
        session.execute(table, &statement).await.map(drop)
    }

    fn scan(&self, dialect: &dyn SqlDialect, columns: &[usize]) -> Scan {
        let columns = columns.iter().map(|&place| &self.append.columns[place]);
        Scan::new(dialect, Relation::Table(self.append.table.clone()), columns)
    }

    fn condition(&self, dialect: &dyn SqlDialect, kind: Kind, owner: &str) -> String {
        let is_of_kind = self.equals(dialect, KIND, kind.name());
        format!("{is_of_kind} AND {}", self.equals(dialect, OWNER, owner))
    }

    fn equals(&self, dialect: &dyn SqlDialect, column: usize, text: &str) -> String {
        let literal = dialect.literal(Value::Text(text), &self.append.columns[column]);
        format!("{} = {literal}", self.name(dialect, column))
    }

    fn name(&self, dialect: &dyn SqlDialect, column: usize) -> String {
        dialect.quote(&self.append.columns[column].name)
    }
}

fn number(row: Row<'_>, place: usize) -> i64 {
    row.get(place).as_i64().unwrap_or_default()
}

/// `None` while pieces are still to come.
fn unframe(framed: &[u8]) -> Result<Option<&[u8]>> {
    let (length, rest) = framed.split_first_chunk().ok_or_else(damaged)?;
    let (checksum, record) = rest.split_first_chunk().ok_or_else(damaged)?;
    if (record.len() as u64) < u64::from_be_bytes(*length) {
        return Ok(None);
    }
    match crc32fast::hash(record) == u32::from_be_bytes(*checksum) {
        true => Ok(Some(record)),
        false => Err(damaged()),
    }
}

pub(super) fn damaged() -> Error {
    error!(
        StateDamaged,
        "rows of redoflow_undo are missing or changed, so nothing was undone; restore that table"
    )
}
