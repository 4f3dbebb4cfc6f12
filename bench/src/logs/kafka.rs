//! A stream to librdkafka's mock cluster, beside Debezium's engine writing the same JSON to a file.

use redoflow_e2e::debezium::Debezium;
use redoflow_e2e::kafka::Kafka;
use redoflow_e2e::{Job, Logged};
use serde_json::json;

use super::backlog::Backlog;
use crate::measure::{Table, rows, run, time};
use crate::orders::{ALL, settle};

const TUNED: &str = "
    snapshot.mode=no_data
    max.batch.size=8192
    max.queue.size=32768
    poll.interval.ms=10
    offset.flush.interval.ms=0";

pub fn catching_up() {
    for log in [Logged::Postgres, Logged::MySql] {
        catching_up_from(log);
    }
}

fn catching_up_from(log: Logged) {
    let source = super::source(log);
    let backlog = Backlog::stage(&source);
    if log == Logged::Postgres {
        source.execute("ALTER TABLE orders REPLICA IDENTITY FULL");
    }
    let mut debezium = Debezium::new(&source, &["orders"], TUNED);
    let first_run = debezium.start();
    debezium.finish(first_run);
    let kafka = Kafka::mock();
    let target = kafka.endpoint(json!({"tombstones": false}));
    let job = Job::stream(&source, target, &format!("{ALL}\nstart: {{from: Now}}"));
    run(&job);
    backlog.write();
    settle(&source);

    let mut table = Table::new(&format!("{} changes from {log:?} as events", rows()));
    table.line("redoflow, to the mock cluster", run(&job));
    table.line("Debezium's engine, to a file", time(&debezium.catch_up()));
    assert_eq!(debezium.events().len() as u64, rows());
    // The mock keeps only the last messages, and each commit takes an offset too.
    let offsets = kafka.offsets(&format!("PREFIX.{}.orders", source.schema()));
    assert!(
        (rows()..rows() + rows() / 25).contains(&offsets),
        "{offsets}"
    );
}
