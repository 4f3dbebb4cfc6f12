//! The types that a manifest may ask for.
//!
//! Left out are those that change values on their own: `YEAR`, `FLOAT(M,D)`, `BINARY`, which pads,
//! and `TIMESTAMP`, which some servers set to the present.

use redoflow_core::data::TypeName;

const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
#[rustfmt::skip]
const WITHOUT_SIZE: [&str; 12] = [
    "float", "double", "tinytext", "text", "mediumtext", "longtext", "tinyblob", "blob",
    "mediumblob", "longblob", "date", "json",
];

/// As the catalog spells it.
pub fn spell(name: &TypeName) -> Option<String> {
    let (words, sizes) = name.parts();
    let size = sizes.first().copied();
    Some(match (words, sizes) {
        ("boolean" | "bool", []) | ("tinyint", [1]) => "tinyint(1)".into(),
        ("decimal" | "numeric", [] | [1..=65]) => format!("decimal({},0)", size.unwrap_or(10)),
        ("decimal" | "numeric", [precision @ 1..=65, scale @ 0..=30]) if scale <= precision => {
            format!("decimal({precision},{scale})")
        }
        ("double precision", []) => "double".into(),
        ("char", [most @ 1..=255]) => format!("char({most})"),
        ("varchar", [most @ 1..=16_383]) => format!("varchar({most})"),
        ("varbinary", [most @ 1..=65_532]) => format!("varbinary({most})"),
        ("time", [] | [0..=6]) => format!("time({})", size.unwrap_or(0)),
        ("datetime", [] | [0..=6]) => format!("datetime({})", size.unwrap_or(0)),
        (_, []) if WITHOUT_SIZE.contains(&words) => words.to_owned(),
        // An integer's size is only the width in which it is shown.
        (_, [] | [1..=255]) => return integer(words),
        _ => return None,
    })
}

fn integer(words: &str) -> Option<String> {
    let (name, sign) = match words.strip_suffix(" unsigned") {
        Some(name) => (name, " unsigned"),
        None => (words, ""),
    };
    let name = if name == "integer" { "int" } else { name };
    let own = INTEGERS.into_iter().find(|own| *own == name)?;
    Some(format!("{own}{sign}"))
}
