//! The pieces of JSON text.

use std::fmt::Display;
use std::io::Write;

use base64::Engine;
use serde::Serialize;

const INFALLIBLE: &str = "a vector takes any bytes";

pub fn value(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect(INFALLIBLE);
}

pub fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// For text that needs no escapes.
pub fn verbatim(text: impl Display, out: &mut Vec<u8>) {
    write!(out, "{text}").expect(INFALLIBLE);
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    base64::prelude::BASE64_STANDARD
        .encode_slice(bytes, &mut out[start..])
        .expect("there is room for four characters for each three bytes");
    out.push(b'"');
}

/// `"name":`
pub fn label(name: &str) -> Vec<u8> {
    let mut label = Vec::new();
    value(name, &mut label);
    label.push(b':');
    label
}

/// An object, each of whose members `write` adds with its label.
pub fn object<T, E>(
    members: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    out.push(b'{');
    for (place, member) in members.into_iter().enumerate() {
        if place > 0 {
            out.push(b',');
        }
        write(member, out)?;
    }
    out.push(b'}');
    Ok(())
}
