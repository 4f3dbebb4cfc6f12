//! The campaign as far as librdkafka's mock allows. It shows aborted messages and fences nobody, so
//! only faults at a commit are judged by each event arriving once, and the others by none missing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redoflow_e2e::kafka::{Kafka, Request};
use redoflow_e2e::{Db, Job, Logged, Options, Proxy, Running, eventually, setting};
use serde_json::{Value, json};

use crate::campaign::{beside, deal};
use crate::workload::Workload;

const TABLES: &str = "tables: [{source: '{accounts,items,events}'}]";
/// More would outgrow what the mock keeps.
const MOST_FAULTS: u64 = 120;
/// Longer than the stream waits for a reply.
const TOO_LATE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
enum Fault {
    LostReplyToCommit,
    KillAfterCommit,
    Terminate,
    Kill,
    CutLink,
}

struct Scene {
    source: Arc<Db>,
    kafka: Kafka,
    link: Proxy,
    job: Job,
}

#[test]
fn a_stream_to_kafka() {
    use Fault::*;
    let seed = setting("CHAOS_SEED", 1);
    let count = setting("CHAOS_FAULTS", 6).min(MOST_FAULTS) as usize / 2;
    let random = &mut StdRng::seed_from_u64(seed);
    let log = Logged::Postgres;
    let source = Arc::new(log.db_on(&log.server(Options::default())));
    let workload = Mutex::new(Workload::new(source.clone(), true, seed));
    let scene = Scene::new(source);

    let mut suffer = |deck: Vec<Fault>| {
        let step = || workload.lock().unwrap().step();
        beside(Duration::from_millis(20), step, || {
            for fault in deal(deck, count, random) {
                println!("{fault:?}");
                scene.suffer(fault, Duration::from_millis(random.random_range(0..1500)));
            }
        });
        workload.lock().unwrap().rest();
        scene.job.run().succeeds();
        scene.assert_topics_add_up();
    };
    suffer(vec![LostReplyToCommit, KillAfterCommit, Terminate]);
    scene.assert_each_change_is_there_once();
    suffer(vec![Kill, CutLink, LostReplyToCommit]);
}

impl Scene {
    fn new(source: Arc<Db>) -> Scene {
        source.execute(
            "ALTER TABLE items REPLICA IDENTITY FULL; ALTER TABLE events REPLICA IDENTITY FULL",
        );
        let kafka = Kafka::mock();
        let link = Proxy::to(&kafka.servers);
        kafka.advertise(&link.address());
        let patience = json!({"message.timeout.ms": "5000", "socket.timeout.ms": "20000"});
        let target = kafka.endpoint(json!({"properties": patience}));
        let job = Job::stream(&*source, target, TABLES);
        job.run().succeeds();
        Scene {
            source,
            kafka,
            link,
            job,
        }
    }

    fn suffer(&self, fault: Fault, delay: Duration) {
        let mut running = self.start();
        std::thread::sleep(delay);
        match fault {
            Fault::LostReplyToCommit => {
                self.kafka.answer_after(Request::EndTxn, TOO_LATE);
                running.wait_for("trying again");
            }
            Fault::KillAfterCommit => {
                self.kafka.answer_after(Request::EndTxn, TOO_LATE);
                eventually("it commits", || {
                    !self.kafka.has_answers_for(Request::EndTxn)
                });
                running.signal("KILL");
            }
            Fault::Terminate => {}
            Fault::Kill => running.signal("KILL"),
            Fault::CutLink => {
                self.link.cut();
                std::thread::sleep(delay);
            }
        }
        running.terminate();
    }

    /// Returns once it has delivered a change.
    fn start(&self) -> Running {
        let delivered = || self.kafka.offsets("PREFIX.public.events");
        let before = delivered();
        let running = self.job.spawn(&["run"]);
        eventually("it delivers", || delivered() > before);
        running
    }

    fn events(&self, table: &str) -> impl Iterator<Item = (String, Value)> {
        let messages = self.kafka.read(&format!("PREFIX.public.{table}"));
        messages
            .into_iter()
            .filter_map(|it| Some((it.key?, it.value)))
    }

    fn assert_topics_add_up(&self) {
        for (table, column) in [
            ("accounts", "balance"),
            ("items", "version"),
            ("events", "id"),
        ] {
            let last_events = BTreeMap::from_iter(self.events(table));
            let rows = last_events.values().map(|event| &event["after"]);
            let rows = rows.filter(|row| !row.is_null());
            let rows = rows.map(|row| format!("{}|{}", row["id"], row[column]));
            let expected = self
                .source
                .rows(&format!("SELECT id, {column} FROM {table}"));
            assert_eq!(
                BTreeSet::from_iter(rows),
                BTreeSet::from_iter(expected),
                "{table}"
            );
        }
    }

    /// Each event of a key starts where its last one ended.
    fn assert_each_change_is_there_once(&self) {
        for table in ["accounts", "items", "events"] {
            let mut rows = BTreeMap::new();
            for (key, event) in self.events(table).filter(|(_, event)| !event.is_null()) {
                let last: Option<Value> = rows.insert(key, event["after"].clone());
                let last = last.unwrap_or_default();
                let is_same = |name: &str| event["before"][name] == last[name];
                let has_chain = ["id", "balance", "version"].into_iter().all(is_same);
                assert!(has_chain, "{event} follows {last}");
            }
        }
    }
}
