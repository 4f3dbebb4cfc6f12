//! A value in the form of its [`Kind`].

use jiff::civil::{DateTime, Time, date};
use jiff::tz::Offset;
use redoflow_core::data::{Interval, Value, decimal, text};

use super::kind::{Kind, Unit, Zone};
use super::{array, number};
use crate::{json, plain};

/// Stands for a value that nobody can know.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
/// A twelfth of 365.25 days.
const NANOS_PER_MONTH: i128 = Interval::NANOS_PER_DAY * 1461 / 48;
/// PostgreSQL's infinite times, as its JDBC driver has them.
const INFINITY: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Why a value has no spelling. It never holds the value.
type Cause = &'static str;

const NO_FORM: Cause = "Debezium's events have no form for this value";
const TOO_LARGE: Cause = "it is beyond the 64-bit integer that Debezium's events have for it";

impl Kind {
    pub(super) fn spell(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Cause> {
        match (self, value) {
            (_, Value::Null) => plain::spell(value, out),
            (Kind::Text | Kind::Labelled { .. }, Value::Absent) => json::value(UNAVAILABLE, out),
            (Kind::Bytes, Value::Absent) => json::base64(UNAVAILABLE.as_bytes(), out),
            (_, Value::Absent) => {
                return Err("the log lacks its value, and the source has lost it");
            }
            (Kind::Text | Kind::Labelled { .. }, Value::Text(_) | Value::Native(_))
            | (Kind::Bytes, Value::Bytes(_))
            | (Kind::Boolean, Value::Bool(_))
            | (Kind::Float64, Value::Float(_)) => plain::spell(value, out),
            (Kind::Boolean, Value::Text(bit)) => json::value(&matches!(bit, "1" | "t"), out),
            (Kind::Int { .. } | Kind::Year, Value::Int(_) | Value::Decimal(_)) => {
                json::integer(value.as_i64().ok_or(TOO_LARGE)?, out);
            }
            (Kind::Float32, Value::Float(number)) if number.is_finite() => {
                json::value(&(number as f32), out);
            }
            (Kind::Float32 | Kind::Float64, _) => {
                let number = value.to_string().parse().map_err(|_| NO_FORM)?;
                plain::spell(Value::Float(number), out);
            }
            (_, Value::Int(number)) => self.digits(itoa::Buffer::new().format(number), out)?,
            (_, Value::Decimal(digits)) => self.digits(digits, out)?,
            (Kind::DecimalText { .. }, Value::Native(word)) => json::value(java_word(word), out),
            (Kind::Bits { length }, Value::Text(bits)) => bit_string(bits, *length, out),
            (Kind::Array(element), Value::Text(text)) => element.array(text, out)?,
            _ => self.time(value, out)?,
        }
        Ok(())
    }

    fn digits(&self, digits: &str, out: &mut Vec<u8>) -> Result<(), Cause> {
        match *self {
            Kind::Decimal { scale, .. } => {
                number::unscaled(digits, scale.into(), out).ok_or(NO_FORM)?;
            }
            Kind::VariableDecimal => {
                let digits = decimal::trimmed(digits);
                let scale = number::scale_of(digits);
                json::verbatim(format_args!("{{\"scale\":{scale},\"value\":"), out);
                number::unscaled(digits, scale as i64, out).ok_or(NO_FORM)?;
                out.push(b'}');
            }
            Kind::DecimalText { scale } => {
                let present = number::scale_of(digits);
                let zeros = usize::try_from(scale).unwrap_or(0).saturating_sub(present);
                let point = if present == 0 && zeros > 0 { "." } else { "" };
                json::verbatim(format_args!("\"{digits}{point}{:0<zeros$}\"", ""), out);
            }
            Kind::Bits { length } => {
                let bytes = digits.parse::<u64>().map_err(|_| NO_FORM)?.to_le_bytes();
                json::base64(&bytes[..length.div_ceil(8).min(8) as usize], out);
            }
            _ => return Err(NO_FORM),
        }
        Ok(())
    }

    fn time(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Cause> {
        let since_epoch = |at: DateTime| at.duration_since(EPOCH).as_nanos();
        match (self, value) {
            (Kind::Date, Value::Date(day)) => {
                let nanos = since_epoch(day.to_datetime(Time::midnight()));
                json::integer(nanos / Interval::NANOS_PER_DAY, out);
            }
            (Kind::Time(unit), Value::Time(time)) => {
                count(time.duration_since(Time::midnight()).as_nanos(), *unit, out)?;
            }
            (Kind::Time(unit), Value::Interval(span)) => count(span.day_time_nanos(), *unit, out)?,
            (Kind::Time(unit), Value::Native(elapsed)) => {
                count(text::parse_elapsed(elapsed).ok_or(NO_FORM)?, *unit, out)?;
            }
            (Kind::Timestamp(unit), Value::Timestamp(at)) => count(since_epoch(at), *unit, out)?,
            (Kind::Timestamp(_), Value::Native("infinity")) => json::integer(INFINITY, out),
            (Kind::Timestamp(_), Value::Native("-infinity")) => json::integer(MINUS_INFINITY, out),
            (Kind::ZonedTimestamp { .. }, Value::Native("infinity" | "-infinity")) => {
                plain::spell(value, out);
            }
            (&Kind::ZonedTimestamp { digits, zone }, _) => {
                let shown = match zone {
                    Zone::Utc => value.canonical(),
                    Zone::AsStored => value,
                };
                let Value::TimestampTz(at, offset) = shown else {
                    return Err(NO_FORM);
                };
                zoned(at, offset, digits, out);
            }
            (Kind::Duration, Value::Interval(span)) => {
                let nanos = i128::from(span.months) * NANOS_PER_MONTH + span.day_time_nanos();
                count(nanos, Unit::Micro, out)?;
            }
            _ => return Err(NO_FORM),
        }
        Ok(())
    }

    /// An array of this kind.
    fn array(&self, text: &str, out: &mut Vec<u8>) -> Result<(), Cause> {
        let elements = array::elements(text)
            .ok_or("Debezium's events have only arrays of one dimension, counted from 1")?;
        out.push(b'[');
        for (place, element) in elements.iter().enumerate() {
            if place > 0 {
                out.push(b',');
            }
            let value = element.as_deref().map(|text| self.element(text));
            self.spell(value.unwrap_or(Value::Null), out)?;
        }
        out.push(b']');
        Ok(())
    }

    fn element<'a>(&self, text: &'a str) -> Value<'a> {
        match self {
            Kind::Text | Kind::Labelled { .. } | Kind::Boolean => Value::Text(text),
            Kind::Date | Kind::Timestamp(_) | Kind::ZonedTimestamp { .. } => {
                text::parse_point_in_time(text).unwrap_or(Value::Native(text))
            }
            _ if text.ends_with(|last: char| last.is_ascii_digit()) => Value::Decimal(text),
            _ => Value::Native(text),
        }
    }
}

/// Adds a span of time as a number of units.
fn count(nanos: i128, unit: Unit, out: &mut Vec<u8>) -> Result<(), Cause> {
    if nanos % unit.nanos() != 0 {
        return Err("it has more fractional digits than Debezium's events keep");
    }
    let units = i64::try_from(nanos / unit.nanos()).map_err(|_| TOO_LARGE)?;
    json::integer(units, out);
    Ok(())
}

fn zoned(at: DateTime, offset: Offset, digits: u8, out: &mut Vec<u8>) {
    let sign = if at.year() < 0 { "-" } else { "" };
    let (year, month, day) = (at.year().abs(), at.month(), at.day());
    json::verbatim(format_args!("\"{sign}{year:04}-{month:02}-{day:02}T"), out);
    let is_finer = at.subsec_nanosecond() % 10_i32.pow(9 - u32::from(digits.min(9))) != 0;
    match is_finer {
        true => json::verbatim(at.time(), out),
        false => json::verbatim(format_args!("{:.*}", digits.into(), at.time()), out),
    }
    let sign = if offset.is_negative() { '-' } else { '+' };
    let minutes = offset.seconds().abs() / 60;
    match offset.seconds() {
        0 => out.push(b'Z'),
        _ => json::verbatim(
            format_args!("{sign}{:02}:{:02}", minutes / 60, minutes % 60),
            out,
        ),
    }
    if let seconds @ 1.. = offset.seconds().abs() % 60 {
        json::verbatim(format_args!(":{seconds:02}"), out);
    }
    out.push(b'"');
}

fn bit_string(bits: &str, length: u32, out: &mut Vec<u8>) {
    let mut bytes = vec![0_u8; bits.len().max(length as usize).div_ceil(8)];
    for (place, bit) in bits.bytes().rev().enumerate() {
        bytes[place / 8] |= u8::from(bit == b'1') << (place % 8);
    }
    json::base64(&bytes, out);
}

fn java_word(special_number: &str) -> &'static str {
    match special_number {
        "Infinity" => "POSITIVE_INFINITY",
        "-Infinity" => "NEGATIVE_INFINITY",
        _ => "NAN",
    }
}
