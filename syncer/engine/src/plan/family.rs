//! Sorts types by what their values mean, and says when a column can go on taking values that have
//! changed from one kind to another.

use redoflow_core::data::Type;
use redoflow_core::db::{ColumnUse, Dialect};

/// Between the types of one family a value either stays what it is or does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Family {
    // Saved state holds these letters.
    Bool = b'b',
    Number = b'n',
    Text = b't',
    Bytes = b'y',
    WallClock = b'w',
    Instant = b'i',
    Duration = b'd',
    Uuid = b'u',
    Json = b'j',
    Other = b'o',
}

impl Family {
    pub fn of(ty: Type) -> Family {
        match ty {
            Type::Bool => Family::Bool,
            Type::Int { .. }
            | Type::Decimal { .. }
            | Type::Number { .. }
            | Type::Float32
            | Type::Float64 => Family::Number,
            Type::Text { .. } => Family::Text,
            Type::Bytes { .. } => Family::Bytes,
            Type::Date | Type::Timestamp { .. } => Family::WallClock,
            Type::TimestampTz { .. } => Family::Instant,
            Type::Time { .. } | Type::Interval { .. } => Family::Duration,
            Type::Uuid => Family::Uuid,
            Type::Json => Family::Json,
            Type::Other | Type::Unsupported => Family::Other,
        }
    }

    pub fn letter(self) -> u8 {
        self as u8
    }

    pub fn from_letter(letter: u8) -> Option<Family> {
        use Family::*;
        let all = [
            Bool, Number, Text, Bytes, WallClock, Instant, Duration, Uuid, Json, Other,
        ];
        all.into_iter().find(|family| family.letter() == letter)
    }

    /// Ends "it is now".
    pub fn in_words(self) -> &'static str {
        match self {
            Family::Bool => "a boolean",
            Family::Number => "a number",
            Family::Text => "text",
            Family::Bytes => "bytes",
            Family::WallClock => "a date or time without a zone",
            Family::Instant => "a time with a zone",
            Family::Duration => "a time of day or an interval",
            Family::Uuid => "a UUID",
            Family::Json => "JSON",
            Family::Other => "of another type",
        }
    }
}

/// Values that were of the family `former` and now have the type `now`, which is of another.
#[derive(Clone, Copy)]
pub(super) struct FamilyChange {
    pub former: Family,
    pub now: Type,
}

impl FamilyChange {
    /// What would become of the values in a column of the type `held`. `None` if they stay what
    /// they are.
    pub fn harm(self, held: Type, target: &dyn Dialect) -> Option<&'static str> {
        let natural = target.natural_type(self.now, ColumnUse::Value);
        let is_natural = natural.is_some_and(|(ty, _)| Family::of(ty) == Family::of(held));
        match (Family::of(self.now), Family::of(held)) {
            (Family::Instant, Family::WallClock) if self.former == Family::WallClock => {
                Some("shift them to another zone")
            }
            (now, held) if now == held || is_natural => None,
            (_, Family::Other) if target.capabilities().limits.any_value => None,
            (Family::Bytes, Family::Text) => Some("get them as hex among its texts"),
            (_, Family::Text) | (Family::Bool, Family::Number) => None,
            _ => Some("read them as its own type"),
        }
    }
}
