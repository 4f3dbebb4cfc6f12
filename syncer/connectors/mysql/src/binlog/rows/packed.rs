//! The forms in which the server stores decimals and times, in rows and in JSON.

use jiff::Timestamp;
use jiff::tz::Offset;
use mysql_async::Value as Wire;

use crate::binlog::cursor::{Cursor, big_endian, little_endian};

/// A decimal is stored in groups of nine digits, counted from its point.
const GROUP_DIGITS: usize = 9;
const GROUP_BYTES: [usize; GROUP_DIGITS + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub fn decimal_bytes(precision: u8, scale: u8) -> Option<usize> {
    let bytes = |digits: u8| {
        let digits = usize::from(digits);
        digits / GROUP_DIGITS * 4 + GROUP_BYTES[digits % GROUP_DIGITS]
    };
    Some(bytes(precision.checked_sub(scale)?) + bytes(scale))
}

/// Appends its digits, with all those of its scale.
pub fn write_decimal(stored: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    // The first bit is set unless the number is negative, and then all others are inverted.
    let is_negative = stored.first()? & 0x80 == 0;
    let mut plain = [0; 40];
    let plain = plain.get_mut(..stored.len())?;
    for (plain, stored) in plain.iter_mut().zip(stored) {
        *plain = if is_negative { !stored } else { *stored };
    }
    plain[0] ^= 0x80;
    let mut groups = Cursor(plain);
    let mut write = |digits: usize, out: &mut Vec<u8>| {
        let mut number = big_endian(groups.take(GROUP_BYTES[digits])?) as u32;
        let start = out.len();
        out.resize(start + digits, 0);
        for digit in out[start..].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        Some(())
    };
    let (whole, scale) = (
        usize::from(precision.checked_sub(scale)?),
        usize::from(scale),
    );
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    out.push(b'0');
    write(whole % GROUP_DIGITS, out)?;
    (0..whole / GROUP_DIGITS).try_for_each(|_| write(GROUP_DIGITS, out))?;
    let leading = out[start..out.len() - 1].iter();
    let zeros = leading.take_while(|digit| **digit == b'0').count();
    out.drain(start..start + zeros);
    out.extend((scale > 0).then_some(b'.'));
    (0..scale / GROUP_DIGITS).try_for_each(|_| write(GROUP_DIGITS, out))?;
    write(scale % GROUP_DIGITS, out)
}

/// A time whose fields are packed into `whole`.
pub struct Packed {
    pub is_negative: bool,
    whole: u64,
    pub micros: u32,
}

impl Packed {
    /// In a row it is one number, with `whole_bytes` before its fraction and an inverted sign bit.
    pub fn of_row(stored: &[u8], whole_bytes: usize) -> Packed {
        let number = big_endian(stored).wrapping_sub(1 << (8 * stored.len() - 1)) as i64;
        let fraction_bytes = stored.len() - whole_bytes;
        let mut packed = Packed::split(number, 8 * fraction_bytes);
        packed.micros *= micros_per_unit(fraction_bytes);
        packed
    }

    pub fn of_json(number: i64) -> Packed {
        Packed::split(number, 24)
    }

    fn split(number: i64, fraction_bits: usize) -> Packed {
        let size = number.unsigned_abs();
        Packed {
            is_negative: number < 0,
            whole: size >> fraction_bits,
            micros: (size & ((1 << fraction_bits) - 1)) as u32,
        }
    }

    /// The year, month and day.
    pub fn date(&self) -> (u16, u8, u8) {
        let months = self.whole >> 22;
        let day = self.whole >> 17 & 31;
        ((months / 13) as u16, (months % 13) as u8, day as u8)
    }

    /// The hour, minute and second. Without a date, the hours may pass a day.
    pub fn clock(&self, has_date: bool) -> (u32, u8, u8) {
        let hours = self.whole >> 12 & if has_date { 31 } else { 1023 };
        let [minute, second] = [self.whole >> 6, self.whole].map(|field| (field & 63) as u8);
        (hours as u32, minute, second)
    }
}

/// Each byte of a fraction holds two digits.
fn micros_per_unit(fraction_bytes: usize) -> u32 {
    100u32.pow(3 - fraction_bytes as u32)
}

pub fn date(stored: &[u8]) -> Wire {
    let number = little_endian(stored);
    let (year, month, day) = (number >> 9, number >> 5 & 15, number & 31);
    Wire::Date(year as u16, month as u8, day as u8, 0, 0, 0, 0)
}

pub fn time(stored: &[u8]) -> Wire {
    let packed = Packed::of_row(stored, 3);
    let (hours, minute, second) = packed.clock(false);
    let (days, hour) = (hours / 24, (hours % 24) as u8);
    Wire::Time(
        packed.is_negative,
        days,
        hour,
        minute,
        second,
        packed.micros,
    )
}

pub fn date_time(stored: &[u8]) -> Wire {
    let packed = Packed::of_row(stored, 5);
    let ((year, month, day), (hour, minute, second)) = (packed.date(), packed.clock(true));
    Wire::Date(year, month, day, hour as u8, minute, second, packed.micros)
}

/// In UTC. Zero is the zero date.
pub fn timestamp(stored: &[u8]) -> Option<Wire> {
    let (seconds, fraction) = stored.split_at_checked(4)?;
    let micros = big_endian(fraction) as u32 * micros_per_unit(fraction.len());
    let seconds = big_endian(seconds) as i64;
    if (seconds, micros) == (0, 0) {
        return Some(Wire::Date(0, 0, 0, 0, 0, 0, 0));
    }
    let at = Offset::UTC.to_datetime(Timestamp::from_second(seconds).ok()?);
    let [month, day, hour, minute, second] =
        [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|field| field as u8);
    let year = at.year() as u16;
    Some(Wire::Date(year, month, day, hour, minute, second, micros))
}
