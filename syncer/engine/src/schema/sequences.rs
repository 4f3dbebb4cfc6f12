//! Moves the target's sequences past the copied values, so that its applications can insert.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use redoflow_core::data::Column;
use redoflow_core::db::schema::{Counter, SchemaSql, Sequence};
use redoflow_core::db::{Connection, Pool, Query, SqlPool, TableKind, TableName};
use redoflow_core::{Reason, Result, bail};

use super::Blueprint;
use crate::plan::TargetPlan;
use crate::progress::Progress;

pub(super) struct Mover<'a> {
    pub source: &'a SqlPool,
    pub target: &'a Pool,
    pub blueprint: &'a Blueprint,
    pub progress: &'a Progress,
    pub rows: Rows,
}

/// Only once the rows have ended is an identity worth the DDL that it may take to follow its
/// source's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    StillComing,
    Ended,
}

fn schema_sql(pool: &Pool) -> Option<&dyn SchemaSql> {
    pool.dialect().sql()?.schema()
}

/// Those that take a right of their own. A table that counts by itself follows its rows.
pub(crate) async fn sequences_to_move(
    target: &Pool,
    target_plan: &TargetPlan,
) -> Result<Vec<Sequence>> {
    let counters = match filled_counters(target, target_plan).await {
        Err(error) if error.reason.is_transient() => return Err(error),
        // A run tells of that.
        outcome => outcome.unwrap_or_default(),
    };
    let sequences = counters.into_iter().map(|counter| counter.sequence);
    let apart = sequences.filter(|sequence| sequence.name != target_plan.table.name);
    Ok(apart.collect())
}

/// Those behind the columns that the target plan writes.
async fn filled_counters(target: &Pool, target_plan: &TargetPlan) -> Result<Vec<Counter>> {
    let written = &target_plan.write.columns;
    let may_count = |column: &Column| column.has_default && column.ty.is_exact_number();
    let table = &target_plan.table;
    let may_have_any =
        target_plan.exists && table.behind.is_none() && written.iter().any(may_count);
    let Some(sql) = schema_sql(target).filter(|_| may_have_any) else {
        return Ok(Vec::new());
    };
    let mut session = target.get().await?;
    let mut counters = sql.counters(&mut *session, table).await?;
    session.release();
    counters.retain(|counter| {
        let mut columns = written.iter();
        columns.any(|column| column.name == counter.column && may_count(column))
    });
    Ok(counters)
}

impl Mover<'_> {
    /// A lasting failure is a warning, since the rows are right.
    pub async fn move_all(&self, target_plans: &[Arc<TargetPlan>]) -> Result<()> {
        let Some(sql) = schema_sql(self.target) else {
            return Ok(());
        };
        let mut moves = Vec::new();
        for target_plan in target_plans {
            moves.push(async move {
                let outcome = self.move_those_of(target_plan, sql).await;
                self.report(&target_plan.table.name, outcome)
            });
        }
        let moves = stream::iter(moves).buffer_unordered(self.target.size());
        moves.try_collect::<()>().await?;
        self.move_free_sequences(sql).await
    }

    fn report(&self, subject: &TableName, outcome: Result<()>) -> Result<()> {
        let key = format!("sequence of {subject}");
        match outcome {
            Ok(()) => {
                self.progress.clear_warning(Reason::PermissionDenied, &key);
                self.progress.clear_warning(Reason::SqlFailed, &key);
            }
            Err(error) if error.reason.is_transient() => return Err(error),
            Err(error) => {
                let message = format!(
                    "{subject}: its sequence cannot be moved past the copied values, so an insert \
                     there may get one that is in use: {error}"
                );
                let reason = match error.reason {
                    // Oracle denies that a sequence exists which the login may not use.
                    Reason::PermissionDenied | Reason::TableNotFound => Reason::PermissionDenied,
                    _ => Reason::SqlFailed,
                };
                self.progress.warn(reason, &key, message);
            }
        }
        Ok(())
    }

    async fn move_those_of(&self, target_plan: &TargetPlan, sql: &dyn SchemaSql) -> Result<()> {
        let counters = filled_counters(self.target, target_plan).await?;
        if counters.is_empty() {
            return Ok(());
        }
        let used_in_source = self.used_in_source(target_plan).await?;
        let mut session = self.target.get().await?;
        for Counter {
            column, sequence, ..
        } in &counters
        {
            let stored = farthest_value(&mut *session, target_plan, column, sequence, sql).await?;
            let follows = self.rows == Rows::Ended || sequence.identity.is_none();
            let of_source = used_in_source.get(column).filter(|_| follows);
            let of_source = of_source.and_then(|original| last_used_alike(original, sequence));
            let values = stored.into_iter().chain(of_source);
            if let Some(value) = values.max_by_key(|value| value * sequence.step.signum()) {
                pass(&mut *session, sequence, value, sql).await?;
            }
        }
        session.release();
        Ok(())
    }

    /// By the target's column. The source may have given out numbers whose rows are gone.
    async fn used_in_source(&self, target_plan: &TargetPlan) -> Result<BTreeMap<String, Sequence>> {
        let mut used = BTreeMap::new();
        let mapping = &target_plan.mappings[0];
        let is_followed = self.blueprint.own_tables.contains(&target_plan.table.name)
            && target_plan.entry.query.is_none()
            && mapping.table.kind == TableKind::Table
            && !mapping.is_dropped;
        let Some(sql) = schema_sql(self.source).filter(|_| is_followed) else {
            return Ok(used);
        };
        let mut session = self.source.get().await?;
        for counter in sql.counters(&mut *session, &mapping.table).await? {
            let copies = mapping.mapped.iter().filter(|mapped| {
                let source = mapped.source_column();
                source.is_some_and(|column| column.name == counter.column)
            });
            used.extend(copies.map(|mapped| (mapped.target.clone(), counter.sequence.clone())));
        }
        session.release();
        Ok(used)
    }

    async fn move_free_sequences(&self, sql: &dyn SchemaSql) -> Result<()> {
        let pairs = &self.blueprint.free_sequences;
        let originals = read_sequences(self.source, pairs.iter().map(|pair| &pair.0)).await?;
        let copies = read_sequences(self.target, pairs.iter().map(|pair| &pair.1)).await?;
        for (original, name) in pairs {
            let Some(original) = originals.get(original) else {
                continue;
            };
            let outcome = async {
                let Some(copy) = copies.get(name) else {
                    bail!(SqlFailed, "it could not be created");
                };
                let mut session = self.target.get().await?;
                if let Some(value) = last_used_alike(original, copy) {
                    pass(&mut *session, copy, value, sql).await?;
                }
                session.release();
                Ok(())
            };
            self.report(name, outcome.await)?;
        }
        Ok(())
    }
}

/// All in the schemas of `names`.
async fn read_sequences(
    pool: &Pool,
    names: impl Iterator<Item = &TableName>,
) -> Result<BTreeMap<TableName, Sequence>> {
    let mut schemas: Vec<&String> = names.map(|name| &name.schema).collect();
    schemas.sort();
    schemas.dedup();
    let mut found = BTreeMap::new();
    let Some(sql) = schema_sql(pool) else {
        return Ok(found);
    };
    for schema in schemas {
        let mut session = pool.get().await?;
        let sequences = sql.sequences(&mut *session, schema).await?;
        session.release();
        found.extend(sequences.into_iter().map(|it| (it.name.clone(), it)));
    }
    Ok(found)
}

/// `None` if the two count in different directions, or the original has not begun.
fn last_used_alike(original: &Sequence, copy: &Sequence) -> Option<i128> {
    let is_alike = original.step.signum() == copy.step.signum();
    let last_used = original.last_used().filter(|_| is_alike)?;
    (copy.draws_to_pass(copy.start, last_used) > 0).then_some(last_used)
}

async fn farthest_value(
    session: &mut dyn Connection,
    target_plan: &TargetPlan,
    column: &str,
    sequence: &Sequence,
    sql: &dyn SchemaSql,
) -> Result<Option<i128>> {
    let Some(column) = target_plan.table.column(column) else {
        return Ok(None);
    };
    let function = if sequence.step > 0 { "MAX" } else { "MIN" };
    let name = sql.quote(&column.name);
    // Values outside its range are another's, as where several databases share out the numbers.
    let lowest = sequence.min.map(|min| format!(" AND {name} >= {min}"));
    let highest = sequence.max.map(|max| format!(" AND {name} <= {max}"));
    let query = format!(
        "SELECT {} FROM {} WHERE 1 = 1{}",
        sql.select_item(&format!("{function}({name})"), column),
        sql.table(&target_plan.table.name),
        String::from_iter(lowest.into_iter().chain(highest))
    );
    let item = Column::new("farthest", column.ty);
    let found = session.fetch(&Query::new(query, vec![item])).await?;
    let text = found.row(0).get(0).to_string();
    Ok(text.split('.').next().and_then(|whole| whole.parse().ok()))
}

async fn pass(
    session: &mut dyn Connection,
    sequence: &Sequence,
    value: i128,
    sql: &dyn SchemaSql,
) -> Result<()> {
    if sequence.is_past(value) || sequence.cycles && !sequence.can_pass(value) {
        return Ok(());
    }
    let name = &sequence.name;
    if !sequence.can_pass(value) {
        bail!(LimitExceeded, "{name} has no values left; raise its limit");
    }
    let outcome = sql.advance(session, sequence, value).await;
    outcome.map_err(|error| error.at(name))
}
