//! Converts a column's bytes just as the server does for a copy.
//!
//! No library has the same tables as the server, so it is asked for each code of a character set,
//! once, when the log first has a column in that set.

use std::collections::HashMap;
use std::sync::Arc;

use redoflow_core::Result;

use crate::binlog::cursor::{big_endian, little_endian};
use crate::session::Session;
use crate::{Flavor, charset};

pub enum Charset {
    Binary,
    Utf8,
    /// UCS-2, UTF-16 and UTF-32.
    Units {
        bytes: usize,
        is_little_endian: bool,
        has_pairs: bool,
    },
    Table(Box<CodeTable>),
}

pub struct CodeTable {
    single: [Option<Meaning>; 256],
    longer: HashMap<u32, Meaning>,
    /// The first 128 codes are ASCII, in both directions.
    has_ascii: bool,
    is_gb18030: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Meaning {
    character: char,
    converts_back: bool,
}

/// What a conversion has lost.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Loss {
    Nothing,
    /// Which of two codes for one character it was.
    Codes,
    Characters,
}

impl Charset {
    /// Whether the bytes need no conversion.
    #[inline]
    pub fn leaves_alone(&self, bytes: &[u8]) -> bool {
        match self {
            Charset::Binary | Charset::Utf8 => true,
            Charset::Units { .. } => false,
            Charset::Table(table) => table.has_ascii && bytes.is_ascii(),
        }
    }

    /// Appends the server's UTF-8, which may hold halves of surrogate pairs.
    pub fn convert(&self, bytes: &[u8], out: &mut Vec<u8>) -> Loss {
        match *self {
            Charset::Binary | Charset::Utf8 => out.extend_from_slice(bytes),
            Charset::Units {
                bytes: width,
                is_little_endian,
                has_pairs,
            } => {
                let read = [big_endian, little_endian][usize::from(is_little_endian)];
                let mut units = bytes.chunks(width).map(|unit| read(unit) as u32);
                while let Some(mut point) = units.next() {
                    if has_pairs && (0xd800..0xdc00).contains(&point) {
                        let low = units.next().unwrap_or_default();
                        point = 0x10000 + ((point & 0x3ff) << 10 | low & 0x3ff);
                    }
                    push_point(point, out);
                }
            }
            Charset::Table(ref table) => return table.convert(bytes, out),
        }
        Loss::Nothing
    }

    pub fn as_the_server_converts(&self, bytes: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        self.convert(bytes, &mut text);
        text
    }
}

fn push_point(point: u32, out: &mut Vec<u8>) {
    match char::from_u32(point) {
        Some(character) => out.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        None => {
            let [high, middle, low] = [12, 6, 0].map(|shift| (point >> shift & 0x3f) as u8);
            out.extend([0xe0 | high, 0x80 | middle, 0x80 | low]);
        }
    }
}

impl CodeTable {
    fn convert(&self, mut bytes: &[u8], out: &mut Vec<u8>) -> Loss {
        const UNKNOWN: Meaning = Meaning {
            character: '?',
            converts_back: false,
        };
        let mut loss = Loss::Nothing;
        while !bytes.is_empty() {
            let mut lengths = 1..=bytes.len().min(4);
            let found = lengths.find_map(|length| Some((self.meaning(&bytes[..length])?, length)));
            let (meaning, length) = found.unwrap_or((UNKNOWN, 1));
            match meaning {
                _ if meaning.converts_back => {}
                _ if matches!(meaning.character, '?' | '\u{fffd}') => loss = Loss::Characters,
                _ if loss == Loss::Nothing => loss = Loss::Codes,
                _ => {}
            }
            push_point(meaning.character.into(), out);
            bytes = &bytes[length..];
        }
        loss
    }

    fn meaning(&self, code: &[u8]) -> Option<Meaning> {
        match *code {
            [only] => self.single[usize::from(only)],
            // A million codes that count through the planes above the first.
            [
                a @ 0x90..=0xfe,
                b @ 0x30..=0x39,
                c @ 0x81..=0xfe,
                d @ 0x30..=0x39,
            ] if self.is_gb18030 => {
                let [a, b, c, d] = [a - 0x90, b - 0x30, c - 0x81, d - 0x30].map(u32::from);
                Some(Meaning {
                    character: char::from_u32(0x10000 + ((a * 10 + b) * 126 + c) * 10 + d)?,
                    converts_back: true,
                })
            }
            _ => self.longer.get(&(big_endian(code) as u32)).copied(),
        }
    }

    async fn read(name: &str, session: &mut Session) -> Result<CodeTable> {
        let mut table = CodeTable {
            single: [None; 256],
            longer: HashMap::new(),
            has_ascii: false,
            is_gb18030: name == "gb18030",
        };
        for shape in shapes(name) {
            let rows = session.client.texts(&code_query(name, shape)).await?;
            for [code, unicode, back] in rows {
                let point = u32::from_str_radix(&unicode, 16).ok();
                let number = u32::from_str_radix(&code, 16).ok();
                let (Some(character), Some(number)) = (point.and_then(char::from_u32), number)
                else {
                    continue;
                };
                let meaning = Meaning {
                    character,
                    converts_back: back == code,
                };
                match table.single.get_mut(number as usize) {
                    Some(single) => *single = Some(meaning),
                    None => _ = table.longer.insert(number, meaning),
                }
            }
        }
        table.has_ascii = (0..128u8).all(|code| {
            let meaning = table.single[usize::from(code)];
            meaning.is_some_and(|it| it.converts_back && it.character == char::from(code))
        });
        Ok(table)
    }
}

/// The first and last value of each byte of a code.
type Shape = &'static [(u8, u8)];

fn shapes(name: &str) -> &'static [Shape] {
    const ONE: Shape = &[(0, 0xff)];
    const TWO: Shape = &[(0x81, 0xfe), (0x40, 0xfe)];
    const THREE: Shape = &[(0x8f, 0x8f), (0xa1, 0xfe), (0xa1, 0xfe)];
    const FOUR: Shape = &[(0x81, 0x84), (0x30, 0x39), (0x81, 0xfe), (0x30, 0x39)];
    match charset::width(name) {
        1 => &[ONE],
        2 => &[ONE, TWO],
        3 => &[ONE, TWO, THREE],
        _ => &[ONE, TWO, FOUR],
    }
}

/// Yields each code that is one character, its code point, and the code that this converts back to.
fn code_query(name: &str, shape: Shape) -> String {
    let table = |(index, (first, last)): (usize, &(u8, u8))| {
        let rows = (*first..=*last).map(|byte| format!("SELECT X'{byte:02x}' b"));
        format!("({}) t{index}", Vec::from_iter(rows).join(" UNION ALL "))
    };
    let tables = Vec::from_iter(shape.iter().enumerate().map(table)).join(", ");
    let bytes = Vec::from_iter((0..shape.len()).map(|index| format!("t{index}.b"))).join(", ");
    let code = format!("CONCAT({bytes})");
    let text = format!("CONVERT({code} USING {name})");
    let unicode = format!("CONVERT({text} USING utf32)");
    format!(
        "SELECT HEX({code}), HEX({unicode}), HEX(CONVERT({unicode} USING {name})) FROM {tables} \
         WHERE CHAR_LENGTH({text}) = 1 AND HEX({text}) = HEX({code})"
    )
}

#[derive(Default)]
pub struct Charsets {
    /// By the id of a collation.
    names: HashMap<u64, String>,
    by_name: HashMap<String, Arc<Charset>>,
}

impl Charsets {
    /// `None` if the server has no such collation.
    pub async fn of_collation(
        &mut self,
        id: u64,
        session: &mut Session,
    ) -> Result<Option<Arc<Charset>>> {
        if self.names.is_empty() {
            // MariaDB's newer collations serve several sets, and have an id for each.
            let view = match session.flavor {
                Flavor::MySql => "collations",
                Flavor::MariaDb => "collation_character_set_applicability",
            };
            let sql = format!("SELECT id, character_set_name FROM information_schema.{view}");
            let rows = session.client.texts(&sql).await?.into_iter();
            self.names =
                HashMap::from_iter(rows.filter_map(|[id, name]| Some((id.parse().ok()?, name))));
        }
        let Some(name) = self.names.get(&id) else {
            return Ok(None);
        };
        if !self.by_name.contains_key(name) {
            let charset = match name.as_str() {
                "binary" => Charset::Binary,
                "utf8" | "utf8mb3" | "utf8mb4" => Charset::Utf8,
                "ucs2" | "utf16" | "utf16le" | "utf32" => Charset::Units {
                    bytes: if name == "utf32" { 4 } else { 2 },
                    is_little_endian: name == "utf16le",
                    has_pairs: name.starts_with("utf16"),
                },
                _ => Charset::Table(Box::new(CodeTable::read(name, session).await?)),
            };
            self.by_name.insert(name.clone(), Arc::new(charset));
        }
        Ok(self.by_name.get(name).cloned())
    }
}
