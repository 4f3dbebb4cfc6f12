//! A stream that leaves a database which the application can move to.

use redoflow_e2e::{Db, Job, Kind, Logged, catalog, eventually_eq};

#[test]
fn a_stream_builds_the_schema_stays_right_under_it_and_keeps_the_sequences_ahead() {
    let source = Logged::Postgres.db();
    let target = Db::new(Kind::Postgres);
    source.execute(
        "CREATE TABLE owners (id serial PRIMARY KEY, mail text CONSTRAINT once UNIQUE);
         CREATE TABLE pets (id serial PRIMARY KEY, keeper int REFERENCES owners ON DELETE CASCADE);
         INSERT INTO owners (mail) VALUES ('a'), ('b'), ('c');
         INSERT INTO pets (keeper) VALUES (3)",
    );
    let job = Job::stream(
        &source,
        &target,
        "copySchema: true\ntables: [{source: '*'}]",
    );
    let running = job.spawn(&["run"]);
    let agrees = || {
        eventually_eq(|| catalog::differences(&source, &target), super::SAME);
        let all = "SELECT * FROM owners o FULL JOIN pets p ON keeper = o.id ORDER BY 1";
        eventually_eq(|| target.rows(all), source.rows(all));
    };
    agrees();

    source.execute(
        "UPDATE owners SET mail = NULL WHERE id = 1; UPDATE owners SET mail = 'a' WHERE id = 2;
         UPDATE owners SET mail = 'b' WHERE id = 1; DELETE FROM owners WHERE id = 3;
         INSERT INTO owners (mail) VALUES ('c'); INSERT INTO pets (keeper) VALUES (4)",
    );
    source
        .execute("ALTER TABLE owners DROP CONSTRAINT once; INSERT INTO owners (mail) VALUES ('a')");
    agrees();

    source.execute("SELECT nextval('pets_id_seq')");
    running.terminate().succeeds();
    let added = target.value("INSERT INTO pets (keeper) VALUES (1) RETURNING id");
    assert_eq!(added, "4");
}

#[test]
fn a_copied_on_update_clause_never_replaces_a_copied_time() {
    let source = Logged::MariaDb.db();
    let target = source.sibling();
    source.execute(
        "CREATE TABLE t (id INT PRIMARY KEY, code INT UNIQUE,
             at DATETIME DEFAULT '2020-01-01' ON UPDATE CURRENT_TIMESTAMP);
         INSERT INTO t (id, code) VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
    );
    let job = Job::stream(&source, &target, "copySchema: true\ntables: [{source: t}]");
    job.run().succeeds();
    source.execute(
        "UPDATE t SET id = 9, at = at WHERE id = 3; UPDATE t SET code = 7, at = at WHERE id = 4;
         UPDATE t SET code = NULL, at = at WHERE id = 1;
         UPDATE t SET code = 1, at = at WHERE id = 2; UPDATE t SET code = 2, at = at WHERE id = 1",
    );
    job.run().succeeds();
    let all = "SELECT * FROM t ORDER BY id";
    assert_eq!(target.rows(all), source.rows(all));

    target.execute("UPDATE t SET code = 8 WHERE id = 1");
    assert_eq!(target.count("t WHERE at > '2020-01-01'"), 1);
}
