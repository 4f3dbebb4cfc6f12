//! What the client's errors mean.

use std::sync::{Mutex, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Message;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use redoflow_core::{Error, Reason, error};

pub fn of(error: KafkaError) -> Error {
    match &error {
        KafkaError::Transaction(cause) => of_code(cause.code(), &cause.string()),
        KafkaError::AdminOp(code) => of_code(*code, ""),
        _ => match error.rdkafka_error_code() {
            Some(code) => of_code(code, ""),
            None => error!(ConnectionFailed, "{error}"),
        },
    }
}

/// An empty `detail` stands for the code's own words.
pub fn of_code(code: Code, detail: &str) -> Error {
    use Code::*;
    let (reason, fix) = match code {
        Authentication | SaslAuthenticationFailed | UnsupportedSASLMechanism | IllegalSASLState => {
            (
                Reason::AuthenticationFailed,
                "; correct the Secret, or sasl.mechanism under `kafka.properties`",
            )
        }
        SSL => (
            Reason::TlsFailed,
            "; give the broker's authority as ca.crt in the Secret of `tls`, and use a host name that its certificate has",
        ),
        TopicAuthorizationFailed => (
            Reason::PermissionDenied,
            "; allow this user Describe, Write and Create on the topic, and Read on redoflow's own",
        ),
        TransactionalIdAuthorizationFailed | ClusterAuthorizationFailed => (
            Reason::PermissionDenied,
            "; allow this user Describe and Write on the transactional ids that begin with `redoflow.`",
        ),
        Fenced | ProducerFenced | InvalidProducerEpoch => return superseded(),
        MessageSizeTooLarge | MessageBatchTooLarge => (
            Reason::LimitExceeded,
            "; set message.max.bytes under `kafka.properties` to the topic's max.message.bytes, or raise that",
        ),
        InvalidTransactionTimeout => (
            Reason::InvalidSpec,
            "; set transaction.timeout.ms under `kafka.properties` to the broker's transaction.max.timeout.ms",
        ),
        UnsupportedFeature | UnsupportedVersion | UnsupportedForMessageFormat => (
            Reason::Unsupported,
            "; redoflow needs a broker with transactions",
        ),
        InvalidRecord
        | InvalidTopic
        | InvalidConfig
        | InvalidReplicationFactor
        | InvalidPartitions
        | PolicyViolation
        | InvalidTimestamp
        | UnsupportedCompressionType => {
            (Reason::Unsupported, "; create or correct the topic by hand")
        }
        _ => (Reason::ConnectionFailed, ""),
    };
    match detail {
        "" => Error::new(reason, format!("{code}{fix}")),
        _ => Error::new(reason, format!("{detail}{fix}")),
    }
}

pub fn superseded() -> Error {
    error!(
        Superseded,
        "a newer run of this resource has taken over the target, so this one stops"
    )
}

/// Keeps what a client reports beside the results of its calls.
#[derive(Default)]
pub struct Listener {
    connection: Mutex<Option<Error>>,
    delivery: Mutex<Option<Error>>,
}

impl Listener {
    /// The last trouble with a broker's connection, or an earlier one that will not pass.
    pub fn take_connection_error(&self) -> Option<Error> {
        take(&self.connection)
    }

    /// Why the first message was not delivered.
    pub fn take_delivery_error(&self) -> Option<Error> {
        take(&self.delivery)
    }
}

fn take(slot: &Mutex<Option<Error>>) -> Option<Error> {
    slot.lock().unwrap_or_else(PoisonError::into_inner).take()
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, detail: &str) {
        tracing::debug!("librdkafka: {error}: {detail}");
        let code = error.rdkafka_error_code();
        let Some(code) = code.filter(|code| *code != Code::AllBrokersDown) else {
            return;
        };
        let mut last = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|last| last.reason.is_transient()) {
            *last = Some(of_code(code, detail));
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let Err((error, message)) = result else {
            return;
        };
        let mut first = self.delivery.lock().unwrap_or_else(PoisonError::into_inner);
        // The messages behind the one that failed are purged, which says nothing of the cause.
        if first
            .as_ref()
            .is_none_or(|first| first.reason.is_transient())
        {
            let error = of(error.clone()).at(format_args!("topic {}", message.topic()));
            if first.is_none() || !error.reason.is_transient() {
                *first = Some(error);
            }
        }
    }
}
