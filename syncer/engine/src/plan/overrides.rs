//! `overrideColumns`: the exceptions among columns that are otherwise copied by their names.

use redoflow_core::db::{Relation, Table};
use redoflow_core::expr::Expression;
use redoflow_core::{Error, Reason, Result, error, names};
use redoflow_crds::{ColumnMapping, TableCommon};

use super::catalog::Catalog;
use super::columns::Mapper;
use super::pairs::Pair;
use super::{Entry, Mapped};

/// An ambiguous name counts, so that it is reported and not passed over.
fn is_among<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> bool {
    !matches!(names::find(typed, names), Ok(None))
}

fn column_names(table: &Table) -> impl Iterator<Item = &str> {
    table.columns.iter().map(|column| column.name.as_str())
}

/// Whether one of a pattern's overrides is meant for `table`. One that computes a namesake of the
/// table's own column always is: if it were passed over, the plain values would be copied.
fn is_for(wanted: &ColumnMapping, table: &Table) -> bool {
    let has_target = is_among(&wanted.target, column_names(table));
    if let Some(text) = &wanted.expression {
        let compiled = Expression::compile(text, &table.columns);
        return has_target || !compiled.is_err_and(|error| error.reason == Reason::ColumnNotFound);
    }
    match &wanted.source {
        Some(typed) => is_among(typed, column_names(table)),
        // Only the source can tell which columns its own SQL reads.
        None => has_target || wanted.source_sql.is_some(),
    }
}

/// The overrides that change what is written for `table`, without their types.
pub fn of_values(entry: &Entry, table: &Table) -> Vec<ColumnMapping> {
    let all = entry.table.override_columns.iter();
    all.filter(|wanted| !wanted.is_only_a_type() && is_for(wanted, table))
        .map(ColumnMapping::without_type)
        .collect()
}

/// Whether some override takes the place of the source's column `name`.
pub(super) fn replace(spec: &TableCommon, name: &str) -> bool {
    let all = spec.override_columns.iter();
    all.filter(|wanted| !wanted.is_only_a_type())
        .flat_map(|wanted| wanted.source.iter().chain([&wanted.target]))
        .any(|typed| is_among(typed, [name]))
}

/// Refuses each of a pattern's overrides that is for none of its tables. It is most likely
/// misspelt, and the column that it was to mask would be copied as it is.
pub(super) fn without_a_table(entry: &Entry, pairs: &[Pair<'_>], source: &Catalog) -> Vec<Error> {
    if !entry.is_pattern() || entry.table.override_columns.is_empty() {
        return Vec::new();
    }
    let own = pairs.iter().filter(|pair| pair.entry.index == entry.index);
    let described = own
        .flat_map(Pair::source_tables)
        .map(|name| source.peek(name));
    let Some(tables) = described
        .collect::<Option<Vec<&Table>>>()
        .filter(|it| !it.is_empty())
    else {
        return Vec::new();
    };
    let all = entry.table.override_columns.iter().enumerate();
    all.filter(|(_, wanted)| !tables.iter().any(|table| is_for(wanted, table)))
        .map(|(index, wanted)| {
            let known = tables.iter().flat_map(|table| column_names(table));
            let hint = names::hint(wanted.source.as_ref().unwrap_or(&wanted.target), known);
            error!(
                ColumnNotFound,
                "overrideColumns[{index}]: none of the entry's tables has the columns for {}{hint}",
                wanted.target
            )
        })
        .collect()
}

impl Mapper<'_> {
    /// `by_name` with the entry's overrides. Each stands where the column did that it replaces.
    pub(super) async fn apply_overrides(
        &self,
        by_name: Vec<Mapped>,
        from: &Relation,
        source: &Table,
        catalog: &mut Catalog,
        problems: &mut Vec<Error>,
    ) -> Vec<Mapped> {
        // Each of `by_name`, until it is replaced, and the overrides that stand in its place.
        let mut places: Vec<_> = by_name.iter().map(|it| (Some(it), Vec::new())).collect();
        let mut added = Vec::new();
        for (index, wanted) in self.entry.table.override_columns.iter().enumerate() {
            let field = format!("overrideColumns[{index}]");
            if self.entry.is_pattern() && !is_for(wanted, source) {
                problems.extend(self.may_be_unmasked(wanted, &field, &by_name, source));
                continue;
            }
            let mapped = match self
                .map_override(wanted, &field, from, source, catalog)
                .await
            {
                Ok(mapped) => mapped,
                Err(error) if self.is_for_other_tables(wanted, source, &error) => {
                    problems.extend(self.may_be_unmasked(wanted, &field, &by_name, source));
                    continue;
                }
                Err(error) => {
                    problems.push(error);
                    continue;
                }
            };
            let is_overwritten =
                |own: &Mapped| mapped.as_ref().is_some_and(|it| it.target == own.target);
            let overwritten = by_name.iter().position(is_overwritten);
            let renamed = renamed_place(wanted, source, &by_name);
            for place in overwritten.into_iter().chain(renamed) {
                places[place].0 = None;
            }
            match overwritten.or(renamed) {
                Some(place) => places[place].1.extend(mapped),
                // A type does not bring back a column that is excluded.
                None if wanted.is_only_a_type() => {}
                None => added.extend(mapped),
            }
        }
        let kept = places
            .into_iter()
            .flat_map(|(own, overrides)| own.cloned().into_iter().chain(overrides));
        kept.chain(added).collect()
    }

    /// For an override that this table lacks the columns for. If the target has its column, and is
    /// to get a new one, the source may have renamed the very column that was to be masked.
    fn may_be_unmasked(
        &self,
        wanted: &ColumnMapping,
        field: &str,
        by_name: &[Mapped],
        source: &Table,
    ) -> Option<Error> {
        let is_computed = wanted.expression.is_some() || wanted.source_sql.is_some();
        let target = self.target.filter(|_| is_computed)?;
        if !is_among(&wanted.target, column_names(target)) {
            return None;
        }
        let is_new = |own: &&Mapped| {
            target.column(&own.target).is_none() && !replace(&self.entry.table, &own.target)
        };
        let new = &by_name.iter().find(is_new)?.target;
        Some(error!(
            SchemaChanged,
            "{field}: {} no longer has the columns for {}, and its new column {new} may hold their plain \
             values; give {new} an override too, exclude it, or add it to {} to have it copied as it is",
            source.name,
            wanted.target,
            target.name
        ))
    }

    fn is_for_other_tables(&self, wanted: &ColumnMapping, source: &Table, error: &Error) -> bool {
        self.entry.is_pattern()
            && error.reason == Reason::ColumnNotFound
            && !is_among(&wanted.target, column_names(source))
    }

    /// `None` where the target computes the column, or lacks it and is to stay as it is.
    async fn map_override(
        &self,
        wanted: &ColumnMapping,
        field: &str,
        from: &Relation,
        source: &Table,
        catalog: &mut Catalog,
    ) -> Result<Option<Mapped>> {
        let (origin, ty) = self.origin(wanted, field, from, source, catalog).await?;
        let target = match names::find(&wanted.target, column_names(source))? {
            Some(name) => self.target_for(name, source)?,
            None => self.other_target(&wanted.target)?,
        };
        Ok(target.map(|target| Mapped {
            given_type: wanted.type_name.clone(),
            ..Mapped::new(target, origin, ty)
        }))
    }

    /// For a name that the source has no column of.
    fn other_target(&self, typed: &str) -> Result<Option<String>> {
        let existing = names::find(typed, self.target.into_iter().flat_map(column_names))?;
        let created = self.may_add_columns().then(|| self.new_name(typed));
        Ok(existing.map(str::to_owned).or(created))
    }
}

/// Where the column stands that `wanted` gives another name.
fn renamed_place(wanted: &ColumnMapping, source: &Table, by_name: &[Mapped]) -> Option<usize> {
    let name = names::find(wanted.source.as_ref()?, column_names(source)).ok()??;
    let is_its_copy = |own: &Mapped| own.source_column().is_some_and(|it| it.name == name);
    by_name.iter().position(is_its_copy)
}
