//! The whole plan, for `--verbose` and for JSON.

use redoflow_core::data::Column;
use redoflow_core::{Result, printable};
use redoflow_engine::plan::{Mapped, Plan, TableMapping, TargetPlan};
use serde::Serialize;

use crate::answer::columns;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TablePlan {
    source: String,
    target: String,
    write_mode: String,
    key: Vec<String>,
    watermark: Vec<String>,
    columns: Vec<ColumnPlan>,
    /// The target computes these, so they are not written.
    computed: Vec<ColumnPlan>,
    ddl: Vec<String>,
    read: String,
    write: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ColumnPlan {
    source: String,
    source_type: String,
    target: String,
    target_type: String,
}

impl ColumnPlan {
    fn of(mapped: &Mapped, column: &Column) -> Self {
        ColumnPlan {
            source: mapped.origin.to_string(),
            source_type: mapped
                .source_column()
                .map_or(String::new(), |source| source.declared.clone()),
            target: column.name.clone(),
            target_type: column.declared.clone(),
        }
    }
}

impl TablePlan {
    pub fn all(plan: &Plan) -> Result<Vec<TablePlan>> {
        let mut tables = Vec::new();
        for target_plan in &plan.target_plans {
            for mapping in &target_plan.mappings {
                tables.push(TablePlan::of(plan, target_plan, mapping)?);
            }
        }
        Ok(tables)
    }

    fn of(plan: &Plan, target_plan: &TargetPlan, mapping: &TableMapping) -> Result<Self> {
        let columns = mapping
            .mapped
            .iter()
            .zip(&target_plan.write.columns)
            .map(|(mapped, column)| ColumnPlan::of(mapped, column));
        let computed = mapping.computed.iter().filter_map(|mapped| {
            Some(ColumnPlan::of(
                mapped,
                target_plan.table.column(&mapped.target)?,
            ))
        });
        Ok(TablePlan {
            source: mapping.table.name.to_string(),
            target: target_plan.table.name.to_string(),
            write_mode: target_plan.entry.mode.name().to_owned(),
            key: target_plan
                .write
                .key_columns()
                .map(|column| column.name.clone())
                .collect(),
            watermark: mapping
                .watermark
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            columns: columns.collect(),
            computed: computed.collect(),
            ddl: target_plan.ddl.iter().map(ToString::to_string).collect(),
            read: mapping.rows.scan.query(plan.source.dialect()).sql,
            write: plan
                .target
                .dialect()
                .explain(&target_plan.write, &target_plan.table)?,
        })
    }

    pub fn heading(&self) -> String {
        printable::line(&format!("{} -> {}", self.source, self.target))
    }

    pub fn text(&self) -> String {
        let cells = |it: &ColumnPlan| {
            [
                &it.source,
                &it.source_type,
                "->",
                &it.target,
                &it.target_type,
            ]
            .map(String::from)
            .to_vec()
        };
        let column_lines = columns(&self.columns.iter().map(cells).collect::<Vec<_>>(), |_| {
            false
        });
        let not_written = |it: &ColumnPlan| {
            format!(
                "{} is not written, since the target computes {}",
                it.source, it.target
            )
        };
        let fields = [
            ("mode", self.write_mode.clone()),
            (
                "key",
                if self.key.is_empty() {
                    "none".into()
                } else {
                    self.key.join(", ")
                },
            ),
            ("watermark", self.watermark.join(", ")),
            ("columns", column_lines.join("\n")),
            (
                "computed",
                self.computed
                    .iter()
                    .map(not_written)
                    .collect::<Vec<_>>()
                    .join("\n"),
            ),
            ("ddl", self.ddl.join(";\n")),
            ("read", self.read.clone()),
            ("write", self.write.clone()),
        ];
        let mut text = self.heading();
        for (label, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
            text += &format!("\n  {label:10} {}", value.replace('\n', "\n             "));
        }
        text
    }
}
