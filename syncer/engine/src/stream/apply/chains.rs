//! Joins the key that a stored row left with the one at which it ended up, however many moves lie
//! between.

use redoflow_core::Result;
use redoflow_core::data::{Batch, Row, Value};
use redoflow_core::spool::{Sorter, SpillBuffer, Spool};

use super::slot::Origin;
use crate::copy::SORT_BYTES;
use crate::write::{Heir, Owners};

const MEMORY_BYTES: usize = 256 << 10;
/// Stands for the first move of a row that the target does not have.
const NONE: u32 = u32::MAX;

pub(super) struct Chains {
    /// By move: the row's move before it, or the move itself if the row then was where the target
    /// has it.
    previous: Vec<u32>,
    /// Each with the number of its row's last move.
    arrivals: SpillBuffer,
    /// Departures and arrivals by the number of their row's first move. A departure comes before
    /// its arrival.
    ends: Sorter,
}

/// One end of a chain.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    /// Of the row that gets the key, if any does.
    pub route: usize,
    pub key: Row<'a>,
    /// At a departure: who gets the key. `None` at an arrival.
    pub heir: Option<Heir>,
    /// At a departure: whose the stored row may be.
    pub owners: Owners<'a>,
    /// At an arrival: the row's values, unless they are rejected.
    pub row: Option<Row<'a>>,
    /// At an arrival: the key's stored row leaves by a move of its own.
    pub follows: bool,
}

pub(super) enum Chain<'a> {
    /// From the departure to the arrival.
    Moved(End<'a>, End<'a>),
    /// The stored row was deleted under another key.
    Deleted(End<'a>),
    /// The row was inserted under another key.
    Inserted(End<'a>),
}

impl Chains {
    pub fn new(moves: usize, spool: &Spool) -> Chains {
        Chains {
            previous: vec![NONE; moves],
            arrivals: SpillBuffer::new(spool),
            ends: Sorter::on(spool, SORT_BYTES / 2),
        }
    }

    pub fn link(&mut self, number: u32, origin: Origin) {
        self.previous[number as usize] = match origin {
            Origin::Here => number,
            Origin::Nowhere => NONE,
            Origin::Move(previous) => previous,
        };
    }

    pub fn depart(&mut self, number: u32, end: End<'_>) -> Result<()> {
        self.ends
            .push(&number.to_be_bytes(), end.encode().as_bytes())
    }

    pub fn arrive(&mut self, number: u32, end: End<'_>) -> Result<()> {
        self.arrivals
            .push(&[&number.to_be_bytes(), end.encode().as_bytes()]);
        self.arrivals.spill_above(MEMORY_BYTES)
    }

    pub fn each(mut self, mut take: impl FnMut(Chain<'_>) -> Result<()>) -> Result<()> {
        // Moves are numbered in their order, so each finds its predecessor resolved.
        let mut first = self.previous;
        for number in 0..first.len() {
            if first[number] != NONE {
                first[number] = first[first[number] as usize];
            }
        }
        while self.arrivals.advance()? {
            let (number, end) = self
                .arrivals
                .record()
                .split_first_chunk()
                .expect("`arrive` wrote it");
            self.ends.push(
                &first[u32::from_be_bytes(*number) as usize].to_be_bytes(),
                end,
            )?;
        }
        let mut ends = self.ends.finish()?;
        let mut departure: Option<(Vec<u8>, Vec<u8>)> = None;
        while let Some((number, encoded)) = ends.next_entry()? {
            if let Some((_, unmatched)) = departure.take_if(|(own_number, _)| own_number != number)
            {
                take(Chain::Deleted(End::decode(&unmatched)))?;
            }
            let end = End::decode(encoded);
            if end.heir.is_some() {
                departure = Some((number.to_vec(), encoded.to_vec()));
                continue;
            }
            let Some((_, start)) = departure.take() else {
                take(Chain::Inserted(end))?;
                continue;
            };
            take(Chain::Moved(End::decode(&start), end))?;
        }
        departure.map_or(Ok(()), |(_, unmatched)| {
            take(Chain::Deleted(End::decode(&unmatched)))
        })
    }
}

impl<'a> End<'a> {
    fn encode(self) -> Batch {
        let mut encoded = Batch::new();
        encoded.push_values([
            Value::Int(self.route as i64),
            Value::Bytes(self.key.as_bytes()),
            self.heir.map_or(Value::Null, Heir::encode),
            self.row
                .map_or(Value::Null, |row| Value::Bytes(row.as_bytes())),
            Value::Bool(self.follows),
            self.owners.encode(),
        ]);
        encoded
    }

    fn decode(bytes: &'a [u8]) -> Self {
        let encoded = Row::from_bytes(bytes);
        End {
            route: encoded.get(0).as_i64().expect("`encode` wrote it") as usize,
            key: encoded.nested(1).expect("`encode` wrote it"),
            heir: Heir::decode(encoded.get(2)),
            row: encoded.nested(3),
            follows: encoded.get(4) == Value::Bool(true),
            owners: Owners::decode(encoded.get(5)),
        }
    }
}
