//! How a target plan writes a source row.

use redoflow_core::data::Column;
use redoflow_core::db::{Action, Content, Table, Write};
use redoflow_core::names::UNDER_COLUMNS;
use redoflow_core::{Result, error};
use redoflow_crds::WriteMode;

use super::request::Request;
use crate::plan::columns::find_column;

impl Request<'_> {
    pub(super) fn write(&self, table: &Table, names: &[String], key: &[String]) -> Result<Write> {
        let spec = &self.entry.table;
        let position = |typed: &String, field: &str| {
            let name = &find_column(table, typed, field)?.name;
            let found = names.iter().position(|mapped| mapped == name);
            found.ok_or_else(|| {
                error!(
                    ColumnNotFound,
                    "{field}: nothing is mapped to {name}; add it {UNDER_COLUMNS}"
                )
            })
        };
        // NULL equals nothing, so a NULL key would be inserted again in each run.
        let column = |name| {
            table.column(name).map(|column| Column {
                nullable: column.nullable && !key.contains(&column.name),
                ..column.clone()
            })
        };
        let columns = names.iter().filter_map(|name| column(name)).collect();
        let key: Vec<usize> = key
            .iter()
            .filter_map(|name| names.iter().position(|other| other == name))
            .collect();
        let action = match self.entry.mode {
            WriteMode::Upsert => Action::Upsert,
            WriteMode::Update => Action::Update,
            WriteMode::Insert if !key.is_empty() => Action::Insert,
            WriteMode::Insert | WriteMode::Overwrite | WriteMode::History => Action::Append,
        };
        let mut write = Write::new(table.name.clone(), action, columns, key);
        if self.entry.mode == WriteMode::History {
            write.content = Content::Changes;
        }
        write.version = spec
            .version_column
            .as_ref()
            .map(|typed| position(typed, "versionColumn"))
            .transpose()?;
        if !spec.update_columns.is_empty() {
            let listed = spec
                .update_columns
                .iter()
                .map(|typed| position(typed, "updateColumns"));
            // A row that comes back must lose its mark, and a version that stood still would guard
            // nothing.
            let deletion_mark = spec
                .mark_deleted
                .iter()
                .map(|mark| position(&mark.column, "markDeleted.column"));
            let updated = listed
                .chain(deletion_mark)
                .chain(write.version.map(Ok))
                .collect::<Result<Vec<_>>>()?;
            write.update_columns.retain(|index| updated.contains(index));
        }
        Ok(Write {
            update_when: spec.update_when.clone(),
            scope: spec.target_scope.clone(),
            ..write
        })
    }
}
