//! The cluster: logging in, and finding or creating topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer as _;
use rdkafka::{Offset, TopicPartitionList};
use redoflow_core::db::Server;
use redoflow_core::{Result, bail, error};

use crate::config::{self, Config};
use crate::errors::{self, Listener};
use crate::producer::Producer;

const LOGIN_PATIENCE: Duration = Duration::from_secs(10);
/// How long a wait is, between two looks.
pub const GLANCE: Duration = Duration::from_millis(100);

/// What a topic is created for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Events,
    State,
    Stage,
}

impl Purpose {
    /// -1 is the broker's default.
    fn partitions(self) -> i32 {
        if self == Purpose::Events { -1 } else { 1 }
    }

    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Purpose::Events => &[],
            // The last segment is never compacted, and each start reads it. Some hosted clusters
            // allow no smaller one.
            Purpose::State => &[
                ("cleanup.policy", "compact"),
                ("segment.bytes", "52428800"),
                ("compression.type", "producer"),
            ],
            Purpose::Stage => &[
                ("cleanup.policy", "delete"),
                ("retention.ms", "-1"),
                ("retention.bytes", "-1"),
                ("compression.type", "producer"),
            ],
        }
    }
}

#[derive(Clone, Copy)]
pub struct TopicLimits {
    pub message_bytes: usize,
    pub is_compacted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Creation {
    Real,
    Rehearsed,
}

pub struct Broker {
    pub config: Config,
    /// It sends outside any transaction. Unlike `admin`, it has a broker create what it asks about.
    pub plain: Producer,
    admin: AdminClient<Listener>,
    /// A broker that has answered.
    broker_id: i32,
    ready: BTreeMap<String, TopicLimits>,
}

impl Broker {
    pub fn log_in(config: Config) -> Result<Broker> {
        let plain = Producer::new(&config.for_producer(), config.patience)?;
        let admin = config.for_admin().create_with_context(Listener::default());
        let admin = admin.map_err(config::invalid)?;
        await_login(&plain, &config)?;
        let mut broker = Broker {
            config,
            plain,
            admin,
            broker_id: 0,
            ready: BTreeMap::new(),
        };
        let any_topic = Some("redoflow_state");
        let cluster = broker.client().fetch_metadata(any_topic, LOGIN_PATIENCE);
        let cluster = cluster.map_err(errors::of)?;
        let ids = Vec::from_iter(cluster.brokers().iter().map(|it| it.id()));
        broker.broker_id = match ids.contains(&cluster.orig_broker_id()) {
            true => cluster.orig_broker_id(),
            false => ids.first().copied().unwrap_or(0),
        };
        Ok(broker)
    }

    /// Other topics are another target, which has none of the rows.
    pub fn server(&self) -> Result<Server> {
        let Some(cluster) = self.client().fetch_cluster_id(self.config.patience) else {
            bail!(ConnectionFailed, "the cluster does not tell its id");
        };
        Ok(Server {
            identity: format!("kafka:{cluster}:{}", self.config.prefix),
            user: self.config.user.clone(),
            default_schema: String::new(),
        })
    }

    fn client(&self) -> &Client<Listener> {
        self.admin.inner()
    }

    pub fn has(&self, topic: &str) -> Result<bool> {
        Ok(self.ready.contains_key(topic) || self.is_listed(self.client(), topic)?)
    }

    fn is_listed(&self, client: &Client<Listener>, topic: &str) -> Result<bool> {
        let found = client.fetch_metadata(Some(topic), self.config.patience);
        let found = found.map_err(errors::of)?;
        let Some(listed) = found.topics().first() else {
            return Ok(false);
        };
        match listed.error().map(Code::from) {
            None => Ok(true),
            Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => Ok(false),
            Some(code) => Err(errors::of_code(code, "").at(format_args!("topic {topic}"))),
        }
    }

    /// Fails as [`Broker::provide`] would, and creates nothing.
    pub fn rehearse(&self, topic: &str, purpose: Purpose) -> Result<()> {
        match self.has(topic)? {
            true => self.limits(topic, purpose).map(drop),
            false => self.create(topic, purpose, Creation::Rehearsed),
        }
    }

    /// Creates the topic if it is missing.
    pub fn provide(&mut self, topic: &str, purpose: Purpose) -> Result<TopicLimits> {
        if let Some(limits) = self.ready.get(topic) {
            return Ok(*limits);
        }
        if !self.has(topic)? {
            self.create(topic, purpose, Creation::Real)?;
            self.await_topic(topic)?;
        }
        let limits = self.limits(topic, purpose)?;
        self.ready.insert(topic.to_owned(), limits);
        Ok(limits)
    }

    /// A cluster that takes no such request may still create the topic when it is asked for.
    fn create(&self, topic: &str, purpose: Purpose, creation: Creation) -> Result<()> {
        let mut wanted = NewTopic::new(topic, purpose.partitions(), TopicReplication::Fixed(-1));
        wanted.config = purpose.settings().to_vec();
        let ask = |broker_id: Option<i32>| {
            let options = self.options().broker_id(broker_id);
            let options = options.validate_only(creation == Creation::Rehearsed);
            match block_on(self.admin.create_topics([&wanted], &options)) {
                Ok(mut results) => results.pop()?.err().map(|(_, code)| code),
                Err(KafkaError::AdminOp(code)) => Some(code),
                Err(_) => Some(Code::Fail),
            }
        };
        let refusal = match ask(Some(self.broker_id)) {
            // Under ZooKeeper a broker does not pass it on.
            Some(Code::NotController) => ask(None),
            refusal => refusal,
        };
        match refusal {
            None | Some(Code::TopicAlreadyExists | Code::UnsupportedFeature) => Ok(()),
            Some(code) => {
                Err(errors::of_code(code, "").at(format_args!("cannot create the topic {topic}")))
            }
        }
    }

    fn await_topic(&self, topic: &str) -> Result<()> {
        let deadline = Instant::now() + self.config.patience;
        // The second question has `admin` forget that the topic was missing.
        while !self.is_listed(self.plain.native.client(), topic)? || !self.has(topic)? {
            if Instant::now() > deadline {
                bail!(
                    ConnectionFailed,
                    "the topic {topic} has not appeared; if the cluster creates none, create it by hand"
                );
            }
            std::thread::sleep(GLANCE);
        }
        Ok(())
    }

    fn limits(&self, topic: &str, purpose: Purpose) -> Result<TopicLimits> {
        let settings = self.settings(topic)?;
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let policy = setting("cleanup.policy");
        let expires = policy.contains("delete")
            && [setting("retention.ms"), setting("retention.bytes")] != ["-1", "-1"];
        if expires && purpose != Purpose::Events {
            let wanted = purpose.settings().iter();
            let wanted = Vec::from_iter(wanted.map(|(name, value)| format!("{name}={value}")));
            bail!(
                Unsupported,
                "the topic {topic} would lose what redoflow keeps there; give it {}",
                wanted.join(",")
            );
        }
        let of_topic = setting("max.message.bytes").parse().unwrap_or(usize::MAX);
        Ok(TopicLimits {
            message_bytes: self.config.message_bytes.min(of_topic),
            is_compacted: policy.contains("compact"),
        })
    }

    /// Empty if the cluster does not tell them, or not to this user.
    fn settings(&self, topic: &str) -> Result<BTreeMap<String, String>> {
        let options = self.options().broker_id(self.broker_id);
        let resource = ResourceSpecifier::Topic(topic);
        let described = match block_on(self.admin.describe_configs([&resource], &options)) {
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => Vec::new(),
            described => described.map_err(errors::of)?,
        };
        let entries = described.into_iter().flatten().flat_map(|it| it.entries);
        Ok(entries
            .filter_map(|it| Some((it.name, it.value?)))
            .collect())
    }

    /// The offset after the last record of the first partition, committed or not.
    pub fn end_of(&self, topic: &str) -> Result<i64> {
        let deadline = Instant::now() + LOGIN_PATIENCE;
        loop {
            let ends = self
                .client()
                .fetch_watermarks(topic, 0, self.config.patience);
            match ends.map_err(errors::of) {
                // A new partition takes a moment to get its leader.
                Err(error) if error.reason.is_transient() && Instant::now() < deadline => {
                    std::thread::sleep(GLANCE);
                }
                ends => return ends.map(|(_, end)| end).map_err(|error| error.at(topic)),
            }
        }
    }

    /// Frees the space before `offset` in the first partition, if the cluster allows it.
    pub fn trim(&self, topic: &str, offset: i64) {
        let mut before = TopicPartitionList::new();
        let trimmed = before
            .add_partition_offset(topic, 0, Offset::Offset(offset))
            .and_then(|()| block_on(self.admin.delete_records(&before, &self.options())))
            .and_then(|after| after.elements().iter().try_for_each(|it| it.error()));
        if let Err(cause) = trimmed {
            tracing::warn!("{topic} keeps events that have been delivered: {cause}");
        }
    }

    fn options(&self) -> AdminOptions {
        AdminOptions::new().request_timeout(Some(self.config.patience))
    }
}

/// The client tries for ever, and tells why it fails only on the side.
fn await_login(producer: &Producer, config: &Config) -> Result<()> {
    let deadline = Instant::now() + LOGIN_PATIENCE.min(config.patience);
    let mut cause = "no broker answers".to_owned();
    while Instant::now() < deadline {
        if producer.native.client().fetch_cluster_id(GLANCE).is_some() {
            return Ok(());
        }
        producer.native.poll(Duration::from_millis(5));
        match producer.native.context().take_connection_error() {
            Some(error) if error.reason.is_transient() => cause = error.message,
            Some(error) => return Err(error),
            None => {}
        }
    }
    let servers = &config.servers;
    Err(error!(
        ConnectionFailed,
        "cannot reach {servers}: {cause}; check the URL, and whether that listener wants `tls` or `secretRef`"
    ))
}
