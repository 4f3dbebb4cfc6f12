//! The types that a manifest may ask for.

use redoflow_core::data::{Length, Type, TypeName};
use redoflow_core::db::ColumnUse;

use super::types::natural;

/// The server checks their values, which travel as text.
const CHECKED_BY_SERVER: [&str; 5] = ["cidr", "inet", "macaddr", "macaddr8", "xml"];

/// See [`redoflow_core::db::Types::named_type`].
pub fn resolve(name: &TypeName) -> Option<(Type, String)> {
    let int = |bits| Type::Int {
        bits,
        unsigned: false,
    };
    let text = |most: i32, padded| Type::Text {
        length: Some(Length::Chars(most as u32)),
        padded,
    };
    let decimal = |precision: i32, scale: i32| Type::Decimal {
        precision: precision as u16,
        scale: scale as i16,
    };
    let (words, sizes) = name.parts();
    let digits = sizes.first().map_or(6, |digits| *digits as u8);
    let ty = match (words, sizes) {
        ("boolean" | "bool", []) => Type::Bool,
        ("smallint" | "int2", []) => int(16),
        ("integer" | "int" | "int4", []) => int(32),
        ("bigint" | "int8", []) => int(64),
        ("numeric" | "decimal", []) => Type::NUMBER,
        ("numeric" | "decimal", &[precision @ 1..=1000]) => decimal(precision, 0),
        ("numeric" | "decimal", &[precision @ 1..=1000, scale @ 0..=1000])
            if scale <= precision =>
        {
            decimal(precision, scale)
        }
        ("real" | "float4", []) => Type::Float32,
        ("double precision" | "float8" | "float", []) => Type::Float64,
        ("text", []) => Type::TEXT,
        ("varchar" | "character varying", []) => {
            return Some((Type::TEXT, "character varying".into()));
        }
        ("varchar" | "character varying", &[most @ 1..=10_485_760]) => text(most, false),
        ("char" | "character", &[most @ 1..=10_485_760]) => text(most, true),
        ("bytea", []) => Type::BYTES,
        ("uuid", []) => Type::Uuid,
        ("json", []) => Type::Json,
        ("jsonb", []) => return Some((Type::Json, "jsonb".into())),
        ("date", []) => Type::Date,
        ("time" | "time without time zone", [] | [0..=6]) => Type::Time { digits },
        ("timestamp" | "timestamp without time zone", [] | [0..=6]) => Type::Timestamp { digits },
        ("timestamptz" | "timestamp with time zone", [] | [0..=6]) => Type::TimestampTz { digits },
        ("interval", [] | [0..=6]) => Type::Interval {
            months: true,
            day_time: Some(digits),
        },
        (_, []) => {
            let own = CHECKED_BY_SERVER.into_iter().find(|own| *own == words)?;
            return Some((Type::Other, own.into()));
        }
        _ => return None,
    };
    Some(natural(ty, ColumnUse::Value))
}
