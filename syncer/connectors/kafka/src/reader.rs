//! Reads the committed records of our own topics, which use their first partition only.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::{Offset, TopicPartitionList};
use redoflow_core::{Result, bail};

use crate::broker::GLANCE;
use crate::config::{self, Config};
use crate::errors::{self, Listener};

pub struct Reader {
    consumer: BaseConsumer<Listener>,
    topic: String,
    patience: Duration,
}

impl Reader {
    pub fn new(config: &Config, topic: &str) -> Result<Reader> {
        let consumer = config
            .for_consumer()
            .create_with_context(Listener::default());
        Ok(Reader {
            consumer: consumer.map_err(config::invalid)?,
            topic: topic.to_owned(),
            patience: config.patience,
        })
    }

    /// Where the first open transaction begins, and so where reading ends.
    pub fn decided_end(&self) -> Result<i64> {
        let ends = self
            .consumer
            .fetch_watermarks(&self.topic, 0, self.patience);
        Ok(ends.map_err(errors::of)?.1)
    }

    /// Waits until no transaction is open before `offset`.
    pub fn await_decisions(&self, offset: i64) -> Result<()> {
        let deadline = Instant::now() + self.patience;
        while self.decided_end()? < offset {
            if Instant::now() > deadline {
                bail!(
                    DatabaseBusy,
                    "a transaction is still open in {}",
                    self.topic
                );
            }
            std::thread::sleep(GLANCE);
        }
        Ok(())
    }

    pub fn start_at(&self, offset: i64) -> Result<()> {
        let start = match offset {
            0 => Offset::Beginning,
            _ => Offset::Offset(offset),
        };
        let mut partition = TopicPartitionList::new();
        partition
            .add_partition_offset(&self.topic, 0, start)
            .and_then(|()| self.consumer.assign(&partition))
            .map_err(errors::of)
    }

    /// `None` at the end.
    pub fn next(&self) -> Result<Option<OwnedMessage>> {
        let deadline = Instant::now() + self.patience;
        while Instant::now() < deadline {
            match self.consumer.poll(GLANCE) {
                Some(Ok(message)) => return Ok(Some(message.detach())),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(error)) if !is_harmless(&error) => {
                    return Err(errors::of(error).at(format_args!("cannot read {}", self.topic)));
                }
                _ => {}
            }
        }
        bail!(ConnectionFailed, "reading {} has timed out", self.topic)
    }
}

/// It needs no group, and connects again by itself.
fn is_harmless(error: &KafkaError) -> bool {
    use Code::*;
    matches!(
        error.rdkafka_error_code(),
        Some(GroupAuthorizationFailed | BrokerTransportFailure | AllBrokersDown | Resolve)
    )
}
