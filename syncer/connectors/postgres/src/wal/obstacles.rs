//! What would keep changes from being read, or make the application's writes fail.

use std::collections::BTreeSet;

use redoflow_core::db::Table;
use redoflow_core::log::{LogDialect, Obstacles, OldKeys, Slot, as_advice};
use redoflow_core::{Error, Reason, Result, bail, error};

use super::facts::{Facts, Member};
use super::slot::{FIRST_VERSION_WITH_GENERATED_COLUMNS, unpublished_leaf};
use super::{Wal, WalDialect, id_of};
use crate::dialect::{qualified, quoted};
use crate::link::Link;

const SERVER: &str = "
    SELECT current_setting('wal_level') = 'logical' AS is_logical,
           current_setting('max_replication_slots')::int > (SELECT count(*) FROM pg_replication_slots) AS has_free_slot,
           has_database_privilege(current_database(), 'CREATE') AS may_create,
           quote_ident(current_database()) AS database, quote_ident(current_user) AS login";

const SLOT: &str = "SELECT coalesce(plugin = 'pgoutput' AND database = current_database() AND NOT temporary, false)
                    FROM pg_replication_slots WHERE slot_name = $1::text";

/// Row filters and column lists came with version 15.
const PUBLICATION: &str = "
    SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate AS has_all_changes,
           ARRAY (SELECT prrelid FROM pg_publication_rel r WHERE prpubid = p.oid
                  AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL) AS narrowed
    FROM pg_publication p WHERE pubname = $1::text";

pub async fn find(wal: &Wal, tables: &[Table]) -> Result<Obstacles> {
    let server = wal.link.rows(SERVER, &[]).await?.remove(0);
    let login: &str = server.get("login");
    let mut obstacles = Obstacles::default();
    let errors = &mut obstacles.of_database;
    if !server.get::<_, bool>("is_logical") {
        errors.push(error!(
            ArchiveLogOff,
            "wal_level is not logical; run `ALTER SYSTEM SET wal_level = logical` and restart the server \
             (on RDS set rds.logical_replication, on Cloud SQL cloudsql.logical_decoding)"
        ).mended_by(["ALTER SYSTEM SET wal_level = logical".into()]));
    }
    errors.extend(lasting(require_asynchronous(&wal.link).await)?);
    errors.extend(
        lasting(wal.timelines().await.map(drop))?.map(|refusal| explain_login(refusal, login)),
    );
    if wal.slot.is_own
        && !server.get::<_, bool>("has_free_slot")
        && wal.retention().await?.is_none()
    {
        errors.push(error!(
            LimitExceeded,
            "every replication slot is taken; drop one, or raise max_replication_slots"
        ));
    }
    if !wal.slot.is_own {
        errors.extend(lasting(require_given_slot(wal).await)?);
    }

    let name = quoted(&wal.publication.name);
    let publication = wal
        .link
        .rows(PUBLICATION, &[&wal.publication.name])
        .await?
        .pop();
    match &publication {
        None if !wal.publication.is_own => {
            errors.push(error!(InvalidSpec, "there is no publication {name}; correct source.postgres.publication"));
        }
        None if !server.get::<_, bool>("may_create") => errors.push(error!(
            PermissionDenied,
            "this login cannot make a publication; run `GRANT CREATE ON DATABASE {} TO {login}`, or name one in \
             source.postgres.publication",
            server.get::<_, &str>("database")
        )),
        Some(found) if !found.get::<_, bool>("has_all_changes") => errors.push(error!(
            SupplementalLoggingOff,
            "the publication {name} leaves out some kinds of change; run `ALTER PUBLICATION {name} SET (publish = 'insert, \
             update, delete, truncate')`"
        )),
        _ => {}
    }

    let inspector = Inspector {
        wal,
        login,
        published: wal.published().await?,
        narrowed: publication.map_or(Vec::new(), |found| found.get("narrowed")),
    };
    let all = wal.facts(&Vec::from_iter(tables.iter().map(id_of))).await?;
    for table in tables {
        let Some(facts) = all.get(&id_of(table)) else {
            bail!(DatabaseBusy, "{} has just been dropped", table.name);
        };
        let facts = facts.clone().without(&table.family.left_out);
        let errors = inspector.problems(&facts);
        if let Some(columns) = facts.identity().filter(|_| errors.is_empty()) {
            let fix = log_whole_rows(facts.leaves());
            let large = facts.large_and_left_out();
            let old_keys = OldKeys {
                columns,
                large,
                fix,
            };
            obstacles.old_keys.insert(table.name.clone(), old_keys);
        }
        obstacles.by_table.insert(table.name.clone(), errors);
    }
    obstacles.lacks_generated_values = wal.version < FIRST_VERSION_WITH_GENERATED_COLUMNS;
    Ok(obstacles)
}

/// The application's commits would wait for the stream, which waits for them.
pub async fn require_asynchronous(link: &Link) -> Result<()> {
    let sql = "SELECT names ~ '\\*' OR strpos(lower(names), lower(current_setting('application_name'))) > 0
               FROM current_setting('synchronous_standby_names') names";
    if link.rows(sql, &[]).await?[0].get(0) {
        bail!(
            Unsupported,
            "synchronous_standby_names would take the stream for a synchronous standby, and make commits wait for it; \
             list the standbys there by name"
        );
    }
    Ok(())
}

/// Passes on a failure that says nothing about the server's settings.
fn lasting(outcome: Result<()>) -> Result<Option<Error>> {
    match outcome {
        Err(error) if error.reason.is_transient() => Err(error),
        outcome => Ok(outcome.err()),
    }
}

fn explain_login(refusal: Error, login: &str) -> Error {
    if refusal.reason != Reason::PermissionDenied {
        return refusal.at("the replication connection");
    }
    error!(
        PermissionDenied,
        "this login may not read the log; run `ALTER ROLE {login} REPLICATION` (on RDS `GRANT rds_replication TO {login}`)"
    )
}

async fn require_given_slot(wal: &Wal) -> Result<()> {
    let name = &wal.slot.name;
    let create = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
    let Some(slot) = wal.link.rows(SLOT, &[name]).await?.pop() else {
        bail!(
            InvalidSpec,
            "there is no slot {name}; correct source.postgres.slot, or run `{create}`"
        );
    };
    if !slot.get::<_, bool>(0) {
        bail!(
            InvalidSpec,
            "{name} is no lasting slot of pgoutput in this database; correct source.postgres.slot"
        );
    }
    if wal.retention().await?.is_some_and(|slot| slot.is_lost) {
        bail!(
            RedoMissing,
            "the server has given up the slot {name}; drop it, and run `{create}`"
        );
    }
    Ok(())
}

struct Inspector<'a> {
    wal: &'a Wal,
    login: &'a str,
    published: Option<BTreeSet<u32>>,
    /// The relations with a row filter or a column list.
    narrowed: Vec<u32>,
}

impl Inspector<'_> {
    fn problems(&self, facts: &Facts) -> Vec<Error> {
        let table = &facts.root().name;
        if let Some(other) = facts
            .members
            .iter()
            .find(|it| !it.stores_rows() && !it.is_partitioned())
        {
            let name = &other.name;
            return vec![error!(
                Unsupported,
                "{name} is a view or a foreign table, and has no log; copy it with a SyncJob"
            )];
        }
        let mut errors = Vec::new();
        for leaf in facts.leaves().filter(|leaf| leaf.is_unlogged) {
            let fix = format!("ALTER TABLE {} SET LOGGED", qualified(&leaf.name));
            errors.push(
                error!(TableUnlogged, "{} is unlogged; run `{fix}`", leaf.name).mended_by([fix]),
            );
        }
        let has_heirs = facts.root().stores_rows() && facts.members.len() > 1;
        if let Some(leaf) = facts.leaves().find(|leaf| leaf.has_virtual_identity()) {
            errors.push(error!(
                Unsupported,
                "{} has a virtual column and REPLICA IDENTITY FULL, so publishing it would make its updates and deletes \
                 fail; let a key be its identity, or replace that column with a stored one",
                leaf.name
            ));
        } else if facts.leaves().any(Member::lacks_identity) {
            let fix = log_whole_rows(
                facts
                    .leaves()
                    .filter(|leaf| has_heirs || leaf.lacks_identity()),
            );
            errors.push(error!(
                SupplementalLoggingOff,
                "{table} has no replica identity, so publishing it would make its updates and deletes fail; give it a \
                 primary key that is not deferrable, or run `{}`",
                as_advice(&fix)
            ).mended_by(fix));
        } else if has_heirs && facts.identity().is_some() {
            let fix = log_whole_rows(facts.leaves());
            errors.push(
                error!(
                    SupplementalLoggingOff,
                    "{table} and its children may share keys, so the log needs their whole \
                 rows; run `{}`",
                    as_advice(&fix)
                )
                .mended_by(fix),
            );
        }
        errors.extend(self.publication_problem(facts));
        errors
    }

    fn publication_problem(&self, facts: &Facts) -> Option<Error> {
        let publication = quoted(&self.wal.publication.name);
        if let Some(member) = facts
            .members
            .iter()
            .find(|it| self.narrowed.contains(&it.id))
        {
            return Some(error!(
                SupplementalLoggingOff,
                "the publication {publication} has a row filter or a column list for {}, and so leaves changes out; \
                 publish the whole table, and use `filter` or `columns`",
                member.name
            ));
        }
        if self.wal.publication.is_own {
            let foreign = facts
                .to_be_listed()
                .into_iter()
                .find(|it| !it.is_listed && !it.is_owned)?;
            return Some(error!(
                PermissionDenied,
                "only its owner can publish {}; grant {} the owner's role, or have a DBA make a publication and name it in \
                 source.postgres.publication",
                foreign.name,
                self.login
            ));
        }
        let leaf = unpublished_leaf(facts, self.published.as_ref()?)?;
        let fix = format!(
            "ALTER PUBLICATION {publication} ADD TABLE {}",
            qualified(&facts.root().name)
        );
        Some(
            error!(
                SupplementalLoggingOff,
                "the publication {publication} does not send the changes of {} as that \
             table's; run `{fix}`",
                leaf.name
            )
            .mended_by([fix]),
        )
    }
}

fn log_whole_rows<'a>(leaves: impl Iterator<Item = &'a Member>) -> Vec<String> {
    let partial = leaves.filter(|leaf| leaf.identity.is_some());
    Vec::from_iter(partial.map(|leaf| WalDialect.enable_logging(&leaf.name)))
}
