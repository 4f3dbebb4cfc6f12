//! The types that a spec asks for, with `type` and `typeMappings`.

use redoflow_core::data::{Column, Type, TypeName};
use redoflow_core::db::{ColumnUse, Dialect};
use redoflow_core::{Error, Result, error};
use redoflow_crds::TypeMapping;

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
             size of a built-in type that keeps its values as they are, or create the table yourself",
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
pub fn type_mapping_for<'a>(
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
