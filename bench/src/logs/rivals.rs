//! The other ways to follow a log. Each copies `orders` at once, and catches up when it is asked.

use std::process::Command;
use std::time::Duration;

use redoflow_e2e::{Db, Kind, debezium, eventually, temp_dir};

use super::Follower;
use crate::measure::{rows, time, wall_only};
use crate::orders::{CREATE, database};
use crate::peers;

const DEBEZIUM: &str = "
    name=bench
    topic.prefix=bench
    offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
    offset.flush.interval.ms=0
    schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
    include.schema.changes=false
    tombstones.on.delete=false
    decimal.handling.mode=string
    snapshot.locking.mode=none
    max.batch.size=8192
    max.queue.size=32768
    poll.interval.ms=10
    plugin.name=pgoutput
    publication.autocreate.mode=filtered
    database.server.id=4711";

pub fn apitap(source: &Db) -> Follower<'_> {
    let target = database(Kind::Postgres);
    let catch_up = |target: &Db| {
        let mut command = peers::apitap(source, target, "mode='log_based'");
        time(command.env("APITAP_PG_BINARY", "1"))
    };
    catch_up(&target);
    Follower {
        name: "apitap",
        target,
        catch_up: Box::new(catch_up),
    }
}

/// Its commits are asynchronous, as they are by default.
pub fn subscription(source: &Db) -> Follower<'_> {
    let target = database(Kind::Postgres);
    source.execute("CREATE PUBLICATION built_in FOR TABLE orders");
    target.execute(CREATE);
    target.admin(&format!(
        "CREATE SUBSCRIPTION built_in CONNECTION '{}' PUBLICATION built_in WITH (binary = true)",
        source.url_with_login()
    ));
    eventually("the subscription has its copy", || {
        target.count("pg_subscription_rel WHERE srsubstate IN ('s', 'r')") == 1
    });
    target.admin("ALTER SUBSCRIPTION built_in DISABLE");
    let catch_up = |target: &Db| {
        let last = source.value("SELECT max(id) FROM orders");
        let mut session = target.session();
        wall_only(|| {
            target.admin("ALTER SUBSCRIPTION built_in ENABLE");
            while session
                .rows(&format!("SELECT 1 FROM orders WHERE id = {last}"))
                .is_empty()
            {
                std::thread::sleep(Duration::from_millis(20));
            }
        })
    };
    Follower {
        name: "a binary subscription",
        target,
        catch_up: Box::new(catch_up),
    }
}

pub fn debezium(source: &Db) -> Follower<'_> {
    let target = database(Kind::Postgres);
    target.execute(CREATE);
    let folder = temp_dir();
    let files = folder.path().display();
    let connector = match source.kind {
        Kind::Postgres => "postgresql.PostgresConnector",
        _ => "mysql.MySqlConnector",
    };
    let server = source.server();
    let Db { name, password, .. } = source;
    let properties = format!(
        "{DEBEZIUM}
         connector.class=io.debezium.connector.{connector}
         database.hostname={}
         database.port={}
         database.dbname={name}
         database.user={name}
         database.password={password}
         table.include.list={}.orders
         offset.storage.file.filename={files}/offsets
         schema.history.internal.file.filename={files}/history",
        server.host,
        server.port,
        source.schema()
    );
    std::fs::write(folder.path().join("properties"), properties).unwrap();
    let mut javac = Command::new("javac");
    javac
        .args(["-proc:none", "-cp", &debezium::jars(), "-d"])
        .arg(folder.path());
    time(javac.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/ApplyWithDebezium.java"
    )));

    let apply = move |target: &Db, events: u64| {
        let class_path = format!("{}:{}", folder.path().display(), debezium::jars());
        let url = target.url().replace("postgres:", "jdbc:postgresql:");
        let mut java = Command::new("java");
        java.args([
            "-Xmx512m",
            "-XX:+UseParallelGC",
            "-Duser.timezone=UTC",
            "-cp",
            &class_path,
            "ApplyWithDebezium",
        ])
        .arg(folder.path().join("properties"))
        .arg(format!(
            "{url}?user={}&password={}",
            target.name, target.password
        ))
        .arg(events.to_string());
        time(&java)
    };
    apply(&target, source.count("orders"));
    Follower {
        name: "Debezium's engine",
        target,
        catch_up: Box::new(move |target| apply(target, rows())),
    }
}
