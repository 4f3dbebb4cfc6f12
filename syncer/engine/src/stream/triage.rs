//! Sorts what keeps tables from being streamed into what stops the stream, and what those tables
//! wait for alone.
//!
//! A table that has turned up under a pattern always waits alone. One that is being streamed stops
//! the stream, unless `onTableError` is `SetAside`.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::{Pool, Table, TableName};
use redoflow_core::log::ChangeSource;
use redoflow_core::{Error, Reason, Result, names};
use redoflow_crds::state::stream::StreamCheckpoint;
use redoflow_crds::{CdcStreamSpec, OnTableError};

use super::aside::{is_joining, target_of};
use super::check::{Inspection, distinct, inspect};
use crate::plan::{Link, Plan, Planner, Problem};

/// What a plan had to leave out.
#[derive(Default)]
pub(super) struct Findings {
    /// By `SOURCE -> TARGET`, or by the `source` of an entry that finds no table.
    pub stalls: BTreeMap<String, Error>,
    /// The mappings that were being streamed. They keep their checkpoints.
    pub held: BTreeMap<String, Held>,
    /// The mappings whose tables can be loaded without redo.
    pub unlogged: BTreeSet<String>,
    targets: BTreeSet<TableName>,
}

pub(super) struct Held {
    pub source: TableName,
    /// For its foreign keys. `None` if it cannot be described.
    pub target: Option<Table>,
}

pub(super) struct Triage<'a> {
    spec: &'a CdcStreamSpec,
    saved: StreamCheckpoint,
    pub findings: Findings,
}

impl<'a> Triage<'a> {
    pub fn new(spec: &'a CdcStreamSpec, saved: StreamCheckpoint) -> Self {
        Triage {
            spec,
            saved,
            findings: Findings::default(),
        }
    }

    /// A plan without problems. What it lacks is in the findings, and in [`Planner::left_out`].
    pub async fn plan(
        &mut self,
        planner: &mut Planner<'_>,
        log: &dyn ChangeSource,
    ) -> Result<Plan> {
        loop {
            let Inspection { mut plan, database } = inspect(self.spec, planner, log).await?;
            let unlogged = plan
                .problems
                .iter()
                .filter(|problem| problem.error.reason == Reason::TableUnlogged);
            self.findings
                .unlogged
                .extend(unlogged.filter_map(|problem| problem.error.mapping.clone()));
            if !database.is_empty() {
                fail(database, &plan)?;
            }
            if !self.leave_out_problems(planner, &mut plan).await? {
                return Ok(plan);
            }
        }
    }

    /// A stream does not begin with nothing.
    pub fn require_a_table(&self, plan: &Plan) -> Result<()> {
        if plan.target_plans.is_empty() && self.saved.position.is_none() {
            return Error::all(self.findings.stalls.values().cloned());
        }
        Ok(())
    }

    /// True if the planner now leaves out more, so that `plan` has to be made again.
    pub async fn leave_out_problems(
        &mut self,
        planner: &mut Planner<'_>,
        plan: &mut Plan,
    ) -> Result<bool> {
        let sets_aside = self.spec.on_table_error() == OnTableError::SetAside;
        let mut by_links = BTreeMap::<Vec<Link>, Vec<Error>>::new();
        let mut fatal = Vec::new();
        for problem in &plan.problems {
            let links = links_of(problem, plan, planner);
            let error = problem.error.clone();
            let source = self.spec.tables[problem.entry]
                .common
                .source
                .as_deref()
                .unwrap_or_default();
            if error.reason == Reason::InvalidSpec && self.saved.position.is_none() {
                fatal.push(error);
            } else if !links.is_empty() {
                by_links.entry(links).or_default().push(error);
            } else if error.reason == Reason::TableNotFound
                && (sets_aside || self.may_match_nothing(source))
            {
                self.findings.stalls.insert(source.to_owned(), error);
            } else {
                fatal.push(error);
            }
        }
        let mut blamed = BTreeMap::<Link, Vec<Error>>::new();
        let mut held_targets = BTreeMap::<TableName, Vec<Error>>::new();
        for (links, errors) in by_links {
            let newcomers = self.newcomers(&links, plan, &planner.source).await?;
            if !newcomers.is_empty() {
                for (link, errors) in culprits(planner, plan, &links, newcomers, errors).await? {
                    blamed.entry(link).or_default().extend(errors);
                }
            } else if sets_aside {
                held_targets
                    .entry(links[0].target.clone())
                    .or_default()
                    .extend(errors);
            } else {
                fatal.extend(errors);
            }
        }
        if !fatal.is_empty() {
            fail(fatal, plan)?;
        }
        plan.problems.clear();
        let leaves_out_more = !blamed.is_empty() || !held_targets.is_empty();
        for (link, errors) in blamed {
            self.leave_out(planner, &link, errors);
        }
        for (target, errors) in held_targets {
            self.hold(planner, plan, &target, &errors).await?;
        }
        Ok(leaves_out_more)
    }

    /// Tables come and go under a wildcard. At the first start, one that matches none is taken for
    /// a mistake.
    fn may_match_nothing(&self, source: &str) -> bool {
        self.saved.position.is_some() && names::is_pattern(source) && source.contains(['*', '?'])
    }

    /// Those that only a wildcard selects, and that are not being streamed yet.
    async fn newcomers(&self, links: &[Link], plan: &Plan, source: &Pool) -> Result<Vec<Link>> {
        let mut newcomers = Vec::new();
        for link in links.iter().filter(|link| plan.links[*link]) {
            let saved = self
                .saved
                .tables
                .iter()
                .find(|(mapping, _)| link.has_mapping(mapping));
            let is_new = match saved {
                Some((_, table)) if is_joining(table) => true,
                Some((_, table)) if table.source_id.is_empty() => false,
                Some((_, table)) => describe(source, &link.source)
                    .await?
                    .is_none_or(|it| it.id != table.source_id),
                None => true,
            };
            if is_new {
                newcomers.push(link.clone());
            }
        }
        Ok(newcomers)
    }

    fn leave_out(&mut self, planner: &mut Planner<'_>, link: &Link, errors: Vec<Error>) {
        planner.left_out.insert(link.clone());
        self.findings.targets.insert(link.target.clone());
        if let Err(error) = Error::all(distinct(errors)) {
            self.findings
                .stalls
                .entry(link.to_string())
                .or_insert(error);
        }
    }

    /// Leaves out all that goes into `target`, since a later snapshot of one part would remove the
    /// rows of the rest.
    async fn hold(
        &mut self,
        planner: &mut Planner<'_>,
        plan: &Plan,
        target: &TableName,
        errors: &[Error],
    ) -> Result<()> {
        let links: Vec<&Link> = plan
            .links
            .keys()
            .filter(|link| link.target == *target)
            .collect();
        for link in &links {
            self.leave_out(planner, link, errors.to_vec());
        }
        let table = describe(&planner.target, target).await?;
        let name = target.to_string();
        for mapping in self
            .saved
            .tables
            .keys()
            .filter(|mapping| target_of(mapping) == name)
        {
            let link = links
                .iter()
                .find(|link| link.has_mapping(mapping))
                .unwrap_or(&links[0]);
            self.findings.held.insert(
                mapping.clone(),
                Held {
                    source: link.source.clone(),
                    target: table.clone(),
                },
            );
        }
        Ok(())
    }
}

impl Findings {
    /// Whether tables have come or gone since `links` were found, or one that was left out has
    /// changed.
    ///
    /// It plans only new tables and those that wait, so it costs little however many are being
    /// streamed.
    pub async fn are_outdated(
        &self,
        mut triage: Triage<'_>,
        planner: &mut Planner<'_>,
        links: &BTreeMap<Link, bool>,
    ) -> Result<bool> {
        planner.left_out = links
            .keys()
            .filter(|link| !self.targets.contains(&link.target))
            .cloned()
            .collect();
        let log = planner.source.open_log().await?;
        match triage.plan(planner, &*log).await {
            Ok(plan) => Ok(plan.links != *links || triage.findings.stalls != self.stalls),
            Err(error) if error.reason.is_transient() => Err(error),
            Err(_) => Ok(true),
        }
    }
}

/// Fails with every problem at once, and with the reason of the first that stops the stream.
fn fail(fatal: Vec<Error>, plan: &Plan) -> Result<()> {
    let others = plan.problems.iter().map(|problem| problem.error.clone());
    Error::all(distinct(fatal.into_iter().chain(others)))
}

/// The links that a problem may be about. None if its entry found no table.
fn links_of(problem: &Problem, plan: &Plan, planner: &Planner<'_>) -> Vec<Link> {
    let planned = || {
        plan.links
            .keys()
            .filter(|link| !planner.left_out.contains(link))
    };
    let mapping = problem.error.mapping.as_deref();
    if let Some(link) =
        planned().find(|link| mapping.is_some_and(|mapping| link.has_mapping(mapping)))
    {
        return vec![link.clone()];
    }
    let has_its_target = |link: &&Link| match mapping {
        Some(mapping) => target_of(mapping) == link.target.to_string(),
        None => problem.target.as_ref() == Some(&link.target),
    };
    planned().filter(has_its_target).cloned().collect()
}

/// Which newcomers to one target are to blame for its `errors`. Each is tried without the other
/// newcomers.
async fn culprits(
    planner: &mut Planner<'_>,
    plan: &Plan,
    links: &[Link],
    newcomers: Vec<Link>,
    errors: Vec<Error>,
) -> Result<Vec<(Link, Vec<Error>)>> {
    let mut culprits = Vec::new();
    if newcomers.len() > 1 {
        let is_established = |link: &Link| links.contains(link) && !newcomers.contains(link);
        let all_others = plan
            .links
            .keys()
            .filter(|link| !is_established(link))
            .cloned()
            .collect();
        let left_out = std::mem::replace(&mut planner.left_out, all_others);
        for link in &newcomers {
            planner.left_out.remove(link);
            let problems = planner.resolve().await?.problems;
            planner.left_out.insert(link.clone());
            let own = problems
                .into_iter()
                .filter(|problem| problem.target.as_ref() == Some(&link.target));
            let errors: Vec<Error> = own.map(|problem| problem.error).collect();
            if !errors.is_empty() {
                culprits.push((link.clone(), errors));
            }
        }
        planner.left_out = left_out;
    }
    if culprits.is_empty() {
        culprits = newcomers
            .into_iter()
            .map(|link| (link, errors.clone()))
            .collect();
    }
    Ok(culprits)
}

/// `None` also for a table that is there and cannot be described.
async fn describe(pool: &Pool, table: &TableName) -> Result<Option<Table>> {
    let mut connection = pool.get().await?;
    match connection.describe(table).await {
        Ok(found) => {
            connection.release();
            Ok(found)
        }
        Err(error) if error.reason.is_transient() => Err(error),
        Err(_) => Ok(None),
    }
}
