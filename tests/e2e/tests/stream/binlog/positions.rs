//! Settings, and servers whose log does or does not go on from a position.

use redoflow_e2e::{Db, Job, Logged, Options, eventually_eq};

use super::{COPIED_AGAIN, USERS, alone, copy_anew, either, gtids, shared};
use crate::{ALL, T};

on_both!(
    check_names_each_obstacle_and_its_grants_suffice,
    a_log_that_is_purged_or_reset_stalls,
    a_restart_and_a_failover_lose_nothing_unseen,
    a_stream_starts_after_given_gtids
);

fn reset_log(db: &Db) {
    db.execute(either(db, "RESET BINARY LOGS AND GTIDS", "RESET MASTER"));
}

fn check_names_each_obstacle_and_its_grants_suffice(logged: Logged) {
    let (_turn, pair) = alone(logged);
    let source = &pair.source;
    let user = &source.name;
    let versioned = either(source, "", "WITH SYSTEM VERSIONING");
    source.execute(&format!(
        "{USERS}; CREATE TABLE plain (id INT PRIMARY KEY) ENGINE = MyISAM;
         CREATE TABLE versioned (id INT PRIMARY KEY) {versioned};
         REVOKE REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* FROM {user};
         SET GLOBAL binlog_format = MIXED, GLOBAL binlog_row_image = MINIMAL,
             GLOBAL binlog_row_metadata = MINIMAL"
    ));
    let check = pair.job("tables: [{source: '*'}]").check();
    source.execute(
        "SET GLOBAL binlog_format = ROW, GLOBAL binlog_row_image = FULL, GLOBAL binlog_row_metadata = FULL",
    );
    check
        .fails("SupplementalLoggingOff")
        .says("binlog_format = 'ROW'")
        .says("binlog_row_image = 'FULL'")
        .says("binlog_row_metadata = 'FULL'")
        .says("REPLICATION SLAVE")
        .says("REPLICATION CLIENT")
        .says("ENGINE = InnoDB")
        .says(either(source, "MyISAM", "system-versioned"));

    let mut job = pair.job(T);
    let grants = job.plain(&["check", "--grants"]).stdout;
    let is_own = |line: &&str| line.starts_with("GRANT") && line.contains(&format!("`{user}`@"));
    let grants = String::from_iter(grants.lines().filter(is_own));
    source.execute(&format!(
        "REVOKE ALL ON {user}.* FROM {user}; {grants} FLUSH PRIVILEGES"
    ));
    job.source = source.endpoint().url(source.url() + "?sslMode=DISABLED");
    job.run().succeeds();
    if source.is_mysql() {
        let authority = source.server().folder().join("data/ca.pem");
        let endpoint = source.endpoint().url(source.url() + "?sslMode=VERIFY_CA");
        job.source = endpoint.tls("ca.crt", &std::fs::read_to_string(authority).unwrap());
        source.execute(&format!("ALTER USER {user} REQUIRE SSL"));
    }
    source.execute("INSERT INTO t VALUES (1, 'a')");
    job.run().succeeds();
    pair.assert_equal(ALL);
}

fn a_stream_starts_after_given_gtids(logged: Logged) {
    let pair = shared(logged);
    let source = &pair.source;
    source.execute(&format!("{USERS}; INSERT INTO t VALUES (1, 'before')"));
    let job = pair.job(&format!(
        "{T}\nstart: {{from: Gtid, gtid: '{}'}}",
        gtids(source)
    ));
    source.execute("INSERT INTO t VALUES (2, 'after')");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT name FROM t"), ["after"]);
}

fn a_log_that_is_purged_or_reset_stalls(logged: Logged) {
    let (_turn, pair) = alone(logged);
    let source = &pair.source;
    reset_log(source);
    source.execute(USERS);
    let job = pair.started(T);
    let purge = || {
        source.execute("FLUSH BINARY LOGS");
        let files = || source.cells("SHOW BINARY LOGS");
        let newest = files().pop().unwrap()[0].clone().unwrap();
        redoflow_e2e::eventually("one file is left", || {
            source.execute(&format!("PURGE BINARY LOGS TO '{newest}'"));
            files().len() == 1
        });
    };
    purge();
    job.run().succeeds().never_says(COPIED_AGAIN);

    source.execute("INSERT INTO t VALUES (1, 'purged')");
    purge();
    job.run().fails("RedoMissing").says("--snapshot");
    copy_anew(&job);
    pair.assert_equal(ALL);

    // The new log has the position's GTIDs too, for other transactions.
    reset_log(source);
    for id in 2..6 {
        source.execute(&format!("INSERT INTO t VALUES ({id}, 'reset')"));
    }
    job.run().fails("RedoMissing").says("reset");
    copy_anew(&job);
    pair.assert_equal(ALL);

    if !source.is_mysql() {
        source.execute(
            "DELETE FROM t WHERE id = 2; SET server_id = 9, gtid_seq_no = 1; DELETE FROM t WHERE id = 3;
             SET server_id = 1, gtid_seq_no = 50; DELETE FROM t WHERE id = 4",
        );
        job.run().fails("RedoMissing").says("gtid_domain_id");
        copy_anew(&job);
        // What a replica's log has after a time in which it did not log what it replicated.
        source.execute(
            "SET sql_log_bin = 0; DELETE FROM t WHERE id = 5;
             SET sql_log_bin = 1, server_id = 9, gtid_seq_no = 60; CREATE TABLE u (n INT)",
        );
        job.run().succeeds().says(COPIED_AGAIN);
        pair.assert_equal(ALL);
    }
}

fn a_restart_and_a_failover_lose_nothing_unseen(logged: Logged) {
    let options = Options::args([
        "--server-id=2",
        "--read-only",
        "--binlog-ignore-db=unlogged",
    ]);
    let mut replica = logged.db_on(&logged.server(options));
    let (_turn, pair) = alone(logged);
    let primary = &pair.source;
    let (name, port) = (&primary.name, primary.server().port);
    replica.execute(&format!(
        "CREATE DATABASE {name}; CREATE USER {name} IDENTIFIED BY '{}'; CREATE DATABASE unlogged;
         CREATE TABLE unlogged.t (id INT PRIMARY KEY); GRANT ALL ON *.* TO {name}",
        primary.password,
    ));
    replica.name.clone_from(name);
    reset_log(primary);
    reset_log(&replica);
    let link = format!(
        "_HOST = '127.0.0.1', @_PORT = {port}, @_USER = '{name}', @_PASSWORD = '{}'",
        primary.password
    );
    replica.execute(&either(
        primary,
        format!(
            "CHANGE REPLICATION SOURCE TO SOURCE{}, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
            link.replace('@', "SOURCE")
        ),
        format!(
            "CHANGE MASTER TO MASTER{}, MASTER_USE_GTID = slave_pos",
            link.replace('@', "MASTER")
        ),
    ));
    let catch_up = || {
        replica.execute("START REPLICA");
        eventually_eq(|| gtids(&replica), gtids(primary));
        replica.execute("STOP REPLICA");
    };
    let hidden = "tables: [{source: unlogged.t}]";
    Job::stream(&replica, pair.endpoint(), hidden)
        .check()
        .says("binlog_ignore_db");

    primary.execute(&format!("{USERS}; INSERT INTO t VALUES (1, 'copied')"));
    let both = format!("mysql://{},{}/{name}", replica.address(), primary.address());
    let mut job = pair.job(T);
    job.source = primary.endpoint().url(&both);
    let mut ahead = pair.job("tables: [{source: t, target: ahead}]");
    (ahead.name, ahead.source) = ("ahead".into(), job.source.clone());
    let running = pair.following(&job);
    pair.await_equal(ALL);
    primary.execute("INSERT INTO t VALUES (2, 'streamed')");
    pair.await_equal(ALL);
    catch_up();
    running.terminate().succeeds();

    // Only one of the streams gets a commit that the replica lacks.
    primary.execute("INSERT INTO t VALUES (3, 'lost')");
    ahead.run().succeeds();
    primary.server().stop();
    replica.execute(
        "RESET REPLICA ALL; SET GLOBAL read_only = OFF;
         INSERT INTO t VALUES (4, 'new'); INSERT INTO t VALUES (5, 'new')",
    );
    let running = pair.following(&job);
    let outcome = ahead.run();
    primary.server().start();
    outcome.fails("SourceChanged").says("--snapshot");
    copy_anew(&ahead);
    assert_eq!(pair.rows("SELECT id FROM ahead"), ["1", "2", "4", "5"]);
    eventually_eq(|| pair.rows("SELECT id FROM t"), ["1", "2", "4", "5"]);
    running.terminate().succeeds().never_says(COPIED_AGAIN);

    job.source = replica.endpoint();
    let running = pair.following(&job);
    replica.server().restart();
    replica.execute("INSERT INTO t VALUES (6, 'restarted')");
    eventually_eq(|| pair.rows("SELECT id FROM t"), ["1", "2", "4", "5", "6"]);
    running.terminate().succeeds().never_says(COPIED_AGAIN);
}
