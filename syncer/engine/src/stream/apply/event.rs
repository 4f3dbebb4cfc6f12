//! What one change of a source row does at one key of the target, in a form that can be spooled.

use std::hash::{DefaultHasher, Hasher};

use redoflow_core::RejectKind;
use redoflow_core::data::{Batch, Row, Value};

use crate::transform::Reject;

/// Digests of a ROWID. Both are 0 where the redo gives none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct RowId {
    segment: u64,
    whole: u64,
}

impl RowId {
    /// An extended ROWID begins with the number of its segment.
    const SEGMENT_CHARS: usize = 6;

    pub fn new(text: &str) -> RowId {
        match text.as_bytes().get(..Self::SEGMENT_CHARS) {
            Some(segment) => RowId {
                segment: digest(segment),
                whole: digest(text.as_bytes()),
            },
            None => RowId::default(),
        }
    }

    /// ROWIDs of different segments prove nothing, since an update can move a row to another
    /// partition.
    pub fn is_of_another_row(self, other: RowId) -> bool {
        self.segment == other.segment && self.whole != other.whole
    }

    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.segment) << 64 | u128::from(self.whole)).to_be_bytes()
    }

    pub fn from_bytes(bytes: [u8; 16]) -> RowId {
        let both = u128::from_be_bytes(bytes);
        RowId {
            segment: (both >> 64) as u64,
            whole: both as u64,
        }
    }
}

/// Never 0.
pub(super) fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish().max(1)
}

/// Tells apart the source rows that share a key for a while.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Identity {
    pub row_id: RowId,
    /// A digest of the values that redo logs, or 0 if some are missing.
    pub values: u64,
}

impl Identity {
    pub fn has_row_id_of(self, other: Identity) -> bool {
        self.row_id.whole != 0 && self.row_id == other.row_id
    }

    pub fn may_be(self, other: Identity) -> bool {
        !self.row_id.is_of_another_row(other.row_id)
            && (self.values == other.values || self.values == 0 || other.values == 0)
    }

    fn encode(identity: Option<Identity>, out: &mut Vec<u8>) {
        let Some(Identity { row_id, values }) = identity else {
            return Value::Null.encode(out);
        };
        let numbers = [row_id.segment, row_id.whole, values].map(u64::to_le_bytes);
        Value::Bytes(numbers.as_flattened()).encode(out);
    }

    fn decode(value: Value<'_>) -> Option<Identity> {
        let (&[segment, whole, values], _) =
            as_bytes(value)?.as_chunks::<8>().0.split_first_chunk()?;
        let [segment, whole, values] = [segment, whole, values].map(u64::from_le_bytes);
        Some(Identity {
            row_id: RowId { segment, whole },
            values,
        })
    }
}

/// What the target is to have for a source row.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Image<'a> {
    /// Whatever it has so far.
    #[default]
    Unchanged,
    Row(Row<'a>),
    Rejected(Reject),
    /// The source has deleted a row that the target keeps. Nobody can correct it any more, so it
    /// need not land.
    Deleted,
}

/// A row comes to a key, changes there, or leaves it. With neither `before` nor `after` it only
/// names the key.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Event<'a> {
    pub route: usize,
    /// Counts the source's transactions since the target's last commit.
    pub transaction: u64,
    /// Counts the events since then.
    pub number: u32,
    /// See [`super::key`].
    pub key: Row<'a>,
    /// The row that was at this key.
    pub before: Option<Identity>,
    /// The row that is at this key now.
    pub after: Option<Identity>,
    /// Numbers the two events of a change of key, if the stored row has to move with it.
    pub move_number: Option<u32>,
    pub image: Image<'a>,
}

impl<'a> Event<'a> {
    pub fn at(route: usize, key: Row<'a>) -> Self {
        Event {
            route,
            transaction: 0,
            number: 0,
            key,
            before: None,
            after: None,
            move_number: None,
            image: Image::Unchanged,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        Value::Int(self.route as i64).encode(out);
        Value::Int(self.transaction as i64).encode(out);
        Value::Int(self.number.into()).encode(out);
        Value::Bytes(self.key.as_bytes()).encode(out);
        Identity::encode(self.before, out);
        Identity::encode(self.after, out);
        self.move_number
            .map_or(Value::Null, |number| Value::Int(number.into()))
            .encode(out);
        match &self.image {
            Image::Unchanged => Value::Null.encode(out),
            Image::Deleted => Value::Bool(true).encode(out),
            Image::Row(row) => Value::Bytes(row.as_bytes()).encode(out),
            Image::Rejected(reject) => {
                Value::Absent.encode(out);
                Value::Bytes(encode_reject(reject).as_bytes()).encode(out);
            }
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Self {
        let mut values = Row::from_bytes(bytes).values();
        let mut next = || values.next().expect(WELL_FORMED);
        Event {
            route: next().as_i64().expect(WELL_FORMED) as usize,
            transaction: next().as_i64().expect(WELL_FORMED) as u64,
            number: next().as_i64().expect(WELL_FORMED) as u32,
            key: as_row(next()).expect(WELL_FORMED),
            before: Identity::decode(next()),
            after: Identity::decode(next()),
            move_number: next().as_i64().map(|number| number as u32),
            image: match next() {
                Value::Bytes(row) => Image::Row(Row::from_bytes(row)),
                Value::Absent => Image::Rejected(decode_reject(as_row(next()).expect(WELL_FORMED))),
                Value::Bool(_) => Image::Deleted,
                _ => Image::Unchanged,
            },
        }
    }
}

const WELL_FORMED: &str = "the journal holds what was encoded for it";

fn as_bytes(value: Value<'_>) -> Option<&[u8]> {
    if let Value::Bytes(bytes) = value {
        Some(bytes)
    } else {
        None
    }
}

fn as_row(value: Value<'_>) -> Option<Row<'_>> {
    as_bytes(value).map(Row::from_bytes)
}

/// One row. It suits the rejects of a transform, which are never removals.
pub(super) fn encode_reject(reject: &Reject) -> Batch {
    let mut encoded = Batch::new();
    let is_keyed = Value::Bool(reject.kind == RejectKind::Keyed);
    encoded.push_values([
        is_keyed,
        Value::Text(&reject.key),
        Value::Text(&reject.cause),
        Value::Text(&reject.row),
    ]);
    encoded
}

pub(super) fn decode_reject(encoded: Row<'_>) -> Reject {
    let text = |place| encoded.get(place).as_str().expect(WELL_FORMED).to_owned();
    let kind = if encoded.get(0) == Value::Bool(true) {
        RejectKind::Keyed
    } else {
        RejectKind::Unkeyed
    };
    Reject {
        kind,
        key: text(1),
        cause: text(2),
        row: text(3),
    }
}
