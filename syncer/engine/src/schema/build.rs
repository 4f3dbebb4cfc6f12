//! Runs a [`Blueprint`]'s statements.

use std::cmp::Reverse;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::FuturesUnordered;
use redoflow_core::db::{Pool, TableName};
use redoflow_core::{Error, Result, bail};

use super::record::{Claim, Record};
use super::{Blueprint, Step};
use crate::progress::Progress;
use crate::write::OwnTable;

/// Does what must precede the plan's own DDL, and says whether it has changed any table.
pub(crate) async fn clear_the_way(
    blueprint: &Blueprint,
    target: &Pool,
    writer: &str,
) -> Result<bool> {
    let has_changes = !blueprint.outdated.is_empty() || !blueprint.additions.is_empty();
    if !has_changes && blueprint.claims.is_empty() {
        return Ok(false);
    }
    let record = open_record(blueprint, target, writer).await?;
    for outdated in &blueprint.outdated {
        let is_gone = match &outdated.statement {
            Some(statement) => attempt(target, statement).await?,
            None => true,
        };
        if is_gone {
            record.remove(&outdated.part).await?;
        }
    }
    for statement in &blueprint.additions {
        attempt(target, statement).await?;
    }
    Ok(blueprint.statements_before().next().is_some())
}

/// It comes before `CREATE TABLE`, or a kill could leave a table of ours that seems another's.
pub(crate) async fn record_new_tables(
    blueprint: &Blueprint,
    target: &Pool,
    writer: &str,
) -> Result<()> {
    if blueprint.new_tables.is_empty() {
        return Ok(());
    }
    let record = open_record(blueprint, target, writer).await?;
    let record = &record;
    let add_table = |table| async move {
        if record.has_table(table) && !exists(target, table).await? {
            record.forget_table(table, &blueprint.marks).await?;
        }
        record.add_table(table).await
    };
    try_join_all(blueprint.new_tables.iter().map(add_table)).await?;
    try_join_all(blueprint.marks.iter().map(|mark| record.add_mark(mark))).await?;
    Ok(())
}

/// Another worker may have created it since our plan was made.
async fn exists(target: &Pool, table: &TableName) -> Result<bool> {
    let mut session = target.get().await?;
    let found = session.describe(table).await?;
    session.release();
    Ok(found.is_some())
}

/// The record, or a sequence, may be the first thing in its schema. A sequence is claimed before
/// it is created.
async fn open_record(blueprint: &Blueprint, target: &Pool, writer: &str) -> Result<Record> {
    let sql = target.sql()?;
    let schemas = blueprint.missing_schemas.iter();
    for statement in Vec::from_iter(schemas.filter_map(|schema| sql.create_schema(schema))) {
        attempt(target, &statement).await?;
    }
    OwnTable::Schema.open(target).await?;
    let record = Record::read(target, writer).await?;
    if blueprint.claims.is_empty() {
        return Ok(record);
    }
    for claim in &blueprint.claims {
        if record.origins_of(&claim.sequence).is_none() {
            record.add_claim(claim).await?;
        }
    }
    // Of two resources that claim one name, only the first gets its row in.
    let record = Record::read(target, writer).await?;
    match blueprint.claims.iter().find(|claim| !record.grants(claim)) {
        Some(Claim { sequence, .. }) => bail!(
            DatabaseBusy,
            "another resource has just taken the name {sequence} for its sequence"
        ),
        None => Ok(record),
    }
}

/// A lasting failure stops nothing: a row that it keeps out is rejected in the usual way.
async fn attempt(target: &Pool, statement: &str) -> Result<bool> {
    tracing::info!("{statement}");
    match target.execute(&[statement.to_owned()]).await {
        Ok(()) => Ok(true),
        Err(error) if error.reason.is_transient() => Err(error),
        Err(error) => {
            tracing::warn!("{statement}: {error}");
            Ok(false)
        }
    }
}

pub(super) struct Builder<'a> {
    pub target: &'a Pool,
    pub record: &'a Record,
    pub progress: &'a Progress,
}

impl Builder<'_> {
    /// Runs as many at once as there are connections, and gives those that the server refused.
    pub async fn build(&self, mut waiting: Vec<Step>) -> Result<Vec<(Step, Error)>> {
        // A long one at the end would leave the other connections idle.
        waiting.sort_by_key(|step| Reverse(step.effort));
        let mut started: Vec<Step> = Vec::new();
        let mut running = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            while running.len() < self.target.size()
                && let Some(place) = next_step(&waiting, &started)
            {
                let step = waiting.remove(place);
                started.push(step.clone());
                running.push(async move { (self.run(&step).await, step) });
            }
            // A server that builds a large index gives no other sign of life.
            self.progress.advance();
            let next = tokio::time::timeout(Duration::from_secs(1), running.next());
            let (outcome, step) = match next.await {
                Ok(Some(finished)) => finished,
                Ok(None) => return Ok(failures),
                Err(_) => continue,
            };
            started.retain(|other| other.part != step.part);
            match outcome {
                Ok(()) => {}
                Err(error) if error.reason.is_transient() => return Err(error.at(&step.title)),
                Err(error) => failures.push((step, error)),
            }
        }
    }

    async fn run(&self, step: &Step) -> Result<()> {
        if !step.statements.is_empty() {
            tracing::debug!("{}", step.statements.join("; "));
            self.target.execute(&step.statements).await?;
        }
        self.record.add(&step.part).await
    }
}

/// The first that would wait for no other step's lock, and that needs nothing which is yet to come.
fn next_step(waiting: &[Step], running: &[Step]) -> Option<usize> {
    waiting.iter().position(|step| {
        let blocks = |other: &Step| step.meets(other) && !(step.shares_table && other.shares_table);
        let precedes = |other: &Step| step.comes_last() && !other.comes_last() && step.meets(other);
        !running.iter().any(blocks) && !waiting.iter().any(precedes)
    })
}

impl Step {
    pub(super) fn tables(&self) -> impl Iterator<Item = &TableName> {
        [&self.part.table].into_iter().chain(&self.parent)
    }

    fn meets(&self, other: &Step) -> bool {
        self.tables()
            .any(|own| other.tables().any(|its| own == its))
    }
}
