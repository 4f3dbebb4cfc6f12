//! `kafka://`: topics that take each row or change as an event, in transactions that also hold the
//! position.

mod broker;
mod config;
mod connection;
mod dialect;
mod errors;
mod frames;
mod link;
mod producer;
mod reader;
mod stage;
mod state;
mod topics;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{Connection, Database, Dialect, Role, Settings};
use redoflow_core::{Result, bail};

use self::broker::Broker;
use self::config::Config;
use self::connection::Session;
use self::dialect::KafkaDialect;
use self::link::Link;

/// Its connections share one producer, since a second would fence the first.
struct Kafka {
    dialect: Arc<KafkaDialect>,
    link: Arc<Blocking<Link>>,
}

pub async fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    if settings.role == Role::Source {
        bail!(InvalidSpec, "spec.source.url: Kafka can only be a target");
    }
    // It keeps OpenSSL from freeing its state at exit, while the client's threads may still use it.
    openssl_sys::init();
    let config = Config::of(&settings)?;
    let dialect = KafkaDialect::new(settings.endpoint.kafka.unwrap_or_default());
    let link = Blocking::spawn("kafka", || Broker::log_in(config).map(Link::new)).await?;
    Ok(Arc::new(Kafka {
        dialect: dialect.into(),
        link: link.into(),
    }))
}

#[async_trait]
impl Database for Kafka {
    fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let session = Session::new(self.dialect.clone(), self.link.clone());
        Ok(Box::new(session))
    }
}
