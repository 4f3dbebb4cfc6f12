//! The clauses that make and maintain partitions.

use super::Parser;
use super::ast::{Expr, PartitionChange, PartitionDefinition};
use crate::db::Bound;
use crate::error::Result;

impl Parser<'_> {
    /// After `PARTITION BY`: the key column and the partitions.
    pub(super) fn partitioning(&mut self) -> Result<(String, Vec<PartitionDefinition>)> {
        let methods = ["RANGE", "LIST", "HASH"].map(|method| (method, method));
        let method = self.choose(&methods).ok_or_else(|| self.unimplemented())?;
        let key = self.enclosed(Self::identifier)?;
        let partitions = self.enclosed_list(Self::partition_definition)?;
        if partitions.iter().any(|it| it.bound.method() != method) {
            return Err(self.unimplemented());
        }
        Ok((key, partitions))
    }

    fn partition_definition(&mut self) -> Result<PartitionDefinition> {
        Ok(PartitionDefinition {
            name: self.partition_name()?,
            bound: self.partition_bound()?,
            logging: self.logging_clause(),
        })
    }

    fn partition_bound(&mut self) -> Result<Bound<Expr>> {
        Ok(if self.take("VALUES LESS THAN ( MAXVALUE )") {
            Bound::Highest
        } else if self.take("VALUES LESS THAN") {
            Bound::Below(self.enclosed(Self::expr)?)
        } else if self.take("VALUES ( DEFAULT )") {
            Bound::Others
        } else if self.take("VALUES") {
            Bound::Among(self.enclosed_list(Self::expr)?)
        } else {
            Bound::Hashed
        })
    }

    fn partition_name(&mut self) -> Result<String> {
        self.expect("PARTITION")?;
        self.identifier()
    }

    pub(super) fn partition_change(&mut self) -> Result<Option<PartitionChange>> {
        let change = if self.at("ADD PARTITION") && self.take("ADD") {
            PartitionChange::Add(self.partition_definition()?)
        } else if self.take("MODIFY PARTITION") {
            PartitionChange::Logging(
                self.identifier()?,
                self.logging_clause().ok_or_else(|| self.unimplemented())?,
            )
        } else if self.take("DROP PARTITION") {
            PartitionChange::Drop(self.identifier()?)
        } else if self.take("TRUNCATE PARTITION") {
            PartitionChange::Truncate(self.identifier()?)
        } else if self.take("SPLIT PARTITION") {
            let name = self.identifier()?;
            self.expect("AT")?;
            let at = self.enclosed(Self::expr)?;
            self.expect("INTO")?;
            let into = self
                .enclosed_list(Self::partition_name)?
                .try_into()
                .map_err(|_| self.unimplemented())?;
            PartitionChange::Split { name, at, into }
        } else if self.take("MERGE PARTITIONS") {
            let names = self
                .list(Self::identifier)?
                .try_into()
                .map_err(|_| self.unimplemented())?;
            self.expect("INTO")?;
            PartitionChange::Merge {
                names,
                into: self.partition_name()?,
            }
        } else if self.take("EXCHANGE PARTITION") {
            let name = self.identifier()?;
            self.expect("WITH TABLE")?;
            PartitionChange::Exchange(name, self.name()?)
        } else {
            return Ok(None);
        };
        self.take_any(&["UPDATE INDEXES", "UPDATE GLOBAL INDEXES"]);
        Ok(Some(change))
    }
}
