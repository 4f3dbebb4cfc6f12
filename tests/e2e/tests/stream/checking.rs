//! What `check` foresees of a stream's start.

use redoflow_e2e::{Job, Logged, Outcome};

use crate::{Pair, T};

fn check_with_state(job: &Job) -> Outcome {
    let state = job.state_dir();
    job.spawn(&["check", "--state", state.to_str().unwrap()])
        .finish()
}

#[test]
fn the_grants_have_the_logging_that_oracle_lacks() {
    let db = Pair::simulated(&[]);
    db.source.execute(
        "CREATE TABLE t (id NUMBER(9) PRIMARY KEY) NOLOGGING; \
         ALTER DATABASE DROP SUPPLEMENTAL LOG DATA",
    );
    let job = db.job(T);
    job.check().fails("SupplementalLoggingOff");
    let script = job.plain(&["check", "--grants"]).succeeds().stdout;
    for statement in script.lines().filter(|line| line.starts_with("ALTER")) {
        db.source.execute(statement);
    }
    job.check().succeeds();

    let ahead = db.job(&format!("start: {{from: Scn, scn: '999999999999'}}\n{T}"));
    ahead.check().fails("InvalidSpec").says("correct start.scn");
}

#[test]
fn a_missing_identity_a_missing_right_and_a_lost_slot_are_foreseen() {
    let pair = Pair::of(Logged::Postgres.db(), "postgres");
    pair.source
        .execute("CREATE TABLE t (id int PRIMARY KEY, n int)");
    let mut job = pair.job("tables: [{source: t, writeMode: History}]");
    let grants = job.spawn(&["check", "--grants"]).finish().succeeds();
    pair.source
        .execute(grants.json["logging"][0].as_str().unwrap());
    job.run().succeeds();
    check_with_state(&job).succeeds();
    // This one looks for the state where there is none.
    job.check().succeeds().says("the saved state is gone");

    let reader = format!("{}_reader", pair.sql().name);
    pair.sql().admin(&format!(
        "CREATE USER {reader} PASSWORD 'secret'; \
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO {reader}"
    ));
    job.target = pair.endpoint().login(&reader, "secret");
    check_with_state(&job)
        .fails("PermissionDenied")
        .says("inserting into");

    job.target = pair.endpoint();
    redoflow_e2e::eventually("the slot is dropped", || {
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                   WHERE database = current_database()";
        pair.source.try_execute(sql).is_ok()
    });
    check_with_state(&job).fails("RedoMissing");
}
