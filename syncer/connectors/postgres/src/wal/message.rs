//! The messages of `pgoutput`, in version 1 of its protocol and with values as text.

use bytes::Buf;
use jiff::Timestamp;
use redoflow_core::log::Verb;
use redoflow_crds::state::stream::Scn;

use crate::binary::EPOCH_IN_UNIX_SECONDS;

pub enum Message<'a> {
    Begin {
        xid: u32,
        /// Where its commit record begins.
        lsn: Scn,
    },
    Commit {
        end: Scn,
        time: Timestamp,
    },
    Relation(Relation),
    Change {
        relation: u32,
        verb: Verb,
        tuples: &'a [u8],
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// An origin, a type's name, or a logical message.
    Aside,
}

/// The columns of the changes that follow, until the next one for the same table.
pub struct Relation {
    pub id: u32,
    pub columns: Vec<RelationColumn>,
    /// Not of the message: see [`Relation::names_out_of_place`].
    pub former_names: Vec<String>,
}

pub struct RelationColumn {
    pub name: String,
    /// An old row has its value.
    pub is_identity: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field<'a> {
    Null,
    /// A value that is stored out of line, and that an update has left alone.
    Unchanged,
    Text(&'a [u8]),
}

/// Each is empty where the change has none.
#[derive(Default)]
pub struct Tuples<'a> {
    pub old: Vec<Field<'a>>,
    pub new: Vec<Field<'a>>,
}

impl<'a> Message<'a> {
    /// `None` for one that is unknown or malformed.
    pub fn parse(bytes: &'a [u8]) -> Option<Message<'a>> {
        let (tag, mut rest) = bytes.split_first()?;
        let verb = match tag {
            b'I' => Verb::Insert,
            b'U' => Verb::Update,
            b'D' => Verb::Delete,
            b'B' => {
                let lsn = Scn::new(rest.try_get_u64().ok()?);
                let _time = rest.try_get_i64().ok()?;
                let xid = rest.try_get_u32().ok()?;
                return Some(Message::Begin { xid, lsn });
            }
            b'C' => return commit(rest),
            b'R' => return relation(rest).map(Message::Relation),
            b'T' => return truncate(rest),
            b'O' | b'Y' | b'M' => return Some(Message::Aside),
            _ => return None,
        };
        Some(Message::Change {
            relation: rest.try_get_u32().ok()?,
            verb,
            tuples: rest,
        })
    }
}

impl Relation {
    /// Its names that stand where [`super::facts::Member::places`] has another. Columns keep their
    /// order, and new ones come last, so these have been renamed or dropped since.
    pub fn names_out_of_place(&self, places: &[Option<String>]) -> Vec<String> {
        let mut names = Vec::new();
        let mut rest = self.columns.as_slice();
        let mut optional = 0;
        for place in places {
            let Some(name) = place else {
                optional += 1;
                continue;
            };
            let mut candidates = rest.iter().take(optional + 1);
            if let Some(skipped) = candidates.position(|column| column.name == *name) {
                rest = &rest[skipped + 1..];
                optional = 0;
            } else if let Some(column) = rest.split_off_first() {
                names.push(column.name.clone());
            }
        }
        names
    }
}

fn commit(bytes: &[u8]) -> Option<Message<'_>> {
    // After the flags, and the LSN at which the record begins.
    let mut rest = bytes.get(9..)?;
    let end = Scn::new(rest.try_get_u64().ok()?);
    let seconds = rest.try_get_i64().ok()?.div_euclid(1_000_000);
    let time = Timestamp::from_second(EPOCH_IN_UNIX_SECONDS + seconds).ok()?;
    Some(Message::Commit { end, time })
}

fn relation(mut rest: &[u8]) -> Option<Relation> {
    let id = rest.try_get_u32().ok()?;
    let _schema = name(&mut rest)?;
    let _table = name(&mut rest)?;
    let _identity = rest.try_get_u8().ok()?;
    let mut columns = Vec::new();
    for _ in 0..rest.try_get_u16().ok()? {
        let is_identity = rest.try_get_u8().ok()? & 1 == 1;
        let name = name(&mut rest)?;
        let _type_and_modifier = rest.try_get_u64().ok()?;
        columns.push(RelationColumn { name, is_identity });
    }
    Some(Relation {
        id,
        columns,
        former_names: Vec::new(),
    })
}

fn name(rest: &mut &[u8]) -> Option<String> {
    let length = rest.iter().position(|byte| *byte == 0)?;
    let name = String::from_utf8_lossy(&rest[..length]).into_owned();
    rest.advance(length + 1);
    Some(name)
}

fn truncate(mut rest: &[u8]) -> Option<Message<'_>> {
    let count = rest.try_get_u32().ok()?;
    let _options = rest.try_get_u8().ok()?;
    let relations = (0..count).map(|_| rest.try_get_u32().ok());
    Some(Message::Truncate {
        relations: relations.collect::<Option<_>>()?,
    })
}

impl<'a> Tuples<'a> {
    /// `None` unless each has `width` fields.
    pub fn parse(mut rest: &'a [u8], width: usize) -> Option<Tuples<'a>> {
        let mut tuples = Tuples::default();
        while let Ok(kind) = rest.try_get_u8() {
            let fields = match kind {
                b'K' | b'O' => &mut tuples.old,
                b'N' => &mut tuples.new,
                _ => return None,
            };
            if usize::from(rest.try_get_u16().ok()?) != width {
                return None;
            }
            fields.reserve(width);
            for _ in 0..width {
                fields.push(field(&mut rest)?);
            }
        }
        Some(tuples)
    }
}

#[inline]
fn field<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    match rest.try_get_u8().ok()? {
        b'n' => Some(Field::Null),
        b'u' => Some(Field::Unchanged),
        b't' => {
            let length = rest.try_get_u32().ok()? as usize;
            rest.split_off(..length).map(Field::Text)
        }
        _ => None,
    }
}
