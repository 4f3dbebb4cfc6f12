//! The calls of the engine, each passed on to the thread of the [`Link`].

use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use futures::FutureExt;
use redoflow_core::data::Batch;
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{
    Action, Catalog, Connection, Counts, MarkerStore, Server, Sink, Sql, StoredMarkers, Table,
    TableKind, TableName, TableReader, Write, Writer,
};
use redoflow_core::{Result, bail};

use crate::broker::Purpose;
use crate::dialect::KafkaDialect;
use crate::link::Link;
use crate::producer::ABORT_PATIENCE;
use crate::topics;

pub struct Session {
    dialect: Arc<KafkaDialect>,
    link: Arc<Blocking<Link>>,
    in_transaction: bool,
}

impl Session {
    pub fn new(dialect: Arc<KafkaDialect>, link: Arc<Blocking<Link>>) -> Session {
        Session {
            dialect,
            link,
            in_transaction: false,
        }
    }
}

/// It waits a little, since a transaction that outlives the process holds up the consumers.
impl Drop for Session {
    fn drop(&mut self) {
        if !self.in_transaction {
            return;
        }
        let (done, aborted) = mpsc::channel::<()>();
        let abort = self.link.call(move |link| {
            let _done = done;
            link.with_writer(|writer, _| writer.abort())
        });
        abort.now_or_never();
        _ = aborted.recv_timeout(ABORT_PATIENCE);
    }
}

fn write_only<T>() -> Result<T> {
    bail!(Unsupported, "Kafka cannot be read, and runs no SQL")
}

impl Connection for Session {
    fn sql(&mut self) -> Result<&mut dyn Sql> {
        write_only()
    }

    fn reader(&mut self) -> Result<&mut dyn TableReader> {
        write_only()
    }

    fn marker_store(&mut self) -> Result<&mut dyn MarkerStore> {
        Ok(self)
    }
}

#[async_trait]
impl Catalog for Session {
    async fn server(&mut self) -> Result<Server> {
        self.link.call(|link| link.broker.server()).await
    }

    async fn schemas(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn tables(&mut self, _: &str) -> Result<Vec<(String, TableKind)>> {
        Ok(Vec::new())
    }

    /// A topic has no columns. It fails for one that this user can neither see nor create.
    async fn describe(&mut self, table: &TableName) -> Result<Option<Table>> {
        if table.schema.is_empty() && table.name.starts_with("redoflow_") {
            return Ok(None);
        }
        let topic = topics::of_table(self.dialect.settings.topic_prefix(), table)?;
        let rehearse = move |link: &mut Link| link.broker.rehearse(&topic, Purpose::Events);
        self.link.call(rehearse).await.map(|()| None)
    }
}

#[async_trait]
impl Sink for Session {
    /// Kafka's own transaction begins with the first message.
    async fn begin(&mut self, _: &Writer) -> Result<()> {
        self.in_transaction = true;
        Ok(())
    }

    async fn write(&mut self, write: &Write, batch: &Batch) -> Result<Counts> {
        let topic = self.dialect.topic(write)?;
        let provide = move |link: &mut Link| link.broker.provide(&topic, Purpose::Events);
        let limits = self.link.call(provide).await?;
        let frames = self.dialect.messages(write, batch, limits)?;
        let gaps = self.dialect.topic_for_gaps();
        let send = move |link: &mut Link| {
            if frames.messages().any(|(topic, _)| topic == gaps) {
                link.broker.provide(&gaps, Purpose::Events)?;
            }
            link.with_writer(|writer, broker| writer.write(broker, &frames))
        };
        self.link.call(send).await?;
        let rows = batch.len() as u64;
        Ok(match write.action {
            Action::Delete => Counts::deleted(rows),
            _ => Counts::written(batch.len(), rows),
        })
    }

    async fn commit(&mut self) -> Result<()> {
        let commit = |link: &mut Link| link.with_writer(|writer, broker| writer.commit(broker));
        self.link.call(commit).await?;
        self.in_transaction = false;
        Ok(())
    }
}

#[async_trait]
impl MarkerStore for Session {
    async fn rehearse(&mut self, resource: &str) -> Result<()> {
        let resource = resource.to_owned();
        self.link.call(move |link| link.rehearse(&resource)).await
    }

    async fn markers(&mut self, resource: &str) -> Result<StoredMarkers> {
        let resource = resource.to_owned();
        self.link.call(move |link| link.markers(&resource)).await
    }

    async fn take_over(
        &mut self,
        writer: &Writer,
        worker: usize,
        workers: usize,
    ) -> Result<StoredMarkers> {
        let writer = writer.clone();
        let take_over = move |link: &mut Link| link.take_over(&writer, worker, workers);
        self.link.call(take_over).await
    }

    async fn mark(&mut self, notes: Vec<(String, String)>) -> Result<()> {
        let mark = |link: &mut Link| {
            link.with_writer(|writer, _| {
                writer.mark(notes);
                Ok(())
            })
        };
        self.link.call(mark).await
    }
}
