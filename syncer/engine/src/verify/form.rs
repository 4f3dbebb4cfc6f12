//! The bytes by which rows are compared: the same for two values that the target's column holds as
//! one.

use std::hash::{BuildHasher, RandomState};

use redoflow_core::data::{
    Column, Row, Value, comparable, comparable_as_spelt, comparable_as_written,
};
use redoflow_core::db::Write;

use crate::write::key_of;

pub struct Form {
    write: Write,
    /// By column. One outside `updateColumns` keeps its first value on purpose.
    compared: Vec<bool>,
    /// For a value outside the key.
    comparable: fn(Value<'_>, &Column, &mut Vec<u8>),
    /// Seeded at random, so that no data can make two different rows collide in every run.
    hasher: RandomState,
}

impl Form {
    pub fn new(write: &Write) -> Form {
        let compared = (0..write.columns.len())
            .map(|index| is_compared(write, index))
            .collect();
        Form {
            write: write.clone(),
            compared,
            comparable: comparable_as_spelt,
            hasher: RandomState::new(),
        }
    }

    /// Rows differ wherever a write would update one with the other.
    pub fn as_written(write: &Write) -> Form {
        Form {
            comparable: comparable_as_written,
            ..Form::new(write)
        }
    }

    pub fn hash(&self, bytes: &[u8]) -> u64 {
        self.hasher.hash_one(bytes)
    }

    /// Replaces `key` with the row's key. Without one, all its values stand for that.
    pub fn key(&self, row: Row<'_>, key: &mut Vec<u8>) {
        if self.write.key.is_empty() {
            let digest = self.digest(row, key);
            key.clear();
            key.extend_from_slice(&digest.to_be_bytes());
        } else {
            key_of(&self.write, row, key);
        }
    }

    pub fn digest(&self, row: Row<'_>, scratch: &mut Vec<u8>) -> u64 {
        scratch.clear();
        for (index, value) in row
            .values()
            .enumerate()
            .filter(|(index, _)| self.compared[*index])
        {
            self.encode(index, value, scratch);
        }
        self.hash(scratch)
    }

    /// No update respells a key, so `1.0` and `1.00` are one there.
    #[inline]
    fn encode(&self, index: usize, value: Value<'_>, out: &mut Vec<u8>) {
        let column = &self.write.columns[index];
        match self.write.key.contains(&index) {
            true => comparable(value, column.ty, out),
            false => (self.comparable)(value, column, out),
        }
    }

    pub fn differing_columns(&self, one: Row<'_>, other: Row<'_>) -> Vec<usize> {
        let mut left = Vec::new();
        let mut right = Vec::new();
        let differs = |&(index, (one, other)): &(usize, (Value<'_>, Value<'_>))| {
            for (value, bytes) in [(one, &mut left), (other, &mut right)] {
                bytes.clear();
                self.encode(index, value, bytes);
            }
            self.compared[index] && left != right
        };
        one.values()
            .zip(other.values())
            .enumerate()
            .filter(differs)
            .map(|(index, _)| index)
            .collect()
    }
}

pub(super) fn is_compared(write: &Write, column: usize) -> bool {
    write.key.contains(&column) || write.update_columns.contains(&column)
}
