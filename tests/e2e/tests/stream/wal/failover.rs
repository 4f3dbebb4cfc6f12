//! A promoted standby has the same system id, and may have lost commits.

use redoflow_e2e::{Db, eventually};

use super::{TABLE, private};
use crate::{ALL, Pair, T};

fn wait_until_replayed(standby: &Db, primary: &Db) {
    let end = primary.value("SELECT pg_current_wal_insert_lsn()");
    primary.execute("SELECT pg_logical_emit_message(true, 'test', '')");
    let sql = format!("SELECT (pg_last_wal_replay_lsn() >= '{end}')::text");
    eventually("the standby has caught up", || {
        standby.value(&sql) == "true"
    });
}

/// Copies the slot's file and its log, much as Patroni does for servers that do not synchronise slots.
fn standby_with_slot(primary: &Db) -> Db {
    let standby = primary.on_standby();
    let data = |db: &Db| db.server().folder().join("data");
    standby.server().stop();
    let copy = std::process::Command::new("cp")
        .args(["--archive", "--update"])
        .args(["pg_replslot", "pg_wal"].map(|folder| data(primary).join(folder)))
        .arg(data(&standby))
        .status();
    assert!(copy.unwrap().success());
    standby.server().start();
    standby
}

#[test]
fn a_failover_goes_on_only_if_the_standby_has_every_commit() {
    let pair = private(&["--hot_standby_feedback=on"]);
    pair.source.execute(TABLE);
    let mut job = pair.started(T);
    let [current, lagging] = [(); 2].map(|()| standby_with_slot(&pair.source));
    lagging.admin("SELECT pg_promote()");
    pair.source
        .execute("INSERT INTO t VALUES (1, 'not on the lagging one')");
    let hosts = format!("{},{}", current.address(), pair.source.address());
    job.source = job
        .source
        .url(pair.source.url().replace(&pair.source.address(), &hosts));
    job.run().succeeds();

    pair.source.execute("INSERT INTO t VALUES (2, 'unread')");
    wait_until_replayed(&current, &pair.source);
    pair.source.server().stop();
    job.check()
        .fails("ConnectionFailed")
        .says("it is a standby");
    current.admin("SELECT pg_promote()");
    let pair = Pair {
        source: current,
        ..pair
    };
    pair.source
        .execute("INSERT INTO t VALUES (3, 'on the new primary')");
    job.run().succeeds().never_says("copied again");
    pair.assert_equal(ALL);

    let pair = Pair {
        source: lagging,
        ..pair
    };
    pair.source
        .execute("INSERT INTO t SELECT n, 'own' FROM generate_series(2, 5000) n");
    job.source = job.source.url(pair.source.url());
    job.run().fails("SourceChanged").says("does not descend");
    job.spec = format!("onRedoMissing: Snapshot\n{T}");
    job.run().succeeds();
    pair.assert_equal(ALL);
}
