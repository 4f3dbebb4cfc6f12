//! Plans what one entry writes to one table, gathering every problem and not only the first.

use std::sync::Arc;

use redoflow_core::db::{LetterCase, Relation, TableName};
use redoflow_core::{Error, Result, names};
use redoflow_crds::WriteMode;

use super::TargetPlan;
use super::input::{Input, align};
use super::marking::{map_marker, revive_marked_rows};
use super::refusals::mismatches;
use super::shaping::{drop_needless_checks, map_computed};
use crate::plan::catalog::Catalog;
use crate::plan::columns::Mapper;
use crate::plan::{Entry, Planner, key};

pub(in crate::plan) struct Request<'a> {
    pub planner: &'a Planner<'a>,
    pub entry: &'a Arc<Entry>,
    pub target: &'a TableName,
    pub sources: &'a [Relation],
    pub shared: bool,
    /// The source may show what is written to the target.
    pub is_one_database: bool,
}

type Problems = Vec<Error>;

fn one(error: Error) -> Problems {
    vec![error]
}

fn unless(problems: Problems) -> Result<(), Problems> {
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

impl Request<'_> {
    pub async fn plan(
        &self,
        source: &mut Catalog,
        target: &mut Catalog,
    ) -> Result<TargetPlan, Problems> {
        let (mut existing, mut ddl) = self.describe_target(target).await.map_err(one)?;
        let dialect = self.planner.target.dialect();
        let is_like = self.is_between_like_databases();
        let relations = self.present_sources();
        let mut sources = Vec::new();
        for from in &relations {
            let table = self.describe_source(from, existing.as_ref(), source).await;
            sources.push(table.map_err(one)?);
        }
        let mut dropped = Vec::new();
        if let Some(table) = &mut existing {
            dropped = self.dropped_columns(&sources, table);
            ddl.extend(self.follow_renamed_key(&sources, table).map_err(one)?);
        }
        let mapper = Mapper {
            entry: self.entry,
            schema_changes: self.planner.spec.schema_changes(),
            type_mappings: &self.planner.spec.type_mappings,
            dialect,
            target: existing.as_ref(),
            case: LetterCase::between(self.planner.source.dialect(), dialect),
            dropped: &dropped,
        };

        let mut problems = Problems::new();
        let mut inputs = Vec::new();
        for (from, table) in relations.iter().zip(sources) {
            inputs.push(
                self.input(&mapper, from, table, source, &mut problems)
                    .await,
            );
        }
        let mapping_is_whole = problems.is_empty();
        let deletion_mark = self
            .entry
            .table
            .mark_deleted
            .as_ref()
            .map(|mark| map_marker(mark, &mapper, &mut inputs));
        let deletion_mark = match deletion_mark.transpose() {
            Ok(mark) => mark,
            Err(error) => {
                problems.push(error);
                None
            }
        };
        align(&mut inputs);
        let key = match self.entry.mode {
            WriteMode::History => Ok(Vec::new()),
            // Events cannot skip a key that is there, so each row must be read just once.
            WriteMode::Insert if dialect.capabilities().commits_events() && !self.entry.deletes => {
                Ok(Vec::new())
            }
            _ => {
                let Input { table, mapped, .. } = &inputs[0];
                key::choose(&mapper, table, mapped, self.key_of_dropped(table))
            }
        };
        let key = match key {
            Ok(key) => key,
            // A column that could not be mapped would explain it.
            Err(_) if !mapping_is_whole => Vec::new(),
            Err(error) => {
                problems.push(error);
                Vec::new()
            }
        };

        let choices = self
            .choose_types(&mapper, &inputs, &key, source, target)
            .await
            .map_err(one)?;
        let (mut table, alterations, mut names) =
            self.shape(&mapper, &inputs, &key, &choices, &mut problems);
        ddl.extend(alterations);
        if existing.is_some() && problems.is_empty() {
            ddl.extend(self.lift_not_null(&inputs, &key, &mut table).map_err(one)?);
        }
        let was_dropped =
            |name: &&String| dropped.iter().any(|it| names::same_but_for_case(it, name));
        let restored_columns = names.iter().filter(was_dropped).cloned().collect();
        let is_present = |name: &&String| {
            existing
                .as_ref()
                .is_some_and(|it| it.column(name).is_some())
        };
        let present_columns = names.iter().filter(is_present).cloned().collect();
        problems.extend(inputs.iter().flat_map(|input| mismatches(input, &table)));
        problems.extend(self.unfilled(&table, &names).filter(|_| mapping_is_whole));
        problems.extend(self.check_ownership(&table, &key).err());
        unless(problems)?;

        // The steps below change how values travel, and not what they are.
        let layouts = Vec::from_iter(inputs.iter().map(|input| self.layout(input, &table)));
        if self.planner.maps_computed && self.entry.mode != WriteMode::History {
            map_computed(&table, &mut inputs, &mut names);
        }
        if is_like {
            self.carry_as_stored(&mut table, &mut inputs, &key);
        }
        drop_needless_checks(&mut table, &inputs, is_like);
        let mut write = self.write(&table, &names, &key).map_err(one)?;
        if dialect.capabilities().commits_events() {
            let subject = self.subject(&mapper, &inputs, &table, source).await;
            write.subject = Some(subject.map_err(one)?.into());
        }
        let deletion_mark = deletion_mark
            .map(|(name, text)| self.deletion_mark(&table, &name, text))
            .transpose()
            .map_err(one)?;
        if let (Some(deletion_mark), Some(sql)) = (&deletion_mark, dialect.sql()) {
            revive_marked_rows(&mut write, deletion_mark, sql);
        }
        let keys_are_unique = matches!(&inputs[..], [only] if !only.table.family.has_heirs() && key::is_unique(&only.table, &only.mapped, &table, &key));
        let entry = self.entry_for(&inputs);
        let mappings = inputs
            .into_iter()
            .zip(layouts)
            .map(|(input, layout)| self.mapping(&entry, input, layout, &write))
            .collect::<Result<_>>()
            .map_err(one)?;
        let exists = existing.is_some();
        let target_plan = TargetPlan {
            restored_columns,
            present_columns,
            entry,
            table,
            exists,
            ddl,
            write,
            deletion_mark,
            mappings,
            keys_are_unique,
            shared: self.shared,
            triggered: Default::default(),
        };
        unless(self.unwritable(&target_plan))?;
        Ok(target_plan)
    }

    pub(super) fn is_between_like_databases(&self) -> bool {
        let Planner { source, target, .. } = self.planner;
        target.dialect().is_like(source.dialect())
    }

    /// A mapping that no longer shares its target keeps the name under which its position was
    /// saved.
    pub(super) fn mapping_name(&self, source: &TableName) -> String {
        let is_former_name = |name: &&TableName| self.planner.renamed.get(name) == Some(source);
        let source = self
            .sources
            .iter()
            .filter_map(Relation::table)
            .find(is_former_name)
            .unwrap_or(source);
        let plain = format!("{source} -> {}", self.target);
        let marked = format!("{plain} #{}", redoflow_core::names::digest(self.identity()));
        if self.shared || self.planner.layouts.contains_key(&marked) {
            marked
        } else {
            plain
        }
    }

    /// Tells apart the entries that copy one table into one table, wherever they stand in the list.
    fn identity(&self) -> [&str; 4] {
        let entry = self.entry;
        [
            &entry.query,
            &entry.where_sql,
            &entry.table.filter,
            &entry.table.target_scope,
        ]
        .map(|text| text.as_deref().unwrap_or_default())
    }
}
