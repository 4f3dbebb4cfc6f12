//! `check` names what is missing, and nothing that a stream makes troubles the application.

use std::time::{Duration, Instant};

use redoflow_e2e::{Certificates, Db, Kind, Logged, Options, eventually, within};

use super::{TABLE, shared};
use crate::{ALL, Pair, T};

#[test]
fn check_names_each_missing_setting_and_writes_nothing() {
    let pair = Pair::of(Db::new(Kind::Postgres), "postgres");
    pair.source.execute(
        "CREATE TABLE keyless (id int); CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1 AS id;
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL)",
    );
    let spec = "tables: [{source: keyless, primaryKey: [id]}, {source: scratch}, {source: v, primaryKey: [id]}, {source: deferred},
        {source: t, writeMode: History}, {source: t, target: by_code, primaryKey: [code]}]";
    let job = pair.job(&spec.replace('\n', ""));
    job.check()
        .fails("ArchiveLogOff")
        .says("wal_level = logical")
        .says(" REPLICATION`")
        .says("\"keyless\" REPLICA IDENTITY FULL")
        .says("\"deferred\" REPLICA IDENTITY FULL")
        .says("\"scratch\" SET LOGGED")
        .says("public.v is a view")
        .says("a History has the whole old row")
        .says("the target has another key");
    job.run().fails("ArchiveLogOff");
    assert_eq!(pair.source.count("pg_publication"), 0);
}

#[test]
fn the_printed_grants_are_enough_and_no_policy_hides_rows() {
    let pair = shared();
    let user = format!("reader_{}", pair.source.name);
    pair.source
        .execute(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a')"));
    pair.source.admin(&format!(
        "CREATE USER {user} PASSWORD 'secret'; GRANT SELECT ON t TO {user}"
    ));
    let mut job = pair.job(T);
    job.source = job.source.login(&user, "secret");
    job.check()
        .fails("PermissionDenied")
        .says("GRANT CREATE ON DATABASE")
        .says("only its owner");
    let script = job.plain(&["check", "--grants"]).stdout;
    let grants = script
        .lines()
        .filter(|line| line.contains(&user) && !line.starts_with("--"));
    pair.source.admin(&Vec::from_iter(grants).join("\n"));
    pair.source
        .execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    job.run().fails("PermissionDenied");
    pair.source
        .execute("ALTER TABLE t DISABLE ROW LEVEL SECURITY");
    job.run().succeeds();
    pair.assert_equal(ALL);
}

#[test]
fn tables_without_a_key_can_still_be_updated() {
    let pair = shared();
    pair.source.execute(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'); CREATE TABLE notes (id int); INSERT INTO notes VALUES (1);
         CREATE TABLE log (id int, n int, twice int GENERATED ALWAYS AS (2 * n) STORED) PARTITION BY LIST (id);
         CREATE TABLE log1 PARTITION OF log FOR VALUES IN (1); ALTER TABLE log1 REPLICA IDENTITY FULL"
    ));
    let job = pair
        .started("onTableError: SetAside\ntables: [{source: t}, {source: log, primaryKey: [id]}]");
    let _running = pair.following(&job);
    pair.source.execute(
        "UPDATE notes SET id = 2; CREATE TABLE log2 PARTITION OF log FOR VALUES IN (2);
         INSERT INTO log VALUES (1), (2); UPDATE log SET n = 1; ALTER TABLE t DROP CONSTRAINT t_pkey",
    );
    eventually("the table is out of the publication", || {
        pair.source.try_execute("UPDATE t SET name = 'b'").is_ok()
    });
    pair.source
        .execute("ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE log2 REPLICA IDENTITY FULL");
    pair.await_equal(ALL);
    pair.await_equal("SELECT id, n, twice FROM log");
}

/// Version 18 brought virtual columns, and made them the default kind.
#[test]
fn a_table_that_logs_whole_rows_can_still_be_updated_with_a_generated_column() {
    let pair = shared();
    let has_virtual_columns = pair.source.value("SHOW server_version_num").as_str() >= "180000";
    let kind = if has_virtual_columns {
        "VIRTUAL"
    } else {
        "STORED"
    };
    pair.source.execute(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'a'); ALTER TABLE t REPLICA IDENTITY FULL"
    ));
    let job = pair.started(T);
    pair.source.execute(&format!(
        "ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * id) {kind}"
    ));
    if has_virtual_columns {
        job.run().fails("Unsupported").says("has a virtual column");
    } else {
        job.run().succeeds();
    }
    pair.source
        .execute("UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY DEFAULT");
    job.run().succeeds();
    pair.assert_equal("SELECT id, twice FROM t");
}

#[test]
fn a_stream_under_tls_that_is_stuck_holds_up_no_shutdown() {
    let certificates = Certificates::generate();
    let server = Logged::Postgres.server(Options::tls(Kind::Postgres, &certificates));
    let pair = Pair::of(Logged::Postgres.db_on(&server), "postgres");
    pair.source.execute(TABLE);
    let mut job = pair.job(T);
    let url = pair.source.url().replace("127.0.0.1", "localhost") + "?channel_binding=require";
    job.source = job
        .source
        .url(url)
        .tls("ca.crt", &certificates.text("ca.crt"));
    job.run().succeeds();
    let _running = pair.following(&job);
    pair.source.execute("INSERT INTO t VALUES (0, 'first')");
    pair.await_equal(ALL);
    let mut blocker = pair.sql().begin();
    blocker.execute("LOCK TABLE t");
    pair.source
        .execute("INSERT INTO t SELECT n, 'x' FROM generate_series(1, 1000) n");

    server.signal("INT");
    let is_down = || server.log().contains("database system is shut down");
    assert!(within(std::time::Duration::from_secs(30), is_down));
    blocker.commit();
    server.restart();
    pair.await_equal(ALL);
}

/// The TRUNCATE waits for the copy's snapshot, and the copy's next look at the table waits for it.
#[test]
fn a_copy_gives_way_to_ddl() {
    let pair = shared();
    let tables =
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY REFERENCES a)";
    pair.source.execute(tables);
    pair.execute(tables);
    pair.source
        .execute("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)");
    let mut rival = pair.sql().begin();
    rival.execute("INSERT INTO a VALUES (1)");
    let job = pair.job("tables: [{source: a}, {source: b}]");
    let running = job.spawn(&["run", "--until-caught-up"]);
    eventually("the copy waits for the target", || {
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'";
        pair.sql().count(waiting) > 0
    });
    let began = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| pair.source.session().execute("TRUNCATE b"));
        let waiting = "pg_locks WHERE NOT granted AND relation = 'b'::regclass";
        eventually("the TRUNCATE waits", || pair.source.count(waiting) > 0);
        rival.execute("ROLLBACK");
    });
    assert!(began.elapsed() < Duration::from_secs(30));
    running.finish().succeeds();
    pair.assert_equal("SELECT id FROM b");
}
