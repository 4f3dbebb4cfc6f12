//! The order in which a table stores its columns.
//!
//! A log may give a column only by its number. Keeping the layout in step with the DDL that the
//! stream passes tells which column that was at the time.

use std::mem::discriminant;

use super::Effect;
use crate::data::{Column, Type};
use crate::names::same_but_for_case;

/// The types that share a stored form. The letter is saved with the position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Storage {
    Number = b'N',
    Float = b'F',
    Double = b'D',
    Text = b'T',
    NationalText = b'U',
    Raw = b'R',
    Moment = b'M',
    ZonedMoment = b'Z',
    LocalMoment = b'L',
    Months = b'Y',
    DayTime = b'S',
    Lob = b'B',
    Other = b'?',
    Boolean = b'O',
    Date = b'A',
    Time = b'I',
    Interval = b'V',
    Json = b'J',
}

/// For a log whose changes name their columns, so that a letter need only recall a type.
const WIDEST_TYPES: [(Storage, Type); 12] = [
    (Storage::Number, Type::NUMBER),
    (Storage::Float, Type::Float32),
    (Storage::Double, Type::Float64),
    (Storage::Text, Type::TEXT),
    (Storage::Raw, Type::BYTES),
    (Storage::Moment, Type::Timestamp { digits: 6 }),
    (Storage::ZonedMoment, Type::TimestampTz { digits: 6 }),
    (Storage::Boolean, Type::Bool),
    (Storage::Date, Type::Date),
    (Storage::Time, Type::Time { digits: 6 }),
    (
        Storage::Interval,
        Type::Interval {
            months: true,
            day_time: Some(6),
        },
    ),
    (Storage::Json, Type::Json),
];

impl Storage {
    pub fn holding(ty: Type) -> Storage {
        let ty = if ty.is_exact_number() {
            Type::NUMBER
        } else {
            ty
        };
        WIDEST_TYPES
            .iter()
            .find(|(_, widest)| discriminant(widest) == discriminant(&ty))
            .map_or(Storage::Text, |(storage, _)| *storage)
    }

    pub(super) fn widest_type(letter: u8) -> Type {
        WIDEST_TYPES
            .iter()
            .find(|(storage, _)| *storage as u8 == letter)
            .map_or(Type::TEXT, |(_, ty)| *ty)
    }
}

/// Each entry is a [`Storage`] letter and the column's name. A column that was set unused keeps its
/// place as an empty entry. Without any entry the layout is unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(pub Vec<String>);

impl Layout {
    /// For a log whose changes name their columns.
    pub fn of(columns: &[Column]) -> Layout {
        let entry = |column: &Column| Layout::entry(&column.name, Storage::holding(column.ty));
        Layout(columns.iter().map(entry).collect())
    }

    pub fn entry(name: &str, storage: Storage) -> String {
        format!("{}{name}", char::from(storage as u8))
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// In stored order, with an empty name for each unused column.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .map(|entry| entry.get(1..).unwrap_or_default())
    }

    /// The name and the [`Storage`] letter of the column at this place.
    pub fn get(&self, place: usize) -> Option<(&str, u8)> {
        let entry = self.0.get(place)?;
        Some((
            entry.get(1..).unwrap_or_default(),
            entry.bytes().next().unwrap_or(Storage::Other as u8),
        ))
    }

    /// How many columns are stored in this way.
    pub fn count(&self, storage: Storage) -> usize {
        self.0
            .iter()
            .filter(|entry| entry.starts_with(char::from(storage as u8)))
            .count()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names().position(|own| own == name)
    }

    /// The effect with its column spelt as it is here, for DDL that may use any letter case.
    pub fn respell(&self, effect: &Effect) -> Effect {
        let mut effect = effect.clone();
        if let Effect::Drop(name) | Effect::Modify(name, _) | Effect::Rename(name, _) = &mut effect
            && self.position(name).is_none()
            && let Some(own) = self.names().find(|own| same_but_for_case(own, name))
        {
            *name = own.to_owned();
        }
        effect
    }

    /// Follows one effect of DDL. Following it twice does no harm.
    pub fn follow(&mut self, effect: &Effect) {
        match effect {
            Effect::Add(name, storage) if self.is_known() && self.position(name).is_none() => {
                self.0.push(Layout::entry(name, *storage));
            }
            // The server may add a hidden column of its own with it.
            Effect::AddFilled(name) if self.position(name).is_none() => self.0.clear(),
            Effect::Modify(name, storage) => self.replace(name, |_| Layout::entry(name, *storage)),
            Effect::Rename(from, to) => self.replace(from, |entry| [&entry[..1], to].concat()),
            Effect::SetUnused(name) => self.replace(name, |_| String::new()),
            // Dropping any column also removes the unused ones.
            Effect::Drop(name) => self
                .0
                .retain(|entry| entry.get(1..).is_some_and(|own| own != name)),
            Effect::DropUnused => self.0.retain(|entry| !entry.is_empty()),
            _ => {}
        }
    }

    /// What becomes of these columns, which others may follow.
    #[must_use]
    pub fn leading_after(mut self, effects: &[Effect]) -> Layout {
        for effect in effects {
            if !matches!(effect, Effect::Add(..) | Effect::AddFilled(_)) {
                self.follow(effect);
            }
        }
        self
    }

    fn replace(&mut self, name: &str, entry: impl FnOnce(&str) -> String) {
        if let Some(at) = self.position(name) {
            self.0[at] = entry(&self.0[at]);
        }
    }
}
