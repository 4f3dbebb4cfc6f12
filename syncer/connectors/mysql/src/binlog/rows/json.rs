//! Prints MySQL's binary JSON, to the letter, as the server does.

use std::io::Write;

use base64::Engine;

use super::packed::{self, Packed};
use crate::binlog::cursor::{Cursor, little_endian, signed};

/// The server allows 100.
const DEEPEST: usize = 150;

const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;

pub fn print(stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match stored.split_first() {
        Some((kind, value)) => print_value(*kind, value, 0, out),
        // What a NOT NULL column has when nothing was put into it.
        None => write!(out, "null").ok(),
    }
}

fn print_value(kind: u8, value: &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let mut value = Cursor(value);
    match kind {
        0..=3 if depth < DEEPEST => print_container(kind, value.0, depth, out),
        LITERAL => {
            let word = ["null", "true", "false"].get(usize::from(value.byte()?))?;
            out.write_all(word.as_bytes()).ok()
        }
        INT16..=10 => {
            let bytes = 2 << ((kind - INT16) / 2);
            let number = value.number(bytes)?;
            let mut digits = itoa::Buffer::new();
            let digits = match kind % 2 {
                1 => digits.format(signed(number, bytes)),
                _ => digits.format(number),
            };
            out.write_all(digits.as_bytes()).ok()
        }
        11 => print_double(f64::from_bits(value.number(8)?), out),
        12 => print_string(sized(&mut value)?, out),
        15 => print_opaque(value.byte()?, sized(&mut value)?, out),
        _ => None,
    }
}

/// It has a count, a size, a table of names if it is an object, and a table of values.
fn print_container(kind: u8, whole: &[u8], depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let is_object = kind < 2;
    let width = if kind % 2 == 1 { 4 } else { 2 };
    let mut values = Cursor(whole);
    let count = values.number(width)? as usize;
    let _size = values.number(width)?;
    let mut names = Cursor(values.take(if is_object { count * (width + 2) } else { 0 })?);
    out.push(if is_object { b'{' } else { b'[' });
    for index in 0..count {
        if index > 0 {
            out.extend(b", ");
        }
        if is_object {
            let (start, length) = (names.number(width)? as usize, names.number(2)? as usize);
            print_string(whole.get(start..start + length)?, out)?;
            out.extend(b": ");
        }
        let (kind, entry) = (values.byte()?, values.take(width)?);
        let value = match kind {
            LITERAL | INT16 | UINT16 => entry,
            INT32 | UINT32 if width == 4 => entry,
            _ => whole.get(little_endian(entry) as usize..)?,
        };
        print_value(kind, value, depth + 1, out)?;
    }
    out.push(if is_object { b'}' } else { b']' });
    Some(())
}

/// Its length has seven bits in each byte.
fn sized<'a>(value: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = value.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value.take(length);
        }
    }
    None
}

fn print_double(number: f64, out: &mut Vec<u8>) -> Option<()> {
    let is_whole = number.fract() == 0.0;
    match number.abs() {
        size if size != 0.0 && size < 1e-15 || is_whole && size >= 1e15 => {
            write!(out, "{number:e}")
        }
        _ if is_whole => write!(out, "{number}.0"),
        _ => write!(out, "{number}"),
    }
    .ok()
}

fn print_string(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', byte]),
            8 => out.extend(b"\\b"),
            12 => out.extend(b"\\f"),
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            ..0x20 => write!(out, "\\u{byte:04x}").ok()?,
            _ => out.push(byte),
        }
    }
    out.push(b'"');
    Some(())
}

/// A value of one of the server's column types.
fn print_opaque(code: u8, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    const TIMESTAMP: u8 = 7;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    const DATETIME: u8 = 12;
    const DECIMAL: u8 = 246;
    const VAR_STRING: u8 = 253;
    /// They fill a line of 76 characters.
    const BYTES_IN_A_LINE: usize = 57;
    match (code, value) {
        (DECIMAL, [precision, scale, digits @ ..]) => {
            return packed::write_decimal(digits, *precision, *scale, out);
        }
        (VAR_STRING, _) => return print_string(value, out),
        _ => out.push(b'"'),
    }
    if matches!(code, TIMESTAMP | DATE | TIME | DATETIME) {
        let packed = Packed::of_json(Cursor(value).number(8)? as i64);
        let (year, month, day) = packed.date();
        let (hour, minute, second) = packed.clock(code != TIME);
        if code != TIME {
            write!(out, "{year:04}-{month:02}-{day:02}").ok()?;
            out.extend((code != DATE).then_some(b' '));
        }
        if code != DATE {
            out.extend(packed.is_negative.then_some(b'-'));
            write!(
                out,
                "{hour:02}:{minute:02}:{second:02}.{:06}",
                packed.micros
            )
            .ok()?;
        }
    } else {
        write!(out, "base64:type{code}:").ok()?;
        for (index, line) in value.chunks(BYTES_IN_A_LINE).enumerate() {
            out.extend((index > 0).then_some(b'\n'));
            out.extend(base64::prelude::BASE64_STANDARD.encode(line).as_bytes());
        }
    }
    out.push(b'"');
    Some(())
}
