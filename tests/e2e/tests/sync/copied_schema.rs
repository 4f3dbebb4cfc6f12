//! `copySchema`.

use redoflow_e2e::{Db, Job, Kind, catalog, eventually};

use crate::{Pair, figure};

const ALL: &str = "copySchema: true\ntables: [{source: '*'}]";
const MIRROR: &str = "copySchema: true\ntables: [{source: '*', deletes: {compareKeysEvery: 0s}}]";
const NONE: [&str; 0] = [];

const RICH: &str = r#"
    CREATE TYPE mood AS ENUM ('sad', 'fine');
    CREATE DOMAIN score AS int DEFAULT 5 CONSTRAINT score_range CHECK (VALUE BETWEEN 0 AND 10);
    CREATE FUNCTION own() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1';
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE SEQUENCE tickets START 100 INCREMENT 10; SELECT nextval('tickets');
    CREATE TABLE people (
        id int GENERATED ALWAYS AS IDENTITY CONSTRAINT person PRIMARY KEY,
        "e'mail" text UNIQUE, mood mood DEFAULT 'fine' CHECK (mood <> 'sad' OR score < 5),
        score score, twice int GENERATED ALWAYS AS (score * 2) STORED, odd int DEFAULT own(),
        boss int REFERENCES people ON DELETE SET NULL DEFERRABLE, stay int4range,
        EXCLUDE USING gist (stay WITH &&));
    CREATE UNIQUE INDEX by_mail ON people (lower("e'mail") DESC) INCLUDE (score)
        WHERE mood = 'fine';
    CREATE TRIGGER watch BEFORE UPDATE ON people FOR EACH ROW EXECUTE FUNCTION nothing();
    COMMENT ON TABLE people IS 'it''s; \ --'; COMMENT ON COLUMN people.mood IS '"';
    COMMENT ON INDEX by_mail IS 'for logins';
    CREATE TABLE visits (id serial, day date, person int REFERENCES people, PRIMARY KEY (id, day))
        PARTITION BY RANGE (day);
    CREATE TABLE visits_old PARTITION OF visits FOR VALUES FROM (MINVALUE) TO ('2020-01-01')
        PARTITION BY HASH (id);
    CREATE TABLE visits_old_0 PARTITION OF visits_old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE INDEX ON visits (person); CREATE INDEX only_here ON visits_old_0 (day);
    CREATE TABLE towns (id int PRIMARY KEY CHECK (id > 0));
    CREATE TABLE capitals (state text, PRIMARY KEY (id)) INHERITS (towns);
    CREATE VIEW moods AS SELECT mood FROM people;
    INSERT INTO people ("e'mail", boss) VALUES ('a', 2), ('b', 1), ('gone', NULL);
    DELETE FROM people WHERE id = 3;
    INSERT INTO visits (day, person) VALUES ('2019-01-01', 1);
    INSERT INTO towns VALUES (1); INSERT INTO capitals VALUES (2, 'x');
    ALTER TABLE people ADD CONSTRAINT late CHECK (id > 1) NOT VALID"#;

#[test]
fn postgres_gets_all_but_what_is_listed_and_follows_its_source() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(RICH);
    let job = db.job(MIRROR);
    for outcome in [job.check(), job.run()] {
        outcome
            .succeeds()
            .says("it needs function own(): default of public.people.odd")
            .says("may break it: check late of public.people")
            .says("function public.nothing, function public.own, trigger watch of public.people")
            .says("view public.moods");
    }
    let listed = [
        vec![
            "column people.odd integer f own()",
            "constraint people late CHECK ((id > 1)) NOT VALID",
        ],
        vec!["column people.odd integer f"],
    ];
    assert_eq!(catalog::differences(&db.source, &db.target), listed);

    db.source.execute(
        r#"ALTER TABLE people DROP CONSTRAINT late, DROP CONSTRAINT "people_e'mail_key";
           DROP INDEX by_mail; CREATE INDEX by_mail ON people (score);
           UPDATE people SET "e'mail" = 'same';
           CREATE TABLE visits_new PARTITION OF visits DEFAULT;
           INSERT INTO visits (day, person) VALUES ('2030-01-01', 2)"#,
    );
    job.run().succeeds();
    let [missing, extra] = catalog::differences(&db.source, &db.target);
    assert_eq!([&missing[..], &extra], [&listed[0][..1], &listed[1]]);
    for table in ["people", "visits_new", "ONLY towns", "towns"] {
        db.assert_equal(table);
    }
    assert_eq!(figure(&job.run().succeeds(), "written"), 0);

    db.source.execute(
        "ALTER TABLE people ALTER mood DROP DEFAULT, ALTER boss SET NOT NULL;
         CREATE DOMAIN age AS int CHECK (VALUE > 0); ALTER TABLE people ADD age age",
    );
    job.run()
        .succeeds()
        .says("after the copy was created: default of public.people.mood")
        .says("NOT NULL of public.people.boss");
    assert!(db.target.try_execute("UPDATE people SET age = 0").is_err());

    let masked = |more: &str| {
        let mask = "{target: score, expression: '0'}";
        db.job(&format!(
            "tables: [{{source: people, target: masked, overrideColumns: [{mask}{more}]}}]"
        ))
    };
    masked("")
        .check()
        .fails("InvalidSpec")
        .says("twice is generated from score");
    masked(", {target: twice, source: twice}")
        .check()
        .succeeds();
}

/// Tables with all that every database has, and a row each. Number 2 has been used and deleted.
fn portable(source: &Db) {
    let (numbered, now) = match source.kind {
        Kind::Postgres => ("serial PRIMARY KEY", "now()"),
        Kind::MariaDb => ("INT AUTO_INCREMENT PRIMARY KEY", "NOW(6)"),
        Kind::Oracle => ("NUMBER(9) GENERATED AS IDENTITY PRIMARY KEY", "SYSDATE"),
        Kind::Sqlite => ("INTEGER PRIMARY KEY AUTOINCREMENT", "CURRENT_TIMESTAMP"),
    };
    let exact = match source.kind {
        Kind::MariaDb if source.is_mysql() => "COLLATE utf8mb4_0900_bin",
        Kind::MariaDb => "COLLATE utf8mb4_nopad_bin",
        _ => "",
    };
    source.execute(&format!(
        "CREATE TABLE owners (id {numbered}, mail {{varchar}}(20) {exact} NOT NULL UNIQUE,
             state {{varchar}}(9) {exact} DEFAULT 'it''s' NOT NULL, age {{int}} DEFAULT -1,
             since {{timestamp}} DEFAULT {now},
             CONSTRAINT known CHECK (state NOT IN ('x', 'old') AND age BETWEEN -1 AND 150),
             CONSTRAINT odd CHECK (LENGTH(mail) > 0));
         CREATE TABLE pets (id {{int}} PRIMARY KEY, keeper {{int}}, name {{varchar}}(20),
             CONSTRAINT kept FOREIGN KEY (keeper) REFERENCES owners (id) ON DELETE CASCADE);
         CREATE INDEX by_name ON pets (name, keeper);
         INSERT INTO owners (mail) VALUES ('a'); INSERT INTO owners (mail) VALUES ('gone');
         DELETE FROM owners WHERE id = 2; INSERT INTO pets VALUES (1, 1, 'Rex')"
    ));
}

fn serves_an_application(source: &Db, target: &Db) {
    let job = Job::sync(source, target, MIRROR);
    let run = job.run().succeeds();
    let is_like = source.kind == target.kind && source.is_mysql() == target.is_mysql();
    let is_listed = run.output().to_lowercase().contains("check odd of");
    assert_eq!(is_listed, !is_like, "{}", run.output());
    let again = job.run().succeeds().never_says("the copy was created");
    assert_eq!(figure(&again, "written"), 0);

    target.execute("INSERT INTO owners (mail) VALUES ('A')");
    target.execute("UPDATE owners SET state = 'OLD' WHERE id = 1");
    let added = "SELECT state, age FROM owners WHERE id > 2 AND since IS NOT NULL";
    assert_eq!(target.rows(added), ["it's|-1"]);
    let enforcing = match target.kind {
        Kind::Sqlite => "PRAGMA foreign_keys = ON;",
        _ => "",
    };
    for wrong in [
        "INSERT INTO owners (mail) VALUES ('a')",
        "INSERT INTO owners (mail, state) VALUES ('b', 'old')",
        "INSERT INTO owners (mail, age) VALUES ('b', 151)",
        "INSERT INTO pets VALUES (2, 99, 'Stray')",
        "CREATE INDEX by_name ON pets (id, name)",
    ] {
        let outcome = target.try_execute(&format!("{enforcing}{wrong}"));
        assert!(outcome.is_err(), "{wrong}");
    }
    target.execute(&format!("{enforcing}DELETE FROM owners WHERE id = 1"));
    assert_eq!(target.count("pets"), 0);
}

fn into_its_like_and(source: Db, other: Db) {
    portable(&source);
    serves_an_application(&source, &other);
    serves_an_application(&source, &source.sibling());
}

#[test]
fn from_postgres() {
    into_its_like_and(Db::new(Kind::Postgres), Db::new(Kind::Oracle));
}

#[test]
fn from_oracle() {
    into_its_like_and(Db::new(Kind::Oracle), Db::new(Kind::Sqlite));
}

#[test]
fn from_sqlite() {
    into_its_like_and(Db::new(Kind::Sqlite), Db::new(Kind::MariaDb));
}

#[test]
fn from_mariadb() {
    into_its_like_and(Db::new(Kind::MariaDb), Db::new(Kind::Postgres));
}

#[test]
fn from_and_into_mysql() {
    crate::on_mysql(|db| {
        portable(&db.source);
        serves_an_application(&db.source, &db.target);
        serves_an_application(&db.source, &Db::new(Kind::MariaDb));

        let source = Db::new(Kind::Postgres);
        source.execute(
            r"CREATE TABLE t (id smallint PRIMARY KEY, url text UNIQUE DEFAULT 'it''s');
              CREATE TABLE u (id int PRIMARY KEY, t bigint REFERENCES t);
              CREATE TABLE v (code char(3) PRIMARY KEY DEFAULT 'A', day date DEFAULT '1970-01-01',
                  since timestamp NOT NULL DEFAULT '1970-01-01 00:00:00', notes json);
              COMMENT ON TABLE t IS 'a''\'; INSERT INTO t VALUES (1, repeat('x', 4000))",
        );
        let target = db.target.sibling();
        Job::sync(&source, &target, ALL).run().succeeds();
        target.execute("INSERT INTO v VALUES ()");
        assert!(
            target
                .try_execute("INSERT INTO v (code) VALUES ('A ')")
                .is_err()
        );
        let defaults = "code = 'A' AND day = '1970-01-01' AND since = day";
        assert_eq!(target.count(&format!("v WHERE {defaults}")), 1);
        target.execute("INSERT INTO t VALUES (2, CONCAT(REPEAT('x', 4000), 'y')), (3, DEFAULT)");
        assert!(
            target
                .try_execute("INSERT INTO t VALUES (4, 'it''s')")
                .is_err()
        );
        assert!(target.try_execute("INSERT INTO u VALUES (1, 9)").is_err());
        let comment = "SELECT table_comment FROM information_schema.tables
                       WHERE table_schema = DATABASE() AND table_name = 't'";
        assert_eq!(target.value(comment), r"a'\");
    });
}

#[test]
fn mariadb_gets_what_its_catalog_blurs() {
    let db = Pair::new(Kind::MariaDb);
    db.source.execute(
        r"CREATE TABLE t (id varchar(9) PRIMARY KEY, s varchar(9) CHECK (s <> 'é''\\'),
              b binary(2) DEFAULT 0x00ff, f float DEFAULT 1234567, e enum('a', 'b') NOT NULL,
              h int INVISIBLE, g varchar(20) AS (CONCAT(id, '\\é''\n')) STORED)",
    );
    db.job(ALL).run().succeeds().says("INVISIBLE on h");
    db.target.execute("INSERT INTO t (id) VALUES ('a')");
    let defaults = db
        .target
        .value("SELECT HEX(b), CAST(f AS SIGNED), e FROM t");
    assert_eq!(defaults, "00FF|1234567|a");
    db.source.execute("INSERT INTO t (id) VALUES ('a')");
    let computed = "SELECT HEX(g) FROM t";
    assert_eq!(db.target.value(computed), db.source.value(computed));
    db.source.execute("DELETE FROM t");
    assert!(db.target.try_execute(r"UPDATE t SET s = 'é''\\'").is_err());

    let target = Db::new(Kind::Sqlite);
    let job = Job::sync(&db.source, &target, ALL);
    job.run()
        .succeeds()
        .says("tells `a` from `A`: primary key (id)");
    target.execute("INSERT INTO t (id) VALUES ('a')");
    assert_eq!(target.value("SELECT e FROM t"), "a");
    db.source
        .execute("ALTER TABLE t ADD CONSTRAINT late CHECK (h > 0)");
    job.run().succeeds().says("created without it: check late");
}

const FAMILY: &str = "
    CREATE TABLE parents (id int PRIMARY KEY, code int UNIQUE, hidden int CHECK (hidden > 0));
    CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents);
    CREATE INDEX by_parent ON children (parent);
    INSERT INTO parents VALUES (1, 1, 1), (2, 2, 2); INSERT INTO children VALUES (1, 1), (2, 2)";

#[test]
fn what_the_entries_would_make_untrue_is_listed_and_not_built() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(FAMILY);
    db.source
        .execute("CREATE TABLE theirs (id int PRIMARY KEY, n int UNIQUE)");
    db.target
        .execute("CREATE TABLE theirs (id int PRIMARY KEY, n int)");
    let job = db.job(
        "copySchema: true\nschedule: '@daily'
tables: [{source: '*'}, {source: parents, filter: id = 1, excludeColumns: [hidden]}]",
    );
    job.run()
        .succeeds()
        .says("may lack rows: foreign key children_parent_fkey")
        .says("`deletes.compareKeysEvery`): unique key parents_code_key")
        .says("left out or computed: check parents_hidden_check")
        .says("did not create it: the definition of public.theirs");
    assert_eq!(db.target.count("pg_indexes WHERE tablename = 'theirs'"), 1);

    db.source
        .execute("DELETE FROM children; DELETE FROM parents; INSERT INTO parents VALUES (1, 7, 1)");
    job.run().succeeds();
    assert_eq!(db.target.rows("SELECT * FROM parents"), ["1|7"]);
}

#[test]
fn a_run_finishes_what_a_killed_one_began_even_without_its_state() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(FAMILY);
    db.target.admin(
        "CREATE TABLE gate (); GRANT ALL ON gate TO PUBLIC;
         CREATE FUNCTION hold() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN LOCK gate; END';
         CREATE EVENT TRIGGER hold ON ddl_command_end WHEN TAG IN ('CREATE INDEX')
             EXECUTE FUNCTION hold()",
    );
    let mut holder = db.target.begin();
    holder.execute("LOCK gate");
    let killed = db.job(ALL);
    let running = killed.spawn(&["run"]);
    eventually("the index is being built", || {
        db.target
            .count("pg_locks WHERE relation = 'gate'::regclass AND NOT granted")
            == 1
    });
    assert_eq!(db.target.count("children"), 2, "the rows come first");
    running.kill();
    holder.commit();
    db.target.admin("DROP EVENT TRIGGER hold; DROP TABLE gate");

    db.target.execute("INSERT INTO children VALUES (3, 3)");
    let job = db.job(ALL);
    job.run()
        .fails("SqlFailed")
        .says("foreign key children_parent_fkey of public.children could not be built");
    db.target.execute("DELETE FROM children WHERE id = 3");
    job.run().succeeds();
    assert_eq!(catalog::differences(&db.source, &db.target), [NONE, NONE]);
}

#[test]
fn a_copy_in_another_schema_uses_its_own_types_and_sequences() {
    let db = Pair::new(Kind::Postgres);
    db.source.execute(
        r#"CREATE SCHEMA "A p"; SET search_path = "A p"; CREATE TYPE "st'ate" AS ENUM ('a', 'b');
           CREATE SEQUENCE down INCREMENT -1;
           CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('down'), code text,
               state "st'ate" DEFAULT 'a' CHECK (state <> 'b'), states "st'ate"[] DEFAULT '{a}');
           CREATE UNIQUE INDEX ON t (code text_pattern_ops);
           CREATE TABLE u (id int PRIMARY KEY, code text REFERENCES t (code));
           INSERT INTO t (code) VALUES ('x'), ('y')"#,
    );
    let spec = r#"tables: [{source: '"A p".*', target: 'other.{table}'}]"#;
    let job = db.job(&format!("copySchema: true\n{spec}"));
    job.run().succeeds().never_says("not copied");
    let added = db
        .target
        .value("INSERT INTO other.t DEFAULT VALUES RETURNING id, state, states");
    assert_eq!(added, "-3|a|{a}");
    for wrong in ["t (state) VALUES ('b')", "u VALUES (1, 'z')"] {
        assert!(
            db.target
                .try_execute(&format!("INSERT INTO other.{wrong}"))
                .is_err()
        );
    }
}
