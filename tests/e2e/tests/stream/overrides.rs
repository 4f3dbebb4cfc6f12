//! `overrideColumns`, given types, and source columns that change their kind of type.

use redoflow_e2e::Logged;

use crate::{Pair, T};

#[test]
fn an_edit_copies_only_the_tables_whose_values_it_changes() {
    let pair = Pair::of(Logged::Postgres.db(), "postgres");
    pair.source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, email text); CREATE TABLE other (id int PRIMARY KEY);
         INSERT INTO t VALUES (1, 'a'); INSERT INTO other VALUES (1), (2)",
    );
    let spec = |mappings: &str| format!("tables: [{{source: '*', overrideColumns: [{mappings}]}}]");
    let mut job = pair.started(&spec("{target: id, type: bigint}"));
    assert_eq!(pair.rows("SELECT pg_typeof(id) FROM t"), ["bigint"]);
    job.spec = spec("{target: id, type: numeric}");
    assert_eq!(job.run().succeeds().json["rows"]["read"], 0);
    job.spec = spec("{target: email, expression: md5(email)}");
    assert_eq!(job.run().succeeds().json["rows"]["read"], 1);
    pair.source.insert("t", ["2, 'b'"]);
    job.run().succeeds();
    let hashed = pair.source.rows("SELECT id, md5(email) FROM t ORDER BY id");
    assert_eq!(pair.rows("SELECT id, email FROM t"), hashed);
}

#[test]
fn a_new_kind_of_type_is_followed_or_stops_the_stream() {
    let pair = Pair::of(Logged::Postgres.db(), "postgres");
    pair.source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, zip int, day date); \
         INSERT INTO t VALUES (1, 7, '2026-03-01')",
    );
    let job = pair.started(T);
    pair.source
        .execute("ALTER TABLE t ALTER zip TYPE text USING '00' || zip");
    job.run().succeeds();
    assert_eq!(pair.rows("SELECT zip FROM t"), ["007"]);
    pair.source
        .execute("ALTER TABLE t ALTER day TYPE text USING day || ' 00:00'");
    job.run().fails("SchemaChanged").says("is now text");
    pair.execute("ALTER TABLE t ALTER day TYPE text");
    job.run().succeeds();
    pair.assert_equal("SELECT * FROM t");
}
