//! The frames of a replication connection that streams.

use bytes::{Buf, BufMut, BytesMut};
use redoflow_core::{Error, Result, error};
use redoflow_crds::state::stream::Scn;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::login::{Socket, broken, closed};
use crate::errors::from_code;

const READ_BYTES: usize = 256 << 10;
/// A tag, and a length that counts itself.
const HEADER_BYTES: usize = 5;

pub struct Receiver {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    /// Of the frame that was given last, which is still in the buffer.
    given_bytes: usize,
}

pub struct Sender(WriteHalf<Box<dyn Socket>>);

pub enum Frame<'a> {
    /// The server has begun to stream.
    Started,
    /// A message of the plugin.
    Data(&'a [u8]),
    /// Every commit up to here has been sent.
    Keepalive(Scn),
    /// A notice or a setting.
    Aside,
}

pub fn split(socket: Box<dyn Socket>) -> (Receiver, Sender) {
    let (socket, writer) = tokio::io::split(socket);
    let receiver = Receiver {
        socket,
        buffer: BytesMut::new(),
        given_bytes: 0,
    };
    (receiver, Sender(writer))
}

impl Receiver {
    /// Waits for more bytes, and counts them. It may be cancelled.
    pub async fn fill(&mut self) -> Result<usize> {
        self.buffer.advance(std::mem::take(&mut self.given_bytes));
        if self.buffer.is_empty() && self.buffer.try_reclaim(8 * READ_BYTES) {
            // One large row has made it grow.
            self.buffer = BytesMut::new();
        }
        self.buffer.reserve(READ_BYTES);
        match self
            .socket
            .read_buf(&mut self.buffer)
            .await
            .map_err(broken)?
        {
            0 => Err(closed()),
            count => Ok(count),
        }
    }

    /// `None` if no whole frame has come.
    pub fn next(&mut self) -> Result<Option<Frame<'_>>> {
        self.buffer.advance(std::mem::take(&mut self.given_bytes));
        let Some(&[tag, ref length @ ..]) = self.buffer.first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let size = 1 + u32::from_be_bytes(*length) as usize;
        if self.buffer.len() < size {
            return Ok(None);
        }
        self.given_bytes = size;
        let body = self.buffer.get(HEADER_BYTES..size).ok_or_else(malformed)?;
        Ok(Some(match tag {
            b'W' => Frame::Started,
            b'd' => copy_data(body).ok_or_else(malformed)?,
            b'N' | b'S' => Frame::Aside,
            b'E' => return Err(refusal(body)),
            // The server ends the stream when it shuts down.
            b'c' | b'C' => return Err(closed()),
            _ => return Err(malformed()),
        }))
    }

    pub async fn wait_until_started(&mut self) -> Result<()> {
        loop {
            match self.next()? {
                Some(Frame::Started) => return Ok(()),
                Some(_) => {}
                None => _ = self.fill().await?,
            }
        }
    }

    /// The server closes the socket once it has left the slot.
    pub async fn wait_until_closed(mut self) {
        _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }
}

fn copy_data(body: &[u8]) -> Option<Frame<'_>> {
    match body.split_first()? {
        // Two LSNs and a time come first.
        (b'w', rest) => rest.get(24..).map(Frame::Data),
        (b'k', rest) => {
            let lsn = u64::from_be_bytes(*rest.first_chunk()?);
            Some(Frame::Keepalive(Scn::new(lsn)))
        }
        _ => None,
    }
}

pub fn malformed() -> Error {
    error!(
        RedoUnreadable,
        "the server sent a message that is not in protocol 1 of pgoutput"
    )
}

fn refusal(body: &[u8]) -> Error {
    let field = |letter: u8| {
        let mut fields = body.split(|byte| *byte == 0);
        let text = fields.find_map(|field| field.strip_prefix(&[letter]));
        String::from_utf8_lossy(text.unwrap_or_default())
    };
    let code = field(b'C');
    let message = field(b'M');
    match &*code {
        // The slot is gone or lost, its files are gone, or the publication did not exist yet.
        "42704" | "55000" | "58P01" => error!(
            RedoMissing,
            "the slot cannot give the log from the saved position: {message} (SQLSTATE {code}); restore the server"
        ),
        "22021" | "22P05" => error!(
            RedoMissing,
            "the log has text without a Unicode form, which the server cannot send (SQLSTATE {code}); correct that row"
        ),
        _ => from_code(&code, &field(b'R'), &message),
    }
}

impl Sender {
    pub async fn command(&mut self, text: &str) -> Result<()> {
        self.send(b'Q', &[text.as_bytes(), b"\0"].concat()).await
    }

    /// Lets the slot give up the log to `confirmed`, and asks for a keepalive.
    pub async fn status(&mut self, confirmed: Scn) -> Result<()> {
        let mut body = vec![b'r'];
        // As written, as flushed, and as applied.
        for _ in 0..3 {
            body.put_u64(confirmed.get());
        }
        // The server only shows the client's time.
        body.put_i64(0);
        body.put_u8(1);
        self.send(b'd', &body).await
    }

    pub async fn terminate(&mut self) -> Result<()> {
        self.send(b'X', &[]).await
    }

    async fn send(&mut self, tag: u8, body: &[u8]) -> Result<()> {
        let length = (HEADER_BYTES - 1 + body.len()) as u32;
        let frame = [&[tag][..], &length.to_be_bytes(), body].concat();
        self.0.write_all(&frame).await.map_err(broken)?;
        self.0.flush().await.map_err(broken)
    }
}
