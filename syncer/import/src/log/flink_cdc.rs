//! Flink CDC's `mysql-cdc`, `postgres-cdc` and `oracle-cdc`. They pass any setting on to Debezium,
//! where many change the rows, so one that is not known here is refused.

use std::fmt::Write;

use redoflow_core::{Result, bail, error};
use redoflow_crds::{Operation, Postgres, Start, StartFrom};

use super::patterns::{self, Regex};
use super::{
    Followed, Server, Tables, any_position, skipped_operations, slot_note, start_from, zone_note,
};
use crate::endpoint::{Place, address};
use crate::options::Options;

/// The beginnings of options that tune Flink or Debezium, or choose how a value travels inside them.
const WITHOUT_EFFECT: &str = "server-id connect. connection.pool. heartbeat.interval chunk-key. chunk-meta. split-key. \
    scan.incremental. scan.snapshot.fetch.size scan.newly-added-table. scan.lsn-commit. scan.parse.online. \
    scan.include-partitioned-tables. scan.startup. changelog-mode table-id.include-database use.legacy.json.format \
    debezium.bigint.unsigned. debezium.connect. debezium.database.connection.adapter debezium.database.history. \
    debezium.database.server. debezium.database.tablename.case. debezium.decimal.handling. \
    debezium.event.deserialization.failure. debezium.event.processing.failure. debezium.heartbeat.interval \
    debezium.include.schema.changes debezium.inconsistent.schema. debezium.lob.enabled debezium.log.mining.archive. \
    debezium.log.mining.batch. debezium.log.mining.buffer. debezium.log.mining.continuous. debezium.log.mining.sleep. \
    debezium.log.mining.strategy debezium.log.mining.transaction.retention. debezium.log.mining.view. debezium.max. \
    debezium.min.row.count. debezium.poll.interval. debezium.schema.history. debezium.slot.drop \
    debezium.slot.max.retries debezium.slot.retry. debezium.snapshot.fetch.size debezium.snapshot.lock";

pub(super) fn read(
    server: Server,
    options: &mut Options,
    login: &Place,
    notes: &mut Vec<String>,
) -> Result<Followed> {
    let database = options.required("database-name")?;
    let (key, schema) = match server {
        Server::MySql => ("database-name", database.clone()),
        _ => ("schema-name", options.required("schema-name")?),
    };
    let name = options.required("table-name")?;
    let tables = patterns::of_parts(
        &Regex::new(options.path(key), &schema),
        &Regex::new(options.path("table-name"), &name),
    )?;
    let url = match server {
        Server::MySql => mysql_url(options, &tables)?,
        Server::Postgres => postgres_url(options, &database)?,
        Server::Oracle => oracle_url(options, &database, notes)?,
    };
    let mut place = login.at(&[url], notes)?;
    if server == Server::Postgres {
        place.endpoint.postgres = replication(options, notes)?;
    }
    let zone = options.any_text(&["server-time-zone", "debezium.database.serverTimezone"])?;
    let instant = match server {
        Server::MySql => "MySQL TIMESTAMP",
        Server::Postgres => "timestamptz",
        Server::Oracle => "TIMESTAMP WITH TIME ZONE",
    };
    notes.push(zone_note(instant, zone.as_deref()));
    let append_only = "scan.read-changelog-as-append-only.enabled";
    if options.flag(append_only)? {
        bail!(
            InvalidSpec,
            "{}: remove it, and for a row for each change set writeMode: History in the manifest",
            options.path(append_only)
        );
    }
    let followed = Followed {
        place,
        tables,
        operations: operations(options)?,
        start: start(server, options)?,
    };
    let is_known = |key: &String| {
        WITHOUT_EFFECT
            .split(' ')
            .any(|known| key.starts_with(known))
    };
    if let Some(key) = options.keys().iter().find(|key| !is_known(key)) {
        bail!(
            InvalidSpec,
            "{} is not supported, and may change what the job does; remove it, and see whether the manifest \
             needs `columns`, `filter` or `tls` in its place",
            options.path(key)
        );
    }
    Ok(followed)
}

fn host(options: &mut Options, usual_port: u16) -> Result<String> {
    Ok(address(
        &options.required("hostname")?,
        options.number("port")?.unwrap_or(usual_port),
    ))
}

fn mysql_url(options: &mut Options, tables: &[Tables]) -> Result<String> {
    let database = tables[0].schema.as_deref().filter(|first| {
        !redoflow_core::names::is_pattern(first)
            && tables.iter().all(|it| it.schema == tables[0].schema)
    });
    let mut parameters = Vec::new();
    if let Some(mode) = options.text("debezium.database.ssl.mode")? {
        parameters.push(format!("sslMode={}", encoded(&mode)));
    }
    for key in options.keys() {
        if let Some(name) = key.strip_prefix("jdbc.properties.")
            && let Some(value) = options.text(&key)?
        {
            // `Place::at` leaves out those that hold a password.
            let name: String =
                name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "_");
            parameters.push(format!("{name}={}", encoded(&value)));
        }
    }
    Ok(format!(
        "jdbc:mysql://{}/{}?{}",
        host(options, 3306)?,
        encoded(database.unwrap_or_default()),
        parameters.join("&")
    ))
}

fn postgres_url(options: &mut Options, database: &str) -> Result<String> {
    let mode = options.text("debezium.database.sslmode")?;
    Ok(format!(
        "jdbc:postgresql://{}/{}{}",
        host(options, 5432)?,
        encoded(database),
        mode.map_or(String::new(), |mode| format!("?sslmode={}", encoded(&mode)))
    ))
}

/// Flink connects to the root container and is told the pluggable database, where we connect to that.
fn oracle_url(options: &mut Options, sid: &str, notes: &mut Vec<String>) -> Result<String> {
    let url = options.any_text(&["debezium.database.url", "url"])?;
    let pluggable = options.text("debezium.database.pdb.name")?;
    Ok(match (url, pluggable) {
        (None, None) => format!("jdbc:oracle:thin:@{}:{sid}", host(options, 1521)?),
        (None, Some(pluggable)) => {
            notes.push(format!(
                "source.url takes {pluggable} for the service of that pluggable database"
            ));
            format!("jdbc:oracle:thin:@//{}/{pluggable}", host(options, 1521)?)
        }
        (Some(url), None) => {
            _ = (options.take("hostname"), options.take("port"));
            url
        }
        (Some(_), Some(pluggable)) => bail!(
            InvalidSpec,
            "{}: remove it, and name the service of {pluggable} in the url",
            options.path("debezium.database.pdb.name")
        ),
    })
}

/// Variables stay as they are, for the Secret.
pub(super) fn encoded(text: &str) -> String {
    text.chars().fold(String::new(), |mut done, letter| {
        if "%&?#+@ ".contains(letter) {
            _ = write!(done, "%{:02X}", u32::from(letter));
        } else {
            done.push(letter);
        }
        done
    })
}

/// A publication can be shared, and may hold back rows, so it is kept unless Debezium rewrites it.
fn replication(options: &mut Options, notes: &mut Vec<String>) -> Result<Option<Postgres>> {
    let slot = options.any_text(&["debezium.slot.name", "slot.name"])?;
    notes.push(slot_note(slot.as_deref().unwrap_or("flink")));
    let plugin = options.any_text(&["debezium.plugin.name", "decoding.plugin.name"])?;
    let named = options.text("debezium.publication.name")?;
    let mode = options.text("debezium.publication.autocreate.mode")?;
    let publication = match (
        plugin.as_deref(),
        mode.map(|it| it.to_lowercase()).as_deref(),
    ) {
        (Some("pgoutput"), Some("disabled")) => named.or(Some("dbz_publication".into())),
        (Some("pgoutput"), None | Some("all_tables")) => named,
        _ => {
            notes.extend(named.map(|name| {
                format!("not carried over: the publication {name}; redoflow makes its own")
            }));
            None
        }
    };
    Ok(publication.map(|name| {
        notes.push(format!(
            "the stream reads the publication {name}, so keep that when the old job is gone"
        ));
        Postgres {
            publication: Some(name),
            ..Postgres::default()
        }
    }))
}

/// A Flink table has no change that stands for TRUNCATE.
fn operations(options: &mut Options) -> Result<Vec<Operation>> {
    let skipped = skipped_operations(options, "debezium.skipped.operations")?.unwrap_or_default();
    let mut operations = vec![Operation::Insert, Operation::Update, Operation::Delete];
    operations.retain(|operation| !skipped.contains(operation));
    Ok(operations)
}

fn start(server: Server, options: &mut Options) -> Result<Start> {
    let path = options.path("scan.startup.mode");
    let mode = options
        .text("scan.startup.mode")?
        .map_or("initial".into(), |mode| mode.to_lowercase());
    let refusal = |what: &str| {
        let other_way = match server {
            Server::MySql => ", or specific-offset with the gtid-set that is already applied",
            Server::Postgres => "",
            Server::Oracle => ", or specific-offset with an scn",
        };
        error!(
            InvalidSpec,
            "{path}: a stream cannot start {what}; use initial, which copies the tables first{other_way}"
        )
    };
    let start = match (mode.as_str(), server) {
        ("initial", _) => start_from(StartFrom::Snapshot),
        ("latest-offset", _) => start_from(StartFrom::Now),
        ("specific-offset", Server::MySql) => {
            let skips = [
                "scan.startup.specific-offset.skip-events",
                "scan.startup.specific-offset.skip-rows",
            ];
            if any_position(options, &skips)?.is_some() {
                return Err(refusal(
                    "inside a transaction, as with skip-events or skip-rows",
                ));
            }
            let set = options.text("scan.startup.specific-offset.gtid-set")?;
            let set = set.ok_or_else(|| refusal("at a binlog file and offset"))?;
            Start {
                // The server prints a line break after each comma.
                gtid: Some(set.split_whitespace().collect()),
                ..start_from(StartFrom::Gtid)
            }
        }
        ("specific-offset", Server::Oracle) => {
            let scn = options.required("scan.startup.specific-offset.scn")?;
            if let Some(key) = options
                .keys()
                .iter()
                .find(|key| key.starts_with("scan.startup.specific-offset."))
            {
                return Err(refusal(&format!("by {key}")));
            }
            Start {
                scn: Some(scn),
                ..start_from(StartFrom::Scn)
            }
        }
        ("snapshot", _) => bail!(
            InvalidSpec,
            "{path}: `snapshot` copies once and follows nothing; use initial for a stream, or the jdbc connector \
             for a SyncJob"
        ),
        ("earliest-offset", _) => return Err(refusal("at the oldest log")),
        ("timestamp", Server::MySql | Server::Postgres) => return Err(refusal("at a time")),
        ("committed-offset", _) => return Err(refusal("where the old job's slot stands")),
        _ => return Err(refusal(&format!("by `{mode}`"))),
    };
    // Which of the two wins depends on Flink CDC's version and its kind of snapshot.
    let key = "debezium.snapshot.mode";
    match (
        options.text(key)?.map(|it| it.to_lowercase()).as_deref(),
        mode.as_str(),
        server,
    ) {
        (None, ..)
        | (Some("initial"), "initial", _)
        | (Some("schema_only"), "latest-offset", _)
        | (Some("never"), "latest-offset", Server::Postgres) => Ok(start),
        _ => bail!(
            InvalidSpec,
            "{} and scan.startup.mode disagree; remove the first, and set the second to initial or latest-offset",
            options.path(key)
        ),
    }
}
