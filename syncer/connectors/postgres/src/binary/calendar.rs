//! Dates as days, and timestamps as microseconds, since the year 2000 began.
//!
//! PostgreSQL's years go on past 9999, where ours end. Those travel as text, and since the calendar
//! repeats every 400 years they are worked out in the cycle that began in 2000.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::tz::Offset;
use redoflow_core::data::Value;
use redoflow_core::data::text::parse_server_timestamp;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH: DateTime = date(2000, 1, 1).at(0, 0, 0, 0);
pub const EPOCH_IN_UNIX_SECONDS: i64 = 946_684_800;

/// The day, or if it is too late for a [`Date`], its spelling in `text`.
#[inline]
fn day(days: i64, text: &mut String) -> Option<Date> {
    let second = EPOCH_IN_UNIX_SECONDS + days.rem_euclid(DAYS_PER_CYCLE) * 86_400;
    let twin = Offset::UTC
        .to_datetime(Timestamp::from_second(second).ok()?)
        .date();
    match i64::from(twin.year()) + days.div_euclid(DAYS_PER_CYCLE) * 400 {
        year if year == i64::from(twin.year()) => Some(twin),
        year @ ..=9999 => Date::new(year.try_into().ok()?, twin.month(), twin.day()).ok(),
        year => write!(text, "{year}-{:02}-{:02}", twin.month(), twin.day())
            .ok()
            .and(None),
    }
}

#[inline]
pub fn time_of_day(micros: i64) -> Option<Time> {
    let seconds = (micros / 1_000_000) as i32;
    let nanos = (micros % 1_000_000) as i32 * 1000;
    Time::new(
        (seconds / 3600) as i8,
        (seconds / 60 % 60) as i8,
        (seconds % 60) as i8,
        nanos,
    )
    .ok()
}

#[inline]
pub fn decode_date(days: i32, text: &mut String) -> Option<Value<'_>> {
    match days {
        i32::MAX => Some(Value::Native("infinity")),
        i32::MIN => Some(Value::Native("-infinity")),
        _ => day(days.into(), text)
            .map(Value::Date)
            .or((!text.is_empty()).then_some(Value::Native(text))),
    }
}

/// `zone` ends the spelling of a time that is too late for a [`DateTime`].
#[inline]
pub fn decode_timestamp<'a>(micros: i64, zone: &str, text: &'a mut String) -> Option<Value<'a>> {
    let time = time_of_day(micros.rem_euclid(MICROS_PER_DAY))?;
    Some(match micros {
        i64::MAX => Value::Native("infinity"),
        i64::MIN => Value::Native("-infinity"),
        _ => match day(micros.div_euclid(MICROS_PER_DAY), text) {
            Some(day) => Value::Timestamp(day.to_datetime(time)),
            None => write!(text, " {time}{zone}")
                .map(|()| Value::Native(text))
                .ok()?,
        },
    })
}

#[inline]
fn micros_since_epoch(at: DateTime) -> i64 {
    let seconds =
        i64::from(at.hour()) * 3600 + i64::from(at.minute()) * 60 + i64::from(at.second());
    (at.date().duration_since(EPOCH.date()).as_secs() + seconds) * 1_000_000
        + i64::from(at.subsec_nanosecond() / 1000)
}

/// The microseconds of a spelling past the year 9999.
fn late_micros(text: &str) -> Option<i128> {
    let (year, rest) = text.split_once('-')?;
    let year = year.parse::<u32>().ok().filter(|&year| year > 9999)?;
    micros_in_year(year.into(), rest)
}

/// The microseconds of `MM-DD[ HH:MM:SS[.fraction]]` in any astronomical year.
pub fn micros_in_year(year: i64, rest: &str) -> Option<i128> {
    let since = year - 2000;
    let twin = parse_server_timestamp(&format!("{}-{rest}", 2000 + since.rem_euclid(400)))?;
    let cycles = i128::from(since.div_euclid(400));
    Some(
        i128::from(micros_since_epoch(twin)) + cycles * i128::from(DAYS_PER_CYCLE * MICROS_PER_DAY),
    )
}

#[inline]
pub fn encode_date(value: Value<'_>) -> Option<i32> {
    match value {
        Value::Date(day) => Some((day.duration_since(EPOCH.date()).as_secs() / 86_400) as i32),
        Value::Native("infinity") => Some(i32::MAX),
        Value::Native("-infinity") => Some(i32::MIN),
        Value::Native(text) => {
            let micros = late_micros(text)?;
            let day = i128::from(MICROS_PER_DAY);
            (micros / day).try_into().ok().filter(|_| micros % day == 0)
        }
        _ => None,
    }
}

#[inline]
pub fn encode_timestamp(value: Value<'_>, zoned: bool) -> Option<i64> {
    match value {
        Value::Timestamp(at) => Some(micros_since_epoch(at)),
        Value::TimestampTz(at, offset) => {
            Some(micros_since_epoch(at) - i64::from(offset.seconds()) * 1_000_000)
        }
        Value::Native("infinity") => Some(i64::MAX),
        Value::Native("-infinity") => Some(i64::MIN),
        Value::Native(text) => late_micros(if zoned {
            text.strip_suffix("+00")?
        } else {
            text
        })?
        .try_into()
        .ok(),
        _ => None,
    }
}
