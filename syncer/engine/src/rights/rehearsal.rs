//! Lets `check` find the writes that the target would refuse, for lack of a right or whatever their
//! rows.

use std::collections::BTreeSet;

use redoflow_core::db::{Action, Pool, Privilege, TableName};
use redoflow_core::{Error, Reason, Result};
use redoflow_crds::{Common, WriteMode};

use super::creation::try_creation;
use crate::plan::{Plan, Problem, TargetPlan};
use crate::schema::{Blueprint, sequences_to_move};
use crate::write::OwnTable;

/// Adds a problem for each right that a run is sure to need, and that the database says is missing.
pub async fn try_rights(plan: &mut Plan, spec: &Common, writer: &str) -> Result<()> {
    if plan.target.dialect().capabilities().has_marker_store() {
        let mut connection = plan.target.get().await?;
        let rehearsal = connection.marker_store()?.rehearse(writer).await;
        rehearsal.map_err(|error| error.at("target"))?;
        connection.release();
    }
    let mut tried = BTreeSet::new();
    for target_plan in plan.target_plans.clone() {
        let known_problems = plan.problems.len();
        let column = target_plan
            .write
            .updated_columns()
            .chain(&target_plan.write.columns)
            .next()
            .map_or("", |it| &it.name);
        for right in rights_for(&target_plan, &plan.schema)
            .into_iter()
            .filter(|right| tried.insert(right.clone()))
        {
            let refusal = try_right(&plan.target, &right, &target_plan.table.name, column).await?;
            plan.add_problems(
                &target_plan.entry,
                Some(&target_plan.table.name),
                Vec::from_iter(refusal),
            )?;
        }
        try_sequences(plan, &target_plan).await?;
        if plan.problems.len() > known_problems {
            continue;
        }
        let refusal = match target_plan.exists && target_plan.ddl.is_empty() {
            true => try_writes(&plan.target, &target_plan).await.err(),
            false if lacks_a_right(plan) => None,
            false => try_creation(&plan.target, &target_plan).await?,
        };
        plan.add_problems(
            &target_plan.entry,
            Some(&target_plan.table.name),
            Vec::from_iter(refusal),
        )?;
    }
    let undo = plan.keeps_undo().map(|_| OwnTable::Undo);
    for own in OwnTable::needed(&plan.target, spec).into_iter().chain(undo) {
        let table = own.definition(&plan.target)?;
        let rights = match own.find(&plan.target).await? {
            Some(_) => vec![
                Privilege::Insert(table.name.clone()),
                Privilege::Update(table.name.clone()),
            ],
            None => vec![to_create_in(&table.name.schema, &plan.schema)],
        };
        for right in rights
            .into_iter()
            .filter(|right| tried.insert(right.clone()))
        {
            let refusal =
                try_right(&plan.target, &right, &table.name, &table.columns[0].name).await?;
            plan.problems.extend(refusal.map(|error| Problem {
                entry: 0,
                target: None,
                error,
            }));
        }
    }
    Ok(())
}

/// Each further table would most likely be refused for the same reason.
fn lacks_a_right(plan: &Plan) -> bool {
    let mut reasons = plan.problems.iter().map(|problem| problem.error.reason);
    reasons.any(|reason| reason == Reason::PermissionDenied)
}

async fn try_writes(target: &Pool, target_plan: &TargetPlan) -> Result<()> {
    let Some(dialect) = target.dialect().sql() else {
        return Ok(());
    };
    let deletes = target_plan.entry.deletes
        || target_plan.entry.mode == WriteMode::Overwrite && target_plan.write.scope.is_some();
    for write in [target_plan.write.clone()]
        .into_iter()
        .chain(deletes.then(|| target_plan.removal()))
    {
        let statements = dialect.write_rehearsals(&write);
        if !statements.is_empty() {
            target
                .execute(&statements)
                .await
                .map_err(|error| error.at(&target_plan.table.name))?;
        }
    }
    Ok(())
}

async fn try_right(
    target: &Pool,
    right: &Privilege,
    table: &TableName,
    column: &str,
) -> Result<Option<Error>> {
    let dialect = target.dialect().sql();
    let Some(sql) = dialect.and_then(|dialect| dialect.rehearsal(right, table, column)) else {
        return Ok(None);
    };
    let Err(error) = target.execute(&[sql]).await else {
        return Ok(None);
    };
    let doing = match right {
        Privilege::CreateTables(schema) => format!("creating a table in {schema}"),
        Privilege::CreateSchema(schema) => format!("creating the schema {schema}"),
        Privilege::Alter(_) => format!("altering {table}"),
        Privilege::Delete(_) => format!("deleting from {table}"),
        Privilege::Update(_) => format!("updating {table}"),
        _ => format!("inserting into {table}"),
    };
    match error.reason {
        reason if reason.is_transient() => Err(error),
        Reason::DatabaseNotFound if matches!(right, Privilege::CreateSchema(_)) => Ok(None),
        Reason::PermissionDenied | Reason::TableNotFound | Reason::DatabaseNotFound => {
            Ok(Some(error.at(doing)))
        }
        // The rehearsal is not the run's own statement, so only what it says about rights counts.
        _ => Ok(None),
    }
}

/// A run goes on without this right, so its lack is a note.
async fn try_sequences(plan: &mut Plan, target_plan: &TargetPlan) -> Result<()> {
    for sequence in sequences_to_move(&plan.target, target_plan).await? {
        let right = Privilege::Advance(sequence.name.clone());
        let refusal = try_right(&plan.target, &right, &sequence.name, "").await?;
        if sequence.is_hidden || refusal.is_some() {
            let remark = "may stay behind the copied values, since this login may not move it \
                          (`redoflow check --grants` prints the grant)";
            let subject = format!("sequence {}", sequence.name);
            plan.notes.add(remark, subject);
        }
    }
    Ok(())
}

fn to_create_in(schema: &str, blueprint: &Blueprint) -> Privilege {
    match blueprint.missing_schemas.contains(schema) {
        true => Privilege::CreateSchema(schema.to_owned()),
        false => Privilege::CreateTables(schema.to_owned()),
    }
}

fn rights_for(target_plan: &TargetPlan, blueprint: &Blueprint) -> Vec<Privilege> {
    let name = &target_plan.table.name;
    let write = &target_plan.write;
    if !target_plan.exists {
        return vec![to_create_in(&name.schema, blueprint)];
    }
    let overwrites = target_plan.entry.mode == WriteMode::Overwrite;
    let updates =
        matches!(write.action, Action::Upsert | Action::Update) && !write.update_columns.is_empty();
    let mut to_undo = super::grants::rights_to_undo(&target_plan.table);
    to_undo.retain(|right| {
        target_plan.entry.keeps_undo.is_some()
            && !matches!(right, Privilege::Select(_) | Privilege::SeeAllKeys)
    });
    let rights = [
        (
            write.action != Action::Update,
            Privilege::Insert(name.clone()),
        ),
        (
            updates || target_plan.deletion_mark.is_some(),
            Privilege::Update(name.clone()),
        ),
        (
            overwrites || target_plan.entry.deletes && target_plan.deletion_mark.is_none(),
            Privilege::Delete(name.clone()),
        ),
        (
            overwrites && !target_plan.table.has_children(),
            Privilege::CreateTables(name.schema.clone()),
        ),
        (!target_plan.ddl.is_empty(), Privilege::Alter(name.clone())),
    ];
    rights
        .into_iter()
        .filter_map(|(is_needed, right)| is_needed.then_some(right))
        .chain(to_undo)
        .collect()
}
