//! Keeps control characters away from terminals. Every answer, log line and progress bar passes
//! through here.
//!
//! They are spelt as in JSON, `\u001b`, so a JSON document keeps its meaning.

use std::fmt::Write as _;
use std::io::{self, Write};

/// For a text with a layout, which keeps its line breaks and tabs.
pub fn text(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// For what must stay on one line.
pub fn line(text: &str) -> String {
    escape(text, &[])
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !kept.contains(&character) {
            _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// For a log: passes on the [`text`] of each write, which must not end inside a character.
pub struct Printable<W>(pub W);

impl<W: Write> Write for Printable<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let entry = crate::names::without_digests(String::from_utf8_lossy(bytes).into_owned());
        self.0.write_all(text(&entry).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
