//! CdcStreams from each log.

use redoflow_e2e::{Db, Job, Kind, Lake, Logged};

use crate::{assert_mirrors, fill};

fn mirror_and_history(source: Db, lake: Lake) {
    let source = fill(source, 20);
    if source.kind == Kind::Oracle {
        source.execute("ALTER TABLE t ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
    }
    let job = Job::stream(
        &source,
        &lake,
        "tables: [{source: t}, {source: t, target: log, writeMode: History}]",
    );
    job.run().succeeds();
    let outdated = job.twin();
    source.execute(
        "UPDATE t SET name = 'once' WHERE id = 1; UPDATE t SET name = 'twice' WHERE id = 1;
         DELETE FROM t WHERE id = 2; UPDATE t SET id = 2 WHERE id = 3; INSERT INTO t VALUES (21, NULL, NULL)",
    );
    job.run().succeeds();
    assert_mirrors(&lake, &source);

    // The position in the target outranks the saved one.
    source.execute("DELETE FROM t WHERE id = 21");
    outdated.run().succeeds();
    assert_mirrors(&lake, &source);
    assert_eq!(
        lake.rows("SELECT change_op, count(*) FROM @log GROUP BY 1 ORDER BY 1"),
        ["delete|2", "insert|1", "snapshot|20", "update|3"]
    );

    source.execute("TRUNCATE TABLE t; INSERT INTO t VALUES (1, 'after', 2)");
    source.execute(
        "ALTER TABLE t ADD note {varchar}(9); INSERT INTO t VALUES (2, 'new', 2, 'noted')",
    );
    outdated.run().succeeds();
    assert_eq!(
        lake.rows("SELECT * FROM @t ORDER BY id"),
        ["1|after|2|NULL", "2|new|2|noted"]
    );
}

#[test]
fn from_postgres() {
    mirror_and_history(Logged::Postgres.db(), Lake::catalog());
}

#[test]
fn from_mariadb() {
    mirror_and_history(Logged::MariaDb.db(), Lake::folder());
}

#[test]
fn from_oracle() {
    mirror_and_history(Db::new(Kind::Oracle), Lake::folder());
}

#[test]
fn a_row_keeps_a_dropped_column_through_updates_and_changes_of_key() {
    let source = fill(Logged::Postgres.db(), 3);
    let lake = Lake::folder();
    let job = Job::stream(&source, &lake, crate::T);
    job.run().succeeds();
    source.execute("ALTER TABLE t DROP name");
    job.run().succeeds();
    source.execute(
        "BEGIN; UPDATE t SET id = 9 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 9;
         UPDATE t SET version = 2 WHERE id > 1; INSERT INTO t VALUES (4, 4); COMMIT",
    );
    job.run().succeeds();
    assert_eq!(
        lake.rows("SELECT * FROM @t ORDER BY id"),
        ["1|row 2|1", "2|row 1|2", "3|row 3|2", "4|NULL|4"]
    );
}
