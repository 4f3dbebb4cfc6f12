//! Partition maintenance. It writes no redo for the rows that it moves or removes, and keeps the
//! table's version.

use super::Definer;
use crate::db::{Bound, Partition, Slot, TableId};
use crate::error::Result;
use crate::sql::ast::{Expr, Name, PartitionChange, PartitionDefinition};
use crate::value::Value;

fn check_order(earlier: &Bound<Value>, later: &Bound<Value>) -> Result<()> {
    match (earlier, later) {
        (Bound::Below(lower), Bound::Below(upper)) if lower < upper => Ok(()),
        (Bound::Below(_), Bound::Highest) | (Bound::Hashed, Bound::Hashed) => Ok(()),
        (Bound::Among(taken), Bound::Among(values)) => {
            if values.iter().any(|value| taken.contains(value)) {
                bail!(14312, "Value already exists in partition");
            }
            Ok(())
        }
        (Bound::Among(_), Bound::Others) => Ok(()),
        (Bound::Others, _) => bail!(14323, "cannot add partition when DEFAULT partition exists"),
        _ => bail!(
            14074,
            "partition bound must collate higher than that of the last partition"
        ),
    }
}

impl Definer<'_> {
    pub(super) fn add_partition(
        &mut self,
        id: TableId,
        definition: &PartitionDefinition,
    ) -> Result<()> {
        let bound = match &definition.bound {
            Bound::Below(limit) => Bound::Below(self.bound(id, limit)?),
            Bound::Among(values) => {
                let values = values.iter().map(|value| self.bound(id, value));
                Bound::Among(values.collect::<Result<_>>()?)
            }
            Bound::Highest => Bound::Highest,
            Bound::Others => Bound::Others,
            Bound::Hashed => Bound::Hashed,
        };
        for earlier in &self.db.tables[id].partitions {
            if earlier.name == definition.name {
                bail!(14013, "duplicate partition name");
            }
            check_order(&earlier.bound, &bound)?;
        }
        let mut partition = self.new_partition(id, &definition.name, bound);
        partition.logging = definition.logging.unwrap_or(partition.logging);
        self.db.tables[id].partitions.push(partition);
        Ok(())
    }

    pub(super) fn change_partitions(
        &mut self,
        id: TableId,
        change: &PartitionChange,
    ) -> Result<()> {
        let table = &mut self.db.tables[id];
        match change {
            PartitionChange::Add(definition) => self.add_partition(id, definition)?,
            PartitionChange::Logging(name, logging) => {
                let at = table.partition(name)?;
                table.partitions[at].logging = *logging;
            }
            PartitionChange::Drop(name) => {
                let at = table.partition(name)?;
                self.take_rows(id, at)?;
                self.db.tables[id].partitions.remove(at);
            }
            PartitionChange::Truncate(name) => {
                let at = table.partition(name)?;
                self.take_rows(id, at)?;
                self.db.tables[id].partitions[at].data_object_id = self.new_id();
            }
            PartitionChange::Split {
                name,
                at,
                into: [lower, upper],
            } => {
                let place = table.partition(name)?;
                let top = table.partitions[place].bound.clone();
                let middle = Bound::Below(self.bound(id, at)?);
                let halves = vec![
                    self.new_partition(id, lower, middle),
                    self.new_partition(id, upper, top),
                ];
                self.replace_partitions(id, place, place, halves)?;
            }
            PartitionChange::Merge {
                names: [lower, upper],
                into,
            } => {
                let first = table.partition(lower)?;
                let last = table.partition(upper)?;
                if last != first + 1 {
                    bail!(14274, "partitions being merged are not adjacent");
                }
                let top = table.partitions[last].bound.clone();
                let whole = self.new_partition(id, into, top);
                self.replace_partitions(id, first, last, vec![whole])?;
            }
            PartitionChange::Exchange(name, other) => {
                let at = table.partition(name)?;
                self.exchange(id, at, other)?;
            }
        }
        Ok(())
    }

    fn bound(&self, id: TableId, bound: &Expr) -> Result<Value> {
        let table = &self.db.tables[id];
        let key = table
            .partition_key
            .as_ref()
            .ok_or_else(|| ora!(14501, "object is not partitioned"))?;
        let mut planner = self.planner();
        let bound = planner
            .expr(bound)?
            .converted(table.columns[table.column(key)?].ty)?;
        bound.expr.eval(&mut self.env(planner.frames))
    }

    fn new_partition(&mut self, id: TableId, name: &str, bound: Bound<Value>) -> Partition {
        let object_id = self.new_id();
        let logging = self.db.tables[id].logging;
        Partition {
            name: name.into(),
            bound,
            logging,
            object_id,
            data_object_id: object_id,
        }
    }

    fn replace_partitions(
        &mut self,
        id: TableId,
        first: usize,
        last: usize,
        new: Vec<Partition>,
    ) -> Result<()> {
        self.db.tables[id].partitions.splice(first..=last, new);
        self.move_rows(id)
    }

    /// Empties a partition.
    fn take_rows(&mut self, id: TableId, partition: usize) -> Result<Vec<Slot>> {
        let table = &mut self.db.tables[id];
        let object_id = table.partitions[partition].object_id;
        let slots: Vec<usize> = table
            .rows()
            .filter(|(_, row)| table.is_in_partition(row, object_id))
            .map(|(slot, _)| slot)
            .collect();
        let mut taken = Vec::new();
        for slot in slots {
            taken.push(std::mem::take(&mut table.slots[slot]));
        }
        table.rewrite(|_, _| Ok(())).map(|()| taken)
    }

    /// The two swap their segments.
    fn exchange(&mut self, id: TableId, at: usize, other: &Name) -> Result<()> {
        let other = self.db.table_id(&self.key(other))?;
        let table = &self.db.tables[id];
        let stage = &self.db.tables[other];
        if !table
            .columns
            .iter()
            .map(|column| column.ty)
            .eq(stage.columns.iter().map(|column| column.ty))
        {
            bail!(
                14097,
                "column type or size mismatch in ALTER TABLE EXCHANGE PARTITION"
            );
        } else if !stage
            .rows()
            .all(|(_, row)| table.is_in_partition(row, table.partitions[at].object_id))
        {
            bail!(
                14099,
                "all rows in table do not qualify for specified partition"
            );
        }
        self.redefine(other, |definer| {
            let leaving = definer.take_rows(id, at)?;
            let object_id = definer.new_id();
            let [table, stage] = definer
                .db
                .tables
                .get_disjoint_mut([id, other])
                .expect("only one has partitions");
            table
                .slots
                .extend(std::mem::replace(&mut stage.slots, leaving));
            table.partitions[at].object_id = object_id;
            std::mem::swap(
                &mut table.partitions[at].data_object_id,
                &mut stage.data_object_id,
            );
            table.rewrite(|_, _| Ok(()))?;
            stage.rewrite(|_, _| Ok(()))
        })
    }
}
