//! The log has no DDL, so the catalog must tell of the values that changed without a row in it.

use super::{TABLE, shared};
use crate::{ALL, Pair, T};

const COPIED_AGAIN: &str = "copied again";

/// Each with the query that shows its outcome.
const CHANGES_OF_VALUES: [(&str, &str); 7] = [
    ("ALTER TABLE t ADD n int DEFAULT 7", "n"),
    ("ALTER TABLE t ALTER n TYPE int USING n * 100", "n"),
    ("ALTER TABLE t DROP n, ADD n int", "n"),
    ("ALTER TABLE t ADD m int DEFAULT 8; VACUUM FULL t", "m"),
    (
        "ALTER TABLE t RENAME n TO x; ALTER TABLE t RENAME m TO n; ALTER TABLE t RENAME x TO m",
        "n, m",
    ),
    ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "moods"),
    ("ALTER TABLE t ALTER id TYPE int USING id + 1000", "name"),
];

fn with_moods() -> Pair {
    let pair = shared();
    pair.source.execute(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t (id int PRIMARY KEY, name text, moods mood[]);
         INSERT INTO t VALUES (1, 'a', '{sad}'), (2, 'b', NULL)",
    );
    pair
}

#[test]
fn values_that_ddl_changed_arrive_after_a_pause() {
    let pair = with_moods();
    let job = pair.started(&format!("maxDeletePercent: 100\n{T}"));
    for (round, (ddl, columns)) in CHANGES_OF_VALUES.iter().enumerate() {
        pair.source.execute(&format!(
            "UPDATE t SET name = 'before {round}' WHERE id = 2; {ddl}"
        ));
        pair.source
            .execute(&format!("INSERT INTO t (id) VALUES (10 + {round})"));
        job.run().succeeds();
        pair.assert_equal(&format!("SELECT id, name, {columns} FROM t"));
    }
}

#[test]
fn values_that_ddl_changes_arrive_while_the_stream_runs() {
    let pair = with_moods();
    let job = pair.started(&format!("maxDeletePercent: 100\n{T}"));
    let _running = pair.following(&job);
    for (ddl, columns) in &CHANGES_OF_VALUES[..3] {
        pair.source.execute(ddl);
        pair.await_equal(&format!("SELECT id, {columns} FROM t"));
    }
    pair.source.execute(
        "BEGIN; ALTER TABLE t ADD fresh text; UPDATE t SET fresh = 'x' WHERE id = 1; COMMIT",
    );
    pair.await_equal("SELECT id, fresh FROM t");
}

/// Between two readings of the catalog, so that only the log has some of the names.
#[test]
fn values_arrive_in_the_columns_that_had_other_names_for_a_while() {
    const SWAP: &str =
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'x'; ALTER TYPE mood RENAME VALUE 'glad' TO 'sad';
                        ALTER TYPE mood RENAME VALUE 'x' TO 'glad'";
    let pair = with_moods();
    let job = pair.started(T);
    for (statements, columns) in [
        (
            "ALTER TABLE t ADD tmp text; UPDATE t SET tmp = 'v'; ALTER TABLE t RENAME tmp TO a",
            "a",
        ),
        (
            "ALTER TABLE t RENAME a TO z; UPDATE t SET name = 'x'; ALTER TABLE t RENAME z TO a",
            "a",
        ),
        (
            "ALTER TABLE t ADD b text; UPDATE t SET b = 'gone'; ALTER TABLE t DROP b, ADD b text",
            "b",
        ),
        (
            "ALTER TABLE t ADD c text; UPDATE t SET c = 'v'; ALTER TABLE t RENAME c TO d; ALTER TABLE t ADD c text",
            "c, d",
        ),
        (
            "ALTER TABLE t RENAME c TO e; UPDATE t SET e = 'gone'; ALTER TABLE t DROP e, ADD e text",
            "e",
        ),
        (
            &format!("{SWAP}; UPDATE t SET moods = '{{sad}}' WHERE id = 2; {SWAP}"),
            "moods",
        ),
    ] {
        pair.source.execute(statements);
        job.run().succeeds();
        pair.assert_equal(&format!("SELECT id, name, {columns} FROM t"));
    }
}

#[test]
fn a_composite_that_has_got_other_fields_stops_the_stream() {
    let pair = shared();
    pair.source.execute(
        "CREATE TYPE place AS (street text, city text); CREATE TABLE t (id int PRIMARY KEY, p place);
         INSERT INTO t VALUES (1, '(Main,Bern)')",
    );
    let job = pair.started(T);
    let change = "ALTER TYPE place DROP ATTRIBUTE street, ADD ATTRIBUTE country text";
    pair.source.execute(change);
    pair.source.execute("INSERT INTO t VALUES (2, '(Oslo,NO)')");
    job.run()
        .fails("TypeUnsupported")
        .says("(city, country) in the source");
    pair.sql().execute(change);
    job.run().succeeds();
    pair.assert_equal("SELECT id, to_json(p)::text FROM t");
}

#[test]
fn ddl_that_changes_no_value_causes_no_copy() {
    let pair = shared();
    pair.source.execute("CREATE TABLE t (id int PRIMARY KEY, name varchar(5), gone int); INSERT INTO t VALUES (1, 'a', 1)");
    let job = pair.started(T);
    for ddl in [
        "VACUUM FULL t; CREATE INDEX ON t (name)",
        "INSERT INTO t VALUES (2, 'b', 2); ALTER TABLE t ADD n int, ALTER name TYPE varchar(9), ALTER name SET NOT NULL",
        "UPDATE t SET gone = 3; ALTER TABLE t DROP gone",
        "BEGIN; INSERT INTO t VALUES (3, 'lost', 3); TRUNCATE t; INSERT INTO t VALUES (1, 'nine long', 4); COMMIT",
    ] {
        pair.source.execute(ddl);
        job.run().succeeds().never_says(COPIED_AGAIN);
        pair.assert_equal(ALL);
    }
    pair.assert_equal("SELECT id, n FROM t");
}

#[test]
fn a_history_gets_the_last_values_of_a_column_and_of_a_table_that_are_gone() {
    let pair = shared();
    pair.source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, born date); CREATE TABLE t_old (id int PRIMARY KEY, name text);
         ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t_old REPLICA IDENTITY FULL",
    );
    let job = pair.started("tables: [{source: 't*', writeMode: History}]");
    pair.source.execute(
        "INSERT INTO t VALUES (1, '2001-02-03'); ALTER TABLE t DROP born; INSERT INTO t VALUES (2);
         INSERT INTO t_old VALUES (1, 'last'); DROP TABLE t_old",
    );
    job.run().succeeds();
    assert_eq!(
        pair.rows("SELECT id, born::text FROM t"),
        ["1|2001-02-03", "2|NULL"]
    );
    assert_eq!(
        pair.rows("SELECT change_op, name FROM t_old"),
        ["insert|last"]
    );
}

#[test]
fn a_table_that_is_made_again_or_swapped_is_copied() {
    let pair = shared();
    pair.source.execute(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 'first'), (2, 'first')"
    ));
    let job = pair.started(T);
    pair.source.execute(&format!(
        "DROP TABLE t; {TABLE}; INSERT INTO t VALUES (2, 'second'), (3, 'second')"
    ));
    job.run().succeeds();
    pair.assert_equal(ALL);
    let _running = pair.following(&job);
    pair.source.execute(
        "CREATE TABLE next (LIKE t INCLUDING ALL); INSERT INTO next VALUES (3, 'third'), (4, 'third');
         BEGIN; ALTER TABLE t RENAME TO former; ALTER TABLE next RENAME TO t; COMMIT; INSERT INTO former VALUES (9, 'no')",
    );
    pair.await_equal(ALL);
}
