//! A target plan's source tables, from their mapped columns to their finished mappings.

use std::sync::Arc;

use redoflow_core::db::{Relation, Table, Write};
use redoflow_core::{Error, Result};

use super::TableMapping;
use super::mapping::{ReaderBuilder, first_watermark};
use super::request::Request;
use crate::plan::catalog::Catalog;
use crate::plan::columns::Mapper;
use crate::plan::{Entry, Mapped, Origin, masks, overrides};

/// A source table, mapped.
pub(super) struct Input<'a> {
    pub name: String,
    pub from: &'a Relation,
    pub table: Table,
    pub mapped: Vec<Mapped>,
    /// See [`TableMapping::computed`].
    pub computed: Vec<Mapped>,
}

impl Request<'_> {
    /// Maps what it can, and adds what it cannot to `problems`.
    pub(super) async fn input<'a>(
        &self,
        mapper: &Mapper<'_>,
        from: &'a Relation,
        table: Table,
        catalog: &mut Catalog,
        problems: &mut Vec<Error>,
    ) -> Input<'a> {
        let mut mapped = mapper.map(from, &table, catalog, problems).await;
        if !self.planner.dropped.contains_key(&table.name) {
            match masks::refuse_leaks(self.entry, &table, &mapped, catalog).await {
                Ok(refusals) => problems.extend(refusals),
                Err(error) => problems.push(error),
            }
        }
        self.map_former_columns(mapper, &table, &mut mapped);
        Input {
            name: self.mapping_name(&table.name),
            computed: mapper.computed(&table),
            from,
            table,
            mapped,
        }
    }

    /// The entry, without its watermark if `firstOf` finds none for some input. The inputs of one
    /// target are one load, so then all are read whole.
    pub(super) fn entry_for(&self, inputs: &[Input<'_>]) -> Arc<Entry> {
        let lacks_one =
            |input: &Input<'_>| matches!(first_watermark(self.entry, &input.table), Ok(None));
        if !self.entry.picks_watermark || !inputs.iter().any(lacks_one) {
            return self.entry.clone();
        }
        Arc::new(Entry {
            watermark: Vec::new(),
            ..Entry::clone(self.entry)
        })
    }

    pub(super) fn mapping(
        &self,
        entry: &Entry,
        input: Input<'_>,
        layout: String,
        write: &Write,
    ) -> Result<TableMapping> {
        let Input {
            name,
            from,
            table,
            mapped,
            computed,
        } = input;
        let source = self.planner.source.dialect();
        let target = self.planner.target.dialect();
        let builder = ReaderBuilder {
            entry,
            from,
            table: &table,
            source,
            target,
        };
        let outputs: Vec<_> = mapped.iter().zip(&write.columns).collect();
        let key_outputs: Vec<_> = write.key.iter().map(|&index| outputs[index]).collect();
        let keys = (!write.key.is_empty())
            .then(|| builder.build(&key_outputs, (0..write.key.len()).collect()));
        let mut rows = builder.build(&outputs, write.key.clone())?;
        rows.transform.version = write.version;
        Ok(TableMapping {
            name,
            is_dropped: self.planner.dropped.contains_key(&table.name),
            rows,
            keys: keys.transpose()?,
            key_sources: key_outputs
                .iter()
                .map(|(mapped, _)| mapped.source_column().cloned())
                .collect(),
            split: builder.split()?,
            watermark: builder.watermark()?,
            layout,
            overrides: overrides::of_values(entry, &table),
            zone: builder.zone(&outputs),
            table,
            mapped,
            computed,
        })
    }
}

/// Gives all inputs the same target columns in the same order. A table that lacks one supplies
/// NULL.
pub(super) fn align(inputs: &mut [Input<'_>]) {
    let mut all: Vec<Mapped> = Vec::new();
    for mapped in inputs
        .iter()
        .skip_while(|_| inputs.len() == 1)
        .flat_map(|input| &input.mapped)
    {
        if !all.iter().any(|known| known.target == mapped.target) {
            all.push(Mapped {
                origin: Origin::Constant(None),
                ..mapped.clone()
            });
        }
    }
    for input in inputs.iter_mut().filter(|_| !all.is_empty()) {
        let own = |absent: &Mapped| {
            input
                .mapped
                .iter()
                .find(|mapped| mapped.target == absent.target)
                .unwrap_or(absent)
                .clone()
        };
        input.mapped = all.iter().map(own).collect();
    }
}
