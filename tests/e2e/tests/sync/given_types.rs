//! `columns[].type` and `typeMappings`.

use redoflow_e2e::{Db, Doris, Endpoint, Flavor, Job, Kind};
use serde_json::{Value, json};

use crate::{Pair, figure};

on_each_server!(values_fit_the_given_types_or_are_rejected);

fn values_fit_the_given_types_or_are_rejected(db: Pair) {
    db.source.execute(
        "CREATE TABLE t (id {varchar}(9) PRIMARY KEY, price {decimal}(9,3), note {varchar}(20));
         INSERT INTO t VALUES ('a', 1.25, 'abc'); INSERT INTO t VALUES ('b', 1.255, 'abc');
         INSERT INTO t VALUES ('c', 1.25, 'abcd')",
    );
    let job = db.job(&db.kind.sql(
        "
         errorLimit: {rows: 2}
         typeMappings:
         - {source: '{decimal}(9, 2)', target: '{int}'}
         - {source: '{decimal}(*)', target: '{decimal}(5, 2)'}
         - {source: '{varchar}(*)', target: '{varchar}(30)'}
         tables: [{source: t, overrideColumns: [{target: note, type: '{varchar}(3)'}]}]",
    ));
    assert_eq!(figure(&job.run().succeeds(), "rejected"), 2);
    assert_eq!(db.rows(), ["a|1.25|abc"]);
    db.target
        .insert("t", [format!("'{}', 1, 'a'", "x".repeat(30))]);
}

on_each_database!(a_column_is_created_as_it_was_asked_for);

/// `check` warns of a column whose type, as the catalog has it, is not the given one.
fn assert_created_as_given(target: impl Into<Endpoint>, types: &str) {
    let source = Db::new(Kind::Sqlite);
    source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)");
    let column = |(place, ty): (usize, &str)| json!({"target": format!("c{place}"), "expression": "cast(NULL AS text)", "type": ty});
    let columns = Value::from_iter(types.split("; ").enumerate().map(column));
    let spec = format!("tables: [{{source: t, overrideColumns: {columns}}}]");
    let job = Job::sync(&source, target, &spec);
    job.run().succeeds();
    job.plain(&["check"])
        .succeeds()
        .says("ready")
        .never_says("warning");
}

fn a_column_is_created_as_it_was_asked_for(db: Pair) {
    let types = match db.kind {
        Kind::Postgres => {
            "bool; int2; int; int8; numeric; decimal(5); numeric(5,2); real; double precision; \
             text; varchar; varchar(5); char(2); bytea; uuid; json; jsonb; date; time(3); \
             timestamp; timestamp(0) with time zone; interval; inet; macaddr; xml"
        }
        Kind::MariaDb => {
            "boolean; tinyint; integer; bigint unsigned; decimal; numeric(5,2); float; double; \
             char(2); varchar(5); tinytext; mediumtext; varbinary(5); blob; date; time; \
             datetime(3); json"
        }
        Kind::Oracle => {
            "number; integer; number(5); number(5,-2); binary_double; varchar2(5); \
             varchar2(5 char); char(2); nvarchar2(5); raw(5); clob; blob; date; timestamp; \
             timestamp(3) with time zone; timestamp with local time zone"
        }
        Kind::Sqlite => "integer; real; numeric; decimal text; text; blob; datetime; json text",
    };
    assert_created_as_given(&db.target, types);
}

#[test]
fn doris_and_starrocks_create_what_was_asked_for() {
    let types = "boolean; tinyint; integer; largeint; decimal(5); decimal(9,2); double; char(2); \
                 varchar(5); string; date; datetime";
    for flavor in [Flavor::Doris, Flavor::StarRocks] {
        assert_created_as_given(&Doris::new(flavor), types);
    }
}

#[test]
fn a_limit_that_a_type_does_not_spell_out_is_kept_too() {
    let source = Db::new(Kind::Sqlite);
    source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)");
    let long = format!("{} ", "x".repeat(255));
    for (kind, ty, value) in [
        (Kind::Sqlite, "numeric", "0.12345678901234567891"),
        (Kind::MariaDb, "tinytext", &long),
        (Kind::MariaDb, "float", "16777217"),
    ] {
        source.execute(&format!("REPLACE INTO t VALUES (1, '{value}')"));
        let target = Db::new(kind);
        let spec = format!("tables: [{{source: t, overrideColumns: [{{target: v, type: {ty}}}]}}]");
        Job::sync(&source, &target, &spec)
            .run()
            .fails("RowRejected");
    }
}

#[test]
fn bare_numbers_become_integers_in_doris() {
    let source = Db::new(Kind::Oracle);
    let target = Doris::new(Flavor::Doris);
    source.execute(
        "CREATE TABLE t (id NUMBER PRIMARY KEY, price NUMBER(9,2)); INSERT INTO t VALUES (10, 1.25);
         INSERT INTO t VALUES (9, 2.75)",
    );
    let spec = "typeMappings: [{source: NUMBER, target: BIGINT}]\ntables: [{source: t}]";
    let job = Job::sync(&source, &target, spec);
    job.run().succeeds();
    let all = "SELECT id, price FROM t ORDER BY id";
    assert_eq!(target.rows(all), ["9|2.75", "10|1.25"]);
    source.insert("t", ["10.5, 3"]);
    job.run().fails("RowRejected").says("fraction");
    assert_eq!(target.rows(all), ["9|2.75", "10|1.25"]);
}

#[test]
fn a_type_is_a_name_and_a_size_and_nothing_more() {
    let db = Pair::new(Kind::Postgres);
    db.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, n int)");
    for typed in [
        "int default 1",
        "int, extra int",
        "int); SELECT (1",
        "serial",
    ] {
        let column =
            format!("tables: [{{source: t, overrideColumns: [{{target: n, type: '{typed}'}}]}}]");
        db.job(&column).run().fails("InvalidSpec").says(typed);
    }
    let unused = "typeMappings: [{source: date, target: int default 1}]\ntables: [{source: t}]";
    db.job(unused)
        .run()
        .fails("InvalidSpec")
        .says("typeMappings[0]");
    assert!(!db.target.has_table("t"));
}
