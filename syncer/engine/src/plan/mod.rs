//! Resolves a spec against both databases, once: tables, keys, columns, types and DDL.
//! `check` prints the result; runs, streams and `verify` use it.

mod catalog;
mod clone;
mod columns;
mod created;
mod entry;
mod family;
mod given_type;
mod hidden_children;
mod inheritance;
mod key;
mod layout;
mod masks;
mod notes;
mod one_table;
mod order;
mod overrides;
mod pairs;
mod shape;
mod sql_text;
mod target_plan;
mod triggers;
mod unconverted;
mod undo;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use catalog::Catalog;
pub use catalog::describe_matching;
pub(crate) use catalog::wildcard_selects;
pub use columns::{Mapped, Origin};
pub use entry::Entry;
pub use given_type::unheeded_types;
pub use notes::Notes;
pub use pairs::Link;
use pairs::{Conflict, Pair};
use redoflow_core::db::{
    Ddl, ForeignKey, Pool, Product, Relation, Scan, Settings, SqlPool, TableName,
};
use redoflow_core::{Error, Reason, Result, bail};
use redoflow_crds::{Common, WriteMode};
pub use sql_text::{CLOCKS, lasting_part};
pub use target_plan::{DeletionMark, DroppedTable, Filled, TableMapping, TargetPlan};
pub use triggers::Rewriting;
pub use undo::{restoring_plans, whole_rows, with_triggers};

use crate::Context;
use crate::progress::Progress;
use crate::schema::{self, Blueprint};

/// More tables than this do not fit the saved state.
pub const MAX_TABLES: usize = 1500;

pub struct Plan {
    pub source: SqlPool,
    pub target: Pool,
    /// Parents come before their children.
    pub target_plans: Vec<Arc<TargetPlan>>,
    /// Those that were planned and then refused, perhaps for lack of a right.
    pub set_aside: Vec<Arc<TargetPlan>>,
    /// What kept other target plans from being planned.
    pub problems: Vec<Problem>,
    /// All that the entries select, planned or not, each with whether only a wildcard does.
    pub links: BTreeMap<Link, bool>,
    pub schema: Arc<Blueprint>,
    pub notes: Notes,
    /// The entries of the target plans that [`Planner::table`] has left out, by their indexes.
    pub passed_over: BTreeSet<usize>,
}

pub struct Problem {
    /// The index in `spec.tables`.
    pub entry: usize,
    pub target: Option<TableName>,
    pub error: Error,
}

/// What planning starts from.
pub struct Planner<'a> {
    pub source: SqlPool,
    pub target: Pool,
    /// `None` for one that no URL stands for.
    source_product: Option<Product>,
    pub spec: &'a Common,
    /// See [`Context::writer`].
    pub writer: String,
    pub entries: Vec<Arc<Entry>>,
    /// The [`TableMapping::layout`] that each mapping had last time, by its name. Only a column
    /// that has changed since widens its target, so one that was made narrow on purpose stays so.
    pub layouts: BTreeMap<String, String>,
    /// `layouts` has been filled from a job's state, so a mapping that it lacks has never run.
    pub knows_past_runs: bool,
    /// The columns that each mapping's source had at a stream's position, by the mapping's name.
    pub stored_columns: BTreeMap<String, redoflow_core::log::Layout>,
    /// What each mapping of a stream filled last time, by its name.
    pub filled: BTreeMap<String, Filled>,
    /// These are planned as if no entry had them.
    pub left_out: BTreeSet<Link>,
    /// A target table's name as it was typed, or that of its source. All tables are planned as ever,
    /// and the plan then keeps only what writes this one.
    pub table: Option<String>,
    /// Source tables that a wildcard is still to select by their former names, each with the name
    /// that it has now.
    pub renamed: BTreeMap<TableName, TableName>,
    /// Source tables that are gone, and that a wildcard is still to select.
    pub dropped: BTreeMap<TableName, DroppedTable>,
    /// Gives each target plan its [`TableMapping::computed`] columns too, after the others. Such a
    /// target plan can be compared, not written.
    pub maps_computed: bool,
    /// `None` for work that removes no rows, and so does not care who else writes the tables.
    ownership: Option<Box<dyn Ownership>>,
    progress: Arc<Progress>,
}

/// Knows which of a target's rows belong to the resource that is to write.
#[async_trait]
pub trait Ownership: Send + Sync {
    /// Turns each target plan that could remove another resource's rows into a problem. It writes
    /// nothing.
    async fn refuse_unowned(&self, plan: &mut Plan) -> Result<()>;
}

impl<'a> Planner<'a> {
    /// Logs in to both databases. A resource that is to write must go on with
    /// [`Planner::for_writer`].
    pub async fn open(
        spec: &'a Common,
        entries: Vec<Arc<Entry>>,
        context: &Context,
    ) -> Result<Self> {
        let size = spec.parallelism();
        // The spec's endpoints have their variables filled in.
        let source = Settings {
            endpoint: spec.source.clone(),
            ..context.source.clone()
        };
        let target = Settings {
            endpoint: spec.target.clone(),
            spool: Some(context.spool.clone()),
            ..context.target.clone()
        };
        let source_product = Product::of(&source).ok();
        let (source, target) = Pool::open_both(&source, &target, size).await?;
        Ok(Planner {
            source,
            target,
            source_product,
            spec,
            writer: context.writer.clone(),
            entries,
            layouts: BTreeMap::new(),
            knows_past_runs: false,
            stored_columns: BTreeMap::new(),
            filled: BTreeMap::new(),
            left_out: BTreeSet::new(),
            table: context.options.table.clone(),
            renamed: BTreeMap::new(),
            dropped: BTreeMap::new(),
            maps_computed: false,
            ownership: None,
            progress: context.progress.clone(),
        })
    }

    /// Its plans then refuse whatever could remove rows that are not the writer's.
    #[must_use]
    pub fn for_writer(self, ownership: impl Ownership + 'static) -> Self {
        Planner {
            ownership: Some(Box::new(ownership)),
            ..self
        }
    }

    /// Writes nothing. It fails only if a database or the whole spec does; faults of an entry are
    /// in [`Plan::problems`].
    pub async fn resolve(&self) -> Result<Plan> {
        given_type::require_known_targets(&self.spec.type_mappings, self.target.dialect())?;
        if self.spec.verify_every.is_some() && self.target.dialect().capabilities().takes_events() {
            bail!(
                InvalidSpec,
                "spec.verifyEvery: the target holds changes and not rows, so there is nothing to compare"
            );
        }
        let (mut source, mut target) =
            tokio::try_join!(Catalog::open(&self.source), Catalog::open(&self.target))?;
        let mut plan = Plan {
            source: self.source.clone(),
            target: self.target.clone(),
            target_plans: Vec::new(),
            set_aside: Vec::new(),
            problems: Vec::new(),
            links: BTreeMap::new(),
            schema: Arc::default(),
            notes: Notes::default(),
            passed_over: BTreeSet::new(),
        };
        source.former_names = self
            .renamed
            .keys()
            .chain(self.dropped.keys())
            .cloned()
            .collect();
        let mut pairs = Vec::new();
        for entry in &self.entries {
            match catalog::pair_tables(entry, &mut source, &mut target).await {
                Ok(found) => pairs.extend(found),
                Err(error) => plan.add_problems(entry, None, vec![error])?,
            }
        }
        plan.links = pairs::links(&pairs);
        let (mut pairs, conflicts) = pairs::settle(pairs::without(pairs, &self.left_out));
        for Conflict {
            entry,
            target,
            error,
        } in conflicts
        {
            plan.add_problems(entry, Some(&target), vec![error])?;
        }
        let tables: usize = pairs.iter().map(|pair| pair.sources.len()).sum();
        if tables > MAX_TABLES {
            bail!(
                LimitExceeded,
                "spec.tables names {tables} tables, and the limit is {MAX_TABLES}; use several resources"
            );
        }
        let sources = pairs.iter().flat_map(Pair::source_tables).collect();
        tokio::join!(
            source.read_ahead(sources),
            target.read_ahead(pairs.iter().map(|pair| &pair.target).collect())
        );
        // A table that is left out may be the one that has the column.
        for entry in self.entries.iter().filter(|_| self.left_out.is_empty()) {
            let errors = overrides::without_a_table(entry, &pairs, &source);
            if !errors.is_empty() {
                pairs.retain(|pair| pair.entry.index != entry.index);
            }
            plan.add_problems(entry, None, errors)?;
        }
        inheritance::divide(&pairs, &mut source, &mut target);
        let is_one_database = clone::is_one_database(&mut source, &mut target).await?;
        let mut target_plans = Vec::new();
        let mut mapping_names = BTreeMap::new();
        for Pair {
            entry,
            target: to,
            sources,
            ..
        } in &pairs
        {
            let shared = pairs.iter().filter(|other| other.target == *to).count() > 1;
            let request = target_plan::Request {
                planner: self,
                entry,
                target: to,
                sources,
                shared,
                is_one_database,
            };
            match request.plan(&mut source, &mut target).await {
                Ok(target_plan) => {
                    target_plans.push(with_unique_mapping_names(target_plan, &mut mapping_names))
                }
                Err(errors) => plan.add_problems(entry, Some(to), errors)?,
            }
        }
        source.close();
        target.close();
        self.note_labels(&target_plans);
        triggers::trace(&self.target, &mut target_plans).await?;
        if self.ownership.is_some() {
            triggers::allow_for_stamps(&mut target_plans, &mut plan.notes);
            plan.schema = Arc::new(schema::design(self, &mut plan, &mut target_plans).await?);
        }
        plan.target_plans = order::parents_first(target_plans)
            .into_iter()
            .map(Arc::new)
            .collect();
        if let Some(ownership) = &self.ownership {
            plan.set_aside_unsafe()?;
            plan.set_aside_beyond_undo().await?;
            ownership.refuse_unowned(&mut plan).await?;
        }
        if let Some(typed) = &self.table {
            let mut tables = one_table::find(&plan, typed)?;
            if self.ownership.is_some() {
                one_table::add_triggered(&plan, &mut tables);
            }
            one_table::narrow(&mut plan, &tables);
        }
        Ok(plan)
    }

    fn note_labels(&self, target_plans: &[TargetPlan]) {
        let labels = &mut self.progress.figures().labels;
        for target_plan in target_plans {
            for mapping in &target_plan.mappings {
                labels.insert(mapping.name.clone(), target_plan.label(mapping));
            }
        }
    }

    /// Runs `plan`'s DDL, and plans again against the tables as they then are.
    pub async fn prepare(&self, mut plan: Plan) -> Result<Plan> {
        if schema::clear_the_way(&plan.schema, &self.target, &self.writer).await? {
            plan = self.resolve().await?;
        }
        let mut tried = BTreeSet::new();
        let mut failures = BTreeMap::new();
        // Entries that share a table take turns, since each one's DDL assumes the table as it was.
        loop {
            let mut touched = BTreeSet::new();
            let mut next = Vec::new();
            for target_plan in plan
                .target_plans
                .iter()
                .filter(|target_plan| !target_plan.ddl.is_empty())
            {
                if touched.contains(&target_plan.table.name) || tried.contains(&target_plan.ddl) {
                    continue;
                }
                tried.insert(target_plan.ddl.clone());
                touched.insert(target_plan.table.name.clone());
                next.push(target_plan);
            }
            if next.is_empty() {
                break;
            }
            schema::record_new_tables(&plan.schema, &self.target, &self.writer).await?;
            failures.extend(self.run_all_ddl(next).await?);
            plan = self.resolve().await?;
        }
        for target_plan in plan
            .target_plans
            .extract_if(.., |target_plan| !target_plan.ddl.is_empty())
            .collect::<Vec<_>>()
        {
            let cause = failures.get(&target_plan.table.name).cloned();
            let cause =
                cause.unwrap_or_else(|| Error::new(Reason::SchemaChanged, "it had no effect"));
            plan.add_problems(
                &target_plan.entry,
                Some(&target_plan.table.name),
                vec![cause.at(Ddl::script(&target_plan.ddl))],
            )?;
        }
        plan.warn_of_computed();
        // Later runs would only repeat them.
        if !tried.is_empty() || plan.schema.has_news() {
            plan.notes.log();
        }
        Ok(plan)
    }

    /// Altering a table locks those that foreign keys tie to it, so such tables take turns.
    async fn run_all_ddl(&self, due: Vec<&Arc<TargetPlan>>) -> Result<Vec<(TableName, Error)>> {
        let is_tied =
            |it: &&Arc<TargetPlan>| it.table.has_children() || !it.table.foreign_keys.is_empty();
        let (tied, free): (Vec<_>, Vec<_>) = due.into_iter().partition(is_tied);
        let side_by_side = Vec::from_iter(free.into_iter().map(|it| self.run_ddl(it)));
        let mut failures = futures::future::try_join_all(side_by_side).await?;
        for target_plan in tied {
            failures.push(self.run_ddl(target_plan).await?);
        }
        Ok(failures.into_iter().flatten().collect())
    }

    /// Gives a lasting failure with its table. Another worker may have been first, which the next
    /// plan shows.
    async fn run_ddl(&self, target_plan: &TargetPlan) -> Result<Option<(TableName, Error)>> {
        tracing::info!("{}", Ddl::script(&target_plan.ddl));
        match self.target.alter(&target_plan.ddl).await {
            Err(error) if error.reason.is_transient() => Err(error),
            outcome => Ok(outcome
                .err()
                .map(|error| (target_plan.table.name.clone(), error))),
        }
    }
}

/// Entries that differ only in their columns or their mode would otherwise share one position.
fn with_unique_mapping_names(
    mut target_plan: TargetPlan,
    uses: &mut BTreeMap<String, usize>,
) -> TargetPlan {
    for mapping in &mut target_plan.mappings {
        let count = uses.entry(mapping.name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            mapping.name += &format!("-{count}");
        }
    }
    target_plan
}

impl Plan {
    /// Whether it has all of the spec's tables, so that any other has left the spec.
    pub fn is_whole(&self) -> bool {
        self.problems.is_empty() && self.passed_over.is_empty()
    }

    /// Fails with every problem at once.
    pub fn require_sound(&self) -> Result<()> {
        Error::all(self.problems.iter().map(|problem| problem.error.clone()))
    }

    /// Tries the target plan's reads on no rows, which shows a missing grant or a mistake in the
    /// user's SQL.
    pub async fn probe(&self, target_plan: &TargetPlan) -> Vec<Error> {
        let mut errors = Vec::new();
        for mapping in &target_plan.mappings {
            let scan = mapping.rows.scan.clone();
            errors.extend(
                try_read(&self.source, &mapping.table.name, scan)
                    .await
                    .err(),
            );
        }
        let Ok(target) = SqlPool::try_from(self.target.clone()) else {
            return errors;
        };
        if target_plan.exists && target_plan.ddl.is_empty() {
            let scan = target_plan.owned_rows(target.dialect(), &target_plan.write.columns);
            errors.extend(try_read(&target, &target_plan.table.name, scan).await.err());
        }
        // A delete first looks for the rows that it would cascade to.
        let deletes = target_plan.deletion_mark.is_none()
            && (target_plan.entry.deletes || target_plan.entry.prunes);
        let cascading = target_plan
            .table
            .referrers
            .iter()
            .filter(|key| deletes && key.lets_deletes_pass());
        for key in cascading.chain(self.detaching_keys(target_plan)) {
            let scan = Scan::new(target.dialect(), Relation::Table(key.child.clone()), []);
            errors.extend(try_read(&target, &key.child, scan.counting()).await.err());
        }
        errors
    }

    /// Where the source computes the column too, the two most likely agree.
    fn warn_of_computed(&self) {
        let is_stored = |mapped: &&Mapped| {
            mapped
                .source_column()
                .is_some_and(|column| !column.generated)
        };
        for mapping in self
            .target_plans
            .iter()
            .flat_map(|target_plan| &target_plan.mappings)
        {
            for mapped in mapping.computed.iter().filter(is_stored) {
                tracing::warn!(
                    "{}: the target computes {}, so the source's values are not written; `redoflow verify` compares them",
                    mapping.name,
                    mapped.target
                );
            }
        }
    }

    /// The keys by which the target plan's updates would clear references in a table that no entry
    /// writes again.
    pub fn detaching_keys<'a>(
        &'a self,
        target_plan: &'a TargetPlan,
    ) -> impl Iterator<Item = &'a ForeignKey> {
        let updates = |other: &TargetPlan| {
            matches!(
                other.entry.mode,
                WriteMode::Upsert | WriteMode::Update | WriteMode::Overwrite
            )
        };
        target_plan.table.referrers.iter().filter(move |key| {
            key.detaches_on_update
                && updates(target_plan)
                && target_plan
                    .write
                    .updated_columns()
                    .any(|column| key.parent_columns.contains(&column.name))
                && !self
                    .target_plans
                    .iter()
                    .any(|child| updates(child) && child.table.foreign_keys.contains(key))
        })
    }

    /// Turns each target plan into a problem that could remove rows which are not its own, or whose
    /// rows a trigger would change for good.
    fn set_aside_unsafe(&mut self) -> Result<()> {
        let target_plans = std::mem::take(&mut self.target_plans);
        for target_plan in &target_plans {
            let verdict = views::check_removal(target_plan, &target_plans)
                .and_then(|()| hidden_children::require_known_referrers(target_plan))
                .and_then(|()| triggers::check_can_be_undone(target_plan, &target_plans));
            match verdict {
                Ok(()) => self.target_plans.push(target_plan.clone()),
                Err(refusal) => {
                    self.add_problems(
                        &target_plan.entry,
                        Some(&target_plan.table.name),
                        vec![refusal],
                    )?;
                    self.set_aside.push(target_plan.clone());
                }
            }
        }
        Ok(())
    }

    /// A transient error is no fault of the spec, and fails the call.
    pub fn add_problems(
        &mut self,
        entry: &Entry,
        target: Option<&TableName>,
        errors: Vec<Error>,
    ) -> Result<()> {
        for error in errors {
            if error.reason.is_transient() {
                return Err(error);
            }
            self.problems.push(Problem {
                entry: entry.index,
                target: target.cloned(),
                error: error.at(entry.path()),
            });
        }
        Ok(())
    }
}

async fn try_read(pool: &SqlPool, table: &TableName, scan: Scan) -> Result<()> {
    let query = scan.and(["1 = 0".to_owned()]).query(pool.dialect());
    let found = pool.fetch(&query).await;
    found
        .map(drop)
        .map_err(|error| error.at(format_args!("reading {table}")))
}
