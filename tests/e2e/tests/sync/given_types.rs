//! `columns[].type` and `typeMappings`.

use redoflow_e2e::{Db, Doris, Flavor, Job, Kind};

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
