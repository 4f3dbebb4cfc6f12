//! Reads the log from a position on, and makes sure that it is the log which the position is of.

use std::time::Duration;

use futures::FutureExt;
use redoflow_core::{Error, Reason, Result, bail, error};

use super::assembler::Assembler;
use super::event::{Checksums, Event};
use super::gtid::GtidSet;
use super::history::{self, LogFile};
use super::server::{ANOTHER_SERVER, Server};
use super::status::Status;
use super::wire::{CANNOT_SEND, Dump, reader_id};

/// The server sends a heartbeat each second, except while MariaDB looks for the position.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Reading pauses when this much waits to be sent on.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_TRANSACTIONS: usize = 1000;

pub struct Reader {
    pub assembler: Assembler,
    /// How many heartbeats in a row have said that the log has nothing more.
    pub idle_beats: u32,
    dump: Dump,
    checksums: Checksums,
    server_id: u64,
    /// Its `created` is 0 until the file has begun.
    file: LogFile,
    last_beat: Vec<u8>,
    silence: Duration,
    /// The server has shown that it can send what follows the position.
    has_found_position: bool,
}

impl Reader {
    /// `saved_file` was being read when the stream got to `after`.
    pub async fn open(
        server: &Server,
        status: &mut Status,
        assembler: Assembler,
        after: &GtidSet,
        saved_file: Option<&str>,
    ) -> Result<Reader> {
        let variables = status.variables("server_id server_uuid").await?;
        let server_id = variables.number("server_id");
        let mut taken = replica_ids(status).await;
        taken.push(server_id);
        let name = server.settings.log_reader.as_deref().unwrap_or_default();
        let mut reader = Reader {
            assembler,
            idle_beats: 0,
            dump: Dump::open(server, status.flavor(), reader_id(name, &taken), after).await?,
            checksums: Checksums::default(),
            server_id,
            file: LogFile {
                server: format!("{}{server_id}", variables.get("server_uuid")),
                name: String::new(),
                created: 0,
            },
            last_beat: Vec::new(),
            silence: Duration::ZERO,
            has_found_position: false,
        };
        while reader.file.created == 0 {
            if !reader.take_event(status).await? {
                reader.wait(LONGEST_SILENCE).await?;
            }
        }
        if let Some(saved) = saved_file
            && history::is_rewritten(status, after, saved, &reader.file).await?
        {
            bail!(
                RedoMissing,
                "the server has given some GTIDs of {after} to other transactions than those that \
                 were read, as after a reset of its log, a restore or a crash; correct the source"
            );
        }
        Ok(reader)
    }

    /// Takes in what has come, up to a batch. False if more may be waiting.
    pub async fn read(&mut self, status: &mut Status) -> Result<bool> {
        let mut bytes = 0;
        let mut counted = 0;
        // It comes back after a while even in a long transaction, so that marks go on.
        for _ in 0..64 {
            loop {
                for finished in self.assembler.finished.range(counted..) {
                    bytes += finished.changes.memory_bytes();
                    counted += 1;
                    self.has_found_position = true;
                }
                if bytes >= BATCH_BYTES || counted >= BATCH_TRANSACTIONS {
                    return Ok(false);
                } else if !self.take_event(status).await? {
                    break;
                }
            }
            match self.dump.receive().now_or_never() {
                Some(outcome) => outcome?,
                None => return Ok(true),
            }
            self.silence = Duration::ZERO;
        }
        Ok(false)
    }

    /// Until more has come, or the time is over.
    pub async fn wait(&mut self, longest: Duration) -> Result<()> {
        match tokio::time::timeout(longest, self.dump.receive()).await {
            Ok(outcome) => self.silence = outcome.map(|()| Duration::ZERO)?,
            Err(_) => self.silence += longest,
        }
        if self.silence >= LONGEST_SILENCE {
            bail!(
                ConnectionFailed,
                "the server has sent no heartbeat for {LONGEST_SILENCE:?}"
            );
        }
        Ok(())
    }

    /// False if none has been received whole.
    async fn take_event(&mut self, status: &mut Status) -> Result<bool> {
        let explain = |error| explain(error, self.has_found_position);
        let Some(bytes) = self.dump.buffered().map_err(explain)? else {
            return Ok(false);
        };
        let Some((header, body)) = self.checksums.open(bytes) else {
            let file = &self.file.name;
            let damage = error!(
                RedoMissing,
                "an event in {file} is damaged; repair the file"
            );
            return Err(explain(damage));
        };
        let idle_beats = std::mem::take(&mut self.idle_beats);
        match Event::parse(&header, body) {
            Some(Event::Rotate(name)) => {
                if self.file.name.is_empty() && u64::from(header.server_id) != self.server_id {
                    bail!(ConnectionFailed, "{ANOTHER_SERVER}");
                }
                self.file.name = String::from_utf8_lossy(name).into_owned();
            }
            Some(Event::Format) => {
                self.file.created = header.seconds.max(1);
                self.assembler.file = self.file.to_string().into();
            }
            // It holds the server's place, which moves on while that passes over what we have.
            Some(Event::Heartbeat) if self.last_beat == bytes => {
                self.assembler.report_loose_trouble();
                self.idle_beats = idle_beats + 1;
                self.has_found_position = true;
            }
            Some(Event::Heartbeat) => self.last_beat = bytes.to_vec(),
            event => self.assembler.take(&header, event, status).await?,
        }
        Ok(true)
    }
}

/// The server has one code for a purged log and for many passing troubles. Only one that is still
/// there for a new connection stops the stream.
fn explain(error: Error, has_found_position: bool) -> Error {
    if has_found_position {
        Error::new(Reason::ConnectionFailed, error.message)
    } else if error.has_code(&[CANNOT_SEND]) {
        error!(
            RedoMissing,
            "the server cannot send its log from the stream's position: {error}; point the \
             stream at a server that still has that log"
        )
    } else {
        error
    }
}

/// As far as this login may know. A stream does not register as a replica, so it is not among them.
async fn replica_ids(status: &mut Status) -> Vec<u64> {
    let sql = match status.flavor() {
        crate::Flavor::MySql => "SHOW REPLICAS",
        crate::Flavor::MariaDb => "SHOW REPLICA HOSTS",
    };
    let rows = status.session.client.texts(sql).await.unwrap_or_default();
    rows.iter().filter_map(|[id]| id.parse().ok()).collect()
}
