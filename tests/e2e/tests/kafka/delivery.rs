//! Each event arrives once, whatever becomes of a transaction.

use std::time::Duration;

use redoflow_e2e::kafka::{Kafka, Refusal, Request};
use redoflow_e2e::{Db, Job, eventually};
use serde_json::json;

use crate::{ITEMS, ids, items};

const TABLES: &str = "tables: [{source: items}]";
const NEVER: Duration = Duration::from_secs(3600);

fn up_to(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

fn insert(source: &Db, first: u64, last: u64) {
    source.execute(&format!(
        "INSERT INTO items SELECT id, 'item' FROM generate_series({first}, {last}) id"
    ));
}

/// The commits before it are answered as usual. A takeover has one.
fn lose_reply_to_commit(kafka: &Kafka, nth: usize) {
    for _ in 1..nth {
        kafka.answer_after(Request::EndTxn, Duration::ZERO);
    }
    kafka.answer_after(Request::EndTxn, NEVER);
}

fn state_has(kafka: &Kafka, kind: &str, key: &str) -> bool {
    let topic = format!("redoflow_state.PREFIX.{kind}.default.test");
    kafka.keys(&topic).iter().any(|it| it.starts_with(key))
}

#[test]
fn a_stream_goes_on_from_the_position_in_kafka() {
    let (source, kafka) = (items(2), Kafka::mock());
    let settings =
        json!({"properties": {"message.timeout.ms": "4000", "socket.timeout.ms": "9000"}});
    let job = Job::stream(&source, kafka.endpoint(settings), TABLES);
    job.run().succeeds();

    insert(&source, 3, 4);
    lose_reply_to_commit(&kafka, 2);
    job.run().succeeds().says("trying again");
    assert_eq!(ids(&kafka.read(ITEMS)), up_to(4));

    insert(&source, 5, 6);
    kafka.answer_after(Request::EndTxn, Duration::ZERO);
    kafka.refuse(Request::EndTxn, Refusal::ProducerFenced);
    job.run().reports("Superseded").never_says("trying again");
}

#[test]
fn a_killed_job_sends_no_committed_range_again() {
    let (source, kafka) = (items(12_000), Kafka::mock());
    let job = Job::sync(&source, kafka.endpoint(json!({"format": "Plain"})), TABLES);
    lose_reply_to_commit(&kafka, 2);
    let running = job.spawn(&["run"]);
    eventually("a range is in", || {
        state_has(&kafka, "syncjob", "marker/range")
    });
    running.kill();
    assert!(kafka.keys(ITEMS).len() < 12_000);
    job.run().succeeds();
    assert_eq!(ids(&kafka.read(ITEMS)), up_to(12_000));
}

#[test]
fn a_message_that_the_broker_finds_too_large_stops_the_run() {
    let (source, kafka) = (items(1), Kafka::mock());
    let job = Job::sync(&source, &kafka, TABLES);
    kafka.answer_after(Request::Produce, Duration::ZERO);
    kafka.refuse(Request::Produce, Refusal::MessageTooLarge);
    job.run().fails("LimitExceeded").says("message.max.bytes");
    job.run().succeeds();
    assert_eq!(ids(&kafka.read(ITEMS)), [1]);
}

#[test]
fn a_copy_that_outlasts_a_transaction_is_staged_and_survives_a_kill() {
    let (source, kafka) = (items(0), Kafka::mock());
    source
        .execute("INSERT INTO items SELECT id, repeat('x', 1000) FROM generate_series(1, 900) id");
    let settings = json!({"properties": {"transaction.timeout.ms": "4000"}});
    let spec = format!("{TABLES}\nrateLimit: {{rowsPerSecond: 150}}");
    let mut job = Job::sync(&source, kafka.endpoint(settings), &spec);
    let mut too_slow = job.spawn(&["run"]);
    too_slow.wait_for("will go by way of redoflow_stage");
    too_slow.kill();
    let aborted = kafka.keys(ITEMS).len();

    // The takeover, a full stage, the rest, and then the markers with the cursor.
    lose_reply_to_commit(&kafka, 4);
    job.spec = format!("{TABLES}\nbatchSize: 100");
    job.target = kafka.endpoint(json!({}));
    let running = job.spawn(&["run"]);
    eventually("the stage is committed", || {
        state_has(&kafka, "syncjob", "cursor/")
    });
    running.kill();
    assert_eq!(kafka.keys(ITEMS).len(), aborted);

    source.execute("DELETE FROM items");
    job.run().succeeds();
    // The mock still shows the aborted messages, which are the first of each partition.
    let mut delivered = ids(&kafka.read(ITEMS));
    assert_eq!(delivered.len(), aborted + 900);
    delivered.dedup();
    assert_eq!(delivered, up_to(900));
}

#[test]
#[ignore = "needs the broker of `make test-real`"]
fn a_real_broker_hides_what_a_killed_or_overtaken_run_has_sent() {
    let (source, kafka) = (items(12_000), Kafka::any());
    let slowly = format!("{TABLES}\nrateLimit: {{rowsPerSecond: 500}}");
    let mut job = Job::stream(&source, &kafka, &slowly);
    let killed = job.spawn(&["run"]);
    eventually("it sends", || kafka.topics().contains(&ITEMS.to_owned()));
    std::thread::sleep(Duration::from_secs(3));
    killed.kill();

    let mut paused = job.spawn(&["run"]);
    std::thread::sleep(Duration::from_secs(8));
    paused.signal("STOP");
    job.spec = TABLES.into();
    job.twin().run().succeeds();
    paused.signal("CONT");
    paused.finish().reports("Superseded");
    assert_eq!(ids(&kafka.read(ITEMS)), up_to(12_000));
}
