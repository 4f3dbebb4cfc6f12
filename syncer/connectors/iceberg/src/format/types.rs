//! Iceberg's column types and ours.

use std::fmt::{self, Display};

use redoflow_core::data::{Column, Type, TypeName};
use redoflow_core::db::ColumnUse;

/// The types that redoflow reads and writes. It leaves out `fixed`, structs, lists and maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp,
    TimestampTz,
    String,
    Uuid,
    Binary,
}

/// A column that has such a type.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub is_required: bool,
    pub ty: Primitive,
}

impl Field {
    pub fn column(&self) -> Column {
        Column {
            declared: self.ty.to_string(),
            nullable: !self.is_required,
            ..Column::new(&self.name, self.ty.holds())
        }
    }
}

const WITHOUT_SIZE: [(&str, Primitive); 12] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp),
    ("timestamptz", Primitive::TimestampTz),
    ("string", Primitive::String),
    ("uuid", Primitive::Uuid),
    ("binary", Primitive::Binary),
];

impl Primitive {
    pub fn parse(spelling: &str) -> Option<Primitive> {
        Primitive::named(&TypeName::parse(spelling)?)
    }

    pub fn named(name: &TypeName) -> Option<Primitive> {
        match name.parts() {
            ("decimal", [precision]) => decimal(*precision, 0),
            ("decimal", [precision, scale]) => decimal(*precision, *scale),
            ("integer", []) => Some(Primitive::Int),
            ("bigint", []) => Some(Primitive::Long),
            (words, []) => WITHOUT_SIZE
                .iter()
                .find_map(|(name, ty)| (*name == words).then_some(*ty)),
            _ => None,
        }
    }

    /// The type to create for values of `ty`. A number that no decimal holds is kept as text.
    pub fn natural(ty: Type, usage: ColumnUse) -> Option<Primitive> {
        let natural = match ty {
            Type::Bool => Primitive::Boolean,
            Type::Int { bits, unsigned } => match u32::from(bits) + u32::from(unsigned) {
                ..=32 => Primitive::Int,
                33..=64 => Primitive::Long,
                65 => decimal(20, 0)?,
                _ => Primitive::String,
            },
            Type::Decimal { precision, scale } => {
                let whole = (i32::from(precision) - i32::from(scale)).max(0);
                let fraction = i32::from(scale).max(0);
                decimal(whole + fraction, fraction).unwrap_or(Primitive::String)
            }
            Type::Float32 => Primitive::Float,
            Type::Float64 => Primitive::Double,
            Type::Bytes { .. } => Primitive::Binary,
            Type::Date => Primitive::Date,
            Type::Time { .. } => Primitive::Time,
            Type::Timestamp { .. } => Primitive::Timestamp,
            Type::TimestampTz { .. } => Primitive::TimestampTz,
            Type::Uuid => Primitive::Uuid,
            Type::Number { .. }
            | Type::Text { .. }
            | Type::Interval { .. }
            | Type::Json
            | Type::Other => Primitive::String,
            Type::Unsupported => return None,
        };
        natural.suits(usage).then_some(natural)
    }

    pub fn suits(self, usage: ColumnUse) -> bool {
        usage == ColumnUse::Value || !matches!(self, Primitive::Float | Primitive::Double)
    }

    pub fn holds(self) -> Type {
        match self {
            Primitive::Boolean => Type::Bool,
            Primitive::Int => Type::Int {
                bits: 32,
                unsigned: false,
            },
            Primitive::Long => Type::BIGINT,
            Primitive::Float => Type::Float32,
            Primitive::Double => Type::Float64,
            Primitive::Decimal { precision, scale } => Type::Decimal {
                precision: precision.into(),
                scale: scale.into(),
            },
            Primitive::Date => Type::Date,
            Primitive::Time => Type::Time { digits: 6 },
            Primitive::Timestamp => Type::Timestamp { digits: 6 },
            Primitive::TimestampTz => Type::TimestampTz { digits: 6 },
            Primitive::String => Type::TEXT,
            Primitive::Uuid => Type::Uuid,
            Primitive::Binary => Type::BYTES,
        }
    }

    /// The changes of type that leave the old files readable.
    pub fn widens_to(self, wider: Primitive) -> bool {
        use Primitive::*;
        match (self, wider) {
            (Int, Long) | (Float, Double) => true,
            (
                Decimal { precision, scale },
                Decimal {
                    precision: more,
                    scale: same,
                },
            ) => more > precision && same == scale,
            _ => false,
        }
    }
}

fn decimal(precision: i32, scale: i32) -> Option<Primitive> {
    let is_allowed = (1..=38).contains(&precision) && (0..=precision).contains(&scale);
    is_allowed.then_some(Primitive::Decimal {
        precision: precision as u8,
        scale: scale as u8,
    })
}

impl Display for Primitive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Primitive::Decimal { precision, scale } = self {
            return write!(out, "decimal({precision}, {scale})");
        }
        let named = WITHOUT_SIZE.iter().find(|(_, ty)| ty == self);
        out.write_str(named.expect("only decimals have sizes").0)
    }
}
