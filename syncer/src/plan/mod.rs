//! Resolves a spec against both databases, once: tables, keys, columns, types and DDL.
//! `check` prints the result; runs, streams and `verify` use it.

mod catalog;
mod created;
mod entry;
mod grants;
pub mod history;
mod key;
mod layout;
mod load;
mod mapping;
mod order;
mod shape;
mod unconverted;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use entry::Entry;
pub use grants::Privileges;
pub use load::{Feed, Load, Marker};
pub use mapping::{Mapped, Origin, ROWID};
use redoflow_crds::Common;

use crate::db::{Pool, Relation, Settings, TableName};
use crate::{Context, Error, Reason, Result, bail};
use catalog::Catalog;

/// More tables than this do not fit the saved state.
pub const MAX_TABLES: usize = 1500;

pub struct Plan {
    pub source: Pool,
    pub target: Pool,
    /// Parents come before their children.
    pub loads: Vec<Arc<Load>>,
    /// What kept other loads from being planned.
    pub problems: Vec<Problem>,
}

pub struct Problem {
    /// The index in `spec.tables`.
    pub entry: usize,
    pub target: Option<TableName>,
    pub error: Error,
}

/// What planning starts from.
pub struct Planner<'a> {
    pub source: Pool,
    pub target: Pool,
    pub spec: &'a Common,
    pub entries: Vec<Arc<Entry>>,
    /// The [`Feed::layout`] that each feed had last time, by its name. Only a column that has changed since
    /// widens its target, so one that was made narrow on purpose stays so.
    pub layouts: BTreeMap<String, String>,
}

impl<'a> Planner<'a> {
    /// Logs in to both databases.
    pub async fn open(spec: &'a Common, entries: Vec<Arc<Entry>>, context: &Context) -> Result<Self> {
        let size = spec.parallelism();
        // The spec's endpoints have their variables filled in.
        let source = Settings { endpoint: spec.source.clone(), ..context.source.clone() };
        let target = Settings { endpoint: spec.target.clone(), ..context.target.clone() };
        let (source, target) = Pool::open_both(&source, &target, size).await?;
        Ok(Planner { source, target, spec, entries, layouts: BTreeMap::new() })
    }

    /// Writes nothing. It fails only if a database does; faults of the spec are in [`Plan::problems`].
    pub async fn resolve(&self) -> Result<Plan> {
        let (mut source, mut target) = tokio::try_join!(Catalog::open(&self.source), Catalog::open(&self.target))?;
        let mut plan =
            Plan { source: self.source.clone(), target: self.target.clone(), loads: Vec::new(), problems: Vec::new() };
        let mut pairs = Vec::new();
        for entry in &self.entries {
            match catalog::pair_tables(entry, &mut source, &mut target).await {
                Ok(found) => pairs.extend(found.into_iter().map(|(to, from)| (entry, to, from))),
                Err(error) => plan.note(entry, None, vec![error])?,
            }
        }
        let tables: usize = pairs.iter().map(|(_, _, from)| from.len()).sum();
        if tables > MAX_TABLES {
            bail!(
                LimitExceeded,
                "spec.tables names {tables} tables, and the limit is {MAX_TABLES}; use several resources"
            );
        }
        let sources = pairs.iter().flat_map(|(_, _, from)| from).filter_map(Relation::table).collect();
        tokio::join!(source.read_ahead(sources), target.read_ahead(pairs.iter().map(|(_, to, _)| to).collect()));
        let mut loads = Vec::new();
        for (entry, to, from) in &pairs {
            let shared = pairs.iter().filter(|(_, other, _)| other == to).count() > 1;
            let request = load::Request { planner: self, entry, target: to, sources: from, shared };
            match request.plan(&mut source, &mut target).await {
                Ok(load) => loads.push(load),
                Err(errors) => plan.note(entry, Some(to), errors)?,
            }
        }
        source.close();
        target.close();
        plan.loads = order::parents_first(loads).into_iter().map(Arc::new).collect();
        Ok(plan)
    }

    /// Runs `plan`'s DDL, and plans again against the tables as they then are.
    pub async fn prepare(&self, mut plan: Plan) -> Result<Plan> {
        let mut tried = BTreeSet::new();
        let mut failures = BTreeMap::new();
        // Entries that share a table take turns, since each one's DDL assumes the table as it was.
        loop {
            let mut touched = BTreeSet::new();
            let is_next = |load: &&Arc<Load>| {
                let is_new =
                    !load.ddl.is_empty() && !touched.contains(&load.table.name) && tried.insert(load.ddl.clone());
                is_new && touched.insert(load.table.name.clone())
            };
            let next: Vec<_> = plan.loads.iter().filter(is_next).map(|load| self.run_ddl(load)).collect();
            if next.is_empty() {
                break;
            }
            failures.extend(futures::future::try_join_all(next).await?.into_iter().flatten());
            plan = self.resolve().await?;
        }
        for load in plan.loads.extract_if(.., |load| !load.ddl.is_empty()).collect::<Vec<_>>() {
            let cause = failures.get(&load.table.name).cloned();
            let cause = cause.unwrap_or_else(|| Error::new(Reason::SchemaChanged, "it had no effect"));
            plan.note(&load.entry, Some(&load.table.name), vec![cause.at(load.ddl.join("; "))])?;
        }
        Ok(plan)
    }

    /// Gives a lasting failure with its table. Another worker may have been first, which the next plan shows.
    async fn run_ddl(&self, load: &Load) -> Result<Option<(TableName, Error)>> {
        tracing::info!("{}", load.ddl.join("; "));
        match self.target.execute(&load.ddl).await {
            Err(error) if error.reason.is_transient() => Err(error),
            outcome => Ok(outcome.err().map(|error| (load.table.name.clone(), error))),
        }
    }
}

impl Plan {
    /// Fails with every problem at once.
    pub fn require_sound(&self) -> Result<()> {
        Error::all(self.problems.iter().map(|problem| problem.error.clone()))
    }

    /// Tries the load's reads on no rows, which shows a missing grant or a mistake in the user's SQL.
    pub async fn probe(&self, load: &Load) -> Vec<Error> {
        let mut reads: Vec<_> =
            load.feeds.iter().map(|feed| (&self.source, &feed.table.name, feed.rows.scan.clone())).collect();
        if load.exists && load.ddl.is_empty() {
            reads.push((&self.target, &load.table.name, load.owned_rows(self.target.dialect(), &load.write.columns)));
        }
        let mut errors = Vec::new();
        for (pool, table, scan) in reads {
            let query = scan.and(["1 = 0".to_owned()]).query(pool.dialect());
            errors.extend(pool.fetch(&query).await.err().map(|error| error.at(format_args!("reading {table}"))));
        }
        errors
    }

    fn note(&mut self, entry: &Entry, target: Option<&TableName>, errors: Vec<Error>) -> Result<()> {
        for error in errors {
            if error.reason.is_transient() {
                return Err(error);
            }
            self.problems.push(Problem { entry: entry.index, target: target.cloned(), error: error.at(entry.path()) });
        }
        Ok(())
    }
}
