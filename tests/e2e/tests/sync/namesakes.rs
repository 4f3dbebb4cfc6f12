//! A new source row is judged together with the older rows that have its target key.

use crate::Pair;

on_each_database!(
    a_shard_does_not_replace_the_row_of_another,
    a_dead_row_spares_its_live_namesake,
    a_computed_key_and_a_query_are_judged_like_a_table
);

fn a_shard_does_not_replace_the_row_of_another(db: Pair) {
    for shard in ["s1", "s2"] {
        db.source.execute(&format!("CREATE TABLE {shard} (id {{int}} PRIMARY KEY, version {{int}})"));
    }
    db.source.insert("s1", ["1, 1", "2, 2"]);
    db.source.insert("s2", ["3, 3"]);
    let job = db.job("tables: [{source: 's*', target: t, watermark: {columns: [version]}}]");
    job.run().succeeds();
    job.run().succeeds();
    db.source.insert("s2", ["1, 4"]);
    job.run().fails("RowRejected").says("several different rows");
    assert_eq!(db.rows(), ["1|1", "2|2", "3|3"]);
}

fn a_dead_row_spares_its_live_namesake(db: Pair) {
    db.source.execute("CREATE TABLE t (id {int} PRIMARY KEY, member {int}, gone {int}, version {int})");
    db.target.execute("CREATE TABLE t (member {int} PRIMARY KEY, id {int}, gone {int}, version {int})");
    db.source.insert("t", ["1, 7, 1, 1", "2, 7, 0, 2", "3, 8, 0, 3"]);
    let job = db.job("tables: [{source: t, deletes: {when: gone = 1}, watermark: {columns: [version]}}]");
    job.run().succeeds();
    job.run().succeeds();
    db.source.execute("UPDATE t SET version = 4 WHERE id = 1");
    job.run().succeeds();
    assert_eq!(db.target.rows("SELECT id FROM t ORDER BY 1"), ["2", "3"]);
}

fn a_computed_key_and_a_query_are_judged_like_a_table(db: Pair) {
    db.source.execute("CREATE TABLE t (name {varchar}(9), version {int})");
    db.target.execute("CREATE TABLE t (name {varchar}(9) PRIMARY KEY, version {int})");
    let computed = "source: t, columns: [{target: name, expression: lower(name)}, {target: version, source: version}]";
    for (name, entry) in [("computed", computed), ("query", "query: SELECT * FROM t")] {
        db.both("DELETE FROM t");
        db.source.insert("t", ["'a', 1", "'b', 2"]);
        let watermark = "{columns: [version], lookback: 0s, lateCommits: LookbackOnly}";
        let mut job = db.job(&format!("tables: [{{{entry}, target: t, watermark: {watermark}}}]"));
        job.name = name.into();
        job.run().succeeds();
        db.source.insert("t", ["'c', 3"]);
        job.run().succeeds();
        db.source.insert("t", ["'a', 4"]);
        job.run().fails("RowRejected").says("several different rows");
        assert_eq!(db.rows(), ["a|1", "b|2", "c|3"], "{name}");
    }
}
