//! One logged-in connection: hosts, TLS, deadlines and result sets. It sends no SQL of its own
//! accord.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{ClientIdentity, Conn, LocalInfileError, OptsBuilder, QueryResult, Row, SslOpts};
use redoflow_core::data::Batch;
use redoflow_core::db::tls::{Pem, Verify};
use redoflow_core::db::{Outlet, Query, Settings};
use redoflow_core::{Error, Reason, Result, bail, error};

use super::decode::Decoder;
use super::{Address, errors};
use crate::Flavor;
use crate::errors::classify;

pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
/// For our own statements, which do little. It outlasts the server's waits for locks.
const STATEMENT_DEADLINE: Duration = Duration::from_secs(180);
/// For users' statements, DDL and each batch of a scan. TCP keepalive finds a dead server sooner.
const PATIENT_DEADLINE: Duration = Duration::from_secs(12 * 3600);
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The protocol's own limit, so that any row which the server can send is read.
pub(super) const LARGEST_PACKET: usize = 1 << 30;

/// The driver forgives a certificate's wrong name only if the error has this word. rustls no longer
/// prints it, but quotes the name that it expected, and checks that last.
const FORGIVEN_HOST_NAME: &str = "NotValidForName";

/// Servers count a broken-off handshake against the client, so one that lacks TLS is not asked
/// twice.
static WITHOUT_TLS: Mutex<BTreeSet<(String, u16)>> = Mutex::new(BTreeSet::new());

pub struct Client {
    /// `None` only while it is dropped.
    conn: Option<Conn>,
    deadline: Duration,
    patient_deadline: Duration,
    pub(super) decoder: Decoder,
}

impl Client {
    /// Logs in to the first host that answers. A refused login is not tried on the others.
    pub async fn connect(settings: &Settings, address: &Address) -> Result<Client> {
        let login = settings.login(address.user.as_deref())?;
        let required_tls = (address.tls || settings.endpoint.tls.is_some())
            .then(|| verified(settings, address))
            .transpose()?;
        let options = OptsBuilder::default()
            .user(Some(login.user))
            .pass(Some(login.password))
            .db_name(address.database.clone())
            .prefer_socket(false)
            .client_found_rows(true)
            .stmt_cache_size(8)
            .tcp_keepalive(Some(KEEPALIVE))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(0));
        let mut failures = Vec::new();
        for place @ (host, port) in &address.hosts {
            let options = options.clone().ip_or_hostname(host).tcp_port(*port);
            let attempt = async {
                match &required_tls {
                    None if !address.plain => log_in_preferring_tls(options, place).await,
                    _ => log_in(options.ssl_opts(required_tls.clone())).await,
                }
            };
            match within(address.connect_timeout.unwrap_or(CONNECT_DEADLINE), attempt).await {
                Ok(conn) => return Ok(Client::new(conn, address)),
                Err(error) if error.reason.is_transient() => {
                    failures.push(error.at(format_args!("{host}:{port}")))
                }
                Err(error) => return Err(error.at(format_args!("{host}:{port}"))),
            }
        }
        Error::all(failures)?;
        bail!(InvalidSpec, "spec.{}.url names no host", settings.role)
    }

    fn new(conn: Conn, address: &Address) -> Client {
        Client {
            conn: Some(conn),
            deadline: address.socket_timeout.unwrap_or(STATEMENT_DEADLINE),
            patient_deadline: address.socket_timeout.unwrap_or(PATIENT_DEADLINE),
            decoder: Decoder::new(address.zero_dates_are_null),
        }
    }

    fn conn(&mut self) -> &mut Conn {
        self.conn.as_mut().expect("it is taken only on drop")
    }

    /// Runs statements that may take long, and counts the rows that they matched.
    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        within(
            self.patient_deadline,
            run_all(self.conn(), sql.as_bytes()).map_err(classify),
        )
        .await
    }

    /// [`Client::execute`] for statements that take a moment.
    pub(super) async fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<u64> {
        within(
            self.deadline,
            run_all(self.conn(), sql.as_ref()).map_err(classify),
        )
        .await
    }

    pub(super) async fn run_prepared(
        &mut self,
        sql: &str,
        parameters: Vec<mysql_async::Value>,
    ) -> Result<u64> {
        within(
            self.deadline,
            self.conn().exec_drop(sql, parameters).map_err(classify),
        )
        .await?;
        Ok(self.conn().affected_rows())
    }

    pub(super) async fn raw_rows(&mut self, sql: impl AsRef<[u8]>) -> Result<Vec<Row>> {
        within(
            self.deadline,
            self.conn().query(sql.as_ref()).map_err(classify),
        )
        .await
    }

    /// A small result, as text.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let text = |value| match value {
            mysql_async::Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            _ => None,
        };
        Ok(self
            .raw_rows(sql)
            .await?
            .into_iter()
            .map(|row| row.unwrap().into_iter().map(text).collect())
            .collect())
    }

    /// The first column of the first row.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.into_iter().flatten().next().flatten())
    }

    /// [`Client::rows`] for a known number of columns, with NULL as the empty text.
    pub async fn texts<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let fields = |mut row: std::vec::IntoIter<Option<String>>| {
            [(); N].map(|()| row.next().flatten().unwrap_or_default())
        };
        Ok(self
            .rows(sql)
            .await?
            .into_iter()
            .map(|row| fields(row.into_iter()))
            .collect())
    }

    pub async fn record<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        self.texts(sql)
            .await?
            .pop()
            .ok_or_else(|| error!(SqlFailed, "the server gave no row for {sql}"))
    }

    pub(super) async fn flavor(&mut self) -> Result<Flavor> {
        Ok(Flavor::of(
            &self.value("SELECT VERSION()").await?.unwrap_or_default(),
        ))
    }

    pub(super) async fn result_columns(&mut self, sql: &str) -> Result<Vec<mysql_async::Column>> {
        Ok(
            within(self.deadline, self.conn().prep(sql).map_err(classify))
                .await?
                .columns()
                .to_vec(),
        )
    }

    /// Streams a query through the text protocol.
    pub async fn read(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        let decoder = self.decoder;
        let deadline = self.patient_deadline;
        let result = within(
            deadline,
            self.conn().query_iter(query.sql.as_str()).map_err(classify),
        )
        .await?;
        drain(result, query, decoder, deadline, outlet).await
    }

    /// The binary protocol costs both ends less, and only it carries all of a FLOAT's digits.
    pub(super) async fn read_prepared(&mut self, query: &Query, outlet: Outlet) -> Result<()> {
        let decoder = self.decoder;
        let deadline = self.patient_deadline;
        let result = within(
            deadline,
            self.conn()
                .exec_iter(query.sql.as_str(), ())
                .map_err(classify),
        )
        .await?;
        drain(result, query, decoder, deadline, outlet).await
    }

    /// Runs a `LOAD DATA LOCAL` on `data`, whatever file the server asks for, and counts its rows
    /// and warnings.
    pub(super) async fn load(
        &mut self,
        sql: &str,
        data: Vec<u8>,
        packet_bytes: usize,
    ) -> Result<(u64, u16)> {
        let data = bytes::Bytes::from(data);
        let starts = (0..data.len()).step_by(packet_bytes);
        let packets =
            starts.map(move |start| Ok(data.slice(start..data.len().min(start + packet_bytes))));
        self.conn()
            .set_infile_handler(async { Ok(futures::stream::iter(packets).boxed()) });
        let loaded = within(self.deadline, self.conn().query_drop(sql).map_err(classify)).await;
        // If the server did not ask for the data, no later statement may get it.
        self.conn()
            .set_infile_handler(async { Err(LocalInfileError::NoHandler.into()) });
        loaded.map(|()| (self.conn().affected_rows(), self.conn().get_warnings()))
    }

    pub(super) fn version(&mut self) -> (u16, u16, u16) {
        self.conn().server_version()
    }

    pub(super) fn warnings(&mut self) -> u16 {
        self.conn().get_warnings()
    }
}

impl Drop for Client {
    /// Left to itself, the driver would read an abandoned result to its end. This says goodbye if
    /// that takes no waiting, and closes the socket either way, which rolls back.
    fn drop(&mut self) {
        _ = self
            .conn
            .take()
            .map(|conn| conn.disconnect().now_or_never());
    }
}

pub(super) async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(deadline, call).await;
    answer.map_err(|_| {
        error!(
            ConnectionFailed,
            "the server did not answer within {deadline:?}"
        )
    })?
}

fn verified(settings: &Settings, address: &Address) -> Result<SslOpts> {
    let pem = Pem::read(settings)?;
    if pem.ca.is_some() {
        // The driver builds its own configuration, but would not say what is wrong with the files.
        pem.client_config(Verify::Full)?;
    }
    let file = |pem: Vec<u8>| {
        pem.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&pem)
            .to_vec()
            .into()
    };
    // A public authority signs for anybody, so only the user's own can stand in for the host name.
    let takes_any_host_name = address.takes_any_host_name && pem.ca.is_some();
    Ok(SslOpts::default()
        .with_danger_skip_domain_validation(takes_any_host_name)
        .with_danger_tls_hostname_override(takes_any_host_name.then_some(FORGIVEN_HOST_NAME))
        .with_disable_built_in_roots(pem.ca.is_some())
        .with_root_certs(pem.ca.into_iter().map(file).collect())
        .with_client_identity(
            pem.identity
                .map(|(chain, key)| ClientIdentity::new(file(chain), file(key))),
        ))
}

/// The driver panics on the authentication methods that it was built without.
async fn log_in(options: OptsBuilder) -> Result<Conn> {
    let outcome = AssertUnwindSafe(Conn::new(options)).catch_unwind().await;
    outcome
        .map_err(|_| errors::unsupported_login())?
        .map_err(classify)
}

/// As MySQL's own clients do by default: encrypts where it can, without checking whom it talks to.
async fn log_in_preferring_tls(options: OptsBuilder, place: &(String, u16)) -> Result<Conn> {
    let without_tls = || WITHOUT_TLS.lock().unwrap_or_else(PoisonError::into_inner);
    if !without_tls().contains(place) {
        match log_in(
            options
                .clone()
                .ssl_opts(SslOpts::default().with_danger_accept_invalid_certs(true)),
        )
        .await
        {
            Err(error) if error.reason == Reason::TlsFailed => {
                _ = without_tls().insert(place.clone())
            }
            outcome => return outcome,
        }
    }
    log_in(options)
        .await
        .inspect_err(|_| _ = without_tls().remove(place))
}

/// Visits every statement's result, since an error in a later one would otherwise meet the next
/// call.
async fn run_all(conn: &mut Conn, sql: &[u8]) -> mysql_async::Result<u64> {
    let mut result = conn.query_iter(sql).await?;
    let mut matched = 0;
    loop {
        let is_last = result.is_empty();
        matched += if result.columns_ref().is_empty() {
            result.affected_rows()
        } else {
            0
        };
        while result.next().await?.is_some() {}
        if is_last {
            return Ok(matched);
        }
    }
}

async fn drain<P: Protocol>(
    mut result: QueryResult<'_, '_, P>,
    query: &Query,
    decoder: Decoder,
    deadline: Duration,
    outlet: Outlet,
) -> Result<()> {
    let mut has_more = true;
    while has_more {
        let mut batch: Batch = outlet.batch();
        let fill = async {
            while let Some(row) = result.next().await.map_err(classify)? {
                decoder.push_row(&row, &query.columns, &mut batch)?;
                if outlet.is_full(&batch) {
                    return Ok::<_, Error>(true);
                }
            }
            Ok(false)
        };
        has_more = within(deadline, fill).await?;
        if !batch.is_empty() {
            outlet.send(batch).await?;
        }
    }
    Ok(())
}
