//! librdkafka's mock cluster, or the real one at `KAFKA_SERVERS`, read by Confluent's consumer.
//!
//! The mock fences nobody, shows aborted messages too, and keeps 5 MiB of each partition.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Certificates, Endpoint, Process, python};

pub struct Kafka {
    process: Process,
    control_port: u16,
    pub servers: String,
    /// No other test has it.
    pub prefix: String,
}

/// A kind of request, by its number in the protocol.
#[derive(Clone, Copy)]
pub enum Request {
    Produce = 0,
    InitProducerId = 22,
    EndTxn = 26,
}

/// An error, by its number in the protocol.
#[derive(Clone, Copy)]
pub enum Refusal {
    MessageTooLarge = 10,
    TopicAuthorizationFailed = 29,
    InvalidTransactionTimeout = 50,
    TransactionalIdAuthorizationFailed = 53,
    ProducerFenced = 90,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub topic: String,
    pub partition: u64,
    pub key: Option<String>,
    /// Null for a tombstone.
    pub value: Value,
    pub headers: Value,
}

impl Message {
    /// From the JSON of `kafka_cluster.py` or `RunDebezium`.
    pub fn parse(message: &Value) -> Message {
        let value = message["value"].as_str();
        Message {
            topic: message["topic"].as_str().unwrap().to_owned(),
            partition: message["partition"].as_u64().unwrap(),
            key: message["key"].as_str().map(String::from),
            value: value.map_or(Value::Null, |text| serde_json::from_str(text).unwrap()),
            headers: message["headers"].clone(),
        }
    }
}

impl Kafka {
    pub fn mock() -> Kafka {
        Kafka::start(None)
    }

    /// The real cluster if there is one.
    pub fn any() -> Kafka {
        Kafka::start(std::env::var("KAFKA_SERVERS").ok())
    }

    fn start(real_servers: Option<String>) -> Kafka {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/python/kafka_cluster.py");
        let mut process = Process::spawn(python().arg(script).args(real_servers), "KILL");
        let ready = process.wait_for("ready ");
        let (port, servers) = ready.split_once(' ').unwrap();
        Kafka {
            control_port: port.parse().unwrap(),
            servers: servers.to_owned(),
            prefix: format!("test{}", rand::random::<u32>()),
            process,
        }
    }

    /// `settings` are those of `target.kafka` beside the prefix.
    pub fn endpoint(&self, mut settings: Value) -> Endpoint {
        settings["topicPrefix"] = self.prefix.as_str().into();
        Endpoint::new(format!("kafka://{}", self.servers)).with("kafka", settings)
    }

    /// Those that have the prefix in their names, with `PREFIX` in its place.
    pub fn topics(&self) -> Vec<String> {
        let all: BTreeMap<String, u32> =
            serde_json::from_value(self.call(json!(["topics"]))).unwrap();
        let own = all.keys().filter(|name| name.contains(&self.prefix));
        own.map(|name| name.replace(&self.prefix, "PREFIX"))
            .collect()
    }

    /// A partition at a time. `PREFIX` in `topic` stands for the prefix.
    pub fn read(&self, topic: &str) -> Vec<Message> {
        self.records(topic).iter().map(Message::parse).collect()
    }

    /// Also for a topic whose values are no JSON.
    pub fn keys(&self, topic: &str) -> Vec<String> {
        let key = |record: &Value| record["key"].as_str().unwrap_or_default().to_owned();
        self.records(topic).iter().map(key).collect()
    }

    /// How many offsets its partitions have used. A commit takes one in each that it has written.
    pub fn offsets(&self, topic: &str) -> u64 {
        let topic = topic.replace("PREFIX", &self.prefix);
        self.call(json!(["offsets", topic])).as_u64().unwrap()
    }

    fn records(&self, topic: &str) -> Vec<Value> {
        let records = self.call(json!(["read", topic.replace("PREFIX", &self.prefix)]));
        serde_json::from_value(records).unwrap()
    }

    /// The address at which the mock tells clients to find it.
    pub fn advertise(&self, address: &str) {
        self.call(json!(["advertise", address]));
    }

    /// Gives the port of a front that wants a client certificate.
    pub fn serve_tls(&self, certificates: &Certificates) -> u64 {
        let [chain, key, ca] =
            ["server.crt", "server.key", "ca.crt"].map(|it| certificates.path(it));
        self.call(json!(["serve_tls", chain, key, ca]))
            .as_u64()
            .unwrap()
    }

    /// The next such request for which no answer has been chosen yet fails.
    pub fn refuse(&self, request: Request, refusal: Refusal) {
        self.call(json!(["answer", request as i32, refusal as i32, 0]));
    }

    /// The same, but it takes effect at once and is answered late.
    pub fn answer_after(&self, request: Request, delay: Duration) {
        self.call(json!([
            "answer",
            request as i32,
            0,
            delay.as_millis() as u64
        ]));
    }

    /// Some of the answers that were chosen still await their request.
    pub fn has_answers_for(&self, request: Request) -> bool {
        self.call(json!(["answers_left", request as i32])) != 0
    }

    pub fn refuse_topic(&self, topic: &str, refusal: Refusal) {
        let topic = topic.replace("PREFIX", &self.prefix);
        self.call(json!(["refuse_topic", topic, refusal as i32]));
    }

    fn call(&self, call: Value) -> Value {
        let mut connection = TcpStream::connect(("127.0.0.1", self.control_port)).unwrap();
        writeln!(connection, "{call}").unwrap();
        let answer = serde_json::from_reader(std::io::BufReader::new(connection));
        answer.unwrap_or_else(|_| panic!("{call} has failed: {}", self.process.stderr()))
    }
}

impl From<&Kafka> for Endpoint {
    fn from(kafka: &Kafka) -> Endpoint {
        kafka.endpoint(json!({}))
    }
}
