//! The clients' settings: the URL, the Secrets and `properties`.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use redoflow_core::db::tls::{Pem, Verify};
use redoflow_core::db::{Login, Settings};
use redoflow_core::{Error, Result, bail, error, names};

const PLACE: &str = "spec.target.kafka.properties";

/// The others would weaken delivery, move keys, hold a secret, or read files and run programs.
const ADJUSTABLE: [&str; 24] = [
    "batch.num.messages",
    "batch.size",
    "broker.address.family",
    "client.id",
    "client.rack",
    "compression.level",
    "compression.type",
    "connections.max.idle.ms",
    "linger.ms",
    "message.max.bytes",
    "message.timeout.ms",
    "metadata.max.age.ms",
    "queue.buffering.max.kbytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "sasl.mechanism",
    "socket.connection.setup.timeout.ms",
    "socket.send.buffer.bytes",
    "socket.timeout.ms",
    "ssl.cipher.suites",
    "transaction.timeout.ms",
];

const DEFAULTS: [(&str, &str); 8] = [
    ("client.id", "redoflow"),
    ("compression.type", "lz4"),
    // Well below a topic's usual limit, which applies to a whole batch.
    ("batch.size", "262144"),
    ("message.max.bytes", "1048576"),
    ("queue.buffering.max.kbytes", "8192"),
    ("transaction.timeout.ms", "300000"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
];

const MECHANISMS: [&str; 3] = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"];
const USUAL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Config {
    shared: ClientConfig,
    pub servers: String,
    pub user: String,
    pub prefix: String,
    pub message_bytes: usize,
    pub transaction_timeout: Duration,
    /// For a message to be acknowledged, and for any other answer.
    pub patience: Duration,
}

impl Config {
    pub fn of(settings: &Settings) -> Result<Config> {
        if !settings.endpoint.session_sql.is_empty() {
            bail!(InvalidSpec, "Kafka runs no SQL; leave out `sessionSql`");
        }
        let kafka = settings.endpoint.kafka.clone().unwrap_or_default();
        let (user_in_url, servers) = parse_url(&settings.url()?)?;
        let mut shared = ClientConfig::new();
        shared.set_log_level(RDKafkaLogLevel::Emerg);
        shared.set("bootstrap.servers", &servers);
        for (name, value) in DEFAULTS {
            shared.set(name, value);
        }
        for (name, value) in &kafka.properties {
            require_adjustable(name)?;
            shared.set(name, value);
        }
        let login = login(settings, user_in_url.as_deref())?;
        secure(&mut shared, settings, login.as_ref())?;

        let checked = shared.create_native_config().map_err(invalid)?;
        let number = |name: &str| {
            let text = checked.get(name).map_err(invalid)?;
            text.parse::<u64>()
                .map_err(|_| error!(InvalidSpec, "{PLACE}: {name} must be a number"))
        };
        let transaction_timeout = Duration::from_millis(number("transaction.timeout.ms")?);
        let patience = match shared.get("message.timeout.ms") {
            Some(_) => Duration::from_millis(number("message.timeout.ms")?),
            None => USUAL_PATIENCE.min(transaction_timeout),
        };
        if patience < Duration::from_secs(1) || patience > transaction_timeout {
            bail!(
                InvalidSpec,
                "{PLACE}: message.timeout.ms must be from 1000 to transaction.timeout.ms"
            );
        }
        Ok(Config {
            message_bytes: number("message.max.bytes")? as usize,
            shared,
            servers,
            user: login.map(|login| login.user).unwrap_or_default(),
            prefix: kafka.topic_prefix().to_owned(),
            transaction_timeout,
            patience,
        })
    }

    pub fn for_admin(&self) -> ClientConfig {
        self.with(&[
            ("allow.auto.create.topics", "false"),
            // So a partition's end lies beyond its open transactions.
            ("isolation.level", "read_uncommitted"),
        ])
    }

    pub fn for_producer(&self) -> ClientConfig {
        let timeout = self.patience.as_millis().to_string();
        self.with(&[
            ("message.timeout.ms", &timeout),
            ("acks", "all"),
            // Java's, so that a key stays in the partition that Debezium gave it.
            ("partitioner", "murmur2_random"),
            ("delivery.report.only.error", "true"),
        ])
    }

    pub fn for_transactions(&self, id: &str) -> ClientConfig {
        let mut config = self.for_producer();
        config.set("transactional.id", id);
        // It would otherwise wait for one answer as long as for a whole transaction.
        if self.shared.get("socket.timeout.ms").is_none() {
            let timeout = self.patience.as_millis().saturating_sub(100);
            config.set("socket.timeout.ms", timeout.to_string());
        }
        config
    }

    pub fn for_consumer(&self) -> ClientConfig {
        self.with(&[
            // It never joins the group, but the client wants one.
            ("group.id", "redoflow"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "earliest"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "10"),
            ("queued.max.messages.kbytes", "8192"),
            ("message.max.bytes", "1048576"),
        ])
    }

    fn with(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let mut config = self.shared.clone();
        for &(name, value) in settings {
            config.set(name, value);
        }
        config
    }
}

/// For a client that cannot be made. It leaves out the value, which may be a password.
pub fn invalid(error: KafkaError) -> Error {
    match error {
        KafkaError::ClientConfig(_, cause, name, _) => {
            error!(InvalidSpec, "{PLACE}: {name}: {cause}")
        }
        KafkaError::ClientCreation(cause) => error!(InvalidSpec, "{PLACE}: {cause}"),
        _ => error!(InvalidSpec, "{PLACE}: a value holds a NUL character"),
    }
}

fn require_adjustable(name: &str) -> Result<()> {
    if ADJUSTABLE.contains(&name) {
        return Ok(());
    }
    let advice = match name.split('.').next() {
        Some("ssl" | "security") => "use `tls`, and `secretRef` for SASL".to_owned(),
        Some("sasl") => "put the user name and password in the Secret of `secretRef`".to_owned(),
        _ => match names::nearest(name, ADJUSTABLE) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("these can: {}", ADJUSTABLE.join(", ")),
        },
    };
    bail!(InvalidSpec, "{PLACE}: {name} cannot be set; {advice}")
}

/// The user, and the brokers as `host:port,host:port`.
fn parse_url(url: &str) -> Result<(Option<String>, String)> {
    let malformed = || {
        error!(
            InvalidSpec,
            "spec.target.url: it must look like kafka://host:9092,host:9092, with any settings under `kafka`"
        )
    };
    let (_, rest) = url.split_once("://").ok_or_else(malformed)?;
    let rest = rest.strip_suffix('/').unwrap_or(rest);
    let (user, hosts) = match rest.rsplit_once('@') {
        Some((user, _)) if user.contains(':') => return Err(malformed()),
        Some((user, hosts)) => (Some(user.to_owned()), hosts),
        None => (None, rest),
    };
    let server = |address: &str| {
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse::<u16>().ok()?),
            _ => (address, 9092),
        };
        let is_host = |byte: u8| byte.is_ascii_alphanumeric() || b"-._[]:".contains(&byte);
        (!host.is_empty() && host.bytes().all(is_host)).then(|| format!("{host}:{port}"))
    };
    let servers: Option<Vec<String>> = hosts.split(',').map(|it| server(it.trim())).collect();
    Ok((user, servers.ok_or_else(malformed)?.join(",")))
}

/// `None` unless a user is named. A Secret may hold only the URL.
fn login(settings: &Settings, user_in_url: Option<&str>) -> Result<Option<Login>> {
    let has_login = match (&settings.secret, &settings.endpoint.secret_ref) {
        (Some(secret), Some(reference)) => {
            reference.url_key.is_none() || secret.get(reference.password_key())?.is_some()
        }
        _ => false,
    };
    if user_in_url.is_some() && !has_login {
        bail!(
            SecretMissing,
            "the URL names a user, and there is no password; give `secretRef`"
        );
    }
    has_login.then(|| settings.login(user_in_url)).transpose()
}

fn secure(config: &mut ClientConfig, settings: &Settings, login: Option<&Login>) -> Result<()> {
    let protocol = match (&settings.endpoint.tls, login) {
        (None, None) => "plaintext",
        (Some(_), None) => "ssl",
        (None, Some(_)) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    if settings.endpoint.tls.is_some() {
        trust(config, &Pem::read(settings)?)?;
    }
    let mechanism = config.get("sasl.mechanism").map(str::to_owned);
    match (login, mechanism.as_deref()) {
        (None, None) => {}
        (None, Some(_)) => bail!(
            InvalidSpec,
            "{PLACE}: sasl.mechanism needs a user name and password; give `secretRef`"
        ),
        (Some(_), Some(other)) if !MECHANISMS.contains(&other) => bail!(
            Unsupported,
            "{PLACE}: sasl.mechanism must be one of {}",
            MECHANISMS.join(", ")
        ),
        (Some(login), mechanism) => {
            config.set("sasl.mechanism", mechanism.unwrap_or(MECHANISMS[0]));
            config.set("sasl.username", &login.user);
            config.set("sasl.password", &login.password);
        }
    }
    Ok(())
}

fn trust(config: &mut ClientConfig, pem: &Pem) -> Result<()> {
    // It says what is wrong with the files, in the same words as for any other database.
    pem.client_config(Verify::Full)?;
    config.set("ssl.endpoint.identification.algorithm", "https");
    match &pem.ca {
        Some(ca) => config.set("ssl.ca.pem", String::from_utf8_lossy(ca)),
        None => {
            let named = std::env::var("SSL_CERT_FILE");
            config.set("ssl.ca.location", named.as_deref().unwrap_or("probe"))
        }
    };
    if let Some((chain, key)) = &pem.identity {
        config.set("ssl.certificate.pem", String::from_utf8_lossy(chain));
        config.set("ssl.key.pem", String::from_utf8_lossy(key));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_lists_brokers_and_nothing_else() {
        let (user, servers) = parse_url("kafka://app@a,b:1,[::1],[::2]:2/").unwrap();
        assert_eq!(user.as_deref(), Some("app"));
        assert_eq!(servers, "a:9092,b:1,[::1]:9092,[::2]:2");
        for rest in ["", "a,", "a:x", "a/topic", "a?acks=0", "u:p@a", "SSL://a"] {
            assert!(parse_url(&format!("kafka://{rest}")).is_err(), "{rest}");
        }
    }
}
