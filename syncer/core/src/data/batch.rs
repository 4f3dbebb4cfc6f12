//! Rows packed one after another in one buffer.
//!
//! A value is a tag byte and its payload, so a row is a plain byte string: it can be hashed, sorted
//! and spooled as it is. Targets keep rows in it for `undo`, so the encoding must never change.

use std::ops::Range;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;

use super::{Interval, Value};

mod tag {
    pub const NULL: u8 = 0;
    pub const ABSENT: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const TRUE: u8 = 3;
    pub const INT: u8 = 4;
    pub const DECIMAL: u8 = 5;
    pub const FLOAT: u8 = 6;
    pub const TEXT: u8 = 7;
    pub const BYTES: u8 = 8;
    pub const DATE: u8 = 9;
    pub const TIME: u8 = 10;
    pub const TIMESTAMP: u8 = 11;
    pub const TIMESTAMP_TZ: u8 = 12;
    pub const INTERVAL: u8 = 13;
    pub const NATIVE: u8 = 14;
}

/// Flipping the sign bit makes integer keys sort in their natural order as bytes.
const SIGN: i64 = i64::MIN;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Batch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Batch {
            bytes: Vec::with_capacity(bytes),
            ends: Vec::new(),
        }
    }

    /// Adds a value to the row under construction.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        value.encode(&mut self.bytes);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.ends.push(self.bytes.len());
    }

    /// Forgets the row under construction.
    pub fn abandon_row(&mut self) {
        self.bytes.truncate(self.start_of(self.len()));
    }

    pub fn push_row(&mut self, row: Row<'_>) {
        self.bytes.extend_from_slice(row.0);
        self.end_row();
    }

    pub fn push_values<'a>(&mut self, values: impl IntoIterator<Item = Value<'a>>) {
        for value in values {
            self.push(value);
        }
        self.end_row();
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn byte_size(&self) -> usize {
        self.bytes.len()
    }

    /// All rows, encoded.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    pub fn row(&self, index: usize) -> Row<'_> {
        Row(&self.bytes[self.start_of(index)..self.ends[index]])
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator {
        (0..self.len()).map(|index| self.row(index))
    }

    /// The number that a `COUNT(*)` gave.
    pub fn count(&self) -> u64 {
        self.rows()
            .next()
            .and_then(|row| row.get(0).as_i64())
            .map_or(0, i64::unsigned_abs)
    }

    pub fn append(&mut self, other: &Batch) {
        let shift = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        self.ends.extend(other.ends.iter().map(|end| end + shift));
    }

    /// A copy of some of the rows.
    pub fn slice(&self, rows: Range<usize>) -> Batch {
        rows.map(|index| self.row(index)).collect()
    }

    fn start_of(&self, index: usize) -> usize {
        index
            .checked_sub(1)
            .map_or(0, |previous| self.ends[previous])
    }
}

impl<'a> FromIterator<Row<'a>> for Batch {
    fn from_iter<I: IntoIterator<Item = Row<'a>>>(rows: I) -> Self {
        let mut batch = Batch::new();
        for row in rows {
            batch.push_row(row);
        }
        batch
    }
}

/// The encoded values of one row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// `bytes` must come from [`Row::as_bytes`] or [`Value::encode`].
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Row(bytes)
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Value<'a>> + Clone + Send {
        Decoder(self.0)
    }

    pub fn has_absent_value(self) -> bool {
        let mut decoder = Decoder(self.0);
        std::iter::from_fn(|| decoder.pass_over()).any(|found| found == tag::ABSENT)
    }

    /// Walks the row from its start: to visit many values, use [`Row::values`].
    pub fn get(self, index: usize) -> Value<'a> {
        self.values().nth(index).unwrap_or(Value::Absent)
    }

    /// The row whose bytes are the value at `index`. `None` for a NULL.
    pub fn nested(self, index: usize) -> Option<Row<'a>> {
        if let Value::Bytes(bytes) = self.get(index) {
            Some(Row(bytes))
        } else {
            None
        }
    }

    /// Replaces `key` with the canonical values of `columns`, so that equal keys have equal bytes.
    pub fn key(self, columns: &[usize], key: &mut Vec<u8>) {
        key.clear();
        for &column in columns.iter() {
            self.get(column).canonical().encode(key);
        }
    }
}

impl std::fmt::Debug for Row<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.values()).finish()
    }
}

impl Value<'_> {
    /// Appends the value in the encoding of a [`Row`].
    #[inline(always)]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Value::Null => out.push(tag::NULL),
            Value::Absent => out.push(tag::ABSENT),
            Value::Bool(flag) => out.push(if flag { tag::TRUE } else { tag::FALSE }),
            Value::Int(number) => put(out, tag::INT, (number ^ SIGN).to_be_bytes()),
            Value::Float(number) => put(out, tag::FLOAT, number.to_be_bytes()),
            Value::Decimal(digits) => put_sized(out, tag::DECIMAL, digits.as_bytes()),
            Value::Text(text) => put_sized(out, tag::TEXT, text.as_bytes()),
            Value::Native(text) => put_sized(out, tag::NATIVE, text.as_bytes()),
            Value::Bytes(bytes) => put_sized(out, tag::BYTES, bytes),
            Value::Date(date) => put(out, tag::DATE, date_bytes(date)),
            Value::Time(time) => put(out, tag::TIME, time_bytes(time)),
            Value::Timestamp(at) => {
                put(out, tag::TIMESTAMP, date_bytes(at.date()));
                out.extend_from_slice(&time_bytes(at.time()));
            }
            Value::TimestampTz(at, offset) => {
                put(out, tag::TIMESTAMP_TZ, date_bytes(at.date()));
                out.extend_from_slice(&time_bytes(at.time()));
                out.extend_from_slice(&offset.seconds().to_be_bytes());
            }
            Value::Interval(span) => {
                put(out, tag::INTERVAL, span.months.to_be_bytes());
                out.extend_from_slice(&span.days.to_be_bytes());
                out.extend_from_slice(&span.nanos.to_be_bytes());
            }
        }
    }
}

#[inline]
fn put<const N: usize>(out: &mut Vec<u8>, tag: u8, payload: [u8; N]) {
    let mut tagged = [tag; 9];
    tagged[1..=N].copy_from_slice(&payload);
    out.extend_from_slice(&tagged[..=N]);
}

#[inline]
fn put_sized(out: &mut Vec<u8>, tag: u8, payload: &[u8]) {
    let size = u32::try_from(payload.len()).expect("no database sends a value of 4 GiB");
    put(out, tag, size.to_be_bytes());
    out.extend_from_slice(payload);
}

#[inline]
fn date_bytes(date: Date) -> [u8; 4] {
    let [high, low] = date.year().to_be_bytes();
    [high, low, date.month() as u8, date.day() as u8]
}

#[inline]
fn time_bytes(time: Time) -> [u8; 7] {
    let [a, b, c, d] = time.subsec_nanosecond().to_be_bytes();
    [
        time.hour() as u8,
        time.minute() as u8,
        time.second() as u8,
        a,
        b,
        c,
        d,
    ]
}

const WELL_FORMED: &str = "a row holds only what `Value::encode` wrote";

#[derive(Clone)]
struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (head, rest) = self.0.split_first_chunk().expect(WELL_FORMED);
        self.0 = rest;
        *head
    }

    #[inline]
    fn sized(&mut self) -> &'a [u8] {
        let size = u32::from_be_bytes(self.take());
        let (head, rest) = self.0.split_at(size as usize);
        self.0 = rest;
        head
    }

    /// Moves past a value without decoding it, and gives its tag.
    #[inline]
    fn pass_over(&mut self) -> Option<u8> {
        let (&found, rest) = self.0.split_first()?;
        self.0 = rest;
        let size = match found {
            tag::NULL | tag::ABSENT | tag::FALSE | tag::TRUE => 0,
            tag::INT | tag::FLOAT => 8,
            tag::DECIMAL | tag::TEXT | tag::NATIVE | tag::BYTES => {
                u32::from_be_bytes(self.take()) as usize
            }
            tag::DATE => 4,
            tag::TIME => 7,
            tag::TIMESTAMP => 11,
            tag::TIMESTAMP_TZ => 15,
            tag::INTERVAL => 32,
            _ => unreachable!("{WELL_FORMED}"),
        };
        self.0 = &self.0[size..];
        Some(found)
    }

    #[inline]
    fn text(&mut self) -> &'a str {
        str::from_utf8(self.sized()).expect(WELL_FORMED)
    }

    #[inline(always)]
    fn date(&mut self) -> Date {
        let [high, low, month, day] = self.take();
        Date::new(i16::from_be_bytes([high, low]), month as i8, day as i8).expect(WELL_FORMED)
    }

    #[inline(always)]
    fn time(&mut self) -> Time {
        let [hour, minute, second, nanos @ ..] = self.take::<7>();
        Time::new(
            hour as i8,
            minute as i8,
            second as i8,
            i32::from_be_bytes(nanos),
        )
        .expect(WELL_FORMED)
    }
}

impl<'a> Iterator for Decoder<'a> {
    type Item = Value<'a>;

    fn nth(&mut self, index: usize) -> Option<Value<'a>> {
        for _ in 0..index {
            self.pass_over()?;
        }
        self.next()
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Value<'a>> {
        let (&tag, rest) = self.0.split_first()?;
        self.0 = rest;
        Some(match tag {
            tag::NULL => Value::Null,
            tag::ABSENT => Value::Absent,
            tag::FALSE => Value::Bool(false),
            tag::TRUE => Value::Bool(true),
            tag::INT => Value::Int(i64::from_be_bytes(self.take()) ^ SIGN),
            tag::FLOAT => Value::Float(f64::from_be_bytes(self.take())),
            tag::DECIMAL => Value::Decimal(self.text()),
            tag::TEXT => Value::Text(self.text()),
            tag::NATIVE => Value::Native(self.text()),
            tag::BYTES => Value::Bytes(self.sized()),
            tag::DATE => Value::Date(self.date()),
            tag::TIME => Value::Time(self.time()),
            tag::TIMESTAMP => Value::Timestamp(DateTime::from_parts(self.date(), self.time())),
            tag::TIMESTAMP_TZ => Value::TimestampTz(
                DateTime::from_parts(self.date(), self.time()),
                Offset::from_seconds(i32::from_be_bytes(self.take())).expect(WELL_FORMED),
            ),
            tag::INTERVAL => Value::Interval(Interval {
                months: i64::from_be_bytes(self.take()),
                days: i64::from_be_bytes(self.take()),
                nanos: i128::from_be_bytes(self.take()),
            }),
            _ => unreachable!("{WELL_FORMED}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn every_kind_of_value_comes_back() {
        let last = date(9999, 12, 31).at(23, 59, 59, 999_999_999);
        let values = [
            Value::Null,
            Value::Absent,
            Value::Bool(true),
            Value::Int(i64::MIN),
            Value::Decimal("-0.004217"),
            Value::Float(f64::NEG_INFINITY),
            Value::Text("仓\0库"),
            Value::Bytes(&[]),
            Value::Date(date(-4711, 1, 1)),
            Value::Time(last.time()),
            Value::Timestamp(last),
            Value::TimestampTz(last, Offset::from_seconds(-12_600).unwrap()),
            Value::Interval(Interval {
                months: -1,
                days: 2,
                nanos: -3,
            }),
            Value::Native("infinity"),
        ];
        let mut batch = Batch::new();
        batch.push(Value::Int(1));
        batch.abandon_row();
        batch.push_values(values);
        assert_eq!(batch.row(0).values().collect::<Vec<_>>(), values);
        for (index, value) in values.into_iter().enumerate() {
            assert_eq!(batch.row(0).get(index), value);
        }
        batch.push_values(values[2..].iter().copied());
        assert!(batch.row(0).has_absent_value() && !batch.row(1).has_absent_value());
    }

    #[test]
    fn equal_values_give_equal_keys() {
        let noon = date(2024, 1, 1).at(12, 0, 0, 0);
        let mut batch = Batch::new();
        batch.push_values([
            Value::Decimal("20.00"),
            Value::TimestampTz(noon, Offset::constant(8)),
        ]);
        batch.push_values([
            Value::Int(20),
            Value::TimestampTz(noon.date().at(4, 0, 0, 0), Offset::UTC),
        ]);
        let mut first = Vec::new();
        let mut second = Vec::new();
        batch.row(0).key(&[0, 1], &mut first);
        batch.row(1).key(&[0, 1], &mut second);
        assert_eq!(first, second);
    }
}
