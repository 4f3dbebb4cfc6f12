//! Notices that the source has changed what kind of values a target column gets, as from numbers to
//! text. The column may take the new values without complaint, and store something else.

use redoflow_core::data::Column;
use redoflow_core::db::{ColumnUse, Table};
use redoflow_core::names::{self, UNDER_COLUMNS};
use redoflow_core::{Result, bail};

use super::input::Input;
use super::request::Request;
use crate::plan::family::{Family, FamilyChange};
use crate::plan::{Mapped, Origin, layout};

impl Request<'_> {
    /// That of the last run. A dropped table's exact types are lost, so it cannot be compared.
    fn known_layout(&self, input: &Input<'_>) -> Option<&str> {
        let is_dropped = self.planner.dropped.contains_key(&input.table.name);
        self.saved_layout(input).filter(|_| !is_dropped)
    }

    /// A mapping that shares its target gets a new name with each edit of its `where`, and with
    /// each value of a variable there. The same two tables under another name tell as much.
    fn saved_layout(&self, input: &Input<'_>) -> Option<&str> {
        let layouts = &self.planner.layouts;
        let under_another_name = || {
            let link = names::without_digests(input.name.clone());
            let later = layouts.range(link.clone()..);
            let mut candidates = later.take_while(|(name, _)| name.starts_with(&link));
            let found =
                candidates.find(|(name, _)| names::without_digests((*name).clone()) == link);
            // All queries have one name.
            input.from.table().and(found).map(|(_, layout)| layout)
        };
        layouts
            .get(&input.name)
            .or_else(under_another_name)
            .map(String::as_str)
    }

    /// The source column is not as it was in the last run.
    pub(super) fn has_changed(&self, input: &Input<'_>, mapped: &Mapped) -> bool {
        let known = self.known_layout(input).zip(mapped.source_column());
        known.is_some_and(|(known, column)| !layout::holds(known, column))
    }

    /// In the last run the source column was declared as `declared`.
    pub(super) fn was_declared_as(
        &self,
        input: &Input<'_>,
        mapped: &Mapped,
        declared: &str,
    ) -> bool {
        let known = self.known_layout(input).zip(mapped.source_column());
        known.is_some_and(|(known, column)| {
            let as_it_was = Column {
                declared: declared.to_owned(),
                ..column.clone()
            };
            layout::holds(known, &as_it_was)
        })
    }

    /// `None` also where only the spec has changed, since its author then means what it says.
    pub(super) fn family_change(
        &self,
        input: &Input<'_>,
        mapped: &Mapped,
        current: &Column,
    ) -> Option<FamilyChange> {
        let known = self.known_layout(input)?;
        let is_new = |column| !layout::holds(known, column);
        let source_has_changed = match &mapped.origin {
            Origin::Column(column) => is_new(column),
            Origin::Sql(..) | Origin::Expression(_) => input.table.columns.iter().any(is_new),
            Origin::Constant(_) => false,
        };
        if !source_has_changed {
            return None;
        }
        let former = layout::family(known, &mapped.target)
            .or_else(|| self.family_if_alike(input, mapped, current))?;
        let now = mapped.ty;
        (former != Family::of(now)).then_some(FamilyChange { former, now })
    }

    /// For a layout from 0.1.0: the family of `current`, if the source's column had its type.
    fn family_if_alike(
        &self,
        input: &Input<'_>,
        mapped: &Mapped,
        current: &Column,
    ) -> Option<Family> {
        let source = self.planner.source.dialect();
        let natural = source.natural_type(current.ty, ColumnUse::Value);
        let mut spellings = natural
            .iter()
            .map(|(_, declared)| declared)
            .chain([&current.declared]);
        let was_alike = spellings.any(|declared| self.was_declared_as(input, mapped, declared));
        was_alike.then(|| Family::of(current.ty))
    }

    /// `column` is as it will be once the DDL has run.
    pub(super) fn require_harmless(
        &self,
        change: FamilyChange,
        mapped: &Mapped,
        column: &Column,
    ) -> Result<()> {
        let Some(harm) = change.harm(column.ty, self.planner.target.dialect()) else {
            return Ok(());
        };
        bail!(
            SchemaChanged,
            "the source's {} is now {}, and {}.{} ({}) would {harm}; convert that column as the \
             source's was, or convert the values with an `expression` {UNDER_COLUMNS}",
            mapped.origin,
            Family::of(change.now).in_words(),
            self.target,
            column.name,
            column.declared
        )
    }

    /// See [`super::TableMapping::layout`]. A column that is no longer filled keeps its family,
    /// since the source may bring it back with another.
    pub(super) fn layout(&self, input: &Input<'_>, target: &Table) -> String {
        let known = self.saved_layout(input);
        let families = target.columns.iter().filter_map(|column| {
            let fills_it = |mapped: &&Mapped| {
                mapped.target == column.name && !matches!(mapped.origin, Origin::Constant(_))
            };
            let family = match input.mapped.iter().find(fills_it) {
                Some(mapped) => Family::of(mapped.ty),
                None => layout::family(known?, &column.name)?,
            };
            Some((column.name.as_str(), family))
        });
        layout::of(&input.table.columns, families)
    }
}
