//! PostgreSQL 12 and later, as source and target.

mod activity;
mod binary;
mod catalog;
mod definition;
mod dialect;
mod encoding;
mod errors;
mod footing;
mod link;
mod loss;
mod pooler;
mod read;
mod schema;
mod script;
mod session;
mod setup;
mod statement;
mod twin;
mod type_names;
mod types;
mod url;
mod wal;
mod write;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use rand::seq::SliceRandom;
use redoflow_core::db::tls::{Pem, Verify};
use redoflow_core::db::{Connection, Database, Dialect, Role, Settings};
use redoflow_core::log::ChangeSource;
use redoflow_core::{Error, Reason, Result, bail, error};
use tokio::time::timeout;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use self::dialect::PostgresDialect;
use self::link::Link;
use self::pooler::Pooler;
use self::session::Session;
use self::setup::Setup;
use self::url::{Encryption, Url, Wanted};

const OLDEST_VERSION: i32 = 12_00_00;
/// In session mode a full pooler makes even a login wait.
const LOGIN_PATIENCE: Duration = Duration::from_secs(5);

/// Ends the `application_name` of a source's sessions, which write nothing and so hold back no
/// watermark.
const READER: &str = "redoflow source";
const WRITER: &str = "redoflow target";

pub fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    let invalid = |problem: &str| error!(InvalidSpec, "spec.{}.url: {problem}", settings.role);
    let mut url = Url::parse(&settings.url()?).map_err(|problem| invalid(&problem))?;
    if settings.endpoint.tls.is_some() {
        url.require_tls();
    }
    if settings.role == Role::Target {
        if url.read_only || url.wanted == Wanted::Standby {
            return Err(invalid(
                "it asks for a session that cannot write; remove that parameter",
            ));
        }
        url.wanted = Wanted::Primary;
    }
    // A standby does not tell which transactions a snapshot sees.
    if settings.log_reader.is_some() {
        url.wanted = Wanted::Primary;
    }
    if url.shuffle_hosts {
        url.hosts.shuffle(&mut rand::rng());
    }
    let route = Mutex::new(Route {
        hosts: url.hosts.clone(),
        wanted: url.wanted,
    });
    let dialect = Arc::new(PostgresDialect::new(url.database.clone()));
    Ok(Arc::new(Postgres {
        dialect,
        settings,
        url,
        route,
        is_pooled: AtomicBool::new(false),
    }))
}

struct Postgres {
    settings: Settings,
    url: Url,
    dialect: Arc<PostgresDialect>,
    route: Mutex<Route>,
    /// As the last login found it.
    is_pooled: AtomicBool,
}

/// A name or the folder of a Unix socket, and a port.
type Host = (String, u16);

/// What a login learns.
struct Login {
    host: Host,
    version: i32,
    is_standby: bool,
    is_pooled: bool,
}

/// Where to connect next. Sessions share snapshots, so they keep to the host that last answered.
/// Once one has seen the primary all must, since a standby may lack rows that the primary's
/// watermark covers.
#[derive(Clone)]
struct Route {
    hosts: Vec<Host>,
    wanted: Wanted,
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let (link, login) = self.open_link().await?;
        let session = Session::new(link, self.dialect.clone(), login.version);
        Ok(Box::new(session))
    }

    async fn open_log(self: Arc<Self>) -> Result<Option<Box<dyn ChangeSource>>> {
        Ok(Some(Box::new(wal::Wal::open(self).await?)))
    }

    /// A pooler does not tell its size, so transactions are opened until one has to wait.
    async fn connection_limit(&self, most: usize) -> Option<usize> {
        if !self.is_pooled.load(Ordering::Relaxed) {
            return None;
        }
        let logins = join_all((0..most).map(|_| timeout(LOGIN_PATIENCE, self.find_server()))).await;
        let mut held = Vec::new();
        let mut waiting = None;
        for (link, _) in logins.into_iter().flatten().flatten() {
            // The first few decide whether there is a snapshot, and the others only about speed.
            let patience = Duration::from_millis(if held.len() < 3 { 1500 } else { 200 });
            if !matches!(
                timeout(patience, link.client.batch_execute("BEGIN")).await,
                Ok(Ok(()))
            ) {
                waiting = Some((link, patience));
                break;
            }
            held.push(link);
        }
        join_all(
            held.iter()
                .map(|link| link.client.batch_execute("ROLLBACK")),
        )
        .await;
        // Its BEGIN now gets a connection, which the pooler would close if we left in the middle of
        // that transaction.
        if let Some((link, patience)) = waiting {
            _ = timeout(patience, link.client.batch_execute("ROLLBACK")).await;
        }
        Some(held.len())
    }
}

impl Postgres {
    async fn open_link(&self) -> Result<(Link, Login)> {
        let (mut link, login) = self.find_server().await?;
        if login.is_pooled {
            link.pooler = Some(Pooler::new(&link.client, self.setup()).await?);
        } else {
            self.setup().apply(&link.client).await?;
        }
        self.is_pooled.store(login.is_pooled, Ordering::Relaxed);
        Ok((link, login))
    }

    fn setup(&self) -> Setup {
        Setup::new(&self.settings, self.url.search_path.as_deref())
    }

    /// Of the slot and the publication that a stream makes.
    fn own_name(&self) -> &str {
        self.settings.log_reader.as_deref().unwrap_or_default()
    }

    fn encryption(&self) -> Result<(SslMode, MakeRustlsConnect)> {
        let (mode, verify) = match self.url.encryption {
            Encryption::Off => (SslMode::Disable, Verify::Nothing),
            Encryption::Opportunistic => (SslMode::Prefer, Verify::Nothing),
            Encryption::Required(verify) => (SslMode::Require, verify),
        };
        let config = Pem::read(&self.settings)?.client_config(verify)?;
        Ok((mode, MakeRustlsConnect::new(config)))
    }

    fn route(&self) -> MutexGuard<'_, Route> {
        self.route.lock().expect("nothing panics under this lock")
    }

    /// A lasting refusal ends the search: a wrong password is wrong on every host.
    async fn find_server(&self) -> Result<(Link, Login)> {
        let Route { hosts, wanted } = self.route().clone();
        let mut found = None;
        let mut failures = Vec::new();
        for host in hosts {
            let place = format!("PostgreSQL at {}:{}", host.0, host.1);
            let deadline = self.url.connect_timeout;
            let attempt = timeout(deadline, self.log_in(&host)).await;
            let (link, login) = match attempt
                .unwrap_or(Err(error!(ConnectionFailed, "no answer in {deadline:?}")))
            {
                Ok(server) => server,
                Err(failure) if failure.reason.is_transient() => {
                    failures.push(failure.at(place));
                    continue;
                }
                Err(failure) => return Err(failure.at(place)),
            };
            match (wanted, login.is_standby) {
                (Wanted::Primary, true) => failures.push(error!(
                    ConnectionFailed,
                    "{place}: it is a standby, not the primary"
                )),
                (Wanted::Standby, false) => failures.push(error!(
                    ConnectionFailed,
                    "{place}: it is the primary, not a standby"
                )),
                (Wanted::PreferPrimary, true) | (Wanted::PreferStandby, false) => {
                    found = Some((link, login))
                }
                _ => {
                    found = Some((link, login));
                    break;
                }
            }
        }
        let Some((link, login)) = found else {
            return Err(Error::all(failures).expect_err("a URL has a host"));
        };
        let mut route = self.route();
        route.hosts.sort_by_key(|other| *other != login.host);
        if !login.is_standby {
            route.wanted = Wanted::Primary;
        }
        Ok((link, login))
    }

    async fn log_in(&self, host: &Host) -> Result<(Link, Login)> {
        let mut config = self.config(host)?;
        let (mode, tls) = self.encryption()?;
        let link = match Link::open(config.ssl_mode(mode), tls.clone()).await {
            Err(failure) if failure.reason == Reason::TlsFailed && mode == SslMode::Prefer => {
                Link::open(config.ssl_mode(SslMode::Disable), tls).await?
            }
            Err(failure)
                if failure.reason == Reason::AuthenticationFailed
                    && ends_in_line_break(&config) =>
            {
                bail!(
                    AuthenticationFailed,
                    "{failure} (the password ends in a line break, as `echo` adds without -n)"
                )
            }
            opened => opened?,
        };
        // Only a server process that is ours alone has its application_name from our own login.
        let facts = "SELECT current_setting('server_version_num')::int, pg_is_in_recovery(),
                            source <> 'client' OR setting NOT LIKE '%redoflow %'
                     FROM pg_settings WHERE name = 'application_name'";
        let facts = link.row(facts).await?;
        let version = facts.get(0);
        if version < OLDEST_VERSION {
            bail!(
                Unsupported,
                "it is version {}; redoflow needs {} or later",
                version / 10_000,
                OLDEST_VERSION / 10_000
            );
        }
        Ok((
            link,
            Login {
                host: host.clone(),
                version,
                is_standby: facts.get(1),
                is_pooled: facts.get(2),
            },
        ))
    }

    fn config(&self, (host, port): &Host) -> Result<Config> {
        let url = &self.url;
        let mut config = Config::new();
        let login = self.settings.login(url.user.as_deref())?;
        let role = if self.settings.role == Role::Source {
            READER
        } else {
            WRITER
        };
        // The server keeps 63 bytes of it.
        let name = url
            .application_name
            .iter()
            .flat_map(|name| name.chars().filter(char::is_ascii).take(40).chain([' ']));
        config
            .host(host)
            .port(*port)
            .user(login.user)
            .password(login.password);
        config.application_name(name.chain(role.chars()).collect::<String>());
        config
            .channel_binding(url.channel_binding)
            .ssl_negotiation(url.negotiation);
        config
            .keepalives_idle(Duration::from_secs(30))
            .keepalives_interval(Duration::from_secs(10));
        config.tcp_user_timeout(Duration::from_secs(90));
        if let Some(database) = &url.database {
            config.dbname(database);
        }
        if let Some(options) = &url.options {
            config.options(options);
        }
        Ok(config)
    }
}

fn ends_in_line_break(config: &Config) -> bool {
    config
        .get_password()
        .is_some_and(|password| password.ends_with(b"\n"))
}
