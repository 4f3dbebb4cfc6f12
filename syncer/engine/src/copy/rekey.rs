//! Finds the target rows that are a source row under another spelling of its key: `ann`, where the
//! source has `Ann`.
//!
//! That is so where the target takes the two keys for one, and the source no longer has the old
//! spelling. Such a row gets the new spelling, and keeps its children and the target's own columns.

use std::collections::HashSet;

use redoflow_core::Result;
use redoflow_core::data::{self, Batch, Column, Row};
use redoflow_core::db::{Action, KEYS_PER_LOOKUP, Relation, Scan, Write};

use super::Copier;
use super::lookup::{Finder, Rows, look_up};
use crate::plan::TargetPlan;
use crate::write::{Session, key_bytes};

/// How a target plan's target may spell a key otherwise than the source.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OtherSpelling {
    /// Its index refuses the row, since its collation takes the two for one.
    Collation,
    /// The key is copied as it is stored, and the target may have it as its type is usually
    /// written.
    Usual,
}

impl OtherSpelling {
    /// `None` also where no lookup can prove that the source lacks the old spelling, or that the
    /// row is ours.
    pub fn of(target_plan: &TargetPlan) -> Option<OtherSpelling> {
        let can_prove = target_plan.mappings.iter().all(|mapping| {
            mapping.key_sources.is_some() && mapping.rows.scan.from.table().is_some()
        }) && (!target_plan.shared || target_plan.write.scope.is_some());
        if !can_prove {
            return None;
        }
        if usual_key(target_plan)
            .iter()
            .ne(target_plan.write.key_columns())
        {
            return Some(OtherSpelling::Usual);
        }
        // `Insert` would leave the old row's values under the new row's key.
        let is_loose = target_plan
            .write
            .key_columns()
            .any(|column| column.loose_collation);
        (is_loose && target_plan.write.action != Action::Insert).then_some(OtherSpelling::Collation)
    }
}

/// The target's key, with the source's own type for each column that is copied as it is stored.
fn usual_key(target_plan: &TargetPlan) -> Vec<Column> {
    let mapping = &target_plan.mappings[0];
    let usual = |(column, read): (&Column, &Column)| match mapping.table.column(&read.name) {
        Some(own) if own.ty != read.ty => Column {
            ty: own.ty,
            ..column.clone()
        },
        _ => column.clone(),
    };
    target_plan
        .write
        .key_columns()
        .zip(mapping.key_sources.iter().flatten())
        .map(usual)
        .collect()
}

impl TargetPlan {
    /// Whether [`Copier::rekey`] can have anything to do.
    pub fn may_be_rekeyed(&self) -> bool {
        OtherSpelling::of(self).is_some()
    }
}

impl Copier {
    /// Gives the target's rows the spelling that their keys have in `rows`.
    pub async fn rekey(
        &self,
        session: &mut Session,
        mapping: &str,
        target_plan: &TargetPlan,
        rows: &Batch,
    ) -> Result<()> {
        let by_key = target_plan.write.by_key(Action::Rekey);
        let mut moves = Batch::new();
        // Where one connection writes, as in SQLite, another may have to wait for it to commit.
        let mut finder = match self.target.pool().dialect().capabilities().max_writers {
            1 => Finder::On(self.target.pool(), session.transaction().await?),
            _ => Finder::Aside(self.target.pool()),
        };
        for start in (0..rows.len()).step_by(KEYS_PER_LOOKUP) {
            let mut keys = Batch::new();
            for row in rows.rows().skip(start).take(KEYS_PER_LOOKUP) {
                keys.push_values(target_plan.write.key.iter().map(|&index| row.get(index)));
            }
            self.pair_keys(&mut finder, target_plan, &by_key, &keys, &mut moves)
                .await?;
        }
        // A row whose move is refused is refused again, and then reported, when it is written.
        session
            .offer(mapping, &by_key, &moves, usize::MAX)
            .await
            .map(drop)
    }

    /// Adds to `moves` each of `keys` that has a former spelling, followed by that.
    pub(super) async fn pair_keys(
        &self,
        finder: &mut Finder<'_>,
        target_plan: &TargetPlan,
        by_key: &Write,
        keys: &Batch,
        moves: &mut Batch,
    ) -> Result<()> {
        let former = self.former_keys(finder, target_plan, by_key, keys).await?;
        let mut unclaimed = key_set(by_key, &former);
        for key in keys.rows() {
            if unclaimed.is_empty() {
                break;
            }
            for stored in stored_keys(finder, target_plan, by_key, &Batch::from_iter([key]))
                .await?
                .rows()
            {
                if unclaimed.remove(&key_bytes(by_key, stored)) {
                    moves.push_values(key.values().chain(stored.values()));
                }
            }
        }
        Ok(())
    }

    /// The target's keys that are other spellings of one of `keys`, and that no row of the source
    /// has.
    pub(super) async fn former_keys(
        &self,
        finder: &mut Finder<'_>,
        target_plan: &TargetPlan,
        by_key: &Write,
        keys: &Batch,
    ) -> Result<Batch> {
        let stored = stored_keys(finder, target_plan, by_key, keys).await?;
        let wanted = key_set(by_key, keys);
        let others = stored
            .rows()
            .filter(|row| !wanted.contains(&key_bytes(by_key, *row)))
            .collect();
        self.missing_from(Rows::All, target_plan, by_key, &others)
            .await
    }
}

/// The keys of the target plan's target rows that may be other spellings of one of `keys`.
async fn stored_keys(
    finder: &mut Finder<'_>,
    target_plan: &TargetPlan,
    by_key: &Write,
    keys: &Batch,
) -> Result<Batch> {
    let dialect = finder.pool().sql()?;
    let scan = Scan::new(
        dialect,
        Relation::Table(by_key.table.clone()),
        &by_key.columns,
    )
    .and(target_plan.write.scope.clone());
    let mut found = Batch::new();
    if by_key.columns.iter().any(|column| column.loose_collation) {
        found = look_up(finder, &scan, &by_key.columns, keys).await?;
    }
    let usual = usual_key(target_plan);
    if usual == by_key.columns {
        return Ok(found);
    }
    let literals = |key: Row<'_>, columns: &[Column]| -> Vec<String> {
        key.values()
            .zip(columns)
            .map(|(value, column)| dialect.literal(value, column))
            .collect()
    };
    let mut respelt = Batch::new();
    for key in keys.rows() {
        let mut typed = Batch::new();
        let mut parts = key.values().zip(&by_key.columns).zip(&usual);
        let fitted = parts.try_for_each(|((value, from), to)| {
            data::fit(
                value,
                from.ty,
                to,
                &dialect.capabilities().limits,
                &mut typed,
            )
        });
        typed.end_row();
        if fitted.is_ok() && literals(typed.row(0), &usual) != literals(key, &by_key.columns) {
            respelt.append(&typed);
        }
    }
    found.append(&look_up(finder, &scan, &usual, &respelt).await?);
    Ok(found)
}

fn key_set(by_key: &Write, keys: &Batch) -> HashSet<Vec<u8>> {
    keys.rows().map(|row| key_bytes(by_key, row)).collect()
}
