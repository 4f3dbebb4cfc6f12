//! What planning must know about Kafka, and the messages for a batch of rows.

use std::time::Duration;

use redoflow_core::data::{Batch, Limits, Type};
use redoflow_core::db::{
    Action, Capabilities, ColumnUse, Delivery, Dialect, SqlDialect, Table, Types, Write,
};
use redoflow_core::{Result, bail};
use redoflow_crds::{EventFormat, Kafka};
use redoflow_events::{Debezium, Encoder, Event, Message, Messages, Operation, Plain};

use crate::broker::TopicLimits;
use crate::frames::Frames;
use crate::topics;

/// Of a record and the batch around it.
const FRAMING_BYTES: usize = 128;

pub struct KafkaDialect {
    pub settings: Kafka,
    capabilities: Capabilities,
}

impl KafkaDialect {
    pub fn new(settings: Kafka) -> Self {
        let capabilities = Capabilities {
            name: "Kafka",
            delivery: Delivery::CommittedEvents,
            max_writers: 1,
            // Its events are up to a hundred times as large.
            batch_bytes: 64 << 10,
            max_name_bytes: usize::MAX,
            commit_interval: Duration::from_millis(100),
            limits: Limits::default(),
        };
        KafkaDialect {
            settings,
            capabilities,
        }
    }

    pub fn topic(&self, write: &Write) -> Result<String> {
        let prefix = self.settings.topic_prefix();
        match write.subject {
            Some(_) => topics::of_table(prefix, &write.table),
            None => Ok(topics::own(&write.table.name, prefix)),
        }
    }

    /// Debezium has no event that says that changes are missing, so its consumers are spared ours.
    pub fn topic_for_gaps(&self) -> String {
        topics::own("redoflow_gaps", self.settings.topic_prefix())
    }

    fn encoder<'a>(&'a self, write: &'a Write, topic: &str) -> Result<Box<dyn Encoder + 'a>> {
        if write.subject.is_none() || self.settings.format() == EventFormat::Plain {
            let name = self.settings.topic_prefix();
            return Ok(Box::new(Plain::new(write, Some(name))));
        }
        Ok(Box::new(Debezium::new(write, topic, &self.settings)?))
    }

    /// Fails with `RowRejected` if the topic would refuse any of them.
    pub fn messages(&self, write: &Write, batch: &Batch, limits: TopicLimits) -> Result<Frames> {
        let topic = self.topic(write)?;
        let encoder = self.encoder(write, &topic)?;
        let mut messages = Messages::new(write, &*encoder);
        let mut frames = Frames::default();
        let mut values = Vec::new();
        for row in batch.rows() {
            values.clear();
            values.extend(row.values());
            let event = Event::of(write, &values);
            if event.operation == Operation::Gap {
                self.add_gap(write, &topic, &event, &mut frames)?;
                continue;
            }
            messages.each(&event, |message| {
                if message.value.is_some() || self.settings.tombstones() {
                    require_acceptable(message, &topic, limits)?;
                    frames.push(&topic, message);
                }
                Ok(())
            })?;
        }
        Ok(frames)
    }

    fn add_gap(&self, write: &Write, topic: &str, gap: &Event<'_>, out: &mut Frames) -> Result<()> {
        let mut value = Vec::new();
        Plain::new(write, Some(self.settings.topic_prefix())).event(gap, &mut value)?;
        let message = Message {
            key: Some(topic.as_bytes()),
            value: Some(&value),
            header: None,
        };
        out.push(&self.topic_for_gaps(), message);
        Ok(())
    }
}

fn require_acceptable(message: Message<'_>, topic: &str, limits: TopicLimits) -> Result<()> {
    if message.key.is_none() && limits.is_compacted {
        bail!(
            RowRejected,
            "{topic} is compacted, and takes no message without a key; set `primaryKey`, or for a truncate \
             leave Truncate out of `operations`"
        );
    }
    let (name, header) = message.header.unwrap_or_default();
    let fields = [message.key, message.value].into_iter().flatten();
    let bytes = fields.map(<[u8]>::len).sum::<usize>() + name.len() + header.len() + FRAMING_BYTES;
    if bytes > limits.message_bytes {
        bail!(
            RowRejected,
            "its message has {bytes} bytes, and {topic} takes {}; raise the topic's max.message.bytes and \
             message.max.bytes under `kafka.properties`, or leave a column out",
            limits.message_bytes
        );
    }
    Ok(())
}

impl Dialect for KafkaDialect {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn usual_name(&self, name: &str) -> String {
        name.into()
    }

    fn explain(&self, write: &Write, _: &Table) -> Result<String> {
        if write.action == Action::Update || write.is_conditional() || write.scope.is_some() {
            bail!(
                Unsupported,
                "a topic has no rows to update; leave out `writeMode: Update`, updateColumns, updateWhen, \
                 versionColumn, markDeleted and targetScope"
            );
        }
        let topic = self.topic(write)?;
        self.encoder(write, &topic)?;
        let key = write.subject.iter().flat_map(|subject| &subject.key);
        Ok(match Vec::from_iter(key.map(String::as_str)).join(", ") {
            key if key.is_empty() => format!("events in the topic {topic}, without a key"),
            key => format!("events in the topic {topic}, keyed by ({key})"),
        })
    }

    fn check_overwrite(&self, _: &Write, _: &Table) -> Result<()> {
        bail!(
            Unsupported,
            "events are only ever added to a topic; use Upsert or Insert in place of Overwrite"
        )
    }

    fn sql(&self) -> Option<&dyn SqlDialect> {
        None
    }
}

impl Types for KafkaDialect {
    fn natural_type(&self, ty: Type, _: ColumnUse) -> Option<(Type, String)> {
        (ty != Type::Unsupported).then(|| (ty, "JSON".into()))
    }
}
