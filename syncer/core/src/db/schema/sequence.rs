//! Sequences and identities.

use crate::db::TableName;

#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    /// For an identity that has no name of its own, its table's.
    pub name: TableName,
    pub identity: Option<Identity>,
    pub start: i128,
    pub step: i128,
    /// `None` for as far as its type goes.
    pub min: Option<i128>,
    pub max: Option<i128>,
    pub cycles: bool,
    /// The size of its integers, where it has one of its own.
    pub bits: Option<u8>,
    /// It has given out no value from here on. `None` if that is unknown, or not counted.
    pub next: Option<i128>,
    /// How many values before `next` the server may still hold in its cache.
    pub cached: i128,
    /// This login sees nothing of it but its name.
    pub is_hidden: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub table: TableName,
    pub column: String,
    /// It refuses a value from an ordinary insert.
    pub is_always: bool,
}

/// A column whose default draws from a sequence.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub column: String,
    pub sequence: Sequence,
    /// The sequence is dropped with the column.
    pub owns_sequence: bool,
}

impl Sequence {
    /// One that counts up from 1.
    pub fn new(name: TableName) -> Sequence {
        Sequence {
            name,
            identity: None,
            start: 1,
            step: 1,
            min: None,
            max: None,
            cycles: false,
            bits: None,
            next: None,
            cached: 0,
            is_hidden: false,
        }
    }

    pub fn hidden(name: TableName) -> Sequence {
        Sequence {
            is_hidden: true,
            ..Sequence::new(name)
        }
    }

    /// Its start, shifted to where a restart or a new step has put the values that follow.
    pub fn start_in_step(&self) -> i128 {
        let distance = self.next.map_or(0, |next| next - self.start);
        let direction = self.step.signum();
        self.start + (distance * direction).rem_euclid(self.step) * direction
    }

    pub fn counts_up_by_one(&self) -> bool {
        self.step == 1 && self.start >= 1 && !self.cycles
    }

    pub fn earliest_next(&self) -> Option<i128> {
        self.next.map(|next| next - self.cached * self.step)
    }

    /// How many values must be drawn, from `next` on, until the following one lies beyond `value`.
    pub fn draws_to_pass(&self, next: i128, value: i128) -> i128 {
        let distance = (value - next) * self.step.signum();
        match distance {
            ..0 => 0,
            _ => distance / self.step.abs() + 1,
        }
    }

    /// Whether it is known that it will not give `value`, nor any before it.
    pub fn is_past(&self, value: i128) -> bool {
        let earliest = self.earliest_next();
        earliest.is_some_and(|earliest| self.draws_to_pass(earliest, value) == 0)
    }

    /// Whether it has any value beyond `value`.
    pub fn can_pass(&self, value: i128) -> bool {
        match self.step > 0 {
            true => self.max.is_none_or(|max| value < max),
            false => self.min.is_none_or(|min| value > min),
        }
    }

    /// It has given out no value beyond this.
    pub fn last_used(&self) -> Option<i128> {
        Some(self.next? - self.step)
    }
}

impl Counter {
    /// MySQL's and SQLite's: the table itself counts.
    pub fn of_table(table: &TableName, column: &str, next: Option<i128>) -> Counter {
        let identity = Identity {
            table: table.clone(),
            column: column.to_owned(),
            is_always: false,
        };
        Counter {
            column: column.to_owned(),
            sequence: Sequence {
                identity: Some(identity),
                next,
                ..Sequence::new(table.clone())
            },
            owns_sequence: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_passes_a_value_in_its_own_steps() {
        let by = |step| Sequence {
            step,
            ..Sequence::new(TableName::default())
        };
        assert_eq!(by(10).draws_to_pass(3, 2), 0);
        assert_eq!(by(10).draws_to_pass(3, 3), 1);
        assert_eq!(by(10).draws_to_pass(3, 22), 2);
        assert_eq!(by(-1).draws_to_pass(-1, -5), 5);
        assert_eq!(by(-1).draws_to_pass(-1, 5), 0);
    }
}
