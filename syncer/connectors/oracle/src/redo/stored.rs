//! Reads values as Oracle stores them, which is how redo gives them once DDL has changed their
//! table.

use std::fmt::Write as _;

use jiff::SignedDuration;
use jiff::tz::Offset;
use redoflow_core::data::{Batch, Interval, Type, Value};
use redoflow_core::log::Storage;

use super::Charset;
use super::values::push_number;
use crate::moment::Moment;

/// What stored bytes mean in one database.
#[derive(Clone, Copy, Debug)]
pub struct Encodings {
    pub text: Charset,
    pub national: Charset,
    /// `DBTIMEZONE`, unless that is a region.
    pub local_offset: Option<Offset>,
}

impl Encodings {
    /// `None`, with nothing pushed, unless the value is certain.
    pub fn push(&self, bytes: &[u8], storage: Storage, ty: Type, out: &mut Batch) -> Option<()> {
        let wide = |at: usize| {
            Some(i64::from(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?)) - (1 << 31))
        };
        let narrow = |at: usize| Some(i64::from(*bytes.get(at)?) - 60);
        match storage {
            Storage::Number => push_number(&number(bytes)?, out)?,
            Storage::Float => out.push(Value::Float(f32::from_be_bytes(float_bits(bytes)?).into())),
            Storage::Double => out.push(Value::Float(f64::from_be_bytes(float_bits(bytes)?))),
            Storage::Text => out.push(Value::Text(&self.text.decode(bytes)?)),
            Storage::NationalText => out.push(Value::Text(&self.national.decode(bytes)?)),
            Storage::Raw => out.push(Value::Bytes(bytes)),
            Storage::Moment => moment(bytes)?.push(ty, out),
            Storage::LocalMoment => out.push(shifted(bytes, self.local_offset?, Offset::UTC)?),
            Storage::ZonedMoment => {
                // With the top bit set it is a region, by a number that only the server knows.
                let hours = i64::from(*bytes.get(11).filter(|hours| **hours < 0x80)?) - 20;
                let offset = Offset::from_seconds((hours * 3600 + narrow(12)? * 60) as i32).ok()?;
                out.push(shifted(bytes, Offset::UTC, offset)?);
            }
            Storage::Months => out.push(Value::Interval(Interval {
                months: wide(0)? * 12 + narrow(4)?,
                ..Interval::default()
            })),
            Storage::DayTime => {
                let nanos =
                    (narrow(4)? * 3600 + narrow(5)? * 60 + narrow(6)?) * 1_000_000_000 + wide(7)?;
                out.push(Value::Interval(Interval {
                    months: 0,
                    days: wide(0)?,
                    nanos: nanos.into(),
                }));
            }
            Storage::Lob | Storage::Other => return None,
            // Oracle's layouts have none of these.
            Storage::Boolean
            | Storage::Date
            | Storage::Time
            | Storage::Interval
            | Storage::Json => return None,
        }
        Some(())
    }
}

/// An exponent of 100 and then digits of 100, all mirrored in a negative number.
fn number(bytes: &[u8]) -> Option<String> {
    let (&head, digits) = bytes.split_first()?;
    let negative = head < 0x80;
    let digits = if negative {
        digits.strip_suffix(&[102]).unwrap_or(digits)
    } else {
        digits
    };
    let exponent = if negative {
        62 - i32::from(head)
    } else {
        i32::from(head) - 193
    };
    if digits.is_empty() {
        return (head == 0x80).then(|| "0".into());
    }
    let mut text = String::from(if negative { "-0." } else { "0." });
    for &byte in digits {
        let digit = if negative {
            101_u8.checked_sub(byte)
        } else {
            byte.checked_sub(1)
        };
        _ = write!(text, "{:02}", digit.filter(|digit| *digit < 100)?);
    }
    let plain = redoflow_core::data::decimal::plain(&format!("{text}e{}", 2 * (exponent + 1)))?
        .into_owned();
    Some(redoflow_core::data::decimal::trimmed(&plain).to_owned())
}

fn float_bits<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut bits: [u8; N] = bytes.try_into().ok()?;
    if bits[0] < 0x80 {
        return Some(bits.map(|byte| !byte));
    }
    bits[0] ^= 0x80;
    Some(bits)
}

fn moment(bytes: &[u8]) -> Option<Moment> {
    let (&[century, year, month, day, hour, minute, second], rest) = bytes.split_first_chunk()?;
    let [hour, minute, second] = [hour, minute, second].map(|field| field.checked_sub(1));
    let year = (i16::from(century) - 100) * 100 + i16::from(year) - 100;
    let nanos = rest
        .first_chunk()
        .map_or(0, |nanos| u32::from_be_bytes(*nanos));
    Some(Moment {
        year,
        month,
        day,
        hour: hour?,
        minute: minute?,
        second: second?,
        nanos,
        offset: None,
    })
}

/// The instant that is stored as the wall clock at `from`, as the wall clock at `to`.
fn shifted(bytes: &[u8], from: Offset, to: Offset) -> Option<Value<'static>> {
    let shift = SignedDuration::from_secs((to.seconds() - from.seconds()).into());
    Some(Value::TimestampTz(
        moment(bytes)?.gregorian()?.checked_add(shift).ok()?,
        to,
    ))
}
