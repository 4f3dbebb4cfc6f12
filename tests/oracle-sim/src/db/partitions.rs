//! Range, list and hash partitions on one column. Each has its own ids, but all rows share the
//! table's slots and ROWIDs.

use super::Table;
use crate::error::Result;
use crate::value::Value;

#[derive(Clone)]
pub struct Partition {
    pub name: String,
    pub bound: Bound<Value>,
    pub logging: bool,
    pub object_id: u32,
    pub data_object_id: u32,
}

/// The values that a partition takes.
#[derive(Debug, Clone, PartialEq)]
pub enum Bound<T> {
    Below(T),
    /// MAXVALUE.
    Highest,
    Among(Vec<T>),
    /// DEFAULT.
    Others,
    Hashed,
}

impl<T> Bound<T> {
    pub fn method(&self) -> &'static str {
        match self {
            Bound::Below(_) | Bound::Highest => "RANGE",
            Bound::Among(_) | Bound::Others => "LIST",
            Bound::Hashed => "HASH",
        }
    }
}

impl Table {
    /// `None` if the table has no partitions.
    pub fn partition_of(&self, row: &[Value]) -> Result<Option<&Partition>> {
        let Some(key) = &self.partition_key else {
            return Ok(None);
        };
        let value = &row[self.column(key)?];
        // Not the server's own hash, which it does not document.
        let hash = || format!("{value:?}").bytes().map(usize::from).sum::<usize>();
        let takes = |(place, partition): &(usize, &Partition)| match &partition.bound {
            Bound::Below(limit) => !value.is_null() && value < limit,
            Bound::Among(values) => values.contains(value),
            Bound::Highest | Bound::Others => true,
            Bound::Hashed => hash() % self.partitions.len() == *place,
        };
        match self.partitions.iter().enumerate().find(takes) {
            None => bail!(
                14400,
                "inserted partition key does not map to any partition"
            ),
            Some((_, partition)) => Ok(Some(partition)),
        }
    }

    pub fn is_in_partition(&self, row: &[Value], object_id: u32) -> bool {
        matches!(self.partition_of(row), Ok(Some(partition)) if partition.object_id == object_id)
    }

    pub fn partition(&self, name: &str) -> Result<usize> {
        let found = self
            .partitions
            .iter()
            .position(|partition| partition.name == name);
        found.ok_or_else(|| ora!(2149, "Specified partition does not exist"))
    }
}
