//! The one statement that applies a batch.
//!
//! Rows that are only added go through binary COPY. All others arrive as one binary array for each
//! column, which the statement joins to the table. That takes one round trip, and no temporary
//! table or right to make one.

use redoflow_core::data::{Column, Encoding, LossCheck, Type};
use redoflow_core::db::{Action, Expected, SqlDialect, Write};

use super::read::SelectList;
use super::types::{BaseType, Wire};
use super::{encoding, loss};

/// Begins the text that a statement casts to an integer in order to fail, and is followed by a
/// column's index.
pub const WOULD_ROUND: &str = "redoflow would round column ";

/// How the values of one column get into the statement.
pub struct Input {
    pub wire: Wire,
    /// The column's type without its modifier: a cast to the whole type would cut values in
    /// silence.
    pub cast: String,
    /// The whole type, where the statement has to check that it keeps the value.
    pub rounds_to: Option<String>,
    loss_check: Option<LossCheck>,
    /// Its `=` is missing, or takes different values for equal.
    compare_as_text: bool,
    /// Set where its text travels as `bytea`.
    encoding: Option<Encoding>,
}

impl Input {
    pub fn new(column: &Column, base: &BaseType) -> Input {
        let rounds_to = base.rounds_unseen().then(|| base.modified.clone());
        Input {
            wire: Wire::of(base.oid),
            cast: base.bare.clone(),
            rounds_to,
            ..Input::as_planned(column)
        }
    }

    /// Good enough to show, without a look at the catalog.
    pub fn as_planned(column: &Column) -> Input {
        let inexact = matches!(column.ty, Type::Json | Type::Other | Type::Interval { .. });
        let compare_as_text = inexact || column.loose_collation;
        Input {
            wire: Wire::Text,
            cast: column.declared.clone(),
            rounds_to: None,
            loss_check: None,
            compare_as_text,
            encoding: None,
        }
    }

    /// Lets it take text that has no Unicode form, if `encoding` is given.
    #[must_use]
    pub fn in_encoding(self, encoding: Option<Encoding>) -> Input {
        Input {
            wire: if encoding.is_some() {
                Wire::TextBytes
            } else {
                self.wire
            },
            encoding,
            ..self
        }
    }

    /// Makes the statement fail on a value that `loss_check` finds.
    #[must_use]
    pub fn checked(self, loss_check: Option<LossCheck>) -> Input {
        Input { loss_check, ..self }
    }

    /// The server has to read it from text, which can fail.
    pub fn is_parsed(&self) -> bool {
        matches!(self.wire, Wire::Text | Wire::Jsonb)
            && !matches!(&*self.cast, "text" | "character varying" | "bpchar")
    }

    fn value(&self, array: &str, index: usize) -> String {
        let array = self.encoding.as_ref().map_or(array.to_owned(), |it| {
            format!("({})", encoding::as_text(array, it))
        });
        let value = format!("{array}::{}", self.cast);
        let is_unrounded = self
            .rounds_to
            .as_ref()
            .map(|whole| format!("{array}::{whole} = {value}"));
        let is_kept = self
            .loss_check
            .and_then(|check| loss::is_kept(check, &array, &value));
        let conditions = joined(is_unrounded.into_iter().chain(is_kept), " AND ");
        if conditions.is_empty() {
            return value;
        }
        // Plain SQL cannot raise an error. The empty piece of the value keeps the planner from
        // raising it early.
        let fail = format!("('{WOULD_ROUND}{index}' || left({array}::text, 0))::int = 0");
        format!("CASE WHEN {conditions} THEN {value} WHEN {fail} THEN NULL END")
    }
}

pub fn copy(dialect: &dyn SqlDialect, write: &Write) -> String {
    format!(
        "COPY {} ({}) FROM STDIN (FORMAT binary)",
        dialect.table(&write.table),
        dialect.list(&mut write.names())
    )
}

/// Up to its FROM clause, which must name the rows `source`.
pub fn insert(dialect: &dyn SqlDialect, write: &Write) -> String {
    let table = dialect.table(&write.table);
    let columns = dialect.list(&mut write.names());
    let values = joined(
        write
            .names()
            .map(|name| format!("source.{}", dialect.quote(name))),
        ", ",
    );
    format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {values}")
}

/// `inputs` has one for each value of a row. A statement that both updates and inserts yields those
/// two counts.
pub fn from_arrays(dialect: &dyn SqlDialect, write: &Write, inputs: &[Input]) -> String {
    let sql = Parts {
        dialect,
        write,
        inputs,
    };
    let table = dialect.rows_of(&write.table);
    let rows = sql.rows();
    let same_key = sql.same_key();
    let insert = insert(dialect, write);
    match write.action {
        Action::Append => format!("{insert} FROM {rows}"),
        // Unchanged rows drop out after one probe, without a lock and without a line of WAL.
        Action::Upsert if !write.update_columns.is_empty() => {
            // Unlike IS NULL, this does not hold for a composite key whose fields are all NULL.
            let is_new = format!(
                "target.{} IS NOT DISTINCT FROM NULL",
                sql.name(write.key[0])
            );
            let new = sql.own_name("redoflow_new");
            format!(
                "WITH redoflow_changes AS MATERIALIZED (SELECT source.*, {is_new} AS {new} FROM {rows} \
                 LEFT JOIN {table} target ON {same_key} WHERE {is_new} OR {changed}), \
                 redoflow_updated AS ({update} AND NOT source.{new} RETURNING 1), \
                 redoflow_inserted AS ({insert} FROM redoflow_changes source WHERE source.{new} RETURNING 1) \
                 SELECT (SELECT count(*) FROM redoflow_updated), (SELECT count(*) FROM redoflow_inserted)",
                changed = sql.changed(),
                update = sql.update("redoflow_changes source"),
            )
        }
        Action::Insert | Action::Upsert => {
            format!(
                "{insert} FROM {rows} WHERE NOT EXISTS (SELECT FROM {table} target WHERE {same_key})"
            )
        }
        Action::Update if write.update_columns.is_empty() => format!("SELECT FROM {rows} LIMIT 0"),
        Action::Update => format!("{} AND ({})", sql.update(&rows), sql.changed()),
        Action::Delete => format!("DELETE FROM {table} target USING {rows} WHERE {same_key}"),
        Action::Rekey => {
            format!(
                "UPDATE {table} target SET {} FROM {rows} WHERE {}",
                sql.assignments(&write.key),
                sql.old_key()
            )
        }
    }
}

/// Yields the places, from 0, of the rows for which one of the predicates holds.
pub fn matching(
    dialect: &dyn SqlDialect,
    write: &Write,
    inputs: &[Input],
    predicates: &[String],
) -> String {
    let sql = Parts {
        dialect,
        write,
        inputs,
    };
    let place = sql.own_name("redoflow_place");
    let each = predicates
        .iter()
        .map(|it| format!("SELECT {place} FROM redoflow_rows source WHERE {it}"));
    format!(
        "WITH redoflow_rows AS MATERIALIZED (SELECT *, row_number() OVER () - 1 AS {place} FROM {}) {} ORDER BY 1",
        sql.rows(),
        joined(each, " UNION ")
    )
}

#[derive(Clone, Copy)]
pub enum Look {
    /// The rows whose key is not in the table.
    New,
    /// The rows for which the write has a stored row to update, delete or move.
    Due,
}

/// Yields the places of those rows, from 0, each with a digest of the stored values that an update
/// would set.
pub fn look(dialect: &dyn SqlDialect, write: &Write, inputs: &[Input], look: Look) -> String {
    let sql = Parts {
        dialect,
        write,
        inputs,
    };
    let table = dialect.rows_of(&write.table);
    let place = sql.own_name("redoflow_place");
    let rows = format!(
        "(SELECT *, row_number() OVER () - 1 AS {place} FROM {}) source",
        sql.rows()
    );
    let condition = match (look, write.action) {
        (Look::New, _) => {
            let stored = format!("SELECT FROM {table} target WHERE {}", sql.same_key());
            return format!(
                "SELECT source.{place}, ''::text FROM {rows} WHERE NOT EXISTS ({stored})"
            );
        }
        (Look::Due, Action::Delete) => sql.same_key(),
        (Look::Due, Action::Rekey) => sql.old_key(),
        (Look::Due, _) => format!("{} AND ({})", sql.may_update(), sql.changed()),
    };
    let values = joined(
        write
            .update_columns
            .iter()
            .map(|&index| format!("target.{}", sql.name(index))),
        ", ",
    );
    let digest = format!("hashtextextended(ROW({values})::text, 0)::text");
    format!("SELECT source.{place}, {digest} FROM {rows}, {table} target WHERE {condition}")
}

/// Yields the place, from 0, of each row that the write would add, or for which it has a stored row
/// to change. Then comes whether it has one, which is locked, and `stored`, which are items over
/// its `columns` under those `names`.
pub fn lock_due(
    dialect: &dyn SqlDialect,
    (write, inputs): (&Write, &[Input]),
    keys: Expected,
    columns: &[Column],
    SelectList { names, items, .. }: &SelectList,
) -> String {
    let sql = Parts {
        dialect,
        write,
        inputs,
    };
    let table = dialect.rows_of(&write.table);
    let place = sql.own_name("redoflow_place");
    let same_key = sql.same_key();
    let is_due = match write.action {
        Action::Delete => same_key.clone(),
        _ if write.action == Action::Insert || write.update_columns.is_empty() => "false".into(),
        _ => format!("{} AND ({})", sql.may_update(), sql.changed()),
    };
    let named = columns.iter().zip(names);
    let named =
        named.map(|(column, name)| format!("target.{} AS {name}", dialect.quote(&column.name)));
    let stored = format!(
        "LEFT JOIN LATERAL (SELECT true AS is_stored, {} FROM {table} target WHERE {is_due} FOR NO KEY UPDATE) stored ON true",
        joined(named, ", ")
    );
    let mut rows = format!(
        "(SELECT *, row_number() OVER () - 1 AS {place} FROM {}) source",
        sql.rows()
    );
    let adds = matches!(write.action, Action::Insert | Action::Upsert);
    let mut is_new = "false".to_owned();
    if adds {
        // The OFFSET keeps the planner from hashing the whole table.
        is_new = format!("NOT EXISTS (SELECT FROM {table} target WHERE {same_key} OFFSET 0)");
    }
    // An unchanged row then takes one probe and a changed one two, and otherwise the reverse.
    if adds && keys != Expected::Stored {
        rows = format!(
            "(SELECT source.* FROM {rows} LEFT JOIN {table} target ON {same_key} \
             WHERE target.{} IS NOT DISTINCT FROM NULL OR {is_due} OFFSET 0) source",
            sql.name(write.key[0])
        );
        is_new = "true".into();
    }
    format!(
        "SELECT place, is_stored IS NOT NULL, {} FROM (SELECT source.{place} AS place, stored.* FROM {rows} {stored} \
         WHERE CASE WHEN stored.is_stored THEN true ELSE {is_new} END) q",
        items.join(", ")
    )
}

struct Parts<'a> {
    dialect: &'a dyn SqlDialect,
    write: &'a Write,
    inputs: &'a [Input],
}

impl Parts<'_> {
    /// Past the columns lies the old key of a `Rekey`.
    fn name(&self, index: usize) -> String {
        match self.write.columns.get(index) {
            Some(column) => self.dialect.quote(&column.name),
            None => self.own_name(&format!("redoflow_old_{index}")),
        }
    }

    /// For a value of ours that stands beside the user's columns.
    fn own_name(&self, wanted: &str) -> String {
        redoflow_core::names::unused(wanted, self.write.names())
    }

    /// Subqueries hide the arrays' length, so the planner expects few rows and probes the key's
    /// index. If it knew, it would scan the whole table for each batch.
    fn rows(&self) -> String {
        let each = || self.inputs.iter().enumerate();
        let arrays =
            each().map(|(index, _)| format!("unnest((SELECT ${})) AS c{index}", index + 1));
        let values = each().map(|(index, input)| {
            format!(
                "{} AS {}",
                input.value(&format!("c{index}"), index),
                self.name(index)
            )
        });
        format!(
            "(SELECT {} FROM (SELECT {}) arrays) source",
            joined(values, ", "),
            joined(arrays, ", ")
        )
    }

    fn same_key(&self) -> String {
        self.in_members(
            self.write
                .key
                .iter()
                .map(|&index| self.same_value(index, index)),
        )
    }

    /// For a `Rekey`.
    fn old_key(&self) -> String {
        let width = self.write.columns.len();
        self.in_members((0..width).map(|index| self.same_value(index, width + index)))
    }

    fn in_members(&self, conditions: impl Iterator<Item = String>) -> String {
        joined(
            conditions
                .chain(self.dialect.member_predicate(&self.write.table))
                .chain(self.within()),
            " AND ",
        )
    }

    /// The subquery gives the stored row its table's name, and hides the columns of `source`. The
    /// server tests it again if it had to wait for another's update of the row.
    fn within(&self) -> Option<String> {
        let predicate = self.write.within.as_ref()?;
        let table = self.dialect.quote(&self.write.table.name);
        Some(format!(
            "EXISTS (SELECT FROM (SELECT target.*) {table} WHERE ({predicate}\n))"
        ))
    }

    /// The plain comparison uses the index, and the one in bytes keeps `a` from matching `A`.
    fn same_value(&self, column: usize, value: usize) -> String {
        let mut old = format!("target.{}", self.name(column));
        let new = format!("source.{}", self.name(value));
        // A domain over an enum has no `=`. The cast to its base still uses the index.
        if self.write.columns[column].custom_type && self.write.columns[column].ty == Type::Other {
            old = format!("{old}::{}", self.inputs[column].cast);
        }
        match self.write.columns[column].loose_collation {
            true => format!("{old} = {new} AND {old}::text COLLATE \"C\" = {new}::text"),
            false => format!("{old} = {new}"),
        }
    }

    fn assignments(&self, columns: &[usize]) -> String {
        joined(
            columns
                .iter()
                .map(|&index| format!("{0} = source.{0}", self.name(index))),
            ", ",
        )
    }

    fn changed(&self) -> String {
        let differs = |&index: &usize| match (&self.inputs[index], self.name(index)) {
            (
                Input {
                    compare_as_text: false,
                    ..
                },
                name,
            ) => {
                let old = format!("target.{name}");
                let new = format!("source.{name}");
                // These tell apart what `=` does not: 1.0 and 1.00, 0 and -0, and final blanks.
                let respelt = match self.write.columns[index].ty {
                    Type::Number { .. } => format!(" OR scale({old}) <> scale({new})"),
                    Type::Float32 | Type::Float64 => {
                        format!(" OR {old} = 0 AND {old}::text <> {new}::text")
                    }
                    Type::Text {
                        length: None,
                        padded: true,
                    } => {
                        format!(" OR octet_length({old}) <> octet_length({new})")
                    }
                    _ => String::new(),
                };
                format!("{old} IS DISTINCT FROM {new}{respelt}")
            }
            (Input { rounds_to, .. }, name) => {
                let as_stored = rounds_to
                    .as_ref()
                    .map_or(String::new(), |whole| format!("::{whole}"));
                format!(
                    "target.{name}::text COLLATE \"C\" IS DISTINCT FROM source.{name}{as_stored}::text"
                )
            }
        };
        joined(self.write.update_columns.iter().map(differs), " OR ")
    }

    fn may_update(&self) -> String {
        let newer = |index| {
            format!(
                "(target.{0} IS NULL OR target.{0} <= source.{0})",
                self.name(index)
            )
        };
        let wanted = self
            .write
            .update_when
            .as_ref()
            .map(|predicate| format!("({predicate}\n)"));
        joined(
            [self.same_key()]
                .into_iter()
                .chain(self.write.version.map(newer))
                .chain(wanted),
            " AND ",
        )
    }

    fn update(&self, rows: &str) -> String {
        let table = self.dialect.rows_of(&self.write.table);
        let set = self.assignments(&self.write.update_columns);
        format!(
            "UPDATE {table} target SET {set} FROM {rows} WHERE {}",
            self.may_update()
        )
    }
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    parts.collect::<Vec<_>>().join(separator)
}
