//! What `undo` needs of a target table, and the plans by which it writes rows back.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoflow_core::data::{Column, Type};
use redoflow_core::db::{Action, Dialect, Pool, Query, Table, TableKind, TableName, Write};
use redoflow_core::{Error, Result, bail};

use super::{Entry, Plan, TargetPlan, order, views};

const WITHOUT: &str = "or leave out `undo`";

/// The upsert of all that a row of `table` stores, in the form that changes no value on its way.
pub fn whole_rows(dialect: &dyn Dialect, table: &Table, key: &[String]) -> Write {
    let as_stored = |column: &Column| Column {
        ty: dialect.stored_type(column).unwrap_or(column.ty),
        loss_check: None,
        parts: None,
        ..column.clone()
    };
    let stored = table.columns.iter().filter(|column| !column.generated);
    let columns: Vec<Column> = stored.map(as_stored).collect();
    let place = |name: &String| columns.iter().position(|column| column.name == *name);
    let key = key.iter().filter_map(place).collect();
    Write::new(table.name.clone(), Action::Upsert, columns, key)
}

/// Those of `tables` on which a write sets off a trigger or rule, also through a partition.
pub async fn with_triggers(target: &Pool, tables: &[&Table]) -> Result<BTreeSet<TableName>> {
    let schemas = BTreeSet::from_iter(tables.iter().map(|table| table.name.schema.as_str()));
    let sql = target.sql()?.neighbours().triggers(&schemas);
    let Some(sql) = sql.filter(|_| !tables.is_empty()) else {
        return Ok(BTreeSet::new());
    };
    let fold = |schema: &str, name: &str| (schema.to_lowercase(), name.to_lowercase());
    let mut holders = BTreeSet::new();
    for row in target.fetch(&Query::of_texts(sql, 6)).await?.rows() {
        let [schema, name] = [0, 1].map(|place| row.get(place).as_str().unwrap_or_default());
        holders.insert(fold(schema, name));
    }
    let has_trigger = |table: &&&Table| {
        let members = table.family.members.iter().map(|member| &member.name);
        let mut names = members.chain([&table.name]);
        names.any(|name| holders.contains(&fold(&name.schema, &name.name)))
    };
    let found = tables.iter().filter(has_trigger);
    Ok(found.map(|table| table.name.clone()).collect())
}

/// One for each table and its [`whole_rows`], parents first. They have no source.
pub fn restoring_plans(tables: Vec<(Table, Write)>) -> Vec<Arc<TargetPlan>> {
    let entry = Arc::new(Entry {
        deletes: true,
        ..Entry::default()
    });
    let plan = |(table, write)| TargetPlan {
        entry: entry.clone(),
        table,
        exists: true,
        ddl: Vec::new(),
        restored_columns: Vec::new(),
        present_columns: Vec::new(),
        write,
        deletion_mark: None,
        mappings: Vec::new(),
        keys_are_unique: true,
        shared: false,
        triggered: Default::default(),
    };
    let ordered = order::parents_first(tables.into_iter().map(plan).collect());
    ordered.into_iter().map(Arc::new).collect()
}

impl Plan {
    /// For work that reads no source.
    pub fn of_target_alone(target: &Pool) -> Result<Plan> {
        Ok(Plan {
            source: target.clone().try_into()?,
            target: target.clone(),
            target_plans: Vec::new(),
            set_aside: Vec::new(),
            problems: Vec::new(),
            links: Default::default(),
            schema: Arc::default(),
            notes: Default::default(),
            passed_over: BTreeSet::new(),
        })
    }

    /// `undo.keep`.
    pub fn keeps_undo(&self) -> Option<std::time::Duration> {
        let first = self.target_plans.iter().chain(&self.set_aside).next();
        first?.entry.keeps_undo
    }

    /// The columns by which `undo` tells the rows of `table` apart. Empty if nothing does.
    pub fn row_identity(&self, table: &Table) -> Vec<String> {
        let is_writable = |name: &String| table.column(name).is_some_and(|it| !it.generated);
        if let Some(key) = table.keys().find(|key| key.columns.iter().all(is_writable)) {
            return key.columns.clone();
        }
        let writes = self.target_plans.iter().map(|it| &it.write);
        let mut keyed = writes.filter(|it| it.table == table.name && !it.key.is_empty());
        let columns = keyed.next().into_iter().flat_map(Write::key_columns);
        columns.map(|column| column.name.clone()).collect()
    }

    /// The target plans whose work could not be taken back exactly, each with the cause.
    pub async fn undo_refusals(&self) -> Result<Vec<(Arc<TargetPlan>, Error)>> {
        if self.keeps_undo().is_none() {
            return Ok(Vec::new());
        }
        let mut triggered = BTreeSet::new();
        if self.target.dialect().capabilities().has_transactions() {
            let existing = self.target_plans.iter().filter(|it| it.exists);
            let tables = Vec::from_iter(existing.map(|it| &it.table));
            triggered = with_triggers(&self.target, &tables).await?;
        }
        let refusal = |target_plan: &Arc<TargetPlan>| {
            let verdict = check_table(self.target.dialect(), target_plan)
                .and_then(|()| check_cascades(target_plan))
                .and_then(|()| check_triggers(target_plan, &triggered))
                .and_then(|()| self.check_identity(target_plan));
            Some((target_plan.clone(), verdict.err()?))
        };
        Ok(self.target_plans.iter().filter_map(refusal).collect())
    }

    pub(super) async fn set_aside_beyond_undo(&mut self) -> Result<()> {
        for (target_plan, refusal) in self.undo_refusals().await? {
            let name = &target_plan.table.name;
            self.add_problems(&target_plan.entry, Some(name), vec![refusal])?;
            self.target_plans
                .retain(|other| !Arc::ptr_eq(other, &target_plan));
            self.set_aside.push(target_plan);
        }
        Ok(())
    }

    fn check_identity(&self, target_plan: &TargetPlan) -> Result<()> {
        let table = &target_plan.table;
        let name = &table.name;
        let is_made_up = |name: &&String| table.column(name).is_some_and(|it| it.generated);
        let mut key_columns = table.keys().flat_map(|key| &key.columns);
        if let Some(column) = key_columns.find(is_made_up)
            && target_plan.deletes_rows()
        {
            bail!(
                Unsupported,
                "`undo` could not give a deleted row of {name} its {column} back, since the server refuses any value \
                 for it; let that column take given values, {WITHOUT}"
            );
        }
        let is_keyless = target_plan.write.key.is_empty() || self.row_identity(table).is_empty();
        if is_keyless && table.keys().next().is_none() && table.has_children() {
            bail!(
                KeyMissing,
                "`undo` cannot single out rows of {name}, which has no key and which other rows refer to; \
                 give it a primary key, {WITHOUT}"
            );
        }
        Ok(())
    }
}

fn check_table(dialect: &dyn Dialect, target_plan: &TargetPlan) -> Result<()> {
    let table = &target_plan.table;
    let name = &table.name;
    if !dialect.capabilities().has_transactions() {
        let product = dialect.capabilities().name;
        bail!(
            Unsupported,
            "{product} has no transaction in which to keep what a run replaces in {name}; leave out `undo`"
        );
    }
    if table.kind == TableKind::View && table.behind.is_some() {
        bail!(
            Unsupported,
            "`undo` keeps whole rows, and the view {name} may not show them; set `target` to {}, {WITHOUT}",
            views::tables_behind(table)
        );
    }
    if table.family.has_heirs() {
        bail!(
            Unsupported,
            "`undo` could not return a row of {name} to the inheriting table that had it; give each of those tables \
             an entry of its own, {WITHOUT}"
        );
    }
    let whole = whole_rows(dialect, table, &[]);
    if let Some(column) = whole.columns.iter().find(|it| it.ty == Type::Unsupported) {
        bail!(
            TypeUnsupported,
            "`undo` keeps whole rows, and cannot read {name}.{} ({}); move that column to another table, {WITHOUT}",
            column.name,
            column.declared
        );
    }
    if table.may_hide_referrers {
        bail!(
            PermissionDenied,
            "this login cannot see all the tables that a run or its undo could cascade to from {name}; \
             grant it PROCESS, {WITHOUT}"
        );
    }
    Ok(())
}

/// No delete of ours cascades, but an update of a value that other rows refer to does.
fn check_cascades(target_plan: &TargetPlan) -> Result<()> {
    let write = &target_plan.write;
    let updates = write.action != Action::Insert;
    let mut changing = Vec::from_iter(write.updated_columns().filter(|_| updates));
    if target_plan.may_be_rekeyed() {
        changing.extend(write.key_columns());
    }
    let referrers = target_plan.table.referrers.iter();
    for key in referrers.filter(|key| key.follows_updates) {
        let is_referred_to = |column: &&&Column| key.parent_columns.contains(&column.name);
        if let Some(column) = changing.iter().find(is_referred_to) {
            let way = match write.key_columns().any(|it| it == *column) {
                true => "give the column a binary collation, so that a run never respells it",
                false => "leave the column out of `updateColumns`",
            };
            bail!(
                Unsupported,
                "a change of {}.{} would cascade to rows of {}, which `undo` does not keep; make {} ON UPDATE \
                 NO ACTION, {way}, {WITHOUT}",
                write.table,
                column.name,
                key.child,
                key.name
            );
        }
    }
    Ok(())
}

fn check_triggers(target_plan: &TargetPlan, triggered: &BTreeSet<TableName>) -> Result<()> {
    const SPARE_LOGIN: &str = "keep the trigger from firing for this login";
    let name = &target_plan.table.name;
    let own_rows = target_plan.triggered.suspected.get(name);
    if let Some(changed) = target_plan.triggered.changed.first().or(own_rows) {
        bail!(
            Unsupported,
            "a trigger or rule of {name} changes other rows, in {changed}, which `undo` does not keep; \
             {SPARE_LOGIN}, {WITHOUT}"
        );
    }
    if target_plan.write.key.is_empty() && triggered.contains(name) {
        bail!(
            KeyMissing,
            "without a key `undo` knows a row of {name} by its values, which its trigger may change; \
             copy a key into it, {SPARE_LOGIN}, {WITHOUT}"
        );
    }
    Ok(())
}
