//! Keeps a generated column from carrying the values that `overrideColumns` replaces.

use redoflow_core::db::Table;
use redoflow_core::db::schema::{Definition, Phrase, SchemaSql, Term};
use redoflow_core::{Error, Result, error, names};
use redoflow_crds::ColumnMapping;

use super::catalog::Catalog;
use super::{Entry, Mapped, overrides};

/// Refuses each that is copied only because nothing names it.
pub(super) async fn refuse_leaks(
    entry: &Entry,
    table: &Table,
    mapped: &[Mapped],
    catalog: &mut Catalog,
) -> Result<Vec<Error>> {
    let overrides = overrides::of_values(entry, table);
    let masked = Vec::from_iter(overrides.iter().filter_map(|it| masked_by(it, table)));
    let copied = mapped.iter().filter_map(Mapped::source_column);
    let generated = copied.filter(|it| it.generated && !overrides::replace(&entry.table, &it.name));
    let generated = Vec::from_iter(generated);
    if masked.is_empty() || generated.is_empty() {
        return Ok(Vec::new());
    }
    let pool = catalog.pool.clone();
    let sql = pool.dialect().sql().and_then(|sql| sql.schema());
    let mut definition = Definition::default();
    if let Some(sql) = sql {
        match sql.definition(&mut *catalog.connection, table).await {
            Ok(found) => definition = found,
            Err(error) if error.reason.is_transient() => return Err(error),
            // Without their formulas, they all may read it.
            Err(_) => {}
        }
    }
    let mut refusals = Vec::new();
    for column in generated {
        let name = &column.name;
        let inputs = sql.and_then(|sql| inputs_of(name, table, &definition, sql));
        let is_read = |masked: &&&str| inputs.as_ref().is_none_or(|it| it.contains(*masked));
        let Some(masked) = masked.iter().find(is_read) else {
            continue;
        };
        let verb = if inputs.is_some() { "is" } else { "may be" };
        refusals.push(error!(
            InvalidSpec,
            "{}.{name} {verb} generated from {masked}, and would reveal the values that \
             `overrideColumns` replaces; override {name} too, or list it in `excludeColumns`. \
             To copy it as it is, add the override {{target: {name}, source: {name}}}",
            table.name
        ));
    }
    Ok(refusals)
}

/// The column that gets other values than its own.
fn masked_by<'a>(wanted: &ColumnMapping, table: &'a Table) -> Option<&'a str> {
    let find = |typed: &str| {
        let known = table.columns.iter().map(|column| column.name.as_str());
        names::find(typed, known).ok().flatten()
    };
    let column = find(&wanted.target)?;
    let source = wanted.source.as_deref().and_then(find);
    (source != Some(column)).then_some(column)
}

/// The column and all that it reads, also through others. `None` if some formula is unknown.
fn inputs_of<'a>(
    name: &str,
    table: &'a Table,
    definition: &Definition,
    sql: &dyn SchemaSql,
) -> Option<Vec<&'a str>> {
    let mut inputs = Vec::new();
    let mut waiting = vec![table.column(name)?];
    while let Some(column) = waiting.pop() {
        if inputs.contains(&column.name.as_str()) {
            continue;
        }
        inputs.push(column.name.as_str());
        if !column.generated {
            continue;
        }
        let defined = definition
            .columns
            .iter()
            .find(|it| it.name == column.name)?;
        let formula = defined.formula.as_ref()?;
        let terms = Term::parse(&formula.code.sql, sql.features().syntax)?;
        for word in terms.names() {
            let columns = table.columns.iter();
            waiting.extend(columns.filter(|it| names::same_but_for_case(word, &it.name)));
        }
    }
    Some(inputs)
}
