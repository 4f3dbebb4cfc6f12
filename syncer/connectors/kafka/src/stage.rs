//! Events that would outlast one Kafka transaction wait in a topic of their own.
//!
//! They go there in any number of transactions. The last also holds their commit markers and a
//! [`Cursor`], and from then on they count as written. They then move to their topics, again in any
//! number of transactions, each with the cursor. A successor finishes that before anything else.

use rdkafka::Message;
use redoflow_core::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::broker::{Broker, Purpose};
use crate::frames::Frames;
use crate::producer::Transactions;
use crate::reader::Reader;
use crate::state;
use crate::topics::Names;

const PIECE_BYTES: usize = 256 << 10;

/// The pieces of one staged transaction that are yet to be delivered.
#[derive(Serialize, Deserialize)]
pub struct Cursor {
    /// Tells its pieces from those of a transaction that never committed.
    id: String,
    next_piece: u64,
    pieces: u64,
    /// The next piece is here or later.
    offset: i64,
}

impl Cursor {
    /// A piece's key, which says whether it ends between two messages.
    fn key(&self, piece: u64, ending: Ending) -> String {
        format!("{}/{piece}/{ending:?}", self.id)
    }
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Whole,
    Cut,
}

pub struct Stage {
    topic: String,
    state_topic: String,
    cursor_key: String,
    cursor: Cursor,
}

impl Stage {
    pub fn begin(broker: &mut Broker, names: &Names, worker: usize, id: String) -> Result<Stage> {
        let topic = names.stage_topic(worker);
        broker.provide(&topic, Purpose::Stage)?;
        let cursor = Cursor {
            id,
            next_piece: 0,
            pieces: 0,
            offset: broker.end_of(&topic)?,
        };
        Ok(Stage::resume(names, worker, cursor))
    }

    pub fn resume(names: &Names, worker: usize, cursor: Cursor) -> Stage {
        Stage {
            topic: names.stage_topic(worker),
            state_topic: names.state_topic(),
            cursor_key: state::cursor_key(worker),
            cursor,
        }
    }

    /// It leaves no transaction open, since the next rows may be long in coming.
    pub fn add(
        &mut self,
        broker: &mut Broker,
        to: &mut Transactions,
        frames: &Frames,
    ) -> Result<()> {
        let room = broker.provide(&self.topic, Purpose::Stage)?.message_bytes / 2;
        let mut pieces = frames.0.chunks(PIECE_BYTES.min(room)).peekable();
        while let Some(piece) = pieces.next() {
            let ending = pieces.peek().map_or(Ending::Whole, |_| Ending::Cut);
            let key = self.cursor.key(self.cursor.pieces, ending);
            to.current()?.keep(&self.topic, &key, Some(piece))?;
            self.cursor.pieces += 1;
            if to.has_run_its_course() {
                to.commit()?;
            }
        }
        to.commit()
    }

    /// Adds the cursor to the open transaction.
    pub fn note_cursor(&self, to: &mut Transactions) -> Result<()> {
        let text = serde_json::to_vec(&self.cursor).expect("a cursor has only text and numbers");
        let text = Some(text.as_slice()).filter(|_| !self.is_delivered());
        let producer = to.current()?;
        producer.flush()?;
        producer.keep(&self.state_topic, &self.cursor_key, text)
    }

    fn is_delivered(&self) -> bool {
        self.cursor.next_piece >= self.cursor.pieces
    }

    /// Moves the events to their topics.
    pub fn deliver(mut self, broker: &Broker, to: &mut Transactions) -> Result<()> {
        let reader = Reader::new(&broker.config, &self.topic)?;
        reader.await_decisions(broker.end_of(&self.topic)?)?;
        reader.start_at(self.cursor.offset)?;
        while !self.is_delivered() {
            let frames = self.next_frames(&reader)?;
            to.current()?.send_all(&frames)?;
            if to.has_run_its_course() || self.is_delivered() {
                self.note_cursor(to)?;
                to.commit()?;
            }
        }
        broker.trim(&self.topic, self.cursor.offset);
        Ok(())
    }

    fn next_frames(&mut self, reader: &Reader) -> Result<Frames> {
        let mut frames = Frames::default();
        while let Some(record) = reader.next()? {
            let is = |ending| {
                record.key() == Some(self.cursor.key(self.cursor.next_piece, ending).as_bytes())
            };
            let is_whole = is(Ending::Whole);
            if is_whole || is(Ending::Cut) {
                frames.0.extend(record.payload().unwrap_or_default());
                self.cursor.next_piece += 1;
                self.cursor.offset = record.offset() + 1;
            }
            if is_whole {
                return Ok(frames);
            }
        }
        bail!(
            StateDamaged,
            "{} has lost events that were not yet delivered; delete the topic {}, and reset the checkpoint",
            self.topic,
            self.state_topic
        )
    }
}
