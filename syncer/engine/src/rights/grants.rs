//! The least rights that a plan needs.

use std::collections::BTreeSet;

use redoflow_core::db::{Action, Privilege, Relation, Table};
use redoflow_crds::{Common, WriteMode};

use crate::plan::Plan;
use crate::schema::sequences_to_move;
use crate::write::{MoveLog, OwnTable, register_beside};

#[derive(Debug, Default)]
pub struct Privileges {
    pub source: BTreeSet<Privilege>,
    pub target: BTreeSet<Privilege>,
    /// Creates redoflow's own tables, so that the user needs no right to.
    pub target_ddl: Vec<String>,
}

impl Privileges {
    /// What every resource needs. Each kind adds its own rights on the source.
    pub async fn of(plan: &Plan, spec: &Common) -> redoflow_core::Result<Self> {
        let mut needs = Privileges::default();
        needs.source.insert(Privilege::Connect);
        needs.target.insert(Privilege::Connect);
        let sequences = plan.schema.source_sequences.iter().cloned();
        needs.source.extend(sequences.map(Privilege::Select));
        let schemas = plan.schema.source_schemas.iter().cloned();
        needs.source.extend(schemas.map(Privilege::SeeDefinitions));
        for target_plan in plan.target_plans.iter().chain(&plan.set_aside) {
            let tables = target_plan
                .mappings
                .iter()
                .filter(|mapping| matches!(mapping.rows.scan.from, Relation::Table(_)));
            needs
                .source
                .extend(tables.map(|mapping| Privilege::Select(mapping.table.name.clone())));

            let name = &target_plan.table.name;
            let action = target_plan.write.action;
            let overwrites = target_plan.entry.mode == WriteMode::Overwrite;
            let is_mirror =
                target_plan.entry.streamed && target_plan.entry.mode == WriteMode::Upsert;
            let removes = target_plan.entry.deletes || is_mirror;
            let rights = [
                (
                    !target_plan.exists || overwrites,
                    Privilege::CreateTables(name.schema.clone()),
                ),
                (target_plan.exists, Privilege::Select(name.clone())),
                (
                    target_plan.exists && action != Action::Update,
                    Privilege::Insert(name.clone()),
                ),
                (
                    target_plan.exists
                        && (matches!(action, Action::Upsert | Action::Update)
                            || target_plan.deletion_mark.is_some()
                            || target_plan.table.has_children()),
                    Privilege::Update(name.clone()),
                ),
                (
                    target_plan.exists && target_plan.deletes_rows(),
                    Privilege::Delete(name.clone()),
                ),
                (
                    target_plan.exists && !target_plan.ddl.is_empty(),
                    Privilege::Alter(name.clone()),
                ),
                (
                    target_plan.entry.prunes && target_plan.table.behind.is_some(),
                    Privilege::SeeView(name.clone()),
                ),
                (
                    target_plan.exists && target_plan.deletes_rows(),
                    Privilege::SeeAllKeys,
                ),
            ];
            needs.target.extend(
                rights
                    .into_iter()
                    .filter_map(|(needed, right)| needed.then_some(right)),
            );
            if plan.keeps_undo().is_some() && target_plan.exists {
                needs.target.extend(rights_to_undo(&target_plan.table));
            }
            if spec.copy_schema() {
                needs
                    .target
                    .insert(Privilege::CopySchema(name.schema.clone()));
            }
            for sequence in sequences_to_move(&plan.target, target_plan).await? {
                needs.target.insert(Privilege::Advance(sequence.name));
            }
            // A delete first looks for the rows that it would cascade to.
            let referrers = target_plan
                .table
                .referrers
                .iter()
                .filter(|_| overwrites || removes);
            let referrers = referrers.chain(plan.detaching_keys(target_plan));
            needs
                .target
                .extend(referrers.map(|key| Privilege::Select(key.child.clone())));
        }
        let Some(dialect) = plan.target.dialect().sql() else {
            return Ok(needs);
        };
        let schemas = plan.schema.missing_schemas.iter();
        let creations = schemas.filter_map(|schema| dialect.create_schema(schema));
        needs.target_ddl.extend(creations);
        let mut own_tables = Vec::new();
        for own in OwnTable::needed(&plan.target, spec) {
            own_tables.push(own.definition(&plan.target)?);
        }
        if plan.target_plans.iter().any(|target_plan| {
            target_plan.entry.streamed && MoveLog::is_needed(&plan.target, target_plan)
        }) {
            own_tables.push(OwnTable::Moves.definition(&plan.target)?);
        }
        if plan.keeps_undo().is_some() {
            own_tables.push(OwnTable::Undo.definition(&plan.target)?);
        }
        let mut triggered = plan.target_plans.iter().map(|it| &it.triggered);
        if triggered.any(|it| it.tracked().is_some()) {
            own_tables.push(OwnTable::Outcomes.definition(&plan.target)?);
        }
        let registers = plan
            .target_plans
            .iter()
            .filter_map(|target_plan| register_beside(&plan.target, &target_plan.table.name));
        for name in BTreeSet::from_iter(registers) {
            own_tables.push(Table {
                name,
                ..OwnTable::Claims.definition(&plan.target)?
            });
        }
        let mut connection = plan.target.get().await?;
        for table in own_tables {
            if connection.describe(&table.name).await?.is_none() {
                needs.target_ddl.extend(dialect.create_table(&table));
            }
            let rights = [
                Privilege::Select,
                Privilege::Insert,
                Privilege::Update,
                Privilege::Delete,
            ];
            needs
                .target
                .extend(rights.map(|right| right(table.name.clone())));
        }
        connection.release();
        Ok(needs)
    }
}

/// A run locks the rows that it keeps, and its undo may have to write them in any way.
pub(super) fn rights_to_undo(table: &Table) -> Vec<Privilege> {
    let own = [Privilege::Insert, Privilege::Update, Privilege::Delete];
    let own = own.map(|right| right(table.name.clone()));
    let children = table.referrers.iter().map(|key| key.child.clone());
    let rights = own.into_iter().chain(children.map(Privilege::Select));
    rights.chain([Privilege::SeeAllKeys]).collect()
}
