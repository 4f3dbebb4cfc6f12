//! The slot and the publication.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use redoflow_core::db::{Table, TableName};
use redoflow_core::log::{Slot, SlotRetention};
use redoflow_core::{Result, bail};
use redoflow_crds::state::stream::Scn;

use super::facts::{Facts, Member};
use super::{Wal, id_of};
use crate::dialect::{qualified, quoted};
use crate::errors::classify;

const FIRST_VERSION_WITH_FAILOVER_SLOTS: i32 = 17_00_00;
/// From it on, a table that logs whole rows cannot be updated unless its generated columns are
/// published too.
pub(super) const FIRST_VERSION_WITH_GENERATED_COLUMNS: i32 = 18_00_00;
const PATIENCE: Duration = Duration::from_secs(5);

/// Version 12 lacks two of the columns.
const RETENTION: &str = "
    SELECT coalesce(confirmed_flush_lsn - '0/0', 0)::int8,
           coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8,
           (to_jsonb(s) ->> 'safe_wal_size')::int8,
           restart_lsn IS NULL OR to_jsonb(s) ->> 'wal_status' IS NOT DISTINCT FROM 'lost'
               OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
    FROM pg_replication_slots s WHERE slot_name = $1::text";

const OLDEST_WRITER: &str = "
    SELECT session FROM (
        SELECT 'pid ' || pid, backend_xid FROM pg_stat_activity WHERE backend_xid IS NOT NULL
        UNION ALL SELECT 'prepared transaction ' || quote_literal(gid), transaction FROM pg_prepared_xacts) writers (session, xid)
    ORDER BY age(xid) DESC LIMIT 1";

#[async_trait]
impl Slot for Wal {
    async fn spare_application(&self) -> Result<()> {
        let listed = self.listed().await?;
        let harmed = listed.iter().filter(|facts| {
            let is_covered =
                |member: &&Member| facts.root().is_partitioned() || member.id == facts.root().id;
            facts
                .members
                .iter()
                .filter(is_covered)
                .any(Member::lacks_identity)
        });
        self.alter_publication("DROP", harmed.map(Facts::root))
            .await
    }

    async fn unpublished(&self, tables: &[&Table]) -> Result<Vec<TableName>> {
        let published = self.published().await?.unwrap_or_default();
        let mut names = Vec::new();
        for table in tables {
            let facts = self.facts_of(table).await?.without(&table.family.left_out);
            if unpublished_leaf(&facts, &published).is_some() {
                names.push(table.name.clone());
            }
        }
        Ok(names)
    }

    async fn publish(&self, tables: &[&Table]) -> Result<()> {
        if !self.publication.is_own {
            return Ok(());
        }
        if self.published().await?.is_none() {
            let mut sql = format!("CREATE PUBLICATION {}", quoted(&self.publication.name));
            if self.version >= FIRST_VERSION_WITH_GENERATED_COLUMNS {
                sql += " WITH (publish_generated_columns = stored)";
            }
            self.run(&sql).await?;
        }
        let mut all = self
            .facts(&Vec::from_iter(tables.iter().map(|table| id_of(table))))
            .await?;
        let mut facts = Vec::new();
        for table in tables {
            facts.extend(
                all.remove(&id_of(table))
                    .map(|it| it.without(&table.family.left_out)),
            );
        }
        let wanted = Vec::from_iter(facts.iter().flat_map(Facts::to_be_listed));
        let missing = wanted.iter().copied().filter(|member| !member.is_listed);
        if let Some(member) = missing.clone().find(|member| member.lacks_identity()) {
            bail!(DatabaseBusy, "{} has just lost its key", member.name);
        }
        self.alter_publication("ADD", missing).await?;
        let keyless_roots = facts
            .iter()
            .map(Facts::root)
            .filter(|root| root.is_listed && !wanted.contains(root));
        self.alter_publication("DROP", keyless_roots).await
    }

    async fn publish_only(&self, object_ids: &BTreeSet<u64>) -> Result<()> {
        let listed = self.listed().await?;
        let others = listed
            .iter()
            .map(Facts::root)
            .filter(|root| !object_ids.contains(&root.id.into()));
        self.alter_publication("DROP", others).await
    }

    async fn renew(&self) -> Result<()> {
        // One of ours may be left from before a DBA's was named.
        self.evict_reader().await?;
        self.drop_own_slot().await?;
        if !self.slot.is_own {
            return Ok(());
        }
        let create = if self.version >= FIRST_VERSION_WITH_FAILOVER_SLOTS {
            "SELECT FROM pg_create_logical_replication_slot($1::text::name, 'pgoutput', failover => true)"
        } else {
            "SELECT FROM pg_create_logical_replication_slot($1::text::name, 'pgoutput')"
        };
        // The session's limit on waiting for locks would end the wait for a long transaction.
        self.run("SET lock_timeout = 0").await?;
        let created = tokio::select! {
            created = async { self.link.rows(create, &[&self.slot.name]).await } => created.map(drop),
            failure = self.name_what_is_waited_for() => failure,
        };
        created?;
        self.run("SET lock_timeout = '60s'").await
    }

    async fn retention(&self) -> Result<Option<SlotRetention>> {
        let rows = self.link.rows(RETENTION, &[&self.slot.name]).await?;
        let count = |bytes: i64| u64::try_from(bytes).unwrap_or(0);
        Ok(rows.first().map(|row| SlotRetention {
            name: self.slot.name.clone(),
            confirmed: Scn::new(count(row.get(0))),
            retained_bytes: count(row.get(1)),
            safe_bytes: row.get::<_, Option<i64>>(2).map(count),
            is_lost: row.get(3),
        }))
    }

    async fn release(&self) -> Result<Vec<String>> {
        let name = self.database.own_name();
        let mut dropped = Vec::new();
        if self.drop_own_slot().await? {
            dropped.push(format!("slot {name}"));
        }
        let exists = "SELECT FROM pg_publication WHERE pubname = $1::text";
        if !self.publication.is_given_as(name)
            && !self.link.rows(exists, &[&name]).await?.is_empty()
        {
            self.run(&format!("DROP PUBLICATION {}", quoted(name)))
                .await?;
            dropped.push(format!("publication {name}"));
        }
        Ok(dropped)
    }
}

impl Wal {
    /// The relations under whose ids changes are sent. `None` if there is no publication.
    pub(super) async fn published(&self) -> Result<Option<BTreeSet<u32>>> {
        let sql = "SELECT ARRAY (SELECT relid FROM pg_get_publication_tables(pubname::text)) FROM pg_publication WHERE pubname = $1::text";
        let rows = self.link.rows(sql, &[&self.publication.name]).await?;
        Ok(rows
            .first()
            .map(|row| row.get::<_, Vec<u32>>(0).into_iter().collect()))
    }

    /// Ends the session that reads our own slot. Only an earlier writer can have one, which may be
    /// paused or gone, and would keep the slot for a minute.
    pub(super) async fn evict_reader(&self) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
                   WHERE slot_name = $1::text AND usename = session_user";
        let began = std::time::Instant::now();
        while !self
            .link
            .rows(sql, &[&self.database.own_name()])
            .await?
            .is_empty()
            && began.elapsed() < PATIENCE
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// The tables that our own publication names.
    async fn listed(&self) -> Result<Vec<Facts>> {
        if !self.publication.is_own {
            return Ok(Vec::new());
        }
        let sql = "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1::text";
        let rows = self.link.rows(sql, &[&self.publication.name]).await?;
        let ids = Vec::from_iter(rows.iter().map(|row| row.get(0)));
        Ok(self.facts(&ids).await?.into_values().collect())
    }

    async fn alter_publication(
        &self,
        verb: &str,
        members: impl Iterator<Item = &Member>,
    ) -> Result<()> {
        let tables =
            BTreeSet::from_iter(members.map(|member| format!("ONLY {}", qualified(&member.name))));
        if tables.is_empty() {
            return Ok(());
        }
        let publication = quoted(&self.publication.name);
        let tables = Vec::from_iter(tables).join(", ");
        self.run(&format!(
            "ALTER PUBLICATION {publication} {verb} TABLE {tables}"
        ))
        .await
    }

    /// False if there was none.
    async fn drop_own_slot(&self) -> Result<bool> {
        if self.slot.is_given_as(self.database.own_name()) {
            return Ok(false);
        }
        let sql = "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots WHERE slot_name = $1::text";
        Ok(!self
            .link
            .rows(sql, &[&self.database.own_name()])
            .await?
            .is_empty())
    }

    /// It returns only if it fails.
    async fn name_what_is_waited_for(&self) -> Result<()> {
        loop {
            tokio::time::sleep(PATIENCE).await;
            let (link, _) = self.database.open_link().await?;
            if let Some(row) = link.rows(OLDEST_WRITER, &[]).await?.first() {
                let session: &str = row.get(0);
                tracing::warn!(
                    "making the slot waits for the transactions that are open to end, such as that of {session}"
                );
            }
            drop(link);
            tokio::time::sleep(12 * PATIENCE).await;
        }
    }

    async fn run(&self, sql: &str) -> Result<()> {
        self.link.client.batch_execute(sql).await.map_err(classify)
    }
}

/// One whose changes are sent neither under its own id nor under that of the partitioned table.
pub(super) fn unpublished_leaf<'a>(
    facts: &'a Facts,
    published: &BTreeSet<u32>,
) -> Option<&'a Member> {
    let root = facts.root();
    let goes_by_root = root.is_partitioned() && published.contains(&root.id);
    facts
        .leaves()
        .find(|leaf| !goes_by_root && !published.contains(&leaf.id))
}
