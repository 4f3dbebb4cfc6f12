//! PostgreSQL's types: what each holds, how it travels, and which one to create.

use redoflow_core::data::{Column, Length, Type};
use redoflow_core::db::ColumnUse;
use tokio_postgres::types::Type as Pg;

use super::{encoding, loss};

pub const FIRST_CUSTOM_OID: u32 = 16_384;
const LONGEST_VARCHAR: u32 = 10_485_760;
const MOST_DIGITS: i32 = 1000;
/// Of a second.
const FRACTION_DIGITS: u8 = 6;

/// The binary formats that we read and write. Any other type is cast to and from one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    /// Text as `bytea`, which the server does not check. See [`super::encoding`].
    TextBytes,
    Jsonb,
    Bytea,
    Uuid,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
}

impl Wire {
    /// The format in which the type is stored, if it is one of ours.
    pub fn native(oid: u32) -> Option<Wire> {
        Some(match Pg::from_oid(oid)? {
            Pg::BOOL => Wire::Bool,
            Pg::INT2 => Wire::Int2,
            Pg::INT4 => Wire::Int4,
            Pg::INT8 => Wire::Int8,
            Pg::FLOAT4 => Wire::Float4,
            Pg::FLOAT8 => Wire::Float8,
            Pg::NUMERIC => Wire::Numeric,
            Pg::TEXT | Pg::VARCHAR | Pg::BPCHAR | Pg::NAME | Pg::JSON => Wire::Text,
            Pg::JSONB => Wire::Jsonb,
            Pg::BYTEA => Wire::Bytea,
            Pg::UUID => Wire::Uuid,
            Pg::DATE => Wire::Date,
            Pg::TIME => Wire::Time,
            Pg::TIMESTAMP => Wire::Timestamp,
            Pg::TIMESTAMPTZ => Wire::TimestampTz,
            Pg::INTERVAL => Wire::Interval,
            _ => return None,
        })
    }

    /// The format in which the type travels.
    pub fn of(oid: u32) -> Wire {
        Wire::native(oid).unwrap_or(match Pg::from_oid(oid) {
            Some(Pg::MONEY) => Wire::Numeric,
            Some(Pg::OID) => Wire::Int8,
            _ => Wire::Text,
        })
    }

    /// The type that has this format, and its array.
    pub fn types(self) -> (Pg, Pg) {
        match self {
            Wire::Bool => (Pg::BOOL, Pg::BOOL_ARRAY),
            Wire::Int2 => (Pg::INT2, Pg::INT2_ARRAY),
            Wire::Int4 => (Pg::INT4, Pg::INT4_ARRAY),
            Wire::Int8 => (Pg::INT8, Pg::INT8_ARRAY),
            Wire::Float4 => (Pg::FLOAT4, Pg::FLOAT4_ARRAY),
            Wire::Float8 => (Pg::FLOAT8, Pg::FLOAT8_ARRAY),
            Wire::Numeric => (Pg::NUMERIC, Pg::NUMERIC_ARRAY),
            Wire::Text => (Pg::TEXT, Pg::TEXT_ARRAY),
            Wire::Jsonb => (Pg::JSONB, Pg::JSONB_ARRAY),
            Wire::Bytea | Wire::TextBytes => (Pg::BYTEA, Pg::BYTEA_ARRAY),
            Wire::Uuid => (Pg::UUID, Pg::UUID_ARRAY),
            Wire::Date => (Pg::DATE, Pg::DATE_ARRAY),
            Wire::Time => (Pg::TIME, Pg::TIME_ARRAY),
            Wire::Timestamp => (Pg::TIMESTAMP, Pg::TIMESTAMP_ARRAY),
            Wire::TimestampTz => (Pg::TIMESTAMPTZ, Pg::TIMESTAMPTZ_ARRAY),
            Wire::Interval => (Pg::INTERVAL, Pg::INTERVAL_ARRAY),
        }
    }
}

/// The fields of an interval, as bits of its type modifier's upper half.
mod field {
    pub const MONTH: i32 = 1 << 1;
    pub const YEAR_TO_MONTH: i32 = 1 << 2 | MONTH;
    pub const SECOND: i32 = 1 << 12;
    pub const DAY_TO_SECOND: i32 = 1 << 3 | 1 << 10 | 1 << 11 | SECOND;
}

/// A column's type, or the one beneath its domains.
#[derive(Clone, Debug)]
pub struct BaseType {
    pub oid: u32,
    /// -1 for none.
    pub modifier: i32,
    /// In SQL, without the modifier.
    pub bare: String,
    /// In SQL, with it.
    pub modified: String,
    /// The decimal places of `money`, which depend on the server's locale.
    pub money_scale: i16,
    /// That of the database.
    pub encoding: String,
}

impl BaseType {
    /// A nullable column of this type.
    pub fn column(&self, name: &str) -> Column {
        let ty = self.shared();
        let is_text = matches!(ty, Type::Text { .. } | Type::Json | Type::Other);
        Column {
            declared: self.modified.clone(),
            loose_collation: self.is_citext(),
            encoding: encoding::of(&self.encoding).filter(|_| is_text),
            custom_type: self.oid >= FIRST_CUSTOM_OID,
            uncut_type: self.rounds_unseen().then(|| self.bare.clone()),
            loss_check: loss::check_for(self.oid)
                .filter(|_| matches!(ty, Type::Other | Type::Json)),
            keeps_form: matches!(ty, Type::Json | Type::Interval { .. }),
            keeps_spelling: matches!(
                ty,
                Type::Number { .. }
                    | Type::Float32
                    | Type::Float64
                    | Type::Text {
                        length: None,
                        padded: true
                    }
            ),
            ..Column::new(name, ty)
        }
    }

    pub fn shared(&self) -> Type {
        let length = if self.encoding == encoding::UNCHECKED {
            Length::Bytes
        } else {
            Length::Chars
        };
        let size = u32::try_from(self.modifier - 4).ok();
        let digits = self.fraction_digits();
        let int = |bits| Type::Int {
            bits,
            unsigned: false,
        };
        let Some(builtin) = Pg::from_oid(self.oid) else {
            return if self.is_citext() {
                Type::TEXT
            } else {
                Type::Other
            };
        };
        match builtin {
            Pg::BOOL => Type::Bool,
            Pg::INT2 => int(16),
            Pg::INT4 => int(32),
            Pg::INT8 => int(64),
            Pg::OID => Type::Int {
                bits: 32,
                unsigned: true,
            },
            Pg::FLOAT4 => Type::Float32,
            Pg::FLOAT8 => Type::Float64,
            // The scale is 11 bits with a sign.
            Pg::NUMERIC => size.map_or(Type::NUMBER, |size| Type::Decimal {
                precision: (size >> 16) as u16,
                scale: (size << 5) as i16 >> 5,
            }),
            Pg::MONEY => Type::Decimal {
                precision: 19,
                scale: self.money_scale,
            },
            Pg::TEXT | Pg::VARCHAR => Type::Text {
                length: size.map(length),
                padded: false,
            },
            Pg::BPCHAR => Type::Text {
                length: size.map(length),
                padded: true,
            },
            Pg::NAME => Type::Text {
                length: Some(Length::Bytes(63)),
                padded: false,
            },
            Pg::CHAR => Type::Text {
                length: Some(Length::Bytes(1)),
                padded: false,
            },
            Pg::BYTEA => Type::BYTES,
            Pg::UUID => Type::Uuid,
            Pg::JSON | Pg::JSONB => Type::Json,
            Pg::DATE => Type::Date,
            Pg::TIME => Type::Time { digits },
            Pg::TIMESTAMP => Type::Timestamp { digits },
            Pg::TIMESTAMPTZ => Type::TimestampTz { digits },
            Pg::INTERVAL => match self.modifier >> 16 {
                field::YEAR_TO_MONTH | field::MONTH => Type::Interval {
                    months: true,
                    day_time: None,
                },
                fields => Type::Interval {
                    months: fields != field::DAY_TO_SECOND,
                    day_time: Some(digits),
                },
            },
            _ => Type::Other,
        }
    }

    /// For a type that has seconds.
    pub fn fraction_digits(&self) -> u8 {
        u8::try_from(self.modifier & 0xffff).unwrap_or(FRACTION_DIGITS)
    }

    pub fn is_citext(&self) -> bool {
        self.bare.rsplit('.').next() == Some("citext")
    }

    /// The server would round to the modifier in a way that [`BaseType::shared`] cannot express:
    /// `numeric(5,2)[]`, `interval day`.
    pub fn rounds_unseen(&self) -> bool {
        let builtin = Pg::from_oid(self.oid).is_some();
        match self.shared() {
            Type::Other => builtin && self.modifier != -1,
            Type::Interval {
                day_time: Some(_), ..
            } => (self.modifier >> 16) & field::SECOND == 0,
            _ => false,
        }
    }
}

/// [`natural`] for a database that counts a text's length in bytes.
pub fn natural_in_bytes(ty: Type, usage: ColumnUse) -> (Type, String) {
    let ty = match ty {
        Type::Text {
            length: Some(Length::Chars(most)),
            ..
        } => Type::varchar(most.saturating_mul(4)),
        other => other,
    };
    match natural(ty, usage) {
        (
            Type::Text {
                length: Some(Length::Chars(most)),
                padded,
            },
            declared,
        ) => (
            Type::Text {
                length: Some(Length::Bytes(most)),
                padded,
            },
            declared,
        ),
        other => other,
    }
}

pub fn natural(ty: Type, usage: ColumnUse) -> (Type, String) {
    let plain = |ty, name: &str| (ty, name.to_owned());
    let int = |bits, name| {
        plain(
            Type::Int {
                bits,
                unsigned: false,
            },
            name,
        )
    };
    let kept = |digits: u8| digits.min(FRACTION_DIGITS);
    match ty {
        Type::Bool => plain(ty, "boolean"),
        Type::Int { bits, unsigned } => match bits + u8::from(unsigned) {
            ..=16 => int(16, "smallint"),
            17..=32 => int(32, "integer"),
            33..=64 => int(64, "bigint"),
            _ => natural(
                Type::Decimal {
                    precision: if bits > 64 { 39 } else { 20 },
                    scale: 0,
                },
                usage,
            ),
        },
        // Before version 15 the scale must lie between 0 and the precision.
        Type::Decimal { precision, scale } => {
            match (i32::from(precision) - i32::from(scale.min(0))).max(scale.into()) {
                precision @ 1..=MOST_DIGITS => {
                    let precision = precision as u16;
                    let scale = scale.max(0);
                    (
                        Type::Decimal { precision, scale },
                        format!("numeric({precision},{scale})"),
                    )
                }
                _ => plain(Type::NUMBER, "numeric"),
            }
        }
        Type::Number { .. } => plain(Type::NUMBER, "numeric"),
        Type::Float32 => plain(ty, "real"),
        Type::Float64 => plain(ty, "double precision"),
        Type::Text {
            length: Some(Length::Chars(most) | Length::Bytes(most)),
            padded,
        } if (1..=LONGEST_VARCHAR).contains(&most) => {
            let name = if padded {
                "character"
            } else {
                "character varying"
            };
            (
                Type::Text {
                    length: Some(Length::Chars(most)),
                    padded,
                },
                format!("{name}({most})"),
            )
        }
        Type::Text { .. } | Type::Other | Type::Unsupported => plain(Type::TEXT, "text"),
        Type::Bytes { .. } => plain(Type::BYTES, "bytea"),
        Type::Uuid => plain(ty, "uuid"),
        // jsonb would reorder keys and drop repeated ones, but json cannot be indexed.
        Type::Json => plain(
            ty,
            if usage == ColumnUse::Key {
                "jsonb"
            } else {
                "json"
            },
        ),
        Type::Date => plain(ty, "date"),
        Type::Time { digits } => (
            Type::Time {
                digits: kept(digits),
            },
            format!("time({})", kept(digits)),
        ),
        Type::Timestamp { digits } => (
            Type::Timestamp {
                digits: kept(digits),
            },
            format!("timestamp({})", kept(digits)),
        ),
        Type::TimestampTz { digits } => (
            Type::TimestampTz {
                digits: kept(digits),
            },
            format!("timestamptz({})", kept(digits)),
        ),
        Type::Interval { day_time: None, .. } => plain(ty, "interval year to month"),
        Type::Interval {
            months,
            day_time: Some(digits),
        } => (
            Type::Interval {
                months,
                day_time: Some(kept(digits)),
            },
            format!(
                "interval{}({})",
                if months { "" } else { " day to second" },
                kept(digits)
            ),
        ),
    }
}
