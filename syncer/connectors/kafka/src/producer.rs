//! Sending messages, and one Kafka transaction after another.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};
use redoflow_core::{Error, Reason, Result, bail, error};
use redoflow_events::Message;

use crate::config::{self, Config};
use crate::errors::{self, Listener};
use crate::frames::Frames;

const PAUSE: Duration = Duration::from_millis(1);
/// An abort only saves consumers a wait, since the broker or the next producer would do it too.
pub const ABORT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Producer {
    pub native: BaseProducer<Listener>,
    patience: Duration,
}

impl Producer {
    pub fn new(config: &ClientConfig, patience: Duration) -> Result<Producer> {
        let native = config.create_with_context(Listener::default());
        Ok(Producer {
            native: native.map_err(config::invalid)?,
            patience,
        })
    }

    /// To the first partition of one of our own topics. No value removes the key.
    pub fn keep(&self, topic: &str, key: &str, value: Option<&[u8]>) -> Result<()> {
        self.send(BaseRecord {
            payload: value,
            ..BaseRecord::to(topic).partition(0).key(key.as_bytes())
        })
    }

    pub fn send_all(&self, frames: &Frames) -> Result<()> {
        for (topic, Message { key, value, header }) in frames.messages() {
            let headers = header.map(|(key, value)| {
                let value = Some(value);
                OwnedHeaders::new_with_capacity(1).insert(Header { key, value })
            });
            self.send(BaseRecord {
                key,
                payload: value,
                headers,
                ..BaseRecord::to(topic)
            })?;
        }
        Ok(())
    }

    /// Waits while the queue is full.
    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        let mut deadline = None;
        loop {
            match self.native.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), unsent)) => record = unsent,
                Err((error, _)) => return Err(self.explain(error)),
            }
            self.wait(*deadline.get_or_insert_with(|| self.deadline()))?;
        }
    }

    /// Returns once every message has been acknowledged. The client's own flush sleeps for a tenth
    /// of a second at a time.
    pub fn flush(&self) -> Result<()> {
        let deadline = self.deadline();
        while self.native.in_flight_count() > 0 {
            self.wait(deadline)?;
        }
        self.failure().map_or(Ok(()), Err)
    }

    /// A message fails by itself before that, with a better cause.
    fn deadline(&self) -> Instant {
        Instant::now() + self.patience + Duration::from_secs(5)
    }

    fn wait(&self, deadline: Instant) -> Result<()> {
        self.native.poll(PAUSE);
        if let Some(error) = self.failure() {
            return Err(error);
        }
        if Instant::now() > deadline {
            bail!(ConnectionFailed, "the brokers do not acknowledge messages");
        }
        Ok(())
    }

    fn failure(&self) -> Option<Error> {
        let undelivered = self.native.context().take_delivery_error();
        let fatal = self.native.client().fatal_error();
        let fatal = fatal.map(|(code, detail)| errors::of_code(code, &detail));
        fatal.or(undelivered)
    }

    /// A call often fails only because an earlier message has.
    fn explain(&self, error: KafkaError) -> Error {
        self.native.poll(PAUSE);
        self.failure().unwrap_or_else(|| errors::of(error))
    }
}

/// A producer that has fenced the earlier ones of its id.
pub struct Transactions {
    pub producer: Producer,
    timeout: Duration,
    /// Of the open transaction.
    began: Option<Instant>,
}

impl Transactions {
    /// When it returns, the last transaction under `id` has been committed or aborted.
    pub fn open(config: &Config, id: &str) -> Result<Transactions> {
        let producer = Producer::new(&config.for_transactions(id), config.patience)?;
        // Connected first, it finds its coordinator without waiting for a timer.
        producer.native.client().fetch_cluster_id(config.patience);
        let opened = producer.native.init_transactions(config.patience);
        opened.map_err(|error| {
            producer
                .explain(error)
                .at(format_args!("transactional id {id}"))
        })?;
        Ok(Transactions {
            producer,
            timeout: config.transaction_timeout,
            began: None,
        })
    }

    /// The producer, inside a transaction.
    pub fn current(&mut self) -> Result<&Producer> {
        if self.began.is_none() {
            let begun = self.producer.native.begin_transaction();
            begun.map_err(|error| self.producer.explain(error))?;
            self.began = Some(Instant::now());
        }
        Ok(&self.producer)
    }

    /// The open transaction has used half of the time that the broker gives it.
    pub fn is_long(&self) -> bool {
        self.is_older_than(self.timeout / 2)
    }

    /// For work that can commit at any point: it is time to do so.
    pub fn has_run_its_course(&self) -> bool {
        self.is_older_than((self.timeout / 4).min(Duration::from_secs(1)))
    }

    fn is_older_than(&self, age: Duration) -> bool {
        self.began.is_some_and(|began| began.elapsed() >= age)
    }

    /// After a failure nobody knows whether it has committed.
    pub fn commit(&mut self) -> Result<()> {
        if self.began.is_none() {
            return Ok(());
        }
        self.producer.flush()?;
        let committed = self
            .producer
            .native
            .commit_transaction(self.producer.patience);
        committed.map_err(|error| self.producer.explain(error))?;
        self.began = None;
        Ok(())
    }

    pub fn abort(&mut self) -> Result<()> {
        if self.began.take().is_none() {
            return Ok(());
        }
        let native = &self.producer.native;
        native.purge(PurgeConfig::default().queue());
        // The client aborts only once the reports of all messages have been taken.
        _ = native.flush(ABORT_PATIENCE);
        native.context().take_delivery_error();
        native.abort_transaction(ABORT_PATIENCE).map_err(errors::of)
    }

    /// A broker also fences the producer of a transaction that has run out of time.
    pub fn unless_expired(&self, error: Error) -> Error {
        match error.reason == Reason::Superseded && self.is_older_than(self.timeout) {
            true => error!(
                DatabaseBusy,
                "a transaction has passed transaction.timeout.ms"
            ),
            false => error,
        }
    }
}
