//! The events of a binlog, as far as a stream needs them.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::{DeflateDecoder, ZlibDecoder};
use redoflow_core::log::Verb;

use super::cursor::{Cursor, big_endian};
use super::gtid::{Gtid, Origin, Step};
use super::sql::Query;

pub const HEADER_BYTES: usize = 19;
const CHECKSUM_BYTES: usize = 4;
const FORMAT: u8 = 15;

pub struct Header {
    /// Since 1970.
    pub seconds: u32,
    pub code: u8,
    pub server_id: u32,
    /// Of the whole event.
    pub length: usize,
    flags: u16,
}

pub enum Event<'a> {
    /// Names the file that comes next.
    Rotate(&'a [u8]),
    /// Begins a file.
    Format,
    Heartbeat,
    /// Begins each transaction, and each statement that is outside of one.
    Gtid {
        gtid: Gtid,
        /// MariaDB writes no BEGIN.
        begins: bool,
        /// In seconds since 1970. An event's own time is that at which its statement began.
        committed: Option<i64>,
    },
    Query(Query<'a>),
    Commit,
    Prepare(Xid),
    TableMap {
        id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    /// A whole transaction's events, in zstd.
    Compressed(&'a [u8]),
    /// `LOAD DATA`, logged as a statement.
    Load,
    Incident,
    /// MariaDB has passed over transactions that the stream has.
    Skipped,
    Ignorable,
}

pub struct Rows<'a> {
    pub table_id: u64,
    pub verb: Verb,
    /// Foreign keys may have changed other rows, which the log then lacks.
    pub may_cascade: bool,
    /// Each image has each column, with its whole value.
    pub is_whole: bool,
    images: &'a [u8],
    is_compressed: bool,
}

/// An XA transaction's name, as `XA COMMIT` takes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Xid(pub String);

impl Xid {
    pub fn new(format: u32, global: &[u8], branch: &[u8]) -> Xid {
        let [global, branch] = [global, branch].map(hex::encode);
        Xid(format!("X'{global}',X'{branch}',{format}"))
    }
}

impl Header {
    pub fn parse(event: &[u8]) -> Option<Header> {
        let mut event = Cursor(event);
        Some(Header {
            seconds: event.number(4)? as u32,
            code: event.byte()?,
            server_id: event.number(4)? as u32,
            length: event.number(4)? as usize,
            flags: event.take(4).and(event.number(2))? as u16,
        })
    }
}

/// Each file says whether its events end in one.
#[derive(Default)]
pub struct Checksums {
    are_on: bool,
}

impl Checksums {
    /// The event's header and body. `None` if it is damaged.
    pub fn open<'a>(&mut self, event: &'a [u8]) -> Option<(Header, &'a [u8])> {
        let header = Header::parse(event).filter(|header| header.length == event.len())?;
        let mut covered = event;
        if header.code == FORMAT {
            // The server changes this one on the way, and may leave its checksum as it was.
            self.are_on = event[event.len() - CHECKSUM_BYTES - 1] == 1;
        } else if self.are_on {
            let checksum;
            (covered, checksum) = event.split_last_chunk()?;
            if crc32fast::hash(covered) != u32::from_le_bytes(*checksum) {
                return None;
            }
        }
        Some((header, covered.get(HEADER_BYTES..)?))
    }
}

impl<'a> Event<'a> {
    /// `None` for one that is unknown or malformed, and may have changed rows.
    pub fn parse(header: &Header, body: &'a [u8]) -> Option<Event<'a>> {
        const IS_NOT_IN_FILE: u16 = 0x20;
        const MAY_BE_IGNORED: u16 = 0x80;
        let mut body = Cursor(body);
        Some(match header.code {
            2 | 165 => Event::Query(query(header, body)?),
            4 => Event::Rotate(body.0.get(8..)?),
            FORMAT => Event::Format,
            16 => Event::Commit,
            18 => Event::Load,
            19 => Event::TableMap {
                id: body.number(6)?,
                body: body.0.get(2..)?,
            },
            23..=25 | 30..=32 | 39 | 166..=171 => Event::Rows(rows(header.code, body)?),
            26 => Event::Incident,
            27 | 41 => Event::Heartbeat,
            33 => mysql_gtid(body)?,
            38 => prepare(body)?,
            40 => compressed(body)?,
            42 => tagged_gtid(body)?,
            162 => mariadb_gtid(header, body)?,
            163 if header.flags & IS_NOT_IN_FILE != 0 => Event::Skipped,
            // What only a statement needs, which is judged when it comes.
            5 | 9 | 11 | 13 | 14 | 17 => Event::Ignorable,
            // Notes on the file, on a cluster's members, and on where rows came from.
            3 | 28 | 29 | 35..=37 | 160 | 161 | 163 | 164 => Event::Ignorable,
            _ if header.flags & MAY_BE_IGNORED != 0 => Event::Ignorable,
            _ => return None,
        })
    }
}

fn query<'a>(header: &Header, mut body: Cursor<'a>) -> Option<Query<'a>> {
    const USES_TEMPORARY_TABLE: u16 = 4;
    let _thread_and_duration = body.take(8)?;
    let schema_length = body.byte()?;
    let error_code = body.number(2)?;
    let mut settings = Cursor(body.sized(2)?);
    let schema = body.take(schema_length.into())?;
    body.byte()?;
    let mut query = Query {
        text: match header.code {
            2 => Cow::Borrowed(body.0),
            _ => Cow::Owned(inflate(body.0)?),
        },
        schema,
        mode: 0,
        collation: 0,
        is_doubtful: error_code != 0 || header.flags & USES_TEMPORARY_TABLE != 0,
    };
    // They come in a fixed order, and have no lengths. Those that matter are among the first.
    loop {
        match settings.byte() {
            Some(0 | 3) => _ = settings.take(4)?,
            Some(1) => query.mode = settings.number(8)?,
            Some(6) => _ = settings.sized(1)?,
            Some(4) => {
                query.collation = settings.number(2)?;
                return Some(query);
            }
            _ => return Some(query),
        }
    }
}

fn rows(code: u8, mut body: Cursor<'_>) -> Option<Rows<'_>> {
    const NO_FOREIGN_KEY_CHECKS: u64 = 2;
    /// From MySQL 9.6, unless it replicates an older server.
    const LOGS_CASCADES: u64 = 0x10;
    const JSON_DIFFERENCES: u8 = 39;
    let verb = match code {
        23 | 30 | 166 | 169 => Verb::Insert,
        25 | 32 | 168 | 171 => Verb::Delete,
        _ => Verb::Update,
    };
    let table_id = body.number(6)?;
    let flags = body.number(2)?;
    if matches!(code, 30..=39 | 169..) {
        let extra = body.number(2)?.checked_sub(2)?;
        body.take(extra as usize)?;
    }
    let logs_cascades = matches!(code, 30..=39) && flags & LOGS_CASCADES != 0;
    let columns = body.packed()? as usize;
    let mut is_whole = code != JSON_DIFFERENCES;
    for _ in 0..if verb == Verb::Update { 2 } else { 1 } {
        let present = body.take(columns.div_ceil(8))?;
        is_whole &= (0..columns).all(|column| present[column / 8] >> (column % 8) & 1 == 1);
    }
    Some(Rows {
        table_id,
        verb,
        may_cascade: flags & NO_FOREIGN_KEY_CHECKS == 0 && !logs_cascades,
        is_whole,
        images: body.0,
        is_compressed: code >= 166,
    })
}

impl<'a> Rows<'a> {
    pub fn images(&self) -> Option<Cow<'a, [u8]>> {
        match self.is_compressed {
            true => inflate(self.images).map(Cow::Owned),
            false => Some(Cow::Borrowed(self.images)),
        }
    }
}

/// MariaDB's compression, of events and of values.
pub fn inflate(packed: &[u8]) -> Option<Vec<u8>> {
    const WITHOUT_WRAPPER: u8 = 8;
    let mut packed = Cursor(packed);
    let head = packed.byte().filter(|head| head >> 4 == 8)?;
    let length = big_endian(packed.take(usize::from(head & 7))?);
    let mut bytes = Vec::new();
    let outcome = match head & WITHOUT_WRAPPER {
        0 => ZlibDecoder::new(packed.0).read_to_end(&mut bytes),
        _ => DeflateDecoder::new(packed.0).read_to_end(&mut bytes),
    };
    (outcome.ok()? as u64 == length).then_some(bytes)
}

fn mysql_gtid(mut body: Cursor<'_>) -> Option<Event<'_>> {
    let _flags = body.byte()?;
    let origin = Origin {
        uuid: body.take(16)?.try_into().ok()?,
        tag: String::new(),
    };
    let gtid = Gtid::MySql(origin, body.number(8)?);
    let stamp = body.take(17).and_then(|_order| body.number(7));
    Some(Event::Gtid {
        gtid,
        begins: false,
        committed: stamp.map(|micros| (micros & ((1 << 55) - 1)) as i64 / 1_000_000),
    })
}

/// A list of numbered fields, in which even a byte is a number of varying length.
fn tagged_gtid(mut body: Cursor<'_>) -> Option<Event<'_>> {
    fn number(body: &mut Cursor<'_>) -> Option<u64> {
        match body.0.first()?.trailing_ones() as usize + 1 {
            9 => body.byte().and(body.number(8)),
            bytes => Some(body.number(bytes)? >> bytes),
        }
    }
    let field = |body: &mut Cursor<'_>, id| number(body).filter(|found| *found == id);
    for _version_length_and_last_needed_field in 0..3 {
        number(&mut body)?;
    }
    let _flags = field(&mut body, 0).and(number(&mut body))?;
    field(&mut body, 1)?;
    let mut uuid = [0; 16];
    for byte in &mut uuid {
        *byte = number(&mut body)?.try_into().ok()?;
    }
    // The lowest bit is the sign.
    let transaction = field(&mut body, 2).and(number(&mut body))? >> 1;
    let length = field(&mut body, 3).and(number(&mut body))?;
    let tag = String::from_utf8(body.take(length as usize)?.to_vec()).ok()?;
    Some(Event::Gtid {
        gtid: Gtid::MySql(Origin { uuid, tag }, transaction),
        begins: false,
        committed: None,
    })
}

fn mariadb_gtid<'a>(header: &Header, mut body: Cursor<'_>) -> Option<Event<'a>> {
    const STANDS_ALONE: u8 = 1;
    let step = Step {
        server: header.server_id,
        sequence: body.number(8)?,
    };
    Some(Event::Gtid {
        gtid: Gtid::MariaDb(body.number(4)? as u32, step),
        begins: body.byte()? & STANDS_ALONE == 0,
        committed: None,
    })
}

fn prepare(mut body: Cursor<'_>) -> Option<Event<'_>> {
    let is_one_phase = body.byte()? != 0;
    let format = body.number(4)? as u32;
    let (global, branch) = (body.number(4)? as usize, body.number(4)? as usize);
    let xid = Xid::new(format, body.take(global)?, body.take(branch)?);
    Some(match is_one_phase {
        true => Event::Commit,
        false => Event::Prepare(xid),
    })
}

fn compressed(mut body: Cursor<'_>) -> Option<Event<'_>> {
    const METHOD: u64 = 2;
    const ZSTD: &[u8] = &[0];
    while let field @ 1.. = body.packed()? {
        if body.packed_bytes()? != ZSTD && field == METHOD {
            return None;
        }
    }
    Some(Event::Compressed(body.0))
}

/// Replaces `event` with the next one of a compressed transaction. False at their end.
pub fn read_unpacked(events: &mut impl Read, event: &mut Vec<u8>) -> Option<bool> {
    event.clear();
    let mut read = |count: usize, event: &mut Vec<u8>| {
        events.by_ref().take(count as u64).read_to_end(event).ok()
    };
    if read(HEADER_BYTES, event)? == 0 {
        return Some(false);
    }
    let rest = Header::parse(event)?.length.checked_sub(HEADER_BYTES)?;
    (read(rest, event)? == rest).then_some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(code: u8, flags: u8, body: &[u8]) -> Vec<u8> {
        let mut event = vec![0; HEADER_BYTES];
        (event[4], event[17]) = (code, flags);
        event[9] = (HEADER_BYTES + body.len() + CHECKSUM_BYTES) as u8;
        event.extend(body);
        event.extend(crc32fast::hash(&event).to_le_bytes());
        event
    }

    #[test]
    fn an_unknown_event_passes_only_if_it_says_that_it_may() {
        let mut checksums = Checksums { are_on: true };
        for (flags, passes) in [(0, false), (0x80, true)] {
            let event = event(200, flags, b"?");
            let (header, body) = checksums.open(&event).unwrap();
            assert_eq!(Event::parse(&header, body).is_some(), passes);
        }
    }

    #[test]
    fn a_changed_bit_is_noticed() {
        let mut event = event(16, 0, &[0; 8]);
        event[HEADER_BYTES] ^= 1;
        assert!(Checksums { are_on: true }.open(&event).is_none());
    }
}
