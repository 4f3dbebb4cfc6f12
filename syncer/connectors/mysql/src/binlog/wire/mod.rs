//! The connection on which the server sends its log.
//!
//! The driver has one too. But it copies and parses each event, unpacks a compressed transaction in
//! memory, gives no error where that fails, and cannot tell whether more is waiting.

mod login;
mod packets;

use redoflow_core::{Result, bail, digest};

use self::packets::Packets;
use super::gtid::GtidSet;
use super::server::Server;
use crate::Flavor;

/// The server's code for every failure to send its log.
pub const CANNOT_SEND: u32 = 1236;
const HEARTBEAT_NANOS: u64 = 1_000_000_000;

const DUMP: u8 = 0x12;
const DUMP_AFTER_GTIDS: u8 = 0x1e;
const FIRST_OFFSET: u32 = 4;

pub struct Dump(Packets);

/// A second reader with the same id ends the first, so it is far from those that people choose.
pub fn reader_id(name: &str, taken: &[u64]) -> u32 {
    let digest = digest::of_values([redoflow_core::data::Value::Text(name)]);
    let candidates = (0..).map(|step| (digest as u32).wrapping_add(step) | 1 << 31);
    let mut free = candidates.filter(|id| !taken.contains(&u64::from(*id)));
    free.next().expect("the range has no end")
}

impl Dump {
    async fn log_in(server: &Server) -> Result<Packets> {
        let address = server.address().await?;
        let mut packets = login::log_in(&server.settings, address).await?;
        // They may choose a role.
        for sql in &server.settings.endpoint.session_sql {
            packets.run(sql).await?;
        }
        // Any value says that we understand checksums. With this one, none comes before the first
        // file has said whether it has them. A slow target must not make the server give up.
        let sql = format!(
            "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
             @master_heartbeat_period = {HEARTBEAT_NANOS}, \
             @source_heartbeat_period = {HEARTBEAT_NANOS}, \
             @mariadb_slave_capability = 4, net_write_timeout = 86400"
        );
        packets.run(&sql).await?;
        Ok(packets)
    }

    /// Asks for every transaction that `after` lacks.
    pub async fn open(server: &Server, flavor: Flavor, id: u32, after: &GtidSet) -> Result<Dump> {
        let mut packets = Dump::log_in(server).await?;
        if flavor == Flavor::MariaDb {
            let sql = format!("SET @slave_connect_state = '{after}', @slave_gtid_strict_mode = 1");
            packets.run(&sql).await?;
            packets.command(&plain_request(id)).await?;
        } else {
            let (flags, name_length, set) = ([0; 2], [0; 4], after.encode());
            let request: [&[u8]; 7] = [
                &[DUMP_AFTER_GTIDS],
                &flags,
                &id.to_le_bytes(),
                &name_length,
                &u64::from(FIRST_OFFSET).to_le_bytes(),
                &(set.len() as u32).to_le_bytes(),
                &set,
            ];
            packets.command(&request.concat()).await?;
        }
        Ok(Dump(packets))
    }

    /// Fails if this login may not read the log. A reader whose id is 0 ends no other.
    pub async fn rehearse(server: &Server) -> Result<()> {
        let mut packets = Dump::log_in(server).await?;
        packets.command(&plain_request(0)).await?;
        Dump(packets).begins().await.map(drop)
    }

    /// False if the server lacks the log that was asked for.
    pub async fn begins(mut self) -> Result<bool> {
        match self.0.reply().await {
            Err(error) if error.has_code(&[CANNOT_SEND]) => Ok(false),
            reply => reply.map(|_| true),
        }
    }

    /// The next event, if it has been received whole.
    pub fn buffered(&mut self) -> Result<Option<&[u8]>> {
        match self.0.buffered() {
            None => Ok(None),
            Some([0, event @ ..]) => Ok(Some(event)),
            Some(packet) => {
                packets::check(packet)?;
                bail!(ConnectionFailed, "the server has stopped sending its log")
            }
        }
    }

    /// Waits for more bytes. Nothing is lost if it is cancelled.
    pub async fn receive(&mut self) -> Result<()> {
        self.0.receive().await
    }
}

/// It names no file.
fn plain_request(id: u32) -> Vec<u8> {
    let flags = [0; 2];
    let (offset, id) = (FIRST_OFFSET.to_le_bytes(), id.to_le_bytes());
    [&[DUMP][..], &offset, &flags, &id].concat()
}
