//! Logs in for replication.
//!
//! The driver cannot ask for that, and knows no streaming. So it logs in and runs commands through
//! a pipe, which adds the one parameter. Afterwards the socket is ours.

use std::io;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll};

use redoflow_core::db::tls;
use redoflow_core::{Error, Reason, Result, bail, error};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Client;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Wal;
use crate::errors::classify;

const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const REPLICATION_PARAMETER: &[u8] = b"replication\0database\0";
const PIPE_BYTES: usize = 16 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

/// Runs `commands`, which may use only the simple protocol, and gives the idle socket.
pub async fn log_in<T>(
    wal: &Wal,
    commands: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<(Box<dyn Socket>, T)> {
    let deadline = wal.database.url.connect_timeout;
    let attempt = async {
        let (mut socket, binding) = connect(wal).await?;
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        let mut config = wal.database.config(&wal.host)?;
        config.ssl_mode(SslMode::Require);
        config.ssl_negotiation(SslNegotiation::Direct);
        let drive = async {
            let login = config.connect_raw(near, Encrypted(binding)).await;
            let (client, connection) = login.map_err(classify)?;
            tokio::select! {
                biased;
                outcome = commands(&client) => outcome,
                ended = connection => Err(ended.map_or_else(classify, |()| closed())),
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = drive => outcome?,
            cause = relay(far, &mut socket) => return Err(broken(cause)),
        };
        Ok((socket, outcome))
    };
    let outcome = tokio::time::timeout(deadline, attempt).await;
    outcome.unwrap_or_else(|_| Err(error!(ConnectionFailed, "no answer in {deadline:?}")))
}

pub fn broken(cause: io::Error) -> Error {
    tls::failure(&cause).unwrap_or_else(|| {
        error!(
            ConnectionFailed,
            "the replication connection failed: {cause}"
        )
    })
}

pub fn closed() -> Error {
    error!(
        ConnectionFailed,
        "the server has closed the replication connection"
    )
}

/// It ends only if the startup message cannot be sent. The driver reports any later failure, with
/// the server's last words.
async fn relay(mut driver: DuplexStream, socket: &mut Box<dyn Socket>) -> io::Error {
    if let Err(cause) = send_startup(&mut driver, socket).await {
        return cause;
    }
    _ = tokio::io::copy_bidirectional(&mut driver, socket).await;
    drop(driver);
    std::future::pending().await
}

/// The message has its length, the protocol's version, and then names and values.
async fn send_startup(driver: &mut DuplexStream, socket: &mut Box<dyn Socket>) -> io::Result<()> {
    let length = driver.read_u32().await?;
    let version = driver.read_u32().await?;
    let mut parameters = vec![0; length as usize - 8];
    driver.read_exact(&mut parameters).await?;
    let length = length + REPLICATION_PARAMETER.len() as u32;
    let message = [
        &length.to_be_bytes(),
        &version.to_be_bytes(),
        REPLICATION_PARAMETER,
        &parameters,
    ];
    socket.write_all(&message.concat()).await?;
    socket.flush().await
}

/// With TLS under the same rules as any other connection.
async fn connect(wal: &Wal) -> Result<(Box<dyn Socket>, ChannelBinding)> {
    let (mode, tls) = wal.database.encryption()?;
    if mode != SslMode::Disable {
        match encrypt(open_socket(wal).await?, tls, wal).await {
            Err(failure) if failure.reason == Reason::TlsFailed && mode == SslMode::Prefer => {}
            outcome => return outcome,
        }
    }
    Ok((open_socket(wal).await?, ChannelBinding::none()))
}

async fn open_socket(wal: &Wal) -> Result<Box<dyn Socket>> {
    let (host, port) = &wal.host;
    if host.starts_with('/') {
        let socket = UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await;
        return Ok(Box::new(socket.map_err(broken)?));
    }
    let socket = TcpStream::connect((host.as_str(), *port))
        .await
        .map_err(broken)?;
    socket.set_nodelay(true).map_err(broken)?;
    Ok(Box::new(socket))
}

async fn encrypt(
    mut socket: Box<dyn Socket>,
    mut tls: MakeRustlsConnect,
    wal: &Wal,
) -> Result<(Box<dyn Socket>, ChannelBinding)> {
    if wal.database.url.negotiation == SslNegotiation::Postgres {
        socket.write_all(&SSL_REQUEST).await.map_err(broken)?;
        if socket.read_u8().await.map_err(broken)? != b'S' {
            bail!(
                TlsFailed,
                "the server offers no TLS; turn ssl on in PostgreSQL, or do not ask for TLS"
            );
        }
    }
    let Ok(handshake) = MakeTlsConnect::<Box<dyn Socket>>::make_tls_connect(&mut tls, &wal.host.0);
    let encrypted = handshake.connect(socket).await.map_err(broken)?;
    let binding = encrypted.channel_binding();
    Ok((Box::new(encrypted), binding))
}

/// Stands in for the handshake, which is over, and gives the driver its channel binding.
struct Encrypted(ChannelBinding);

struct Pipe {
    inner: DuplexStream,
    binding: Mutex<Option<ChannelBinding>>,
}

impl TlsConnect<DuplexStream> for Encrypted {
    type Stream = Pipe;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Pipe>>;

    fn connect(self, inner: DuplexStream) -> Self::Future {
        let binding = Mutex::new(Some(self.0));
        std::future::ready(Ok(Pipe { inner, binding }))
    }
}

impl TlsStream for Pipe {
    /// A login asks once.
    fn channel_binding(&self) -> ChannelBinding {
        let mut binding = self.binding.lock().unwrap_or_else(PoisonError::into_inner);
        binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_read(context, buffer)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
