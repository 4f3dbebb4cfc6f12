//! What a column can hold, in terms that every database shares.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Int {
        bits: u8,
        unsigned: bool,
    },
    /// `scale` may be negative, or larger than `precision`.
    Decimal {
        precision: u16,
        scale: i16,
    },
    /// A decimal with no fixed scale. Oracle's keeps only so many significant `digits`.
    Number {
        digits: Option<u16>,
    },
    Float32,
    Float64,
    /// `padded` is CHAR: the server fills it with blanks.
    Text {
        length: Option<Length>,
        padded: bool,
    },
    Bytes {
        length: Option<u32>,
    },
    Date,
    /// `digits` counts fractional seconds.
    Time {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    TimestampTz {
        digits: u8,
    },
    /// Whether it holds months, and the fractional digits of its days and time if it holds those.
    Interval {
        months: bool,
        day_time: Option<u8>,
    },
    /// Carried as lower-case text with hyphens.
    Uuid,
    /// Carried as text.
    Json,
    /// An enum, an array, an address: carried in the server's text form, which the server checks on
    /// the way in.
    Other,
    /// Refused at planning, unless the column is left out.
    Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Chars(u32),
    /// Counted in UTF-8.
    Bytes(u32),
}

impl Type {
    pub const BIGINT: Type = Type::Int {
        bits: 64,
        unsigned: false,
    };
    pub const NUMBER: Type = Type::Number { digits: None };
    pub const TEXT: Type = Type::Text {
        length: None,
        padded: false,
    };
    pub const BYTES: Type = Type::Bytes { length: None };

    pub const fn varchar(chars: u32) -> Type {
        Type::Text {
            length: Some(Length::Chars(chars)),
            padded: false,
        }
    }

    pub fn is_exact_number(self) -> bool {
        matches!(
            self,
            Type::Int { .. } | Type::Decimal { .. } | Type::Number { .. }
        )
    }

    pub fn is_number(self) -> bool {
        self.is_exact_number() || matches!(self, Type::Float32 | Type::Float64)
    }

    /// Whether the two differ at most in their sizes.
    pub fn is_of_kind(self, other: Type) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
            || self.is_exact_number() && other.is_exact_number()
    }

    pub fn is_point_in_time(self) -> bool {
        matches!(
            self,
            Type::Date | Type::Timestamp { .. } | Type::TimestampTz { .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// The type as its own database's DDL spells it: `VARCHAR2(30 CHAR)`, `integer[]`.
    pub declared: String,
    pub nullable: bool,
    /// The server supplies a value when an insert leaves the column out.
    pub has_default: bool,
    /// The server computes it and refuses any value.
    pub generated: bool,
    /// Its collation takes different texts for equal, as `a` and `A`.
    pub loose_collation: bool,
    /// In its own database's SQL. `None` where the type implies it.
    pub collation: Option<String>,
    /// Set where stored text may have no Unicode form. Such a value is read as
    /// [`super::Value::Bytes`].
    pub encoding: Option<Encoding>,
    /// Its type is not built in, so another database of the same kind may lack it.
    pub custom_type: bool,
    /// Its type without the length or scale, where a cast to `declared` would cut or round in
    /// silence.
    pub uncut_type: Option<String>,
    /// Set where its type takes values that it does not keep whole, and `ty` does not say which.
    pub loss_check: Option<LossCheck>,
    /// Set for an array, range or composite that may round or cut a part of its value.
    pub parts: Option<super::Parts>,
    /// The names of the fields of each composite in its type, in a value's order.
    pub fields: Vec<String>,
    /// It keeps what `=` ignores: the scale of `1.50`, the sign of `-0`, or the blanks that end a
    /// CHAR of any length.
    pub keeps_spelling: bool,
    /// A write tells apart the forms of one value, as `1 day` and `24 hours`, or `[ 1]` and `[1]`.
    pub keeps_form: bool,
    /// A float whose values stand for decimals of this type, as those of MySQL's `FLOAT(10,6)` do.
    pub shown_as: Option<Type>,
}

/// How to tell that a column keeps all of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LossCheck {
    /// The stored value prints with the given one's digits. It suits only text that a server
    /// printed.
    Digits,
    /// No JSON object has two members of one name, of which only the last would stay.
    UniqueNames,
}

/// A character set other than Unicode.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub name: String,
    /// Text is read as bytes also where it has a Unicode form that converts back to other bytes.
    pub keeps_codes: bool,
}

impl Encoding {
    pub fn new(name: impl Into<String>) -> Self {
        Encoding {
            name: name.into(),
            keeps_codes: true,
        }
    }
}

impl Column {
    pub fn can_be_watermark(&self) -> bool {
        self.ty.is_exact_number() || self.ty.is_point_in_time()
    }

    /// An ordinary nullable column.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Column {
            name: name.into(),
            ty,
            declared: String::new(),
            nullable: true,
            has_default: false,
            generated: false,
            loose_collation: false,
            collation: None,
            encoding: None,
            custom_type: false,
            uncut_type: None,
            loss_check: None,
            parts: None,
            fields: Vec::new(),
            keeps_spelling: false,
            keeps_form: false,
            shown_as: None,
        }
    }
}
