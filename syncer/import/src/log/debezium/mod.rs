//! A Debezium connector, as Kafka Connect's REST API takes and gives it. Many of its settings change
//! the messages, so one that is not known here is refused.

mod offset;

use redoflow_core::{Result, bail, names};
use redoflow_crds::{
    Common, Decimals, EventFormat, Kafka, Operation, Start, StartFrom, StreamTable, TableCommon,
};
use serde_json::Value;

use super::flink_cdc::encoded;
use super::patterns::{self, Regex};
use super::{Server, Tables, skipped_operations, slot_note, start_from};
use crate::endpoint::{Place, address};
use crate::options::Options;
use crate::{Draft, Work};

/// The beginnings of settings that tune Debezium or Kafka Connect, or concern its other topics.
const WITHOUT_EFFECT: &str = "name tasks.max errors. max. poll. retriable. connect. heartbeat. signal. notification. \
    incremental.snapshot. schema.history. database.history. include.schema. database.server.id \
    database.allowPublicKeyRetrieval database.connection.adapter database.tcpKeepAlive topic.creation. \
    producer.override. offset. exactly.once. transaction.boundary snapshot.lock snapshot.fetch.size \
    snapshot.max.threads snapshot.delay. min.row.count. event.processing.failure. event.deserialization.failure. \
    inconsistent.schema. plugin.name publication. slot. status.update. lob.enabled log.mining.archive. \
    log.mining.batch. log.mining.buffer. log.mining.sleep. log.mining.strategy log.mining.transaction. \
    include.unknown.datatypes extended.headers.";

/// Settings that are honoured only with these values, which are their defaults.
const FIXED: [(&str, &[&str]); 9] = [
    (
        "time.precision.mode",
        &["adaptive", "adaptive_time_microseconds"],
    ),
    ("binary.handling.mode", &["bytes"]),
    ("interval.handling.mode", &["numeric"]),
    ("bigint.unsigned.handling.mode", &["long"]),
    ("provide.transaction.metadata", &["false"]),
    ("schema.name.adjustment.mode", &["none"]),
    ("field.name.adjustment.mode", &["none"]),
    ("include.query", &["false"]),
    ("topic.delimiter", &["."]),
];

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";
const PLACEHOLDER: &str = "kafka:9092";

/// The settings, if `document` is a connector, with or without the object around its `config`.
pub(crate) fn settings(document: &Value) -> Option<Options> {
    [("config", &document["config"]), ("", document)]
        .into_iter()
        .find(|(_, config)| config.get("connector.class").is_some())
        .map(|(path, config)| Options::new(path, config.clone()))
}

/// `offsets` are those that the connector has saved.
pub(crate) fn read(
    mut options: Options,
    offsets: Option<&Value>,
    notes: &mut Vec<String>,
) -> Result<Draft> {
    let server = server(&mut options)?;
    let (sources, exclude) = tables(server, &mut options)?;
    let mut source = source(server, &mut options, notes)?;
    let kafka = messages(&mut options, notes)?;
    let usual_start = usual_start(&mut options)?;
    let start = match offsets {
        Some(offsets) => offset::start(server, offsets, kafka.topic_prefix(), notes)?,
        None => usual_start,
    };
    if server == Server::Postgres {
        match offsets {
            Some(_) => source.endpoint.postgres = Some(offset::slot(&mut options, notes)?),
            None => notes.push(slot_note(&offset::slot_name(&mut options)?)),
        }
        notes.push(
            "each table needs REPLICA IDENTITY FULL; set it while the connector still runs".into(),
        );
    }
    if offsets.is_none() {
        notes.push(
            "the stream does not begin where the connector stopped; for that, give --offsets"
                .into(),
        );
    }
    let operations = operations(&mut options)?;
    let target = target(kafka, &mut options, notes)?;
    refuse_the_rest(&mut options)?;
    options.finish(notes);

    let entry = |source: String| StreamTable {
        operations: Some(operations.clone()),
        common: TableCommon {
            source: Some(source),
            exclude: exclude.clone(),
            ..TableCommon::default()
        },
        write_mode: None,
    };
    Ok(Draft {
        source,
        target,
        common: Common::default(),
        work: Work::Follow(sources.into_iter().map(entry).collect(), start),
    })
}

fn server(options: &mut Options) -> Result<Server> {
    let class = options.required("connector.class")?;
    match class.strip_prefix("io.debezium.connector.") {
        Some("postgresql.PostgresConnector") => Ok(Server::Postgres),
        Some("mysql.MySqlConnector" | "mariadb.MariaDbConnector") => Ok(Server::MySql),
        Some("oracle.OracleConnector") => Ok(Server::Oracle),
        _ => bail!(
            InvalidSpec,
            "{class} is not supported; redoflow takes Debezium's connectors for Oracle, PostgreSQL, MySQL and MariaDB"
        ),
    }
}

/// The `source` of each entry, and their `exclude`.
fn tables(server: Server, options: &mut Options) -> Result<(Vec<String>, Vec<String>)> {
    let schemas_key = match server {
        Server::MySql => "database.include.list",
        _ => "schema.include.list",
    };
    let any_name = Regex::new(String::new(), ".*");
    let in_schemas = listed(options, schemas_key, |schema| {
        patterns::of_parts(schema, &any_name)
    })?;
    let named = listed(options, "table.include.list", |table| table.tables())?;
    let is_in_schemas = |tables: &&Tables| {
        let schema = tables.schema.as_deref().unwrap_or_default();
        let mut schemas = in_schemas.iter().flat_map(|it| &it.schema);
        in_schemas.is_empty() || schemas.any(|it| names::same_but_for_case(it, schema))
    };
    if let Some(stray) = named.iter().find(|tables| !is_in_schemas(tables)) {
        bail!(
            InvalidSpec,
            "{} may leave out {stray}; remove it, and list the tables alone",
            options.path(schemas_key)
        );
    }
    let sources = match (&named[..], &in_schemas[..]) {
        ([], []) => vec!["*.*".to_owned()],
        ([], all) | (all, _) => patterns::entries(all),
    };
    let excluded = listed(options, "table.exclude.list", |table| table.tables())?;
    Ok((sources, excluded.iter().map(Tables::to_string).collect()))
}

/// For a list of regular expressions.
fn listed(
    options: &mut Options,
    key: &str,
    parse: impl Fn(&Regex<'_>) -> Result<Vec<Tables>>,
) -> Result<Vec<Tables>> {
    let list = options.text(key)?.unwrap_or_default();
    let mut all = Vec::new();
    for item in list.split(',').map(str::trim).filter(|it| !it.is_empty()) {
        all.extend(parse(&Regex::new(options.path(key), item))?);
    }
    Ok(all)
}

fn source(server: Server, options: &mut Options, notes: &mut Vec<String>) -> Result<Place> {
    options.take("database.password");
    let login = Place::of_user(options.text("database.user")?);
    let given_url = options.text("database.url")?;
    let database = options.any_text(&["database.pdb.name", "database.dbname"])?;
    let database = encoded(&database.unwrap_or_default());
    let mode = options.any_text(&["database.sslmode", "database.ssl.mode"])?;
    let (scheme, usual_port, parameter) = match server {
        Server::Postgres => ("postgresql:", 5432, "sslmode"),
        Server::MySql => ("mysql:", 3306, "sslMode"),
        Server::Oracle => ("oracle:thin:@", 1521, "sslMode"),
    };
    let port = options.number("database.port")?.unwrap_or(usual_port);
    let url = match (given_url, options.text("database.hostname")?) {
        (Some(url), _) => url,
        (None, Some(host)) => {
            let query = mode.map_or(String::new(), |it| format!("?{parameter}={}", encoded(&it)));
            format!("jdbc:{scheme}//{}/{database}{query}", address(&host, port))
        }
        (None, None) => bail!(
            InvalidSpec,
            "{} is missing",
            options.path("database.hostname")
        ),
    };
    if server == Server::Oracle {
        notes.push("source.url must name the service of the database that has the tables".into());
    }
    login.at(&[url], notes)
}

fn messages(options: &mut Options, notes: &mut Vec<String>) -> Result<Kafka> {
    let Some(prefix) = options.any_text(&["topic.prefix", "database.server.name"])? else {
        bail!(InvalidSpec, "{} is missing", options.path("topic.prefix"));
    };
    let key = "decimal.handling.mode";
    let decimals = match options.text(key)?.map(|it| it.to_lowercase()).as_deref() {
        None | Some("precise") => None,
        Some("string") => Some(Decimals::String),
        Some("double") => Some(Decimals::Double),
        Some(_) => bail!(
            InvalidSpec,
            "{} must be precise, string or double",
            options.path(key)
        ),
    };
    let tombstones = options.text("tombstones.on.delete")?;
    Ok(Kafka {
        topic_prefix: Some(prefix),
        format: Some(format(options, notes)?),
        decimals,
        tombstones: tombstones.map(|it| it.eq_ignore_ascii_case("true")),
        ..Kafka::default()
    })
}

fn format(options: &mut Options, notes: &mut Vec<String>) -> Result<EventFormat> {
    let mut formats = Vec::new();
    for key in ["key.converter", "value.converter"] {
        let has_schema = options.text(&format!("{key}.schemas.enable"))?;
        match options.text(key)?.as_deref() {
            Some(JSON_CONVERTER) => {}
            Some(other) => bail!(
                InvalidSpec,
                "{}: {other} is not supported; redoflow writes JSON",
                options.path(key)
            ),
            None => notes.push(
                "the worker chooses a converter, so see that target.kafka.format is what the topics hold".into(),
            ),
        }
        formats.push(match has_schema {
            Some(flag) if flag.eq_ignore_ascii_case("false") => EventFormat::Debezium,
            _ => EventFormat::DebeziumWithSchema,
        });
    }
    if formats[0] != formats[1] {
        bail!(
            InvalidSpec,
            "keys and values must both have a schema, or neither; set both converters' schemas.enable alike"
        );
    }
    if formats[0] == EventFormat::DebeziumWithSchema {
        notes.push(
            "redoflow's schemas name no defaults, so a key whose column has one, as a serial has, gets other bytes \
             and another partition; for such a table let the consumers catch up first, and do not rely on compaction"
                .into(),
        );
    }
    Ok(formats[0])
}

fn usual_start(options: &mut Options) -> Result<Start> {
    let key = "snapshot.mode";
    match options.text(key)?.map(|it| it.to_lowercase()).as_deref() {
        None | Some("initial" | "when_needed") => Ok(start_from(StartFrom::Snapshot)),
        Some("no_data" | "schema_only" | "never") => Ok(start_from(StartFrom::Now)),
        Some(other) => bail!(
            InvalidSpec,
            "{}: `{other}` is not supported; use initial or no_data",
            options.path(key)
        ),
    }
}

fn operations(options: &mut Options) -> Result<Vec<Operation>> {
    use Operation::*;
    let skipped = skipped_operations(options, "skipped.operations")?.unwrap_or(vec![Truncate]);
    let all = [Insert, Update, Delete, Truncate].into_iter();
    Ok(all.filter(|it| !skipped.contains(it)).collect())
}

/// The worker knows the brokers, and the connector need not.
fn target(kafka: Kafka, options: &mut Options, notes: &mut Vec<String>) -> Result<Place> {
    let servers = options.any_text(&[
        "producer.override.bootstrap.servers",
        "schema.history.internal.kafka.bootstrap.servers",
        "database.history.kafka.bootstrap.servers",
    ])?;
    let servers = servers.as_deref().unwrap_or(PLACEHOLDER).split(',');
    let servers = Vec::from_iter(servers.filter_map(|it| it.trim().rsplit("://").next()));
    notes.push("see that target.url names the worker's brokers, and add `tls` and `secretRef` if they need them".into());
    let mut place = Place::default();
    place.endpoint.url = Some(format!("kafka://{}", servers.join(",")));
    place.endpoint.kafka = Some(kafka);
    Ok(place)
}

fn refuse_the_rest(options: &mut Options) -> Result<()> {
    for (key, values) in FIXED {
        if options
            .text(key)?
            .is_some_and(|it| !values.contains(&it.to_lowercase().as_str()))
        {
            bail!(
                InvalidSpec,
                "{}: redoflow makes only the messages of `{}`",
                options.path(key),
                values[0]
            );
        }
    }
    let is_known = |key: &String| {
        WITHOUT_EFFECT
            .split(' ')
            .any(|known| key.starts_with(known))
    };
    for key in options.keys().iter().filter(|key| !is_known(key)) {
        if options.take(key).is_some() {
            bail!(
                InvalidSpec,
                "{} is not supported, and may change the messages; remove it, and see whether the manifest needs \
                 `excludeColumns`, `overrideColumns`, `primaryKey`, `filter`, `target` or `tls` in its place",
                options.path(key)
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
