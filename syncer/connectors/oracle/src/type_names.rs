//! The types that a manifest may ask for. `FLOAT` is left out, since it rounds to a number of bits.

use redoflow_core::data::TypeName;
use redoflow_core::db::ColumnUse;

use super::types::Listed;

/// The type as the dictionary would list it.
pub fn resolve(name: &TypeName, usage: ColumnUse) -> Option<Listed> {
    let (words, sizes) = name.parts();
    let named = |data_type: &str| Listed {
        data_type: data_type.to_ascii_uppercase(),
        ..Listed::default()
    };
    let number = |precision: i32, scale: i32| Listed {
        precision: Some(precision as u16),
        scale: Some(scale as i16),
        ..named("NUMBER")
    };
    let sized = |data_type: &str, length: i32| Listed {
        length: length as u32,
        in_bytes: matches!(words, "varchar2" | "varchar2 byte" | "char" | "char byte"),
        ..named(data_type)
    };
    let timestamp = |zone: &str| {
        let digits = sizes.first().copied().unwrap_or(6);
        Listed {
            scale: Some(digits as i16),
            ..named(&format!("TIMESTAMP({digits}){zone}"))
        }
    };
    let is_in_key = usage == ColumnUse::Key;
    Some(match (words, sizes) {
        ("number" | "binary_float" | "binary_double" | "date", []) => named(words),
        ("clob" | "nclob" | "blob", []) if !is_in_key => named(words),
        ("integer" | "int" | "smallint", []) => number(38, 0),
        ("number", &[precision @ 1..=38]) => number(precision, 0),
        ("number", &[precision @ 1..=38, scale @ -84..=127]) => number(precision, scale),
        ("varchar2" | "varchar2 byte" | "varchar2 char", &[most @ 1..=4000]) => {
            sized("VARCHAR2", most)
        }
        ("char" | "char byte" | "char char", &[most @ 1..=2000]) => sized("CHAR", most),
        ("nvarchar2" | "raw", &[most @ 1..=2000]) | ("nchar", &[most @ 1..=1000]) => {
            sized(words, most)
        }
        ("timestamp", [] | [0..=9]) => timestamp(""),
        ("timestamp with time zone", [] | [0..=9]) if !is_in_key => timestamp(" WITH TIME ZONE"),
        ("timestamp with local time zone", [] | [0..=9]) => timestamp(" WITH LOCAL TIME ZONE"),
        _ => return None,
    })
}
