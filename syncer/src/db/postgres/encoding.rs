//! Text in a database whose encoding lets it hold bytes that are no Unicode character.
//!
//! The server would fail the whole read at the first such value, so the text travels as `bytea`.

use crate::data::Encoding;

/// It takes any bytes, and counts lengths in them.
pub const UNCHECKED: &str = "SQL_ASCII";

/// The bytes to which each single-byte encoding gives no character, as the inside of a regular expression's brackets.
const GAPS: [(&str, &str); 13] = [
    ("WIN874", r"\x81-\x84\x86-\x90\x98-\x9f\xdb-\xde\xfc-\xff"),
    ("WIN1250", r"\x81\x83\x88\x90\x98"),
    ("WIN1251", r"\x98"),
    ("WIN1252", r"\x81\x8d\x8f\x90\x9d"),
    ("WIN1253", r"\x81\x88\x8a\x8c-\x90\x98\x9a\x9c-\x9f\xaa\xd2\xff"),
    ("WIN1254", r"\x81\x8d-\x90\x9d\x9e"),
    ("WIN1255", r"\x81\x8a\x8c-\x90\x9a\x9c-\x9f\xca\xd9-\xdf\xfb\xfc\xff"),
    ("WIN1257", r"\x81\x83\x88\x8a\x8c\x90\x98\x9a\x9c\x9f\xa1\xa5"),
    ("WIN1258", r"\x81\x8a\x8d-\x90\x9a\x9d\x9e"),
    ("ISO_8859_6", r"\xa1-\xa3\xa5-\xab\xae-\xba\xbc-\xbe\xc0\xdb-\xdf\xf3-\xff"),
    ("ISO_8859_7", r"\xae\xd2\xff"),
    ("ISO_8859_8", r"\xa1\xbf-\xde\xfb\xfc\xff"),
    ("LATIN3", r"\xa5\xae\xbe\xc3\xd0\xe3\xf0"),
];

/// `None` where every text has a Unicode form, or where those that have none cannot be told in SQL.
pub fn of(server_encoding: &str) -> Option<Encoding> {
    (server_encoding == UNCHECKED || gaps(server_encoding).is_some()).then(|| Encoding::new(server_encoding))
}

fn gaps(name: &str) -> Option<&'static str> {
    GAPS.iter().find(|(known, _)| *known == name).map(|(_, gaps)| *gaps)
}

/// The value's text in UTF-8, or else bytes that are not UTF-8. Unlike a cast, `concat` keeps the blanks of a CHAR.
pub fn as_bytes(value: &str, encoding: &Encoding) -> String {
    let stored = format!("convert_to(concat({value}), '{UNCHECKED}')");
    let Some(gaps) = gaps(&encoding.name) else {
        return format!("CASE WHEN num_nulls({value}) = 0 THEN {stored} END");
    };
    // The stored bytes could be valid UTF-8 by chance, so a byte that never is goes before them.
    format!(
        "CASE WHEN num_nulls({value}) = 1 THEN NULL \
         WHEN concat({value}) COLLATE \"C\" ~ {} THEN decode('ff', 'hex') || {stored} \
         ELSE convert_to(concat({value}), 'UTF8') END",
        super::dialect::string(&format!("[{gaps}]"))
    )
}
