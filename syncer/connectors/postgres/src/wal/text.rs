//! Values as the server prints them under our [`crate::setup`], read into what a copy gives.

use std::borrow::Cow;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use redoflow_core::data::text::{parse_elapsed, parse_server_timestamp};
use redoflow_core::data::{Batch, Interval, Type, Value, decimal};

use crate::binary::{MICROS_PER_DAY, decode_date, decode_timestamp, micros_in_year};

/// `None` if it is no value of that type.
#[inline]
pub fn push(bytes: &[u8], ty: Type, out: &mut Batch) -> Option<()> {
    let Ok(text) = str::from_utf8(bytes) else {
        // See `crate::encoding`.
        let holds_text = matches!(ty, Type::Text { .. } | Type::Json | Type::Other);
        return holds_text.then(|| out.push(Value::Bytes(bytes)));
    };
    match ty {
        Type::Text { .. } | Type::Json | Type::Uuid | Type::Other => out.push(Value::Text(text)),
        Type::Int { .. } => out.push(Value::Int(text.parse().ok()?)),
        Type::Bool if matches!(text, "t" | "f") => out.push(Value::Bool(text == "t")),
        Type::Float32 => out.push(Value::Float(text.parse::<f32>().ok()?.into())),
        Type::Float64 => out.push(Value::Float(text.parse().ok()?)),
        Type::Bytes { .. } => out.push(Value::Bytes(&hex::decode(text.strip_prefix("\\x")?).ok()?)),
        Type::Decimal { .. } | Type::Number { .. } => match text {
            "NaN" | "Infinity" | "-Infinity" => out.push(Value::Native(text)),
            _ => out.push(Value::Decimal(
                &decimal::plain(text).or_else(|| money(text, ty))?,
            )),
        },
        Type::Time { .. } if text == "24:00:00" => out.push(Value::Native(text)),
        Type::Time { .. } => out.push(Value::Time(text.parse().ok()?)),
        _ if text.ends_with("infinity") => out.push(Value::Native(text)),
        Type::Interval { .. } => out.push(Value::Interval(interval(text)?)),
        Type::Date | Type::Timestamp { .. } | Type::TimestampTz { .. } => {
            out.push(point_in_time(text, ty, &mut String::new())?);
        }
        Type::Bool | Type::Unsupported => return None,
    }
    Some(())
}

/// Every locale prints all the digits, and a sign or parentheses for a negative amount.
fn money(text: &str, ty: Type) -> Option<Cow<'static, str>> {
    let Type::Decimal {
        precision: 19,
        scale,
    } = ty
    else {
        return None;
    };
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    let (whole, fraction) = digits.split_at_checked(digits.len().checked_sub(scale as usize)?)?;
    let amount = format!("{sign}{whole}.{fraction}");
    Some(
        decimal::plain(amount.trim_end_matches('.'))?
            .into_owned()
            .into(),
    )
}

/// `spelling` holds a value that is too late for ours.
#[inline]
fn point_in_time<'a>(text: &str, ty: Type, spelling: &'a mut String) -> Option<Value<'a>> {
    let before_christ = text.strip_suffix(" BC");
    let mut text = before_christ.unwrap_or(text);
    let mut offset_seconds = 0;
    if let Type::TimestampTz { .. } = ty {
        let sign = text
            .rfind(['+', '-'])
            .filter(|sign| text[..*sign].contains(':'))?;
        offset_seconds = offset(&text[sign..])?;
        text = &text[..sign];
    }
    let (year, _) = text.split_once('-')?;
    let is_usual = year.len() == 4 && before_christ.is_none() && offset_seconds == 0;
    if is_usual {
        return usual(parse_server_timestamp(text)?, ty);
    }
    let count: i64 = year.parse().ok()?;
    let astronomical = if before_christ.is_some() {
        1 - count
    } else {
        count
    };
    let micros =
        micros_in_year(astronomical, &text[year.len() + 1..])? - offset_seconds * 1_000_000;
    match ty {
        Type::Date => decode_date(
            (micros / i128::from(MICROS_PER_DAY)).try_into().ok()?,
            spelling,
        ),
        Type::Timestamp { .. } => decode_timestamp(micros.try_into().ok()?, "", spelling),
        _ => match decode_timestamp(micros.try_into().ok()?, "+00", spelling)? {
            Value::Timestamp(utc) => usual(utc, ty),
            late => Some(late),
        },
    }
}

fn usual(at: DateTime, ty: Type) -> Option<Value<'static>> {
    Some(match ty {
        Type::Date => Value::Date(at.date()),
        Type::Timestamp { .. } => Value::Timestamp(at),
        _ => Value::TimestampTz(at, Offset::UTC),
    })
}

/// The seconds of `+05`, `-03:30` or `+05:53:28`.
fn offset(text: &str) -> Option<i128> {
    let (sign, parts) = text.split_at(1);
    let mut seconds = 0;
    for (part, unit) in parts.split(':').zip([3600, 60, 1]) {
        seconds += i128::from(part.parse::<u8>().ok()?) * unit;
    }
    Some(if sign == "-" { -seconds } else { seconds })
}

/// As in `1 year 2 mons -3 days +04:05:06.7`.
fn interval(text: &str) -> Option<Interval> {
    let mut interval = Interval::default();
    let mut words = text.split(' ');
    while let Some(word) = words.next() {
        if word.contains(':') {
            interval.nanos = parse_elapsed(word.trim_start_matches('+'))?;
            continue;
        }
        let count: i64 = word.parse().ok()?;
        match words.next()?.trim_end_matches('s') {
            "year" => interval.months += 12 * count,
            "mon" => interval.months += count,
            "day" => interval.days = count,
            _ => return None,
        }
    }
    Some(interval)
}
