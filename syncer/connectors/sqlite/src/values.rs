//! Values to and from SQLite's five storage classes.
//!
//! A stored value that its column's type cannot hold, such as `'n/a'` in an INTEGER column, is read
//! as `Native`: another SQLite table takes it as it was, and any other database rejects the row.

use std::fmt::Write as _;

use jiff::civil::Time;
use jiff::tz::Offset;
use redoflow_core::data::{Batch, Type, Value, decimal, text};
use rusqlite::types::ValueRef;

use super::types::Affinity;

/// Every integer up to here is a float too.
const EXACT_FLOATS: u64 = 1 << f64::MANTISSA_DIGITS;

pub fn decode(stored: ValueRef<'_>, ty: Type, scratch: &mut String, out: &mut Batch) {
    let textual = matches!(ty, Type::Text { .. } | Type::Json);
    let value = match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => from_integer(number, ty, scratch),
        ValueRef::Real(number) => from_real(number, ty, scratch),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) if matches!(ty, Type::Bytes { .. }) => {
            Value::Bytes(bytes)
        }
        ValueRef::Blob(bytes) if ty == Type::Other => Value::Bytes(bytes),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => match str::from_utf8(bytes) {
            Ok(text) if textual || matches!(stored, ValueRef::Text(_)) => {
                from_text(text, ty, scratch)
            }
            _ if textual => Value::Bytes(bytes),
            _ if matches!(stored, ValueRef::Text(_)) => {
                Value::Native(spell(text_literal(bytes), scratch))
            }
            _ => Value::Native(spell(format_args!("x'{}'", hex::encode(bytes)), scratch)),
        },
    };
    out.push(value);
}

/// For text that is not UTF-8.
pub fn text_literal(bytes: &[u8]) -> String {
    format!("CAST(x'{}' AS TEXT)", hex::encode(bytes))
}

fn spell(value: impl std::fmt::Display, scratch: &mut String) -> &str {
    scratch.clear();
    _ = write!(scratch, "{value}");
    scratch
}

fn from_integer(number: i64, ty: Type, scratch: &mut String) -> Value<'_> {
    match ty {
        _ if ty.is_exact_number() || ty == Type::Other => Value::Int(number),
        Type::Bool if matches!(number, 0 | 1) => Value::Bool(number == 1),
        Type::Float32 | Type::Float64 if number.unsigned_abs() <= EXACT_FLOATS => {
            Value::Float(number as f64)
        }
        Type::Text { .. } | Type::Json => Value::Text(spell(number, scratch)),
        _ => Value::Native(spell(number, scratch)),
    }
}

fn from_real(number: f64, ty: Type, scratch: &mut String) -> Value<'_> {
    match ty {
        Type::Float32 | Type::Float64 | Type::Other => Value::Float(number),
        Type::Decimal { .. } | Type::Number { .. } if number.is_finite() => {
            Value::Decimal(spell(number + 0.0, scratch))
        }
        Type::Text { .. } | Type::Json => Value::Text(spell(Value::Float(number), scratch)),
        _ => Value::Native(spell(Value::Float(number), scratch)),
    }
}

fn from_text<'a>(text: &'a str, ty: Type, scratch: &'a mut String) -> Value<'a> {
    let parsed = match ty {
        Type::Text { .. } | Type::Other => Some(Value::Text(text)),
        Type::Json => serde_json::from_str::<serde::de::IgnoredAny>(text)
            .ok()
            .map(|_| Value::Text(text)),
        _ if ty.is_exact_number() => {
            decimal::plain(text).map(|digits| Value::Decimal(spell(digits, scratch)))
        }
        _ if ty.is_point_in_time() => point_in_time(text, ty),
        Type::Time { .. }
            if text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)) =>
        {
            text.parse().ok().map(Value::Time)
        }
        Type::Interval { .. } => text::parse_interval(text).map(Value::Interval),
        Type::Uuid => uuid::Uuid::try_parse(text)
            .ok()
            .map(|uuid| Value::Text(spell(uuid, scratch))),
        Type::Bool if text.eq_ignore_ascii_case("true") => Some(Value::Bool(true)),
        Type::Bool if text.eq_ignore_ascii_case("false") => Some(Value::Bool(false)),
        _ => None,
    };
    parsed.unwrap_or(Value::Native(text))
}

/// As in SQLite's date functions, a time without an offset is in UTC.
fn point_in_time(text: &str, ty: Type) -> Option<Value<'static>> {
    let parsed = text::parse_server_timestamp(text)
        .map(Value::Timestamp)
        .or_else(|| text::parse_point_in_time(text))?;
    let at = match (parsed, parsed.canonical()) {
        (Value::TimestampTz(..), _) if matches!(ty, Type::TimestampTz { .. }) => {
            return Some(parsed);
        }
        (_, Value::TimestampTz(at, Offset::UTC) | Value::Timestamp(at)) => at,
        (_, Value::Date(date)) => date.into(),
        _ => return None,
    };
    match ty {
        Type::Date => (at.time() == Time::midnight()).then_some(Value::Date(at.date())),
        Type::TimestampTz { .. } => Some(Value::TimestampTz(at, Offset::UTC)),
        _ => Some(Value::Timestamp(at)),
    }
}

/// Room for a value whose stored form is not its form in the batch.
#[derive(Default)]
pub struct Scratch {
    text: String,
    bytes: Vec<u8>,
}

/// The form in which a column of `affinity` keeps `value` unchanged, or why it has none.
pub fn encode<'a>(
    value: Value<'a>,
    affinity: Affinity,
    scratch: &'a mut Scratch,
) -> Result<ValueRef<'a>, &'static str> {
    Ok(match value {
        Value::Null | Value::Absent => ValueRef::Null,
        Value::Bool(flag) => ValueRef::Integer(flag.into()),
        Value::Int(number) => ValueRef::Integer(number),
        Value::Float(number) if number.is_nan() => return Err("SQLite would store NaN as NULL"),
        Value::Float(number) => ValueRef::Real(number),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        Value::Decimal(digits) if affinity == Affinity::Text => ValueRef::Text(digits.as_bytes()),
        Value::Decimal(digits) => match (value.as_i64(), decimal::trimmed(digits)) {
            (Some(number), _) => ValueRef::Integer(number),
            (None, digits) if affinity.prefers_numbers() => exact_number(digits, &mut scratch.text)
                .ok_or("SQLite would round it to a float; declare the column as DECIMAL TEXT")?,
            (None, digits) => ValueRef::Text(digits.as_bytes()),
        },
        Value::Text(text)
            if affinity.prefers_numbers() && decimal::plain(text.trim()).is_some() =>
        {
            exact_number(text, &mut scratch.text)
                .ok_or("SQLite would turn this text into a number; declare the column as TEXT")?
        }
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Native(text) => native(text, affinity, scratch),
        _ => ValueRef::Text(spell(value, &mut scratch.text).as_bytes()),
    })
}

/// The number that reads back as just this text.
fn exact_number(text: &str, scratch: &mut String) -> Option<ValueRef<'static>> {
    match text.parse::<i64>() {
        Ok(number) => (spell(number, scratch) == text).then_some(ValueRef::Integer(number)),
        Err(_) => {
            let number = text.parse::<f64>().ok().filter(|number| !number.is_nan())?;
            (spell(number, scratch) == text || spell(Value::Float(number), scratch) == text)
                .then_some(ValueRef::Real(number))
        }
    }
}

fn native<'a>(text: &'a str, affinity: Affinity, scratch: &'a mut Scratch) -> ValueRef<'a> {
    let bytes_between = |start, end| hex::decode(text.strip_prefix(start)?.strip_suffix(end)?).ok();
    if let Some(bytes) = bytes_between("x'", "'") {
        scratch.bytes = bytes;
        return ValueRef::Blob(&scratch.bytes);
    }
    let is_invalid = |bytes: &Vec<u8>| str::from_utf8(bytes).is_err();
    if let Some(bytes) = bytes_between("CAST(x'", "' AS TEXT)").filter(is_invalid) {
        scratch.bytes = bytes;
        return ValueRef::Text(&scratch.bytes);
    }
    let number = exact_number(text, &mut scratch.text).filter(|_| affinity != Affinity::Text);
    number.unwrap_or(ValueRef::Text(text.as_bytes()))
}
