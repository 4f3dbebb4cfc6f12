//! Triggers in the target that change the very row that is written.

use redoflow_e2e::{Job, Kind};

use crate::{Pair, figure};

fn written(job: &Job) -> u64 {
    figure(&job.run().succeeds(), "written")
}

on!(a_trigger_that_stamps_our_rows_is_named_and_they_are_not_rewritten:
    postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite);

fn a_trigger_that_stamps_our_rows_is_named_and_they_are_not_rewritten(db: Pair) {
    db.both("CREATE TABLE t (id {int} PRIMARY KEY, n {int}, stamp {int}, rare {int})");
    let triggers: &[&str] = match db.kind {
        Kind::Postgres => &["CREATE FUNCTION put() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.stamp := OLD.stamp + 100; RETURN NEW; END';
             CREATE FUNCTION clear() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.rare := 0; RETURN NEW; END';
             CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION put();
             CREATE TRIGGER seldom BEFORE UPDATE OF id ON t FOR EACH ROW EXECUTE FUNCTION clear();
             CREATE TABLE log (entry json);
             CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN INSERT INTO log VALUES (to_json(NEW)); RETURN NULL; END';
             CREATE TRIGGER audit AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION audit()"],
        Kind::MariaDb => &[
            "CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW SET NEW.stamp = OLD.stamp + 100",
            "CREATE TRIGGER seldom BEFORE UPDATE ON t FOR EACH ROW
             SET NEW.rare = IF(NEW.id < 0, 0, NEW.rare)",
        ],
        Kind::Oracle => &[
            "CREATE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW
             BEGIN :NEW.stamp := :OLD.stamp + 100; END;",
            "CREATE TRIGGER seldom BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.id < 0)
             BEGIN :NEW.rare := 0; END;",
        ],
        Kind::Sqlite => &["CREATE TRIGGER touch AFTER UPDATE ON t
                 BEGIN UPDATE t SET stamp = OLD.stamp + 100 WHERE id = NEW.id; END;
             CREATE TRIGGER seldom AFTER UPDATE OF id ON t
                 BEGIN UPDATE t SET rare = 0 WHERE id = NEW.id; END"],
    };
    triggers.iter().for_each(|sql| db.target.execute(sql));
    db.source.insert("t", ["1, 1, 1, 1"]);
    let job = db.job("tables: [{source: t}]");
    let check = job.check().succeeds().says("disable it until the cut-over");
    assert!(check.output().to_lowercase().contains("t.stamp by touch"));
    job.run().succeeds();

    db.source.execute("UPDATE t SET rare = 2, stamp = 2");
    assert_eq!(written(&job), 1);
    assert_eq!(written(&job), 0);
    assert_eq!(db.rows(), ["1|1|101|2"]);
}

#[test]
fn a_version_that_a_trigger_overwrites_is_refused() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int PRIMARY KEY, changed timestamp)");
    let trigger = "CREATE OR REPLACE TRIGGER touch BEFORE UPDATE ON t FOR EACH ROW";
    db.target.execute(&format!(
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.changed := now(); RETURN NEW; END';
         {trigger} EXECUTE FUNCTION touch()"
    ));
    let job = db.job("tables: [{source: t, versionColumn: changed}]");
    job.check()
        .fails("Unsupported")
        .says("overwrites its `versionColumn`");
    db.target.execute(&format!(
        "{trigger} WHEN (current_user <> '{}') EXECUTE FUNCTION touch()",
        db.target.name
    ));
    job.run().succeeds();
}

on!(a_row_whose_values_a_trigger_derives_is_written_only_when_it_changes:
    postgres = Postgres, mariadb = MariaDb, oracle = Oracle, sqlite = Sqlite);

/// The name is put in upper case. `changed` is set by any update, but only where `n` is positive.
fn add_deriving_triggers(db: &Pair) {
    let triggers: &[&str] = match db.kind {
        Kind::Postgres => &["CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.name := upper(NEW.name); RETURN NEW; END';
             CREATE FUNCTION tick() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN NEW.changed := OLD.changed + 100; RETURN NEW; END';
             CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout();
             CREATE TRIGGER tick BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.n > 0) EXECUTE FUNCTION tick()"],
        Kind::MariaDb => &[
            "CREATE TRIGGER shout_new BEFORE INSERT ON t FOR EACH ROW SET NEW.name = upper(NEW.name)",
            "CREATE TRIGGER shout BEFORE UPDATE ON t FOR EACH ROW SET NEW.name = upper(NEW.name)",
            "CREATE TRIGGER tick BEFORE UPDATE ON t FOR EACH ROW
             SET NEW.changed = IF(NEW.n > 0, OLD.changed + 100, NEW.changed)",
        ],
        Kind::Oracle => &[
            "CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW
             BEGIN :NEW.name := upper(:NEW.name); END;",
            "CREATE TRIGGER tick BEFORE UPDATE ON t FOR EACH ROW WHEN (NEW.n > 0)
             BEGIN :NEW.changed := :OLD.changed + 100; END;",
        ],
        Kind::Sqlite => &["CREATE TRIGGER shout AFTER UPDATE OF n ON t
                 BEGIN UPDATE t SET name = upper(name) WHERE id = NEW.id; END;
             CREATE TRIGGER tick AFTER UPDATE OF n ON t WHEN NEW.n > 0
                 BEGIN UPDATE t SET changed = OLD.changed + 100 WHERE id = NEW.id; END"],
    };
    triggers.iter().for_each(|sql| db.target.execute(sql));
}

fn a_row_whose_values_a_trigger_derives_is_written_only_when_it_changes(db: Pair) {
    db.both("CREATE TABLE t (id {int} PRIMARY KEY, name {varchar}(20), n {int}, changed {int})");
    add_deriving_triggers(&db);
    db.source.insert("t", ["1, 'Ann', 0, 0", "2, 'Bob', 1, 0"]);
    let job = db.job("tables: [{source: t}]");
    let check = job.check().succeeds().output().to_lowercase();
    assert!(check.contains("t.name by shout") && check.contains("t.changed by tick"));
    let settle = || {
        for _run in 0..3 {
            job.run().succeeds();
        }
        let rows = db.rows();
        assert_eq!(written(&job), 0);
        assert_eq!(db.rows(), rows);
    };
    let names = || db.target.rows("SELECT name, n FROM t ORDER BY id");
    settle();

    // Only the columns that the triggers set change in the first row.
    db.source.execute(
        "UPDATE t SET name = 'Al', changed = 7 WHERE id = 1; UPDATE t SET n = 2, name = 'Bo' WHERE id = 2",
    );
    assert_eq!(written(&job), 2);
    assert_eq!(db.rows()[0], "1|AL|0|7");
    settle();
    assert_eq!(names(), ["AL|0", "BO|2"]);

    db.target.execute("UPDATE t SET name = 'OTHER'");
    assert_eq!(written(&job), 2);
    assert_eq!(names(), ["AL|0", "BO|2"]);

    let of_table = if db.kind == Kind::Postgres {
        "ON t"
    } else {
        ""
    };
    db.target.execute(&format!("DROP TRIGGER shout {of_table}"));
    if db.kind == Kind::MariaDb {
        db.target.execute("DROP TRIGGER shout_new");
    }
    job.run().succeeds();
    assert_eq!(names(), ["Al|0", "Bo|2"]);
}

#[test]
fn the_server_s_own_trigger_function_is_named_and_rewrites_nothing() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int PRIMARY KEY, body text, \"Words\" tsvector)");
    db.target.execute(
        "CREATE TRIGGER searchable BEFORE INSERT OR UPDATE ON t FOR EACH ROW
         EXECUTE FUNCTION tsvector_update_trigger('Words', 'pg_catalog.english', body)",
    );
    db.fill("t", "n, 'cats', NULL", 600);
    let job = db.job("tables: [{source: t}]");
    job.check().succeeds().says("t.Words by searchable");
    assert_eq!([written(&job), written(&job)], [600, 0]);
    db.source.execute("UPDATE t SET body = 'dogs' WHERE id = 1");
    assert_eq!([written(&job), written(&job)], [1, 0]);
    assert_eq!(db.target.count("t WHERE \"Words\" @@ 'dog'"), 1);
}

#[test]
fn a_change_that_a_trigger_withholds_for_now_arrives_later() {
    let db = Pair::new(Kind::Postgres);
    db.both("CREATE TABLE t (id int PRIMARY KEY, price int); INSERT INTO t VALUES (1, 1), (2, 1)");
    db.target.execute(
        "ALTER TABLE t ADD locked bool DEFAULT true; CREATE TABLE frozen AS SELECT 2 AS id;
         CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN IF OLD.locked THEN NEW.price := OLD.price; END IF; RETURN NEW; END';
         CREATE TRIGGER keep BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION keep()",
    );
    db.source.execute("UPDATE t SET price = 2");
    let job = db.job("tables: [{source: t}]");
    assert_eq!([written(&job), written(&job)], [2, 0]);
    db.target
        .execute("UPDATE t SET locked = false WHERE id = 1");
    assert_eq!(written(&job), 1);

    db.target.execute(
        "CREATE OR REPLACE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN IF OLD.id IN (SELECT id FROM frozen) THEN NEW.price := OLD.price; END IF; RETURN NEW; END'",
    );
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|2|f", "2|1|t"]);
    db.target.execute("DELETE FROM frozen");
    job.run().succeeds();
    assert_eq!(db.rows(), ["1|2|f", "2|2|t"]);
}

#[test]
fn no_write_is_skipped_on_a_guess_about_a_trigger() {
    let db = Pair::new(Kind::Postgres);
    db.target.execute(
        "CREATE TABLE flags AS SELECT true AS loud;
         CREATE FUNCTION inmost(x text) RETURNS text LANGUAGE sql AS 'SELECT upper(x)';
         CREATE FUNCTION shout(x text) RETURNS text LANGUAGE sql AS 'SELECT inmost(x)'",
    );
    let triggers = [
        (
            "looped",
            "BEFORE",
            "FOR i IN 1..0 LOOP NEW.a := now(); END LOOP",
        ),
        ("whole", "BEFORE", "NEW.a := trim(to_jsonb(NEW) ->> 'a')"),
        ("parted", "BEFORE", "NEW.a := now()"),
        ("called", "BEFORE", "NEW.a := shout(NEW.a)"),
        (
            "flagged",
            "BEFORE",
            "IF (SELECT loud FROM flags) THEN NEW.a := upper(NEW.a); END IF",
        ),
        (
            "later",
            "AFTER",
            "UPDATE later SET a = shout(a) WHERE id = NEW.id AND a <> shout(a)",
        ),
    ];
    for (table, timing, code) in triggers {
        let create = format!("CREATE TABLE {table} (id int PRIMARY KEY, a text)");
        db.source.execute(&create);
        db.source.insert(table, ["1, 'old'"]);
        db.target.execute(&match table {
            "parted" => format!(
                "{create} PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT"
            ),
            _ => create,
        });
        db.target.execute(&format!(
            "CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {code}; RETURN NEW; END $$;
             CREATE TRIGGER own {timing} INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION {table}()"
        ));
    }
    db.target.execute("ALTER TABLE part DISABLE TRIGGER own");
    let entries = triggers.map(|(table, ..)| format!("{{source: {table}}}"));
    let job = db.job(&format!("tables: [{}]", entries.join(", ")));
    let stored = || triggers.map(|(table, ..)| db.target.value(&format!("SELECT a FROM {table}")));
    job.run().succeeds();

    for (table, ..) in triggers {
        db.source.execute(&format!("UPDATE {table} SET a = 'new'"));
    }
    job.run().succeeds();
    job.run().succeeds();
    assert_eq!(stored(), ["new", "new", "new", "NEW", "NEW", "NEW"]);

    db.target.execute(
        "UPDATE flags SET loud = false;
         CREATE OR REPLACE FUNCTION inmost(x text) RETURNS text LANGUAGE sql AS 'SELECT x'",
    );
    job.run().succeeds();
    assert_eq!(stored(), ["new"; 6]);
}

#[test]
fn a_column_that_a_procedure_may_set_is_named() {
    let db = Pair::new(Kind::MariaDb);
    db.both("CREATE TABLE t (id int PRIMARY KEY, a text)");
    db.target.execute(
        "CREATE PROCEDURE shout(INOUT x text) SET x = upper(x);
         CREATE TRIGGER own BEFORE INSERT ON t FOR EACH ROW CALL shout(NEW.a)",
    );
    let job = db.job("tables: [{source: t}]");
    job.check().succeeds().says("t.a by own");
}
