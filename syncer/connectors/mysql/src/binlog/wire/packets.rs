//! The protocol's packets, lent from one buffer.

use std::ops::Range;
use std::time::Duration;

use mysql_async::ServerError;
use redoflow_core::db::tls;
use redoflow_core::{Error, Result, bail, error};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::binlog::cursor::{Cursor, little_endian};
use crate::errors::classify;

const HEADER_BYTES: usize = 4;
/// A piece of this length is followed by more of the same packet.
const LONGEST_PIECE: usize = 0xff_ffff;
const BUFFER_BYTES: usize = 256 << 10;
const REPLY_DEADLINE: Duration = Duration::from_secs(180);

pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Packets {
    pub socket: Box<dyn Socket>,
    /// Of the next packet in either direction.
    pub sequence: u8,
    buffer: Vec<u8>,
    unread: usize,
}

pub fn broken(cause: std::io::Error) -> Error {
    tls::failure(&cause).unwrap_or_else(|| error!(ConnectionFailed, "{cause}"))
}

/// Fails at the packet in which a server refuses.
pub fn check(packet: &[u8]) -> Result<()> {
    let [0xff, low, high, rest @ ..] = packet else {
        return Ok(());
    };
    let with_state = rest
        .strip_prefix(b"#")
        .and_then(|it| it.split_at_checked(5));
    let (state, message) = with_state.unwrap_or((b"", rest));
    Err(classify(mysql_async::Error::Server(ServerError {
        code: u16::from_le_bytes([*low, *high]),
        message: String::from_utf8_lossy(message).into_owned(),
        state: String::from_utf8_lossy(state).into_owned(),
    })))
}

impl Packets {
    pub fn new(socket: impl Socket + 'static, sequence: u8) -> Packets {
        Packets {
            socket: Box::new(socket),
            sequence,
            buffer: Vec::new(),
            unread: 0,
        }
    }

    /// The next packet, if it has been received whole.
    pub fn buffered(&mut self) -> Option<&[u8]> {
        let packet = self.advance()?;
        Some(&self.buffer[packet])
    }

    /// Joins the pieces of a long packet where they lie.
    fn advance(&mut self) -> Option<Range<usize>> {
        let mut end = self.unread;
        let sequence = loop {
            let header = self.buffer.get(end..end + HEADER_BYTES)?;
            let length = little_endian(&header[..3]) as usize;
            end += HEADER_BYTES + length;
            if length < LONGEST_PIECE {
                break header[3];
            }
        };
        if end > self.buffer.len() {
            return None;
        }
        let start = self.unread + HEADER_BYTES;
        let mut joined = end.min(start + LONGEST_PIECE);
        let mut header = joined;
        while header < end {
            let piece = header + HEADER_BYTES..end.min(header + HEADER_BYTES + LONGEST_PIECE);
            self.buffer.copy_within(piece.clone(), joined);
            joined += piece.len();
            header = piece.end;
        }
        self.unread = end;
        self.sequence = sequence.wrapping_add(1);
        Some(start..joined)
    }

    /// Nothing is lost if it is cancelled.
    pub async fn receive(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.unread));
        if self.buffer.len() < BUFFER_BYTES / 2 {
            self.buffer.shrink_to(BUFFER_BYTES);
            self.buffer.reserve_exact(BUFFER_BYTES - self.buffer.len());
        } else {
            self.buffer.reserve(BUFFER_BYTES / 2);
        }
        let count = self.socket.read_buf(&mut self.buffer).await;
        if count.map_err(broken)? == 0 {
            bail!(ConnectionFailed, "the server has closed the connection");
        }
        Ok(())
    }

    pub async fn reply(&mut self) -> Result<&[u8]> {
        loop {
            if let Some(packet) = self.advance() {
                let packet = &self.buffer[packet];
                return check(packet).map(|()| packet);
            }
            let received = tokio::time::timeout(REPLY_DEADLINE, self.receive()).await;
            received.map_err(|_| error!(ConnectionFailed, "the server does not answer"))??;
        }
    }

    pub async fn send(&mut self, packet: &[u8]) -> Result<()> {
        if packet.len() >= LONGEST_PIECE {
            bail!(LimitExceeded, "a request for the log exceeds 16 MiB");
        }
        let mut header = (packet.len() as u32).to_le_bytes();
        header[3] = self.sequence;
        self.sequence = self.sequence.wrapping_add(1);
        let bytes = [&header, packet].concat();
        self.socket.write_all(&bytes).await.map_err(broken)?;
        self.socket.flush().await.map_err(broken)
    }

    pub async fn command(&mut self, packet: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(packet).await
    }

    /// Runs statements, and passes over their rows.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        const QUERY: u8 = 3;
        const MORE_RESULTS: u64 = 8;
        self.command(&[&[QUERY], sql.as_bytes()].concat()).await?;
        loop {
            let mut reply = Cursor(self.reply().await?);
            let status = if reply.byte() == Some(0) {
                let _counts = (reply.packed(), reply.packed());
                reply.number(2).unwrap_or_default()
            } else {
                let _after_columns = self.end_of_list().await?;
                self.end_of_list().await?
            };
            if status & MORE_RESULTS == 0 {
                return Ok(());
            }
        }
    }

    /// Gives the session's status.
    async fn end_of_list(&mut self) -> Result<u64> {
        loop {
            if let [0xfe, _, _, low, high] = self.reply().await? {
                return Ok(little_endian(&[*low, *high]));
            }
        }
    }
}
