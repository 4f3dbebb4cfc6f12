//! A table's columns as they were when its rows were logged.

use std::sync::Arc;

use redoflow_core::Result;
use redoflow_core::db::TableName;

use super::charsets::{Charset, Charsets};
use super::packed;
use crate::Flavor;
use crate::binlog::cursor::Cursor;
use crate::session::Session;

pub struct TableMap {
    pub columns: Vec<MappedColumn>,
}

pub struct MappedColumn {
    pub name: String,
    pub kind: Kind,
    pub width: Width,
}

#[derive(Clone, Copy)]
pub enum Width {
    Fixed(usize),
    /// So many bytes give the length.
    Prefixed(usize),
}

pub enum Kind {
    Int {
        is_unsigned: bool,
    },
    Year,
    Bits,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    DateTime,
    Timestamp,
    Json,
    String(StringKind),
    /// With the labels in UTF-8.
    Enum(Vec<Vec<u8>>),
    Set(Vec<Vec<u8>>),
}

pub struct StringKind {
    pub charset: Arc<Charset>,
    /// The log leaves out the zeros that end a `BINARY(n)`.
    pub padded_to: usize,
    pub is_compressed: bool,
}

/// Which of the lists that follow the types has an entry for a column.
#[derive(Clone, Copy, PartialEq)]
enum Listed {
    Nowhere,
    Signs,
    Charsets,
    Labels,
}

/// The table that an event's `body` is about.
pub fn table_name(body: &[u8]) -> Option<TableName> {
    read_name(&mut Cursor(body))
}

fn read_name(body: &mut Cursor<'_>) -> Option<TableName> {
    let mut part = || {
        let text = String::from_utf8_lossy(body.sized(1)?).into_owned();
        body.byte().map(|_| text)
    };
    Some(TableName::new(part()?, part()?))
}

/// The parts of an event that `binlog_row_metadata` adds, by their numbers.
struct Lists<'a>([Cursor<'a>; 12]);

const SIGNS: usize = 1;
const USUAL_CHARSET: usize = 2;
const NAMES: usize = 4;
const SET_LABELS: usize = 5;
const ENUM_LABELS: usize = 6;
const USUAL_LABEL_CHARSET: usize = 10;

impl Lists<'_> {
    /// Of the `index`th column that has one. Either the list `usual` has the commonest with its
    /// exceptions, or the next list has them all.
    fn collation(&mut self, usual: usize, index: u64) -> Option<u64> {
        let mut exceptions = self.0[usual];
        let Some(commonest) = exceptions.packed() else {
            return self.0[usual + 1].packed();
        };
        let mut pairs = std::iter::from_fn(|| exceptions.packed().zip(exceptions.packed()));
        let own = pairs.find(|(column, _)| *column == index);
        Some(own.map_or(commonest, |(_, collation)| collation))
    }

    fn labels(&mut self, list: usize) -> Option<Vec<Vec<u8>>> {
        let list = &mut self.0[list];
        let labels = (0..list.packed()?).map(|_| list.packed_bytes().map(Vec::from));
        labels.collect()
    }
}

impl TableMap {
    /// `None` if it lacks the columns' names, or has a type that cannot be read.
    pub async fn read(
        body: &[u8],
        charsets: &mut Charsets,
        session: &mut Session,
    ) -> Result<Option<TableMap>> {
        let Some(parsed) = parse(body, session.flavor) else {
            return Ok(None);
        };
        let mut columns = Vec::new();
        for (mut column, collation) in parsed {
            if let Some(collation) = collation {
                let Some(charset) = charsets.of_collation(collation, session).await? else {
                    return Ok(None);
                };
                match &mut column.kind {
                    Kind::String(string) => string.charset = charset,
                    Kind::Enum(labels) | Kind::Set(labels) => {
                        for label in labels {
                            *label = charset.as_the_server_converts(label);
                        }
                    }
                    _ => {}
                }
            }
            columns.push(column);
        }
        Ok(Some(TableMap { columns }))
    }
}

/// Each column with its collation.
fn parse(body: &[u8], flavor: Flavor) -> Option<Vec<(MappedColumn, Option<u64>)>> {
    let mut body = Cursor(body);
    read_name(&mut body)?;
    let types = body.packed_bytes()?;
    let mut details = Cursor(body.packed_bytes()?);
    let _nullable = body.take(types.len().div_ceil(8))?;
    let mut lists = Lists([Cursor(&[]); 12]);
    while let Some(number) = body.byte() {
        let list = Cursor(body.packed_bytes()?);
        if let Some(known) = lists.0.get_mut(usize::from(number)) {
            *known = list;
        }
    }
    let (mut numbers, mut strings, mut labelled) = (0, 0.., 0..);
    let mut columns = Vec::new();
    for &code in types {
        let (mut kind, width, listed) = column_type(code, &mut details, flavor)?;
        let collation = match listed {
            Listed::Charsets => Some(lists.collation(USUAL_CHARSET, strings.next()?)?),
            Listed::Labels => Some(lists.collation(USUAL_LABEL_CHARSET, labelled.next()?)?),
            Listed::Signs | Listed::Nowhere => None,
        };
        match &mut kind {
            Kind::Int { is_unsigned } => {
                *is_unsigned = lists.0[SIGNS].0.get(numbers / 8)? << (numbers % 8) & 0x80 != 0
            }
            Kind::Enum(labels) => *labels = lists.labels(ENUM_LABELS)?,
            Kind::Set(labels) => *labels = lists.labels(SET_LABELS)?,
            _ => {}
        }
        numbers += usize::from(listed == Listed::Signs);
        let name = String::from_utf8(lists.0[NAMES].packed_bytes()?.to_vec()).ok()?;
        columns.push((MappedColumn { name, kind, width }, collation));
    }
    (!columns.is_empty()).then_some(columns)
}

/// The times of MySQL 5.5 and MariaDB 5.3 are not among them, since nothing gives their length.
fn column_type(code: u8, details: &mut Cursor, flavor: Flavor) -> Option<(Kind, Width, Listed)> {
    use Width::{Fixed, Prefixed};
    let string = |padded_to, is_compressed| {
        Kind::String(StringKind {
            charset: Arc::new(Charset::Binary),
            padded_to,
            is_compressed,
        })
    };
    let up_to = |bytes: usize| Prefixed(if bytes > 255 { 2 } else { 1 });
    let int = |bytes| {
        (
            Kind::Int { is_unsigned: false },
            Fixed(bytes),
            Listed::Signs,
        )
    };
    let mut detail = || details.byte().map(usize::from);
    Some(match code {
        1 => int(1),
        2 => int(2),
        9 => int(3),
        3 => int(4),
        8 => int(8),
        13 => (Kind::Year, Fixed(1), Listed::Signs),
        4 => (Kind::Float, Fixed(detail()?), Listed::Signs),
        5 => (Kind::Double, Fixed(detail()?), Listed::Signs),
        246 => {
            let (precision, scale) = (detail()? as u8, detail()? as u8);
            let bytes = packed::decimal_bytes(precision, scale)?;
            let kind = Kind::Decimal { precision, scale };
            (kind, Fixed(bytes), Listed::Signs)
        }
        16 => {
            let bytes = detail()?.div_ceil(8) + detail()?;
            (Kind::Bits, Fixed(bytes), Listed::Nowhere)
        }
        10 | 14 => (Kind::Date, Fixed(3), Listed::Nowhere),
        17..=19 => {
            let (kind, whole) = match code {
                17 => (Kind::Timestamp, 4),
                18 => (Kind::DateTime, 5),
                _ => (Kind::Time, 3),
            };
            let digits = detail().filter(|digits| *digits <= 6)?;
            (kind, Fixed(whole + digits.div_ceil(2)), Listed::Nowhere)
        }
        245 => (Kind::Json, Prefixed(detail()?), Listed::Nowhere),
        // VARCHAR, and then TEXT, BLOB and VECTOR. MariaDB's own codes are for compressed columns.
        15 | 141 => {
            let width = up_to(detail()? | detail()? << 8);
            (string(0, code == 141), width, Listed::Charsets)
        }
        252 | 242 | 140 => (
            string(0, code == 140),
            Prefixed(detail()?),
            Listed::Charsets,
        ),
        // Geometry.
        255 if flavor == Flavor::MySql => (string(0, false), Prefixed(detail()?), Listed::Nowhere),
        255 => (string(0, false), Prefixed(detail()?), Listed::Charsets),
        254 => match (detail()?, detail()?) {
            (247, bytes) => (Kind::Enum(Vec::new()), Fixed(bytes), Listed::Labels),
            (248, bytes) => (Kind::Set(Vec::new()), Fixed(bytes), Listed::Labels),
            // A long CHAR keeps two bits of its length in its code, inverted.
            (code, low) => {
                let bytes = (!code & 0x30) << 4 | low;
                (string(bytes, false), up_to(bytes), Listed::Charsets)
            }
        },
        _ => return None,
    })
}
