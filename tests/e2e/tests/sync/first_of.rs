//! `watermark.firstOf`.

use redoflow_e2e::Kind;

use crate::{Pair, figure};

#[test]
fn each_table_takes_the_first_watermark_that_it_has() {
    const SPELLINGS: [&str; 4] = ["updated_at", "last_update", "modified", "Changed_On"];
    let db = Pair::new(Kind::Sqlite);
    let create = |index: usize| {
        let watermark = SPELLINGS[index % 4];
        format!(
            "CREATE TABLE t{index} (id INTEGER PRIMARY KEY, n INTEGER, {watermark} INTEGER);
             INSERT INTO t{index} VALUES (1, 0, 1), (2, 0, 2), (3, 0, 3);"
        )
    };
    db.source.execute(&String::from_iter((0..8).map(create)));
    db.source.execute(
        "CREATE TABLE plain (id INTEGER PRIMARY KEY, modified TEXT);
         INSERT INTO plain VALUES (1, 'z'), (2, 'z')",
    );
    let job = db.job(
        "
         tables:
         - source: '*'
           watermark: {firstOf: [updated_at, last_update, modified, changed_on], lookback: 0s}",
    );
    assert_eq!(figure(&job.run().succeeds(), "read"), 26);
    db.source.execute(
        "UPDATE t3 SET n = 1, changed_on = 4 WHERE id = 1; UPDATE plain SET modified = 'a'",
    );
    // The row at each mark is read again.
    assert_eq!(figure(&job.run().succeeds(), "read"), 8 + 1 + 2);
    db.assert_equal("t3");
    db.assert_equal("plain");
}

#[test]
fn a_table_with_neither_key_nor_watermark_is_not_appended_to() {
    let db = Pair::new(Kind::Sqlite);
    db.source
        .execute("CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1)");
    let job = db.job("tables: [{source: '*', writeMode: Insert, watermark: {firstOf: [at]}}]");
    job.run().fails("InvalidSpec").says("add all rows again");
}
