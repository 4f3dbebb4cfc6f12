//! A resource claims each table that it writes, so that others know that not all of its rows are
//! theirs to remove.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::Result;
use redoflow_core::db::{Pool, TableName, Writer};

use super::OwnTable;
use super::claimant::Claimant;
use super::register::{Change, Claim, Register, has_notices};
use crate::plan::Plan;

/// What one register needs so that it has the resource's claims, and none on tables that have left
/// the spec.
pub(super) struct Stake {
    register: Register,
    pub change: Change,
    /// The claims on tables that the resource did not write before, each with its target plan's
    /// table.
    new: Vec<(TableName, Claim)>,
}

/// Repeats the claims that need it in the `redoflow_claims` beside their tables.
pub(super) async fn stake_beside(
    plan: &Plan,
    claimant: &Claimant,
    writer: &Writer,
) -> Result<Vec<Stake>> {
    let pool = &plan.target;
    let mut stakes = Vec::new();
    let mut beside: BTreeMap<TableName, Vec<_>> = BTreeMap::new();
    for (table, claim) in claimant.claims() {
        if let Some(name) = register_beside(pool, table) {
            beside.entry(name).or_default().push((table, claim));
        }
    }
    for (name, wanted) in beside {
        let staking = async {
            OwnTable::Claims.open_at(pool, &name).await?;
            let stake = Stake::of(plan, claimant, &name, wanted).await?;
            stake
                .register
                .change(pool, writer, &stake.change)
                .await
                .map(|()| stake)
        };
        match staking.await {
            Ok(stake) => stakes.push(stake),
            // A login may have rights on single tables only.
            Err(error) if error.reason.needs_person() => {
                tracing::warn!(
                    "other resources may not see that this one writes in {}: {error}",
                    name.schema
                );
            }
            Err(error) => return Err(error),
        }
    }
    Ok(stakes)
}

/// The `redoflow_claims` that must have the claim on `table`, if any must.
pub fn register_beside(pool: &Pool, table: &TableName) -> Option<TableName> {
    let capabilities = pool.dialect().capabilities();
    let is_seen = capabilities.has_transactions()
        && (table.schema == pool.server().default_schema || has_notices(pool));
    let name = TableName::new(
        &table.schema,
        pool.dialect().usual_name(OwnTable::Claims.name()),
    );
    (!is_seen && !capabilities.takes_events()).then_some(name)
}

impl Stake {
    /// Writes nothing.
    pub async fn of(
        plan: &Plan,
        claimant: &Claimant,
        name: &TableName,
        wanted: Vec<(&TableName, Claim)>,
    ) -> Result<Stake> {
        let register = Register::read(&plan.target, name.clone()).await?;
        let held: BTreeMap<&str, &Claim> = register
            .claims
            .iter()
            .filter(|claim| claimant.owns(claim))
            .map(|claim| (claim.part.as_str(), claim))
            .collect();
        let held_tables: BTreeSet<&str> = held.values().map(|claim| claim.table()).collect();
        let wanted_parts: BTreeSet<&str> = wanted
            .iter()
            .map(|(_, claim)| claim.part.as_str())
            .collect();

        // A table that could not be planned this time still has the resource's rows.
        let is_outdated = |claim: &&Claim| {
            !wanted_parts.contains(claim.part.as_str())
                && (plan.is_whole() || claimant.tables.contains_key(claim.table()))
        };
        let outdated: Vec<Claim> = held
            .values()
            .copied()
            .filter(is_outdated)
            .cloned()
            .collect();
        let is_missing = |claim: &&Claim| held.get(claim.part.as_str()) != Some(claim);
        let missing: Vec<Claim> = wanted
            .iter()
            .map(|(_, claim)| claim)
            .filter(is_missing)
            .cloned()
            .collect();

        let new = wanted
            .into_iter()
            .filter(|(_, claim)| !held_tables.contains(claim.table()));
        let new = new.map(|(table, claim)| (table.clone(), claim)).collect();
        Ok(Stake {
            register,
            change: Change {
                add: missing,
                remove: outdated,
            },
            new,
        })
    }

    /// Takes back the new claims on any table but the `written` ones.
    pub async fn withdraw(
        &self,
        pool: &Pool,
        writer: &Writer,
        written: &BTreeSet<&TableName>,
    ) -> Result<()> {
        let unused = self
            .new
            .iter()
            .filter(|(table, _)| !written.contains(table));
        let change = Change::removing(unused.map(|(_, claim)| claim.clone()).collect());
        self.register.change(pool, writer, &change).await?;
        Register::post(pool, &self.register.name).await
    }
}
