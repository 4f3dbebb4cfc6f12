//! How one source table is read for a target plan.

use jiff::fmt::temporal::DateTimePrinter;
use redoflow_core::data::{Batch, Column, LossCheck, Type, Value};
use redoflow_core::db::{Dialect, Relation, Scan, SqlDialect, Table};
use redoflow_core::expr::Expression;
use redoflow_core::{Result, bail, names};
use redoflow_crds::ColumnMapping;

use crate::plan::columns::find_column;
use crate::plan::{Entry, Mapped, Origin};
use crate::transform::{Output, Source, Transform, Undecodable};

pub struct TableMapping {
    /// `SOURCE -> TARGET`, unique in the resource: the name in progress, status and saved state.
    pub name: String,
    /// For a `query`, its columns under the name `query`.
    pub table: Table,
    /// `table` is gone, so neither reader can be run. See [`crate::plan::Planner::dropped`].
    pub is_dropped: bool,
    /// In the order of the target plan's columns.
    pub mapped: Vec<Mapped>,
    /// The source columns that are not written, since the target computes their namesakes.
    pub computed: Vec<Mapped>,
    /// Those of `overrideColumns` that change this table's values, without their types.
    pub overrides: Vec<ColumnMapping>,
    /// Gives the target plan's rows. A stream's scan also reads the source's key.
    pub rows: Reader,
    /// Gives only their keys, and reads no more than that takes. `None` for a target plan without a
    /// key.
    pub keys: Option<Reader>,
    /// The source columns that the key is copied from, unless some part of it is computed.
    pub key_sources: Option<Vec<Column>>,
    /// The column whose ranges divide the table.
    pub split: Option<Column>,
    pub watermark: Vec<Column>,
    /// To save, and to give back in [`crate::plan::Planner::layouts`].
    pub layout: String,
    /// The time zone whose wall clock the target holds for the source's instants. Empty if it holds
    /// none so.
    pub zone: String,
}

impl TableMapping {
    /// Whether the rows that were written under the `saved` zone hold other times than they would
    /// now.
    pub fn has_left_zone(&self, saved: &str) -> bool {
        !saved.is_empty() && !self.zone.is_empty() && saved != self.zone
    }
}

/// A scan, and the transform that takes its rows.
pub struct Reader {
    pub scan: Scan,
    pub transform: Transform,
}

pub(super) struct ReaderBuilder<'a> {
    pub entry: &'a Entry,
    pub from: &'a Relation,
    pub table: &'a Table,
    pub source: &'a dyn SqlDialect,
    pub target: &'a dyn Dialect,
}

impl ReaderBuilder<'_> {
    /// See [`TableMapping::zone`]. A computed value may be an instant too.
    pub fn zone(&self, outputs: &[(&Mapped, &Column)]) -> String {
        let is_wall_clock = |(mapped, column): &(&Mapped, &Column)| {
            mapped
                .source_column()
                .is_none_or(|source| matches!(source.ty, Type::TimestampTz { .. }))
                && matches!(column.ty, Type::Timestamp { .. } | Type::Date)
        };
        if !outputs.iter().any(is_wall_clock) {
            return String::new();
        }
        DateTimePrinter::new()
            .time_zone_to_string(&self.target.capabilities().limits.zone)
            .unwrap_or_default()
    }

    /// `key` indexes `outputs`.
    pub fn build(&self, outputs: &[(&Mapped, &Column)], key: Vec<usize>) -> Result<Reader> {
        let scan = self.scan(outputs)?;
        let inputs: Vec<Column> = scan
            .items
            .iter()
            .map(|(_, column)| column.clone())
            .collect();
        let same_database = self.source.is_like(self.target);
        let output = |(mapped, column): &(&Mapped, &Column)| {
            require_same_fields(mapped, column)?;
            let source = match &mapped.origin {
                Origin::Column(input) | Origin::Sql(_, input) => {
                    let name = self.item_name(input);
                    Source::Input(
                        inputs
                            .iter()
                            .position(|other| other.name == name)
                            .expect("the scan reads it"),
                    )
                }
                Origin::Expression(text) => Source::Expression(Expression::compile(text, &inputs)?),
                Origin::Constant(text) => {
                    let mut value = Batch::new();
                    value.push_values([text.as_deref().map_or(Value::Null, Value::Text)]);
                    Source::Constant(value)
                }
            };
            let verbatim = same_database
                && !self.source.capabilities().limits.any_value
                && mapped.source_column().is_some_and(|input| {
                    input.ty == column.ty
                        && input.encoding == column.encoding
                        && column.loss_check != Some(LossCheck::UniqueNames)
                        && column.parts.is_none()
                        && input.shown_as == column.shown_as
                        && (column.nullable || !input.nullable)
                });
            let places = match mapped.read_column().and_then(|input| input.shown_as) {
                Some(Type::Decimal { scale, .. }) if column.ty != Type::Float32 => {
                    Some(scale as usize)
                }
                _ => None,
            };
            Ok(Output {
                source,
                ty: mapped.ty,
                origin: mapped.origin.to_string(),
                column: (*column).clone(),
                verbatim,
                undecodable: self.undecodable(mapped, column),
                places,
            })
        };
        let predicate = |text: &Option<String>| {
            text.as_ref()
                .map(|text| Expression::compile_predicate(text, &inputs))
                .transpose()
        };
        let transform = Transform {
            inputs: inputs.len(),
            outputs: outputs.iter().map(output).collect::<Result<_>>()?,
            key,
            version: None,
            filter: predicate(&self.entry.table.filter)?,
            deleted_when: predicate(&self.entry.deleted_when)?,
            limits: self.target.capabilities().limits.clone(),
            same_database,
            source_is_untyped: self.source.capabilities().limits.any_value,
        };
        Ok(Reader { scan, transform })
    }

    fn undecodable(&self, mapped: &Mapped, column: &Column) -> Undecodable {
        let is_text = |ty| {
            matches!(ty, Type::Text { .. } | Type::Other) || ty == Type::Json && mapped.ty == ty
        };
        let Some(input) = mapped.read_column().filter(|input| is_text(input.ty)) else {
            return Undecodable::AsBytes;
        };
        if self.source.is_like(self.target)
            && is_text(column.ty)
            && input.encoding == column.encoding
        {
            Undecodable::Kept
        } else if input.encoding.is_some() {
            Undecodable::Rejected
        } else {
            Undecodable::AsBytes
        }
    }

    /// A column that is copied as it is stored may also be read as its own type, for an expression.
    fn item_name(&self, column: &Column) -> String {
        let is_retyped = self
            .table
            .column(&column.name)
            .is_some_and(|own| own.ty != column.ty);
        if !is_retyped {
            return column.name.clone();
        }
        let own_names = self.table.columns.iter().map(|own| own.name.as_str());
        redoflow_core::names::unused(&format!("{} (as stored)", column.name), own_names)
    }

    /// Copied columns come first and in the target's order, so that a plain copy needs no
    /// rearranging.
    fn scan(&self, outputs: &[(&Mapped, &Column)]) -> Result<Scan> {
        let columns = &self.table.columns;
        let plain = |column: &Column| {
            (
                self.source.quote(&column.name),
                Column {
                    name: self.item_name(column),
                    ..column.clone()
                },
            )
        };
        let mut items = Vec::new();
        let mut consulted = Vec::new();
        for (mapped, _) in outputs {
            match &mapped.origin {
                Origin::Column(column) => items.push(plain(column)),
                Origin::Sql(sql, column) => items.push((sql.clone(), column.clone())),
                Origin::Expression(text) => {
                    consulted.extend(Expression::compile(text, columns)?.columns())
                }
                Origin::Constant(_) => {}
            }
        }
        for (field, text) in [
            ("filter", &self.entry.table.filter),
            ("deletes.when", &self.entry.deleted_when),
        ] {
            let compiled = text
                .as_ref()
                .map(|text| Expression::compile_predicate(text, columns))
                .transpose();
            consulted.extend(
                compiled
                    .map_err(|error| error.at(field))?
                    .iter()
                    .flat_map(Expression::columns),
            );
        }
        items.extend(consulted.into_iter().map(|index| plain(&columns[index])));
        let source_key = self.table.key().filter(|_| self.entry.streamed);
        items.extend(
            source_key
                .iter()
                .flat_map(|key| &key.columns)
                .filter_map(|name| self.table.column(name))
                .map(plain),
        );
        if items.is_empty() {
            items.push(("1".into(), Column::new("#one", Type::BIGINT)));
        }
        let mut seen = std::collections::BTreeSet::new();
        items.retain(|(_, column)| seen.insert(column.name.clone()));
        for (_, item) in &mut items {
            let is_kept = |(mapped, column): &(&Mapped, &Column)| {
                mapped
                    .read_column()
                    .is_some_and(|input| input.name == item.name)
                    && self.undecodable(mapped, column) == Undecodable::Kept
            };
            let keeps_codes = outputs.iter().any(is_kept);
            if let Some(encoding) = &mut item.encoding {
                encoding.keeps_codes = keeps_codes;
            }
        }
        Ok(Scan {
            from: self.from.clone(),
            items,
            predicates: self.entry.where_sql.iter().cloned().collect(),
            conditions: Vec::new(),
            snapshot: None,
        })
    }

    pub fn split(&self) -> Result<Option<Column>> {
        let chosen = match &self.entry.split_by {
            Some(typed) => Some(find_column(self.table, typed, "splitBy")?),
            None => self
                .table
                .keys()
                .next()
                .and_then(|key| self.table.column(key.columns.first()?)),
        };
        // Only these have literals that cut a table exactly. For the rest, the rows' places do.
        let is_orderly = |column: &&Column| {
            use redoflow_core::data::Type::{Bytes, Text, Uuid};
            column.ty.is_exact_number()
                || column.ty.is_point_in_time()
                || matches!(column.ty, Text { .. } | Bytes { .. } | Uuid)
        };
        Ok(chosen.filter(is_orderly).cloned())
    }

    pub fn watermark(&self) -> Result<Vec<Column>> {
        if self.entry.picks_watermark {
            return Ok(Vec::from_iter(
                first_watermark(self.entry, self.table)?.cloned(),
            ));
        }
        let resolve = |typed: &String| {
            let column = find_column(self.table, typed, "watermark.columns")?;
            if !column.can_be_watermark() {
                bail!(
                    TypeUnsupported,
                    "watermark.columns: {} is {}, and a watermark must be a time or an exact number; convert it in a `query`",
                    column.name,
                    column.declared
                );
            }
            Ok(column.clone())
        };
        self.entry.watermark.iter().map(resolve).collect()
    }
}

/// The column of `table` that `watermark.firstOf` picks.
pub(super) fn first_watermark<'a>(entry: &Entry, table: &'a Table) -> Result<Option<&'a Column>> {
    for typed in &entry.watermark {
        let usable = table.columns.iter().filter(|it| it.can_be_watermark());
        if let Some(name) = names::find(typed, usable.map(|it| it.name.as_str()))? {
            return Ok(table.column(name));
        }
    }
    Ok(None)
}

/// A composite's value has its fields by their places alone. The target's type may lack some: one
/// of ours is about to get them, and any other refuses the value.
fn require_same_fields(mapped: &Mapped, column: &Column) -> Result<()> {
    let Some(source) = mapped.source_column() else {
        return Ok(());
    };
    let mut offered = source.fields.iter();
    let is_in_order = column
        .fields
        .iter()
        .all(|field| offered.any(|it| it == field));
    if source.fields.is_empty() || is_in_order {
        return Ok(());
    }
    bail!(
        TypeUnsupported,
        "column {} has the fields ({}) in the source and ({}) in the target, so values would land in other fields; \
         give the target's type {} the same fields in the same order, or build the value with `sql`",
        column.name,
        source.fields.join(", "),
        column.fields.join(", "),
        column.declared
    )
}
