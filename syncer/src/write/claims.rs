//! A resource claims each table that it writes, so that others know that not all of its rows are theirs to remove.

use std::collections::{BTreeMap, BTreeSet};

use super::OwnTable;
use super::claimant::Claimant;
use super::register::{Claim, Register, has_notices};
use crate::db::{Pool, TableName, Writer};
use crate::plan::Plan;
use crate::{Context, Result};

/// The claims that a takeover has made on tables which the resource did not write before.
#[derive(Default)]
pub(super) struct NewClaims(Vec<(Register, Vec<(TableName, Claim)>)>);

/// Claims the plan's tables, and gives up the claims on tables that have left the spec.
pub(super) async fn stake(plan: &Plan, writer: &Writer, context: &Context) -> Result<NewClaims> {
    let (pool, claimant) = (&plan.target, Claimant::of(plan, context).await?);
    let mut new = NewClaims::default();
    if pool.dialect().capabilities().transactions {
        let name = OwnTable::State.definition(pool)?.name;
        new.0.push(stake_in(plan, writer, &claimant, &name, claimant.claims().collect()).await?);
        Register::post(pool, &name).await?;
    }
    let mut beside: BTreeMap<TableName, Vec<_>> = BTreeMap::new();
    for (table, claim) in claimant.claims() {
        if let Some(name) = register_beside(pool, table) {
            beside.entry(name).or_default().push((table, claim));
        }
    }
    for (name, wanted) in beside {
        let staking = async {
            OwnTable::Claims.open_at(pool, &name).await?;
            stake_in(plan, writer, &claimant, &name, wanted).await
        };
        match staking.await {
            Ok(staked) => new.0.push(staked),
            // A login may have rights on single tables only.
            Err(error) if error.reason.needs_person() => {
                tracing::warn!("other resources may not see that this one writes in {}: {error}", name.schema);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(new)
}

/// The `redoflow_claims` that must have the claim on `table`, if any must.
pub fn register_beside(pool: &Pool, table: &TableName) -> Option<TableName> {
    let capabilities = pool.dialect().capabilities();
    let is_seen = capabilities.transactions && (table.schema == pool.server().default_schema || has_notices(pool));
    let name = TableName::new(&table.schema, pool.dialect().usual_name(OwnTable::Claims.name()));
    (!is_seen && !capabilities.takes_events).then_some(name)
}

async fn stake_in(
    plan: &Plan,
    writer: &Writer,
    claimant: &Claimant,
    name: &TableName,
    wanted: Vec<(&TableName, Claim)>,
) -> Result<(Register, Vec<(TableName, Claim)>)> {
    let register = Register::read(&plan.target, name.clone()).await?;
    let held: BTreeMap<&str, &Claim> =
        register.claims.iter().filter(|claim| claimant.owns(claim)).map(|claim| (claim.part.as_str(), claim)).collect();
    let held_tables: BTreeSet<&str> = held.values().map(|claim| claim.table()).collect();
    let wanted_parts: BTreeSet<&str> = wanted.iter().map(|(_, claim)| claim.part.as_str()).collect();

    // A table that could not be planned this time still has the resource's rows.
    let is_outdated = |claim: &&Claim| {
        !wanted_parts.contains(claim.part.as_str())
            && (plan.problems.is_empty() || claimant.tables.contains_key(claim.table()))
    };
    let outdated: Vec<Claim> = held.values().copied().filter(is_outdated).cloned().collect();
    let is_missing = |claim: &&Claim| held.get(claim.part.as_str()) != Some(claim);
    let missing: Vec<Claim> = wanted.iter().map(|(_, claim)| claim).filter(is_missing).cloned().collect();
    register.change(&plan.target, writer, &missing, &outdated).await?;

    let new = wanted.into_iter().filter(|(_, claim)| !held_tables.contains(claim.table()));
    let new = new.map(|(table, claim)| (table.clone(), claim)).collect();
    Ok((register, new))
}

impl NewClaims {
    /// Takes back those on any table but the `written` ones.
    pub async fn withdraw(&self, pool: &Pool, writer: &Writer, written: &BTreeSet<&TableName>) -> Result<()> {
        for (register, claims) in &self.0 {
            let unused = claims.iter().filter(|(table, _)| !written.contains(table));
            let unused: Vec<Claim> = unused.map(|(_, claim)| claim.clone()).collect();
            register.change(pool, writer, &[], &unused).await?;
            Register::post(pool, &register.name).await?;
        }
        Ok(())
    }
}
