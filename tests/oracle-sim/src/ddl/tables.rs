//! Whole tables: creating, altering, emptying and dropping them.

use super::Definer;
use crate::db::{Column, Key, Kind, Snapshot, State, Table, TableId};
use crate::error::Result;
use crate::exec::Env;
use crate::sql::ast::{self, Alteration, Element, Name, PartitionDefinition};
use crate::value::{Moment, Value};

impl Definer<'_> {
    pub(super) fn create_table(
        &mut self,
        name: &Name,
        elements: &[Element],
        query: Option<&ast::Query>,
        logging: bool,
        index_organized: bool,
        partitioning: Option<&(String, Vec<PartitionDefinition>)>,
    ) -> Result<()> {
        let key = self.key(name);
        self.check_creatable(&key, "TABLE")?;
        self.db.check_unused(&key)?;
        let id = self.db.tables.len();
        let object_id = self.new_id();
        self.db.tables.push(Table {
            logging,
            index_organized,
            partition_key: partitioning.map(|(key, _)| key.clone()),
            ..Table::new(key.clone(), object_id)
        });
        self.db.register(key.clone(), object_id, Kind::Table(id));
        self.object = Some((key.clone(), object_id));
        let partitions = partitioning.map_or(&[][..], |(_, partitions)| partitions);
        self.redefine(id, |definer| definer.fill(id, elements, partitions, query))
            .inspect_err(|_| {
                self.db.objects.remove(&key);
                self.db.tables[id].state = State::Purged;
            })
    }

    fn fill(
        &mut self,
        id: TableId,
        elements: &[Element],
        partitions: &[PartitionDefinition],
        query: Option<&ast::Query>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        if let Some(query) = query {
            let mut planner = self.planner();
            let query = planner.query(query)?;
            rows = query.rows(&mut self.env(planner.frames))?;
            let stored = |column: &Column| Column {
                not_null: column.not_null,
                ..Column::new(&column.name, column.ty)
            };
            self.db.tables[id].columns = query.columns.iter().map(stored).collect();
        }
        // A constraint may come before the column that it names.
        let (columns, rest): (Vec<_>, Vec<_>) = elements
            .iter()
            .partition(|element| matches!(element, Element::Column(_)));
        for element in columns.into_iter().chain(rest) {
            self.add(id, element)?;
        }
        if self.db.tables[id].index_organized && self.db.tables[id].primary_key().is_none() {
            bail!(25175, "no PRIMARY KEY constraint found");
        }
        for partition in partitions.iter() {
            self.add_partition(id, partition)?;
        }
        self.log();
        let mut planner = self.planner();
        let rules = planner.rules(id)?;
        let all = Vec::from_iter(0..self.db.tables[id].columns.len());
        let mut env = self.env(planner.frames);
        let changes = rows
            .into_iter()
            .map(|row| rules.new_row(&all, row, &mut env))
            .collect::<Result<Vec<_>>>()?;
        changes
            .into_iter()
            .try_for_each(|change| self.db.apply(self.snapshot(), id, change).map(drop))
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            scn: self.db.redo.clock.current(),
            sid: self.session.sid,
        }
    }

    pub(super) fn env(&self, frames: usize) -> Env<'_> {
        Env::new(self.db, self.session, &[], self.snapshot(), frames)
    }

    /// Changes a table wholly or not at all. DDL does not wait for open transactions.
    pub(super) fn redefine(
        &mut self,
        id: TableId,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.db.await_table(self.session.sid, id, true)?;
        let before = self.db.tables[id].clone();
        self.db.tables[id].layout = None;
        change(self).inspect_err(|_| self.db.tables[id] = before)?;
        let table = &mut self.db.tables[id];
        table.ddl_scn = self.db.redo.clock.advance(1);
        table.layout = None;
        if let Some(object) = self.db.objects.get_mut(&table.key) {
            object.last_ddl = Moment::now().date();
        }
        Ok(())
    }

    fn add(&mut self, id: TableId, element: &Element) -> Result<()> {
        match element {
            Element::Column(column) => self.add_column(id, column),
            Element::Constraint(constraint) => self.add_constraint(id, constraint),
            Element::Logging(level) => self.add_log_group(id, *level),
            Element::RowMovement => {
                self.db.tables[id].allows_row_movement = true;
                Ok(())
            }
            Element::NeverInRow(name) => {
                let table = &mut self.db.tables[id];
                let at = table.column(name)?;
                table.columns[at].never_in_row = true;
                Ok(())
            }
        }
    }

    pub(super) fn alter(&mut self, id: TableId, alteration: &Alteration) -> Result<()> {
        let table = &mut self.db.tables[id];
        match alteration {
            Alteration::Add(element) => self.add(id, element)?,
            Alteration::Modify(column) => self.modify_column(id, column)?,
            Alteration::DropColumn { name, only_hide } => self.drop_column(id, name, *only_hide)?,
            Alteration::DropUnused => self.remove_unused_columns(id)?,
            Alteration::DropConstraint(name) => self.drop_constraint(id, name.as_deref())?,
            Alteration::EnableConstraint(name, enable) => {
                self.enable_constraint(id, name, *enable)?
            }
            Alteration::DropLogging(level) => table.log_groups.retain(|(_, known)| known != level),
            Alteration::RenameColumn(old, new) => {
                if table.column(new).is_ok() {
                    bail!(957, "duplicate column name");
                }
                let column = table.column(old)?;
                table.columns[column].name.clone_from(new);
                table.version += 1;
            }
            Alteration::Rename(name) => {
                let key = Key {
                    name: name.clone(),
                    ..table.key.clone()
                };
                self.db.check_unused(&key)?;
                let old = std::mem::replace(&mut self.db.tables[id].key, key.clone());
                let object = self
                    .db
                    .objects
                    .remove(&old)
                    .expect("a live table is in the catalog");
                self.db.objects.insert(key, object);
            }
            Alteration::Move => self.move_rows(id)?,
            Alteration::RedoLogging(logging) => {
                table.logging = *logging;
                for partition in table.partitions.iter_mut() {
                    partition.logging = *logging;
                }
            }
            Alteration::RowMovement => table.allows_row_movement = true,
            Alteration::Partitions(change) => self.change_partitions(id, change)?,
        }
        Ok(())
    }

    /// Gives all rows other ROWIDs.
    pub(super) fn move_rows(&mut self, id: TableId) -> Result<()> {
        self.db.tables[id].data_object_id = self.new_id();
        let table = &mut self.db.tables[id];
        table
            .slots
            .retain(|versions| versions.last().is_some_and(|version| version.row.is_some()));
        table.rewrite(|_, _: &mut Vec<Value>| Ok(()))
    }

    fn renew_segments(&mut self, id: TableId) {
        self.db.tables[id].data_object_id = self.new_id();
        for at in 0..self.db.tables[id].partitions.len() {
            self.db.tables[id].partitions[at].data_object_id = self.new_id();
        }
    }

    pub(super) fn truncate(&mut self, name: &Name) -> Result<()> {
        let id = self.table(name, "DROP")?;
        if self.db.references(id).any(|(child, ..)| child != id) {
            bail!(
                2266,
                "unique/primary keys in table referenced by enabled foreign keys"
            );
        }
        self.redefine(id, |definer| {
            definer.renew_segments(id);
            definer.db.tables[id].slots.clear();
            definer.db.tables[id].rewrite(|_, _| Ok(()))
        })
    }

    pub(super) fn drop_table(&mut self, name: &Name, cascade: bool, purge: bool) -> Result<()> {
        let id = self.table(name, "DROP")?;
        let foreign = self.db.references(id).filter(|(child, ..)| *child != id);
        let foreign: Vec<_> = foreign
            .map(|(child, constraint, _)| (child, constraint.name.clone()))
            .collect();
        if !foreign.is_empty() && !cascade {
            bail!(
                2449,
                "unique/primary keys in table referenced by foreign keys"
            );
        }
        self.db.await_table(self.session.sid, id, true)?;
        for (child, name) in foreign.iter() {
            self.drop_constraint(*child, Some(name))?;
        }
        self.discard(id, purge);
        if !purge {
            self.text = format!("{} AS \"{}\"", self.text, self.db.tables[id].key.name);
        }
        Ok(())
    }

    pub(super) fn discard(&mut self, id: TableId, purge: bool) {
        let data_object_id = self.new_id();
        let table = &mut self.db.tables[id];
        self.db.objects.remove(&table.key);
        for user in self.db.users.values_mut() {
            user.grants
                .objects
                .retain(|(owner, name, _)| (owner, name) != (&table.key.owner, &table.key.name));
        }
        table.key.name = format!("BIN${:022}==$0", table.object_id);
        table.state = if purge {
            State::Purged
        } else {
            State::InRecycleBin
        };
        table.data_object_id = data_object_id;
        table.slots = Default::default();
        table.indexes = Default::default();
        table.constraints = Default::default();
        table.triggers = Default::default();
    }
}
