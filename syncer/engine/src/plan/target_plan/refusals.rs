//! What keeps a target plan from being written, once its columns are known.

use redoflow_core::data::{self, Column, Type};
use redoflow_core::db::Table;
use redoflow_core::names::{self, UNDER_COLUMNS};
use redoflow_core::{Error, Result, bail, error};
use redoflow_crds::WriteMode;

use super::TargetPlan;
use super::input::Input;
use super::request::Request;

impl Request<'_> {
    /// The columns that an insert would have to leave NULL.
    pub(super) fn unfilled<'a>(
        &'a self,
        table: &'a Table,
        names: &'a [String],
    ) -> impl Iterator<Item = Error> {
        let is_required =
            |column: &&Column| !column.nullable && !column.has_default && !column.generated;
        let inserts = self.entry.mode != WriteMode::Update;
        table.columns.iter().filter(is_required).filter(move |column| inserts && !names.contains(&column.name)).map(|column| {
            error!(
                ColumnNotFound,
                "{}.{} is NOT NULL without a default, and nothing is mapped to it; add it {UNDER_COLUMNS}, or give it a default",
                table.name,
                column.name
            )
        })
    }

    pub(super) fn check_ownership(&self, table: &Table, key: &[String]) -> Result<()> {
        if self.entry.prunes && self.shared && self.entry.table.target_scope.is_none() {
            bail!(
                InvalidSpec,
                "it would remove the rows that another entry writes to {}; set `targetScope`",
                table.name
            );
        }
        let is_by_key = !key.is_empty() && self.entry.table.target_scope.is_none();
        if self.entry.mode == WriteMode::Overwrite && table.has_children() && !is_by_key {
            bail!(
                Unsupported,
                "foreign keys refer to {}, so Overwrite can replace it only whole and by its key; map its key and \
                 leave `targetScope` out, or use Upsert with `deletes: {{compareKeysEvery: 0s}}`",
                table.name
            );
        }
        Ok(())
    }

    /// The writes for which the target has no statement.
    pub(super) fn unwritable(&self, target_plan: &TargetPlan) -> Vec<Error> {
        let dialect = self.planner.target.dialect();
        let TargetPlan { write, table, .. } = target_plan;
        let removal = self.entry.deletes.then(|| target_plan.removal());
        let writes = [write].into_iter().chain(&removal);
        let mut errors = Vec::from_iter(writes.filter_map(|it| dialect.explain(it, table).err()));
        if dialect.capabilities().is_store() {
            errors.extend(needs_sql(target_plan).map(|option| {
                let product = dialect.capabilities().name;
                error!(
                    Unsupported,
                    "{product} runs no SQL, so it cannot honour {option}"
                )
            }));
        }
        if errors.is_empty() && self.entry.mode == WriteMode::Overwrite {
            errors.extend(dialect.check_overwrite(write, table).err());
        }
        errors
    }
}

/// What would take a condition on each stored row.
fn needs_sql(target_plan: &TargetPlan) -> Option<&'static str> {
    let TargetPlan { entry, write, .. } = target_plan;
    if write.scope.is_some() && (entry.mode != WriteMode::Overwrite || target_plan.shared) {
        Some("`targetScope`, except for the one entry that overwrites a table")
    } else if entry.mode == WriteMode::Insert && target_plan.deletion_mark.is_some() {
        Some("`markDeleted` under `writeMode: Insert`; use Upsert")
    } else {
        None
    }
}

/// The mapped columns that could take no value at all.
pub(super) fn mismatches<'a>(
    input: &'a Input<'_>,
    table: &'a Table,
) -> impl Iterator<Item = Error> {
    input.mapped.iter().filter_map(|mapped| {
        let column = table.column(&mapped.target)?;
        let origin = &mapped.origin;
        let fix = match (mapped.ty, column.ty) {
            _ if column.generated => "the server computes it; leave it out, or let it take given values".to_owned(),
            (from, to) if data::converts(from, to) => return None,
            (_, Type::Unsupported) => "redoflow cannot write that type; leave it out".to_owned(),
            (Type::Date | Type::Timestamp { .. }, Type::TimestampTz { .. }) => {
                let operand = mapped.source_column().map_or(format!("({origin})"), |it| names::as_typed(&it.name));
                let expression = names::in_yaml(&format!("{operand} at time zone 'UTC'"));
                format!("it has no time zone; name one {UNDER_COLUMNS}, as in `expression: {expression}`")
            }
            _ => format!("the types differ; convert it with an `expression` {UNDER_COLUMNS}"),
        };
        let source = &input.table.name;
        Some(error!(
            TypeUnsupported,
            "{origin} of {source} cannot go into {}.{} ({}): {fix}", table.name, column.name, column.declared
        ))
    })
}
