//! Finds a few keys on either side, on connections that no scan or write is holding.

use std::collections::HashSet;

use redoflow_core::data::{self, Batch, Column, Row, Type, Value};
use redoflow_core::db::{
    Condition, Connection, KEYS_PER_LOOKUP, Pool, Query, Scan, SqlDialect, Write, key_predicate,
};
use redoflow_core::{Error, Reason, Result};

use super::Copier;
use crate::plan::{TableMapping, TargetPlan};
use crate::transform::Transformed;
use crate::write::key_of;
use crate::write::respell_keys;

/// Where a lookup runs.
pub(super) enum Finder<'a> {
    Aside(&'a Pool),
    On(&'a Pool, &'a mut dyn Connection),
}

impl<'a> Finder<'a> {
    pub fn pool(&self) -> &'a Pool {
        let (Finder::Aside(pool) | Finder::On(pool, _)) = self;
        pool
    }

    async fn fetch_stored(&mut self, scan: &Scan) -> Result<Batch> {
        match self {
            Finder::Aside(pool) => pool.connect().await?.fetch_rows(pool.dialect(), scan).await,
            Finder::On(pool, connection) => connection.fetch_rows(pool.dialect(), scan).await,
        }
    }

    async fn fetch(&mut self, query: &Query) -> Result<Batch> {
        match self {
            Finder::Aside(pool) => pool.fetch_aside(query).await,
            Finder::On(_, connection) => connection.fetch(query).await,
        }
    }
}

/// Which of a source's rows count.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    /// Those that belong in the target.
    Selected,
    /// Also those that are filtered out or soft-deleted.
    All,
}

impl Copier {
    /// The keys that the target has for the rows of a [`key_scan`].
    pub(super) async fn target_keys(
        &self,
        mapping: &TableMapping,
        by_key: &Write,
        batch: &Batch,
    ) -> Result<Batch> {
        let transform = &mapping
            .keys
            .as_ref()
            .expect("the scan came from it")
            .transform;
        let mut keys = Transformed::default();
        transform.batch(batch, &mut keys);
        // A row whose filter fails to evaluate is still there, so it keeps its target row.
        if !keys.rejects.is_empty() {
            for row in batch.rows() {
                let values: Vec<_> = row.values().collect();
                if transform.is_undecided(&values) {
                    _ = transform.key(&values, &mut keys.rows);
                }
            }
        }
        respell_keys(self.target.pool(), by_key, &mut keys.rows).await?;
        Ok(keys.rows)
    }

    /// [`Copier::target_keys`], whatever the filter says.
    async fn unfiltered_keys(
        &self,
        mapping: &TableMapping,
        by_key: &Write,
        batch: &Batch,
    ) -> Result<Batch> {
        let transform = &mapping
            .keys
            .as_ref()
            .expect("the scan came from it")
            .transform;
        let mut keys = Batch::new();
        for row in batch.rows() {
            // A key that does not fit the target is none of its keys.
            _ = transform.key(&row.values().collect::<Vec<_>>(), &mut keys);
        }
        respell_keys(self.target.pool(), by_key, &mut keys).await?;
        Ok(keys)
    }

    /// Appends those target keys of the mapping's rows that are `wanted`, until there are more than
    /// `most`.
    pub async fn read_some_keys(
        &self,
        mapping: &TableMapping,
        by_key: &Write,
        predicates: Vec<String>,
        wanted: impl Fn(Row<'_>) -> bool,
        most: usize,
        keys: &mut Batch,
    ) -> Result<()> {
        let consume = |mut batches: tokio::sync::mpsc::Receiver<Batch>| async move {
            while let Some(batch) = batches.recv().await {
                self.progress.advance();
                if keys.len() <= most {
                    let found = self.unfiltered_keys(mapping, by_key, &batch).await?;
                    keys.append(&found.rows().filter(|key| wanted(*key)).collect());
                }
            }
            Ok(())
        };
        super::read_with(
            &self.source,
            &key_scan(mapping).clone().and(predicates),
            consume,
        )
        .await
    }

    /// Reads the source rows that become the target rows with these keys. `None` if only reading
    /// all is sure to.
    pub fn scans_by_key(
        &self,
        target_plan: &TargetPlan,
        keys: &Batch,
    ) -> Option<Vec<(usize, Scan)>> {
        let key: Vec<Column> = target_plan.write.key_columns().cloned().collect();
        let mut scans = Vec::new();
        for (index, mapping) in target_plan
            .mappings
            .iter()
            .enumerate()
            .filter(|_| !key.is_empty())
        {
            let found = lookups(
                self.source.dialect(),
                &mapping.rows.scan,
                &key,
                mapping.key_sources.as_ref()?,
                keys,
            )?;
            scans.extend(found.into_iter().map(|scan| (index, scan)));
        }
        Some(scans).filter(|_| !key.is_empty())
    }

    /// Looks the keys up in the source once more, since a row may have come back after the scan
    /// passed it.
    pub async fn still_missing(
        &self,
        target_plan: &TargetPlan,
        by_key: &Write,
        candidates: &Batch,
    ) -> Result<Batch> {
        self.missing_from(Rows::Selected, target_plan, by_key, candidates)
            .await
    }

    /// Those of the target's keys that none of these source rows has.
    pub(super) async fn missing_from(
        &self,
        among: Rows,
        target_plan: &TargetPlan,
        by_key: &Write,
        candidates: &Batch,
    ) -> Result<Batch> {
        let mut found = HashSet::new();
        let mut key = Vec::new();
        let limits = &self.source.dialect().capabilities().limits;
        for mapping in &target_plan.mappings {
            let Some(columns) = &mapping.key_sources else {
                continue;
            };
            let mut wanted = Batch::new();
            for row in candidates.rows() {
                let mut parts = row.values().zip(&by_key.columns).zip(columns);
                // A key that the source's column cannot hold is not there.
                match parts.try_for_each(|((value, from), to)| {
                    data::fit(value, from.ty, to, limits, &mut wanted)
                }) {
                    Ok(()) => wanted.end_row(),
                    Err(_) => wanted.abandon_row(),
                }
            }
            let mut source = Finder::Aside(&self.source);
            let keys = match among {
                Rows::Selected => {
                    let rows = look_up(&mut source, key_scan(mapping), columns, &wanted).await?;
                    self.target_keys(mapping, by_key, &rows).await?
                }
                Rows::All => {
                    let scan = Scan {
                        predicates: Vec::new(),
                        ..key_scan(mapping).clone()
                    };
                    let rows = look_up(&mut source, &scan, columns, &wanted).await?;
                    self.unfiltered_keys(mapping, by_key, &rows).await?
                }
            };
            for row in keys.rows() {
                key_of(by_key, row, &mut key);
                found.insert(key.clone());
            }
        }
        let mut missing = Batch::new();
        for row in candidates.rows() {
            key_of(by_key, row, &mut key);
            if !found.contains(&key) {
                missing.push_row(row);
            }
        }
        Ok(missing)
    }
}

/// `keys` are of the columns `from`, and are looked for in `to`. `None` if that might not find them
/// all.
pub fn lookups(
    dialect: &dyn SqlDialect,
    scan: &Scan,
    from: &[Column],
    to: &[Column],
    keys: &Batch,
) -> Option<Vec<Scan>> {
    let limits = &dialect.capabilities().limits;
    // The text '01' became the number 1, which finds no such text. SQLite has many spellings of one
    // time.
    let is_reversible = |(from, to): (&Column, &Column)| match (from.ty, to.ty) {
        (Type::Text { padded, .. }, Type::Text { padded: also, .. }) => also || !padded,
        (Type::Bytes { .. }, Type::Bytes { .. }) => true,
        (Type::Other, Type::Other) => from.declared == to.declared,
        (one, other) if one.is_point_in_time() => one == other && !limits.any_value,
        (one, other) => {
            one.is_exact_number() && other.is_exact_number() || one == Type::Uuid && other == one
        }
    };
    from.iter().zip(to).all(is_reversible).then_some(())?;
    let mut fitted = Batch::new();
    let mut fit = |key: Row<'_>| {
        for ((value, from), to) in key.values().zip(from).zip(to) {
            (!matches!(value, Value::Null | Value::Native(_))).then_some(())?;
            let value = match (value, from.ty) {
                // The padding is that of another column.
                (Value::Text(text), Type::Text { padded: true, .. }) => Value::Text(unpadded(text)),
                _ => value,
            };
            data::fit(value, from.ty, to, limits, &mut fitted).ok()?;
        }
        fitted.end_row();
        Some(())
    };
    keys.rows().try_for_each(&mut fit)?;
    let lookup = |start: usize| {
        let keys = fitted.slice(start..fitted.len().min(start + KEYS_PER_LOOKUP));
        scan.clone().and([key_predicate(dialect, to, &keys)])
    };
    Some(
        (0..fitted.len())
            .step_by(KEYS_PER_LOOKUP)
            .map(lookup)
            .collect(),
    )
}

/// Oracle takes no text for NULL, so a blank one keeps a space.
fn unpadded(text: &str) -> &str {
    match text.trim_end_matches(' ') {
        "" if !text.is_empty() => " ",
        trimmed => trimmed,
    }
}

pub(super) fn key_scan(mapping: &TableMapping) -> &Scan {
    &mapping
        .keys
        .as_ref()
        .expect("a load that deletes has a key")
        .scan
}

/// The rows of `scan` that have one of `keys`. A key that the database cannot even read as its
/// column's is not there.
pub(super) async fn look_up(
    finder: &mut Finder<'_>,
    scan: &Scan,
    columns: &[Column],
    keys: &Batch,
) -> Result<Batch> {
    let pool = finder.pool();
    let Some(dialect) = pool.dialect().sql() else {
        let has_key = Condition::Among(columns.to_vec(), keys.clone());
        return finder.fetch_stored(&scan.clone().meeting([has_key])).await;
    };
    let query = |predicate: String| scan.clone().and([predicate]).query(dialect);
    let is_about_a_key =
        |error: &Error| matches!(error.reason, Reason::SqlFailed | Reason::RowRejected);
    let mut found = Batch::new();
    let mut pending = Vec::from_iter((!keys.is_empty()).then(|| keys.clone()));
    while let Some(part) = pending.pop() {
        let has_key = key_predicate(dialect, columns, &part);
        match finder.fetch(&query(has_key.clone())).await {
            Ok(rows) => found.append(&rows),
            Err(error) if !is_about_a_key(&error) => return Err(error),
            Err(_) if part.len() > 1 => {
                let middle = part.len() / 2;
                pending.extend([part.slice(0..middle), part.slice(middle..part.len())]);
            }
            // The key is to blame only if the statement fails with it, and not without it, before
            // it meets any row.
            Err(error) => {
                finder.fetch(&query("1 = 0".into())).await?;
                match finder.fetch(&query(format!("1 = 0 AND ({has_key})"))).await {
                    Err(again) if is_about_a_key(&again) => {}
                    _ => return Err(error),
                }
            }
        }
    }
    Ok(found)
}
