//! The types that a spec asks for, with `type` and `typeMappings`.

use std::collections::BTreeSet;

use redoflow_core::data::{Column, Type, TypeName};
use redoflow_core::db::{ColumnUse, Dialect};
use redoflow_core::{Error, Result, error};
use redoflow_crds::TypeMapping;

use super::{Plan, TargetPlan};

const ANY_SIZE: &str = "(*)";

/// The type that `typed` names in the target, and the target's own spelling of it.
pub(super) fn resolve(
    target: &dyn Dialect,
    typed: &str,
    usage: ColumnUse,
) -> Result<(Type, String)> {
    let found = TypeName::parse(typed).and_then(|name| target.named_type(&name, usage));
    found.ok_or_else(|| {
        error!(
            InvalidSpec,
            "redoflow cannot create a {}column of the type `{typed}` in {}; give only the name and \
             size of a built-in type that keeps its values as they are, or create the \
             table yourself",
            if usage == ColumnUse::Key { "key " } else { "" },
            target.capabilities().name
        )
    })
}

/// Also those that no column needs yet.
pub(super) fn require_known_targets(mappings: &[TypeMapping], target: &dyn Dialect) -> Result<()> {
    Error::all(mappings.iter().enumerate().filter_map(|(index, mapping)| {
        let error = resolve(target, &mapping.target, ColumnUse::Value).err()?;
        Some(error.at(format_args!("spec.typeMappings[{index}].target")))
    }))
}

/// The first of `mappings` that is for the type of a source's column.
pub(super) fn type_mapping_for<'a>(
    column: &Column,
    mappings: &'a [TypeMapping],
    source: &dyn Dialect,
) -> Option<&'a TypeMapping> {
    if mappings.is_empty() {
        return None;
    }
    let declared = usual_spelling(source, &column.declared);
    mappings.iter().find(|mapping| {
        if !mapping.source.contains(ANY_SIZE) {
            return usual_spelling(source, &mapping.source) == declared;
        }
        let of_some_size = usual_spelling(source, &mapping.source.replace(ANY_SIZE, "(2)"));
        without_size(&of_some_size) == without_size(&declared)
    })
}

/// A sentence for each type that the spec names to no effect.
pub fn unheeded_types(plan: &Plan, mappings: &[TypeMapping]) -> Vec<String> {
    let target_plans = plan.target_plans.iter();
    let mut sentences: Vec<String> = target_plans
        .clone()
        .flat_map(|target_plan| other_than_given(target_plan, plan.target.dialect()))
        .collect();
    let read: Vec<&Column> = target_plans
        .flat_map(|target_plan| &target_plan.mappings)
        .flat_map(|mapping| &mapping.mapped)
        .filter_map(|mapped| mapped.read_column())
        .collect();
    for (index, mapping) in mappings.iter().enumerate() {
        let alone = std::slice::from_ref(mapping);
        let fits =
            |column: &&Column| type_mapping_for(column, alone, plan.source.dialect()).is_some();
        if plan.problems.is_empty() && !read.iter().any(fits) {
            sentences.push(format!(
                "spec.typeMappings[{index}]: no column has the type {}; give its size \
                 too, or {ANY_SIZE}",
                mapping.source
            ));
        }
    }
    sentences
}

fn other_than_given(target_plan: &TargetPlan, target: &dyn Dialect) -> BTreeSet<String> {
    let all = target_plan.mappings.iter().flat_map(|it| &it.mapped);
    all.filter_map(|mapped| {
        let given = mapped.given_type.as_ref()?;
        let column = target_plan.table.column(&mapped.target)?;
        let (ty, _) = resolve(target, given, ColumnUse::Value).ok()?;
        let is_as_given = ty == column.ty
            || usual_spelling(target, given) == usual_spelling(target, &column.declared);
        (!is_as_given).then(|| {
            format!(
                "{}.{} is {}, and not {given} as the spec has it; alter the column yourself",
                target_plan.table.name, column.name, column.declared
            )
        })
    })
    .collect()
}

/// One text for `VARCHAR (20)` and `character varying(20)`.
fn usual_spelling(dialect: &dyn Dialect, typed: &str) -> String {
    let known = resolve(dialect, typed, ColumnUse::Value).ok();
    let spelling = known.map_or(typed.to_owned(), |(_, declared)| declared);
    spelling.to_lowercase().split_whitespace().collect()
}

fn without_size(spelling: &str) -> String {
    match (spelling.split_once('('), spelling.rsplit_once(')')) {
        (Some((before, _)), Some((_, after))) => format!("{before}{after}"),
        _ => spelling.to_owned(),
    }
}
