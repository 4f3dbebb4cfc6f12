//! Keeps a stream's target usable when its source gives up a column, a name or a NOT NULL.
//!
//! Only what the source has changed is followed. A target that was stricter than its source from
//! the start stays so.

use std::collections::BTreeSet;

use redoflow_core::data::Column;
use redoflow_core::db::{Ddl, LetterCase, Table};
use redoflow_core::{Result, bail, names};
use redoflow_crds::{SchemaChanges, WriteMode};

use super::input::Input;
use super::request::Request;
use crate::plan::{Origin, TableMapping, layout};

/// What a mapping wrote when it was last planned, by the names of the target's columns.
#[derive(Clone, Debug, Default)]
pub struct Filled {
    pub all: BTreeSet<String>,
    /// Those that copy a NOT NULL column.
    pub never_null: BTreeSet<String>,
}

impl Filled {
    pub fn by(mapping: &TableMapping) -> Filled {
        let mut filled = Filled::default();
        for mapped in &mapping.mapped {
            filled.all.insert(mapped.target.clone());
            if mapped
                .source_column()
                .is_some_and(|column| !column.nullable)
            {
                filled.never_null.insert(mapped.target.clone());
            }
        }
        filled
    }

    fn has(&self, column: &str) -> bool {
        self.all
            .iter()
            .any(|name| names::same_but_for_case(name, column))
    }
}

fn has_namesake(table: &Table, name: &str) -> bool {
    table
        .columns
        .iter()
        .any(|column| names::same_but_for_case(&column.name, name))
}

impl Request<'_> {
    fn filled_from(&self, source: &Table) -> Option<&Filled> {
        let is_followed = self.planner.spec.schema_changes() != SchemaChanges::Ignore
            && !self.planner.dropped.contains_key(&source.name);
        self.planner
            .filled
            .get(&self.mapping_name(&source.name))
            .filter(|_| is_followed)
    }

    /// The columns that were being filled, and that somebody has dropped from the target.
    pub(super) fn dropped_columns(&self, sources: &[Table], target: &Table) -> Vec<String> {
        let filled = sources
            .iter()
            .filter_map(|source| self.filled_from(source))
            .flat_map(|filled| &filled.all);
        let dropped: BTreeSet<&String> =
            filled.filter(|name| !has_namesake(target, name)).collect();
        dropped.into_iter().cloned().collect()
    }

    /// Renames the key columns of `target` that the source has renamed, and gives the DDL.
    ///
    /// Any other column is added under its new name beside the old one, but a key cannot be left
    /// empty.
    pub(super) fn follow_renamed_key(
        &self,
        sources: &[Table],
        target: &mut Table,
    ) -> Result<Vec<Ddl>> {
        let dialect = self.planner.target.dialect();
        let case = LetterCase::between(self.planner.source.dialect(), dialect);
        let mut ddl = Vec::new();
        for (old, source_name) in self.renamed_key_columns(sources, target) {
            let new = dialect.created_name(&source_name, case);
            let statements = dialect.renaming(&target.name, &old, &new);
            self.require_evolve(
                &format!(
                    "{}.{old} is now called {source_name} in the source",
                    target.name
                ),
                &statements,
            )?;
            ddl.extend(statements);
            let in_columns = target.columns.iter_mut().map(|column| &mut column.name);
            let in_indexes = target
                .indexes
                .iter_mut()
                .flat_map(|index| &mut index.columns);
            for name in in_columns.chain(in_indexes).filter(|name| **name == old) {
                name.clone_from(&new);
            }
        }
        Ok(ddl)
    }

    /// Each as its name in the target and its new name in the source.
    fn renamed_key_columns(&self, sources: &[Table], target: &Table) -> Vec<(String, String)> {
        let spec = &self.entry.table;
        let is_by_name = self.entry.mode == WriteMode::Upsert
            && spec.columns.is_empty()
            && spec.primary_key.is_empty();
        let [source] = sources else { return Vec::new() };
        let (Some(filled), Some(source_key), Some(target_key)) =
            (self.filled_from(source), source.key(), target.key())
        else {
            return Vec::new();
        };
        if !is_by_name || self.shared || source_key.columns.len() != target_key.columns.len() {
            return Vec::new();
        }
        let is_renamed = |(old, new): &(&String, &String)| {
            filled.has(old)
                && !has_namesake(source, old)
                && !has_namesake(target, new)
                && self.was_called(source, new, old)
        };
        let pairs = target_key.columns.iter().zip(&source_key.columns);
        pairs
            .filter(is_renamed)
            .map(|(old, new)| (old.clone(), new.clone()))
            .collect()
    }

    /// A renamed column keeps its type, and never moves towards the end of its table, where new
    /// ones go.
    fn was_called(&self, source: &Table, name: &str, old_name: &str) -> bool {
        let known = self.planner.layouts.get(&self.mapping_name(&source.name));
        let place = source.columns.iter().position(|column| column.name == name);
        let (Some(known), Some(place)) = (known, place) else {
            return false;
        };
        [
            old_name.to_owned(),
            old_name.to_uppercase(),
            old_name.to_lowercase(),
        ]
        .into_iter()
        .any(|name| {
            let as_it_was = Column {
                name,
                ..source.columns[place].clone()
            };
            layout::place(known, &as_it_was).is_some_and(|old_place| place <= old_place)
        })
    }

    /// Lets the columns of `target` take NULL for which the source no longer always has a value,
    /// and gives the DDL.
    pub(super) fn lift_not_null(
        &self,
        inputs: &[Input<'_>],
        key: &[String],
        target: &mut Table,
    ) -> Result<Vec<Ddl>> {
        let mut ddl = Vec::new();
        for column in &mut target.columns {
            let is_required = !column.nullable && !column.generated && !key.contains(&column.name);
            if !is_required
                || !inputs
                    .iter()
                    .any(|input| self.no_longer_fills(input, column))
            {
                continue;
            }
            column.nullable = true;
            let statements = self
                .planner
                .target
                .dialect()
                .allowing_nulls(&target.name, column);
            let change = format!(
                "{}.{} is NOT NULL, and the source no longer always fills it",
                target.name, column.name
            );
            self.require_evolve(&change, &statements)?;
            ddl.extend(statements);
        }
        Ok(ddl)
    }

    fn no_longer_fills(&self, input: &Input<'_>, column: &Column) -> bool {
        let Some(filled) = self.filled_from(&input.table) else {
            return false;
        };
        let is_gone = filled.has(&column.name)
            && self.entry.table.columns.is_empty()
            && !has_namesake(&input.table, &column.name);
        match input
            .mapped
            .iter()
            .find(|mapped| mapped.target == column.name)
            .map(|mapped| &mapped.origin)
        {
            Some(Origin::Column(source)) => {
                source.nullable && filled.never_null.contains(&column.name)
            }
            // Another table that goes into this target still has the column.
            Some(Origin::Constant(None)) => is_gone,
            Some(_) => false,
            None => is_gone && !column.has_default,
        }
    }

    fn require_evolve(&self, change: &str, statements: &[Ddl]) -> Result<()> {
        if self.planner.spec.schema_changes() == SchemaChanges::Stop {
            let by_hand = self.planner.target.dialect().how_to_alter(statements);
            bail!(
                SchemaChanged,
                "{change}, and schemaChanges is Stop; set it to Evolve, or {by_hand}"
            );
        }
        Ok(())
    }
}
