//! A resource's compacted topic: its commit markers, and what each worker keeps beside them.

use std::collections::BTreeMap;

use rdkafka::Message;
use redoflow_core::db::StoredMarkers;
use redoflow_core::{Result, error};

use crate::broker::Broker;
use crate::reader::Reader;
use crate::stage::Cursor;
use crate::topics::Names;

const MARKER: &str = "marker/";
const EPOCH: &str = "epoch/";

pub fn marker_key(part: &str) -> String {
    format!("{MARKER}{part}")
}

/// Of the worker's last takeover.
pub fn epoch_key(worker: usize) -> String {
    format!("{EPOCH}{worker}")
}

/// A [`Cursor`] in events that have been committed, and not all delivered.
pub fn cursor_key(worker: usize) -> String {
    format!("cursor/{worker}")
}

/// It is there once a transaction has proved too long.
pub fn staging_key(worker: usize) -> String {
    format!("staging/{worker}")
}

/// The topic as far as it has been read.
pub struct State {
    pub names: Names,
    values: BTreeMap<String, String>,
    next_offset: i64,
    /// Of the topic, as it was when it was last read.
    end: i64,
}

/// Whether to wait for the transactions that are open in the topic.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    FirstOpenTransaction,
    End,
}

impl State {
    pub fn new(names: Names) -> State {
        State {
            names,
            values: BTreeMap::new(),
            next_offset: 0,
            end: 0,
        }
    }

    pub fn read_on(&mut self, broker: &Broker, reach: Reach) -> Result<()> {
        let topic = self.names.state_topic();
        if !broker.has(&topic)? {
            return Ok(());
        }
        let end = broker.end_of(&topic)?;
        if end == self.end {
            return Ok(());
        }
        let reader = Reader::new(&broker.config, &topic)?;
        let is_decided = match reach {
            Reach::End => reader.await_decisions(end).map(|()| true)?,
            Reach::FirstOpenTransaction => reader.decided_end()? >= end,
        };
        reader.start_at(self.next_offset)?;
        while let Some(record) = reader.next()? {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let key = text(record.key().unwrap_or_default());
            match record.payload() {
                Some(value) => self.values.insert(key, text(value)),
                None => self.values.remove(&key),
            };
            self.next_offset = record.offset() + 1;
        }
        if is_decided {
            self.end = end;
        }
        Ok(())
    }

    pub fn markers(&self) -> StoredMarkers {
        let note = |(part, note): (&str, &String)| (part.to_owned(), note.clone());
        StoredMarkers {
            epoch: self.epochs().into_values().max().unwrap_or(0),
            notes: self.under(MARKER).map(note).collect(),
        }
    }

    /// By worker.
    pub fn epochs(&self) -> BTreeMap<usize, i64> {
        let parse =
            |(worker, epoch): (&str, &String)| Some((worker.parse().ok()?, epoch.parse().ok()?));
        self.under(EPOCH).filter_map(parse).collect()
    }

    pub fn cursor(&self, worker: usize) -> Result<Option<Cursor>> {
        let key = cursor_key(worker);
        let cursor = self.values.get(&key).map(|it| serde_json::from_str(it));
        cursor.transpose().map_err(|_| {
            let topic = self.names.state_topic();
            error!(
                StateDamaged,
                "{key} in {topic} cannot be read; delete that topic, and reset the checkpoint"
            )
        })
    }

    pub fn is_staging(&self, worker: usize) -> bool {
        self.values.contains_key(&staging_key(worker))
    }

    fn under(&self, start: &'static str) -> impl Iterator<Item = (&str, &String)> {
        let values = self.values.iter();
        values.filter_map(move |(key, value)| Some((key.strip_prefix(start)?, value)))
    }
}
