//! One stored value. It takes the form in which a query would have sent it, and then the same way
//! into the batch as a copy's.

use std::io::Write;
use std::net::Ipv4Addr;

use mysql_async::Value as Wire;
use redoflow_core::data::{Batch, Column, Type, Value};

use super::charsets::{Charset, Loss};
use super::table_map::{Kind, StringKind};
use super::{json, packed};
use crate::binlog::cursor::{big_endian, little_endian, signed};
use crate::binlog::event::inflate;
use crate::binlog::gtid::Uuid;
use crate::decode::Decoder;

/// `None` if it is no value of the type that `input` has now.
#[inline]
pub fn push(
    kind: &Kind,
    stored: &[u8],
    input: &Column,
    decoder: Decoder,
    scratch: &mut Vec<u8>,
    out: &mut Batch,
) -> Option<()> {
    scratch.clear();
    let wire = match kind {
        Kind::Int { is_unsigned: false } => Wire::Int(signed(little_endian(stored), stored.len())),
        Kind::Int { is_unsigned: true } => unsigned(little_endian(stored)),
        Kind::Bits => unsigned(big_endian(stored)),
        Kind::Year => Wire::Int(match i64::from(stored[0]) {
            since_1900 if input.declared == "year(2)" => since_1900 % 100,
            0 => 0,
            since_1900 => 1900 + since_1900,
        }),
        Kind::Float => Wire::Float(f32::from_le_bytes(stored.try_into().ok()?)),
        Kind::Double => Wire::Double(f64::from_le_bytes(stored.try_into().ok()?)),
        Kind::Date => packed::date(stored),
        Kind::Time => packed::time(stored),
        Kind::DateTime => packed::date_time(stored),
        Kind::Timestamp => packed::timestamp(stored)?,
        Kind::String(kind) => return push_string(kind, stored, input, decoder, scratch, out),
        Kind::Decimal { .. } | Kind::Json | Kind::Enum(_) | Kind::Set(_) => {
            spell(kind, stored, scratch)?;
            return decoder.push_bytes(scratch, input.ty, out);
        }
    };
    decoder.push(&wire, input.ty, out)
}

fn unsigned(number: u64) -> Wire {
    number.try_into().map_or(Wire::UInt(number), Wire::Int)
}

fn spell(kind: &Kind, stored: &[u8], text: &mut Vec<u8>) -> Option<()> {
    match kind {
        Kind::Decimal { precision, scale } => {
            packed::write_decimal(stored, *precision, *scale, text)?
        }
        // Zero is the empty text, which stands for a value that was not among the labels.
        Kind::Enum(labels) => {
            if let Some(index) = little_endian(stored).checked_sub(1) {
                text.extend(labels.get(index as usize)?);
            }
        }
        Kind::Set(labels) => {
            let members = little_endian(stored);
            for (_, label) in (0..64)
                .zip(labels)
                .filter(|(bit, _)| members >> bit & 1 == 1)
            {
                if !text.is_empty() {
                    text.push(b',');
                }
                text.extend(label);
            }
        }
        _ => json::print(stored, text)?,
    }
    Some(())
}

fn push_string(
    kind: &StringKind,
    stored: &[u8],
    input: &Column,
    decoder: Decoder,
    scratch: &mut Vec<u8>,
    out: &mut Batch,
) -> Option<()> {
    let inflated;
    let mut stored = match (kind.is_compressed, stored) {
        (false, _) | (true, []) => stored,
        (true, [0, plain @ ..]) => plain,
        (true, _) => {
            inflated = inflate(stored)?;
            &inflated
        }
    };
    if let Charset::Binary = *kind.charset {
        if matches!(input.ty, Type::Uuid | Type::Other) {
            spell_address(stored, kind.padded_to, input.ty, scratch)?;
            return decoder.push_bytes(scratch, input.ty, out);
        } else if stored.len() < kind.padded_to {
            scratch.extend_from_slice(stored);
            scratch.resize(kind.padded_to, 0);
            stored = scratch;
        }
        // A column that is gone may have been one of those, and then only looks like bytes.
        let holds_bytes = matches!(input.ty, Type::Bytes { .. } | Type::Unsupported);
        return holds_bytes.then(|| out.push(Value::Bytes(stored)));
    } else if kind.charset.leaves_alone(stored) {
        return decoder.push_bytes(stored, input.ty, out);
    }
    // See `crate::charset::select_item`.
    let bearable = match &input.encoding {
        Some(encoding) if encoding.keeps_codes => Loss::Nothing,
        _ => Loss::Codes,
    };
    if kind.charset.convert(stored, scratch) > bearable {
        out.push(Value::Bytes(stored));
        return Some(());
    }
    decoder.push_bytes(scratch, input.ty, out)
}

/// MariaDB logs its UUID, INET4 and INET6 as `BINARY(n)`.
fn spell_address(stored: &[u8], length: usize, ty: Type, text: &mut Vec<u8>) -> Option<()> {
    let mut bytes = [0; 16];
    bytes.get_mut(..stored.len())?.copy_from_slice(stored);
    let four = |at: usize| Ipv4Addr::from(big_endian(&bytes[at..at + 4]) as u32);
    match length {
        16 if ty == Type::Uuid => return write!(text, "{}", Uuid(&bytes)).ok(),
        16 => {}
        4 => return write!(text, "{}", four(0)).ok(),
        _ => return None,
    }
    // Unlike the standard library, the server shortens even a single zero.
    let words: [u64; 8] = std::array::from_fn(|index| big_endian(&bytes[2 * index..][..2]));
    let zeros_at = |start: usize| words[start..].iter().take_while(|it| **it == 0).count();
    let gap = (0..8).rev().max_by_key(|start| zeros_at(*start))?;
    let write_words = |words: &[u64], text: &mut Vec<u8>| {
        let mut words = words.iter().enumerate();
        words.try_for_each(|(index, word)| write!(text, "{}{word:x}", &":"[..index.min(1)]))
    };
    let outcome = match (gap, zeros_at(gap)) {
        (_, 0) => write_words(&words, text),
        (0, 6) => write!(text, "::{}", four(12)),
        (0, 5) if words[5] == 0xffff => write!(text, "::ffff:{}", four(12)),
        (_, zeros) => write_words(&words[..gap], text)
            .and_then(|()| write!(text, "::"))
            .and_then(|()| write_words(&words[gap + zeros..], text)),
    };
    outcome.ok()
}
