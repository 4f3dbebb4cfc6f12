//! One worker's transactions, from its takeover on.

use redoflow_core::{Result, bail};

use crate::broker::{Broker, Purpose};
use crate::errors::superseded;
use crate::frames::Frames;
use crate::producer::Transactions;
use crate::stage::Stage;
use crate::state::{self, Reach, State};
use crate::topics::Names;

/// A transaction with fewer bytes is never staged.
const HELD_BYTES: usize = 1 << 20;

pub struct Writer {
    names: Names,
    worker: usize,
    epoch: i64,
    pub transactions: Transactions,
    /// `None` while events go straight to their topics.
    staging: Option<Staging>,
    /// The keys and values that the open transaction is to add to the state.
    notes: Vec<(String, String)>,
}

#[derive(Default)]
struct Staging {
    held: Frames,
    stage: Option<Stage>,
    /// How many stages there have been.
    count: u64,
}

impl Writer {
    /// Kafka lets the last to come fence the others, so the epochs decide whether this one may.
    pub fn take_over(
        broker: &mut Broker,
        state: &mut State,
        worker: usize,
        epoch: i64,
    ) -> Result<Writer> {
        let names = state.names.clone();
        let require_newest = |state: &State| match state.epochs().get(&worker) {
            Some(&stored) if stored > epoch => Err(superseded()),
            _ => Ok(()),
        };
        broker.provide(&names.state_topic(), Purpose::State)?;
        state.read_on(broker, Reach::FirstOpenTransaction)?;
        require_newest(state)?;
        let transactions = Transactions::open(&broker.config, &names.transactional_id(worker))?;
        state.read_on(broker, Reach::End)?;
        require_newest(state)?;

        let mut writer = Writer {
            names,
            worker,
            epoch,
            transactions,
            staging: state.is_staging(worker).then(Staging::default),
            notes: Vec::new(),
        };
        writer.keep(&state::epoch_key(worker), Some(&epoch.to_string()))?;
        writer.transactions.commit()?;
        if let Some(cursor) = state.cursor(worker)? {
            let stage = Stage::resume(&writer.names, worker, cursor);
            stage.deliver(broker, &mut writer.transactions)?;
        }
        Ok(writer)
    }

    /// For a worker that the resource no longer has.
    pub fn retire(mut self) -> Result<()> {
        self.keep(&state::epoch_key(self.worker), None)?;
        self.transactions.commit()
    }

    pub fn write(&mut self, broker: &mut Broker, frames: &Frames) -> Result<()> {
        let Some(staging) = &mut self.staging else {
            self.require_time(broker)?;
            return self.transactions.current()?.send_all(frames);
        };
        staging.held.0.extend_from_slice(&frames.0);
        if staging.held.0.len() < HELD_BYTES {
            return Ok(());
        }
        let stage = match &mut staging.stage {
            Some(stage) => stage,
            None => {
                staging.count += 1;
                let id = format!("{}-{}", self.epoch, staging.count);
                let stage = Stage::begin(broker, &self.names, self.worker, id)?;
                staging.stage.insert(stage)
            }
        };
        let held = std::mem::take(&mut staging.held);
        stage.add(broker, &mut self.transactions, &held)
    }

    pub fn mark(&mut self, notes: Vec<(String, String)>) {
        let keyed = |(part, note): (String, String)| (state::marker_key(&part), note);
        self.notes.extend(notes.into_iter().map(keyed));
    }

    pub fn commit(&mut self, broker: &mut Broker) -> Result<()> {
        let Some(staging) = &mut self.staging else {
            self.require_time(broker)?;
            return self.commit_notes();
        };
        let held = std::mem::take(&mut staging.held);
        let Some(mut stage) = staging.stage.take() else {
            self.transactions.current()?.send_all(&held)?;
            return self.commit_notes();
        };
        stage.add(broker, &mut self.transactions, &held)?;
        // The next run tries the short way again.
        self.keep(&state::staging_key(self.worker), None)?;
        self.send_notes()?;
        stage.note_cursor(&mut self.transactions)?;
        self.transactions.commit()?;
        stage.deliver(broker, &mut self.transactions)
    }

    pub fn abort(&mut self) -> Result<()> {
        self.notes.clear();
        if let Some(staging) = &mut self.staging {
            staging.held = Frames::default();
            staging.stage = None;
        }
        self.transactions.abort()
    }

    fn commit_notes(&mut self) -> Result<()> {
        self.send_notes()?;
        self.transactions.commit()
    }

    /// They come last, since an open transaction in the state holds up its readers.
    fn send_notes(&mut self) -> Result<()> {
        self.transactions.producer.flush()?;
        for (key, note) in std::mem::take(&mut self.notes) {
            self.keep(&key, Some(&note))?;
        }
        Ok(())
    }

    fn keep(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let producer = self.transactions.current()?;
        producer.keep(&self.names.state_topic(), key, value.map(str::as_bytes))
    }

    /// Gives up a transaction that may not finish in time, and has the next attempt stage it.
    fn require_time(&mut self, broker: &Broker) -> Result<()> {
        if !self.transactions.is_long() {
            return Ok(());
        }
        let key = state::staging_key(self.worker);
        let topic = self.names.state_topic();
        broker.plain.keep(&topic, &key, Some(b"true"))?;
        broker.plain.flush()?;
        bail!(
            DatabaseBusy,
            "a transaction has used half of transaction.timeout.ms, so it is aborted, and will go by way of {}",
            self.names.stage_topic(self.worker)
        )
    }
}
