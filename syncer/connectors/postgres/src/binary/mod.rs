//! PostgreSQL's binary formats, straight from and to the values of a batch.

mod calendar;
mod numeric;

use jiff::civil::Time;
use jiff::tz::Offset;
use redoflow_core::data::{Batch, Interval, Value};

pub use self::calendar::{
    EPOCH_IN_UNIX_SECONDS, MICROS_PER_DAY, decode_date, decode_timestamp, micros_in_year,
};
use super::types::Wire;

/// The signature, no flags and no extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const COPY_TRAILER: &[u8] = &[0xff; 2];
const NULL: [u8; 4] = [0xff; 4];
const JSONB_VERSION: u8 = 1;
const END_OF_DAY: &str = "24:00:00";

/// Turns the rows of a `COPY TO` into a batch's.
pub struct Decoder {
    wires: Vec<Wire>,
    /// For the values that have to be spelt out.
    text: String,
}

impl Decoder {
    pub fn new(wires: Vec<Wire>) -> Self {
        Decoder {
            wires,
            text: String::new(),
        }
    }

    /// `None` if it is not one well-formed row.
    pub fn row(&mut self, message: &[u8], out: &mut Batch) -> Option<()> {
        let (count, mut rest) = message.split_first_chunk()?;
        for &wire in &self.wires {
            let (&size, after) = rest.split_first_chunk()?;
            if size == NULL {
                out.push(Value::Null);
                rest = after;
            } else {
                let (field, after) = after.split_at_checked(u32::from_be_bytes(size) as usize)?;
                out.push(decode(wire, field, &mut self.text)?);
                rest = after;
            }
        }
        (usize::from(u16::from_be_bytes(*count)) == self.wires.len()).then(|| out.end_row())
    }
}

#[inline]
fn decode<'a>(wire: Wire, field: &'a [u8], text: &'a mut String) -> Option<Value<'a>> {
    let int4 = || field.try_into().ok().map(i32::from_be_bytes);
    let int8 = || field.try_into().ok().map(i64::from_be_bytes);
    text.clear();
    Some(match wire {
        Wire::Bool => Value::Bool(*field.first()? != 0),
        Wire::Int2 => Value::Int(i16::from_be_bytes(field.try_into().ok()?).into()),
        Wire::Int4 => Value::Int(int4()?.into()),
        Wire::Int8 => Value::Int(int8()?),
        Wire::Float4 => Value::Float(f32::from_be_bytes(field.try_into().ok()?).into()),
        Wire::Float8 => Value::Float(f64::from_be_bytes(field.try_into().ok()?)),
        Wire::Numeric => numeric::decode(field, text)?,
        Wire::Text => Value::Text(str::from_utf8(field).ok()?),
        Wire::TextBytes => str::from_utf8(field).map_or(Value::Bytes(field), Value::Text),
        Wire::Jsonb => Value::Text(str::from_utf8(field.strip_prefix(&[JSONB_VERSION])?).ok()?),
        Wire::Bytea => Value::Bytes(field),
        Wire::Uuid => {
            text.push_str(
                uuid::Uuid::from_slice(field)
                    .ok()?
                    .hyphenated()
                    .encode_lower(&mut [0; 36]),
            );
            Value::Text(text)
        }
        Wire::Date => calendar::decode_date(int4()?, text)?,
        Wire::Time if int8()? == calendar::MICROS_PER_DAY => Value::Native(END_OF_DAY),
        Wire::Time => Value::Time(calendar::time_of_day(int8()?)?),
        Wire::Timestamp => calendar::decode_timestamp(int8()?, "", text)?,
        Wire::TimestampTz => match calendar::decode_timestamp(int8()?, "+00", text)? {
            Value::Timestamp(utc) => Value::TimestampTz(utc, Offset::UTC),
            native => native,
        },
        Wire::Interval => {
            let (micros, rest) = field.split_first_chunk()?;
            let (days, months) = rest.split_first_chunk()?;
            match (
                i64::from_be_bytes(*micros),
                i32::from_be_bytes(*days),
                i32::from_be_bytes(months.try_into().ok()?),
            ) {
                (i64::MAX, i32::MAX, i32::MAX) => Value::Native("infinity"),
                (i64::MIN, i32::MIN, i32::MIN) => Value::Native("-infinity"),
                (micros, days, months) => Value::Interval(Interval {
                    months: months.into(),
                    days: days.into(),
                    nanos: i128::from(micros) * 1000,
                }),
            }
        }
    })
}

/// Appends a value with its length, as COPY rows and arrays hold it. `None` if the format has no
/// room for it.
#[inline(always)]
pub fn encode(wire: Wire, value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
    match (wire, value) {
        (_, Value::Null) => out.extend_from_slice(&NULL),
        (Wire::Bool, Value::Bool(flag)) => put(out, &[flag.into()])?,
        (Wire::Int2, _) => put(out, &i16::try_from(value.as_i64()?).ok()?.to_be_bytes())?,
        (Wire::Int4, _) => put(out, &i32::try_from(value.as_i64()?).ok()?.to_be_bytes())?,
        (Wire::Int8, _) => put(out, &value.as_i64()?.to_be_bytes())?,
        (Wire::Float4, Value::Float(number)) => put(out, &(number as f32).to_be_bytes())?,
        (Wire::Float8, Value::Float(number)) => put(out, &number.to_be_bytes())?,
        (Wire::Numeric, _) => put_with(out, |out| numeric::encode(value, out))?,
        (Wire::Text | Wire::TextBytes, Value::Text(text)) => put(out, text.as_bytes())?,
        (Wire::Jsonb, Value::Text(text)) => put_with(out, |out| {
            out.push(JSONB_VERSION);
            out.extend_from_slice(text.as_bytes());
            Some(())
        })?,
        (Wire::Bytea | Wire::TextBytes, Value::Bytes(bytes)) => put(out, bytes)?,
        (Wire::Uuid, Value::Text(text)) => put(out, uuid::Uuid::try_parse(text).ok()?.as_bytes())?,
        (Wire::Date, _) => put(out, &calendar::encode_date(value)?.to_be_bytes())?,
        (Wire::Time, Value::Native(END_OF_DAY)) => {
            put(out, &calendar::MICROS_PER_DAY.to_be_bytes())?
        }
        (Wire::Time, Value::Time(time)) => put(
            out,
            &(time.duration_since(Time::MIN).as_micros() as i64).to_be_bytes(),
        )?,
        (Wire::Timestamp, Value::Timestamp(_) | Value::Native(_))
        | (Wire::TimestampTz, Value::TimestampTz(..) | Value::Native(_)) => {
            put(
                out,
                &calendar::encode_timestamp(value, wire == Wire::TimestampTz)?.to_be_bytes(),
            )?;
        }
        (Wire::Interval, _) => {
            let (micros, days, months) = match value {
                Value::Native("infinity") => (i64::MAX, i32::MAX, i32::MAX),
                Value::Native("-infinity") => (i64::MIN, i32::MIN, i32::MIN),
                Value::Interval(Interval {
                    months,
                    days,
                    nanos,
                }) => (
                    (nanos / 1000).try_into().ok()?,
                    days.try_into().ok()?,
                    months.try_into().ok()?,
                ),
                _ => return None,
            };
            out.extend_from_slice(&16_i32.to_be_bytes());
            out.extend(
                micros
                    .to_be_bytes()
                    .into_iter()
                    .chain(days.to_be_bytes())
                    .chain(months.to_be_bytes()),
            );
        }
        _ => return None,
    }
    Some(())
}

#[inline(always)]
fn put(out: &mut Vec<u8>, field: &[u8]) -> Option<()> {
    out.extend_from_slice(&i32::try_from(field.len()).ok()?.to_be_bytes());
    out.extend_from_slice(field);
    Some(())
}

#[inline]
fn put_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> Option<()> {
    let start = out.len() + NULL.len();
    out.extend_from_slice(&NULL);
    write(out)?;
    let size = i32::try_from(out.len() - start).ok()?;
    out[start - NULL.len()..start].copy_from_slice(&size.to_be_bytes());
    Some(())
}

/// The start of a one-dimensional array, which `length` [encoded](encode) values must follow.
pub fn array_header(wire: Wire, length: usize) -> Vec<u8> {
    let dimensions = 1;
    let has_nulls = 1;
    let lower_bound = 1;
    [
        dimensions,
        has_nulls,
        wire.types().0.oid(),
        length as u32,
        lower_bound,
    ]
    .map(u32::to_be_bytes)
    .concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn round_trip(wire: Wire, value: Value<'_>) -> String {
        let mut bytes = Vec::new();
        encode(wire, value, &mut bytes).unwrap();
        decode(wire, &bytes[4..], &mut String::new())
            .unwrap()
            .to_string()
    }

    #[test]
    fn numeric_has_the_layout_of_numeric_send() {
        let mut bytes = Vec::new();
        encode(Wire::Numeric, Value::Decimal("-12345.670"), &mut bytes).unwrap();
        assert_eq!(hex::encode(&bytes[4..]), "0003000140000003000109291a2c");
    }

    #[test]
    fn values_that_only_postgres_has_come_back() {
        let cases = [
            (Wire::Numeric, "NaN"),
            (Wire::Numeric, "-Infinity"),
            (Wire::Date, "-infinity"),
            (Wire::Date, "5874897-12-31"),
            (Wire::Time, "24:00:00"),
            (Wire::Timestamp, "294276-12-31 23:59:59.999999"),
            (Wire::TimestampTz, "10000-02-29 00:00:00+00"),
            (Wire::Interval, "infinity"),
        ];
        for (wire, text) in cases {
            assert_eq!(round_trip(wire, Value::Native(text)), text);
        }
    }

    #[test]
    fn values_that_only_others_have_are_refused() {
        for text in [
            "0000-00-00",
            "1500-02-29",
            "2024-00-00 00:00:00",
            "10000-01-01 00:00:00+00",
        ] {
            for wire in [Wire::Date, Wire::Timestamp, Wire::Numeric, Wire::Int4] {
                assert_eq!(
                    encode(wire, Value::Native(text), &mut Vec::new()),
                    None,
                    "{text}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn decimals_keep_every_digit(digits in r"-?(0|[1-9][019]{0,30})(\.[019]{1,30})?") {
            let digits = redoflow_core::data::decimal::plain(&digits).unwrap();
            prop_assert_eq!(round_trip(Wire::Numeric, Value::Decimal(&digits)), digits);
        }
    }
}
