//! The types that a manifest may ask for. `JSON` is left out, since it turns long numbers into
//! doubles.

use redoflow_core::data::{Type, TypeName};
use redoflow_core::db::ColumnUse;

use super::{Flavor, types};

const WITHOUT_SIZE: [&str; 7] = [
    "BOOLEAN", "TINYINT", "SMALLINT", "INT", "BIGINT", "LARGEINT", "DATE",
];

pub fn spell(name: &TypeName, usage: ColumnUse, flavor: Flavor) -> Option<String> {
    let natural = |ty| types::natural(ty, usage, flavor);
    let takes_decimals = usage == ColumnUse::Value || flavor == Flavor::Doris;
    match name.parts() {
        ("integer", []) => Some("INT".into()),
        ("decimal", [precision @ 1..=38]) if takes_decimals => {
            Some(format!("DECIMAL({precision},0)"))
        }
        ("decimal", [precision @ 1..=38, scale @ 0..=38])
            if takes_decimals && scale <= precision =>
        {
            Some(format!("DECIMAL({precision},{scale})"))
        }
        ("float", []) => natural(Type::Float32),
        ("double", []) => natural(Type::Float64),
        ("char", [bytes @ 1..=255]) => Some(format!("CHAR({bytes})")),
        ("varchar", [bytes @ 1..=65_533]) => Some(format!("VARCHAR({bytes})")),
        ("string" | "text", []) => natural(Type::TEXT),
        ("datetime", []) => natural(Type::Timestamp { digits: 0 }),
        ("datetime", [digits @ 0..=6]) if flavor == Flavor::Doris => {
            Some(format!("DATETIME({digits})"))
        }
        (words, []) => {
            let own = WITHOUT_SIZE
                .into_iter()
                .find(|own| own.eq_ignore_ascii_case(words));
            own.map(String::from)
        }
        _ => None,
    }
}
