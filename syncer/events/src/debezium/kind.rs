//! Which of Debezium's types each connector gives a column, under its default settings.

use redoflow_core::data::{Column, Type, TypeName};
use redoflow_core::db::Product;
use redoflow_crds::Decimals;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Milli,
    Micro,
    Nano,
}

impl Unit {
    fn for_digits(digits: u8) -> Unit {
        match digits {
            0..=3 => Unit::Milli,
            4..=6 => Unit::Micro,
            _ => Unit::Nano,
        }
    }

    pub fn nanos(self) -> i128 {
        match self {
            Unit::Milli => 1_000_000,
            Unit::Micro => 1000,
            Unit::Nano => 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    Boolean,
    Int {
        bits: u8,
    },
    Year,
    Float32,
    Float64,
    /// The unscaled value, as big-endian bytes.
    Decimal {
        precision: Option<u16>,
        scale: i16,
    },
    /// The same beside its scale.
    VariableDecimal,
    /// A decimal's digits, with at least this many after the point.
    DecimalText {
        scale: i16,
    },
    Text,
    /// Text whose schema has this name in `io.debezium.data`, and may list the allowed values.
    Labelled {
        name: &'static str,
        allowed: Option<String>,
    },
    Bytes,
    /// Little-endian bytes.
    Bits {
        length: u32,
    },
    Date,
    Time(Unit),
    Timestamp(Unit),
    /// ISO 8601, with at least so many fractional digits.
    ZonedTimestamp {
        digits: u8,
        zone: Zone,
    },
    /// Microseconds, in which a month is a twelfth of 365.25 days.
    Duration,
    Array(Box<Kind>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Zone {
    Utc,
    AsStored,
}

impl Kind {
    /// `None` for a type that Debezium has a form for, and we do not.
    pub fn of(column: &Column, product: Option<Product>, decimals: Decimals) -> Option<Kind> {
        let kind = match product {
            Some(Product::Postgres) => of_postgres(column)?,
            Some(Product::MySql) => of_mysql(column),
            Some(Product::Oracle) => of_oracle(column),
            _ => usual(column.ty),
        };
        Some(kind.with(decimals))
    }

    fn with(self, decimals: Decimals) -> Kind {
        match (self, decimals) {
            (Kind::Array(element), _) => Kind::Array(element.with(decimals).into()),
            (Kind::Decimal { scale, .. }, Decimals::String) => Kind::DecimalText { scale },
            (Kind::VariableDecimal, Decimals::String) => Kind::DecimalText { scale: 0 },
            (Kind::Decimal { .. } | Kind::VariableDecimal, Decimals::Double) => Kind::Float64,
            (kind, _) => kind,
        }
    }
}

fn labelled(name: &'static str) -> Kind {
    Kind::Labelled {
        name,
        allowed: None,
    }
}

fn usual(ty: Type) -> Kind {
    match ty {
        Type::Bool => Kind::Boolean,
        Type::Int { bits, unsigned } => Kind::Int {
            bits: (bits + u8::from(unsigned))
                .next_power_of_two()
                .clamp(16, 64),
        },
        Type::Decimal { precision, scale } => Kind::Decimal {
            precision: Some(precision),
            scale,
        },
        Type::Number { .. } => Kind::VariableDecimal,
        Type::Float32 => Kind::Float32,
        Type::Float64 => Kind::Float64,
        Type::Bytes { .. } => Kind::Bytes,
        Type::Date => Kind::Date,
        Type::Time { digits } => Kind::Time(Unit::for_digits(digits)),
        Type::Timestamp { digits } => Kind::Timestamp(Unit::for_digits(digits)),
        Type::TimestampTz { digits } => Kind::ZonedTimestamp {
            digits,
            zone: Zone::Utc,
        },
        Type::Interval { .. } => Kind::Duration,
        Type::Uuid => labelled("Uuid"),
        Type::Json => labelled("Json"),
        Type::Text { .. } | Type::Other | Type::Unsupported => Kind::Text,
    }
}

fn of_postgres(column: &Column) -> Option<Kind> {
    if let Some(element) = column.declared.strip_suffix("[]") {
        return Some(Kind::Array(postgres_element(element)?.into()));
    }
    let Some(name) = bare_name(&column.declared) else {
        return Some(usual(column.ty));
    };
    Some(match (name.parts(), column.ty) {
        (("money", _), Type::Decimal { scale, .. }) => Kind::Decimal {
            precision: None,
            scale,
        },
        (("bit", [] | [1]), _) => Kind::Boolean,
        (("bit", &[length]), _) => Kind::Bits {
            length: length.unsigned_abs(),
        },
        (("xml", _), _) => labelled("Xml"),
        (("ltree", _), _) => labelled("Ltree"),
        (("bit varying" | "time with time zone" | "point" | "hstore", _), _)
        | (("geometry" | "geography" | "vector" | "halfvec" | "sparsevec", _), _) => return None,
        (_, ty) => usual(ty),
    })
}

/// Without the schema of an extension's type, and without PostGIS's modifiers.
fn bare_name(declared: &str) -> Option<TypeName> {
    let unqualified = declared.rsplit('.').next()?;
    TypeName::parse(unqualified).or_else(|| TypeName::parse(unqualified.split('(').next()?))
}

fn postgres_element(declared: &str) -> Option<Kind> {
    let Some(name) = bare_name(declared) else {
        return Some(Kind::Text);
    };
    let (words, sizes) = name.parts();
    let digits = sizes.first().map_or(6, |&digits| digits as u8);
    Some(match (words, sizes) {
        ("boolean", _) => Kind::Boolean,
        ("smallint", _) => Kind::Int { bits: 16 },
        ("integer", _) => Kind::Int { bits: 32 },
        ("bigint" | "oid", _) => Kind::Int { bits: 64 },
        ("real", _) => Kind::Float32,
        ("double precision", _) => Kind::Float64,
        ("numeric", &[precision, scale]) => Kind::Decimal {
            precision: Some(precision as u16),
            scale: scale as i16,
        },
        ("numeric", _) => Kind::VariableDecimal,
        ("uuid", _) => labelled("Uuid"),
        ("json" | "jsonb", _) => labelled("Json"),
        ("date", _) => Kind::Date,
        ("timestamp without time zone", _) => usual(Type::Timestamp { digits }),
        ("timestamp with time zone", _) => usual(Type::TimestampTz { digits }),
        ("bytea" | "time without time zone" | "time with time zone" | "box", _) => return None,
        _ => Kind::Text,
    })
}

fn of_mysql(column: &Column) -> Kind {
    let declared = &column.declared;
    let with_members = |name| Kind::Labelled {
        name,
        allowed: Some(members(declared)),
    };
    match (declared.split(['(', ' ']).next(), column.ty) {
        (Some("year"), _) => Kind::Year,
        (Some("float"), _) => Kind::Float32,
        (Some("bit"), Type::Int { bits, .. }) => Kind::Bits {
            length: bits.into(),
        },
        (Some("enum"), _) => with_members("Enum"),
        (Some("set"), _) => with_members("EnumSet"),
        (_, Type::Time { .. }) => Kind::Time(Unit::Micro),
        (_, ty) => usual(ty),
    }
}

/// `a,b` for `enum('a','b')`.
fn members(declared: &str) -> String {
    let list = declared
        .split_once("('")
        .and_then(|(_, rest)| rest.rsplit_once("')"));
    let quoted = list.into_iter().flat_map(|(list, _)| list.split("','"));
    let members = quoted.map(|member| member.replace("''", "'").replace(',', "\\,"));
    Vec::from_iter(members).join(",")
}

fn of_oracle(column: &Column) -> Kind {
    match column.ty {
        Type::Decimal { precision, scale } if scale <= 0 => {
            match i32::from(precision) - i32::from(scale) {
                ..3 => Kind::Int { bits: 8 },
                3..5 => Kind::Int { bits: 16 },
                5..10 => Kind::Int { bits: 32 },
                10..19 => Kind::Int { bits: 64 },
                _ => usual(column.ty),
            }
        }
        Type::TimestampTz { digits } if !column.declared.contains("LOCAL") => {
            Kind::ZonedTimestamp {
                digits,
                zone: Zone::AsStored,
            }
        }
        _ if column.declared == "XMLTYPE" => labelled("Xml"),
        ty => usual(ty),
    }
}
