//! The settings and rights without which the log lacks changes, or cannot be read.

use std::sync::Once;

use redoflow_core::db::{Table, TableKind};
use redoflow_core::log::Obstacles;
use redoflow_core::{Error, Reason, Result, error};

use super::cascades::cascades;
use super::generated;
use super::server::Server;
use super::status::Status;
use super::wire::Dump;
use crate::{Flavor, catalog, foreign_keys, qualified};

/// Each with the value that it needs, where the server has it.
const SETTINGS: [(&str, &str); 4] = [
    ("binlog_format", "ROW"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_value_options", ""),
];

pub async fn obstacles(
    server: &Server,
    status: &mut Status,
    tables: &[Table],
) -> Result<Obstacles> {
    let mut of_database = of_settings(status).await?;
    let [_, _, only, except] = match status.log_status().await {
        Err(error) if error.reason == Reason::PermissionDenied => {
            of_database.push(lacks_right("REPLICATION CLIENT"));
            Default::default()
        }
        filters => {
            of_database.extend(of_replica(status).await?);
            filters?
        }
    };
    match Dump::rehearse(server).await {
        Err(error) if error.reason == Reason::PermissionDenied => {
            of_database.push(lacks_right("REPLICATION SLAVE"))
        }
        outcome => outcome?,
    }
    // A key of a table that this login cannot see may pass a delete on to one that it can.
    if tables.iter().flat_map(|it| &it.foreign_keys).any(cascades)
        && !foreign_keys::read(&mut status.session).await?.is_complete
    {
        of_database.push(lacks_right("PROCESS"));
    }
    let mut obstacles = Obstacles {
        of_database,
        ..Obstacles::default()
    };
    for table in tables {
        let mut errors = of_table(status, table).await?;
        errors.extend(of_filters(table, &only, &except));
        obstacles.by_table.insert(table.name.clone(), errors);
        let unsteady = generated::refusals(status, table).await?;
        obstacles.by_column.insert(table.name.clone(), unsteady);
    }
    Ok(obstacles)
}

fn lacks_right(right: &str) -> Error {
    error!(
        PermissionDenied,
        "this login lacks {right} on *.*; `redoflow check --grants` prints the grants"
    )
}

async fn of_settings(status: &mut Status) -> Result<Vec<Error>> {
    static WARNING: Once = Once::new();
    let names = SETTINGS.map(|(name, _)| name).join(" ") + " log_bin gtid_mode sync_binlog";
    let variables = status.variables(&names).await?;
    let mut errors = Vec::new();
    if variables.get("log_bin") != "ON" {
        errors.push(error!(
            ArchiveLogOff,
            "the server writes no binlog; start it with log_bin and a server_id"
        ));
    } else if variables.get("sync_binlog") != "1" {
        WARNING.call_once(|| {
            tracing::warn!(
                "the source's sync_binlog is not 1, so a crash of its machine can take changes \
                 out of its log; set it to 1, or run `redoflow verify` after such a crash"
            )
        });
    }
    let is_mysql = status.flavor() == Flavor::MySql;
    for (name, needed) in SETTINGS
        .into_iter()
        .filter(|it| variables.get(it.0) != it.1)
    {
        let scope = if is_mysql { "PERSIST" } else { "GLOBAL" };
        let statement = format!("SET {scope} {name} = '{needed}'");
        let fix = match is_mysql {
            true => format!("run `{statement}`"),
            false => format!("run `{statement}`, put that in its option file"),
        };
        errors.push(
            error!(
                SupplementalLoggingOff,
                "the server's {name} is {:?}; {fix}, and let the application connect anew",
                variables.get(name)
            )
            .mended_by([statement]),
        );
    }
    if is_mysql && variables.get("gtid_mode") != "ON" {
        errors.push(error!(
            ArchiveLogOff,
            "the server's gtid_mode is {}; with `SET PERSIST`, set enforce_gtid_consistency to \
             ON, and then gtid_mode to OFF_PERMISSIVE, ON_PERMISSIVE and ON in turn",
            variables.get("gtid_mode")
        ));
    }
    Ok(errors)
}

/// For a replica that leaves what it replicates out of its own log.
pub async fn of_replica(status: &mut Status) -> Result<Option<Error>> {
    let (setting, sources) = match status.flavor() {
        Flavor::MySql => ("log_replica_updates", "SHOW REPLICA STATUS"),
        Flavor::MariaDb => (
            "log_slave_updates",
            "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0",
        ),
    };
    if status.global(setting).await? == "1" {
        return Ok(None);
    }
    let mut is_replica = !status.session.client.rows(sources).await?.is_empty();
    if status.flavor() == Flavor::MariaDb {
        let replicated = status.set("gtid_slave_pos").await?;
        is_replica |= !status.set("gtid_binlog_pos").await?.has_all(&replicated);
    }
    Ok(is_replica.then(|| {
        error!(
            ArchiveLogOff,
            "the server is a replica, and does not log what it replicates; start it with \
             {setting}, or read from its primary"
        )
    }))
}

fn of_filters(table: &Table, only: &str, except: &str) -> Option<Error> {
    let lists = |schemas: &str| schemas.split(',').any(|it| it == table.name.schema);
    let fix = match only {
        "" if lists(except) => "take its database out of binlog_ignore_db",
        _ if !only.is_empty() && !lists(only) => "add its database to binlog_do_db",
        _ => return None,
    };
    let name = &table.name;
    Some(error!(
        TableUnlogged,
        "the server does not log {name}; {fix}"
    ))
}

async fn of_table(status: &mut Status, table: &Table) -> Result<Vec<Error>> {
    let name = &table.name;
    if table.kind == TableKind::View {
        let fix = "stream the tables behind it, or copy it with a SyncJob";
        return Ok(vec![error!(Unsupported, "{name} is a view; {fix}")]);
    }
    let sql = format!(
        "SELECT table_type, engine FROM information_schema.tables WHERE {}",
        catalog::is_table(name)
    );
    let Some([kind, engine]) = status.session.client.texts(&sql).await?.pop() else {
        return Ok(Vec::new());
    };
    let alter = format!("ALTER TABLE {}", qualified(name));
    let mut errors = Vec::new();
    if kind == "SYSTEM VERSIONED" {
        errors.push(error!(
            Unsupported,
            "{name} is system-versioned, so the log mixes its rows with their history; copy it \
             with a SyncJob"
        ));
    }
    if !matches!(engine.as_str(), "InnoDB" | "ROCKSDB") {
        errors.push(error!(
            Unsupported,
            "{name} uses the {engine} engine, which has no snapshot for a copy to meet the log; \
             run `{alter} ENGINE = InnoDB`"
        ));
    }
    let is_old = |declared: &str| declared.ends_with("/* mariadb-5.3 */");
    if let Some(column) = table.columns.iter().find(|it| is_old(&it.declared)) {
        errors.push(error!(
            TypeUnsupported,
            "{name} stores {} in the format of MariaDB 5.3, whose length the log does not give; \
             run `{alter} FORCE` while mysql56_temporal_format is on",
            column.name
        ));
    }
    Ok(errors)
}
