//! Logs in by the same rules for TLS and passwords as [`crate::Client`].

use std::sync::Arc;

use mysql_async::consts::CapabilityFlags as Flags;
use mysql_common::scramble::{scramble_native, scramble_sha256};
use redoflow_core::db::Settings;
use redoflow_core::db::tls::{Pem, Verify};
use redoflow_core::{Error, Reason, Result, bail, error};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::packets::{Packets, broken};
use crate::binlog::cursor::Cursor;
use crate::client::{CONNECT_DEADLINE, LARGEST_PACKET, within};
use crate::{Address, errors};

const NATIVE: &[u8] = b"mysql_native_password";
const SHA2: &[u8] = b"caching_sha2_password";
const UTF8MB4: u8 = 45;
const NONCE_BYTES: usize = 20;

/// `address` has one host.
pub async fn log_in(settings: &Settings, address: &Address) -> Result<Packets> {
    let is_required = address.tls || settings.endpoint.tls.is_some();
    let attempts = async {
        if is_required {
            let has_own_authority = Pem::read(settings)?.ca.is_some();
            let verify = match address.takes_any_host_name && has_own_authority {
                true => Verify::Authority,
                false => Verify::Full,
            };
            return attempt(settings, address, Some(verify)).await;
        }
        let preferred = (!address.plain).then_some(Verify::Nothing);
        match attempt(settings, address, preferred).await {
            Err(error) if error.reason == Reason::TlsFailed && preferred.is_some() => {
                attempt(settings, address, None).await
            }
            outcome => outcome,
        }
    };
    let (host, port) = &address.hosts[0];
    let outcome = within(
        address.connect_timeout.unwrap_or(CONNECT_DEADLINE),
        attempts,
    )
    .await;
    outcome.map_err(|error| error.at(format_args!("{host}:{port}")))
}

async fn attempt(settings: &Settings, address: &Address, tls: Option<Verify>) -> Result<Packets> {
    let login = settings.login(address.user.as_deref())?;
    let (host, port) = &address.hosts[0];
    let socket = TcpStream::connect((host.as_str(), *port)).await;
    let socket = socket.map_err(broken)?;
    socket.set_nodelay(true).map_err(broken)?;
    let mut packets = Packets::new(socket, 0);
    let (offered, mut challenge) = greeting(packets.reply().await?).ok_or_else(not_mysql)?;

    let offers_tls = offered.contains(Flags::CLIENT_SSL);
    if !offers_tls && tls.is_some_and(|verify| verify != Verify::Nothing) {
        bail!(TlsFailed, "TLS was asked for, and the server lacks it");
    }
    let tls = tls.filter(|_| offers_tls);
    let mut flags = Flags::CLIENT_LONG_PASSWORD
        | Flags::CLIENT_PROTOCOL_41
        | Flags::CLIENT_SECURE_CONNECTION
        | Flags::CLIENT_MULTI_STATEMENTS
        | Flags::CLIENT_MULTI_RESULTS
        | Flags::CLIENT_PLUGIN_AUTH;
    flags.set(Flags::CLIENT_SSL, tls.is_some());
    flags.set(Flags::CLIENT_CONNECT_WITH_DB, address.database.is_some());
    let mut response = [flags.bits(), LARGEST_PACKET as u32]
        .map(u32::to_le_bytes)
        .concat();
    response.push(UTF8MB4);
    response.extend([0; 23]);
    if let Some(verify) = tls {
        packets.send(&response).await?;
        let config = Pem::read(settings)?.client_config(verify)?;
        let name = ServerName::try_from(host.clone())
            .map_err(|_| error!(TlsFailed, "no certificate can have the name {host}"))?;
        let connecting = TlsConnector::from(Arc::new(config)).connect(name, packets.socket);
        packets = Packets::new(connecting.await.map_err(broken)?, packets.sequence);
    }

    // The server says so if the account has another method than its default.
    if challenge.method != SHA2 {
        challenge.method = NATIVE.to_vec();
    }
    let password = login.password.as_bytes();
    let proof = challenge.proof(password)?;
    response.extend([login.user.as_bytes(), &[0, proof.len() as u8], &proof].concat());
    let database = address.database.as_ref().map(String::as_bytes);
    for text in database.into_iter().chain([&challenge.method[..]]) {
        response.extend([text, &[0]].concat());
    }
    packets.send(&response).await?;
    authenticate(&mut packets, challenge, password, tls.is_some()).await?;
    Ok(packets)
}

async fn authenticate(
    packets: &mut Packets,
    mut challenge: Challenge,
    password: &[u8],
    is_encrypted: bool,
) -> Result<()> {
    const IS_CACHED: u8 = 3;
    const NEEDS_PASSWORD: u8 = 4;
    const ASK_FOR_KEY: u8 = 2;
    let whole = [password, &[0]].concat();
    loop {
        let answer = match packets.reply().await? {
            [0, ..] => return Ok(()),
            [0xfe, switch @ ..] => {
                let mut switch = Cursor(switch);
                challenge.method = switch.until_zero().ok_or_else(not_mysql)?.to_vec();
                challenge.nonce = switch.take(NONCE_BYTES).unwrap_or_default().to_vec();
                challenge.proof(password)?
            }
            [1, IS_CACHED] => continue,
            [1, NEEDS_PASSWORD] if is_encrypted => whole.clone(),
            [1, NEEDS_PASSWORD] => vec![ASK_FOR_KEY],
            [1, key @ ..] if key.starts_with(b"-----BEGIN") => {
                let masked = whole.iter().zip(challenge.nonce.iter().cycle());
                let masked = Vec::from_iter(masked.map(|(byte, mask)| byte ^ mask));
                mysql_common::crypto::encrypt(&masked, key)
            }
            _ => return Err(errors::unsupported_login()),
        };
        packets.send(&answer).await?;
    }
}

struct Challenge {
    method: Vec<u8>,
    nonce: Vec<u8>,
}

impl Challenge {
    /// Empty for an empty password.
    fn proof(&self, password: &[u8]) -> Result<Vec<u8>> {
        let proof = match &self.method[..] {
            NATIVE => scramble_native(&self.nonce, password).map(Vec::from),
            SHA2 => scramble_sha256(&self.nonce, password).map(Vec::from),
            _ => return Err(errors::unsupported_login()),
        };
        Ok(proof.unwrap_or_default())
    }
}

fn greeting(packet: &[u8]) -> Option<(Flags, Challenge)> {
    let mut packet = Cursor(packet);
    let _versions_and_id = (packet.byte()?, packet.until_zero()?, packet.take(4)?);
    let first_half = &packet.take(9)?[..8];
    let flags = Flags::from_bits_truncate(packet.number(2)? as u32);
    let _charset_status_and_more_flags = packet.take(16)?;
    let challenge = Challenge {
        nonce: [first_half, &packet.take(13)?[..12]].concat(),
        method: packet.until_zero().unwrap_or(NATIVE).to_vec(),
    };
    Some((flags, challenge))
}

fn not_mysql() -> Error {
    error!(
        ConnectionFailed,
        "the server does not speak MySQL's protocol"
    )
}
