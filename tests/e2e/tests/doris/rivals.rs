//! Several resources that write one table.

use crate::Pair;

on_both!(a_rival_is_seen_until_it_is_disowned);

fn a_rival_is_seen_until_it_is_disowned(db: Pair) {
    db.fill(1, 2);
    let mut other = db.job("tables: [{source: t, where: id = 2}]");
    other.name = "other".into();
    other.run().succeeds();

    let overwrite = db.job("tables: [{source: t, where: id = 1, writeMode: Overwrite}]");
    overwrite.check().exits(1).says("syncjob/default/other");
    overwrite.run().exits(1).says("redoflow disown");
    assert_eq!(db.rows(), ["2|n2"]);

    overwrite.spawn(&["disown", "other"]).finish().succeeds();
    overwrite.run().succeeds();
    assert_eq!(db.rows(), ["1|n1"]);

    // The claim outlasts the table that Overwrite has replaced.
    other.spec = "tables: [{source: t, deletes: {compareKeysEvery: 0s}}]".into();
    other.run().exits(1).says("syncjob/default/test");
}

on_both!(a_soft_delete_spares_a_row_in_another_scope);

fn a_soft_delete_spares_a_row_in_another_scope(db: Pair) {
    db.fill(1, 3);
    db.job("tables: [{source: t}]").run().succeeds();
    db.job("tables: [{source: t, targetScope: id < 3, deletes: {when: id > 1}}]").run().succeeds();
    assert_eq!(db.rows(), ["1|n1", "3|n3"]);
}
