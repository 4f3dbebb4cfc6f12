//! The Kafka target. Tests that take [`Kafka::any`] also run on the broker of `make test-real`.

mod checking;
mod debezium;
mod delivery;
mod events;
mod import;

use redoflow_e2e::kafka::{Kafka, Message};
use redoflow_e2e::{Db, Logged};

const ITEMS: &str = "PREFIX.public.items";

/// PostgreSQL with the table `items`, whose ids count from 1.
fn items(rows: u64) -> Db {
    let source = Logged::Postgres.db();
    source.execute(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, name text);
         ALTER TABLE items REPLICA IDENTITY FULL;
         INSERT INTO items SELECT id, 'item' FROM generate_series(1, {rows}) id;
         ANALYZE items"
    ));
    source
}

/// Each message as `KEY OP`, by key and then in its order.
fn outline(kafka: &Kafka, topic: &str) -> Vec<String> {
    let mut messages = kafka.read(topic);
    messages.sort_by_key(|message| message.key.clone());
    let line = |Message { key, value, .. }: &Message| {
        let operation = value["op"].as_str().unwrap_or("tombstone");
        format!("{} {operation}", key.as_deref().unwrap_or("-"))
    };
    messages.iter().map(line).collect()
}

/// The ids of the new rows, in ascending order.
fn ids(messages: &[Message]) -> Vec<u64> {
    let id = |message: &Message| message.value["after"]["id"].as_u64();
    let mut ids = Vec::from_iter(messages.iter().filter_map(id));
    ids.sort_unstable();
    ids
}
