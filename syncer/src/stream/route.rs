//! The way of one source table's changes into one target table, and the decoding of each into source rows.

use std::sync::Arc;

use redoflow_crds::state::stream::{SnapshotCause, TableCheckpoint};
use redoflow_crds::{CdcStreamSpec, Operation};

use super::positions::make_due;
use crate::data::{Batch, Column, Length, Type, Value};
use crate::db::TableName;
use crate::plan::{Feed, Load, Plan, ROWID};
use crate::redo::{Encodings, Entry, Item, Layout, Literal, Statement, Storage, Verb, column_number, push_literal};
use crate::{Result, bail};

pub(super) struct Route {
    pub load: Arc<Load>,
    /// The load's place in the plan.
    pub load_index: usize,
    pub feed_index: usize,
    /// Its source's place among the captured tables.
    pub table: usize,
    /// The columns of a source row.
    pub inputs: Vec<Column>,
    /// The inputs that find a row in the source again. Empty if none do.
    pub source_key: Vec<usize>,
    pub operations: Vec<Operation>,
    /// The table's columns in their order, each with its place among the inputs.
    places: Vec<(String, Option<usize>)>,
    read_back: Vec<bool>,
}

/// The redo of a change cannot be understood with certainty.
pub(super) struct Unreadable;

/// Whether redo lacks the column's values, which are then read from the table.
fn is_read_back(column: &Column) -> bool {
    let is_extended =
        matches!(column.ty, Type::Text { length: Some(Length::Bytes(4001..) | Length::Chars(4001..)), .. });
    Storage::of(&column.declared) == Storage::Lob || is_extended
}

fn source_key(feed: &Feed) -> Vec<usize> {
    let position = |name: &String| feed.rows.scan.items.iter().position(|(_, column)| column.name == *name);
    let of_target = || feed.key_sources.iter().flatten().map(|column| position(&column.name)).collect();
    feed.table
        .key()
        .map_or_else(of_target, |key| key.columns.iter().map(position).collect::<Option<_>>())
        .unwrap_or_default()
}

/// Refuses a feed whose LOBs could not be found again.
pub(super) fn check(feed: &Feed) -> Result<()> {
    let inputs = || feed.rows.scan.items.iter().map(|(_, column)| column);
    let table = &feed.table.name;
    if let Some(lob) = inputs().find(|column| is_read_back(column)).filter(|_| source_key(feed).is_empty()) {
        bail!(
            KeyMissing,
            "{table} has no key by which to read the LOB {} back; give it one, or list the column in `excludeColumns`",
            lob.name
        );
    } else if inputs().any(|column| column.name == ROWID) && feed.table.columns.iter().any(is_read_back) {
        bail!(
            KeyMissing,
            "redo gives no ROWID for a new row of {table}, since it has a LOB; name real columns in `primaryKey`"
        );
    }
    Ok(())
}

impl Route {
    pub fn all(spec: &CdcStreamSpec, plan: &Plan, tables: &[TableName]) -> Vec<Route> {
        let mut routes = Vec::new();
        for (load_index, load) in plan.loads.iter().enumerate() {
            for (feed_index, feed) in load.feeds.iter().enumerate() {
                let inputs: Vec<Column> = feed.rows.scan.items.iter().map(|(_, column)| column.clone()).collect();
                let place =
                    |column: &Column| (column.name.clone(), inputs.iter().position(|input| input.name == column.name));
                let all = [Operation::Insert, Operation::Update, Operation::Delete, Operation::Truncate];
                routes.push(Route {
                    load: load.clone(),
                    load_index,
                    feed_index,
                    table: tables.binary_search(&feed.table.name).expect("each feed's table is captured"),
                    source_key: source_key(feed),
                    operations: all
                        .into_iter()
                        .filter(|operation| spec.tables[load.entry.index].applies(*operation))
                        .collect(),
                    places: feed.table.columns.iter().map(place).collect(),
                    read_back: inputs.iter().map(is_read_back).collect(),
                    inputs,
                });
            }
        }
        routes
    }

    pub fn feed(&self) -> &Feed {
        &self.load.feeds[self.feed_index]
    }

    pub fn name(&self) -> &str {
        &self.feed().name
    }

    /// Whether redo names the input's value in every change of a row.
    pub fn is_logged(&self, input: usize) -> bool {
        !self.read_back[input] && !self.inputs[input].generated
    }

    pub fn is_keyed_by_rowid(&self) -> bool {
        self.inputs.iter().any(|input| input.name == ROWID)
    }

    /// Whether an update only fills LOBs, as those that follow an insert do.
    pub fn sets_only_lobs(&self, statement: &Statement<'_>, layout: &Layout) -> bool {
        statement.assignments().iter().all(|(name, _)| {
            let place = column_number(name).map_or_else(|| layout.position(name), |number| number.checked_sub(1));
            place.and_then(|place| layout.get(place)).is_some_and(|(_, storage)| storage == Storage::Lob as u8)
        })
    }

    /// Makes a snapshot due if a column is carried whose earlier values the target lacks.
    pub fn refresh_stale_columns(&self, table: &mut TableCheckpoint) {
        let (carried, left_out): (Vec<_>, Vec<_>) = self.places.iter().partition(|(_, input)| input.is_some());
        if carried.iter().filter(|(name, _)| table.stale_columns.remove(name)).count() > 0 && table.since.is_some() {
            tracing::info!(
                "{}: a column has values that no redo brought, so the table will be copied again",
                self.name()
            );
            make_due(table, SnapshotCause::Gap);
        }
        // A change to these lists makes a snapshot due by itself.
        let spec = &self.load.entry.table;
        if spec.columns.is_empty() {
            table.stale_columns.extend(left_out.into_iter().map(|(name, _)| name.clone()));
        }
    }
}

/// Decodes the statements of one route.
pub(super) struct Decoder<'a> {
    pub route: &'a Route,
    pub layout: &'a Layout,
    /// Whether `layout` is known to be the one that the change was made under.
    pub layout_fits: bool,
    pub encodings: &'a Encodings,
}

impl Decoder<'_> {
    /// Appends the row before the change and the row after it, where there is one. What redo lacks is `Absent`.
    pub fn decode(&self, statement: &Statement<'_>, entry: &Entry<'_>, rows: &mut Batch) -> Result<(), Unreadable> {
        let numbered = entry.numbered
            || statement.assignments().iter().chain(statement.conditions()).all(|item| self.is_numbered(item));
        let expected = self.layout.names().filter(|name| !name.is_empty() && !name.starts_with("SYS_"));
        if numbered
            && !(self.layout_fits
                && (statement.verb != Verb::Insert || statement.assignments().len() >= expected.count()))
        {
            return Err(Unreadable);
        }
        let mut literals = vec![None; self.route.inputs.len()];
        for (items, is_a_row) in [
            (statement.conditions(), statement.verb != Verb::Insert),
            (statement.assignments(), statement.verb != Verb::Delete),
        ] {
            let mut next = 0;
            for (name, literal) in items {
                if let Some(input) = self.input_of(name, numbered, &mut next)? {
                    literals[input] = Some(literal);
                }
            }
            if is_a_row {
                self.push_row(&literals, numbered, entry.row_id, rows).inspect_err(|_| rows.abandon_row())?;
            }
        }
        Ok(())
    }

    fn is_numbered(&self, (name, _): &Item<'_>) -> bool {
        column_number(name).is_some() && !self.route.places.iter().any(|(own, _)| own == name)
    }

    /// Statements name columns in the table's order, so the search starts at `next`.
    #[inline]
    fn input_of(&self, name: &str, numbered: bool, next: &mut usize) -> Result<Option<usize>, Unreadable> {
        let (places, mut name) = (&self.route.places, name);
        if let Some(number) = numbered.then(|| column_number(name)).flatten() {
            let storage;
            (name, storage) = number.checked_sub(1).and_then(|place| self.layout.get(place)).ok_or(Unreadable)?;
            if self.route.inputs.iter().any(|input| input.name == name && Storage::of(&input.declared) as u8 != storage)
            {
                return Err(Unreadable);
            }
        }
        let found = (*next..places.len()).chain(0..*next).find(|place| places[*place].0 == name);
        *next = found.map_or(*next, |place| place + 1);
        Ok(found.and_then(|place| places[place].1))
    }

    fn push_row(
        &self,
        literals: &[Option<&Literal<'_>>],
        numbered: bool,
        row_id: &str,
        rows: &mut Batch,
    ) -> Result<(), Unreadable> {
        for ((literal, input), read_back) in literals.iter().zip(&self.route.inputs).zip(&self.route.read_back) {
            match literal {
                Some(Literal::Null) => rows.push(Value::Null),
                Some(_) if *read_back => rows.push(Value::Absent),
                Some(Literal::Hex(digits)) if numbered => {
                    let bytes = hex::decode(digits).map_err(|_| Unreadable)?;
                    self.encodings.push(&bytes, Storage::of(&input.declared), input.ty, rows).ok_or(Unreadable)?;
                }
                Some(literal) => push_literal(literal, input.ty, rows).ok_or(Unreadable)?,
                None if input.name == ROWID && row_id.is_empty() => return Err(Unreadable),
                None if input.name == ROWID => rows.push(Value::Text(row_id)),
                None if input.generated || !self.layout_fits || self.layout.position(&input.name).is_some() => {
                    rows.push(Value::Absent)
                }
                // The column was added after this change.
                None if input.nullable => rows.push(Value::Null),
                None => return Err(Unreadable),
            }
        }
        rows.end_row();
        Ok(())
    }
}
