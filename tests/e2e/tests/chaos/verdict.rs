//! What the target must hold once the writers and the faults have ended.

use std::collections::BTreeSet;

use redoflow_e2e::Logged;

use crate::stage::{Stage, Target};

/// `catch_up` has the product bring all that the source has, and says whether it reports rejected
/// rows.
pub fn judge(stage: &Stage, catch_up: impl Fn() -> bool) {
    stage.workload().rest();
    stage
        .source
        .execute("UPDATE notes SET text = 'too long' WHERE id = 0");
    // The first finishes an interrupted run, and the second takes what has changed since that
    // began.
    catch_up();
    assert!(catch_up(), "a row is missing, and no reject is reported");
    stage
        .source
        .execute("UPDATE notes SET text = 'fits' WHERE text = 'too long'");
    assert!(
        !catch_up(),
        "rejects are reported after all rows were corrected"
    );

    let queries = [
        "id, balance FROM accounts",
        "id, name FROM items",
        "id FROM events",
        "id FROM bulk",
        "id FROM scratch",
        "id, code, body FROM folders",
        "id, folder FROM files",
        "id, text FROM notes",
    ];
    for query in queries {
        assert_equal(stage, &format!("SELECT {query}"));
    }
    if stage.resource.is_stream() && !matches!(stage.target, Target::Doris(_)) {
        assert_history_is_whole(stage);
    }
}

fn assert_equal(stage: &Stage, query: &str) {
    let mut missing = BTreeSet::from_iter(stage.source.rows(query));
    let mut extra = stage.target_rows(query);
    extra.retain(|row| !missing.remove(row));
    let difference = format!("lacks {missing:?} and has {extra:?} too");
    assert!(
        missing.is_empty() && extra.is_empty(),
        "{query}: the target {difference:.2000}"
    );
}

/// Each update of an account starts where the last one ended, so none is missing or repeated. The
/// account's one snapshot lies on that chain, and its present values are the end.
fn assert_history_is_whole(stage: &Stage) {
    let place = match stage.resource.log() {
        None => "change_scn",
        Some(Logged::Postgres) => "change_lsn",
        Some(Logged::MySql | Logged::MariaDb) => "change_number",
    };
    let history = stage.target_rows(&format!(
        "SELECT id, change_op, before_balance, before_version, balance, version FROM ledger
         ORDER BY {place}, change_seq",
    ));
    let history: Vec<Vec<_>> = history.iter().map(|row| row.split('|').collect()).collect();
    if history
        .iter()
        .any(|row| !["snapshot", "update"].contains(&row[1]))
    {
        let spans = format!(
            "SELECT change_op, COUNT(*), MIN({place}), MAX({place}) FROM ledger GROUP BY change_op"
        );
        panic!(
            "History has a gap; its operations, with their numbers and SCNs: {:?}",
            stage.target_rows(&spans)
        );
    }
    for account in stage
        .source
        .rows("SELECT id, balance, version FROM accounts")
    {
        let account: Vec<_> = account.split('|').collect();
        let rows_of = |operation| {
            history
                .iter()
                .filter(move |row| row[1] == operation)
                .filter(|row| row[0] == account[0])
        };
        let starts: Vec<_> = rows_of("update")
            .map(|row| &row[2..4])
            .chain([&account[1..]])
            .collect();
        let ends: Vec<_> = rows_of("update").map(|row| &row[4..]).collect();
        assert_eq!(
            starts[1..],
            ends,
            "History must hold each change of account {} once",
            account[0]
        );
        let snapshots: Vec<_> = rows_of("snapshot").map(|row| &row[4..]).collect();
        assert!(
            snapshots.len() == 1 && starts.contains(&snapshots[0]),
            "account {account:?} began as {snapshots:?}"
        );
    }
}
