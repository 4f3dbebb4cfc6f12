//! An entry removes only rows in its `targetScope`, and none that another entry has.

use crate::Pair;

on_each_database!(
    a_soft_delete_spares_a_row_in_another_scope,
    rows_trade_scopes,
    overlapping_scopes_keep_the_rows_of_both_entries,
);

const STOCK: &str = "CREATE TABLE t (id {int} PRIMARY KEY, depot {int}, gone {int})";

fn a_soft_delete_spares_a_row_in_another_scope(db: Pair) {
    db.both(STOCK);
    db.source.insert("t", ["1, 1, 1", "2, 1, 1"]);
    db.target.insert("t", ["1, 1, 0", "2, 2, 0"]);
    let entry = "source: t, targetScope: t.depot = 1 AND id > 0, deletes: {when: gone = 1}";
    db.job(&format!("tables: [{{{entry}, markDeleted: {{column: gone, value: '1'}}}}]")).run().succeeds();
    assert_eq!(db.rows(), ["1|1|1", "2|2|0"]);

    // The row that stays is no reject, though it could not be deleted.
    db.target.execute("CREATE TABLE c (up {int}, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE)");
    db.target.insert("c", ["2"]);
    db.job(&format!("tables: [{{{entry}}}]")).run().succeeds();
    assert_eq!(db.rows(), ["2|2|0"]);
}

fn rows_trade_scopes(db: Pair) {
    db.both(STOCK);
    db.source.insert("t", ["1, 1, 0", "2, 2, 0", "3, 1, 0", "4, 2, 0"]);
    for mode in ["deletes: {compareKeysEvery: 0s}", "writeMode: Overwrite"] {
        let entry = |depot| format!("{{source: t, where: depot = {depot}, targetScope: depot = {depot}, {mode}}}");
        let job = db.job(&format!("tables: [{}, {}]", entry(1), entry(2)));
        job.run().succeeds();
        db.source.execute("UPDATE t SET depot = 3 - depot WHERE id < 3");
        job.run().succeeds();
        db.assert_equal("t");
    }
}

fn overlapping_scopes_keep_the_rows_of_both_entries(db: Pair) {
    db.both(STOCK);
    db.source.insert("t", ["1, 4, 0", "2, 5, 0", "3, 5, 0", "4, 6, 0"]);
    db.target.insert("t", ["9, 5, 0"]);
    let job = |mode: &str| {
        db.job(&format!(
            "tables: [{{source: t, where: id < 3, targetScope: depot <= 5, {mode}}},
                      {{source: t, where: id > 2, targetScope: depot >= 5, {mode}}}]"
        ))
    };
    job("deletes: {compareKeysEvery: 0s}").run().succeeds();
    db.assert_equal("t");
    job("deletes: {compareKeysEvery: 0s}").spawn(&["verify", "--repair"]).finish().fails("share no row");
    job("writeMode: Overwrite").run().says("share no row").exits(2);
    db.assert_equal("t");
}
