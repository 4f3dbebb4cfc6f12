//! All that the connections share. Its calls block.

use redoflow_core::db::{self, StoredMarkers};
use redoflow_core::{Result, error};

use crate::broker::{Broker, Purpose};
use crate::errors::superseded;
use crate::producer::Transactions;
use crate::state::{Reach, State};
use crate::topics::Names;
use crate::writer::Writer;

pub struct Link {
    pub broker: Broker,
    state: Option<State>,
    /// After a failure only a new takeover can tell what has been committed.
    writer: Result<Writer>,
}

impl Link {
    pub fn new(broker: Broker) -> Link {
        Link {
            broker,
            state: None,
            writer: Err(error!(InternalError, "a write came before the takeover")),
        }
    }

    fn state_of(&mut self, resource: &str) -> (&mut Broker, &mut State) {
        let names = Names::new(&self.broker.config.prefix, resource);
        self.state.take_if(|state| state.names != names);
        let state = self.state.get_or_insert_with(|| State::new(names));
        (&mut self.broker, state)
    }

    pub fn rehearse(&mut self, resource: &str) -> Result<()> {
        let (broker, state) = self.state_of(resource);
        broker.rehearse(&state.names.state_topic(), Purpose::State)?;
        state.read_on(broker, Reach::FirstOpenTransaction)?;
        Transactions::open(&broker.config, &state.names.transactional_id("check")).map(drop)
    }

    pub fn markers(&mut self, resource: &str) -> Result<StoredMarkers> {
        let (broker, state) = self.state_of(resource);
        state.read_on(broker, Reach::FirstOpenTransaction)?;
        Ok(state.markers())
    }

    pub fn take_over(
        &mut self,
        writer: &db::Writer,
        worker: usize,
        workers: usize,
    ) -> Result<StoredMarkers> {
        let (broker, state) = self.state_of(&writer.name);
        state.read_on(broker, Reach::FirstOpenTransaction)?;
        // First, since a transaction that one has left open would hold up the reading of the state.
        let surplus = state.epochs().split_off(&workers);
        for (&other, &epoch) in surplus.iter().filter(|_| worker == 0) {
            if epoch > writer.epoch {
                return Err(superseded());
            }
            Writer::take_over(broker, state, other, writer.epoch)?.retire()?;
        }
        let taken = Writer::take_over(broker, state, worker, writer.epoch)?;
        let markers = state.markers();
        self.writer = Ok(taken);
        Ok(markers)
    }

    /// Any failure is the writer's end.
    pub fn with_writer(
        &mut self,
        work: impl FnOnce(&mut Writer, &mut Broker) -> Result<()>,
    ) -> Result<()> {
        let writer = self.writer.as_mut().map_err(|error| error.clone())?;
        let Err(error) = work(writer, &mut self.broker) else {
            return Ok(());
        };
        let error = writer.transactions.unless_expired(error);
        _ = writer.abort();
        self.writer = Err(error.clone());
        Err(error)
    }
}
