//! Plans `markDeleted`.

use redoflow_core::data::{self, Batch, Type, Value};
use redoflow_core::db::{Action, SqlDialect, Table, Write};
use redoflow_core::names::UNDER_COLUMNS;
use redoflow_core::{Result, bail, error};
use redoflow_crds::MarkDeleted;

use super::DeletionMark;
use super::input::Input;
use super::request::Request;
use crate::plan::columns::Mapper;
use crate::plan::{Mapped, Origin};

impl Request<'_> {
    pub(super) fn deletion_mark(
        &self,
        table: &Table,
        name: &str,
        text: &str,
    ) -> Result<DeletionMark> {
        let column = table.column(name).expect("the shape provides it").clone();
        let mut value = Batch::new();
        data::fit(
            Value::Text(text),
            Type::TEXT,
            &column,
            &self.planner.target.dialect().capabilities().limits,
            &mut value,
        )
        .map_err(|misfit| {
            error!(
                InvalidSpec,
                "markDeleted.value does not fit {name} ({}): {}", column.declared, misfit.cause
            )
        })?;
        value.end_row();
        Ok(DeletionMark { column, value })
    }
}

/// Gives the marker column a value for live rows, unless the spec maps one. Returns its name and
/// the mark.
pub(super) fn map_marker<'a>(
    mark: &'a MarkDeleted,
    mapper: &Mapper<'_>,
    inputs: &mut [Input<'_>],
) -> Result<(String, &'a str)> {
    const OPPOSITES: [(&str, &str); 6] = [
        ("1", "0"),
        ("Y", "N"),
        ("y", "n"),
        ("true", "false"),
        ("T", "F"),
        ("yes", "no"),
    ];
    let name = mapper.mapped_name(&mark.column, "markDeleted.column", &inputs[0].mapped)?;
    let text = mark.value.0.as_str();
    // MySQL's and Oracle's booleans are numbers.
    let is_number = mapper
        .target
        .and_then(|table| table.column(&name))
        .is_some_and(|column| column.ty.is_number());
    let text = match text {
        "true" if is_number => "1",
        "false" if is_number => "0",
        _ => text,
    };
    let live = OPPOSITES
        .iter()
        .flat_map(|&(one, other)| [(one, other), (other, one)])
        .find(|(one, _)| *one == text);
    let ty = match text {
        "true" | "false" => Type::Bool,
        _ if text.parse::<i16>().is_ok() => Type::Int {
            bits: 16,
            unsigned: false,
        },
        _ => Type::varchar(text.len().max(3) as u32),
    };
    let existing = mapper.target.and_then(|table| table.column(&name));
    for input in inputs
        .iter_mut()
        .filter(|input| !input.mapped.iter().any(|mapped| mapped.target == name))
    {
        if live.is_none() && existing.is_some_and(|column| !column.nullable || column.has_default) {
            bail!(
                InvalidSpec,
                "markDeleted: live rows would get NULL in {name}, which is NOT NULL or has a default; \
                 map its value for them {UNDER_COLUMNS}"
            );
        }
        let origin = Origin::Constant(live.map(|(_, live)| live.to_owned()));
        let ty = existing.map_or(ty, |column| column.ty);
        input.mapped.push(Mapped::new(name.clone(), origin, ty));
    }
    Ok((name, text))
}

/// A row that comes back replaces its marked self, even where it would leave a live one alone.
pub(super) fn revive_marked_rows(
    write: &mut Write,
    deletion_mark: &DeletionMark,
    dialect: &dyn SqlDialect,
) {
    let mark = dialect.literal(deletion_mark.value.row(0).get(0), &deletion_mark.column);
    let column = dialect.quote(&deletion_mark.column.name);
    let is_marked = format!("target.{column} = {mark}");
    if let Some(condition) = &write.update_when {
        write.update_when = Some(format!("({condition}\n) OR {is_marked}"));
    } else if write.action == Action::Insert && dialect.capabilities().has_transactions() {
        write.action = Action::Upsert;
        write.update_when = Some(is_marked);
    } else if write.action == Action::Insert {
        // Such a target looks the keys up before it loads the rows.
        write.within = Some(format!("{column} IS NULL OR {column} <> {mark}"));
    }
}
