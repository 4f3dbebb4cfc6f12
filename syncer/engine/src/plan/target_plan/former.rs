//! The columns that a history's source has lost since the stream's position. The redo still has
//! their values.

use redoflow_core::db::Table;
use redoflow_core::log::Layout;
use redoflow_core::names;
use redoflow_crds::{SchemaChanges, WriteMode};

use super::request::Request;
use crate::plan::columns::Mapper;
use crate::plan::{Mapped, Origin, overrides};

impl Request<'_> {
    /// Each is mapped by its name, as it was while it existed. A scan gives NULL for it.
    pub(super) fn map_former_columns(
        &self,
        mapper: &Mapper<'_>,
        source: &Table,
        mapped: &mut Vec<Mapped>,
    ) {
        let spec = &self.entry.table;
        let mapping = self.mapping_name(&source.name);
        let Some((layout, log)) = self
            .planner
            .stored_columns
            .get(&mapping)
            .zip(self.planner.source.dialect().log())
        else {
            return;
        };
        if self.entry.mode != WriteMode::History || !spec.columns.is_empty() {
            return;
        }
        for (name, storage) in former_columns(layout, source) {
            if spec
                .exclude_columns
                .iter()
                .any(|typed| !matches!(names::find(typed, [name]), Ok(None)))
            {
                continue;
            }
            // The redo has the plain values, which the override may have been there to mask.
            if overrides::replace(spec, name) {
                tracing::warn!(
                    "{mapping}: the source has dropped {name}, so `overrideColumns` cannot be \
                     applied to it, and changes that are still unread are written without it"
                );
                continue;
            }
            let existing = mapper.namesake(name).ok().flatten();
            let target = existing.map_or_else(
                || mapper.dialect.created_name(name, mapper.case),
                |it| it.name.clone(),
            );
            // One that was dropped from the history too is not wanted there.
            let was_filled = self
                .planner
                .filled
                .get(&mapping)
                .is_some_and(|filled| filled.all.contains(&target));
            let may_add = mapper.target.is_some()
                && mapper.schema_changes == SchemaChanges::Evolve
                && !was_filled;
            let has_place =
                existing.is_some() || may_add || mapper.dialect.capabilities().takes_events();
            if has_place && !mapped.iter().any(|other| other.target == target) {
                let Some(column) = log.former_column(name, storage, existing) else {
                    continue;
                };
                let ty = column.ty;
                let origin = Origin::Sql(log.null_of(&column), column);
                mapped.push(Mapped::new(target, origin, ty));
            }
        }
    }
}

fn former_columns<'a>(
    layout: &'a Layout,
    source: &'a Table,
) -> impl Iterator<Item = (&'a str, u8)> {
    let columns = (0..layout.0.len()).filter_map(|place| layout.get(place));
    columns.filter(|(name, _)| source.column(name).is_none())
}
