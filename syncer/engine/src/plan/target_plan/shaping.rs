//! Works out the target's columns for one target plan.

use redoflow_core::data::{self, Column, LossCheck, Type};
use redoflow_core::db::{Ddl, Table};
use redoflow_core::log::Notation;
use redoflow_core::names::{self, UNDER_COLUMNS};
use redoflow_core::{Error, Result, error, history};
use redoflow_crds::WriteMode;

use super::input::Input;
use super::request::Request;
use crate::plan::catalog::Catalog;
use crate::plan::columns::Mapper;
use crate::plan::created::{Choice, Chooser, Origins};
use crate::plan::shape::{Need, Shape};
use crate::plan::{Mapped, unconverted};

impl Request<'_> {
    /// One for each mapped column.
    pub(super) async fn choose_types(
        &self,
        mapper: &Mapper<'_>,
        inputs: &[Input<'_>],
        key: &[String],
        source: &mut Catalog,
        target: &mut Catalog,
    ) -> Result<Vec<Choice>> {
        let mut origins = Vec::new();
        for input in inputs {
            let changed = input
                .mapped
                .iter()
                .map(|mapped| self.has_changed(input, mapped))
                .collect();
            origins.push(Origins {
                from: input.from,
                table: &input.table,
                mapped: &input.mapped,
                changed,
            });
        }
        let where_sql = self.entry.where_sql.as_ref();
        let chooser = Chooser {
            name: self.target,
            existing: mapper.target,
            inputs: &origins,
            key,
            where_sql,
        };
        let mut choices = chooser.choose(source, target).await?;
        // Anywhere else a column gets NULLs of ours, which its domain might refuse.
        let is_plain_copy =
            mapper.target.is_none() && inputs.len() == 1 && self.entry.mode != WriteMode::History;
        if self.planner.spec.copy_schema() && is_plain_copy {
            for twin in choices.iter_mut().flat_map(|choice| &mut choice.twin) {
                twin.creations = std::mem::take(&mut twin.creations_with_rules);
            }
        }
        Ok(choices)
    }

    /// The target with room for every input, its DDL, and the names of the columns to write.
    pub(super) fn shape(
        &self,
        mapper: &Mapper<'_>,
        inputs: &[Input<'_>],
        key: &[String],
        choices: &[Choice],
        problems: &mut Vec<Error>,
    ) -> (Table, Vec<Ddl>, Vec<String>) {
        let is_history = self.entry.mode == WriteMode::History;
        let own_name = |name: &str| match mapper.namesake(name) {
            Ok(Some(column)) => column.name.clone(),
            _ => mapper.dialect.usual_name(name),
        };
        let mut names: Vec<String> = inputs[0]
            .mapped
            .iter()
            .map(|mapped| mapped.target.clone())
            .collect();
        let capabilities = mapper.dialect.capabilities();
        // No event shows these names, so they give way to the source's.
        let added_name = |name: &str, taken: &[String]| match capabilities.takes_events() {
            true => names::unused(name, taken.iter().map(String::as_str)),
            false => own_name(name),
        };
        if is_history {
            for name in names.clone() {
                let before = format!("{}{name}", history::BEFORE_PREFIX);
                names.push(added_name(&before, &names));
            }
        }
        let mut shape = Shape::new(
            mapper.dialect,
            mapper.schema_changes,
            self.target,
            mapper.target.cloned(),
        );
        for input in inputs {
            for (name, (mapped, choice)) in
                names.iter().zip(input.mapped.iter().zip(choices).cycle())
            {
                let changed = self.has_changed(input, mapped);
                let current = mapper.target.and_then(|table| table.column(name));
                let change = current.and_then(|it| self.family_change(input, mapped, it));
                let was_alike = |it: &Column| self.was_declared_as(input, mapped, &it.declared);
                let need = Need {
                    name,
                    ty: choice.ty.unwrap_or(mapped.ty),
                    nullable: is_history
                        || mapped.source_column().is_none_or(|column| column.nullable),
                    key_columns: if key.contains(name) { key.len() } else { 0 },
                    changed,
                    was_alike: changed && !choice.is_given && current.is_some_and(was_alike),
                    has_changed_family: change.is_some(),
                    twin: choice.twin.as_ref(),
                };
                let provided =
                    shape
                        .provide(&need)
                        .and_then(|()| match change.zip(shape.column(name)) {
                            Some((change, column)) => self.require_harmless(change, mapped, column),
                            None => Ok(()),
                        });
                problems.extend(provided.err());
            }
        }
        let unknown = Some(history::UNKNOWN_COLUMN).filter(|(name, _)| {
            mapper
                .target
                .is_none_or(|table| table.column(&own_name(name)).is_some())
        });
        let log = self.planner.source.dialect().log();
        let notation = log.map_or(Notation::Scn, |log| log.notation());
        for (name, ty) in history::change_columns(notation)
            .into_iter()
            .chain(unknown)
            .filter(|_| is_history)
        {
            let name = added_name(name, &names);
            let ty = match ty {
                Type::TimestampTz { .. } if capabilities.commits_events() => history::EXACT_TIME,
                Type::Text { .. } if capabilities.takes_events() => Type::TEXT,
                ty => ty,
            };
            problems.extend(shape.provide(&Need::plain(&name, ty)).err());
            names.push(name);
        }
        if names.is_empty() && problems.is_empty() {
            problems.push(error!(
                ColumnNotFound,
                "no column is mapped to {}; list them under `columns`", self.target
            ));
        }
        if let Some(twice) = names
            .iter()
            .enumerate()
            .find_map(|(at, name)| names[..at].contains(name).then_some(name))
        {
            problems.push(error!(
                InvalidSpec,
                "History needs the column name {twice} for itself; rename it {UNDER_COLUMNS}"
            ));
        }
        let (table, ddl) = shape.finish(key);
        problems.extend(ddl.as_ref().err().cloned());
        (table, ddl.unwrap_or_default(), names)
    }

    /// See [`unconverted::carry_as_stored`].
    pub(super) fn carry_as_stored(
        &self,
        table: &mut Table,
        inputs: &mut [Input<'_>],
        key: &[String],
    ) {
        let spec = &self.entry.table;
        let is_named =
            |typed: &String, name: &str| matches!(names::find(typed, [name]), Ok(Some(_)));
        let needs_its_type = |mapped: &Mapped| {
            let is_watermark = |source: &Column| {
                self.entry
                    .watermark
                    .iter()
                    .any(|it| is_named(it, &source.name))
            };
            spec.version_column.iter().any(|typed| is_named(typed, &mapped.target))
                || spec.mark_deleted.iter().any(|mark| is_named(&mark.column, &mapped.target))
                || spec.update_when.is_some() && mapped.ty.is_exact_number()
                || key.is_empty() && mapped.source_column().is_some_and(is_watermark)
                // Ranges and lookups need the type of such a key, and reading it as that changes
                // nothing.
                || key.contains(&mapped.target) && matches!(mapped.ty, Type::Text { .. } | Type::Bytes { .. })
        };
        let mut mapped_columns: Vec<_> = inputs.iter_mut().map(|input| &mut input.mapped).collect();
        unconverted::carry_as_stored(
            self.planner.target.dialect(),
            table,
            &mut mapped_columns,
            needs_its_type,
        );
    }
}

/// Adds, after all others, the computed columns for which every input has a value that can be
/// compared.
pub(super) fn map_computed(table: &Table, inputs: &mut [Input<'_>], names: &mut Vec<String>) {
    for column in table.columns.iter().filter(|column| column.generated) {
        let is_comparable =
            |mapped: &&Mapped| mapped.target == column.name && data::converts(mapped.ty, column.ty);
        let of_each: Option<Vec<Mapped>> = inputs
            .iter()
            .map(|input| input.computed.iter().find(is_comparable).cloned())
            .collect();
        let Some(of_each) = of_each else { continue };
        for (input, mapped) in inputs.iter_mut().zip(of_each) {
            input.mapped.push(mapped);
        }
        names.push(column.name.clone());
    }
}

/// Leaves a column its [`Column::loss_check`] and [`Column::parts`] only where they can find
/// something, and can judge every input.
pub(super) fn drop_needless_checks(table: &mut Table, inputs: &[Input<'_>], is_like: bool) {
    for column in table
        .columns
        .iter_mut()
        .filter(|column| column.loss_check.is_some() || column.parts.is_some())
    {
        let all_mapped = inputs.iter().flat_map(|input| &input.mapped);
        let sources: Vec<&Mapped> = all_mapped
            .filter(|mapped| mapped.target == column.name)
            .collect();
        // Two databases may each have their own type of one name.
        let has_its_type = |mapped: &&Mapped| {
            mapped.read_column().is_some_and(|read| {
                is_like && !read.custom_type && read.declared == column.declared
            })
        };
        let is_free_text = |mapped: &&Mapped| match mapped.ty {
            Type::Text { .. } | Type::Json => true,
            Type::Other => !is_like,
            _ => false,
        };
        let cannot_judge =
            column.loss_check == Some(LossCheck::Digits) && sources.iter().any(is_free_text);
        if cannot_judge || sources.iter().all(has_its_type) {
            column.loss_check = None;
        }
        if sources.iter().all(|mapped| {
            mapped
                .read_column()
                .is_some_and(|read| read.parts == column.parts)
        }) {
            column.parts = None;
        }
    }
}
