//! Sources that follow a database's log, each of which becomes a CdcStream.

mod binlog;
pub(super) mod debezium;
mod flink_cdc;
mod logminer;
mod patterns;
mod pgwal;

use redoflow_core::{Error, Result, error};
use redoflow_crds::{Operation, Start, StartFrom};

pub(super) use self::patterns::{Tables, entries};
use super::endpoint::Place;
use super::options::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Log {
    /// Through Chunjun's LogMiner source.
    Redo,
    Binlog,
    PgWal,
    FlinkCdc(Server),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Server {
    MySql,
    Postgres,
    Oracle,
}

/// What a source follows, and from where.
pub(super) struct Followed {
    pub place: Place,
    pub tables: Vec<Tables>,
    pub operations: Vec<Operation>,
    pub start: Start,
}

impl Log {
    pub fn read(self, options: &mut Options, notes: &mut Vec<String>) -> Result<Followed> {
        let login = Place::login(options)?;
        let followed = match self {
            Log::Redo => logminer::read(options, &login, notes),
            Log::Binlog => binlog::read(options, &login, notes),
            Log::PgWal => pgwal::read(options, &login, notes),
            Log::FlinkCdc(server) => flink_cdc::read(server, options, &login, notes),
        }?;
        if followed.start.from == Some(StartFrom::Now) {
            notes.push(
                "the stream begins where the log ends when it first runs, not where the old job stopped; \
                 so that no change falls between the two, set start.from: Snapshot"
                    .into(),
            );
        }
        Ok(followed)
    }
}

fn start_from(from: StartFrom) -> Start {
    Start {
        from: Some(from),
        ..Start::default()
    }
}

/// Chunjun's `cat`.
fn operations(options: &mut Options) -> Result<Vec<Operation>> {
    let listed = options
        .text("cat")?
        .unwrap_or_else(|| "insert,update,delete".into());
    let operation = |word: &str| match word.trim().to_lowercase().as_str() {
        "insert" => Ok(Operation::Insert),
        "update" => Ok(Operation::Update),
        "delete" => Ok(Operation::Delete),
        _ => Err(error!(
            InvalidSpec,
            "{}: `{word}` is not insert, update or delete",
            options.path("cat")
        )),
    };
    listed
        .split(',')
        .filter(|word| !word.trim().is_empty())
        .map(operation)
        .collect()
}

/// Debezium's `skipped.operations`.
fn skipped_operations(options: &mut Options, key: &str) -> Result<Option<Vec<Operation>>> {
    let Some(listed) = options.text(key)? else {
        return Ok(None);
    };
    let operation = |letter: &str| match letter {
        "c" => Ok(Operation::Insert),
        "u" => Ok(Operation::Update),
        "d" => Ok(Operation::Delete),
        "t" => Ok(Operation::Truncate),
        _ => Err(error!(
            InvalidSpec,
            "{}: `{letter}` is not c, u, d, t or none",
            options.path(key)
        )),
    };
    let letters = listed.split(',').map(str::trim).filter(|it| *it != "none");
    letters.map(operation).collect::<Result<_>>().map(Some)
}

/// The first of `keys` that is set. Generated jobs write 0 for a position that is not.
fn any_position(options: &mut Options, keys: &[&str]) -> Result<Option<String>> {
    for key in keys {
        if options.text(key)?.is_some_and(|value| value != "0") {
            return Ok(Some(options.path(key)));
        }
    }
    Ok(None)
}

/// The refusal of a position in a Chunjun job.
fn no_such_start(path: &str, what: &str, other_way: &str) -> Error {
    error!(
        InvalidSpec,
        "{path}: a stream cannot start at {what}; remove it, and in the manifest set start.from to \
         Snapshot, which copies the tables first{other_way}"
    )
}

/// Two readers of one slot would each miss what the other confirms.
fn slot_note(slot: &str) -> String {
    format!(
        "not carried over: the slot {slot}, which cannot be shared; redoflow makes its own. Once the old job \
         is gone, drop its slot with pg_drop_replication_slot, or the server keeps WAL for it"
    )
}

/// A job does not say which columns are instants, so no mapping can be written for them.
fn zone_note(instant: &str, zone: Option<&str>) -> String {
    format!(
        "a {instant} goes into a column without a time zone in the target's zone, where the old job used {}; \
         if they differ, map it with `COLUMN AT TIME ZONE '{}'`",
        zone.unwrap_or("its own"),
        zone.unwrap_or("ZONE")
    )
}

#[cfg(test)]
mod tests;
