//! `undo`, and `redoflow undo`.

use redoflow_e2e::{Db, Job, Kind, Outcome};

use crate::{Pair, USERS, figure};

on!(every_mode_is_taken_back: postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite; and mysql);
on!(rows_that_others_changed_are_left: postgres = Postgres, sqlite = Sqlite);
on!(rows_that_the_target_numbers_are_known_by_that: postgres = Postgres, mariadb = MariaDb, sqlite = Sqlite);
on!(an_undo_outlasts_changes_of_columns: postgres = Postgres, mariadb = MariaDb);
on!(rows_that_may_be_anothers_are_left: postgres = Postgres, mariadb = MariaDb, sqlite = Sqlite);
on!(values_that_the_run_did_not_write_stay_exact: mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite; and mysql);

const T: &str = "undo: {keep: 7d}\ntables: [{source: t}]";

fn undo(job: &Job) -> Outcome {
    job.spawn(&["undo"]).finish()
}

fn undo_from(job: &Job, run: &Outcome) -> Outcome {
    let id = run.json["run"].as_str().unwrap();
    job.spawn(&["undo", "--run", id]).finish()
}

fn contents(db: &Db, tables: &[&str]) -> Vec<String> {
    let mut session = db.session();
    let mut all = Vec::new();
    for table in tables {
        let rows = session.rows(&format!("SELECT * FROM {table}"));
        all.extend(rows.into_iter().map(|row| format!("{table}: {row}")));
    }
    all.sort();
    all
}

fn every_mode_is_taken_back(db: Pair) {
    const TABLES: [&str; 6] = ["users", "orders", "marked", "whole", "days", "events"];
    db.source.execute(
        "CREATE TABLE users (id {int} PRIMARY KEY, name {varchar}(20), rev {int});
         CREATE TABLE orders (id {int} PRIMARY KEY, user_id {int});
         CREATE TABLE events (rev {int}, what {varchar}(20))",
    );
    db.target.execute(
        "CREATE TABLE users (id {int} PRIMARY KEY, name {varchar}(20) NOT NULL UNIQUE, rev {int}, own {text});
         CREATE TABLE orders (id {int} PRIMARY KEY, user_id {int} NOT NULL,
                              FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
         CREATE TABLE marked (id {int} PRIMARY KEY, user_id {int}, gone {varchar}(1));
         CREATE TABLE whole (id {int} PRIMARY KEY, user_id {int}, own {decimal}(6,2));
         CREATE TABLE days (id {int}, user_id {int});
         CREATE TABLE events (rev {int}, what {varchar}(20), own {int} DEFAULT 7);
         INSERT INTO users VALUES (1, 'Bob', 0, 'one'); INSERT INTO users VALUES (2, 'Ann', 0, NULL);
         INSERT INTO users VALUES (9, 'Zoe', 0, 'nine'); INSERT INTO orders VALUES (90, 9);
         INSERT INTO marked VALUES (90, 9, NULL); INSERT INTO whole VALUES (10, 1, 1.25);
         INSERT INTO days VALUES (10, 1); INSERT INTO days VALUES (10, 1); INSERT INTO days VALUES (NULL, 3)",
    );
    db.source
        .insert("users", ["1, 'Ann', 1", "2, 'Bob', 1", "3, 'Cy', 1"]);
    db.source.insert("orders", ["10, 1", "30, 3"]);
    db.source.insert("events", ["1, 'in'", "1, 'in'"]);
    let job = db.job(
        "undo: {keep: 7d}
errorLimit: {rows: 5}
tables:
- {source: users, watermark: {columns: [rev]}, deletes: {compareKeysEvery: 0s}}
- {source: orders, deletes: {compareKeysEvery: 0s}}
- {source: orders, target: marked, deletes: {compareKeysEvery: 0s}, markDeleted: {column: gone, value: 'Y'}}
- {source: orders, target: whole, writeMode: Overwrite}
- {source: orders, target: days, writeMode: Overwrite, postSql: [DELETE FROM days WHERE id = 0]}
- {source: events, writeMode: Insert, watermark: {columns: [rev]}}",
    );
    let at_first = contents(&db.target, &TABLES);
    let first = job.run().succeeds();
    let after_first = contents(&db.target, &TABLES);

    db.source.execute(
        "UPDATE users SET name = 'bad' || id, rev = 2; DELETE FROM users WHERE id = 3;
         UPDATE orders SET user_id = 2 WHERE id = 10; DELETE FROM orders WHERE id = 30;
         INSERT INTO orders VALUES (40, 404); INSERT INTO events VALUES (2, 'out')",
    );
    job.run().succeeds().reports("RowsRejected");
    let after_second = contents(&db.target, &TABLES);
    undo(&job).succeeds().says("`postSql` did is not undone");
    assert_eq!(contents(&db.target, &TABLES), after_first);
    assert_eq!(db.target.count("redoflow_rejects"), 0);

    // The position went back too, so the same rows come again.
    job.run().succeeds();
    assert_eq!(contents(&db.target, &TABLES), after_second);
    let all = undo_from(&job, &first).succeeds();
    assert_eq!(all.json["runs"].as_array().unwrap().len(), 2);
    assert_eq!(contents(&db.target, &TABLES), at_first);
    undo(&job).fails("StateMissing").says("has been undone");
}

fn rows_that_others_changed_are_left(db: Pair) {
    db.source.execute(USERS);
    db.target.execute(
        "CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), own {int} DEFAULT 0);
         CREATE TABLE theirs (id {int} REFERENCES t (id) ON DELETE CASCADE)",
    );
    db.target.insert("t", ["1, 'old', 1", "2, 'old', 2"]);
    db.fill("t", "n, 'new'", 5);
    let job = db.job(T);
    let run = job.run().succeeds();
    db.target.execute(
        "UPDATE t SET name = 'theirs' WHERE id = 2; UPDATE t SET own = 9 WHERE id = 3; INSERT INTO theirs VALUES (4)",
    );

    let left = job.plain(&["undo"]).exits(1).says("except for 3 rows");
    left.says("changed since in name")
        .says("changed since in own")
        .says("theirs refer to it");
    assert_eq!(db.rows(), ["1|old|1", "2|theirs|2", "3|new|9", "4|new|0"]);
    assert_eq!(db.target.count("theirs"), 1);

    db.target.execute("DELETE FROM theirs");
    assert_eq!(undo_from(&job, &run).exits(1).json["left"], 2);
    assert_eq!(db.rows(), ["1|old|1", "2|theirs|2", "3|new|9"]);
}

fn rows_that_the_target_numbers_are_known_by_that(db: Pair) {
    let serial = match db.kind {
        Kind::Postgres => "serial PRIMARY KEY",
        Kind::MariaDb => "INT AUTO_INCREMENT PRIMARY KEY",
        _ => "INTEGER PRIMARY KEY",
    };
    db.source.execute("CREATE TABLE t (rev {int})");
    db.target.execute(&format!(
        "CREATE TABLE t (id {serial}, rev {{int}}, done {{int}} DEFAULT 0)"
    ));
    db.source.insert("t", ["1", "1", "1"]);
    let job =
        db.job("undo: {}\ntables: [{source: t, writeMode: Insert, watermark: {columns: [rev]}}]");
    job.run().succeeds();
    db.target
        .execute("UPDATE t SET done = 1 WHERE id = 2; INSERT INTO t (rev) VALUES (1)");
    undo(&job).exits(1).says("changed since in done");
    assert_eq!(db.target.rows("SELECT done FROM t WHERE id <= 3"), ["1"]);
    assert_eq!(db.target.count("t"), 2);
}

fn an_undo_outlasts_changes_of_columns(db: Pair) {
    db.both("CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), doomed {int})");
    db.target.insert("t", ["1, 'old', 1", "9, 'gone', 9"]);
    db.source.insert("t", ["1, 'Ann', 2", "2, 'Bob', 2"]);
    let job = db.job("undo: {}\ntables: [{source: t, deletes: {compareKeysEvery: 0s}}]");
    let first = job.run().succeeds();
    db.source
        .execute("ALTER TABLE t ADD added {int}; UPDATE t SET added = 5");
    job.run().succeeds();
    db.target.execute(match db.kind {
        Kind::Postgres => {
            "ALTER TABLE t DROP doomed, ALTER name TYPE text, ADD later int DEFAULT 3"
        }
        _ => "ALTER TABLE t DROP doomed, MODIFY name TEXT, ADD later INT DEFAULT 3",
    });
    let undone = undo_from(&job, &first).succeeds();
    undone.says("no longer has doomed").says("widened stay so");
    let rows = "SELECT id, name, COALESCE(added, 0), later FROM t ORDER BY 1";
    assert_eq!(db.target.rows(rows), ["1|old|0|3", "9|gone|0|3"]);
}

fn rows_that_may_be_anothers_are_left(db: Pair) {
    const TABLES: [&str; 5] = ["noted", "drawn", "edited", "grown", "loose"];
    let random = match db.kind {
        Kind::MariaDb => "uuid()",
        _ => "random()",
    };
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'", "2, 'Bob'"]);
    db.target.execute(&format!(
        "CREATE TABLE noted (id {{int}}, name {{text}}, note {{text}});
         CREATE TABLE drawn (id {{int}}, name {{text}}, own {{varchar}}(40) DEFAULT ({random}) PRIMARY KEY);
         CREATE TABLE edited (id {{int}}, name {{text}}, note {{varchar}}(9) DEFAULT 'x');
         CREATE TABLE grown (id {{int}} PRIMARY KEY, name {{text}});
         CREATE TABLE loose (id {{int}}, name {{text}});
         INSERT INTO noted VALUES (1, 'Ann', 'mine'); INSERT INTO drawn VALUES (1, 'Ann', 'zz')"
    ));
    let entries = TABLES.map(|name| format!("{{source: t, target: {name}, writeMode: Insert}}"));
    let job = db.job(&format!("undo: {{}}\ntables: [{}]", entries.join(", ")));
    job.run().succeeds();
    db.target.execute(
        "ALTER TABLE grown ADD note {varchar}(9) DEFAULT 'x'; ALTER TABLE loose ADD note {text};
         UPDATE grown SET note = 'mine' WHERE id = 1; UPDATE loose SET note = 'mine' WHERE id = 1;
         UPDATE edited SET note = 'mine' WHERE id = 1",
    );
    let left = job.plain(&["undo"]).exits(1).says("except for 4 rows");
    left.says("cannot be told from another");
    for table in ["noted", "edited", "grown", "loose"] {
        assert_eq!(
            contents(&db.target, &[table]),
            [format!("{table}: 1|Ann|mine")]
        );
    }
    assert_eq!(db.target.rows("SELECT id FROM drawn"), ["1", "1"]);
}

fn values_that_the_run_did_not_write_stay_exact(db: Pair) {
    let (ty, odd, plain, probe) = match db.kind {
        Kind::Oracle => (
            "TIMESTAMP WITH TIME ZONE",
            "TIMESTAMP '2020-01-01 01:02:03 Europe/Paris'",
            "TIMESTAMP '2020-01-01 01:02:03 +01:00'",
            "TO_CHAR(own, 'TZR')",
        ),
        Kind::Sqlite => (
            "TEXT",
            "CAST(x'e9' AS TEXT)",
            "'a'",
            "typeof(own) || hex(own)",
        ),
        Kind::MariaDb => ("ENUM('a', '')", "'invalid'", "''", "own + 0"),
        _ => (
            "JSON",
            "JSON_ARRAY(DATE '2020-01-01')",
            r#"'["2020-01-01", 1.5, 70000, {"a": null}]'"#,
            "JSON_TYPE(JSON_EXTRACT(own, '$[0]'))",
        ),
    };
    let insert = if db.kind == Kind::MariaDb {
        "INSERT IGNORE"
    } else {
        "INSERT"
    };
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'new'"]);
    db.target.execute(&format!(
        "CREATE TABLE t (id {{int}} PRIMARY KEY, name {{varchar}}(20), own {ty});
         {insert} INTO t VALUES (1, 'old', {odd}); INSERT INTO t VALUES (2, 'old', {plain})"
    ));
    let rows = || {
        db.target
            .rows(&format!("SELECT id, name, {probe} FROM t ORDER BY 1"))
    };
    let before = rows();
    let job = db.job("undo: {}\ntables: [{source: t, deletes: {compareKeysEvery: 0s}}]");
    job.run().succeeds();
    undo(&job).succeeds();
    assert_eq!(rows(), before);

    db.source.execute("UPDATE t SET id = 2, name = 'old'");
    match db.kind {
        Kind::Sqlite => job.run().succeeds(),
        _ => job.run().exits(1).says("could not give back exactly"),
    };
    undo(&job).succeeds();
    assert_eq!(rows(), before);
}

#[test]
fn forms_of_one_value_are_told_apart_and_no_update_cascades() {
    let db = Pair::new(Kind::Postgres);
    db.both(
        "CREATE TABLE t (id int PRIMARY KEY, name text UNIQUE, span interval, bin jsonb, doc json)",
    );
    db.target.execute(
        "INSERT INTO t (id, name, span) VALUES (1, 'old', NULL), (2, NULL, '1 day');
         INSERT INTO t (id, bin, doc) VALUES (3, '1.00', NULL), (4, NULL, '[ 1]'), (5, '[1]', NULL)",
    );
    db.source.execute(
        "ALTER TABLE t ALTER bin TYPE json;
         INSERT INTO t (id, name, span) VALUES (1, 'new', NULL), (2, NULL, '24 hours');
         INSERT INTO t (id, bin, doc) VALUES (3, '1.0', NULL), (4, NULL, '[1]'), (5, '[ 1]', NULL)",
    );
    let job = db.job(T);
    let preview = job.spawn(&["run", "--dry-run"]).finish().succeeds();
    assert_eq!(preview.json["tables"][0]["update"], 4, "{}", preview.json);
    assert_eq!(figure(&job.run().succeeds(), "unchanged"), 1);

    db.target.execute(
        "UPDATE t SET span = '1 day' WHERE id = 2; UPDATE t SET bin = '1.000' WHERE id = 3;
         CREATE TABLE child (name text REFERENCES t (name) ON UPDATE SET NULL); INSERT INTO child VALUES ('new')",
    );
    undo(&job).fails("SchemaChanged").says("would cascade");
    assert_eq!(db.target.rows("SELECT name FROM child"), ["new"]);
    db.target.execute("DROP TABLE child");
    let left = job.plain(&["undo"]).exits(1).says("except for 1 row");
    left.says("changed since in bin");
}

#[test]
fn unchanged_rows_are_neither_kept_nor_locked() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.fill("t", "n, 'n' || n", 3000);
    let mut job = db.job(T);
    job.run().succeeds();
    let kept = || db.target.count("redoflow_undo WHERE kind <> 'run'");
    let after_load = kept();
    assert_eq!(figure(&job.run().succeeds(), "unchanged"), 3000);
    assert_eq!(db.target.count("t WHERE xmax::text <> '0'"), 0);
    job.spec = "undo: {}\ntables: [{source: t, writeMode: Overwrite}]".into();
    job.run().succeeds();
    assert_eq!(kept(), after_load);
}

/// The run must not take the row for one of its own.
#[test]
fn a_row_that_another_session_writes_at_that_moment_is_kept_as_that_left_it() {
    let db = Pair::new(Kind::Postgres);
    db.both(USERS);
    db.target.insert("t", ["1, 'old'", "2, 'old'"]);
    db.source.insert("t", ["1, 'new'", "2, 'new'"]);
    let job = db.job(T);
    let mut other = db.target.begin();
    other.execute("UPDATE t SET name = CASE id WHEN 1 THEN 'new' ELSE 'theirs' END");
    let run = job.spawn(&["run"]);
    redoflow_e2e::eventually("the run waits for the rows", || {
        db.target.count(
            "pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'",
        ) > 0
    });
    other.commit();
    run.finish().succeeds();
    undo(&job).succeeds();
    assert_eq!(db.rows(), ["1|new", "2|theirs"]);
}

#[test]
fn a_killed_run_and_a_killed_undo_are_both_made_good() {
    let db = Pair::new(Kind::Postgres);
    db.both(&format!("{USERS}; CREATE TABLE log (id {{int}})"));
    db.target.insert("t", ["1, 'old'"]);
    db.source.insert("log", ["1", "1"]);
    db.source.insert("t", ["1, 'Ann'"]);
    let (link, target) = db.target.proxied();
    let spec = "undo: {}\ntables: [{source: t}, {source: log, writeMode: Insert, watermark: {columns: [id]}}]";
    let job = Job::sync(&db.source, target, spec);
    job.run().succeeds();
    let before = contents(&db.target, &["t", "log"]);
    let kill_when_sprung = |command: &str| {
        let running = job.spawn(&[command]);
        link.wait_until_sprung();
        running.kill();
        link.cut();
        link.resume();
    };

    db.source
        .execute("UPDATE t SET name = 'bad'; INSERT INTO log VALUES (1), (2)");
    let mut holder = db.target.begin();
    holder.execute("LOCK TABLE log IN SHARE MODE");
    let running = job.spawn(&["run"]);
    redoflow_e2e::eventually_eq(|| db.rows(), ["1|bad"]);
    running.kill();
    holder.commit();
    // The first commit is the takeover's.
    link.stall_at("COMMIT", 2);
    kill_when_sprung("undo");
    assert_eq!(db.rows(), ["1|bad"]);
    link.stall_reply_to("COMMIT", 2);
    kill_when_sprung("undo");
    undo(&job).succeeds();
    assert_eq!(contents(&db.target, &["t", "log"]), before);

    job.run().succeeds();
    db.assert_equal("t");
    db.assert_equal("log");
}

#[test]
fn a_repair_a_respelt_key_and_a_stamped_row_are_taken_back() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id text PRIMARY KEY, n int)");
    db.target.execute(
        "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE t (id text COLLATE caseless PRIMARY KEY, n int, stamp timestamptz);
         CREATE TABLE theirs (id text COLLATE caseless REFERENCES t);
         CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN NEW.stamp := clock_timestamp(); RETURN NEW; END';
         CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION stamp();
         INSERT INTO t VALUES ('ann', 0); INSERT INTO theirs VALUES ('ann')",
    );
    db.source.insert("t", ["'Ann', 1"]);
    let job = db.job(T);
    job.run().succeeds();
    db.source.execute("UPDATE t SET n = 2");
    let state = job.state_dir().display().to_string();
    let repair = job.spawn(&["verify", "--repair", "--state", &state]);
    repair.finish().succeeds();

    let row = || db.target.value("SELECT id, n FROM t");
    assert_eq!(row(), "Ann|2");
    undo(&job).succeeds().says("has set stamp anew");
    assert_eq!(row(), "Ann|1");
    undo(&job).succeeds();
    assert_eq!(row(), "ann|0");
}

#[test]
fn what_is_kept_expires_and_goes_with_the_option() {
    let db = Pair::new(Kind::Sqlite);
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'"]);
    let mut job = db.job("undo: {keep: 1ms}\ntables: [{source: t}]");
    undo(&job).fails("StateMissing").says("keeps no run");
    let first = job.run().succeeds();
    job.spec = T.into();
    job.plain(&["run"]).succeeds().says("redoflow undo");
    let kept = job.spawn(&["undo", "--list"]).finish().succeeds();
    assert_eq!(kept.json["runs"].as_array().unwrap().len(), 1);
    undo_from(&job, &first)
        .fails("StateMissing")
        .says("expired");
    job.plain(&["undo", "--run", "7"]).exits(2);
    assert_eq!(db.target.count("redoflow_undo WHERE kind = 'keyed'"), 0);

    // A run that has expired stays while an earlier one needs it.
    for keep in ["1ms", "7d"] {
        job.spec = T.replace("7d", keep);
        job.run().succeeds();
    }
    let kept = job.spawn(&["undo", "--list"]).finish().succeeds();
    assert_eq!(kept.json["runs"].as_array().unwrap().len(), 3);

    db.source.insert("t", ["2, 'Bob'"]);
    job.run().succeeds();
    db.target
        .execute("UPDATE redoflow_undo SET data = substr(data, 2) WHERE kind = 'keyed'");
    undo(&job).fails("StateDamaged");
    assert_eq!(db.rows(), ["1|Ann", "2|Bob"]);

    job.spec = "tables: [{source: t}]".into();
    job.run().succeeds();
    assert_eq!(db.target.count("redoflow_undo"), 0);
}

#[test]
fn what_could_not_be_undone_is_refused_by_check() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(USERS);
    db.source.insert("t", ["1, 'Ann'"]);
    db.target.execute(
        "CREATE TABLE named (id int PRIMARY KEY, name text UNIQUE);
         CREATE TABLE follower (name text REFERENCES named (name) ON UPDATE CASCADE);
         CREATE TABLE base (id int, name text); CREATE VIEW shown AS SELECT * FROM base;
         CREATE TABLE watched (id int, name text);
         CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
         CREATE TRIGGER shout BEFORE INSERT ON watched FOR EACH ROW EXECUTE FUNCTION shout()",
    );
    let job = db.job(
        "undo: {}
tables:
- {source: t, target: named}
- {source: t, target: shown, writeMode: Insert, watermark: {columns: [id]}}
- {source: t, target: watched, writeMode: Overwrite}",
    );
    for outcome in [job.check(), job.run()] {
        outcome
            .exits(1)
            .says("would cascade to rows of public.follower")
            .says("the view public.shown may not show them")
            .says("which its trigger may change");
    }
    assert_eq!(db.target.count("named"), 0);

    let file = redoflow_e2e::Endpoint::new("jsonl:-");
    let check = Job::sync(&db.source, file, T).check();
    check.fails("Unsupported").says("leave out `undo`");
}
