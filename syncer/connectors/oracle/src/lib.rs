//! Oracle, from 11g on. All SQL and logic stand once, above the two drivers in [`driver`].

mod activity;
mod catalog;
mod connection;
mod dialect;
mod driver;
mod error;
mod footing;
mod foreign_keys;
mod grants;
mod mining;
mod moment;
mod ranges;
mod read;
pub mod redo;
mod replacing;
mod schema;
mod session;
mod type_names;
mod types;
mod url;
mod wallet;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use redoflow_core::db::blocking::Blocking;
use redoflow_core::db::{Connection, Database, Dialect, Login, Settings};
use redoflow_core::log::ChangeSource;
use redoflow_core::{Error, Reason, Result};
use tokio::sync::Mutex;

use self::connection::OracleConnection;
use self::dialect::OracleDialect;
use self::driver::Destination;
use self::mining::Miner;
use self::session::Session;
use self::url::{Address, Url};
use self::wallet::Wallet;

/// While a password is known to be right, logins need not take turns.
const PASSWORD_TRUSTED_FOR: Duration = Duration::from_secs(10);

struct Oracle {
    settings: Settings,
    dialect: OracleDialect,
    last_login: Mutex<Option<LastLogin>>,
}

/// What the server said to a password. Ten wrong ones lock an account by default, so none is tried
/// twice.
struct LastLogin {
    credentials: (String, String),
    outcome: Result<Instant>,
}

pub fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    Url::of(&settings)?;
    Ok(Arc::new(Oracle {
        settings,
        dialect: OracleDialect::default(),
        last_login: Mutex::default(),
    }))
}

#[async_trait]
impl Database for Oracle {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.open_connection().await?))
    }

    async fn open_log(self: Arc<Self>) -> Result<Option<Box<dyn ChangeSource>>> {
        Ok(Some(Box::new(Miner::open(self).await?)))
    }
}

impl Oracle {
    async fn open_connection(&self) -> Result<OracleConnection> {
        let url = Url::of(&self.settings)?;
        let login = self.settings.login(url.user.as_deref())?;
        let credentials = (login.user.clone(), login.password.clone());
        let mut turn = self.last_login.lock().await;
        match turn
            .as_ref()
            .filter(|last| last.credentials == credentials)
            .map(|last| last.outcome.clone())
        {
            Some(Err(refusal)) => return Err(refusal),
            Some(Ok(accepted)) if accepted.elapsed() < PASSWORD_TRUSTED_FOR => {
                drop(turn);
                return self.log_in(&url, &login).await;
            }
            _ => {}
        }
        let connection = self.log_in(&url, &login).await;
        *turn = match &connection {
            Ok(_) => Some(Ok(Instant::now())),
            Err(error) => {
                (error.reason == Reason::AuthenticationFailed).then(|| Err(error.clone()))
            }
        }
        .map(|outcome| LastLogin {
            credentials,
            outcome,
        });
        connection
    }

    /// Tries each address until one answers. The drivers could, but one name that does not resolve
    /// ends their try.
    async fn log_in(&self, url: &Url, login: &Login) -> Result<OracleConnection> {
        let wallets = Wallet::candidates(&self.settings)?;
        let mut failures = Vec::new();
        for address in &url.addresses {
            let mut outcome = self
                .log_in_at(url, address, login, wallets.whole.clone())
                .await;
            if let (
                Err(Error {
                    reason: Reason::TlsFailed,
                    ..
                }),
                Some(wallet),
            ) = (&outcome, &wallets.trust_only)
            {
                outcome = self
                    .log_in_at(url, address, login, Some(wallet.clone()))
                    .await
                    .map_err(Wallet::explain);
            }
            match outcome
                .map_err(|error| error.at(format_args!("{} at {address}", self.settings.role)))
            {
                Err(error) if error.reason.is_transient() => failures.push(error.message),
                settled => return settled,
            }
        }
        Err(Error::new(Reason::ConnectionFailed, failures.join("; ")))
    }

    async fn log_in_at(
        &self,
        url: &Url,
        address: &Address,
        login: &Login,
        wallet: Option<Arc<Wallet>>,
    ) -> Result<OracleConnection> {
        let destination = Destination {
            address: address.clone(),
            user: login.user.clone(),
            password: login.password.clone(),
            wallet,
            timeout: url.connect_timeout,
        };
        let endpoint = self.settings.endpoint.clone();
        let role = self.settings.role;
        let deadlines = url.deadlines;
        let open = move || {
            Session::start(
                driver::connect(endpoint.driver(), &destination)?,
                role,
                deadlines,
            )
        };
        let silent = |_| {
            redoflow_core::error!(
                ConnectionFailed,
                "no login within {:?}; check the host and port",
                url.connect_timeout
            )
        };
        let session = tokio::time::timeout(url.connect_timeout, Blocking::spawn("oracle", open))
            .await
            .map_err(silent)??;
        let connection = OracleConnection::new(session, deadlines);
        let facts = connection
            .prepare(self.settings.endpoint.session_sql.clone())
            .await?;
        self.dialect.learn(facts);
        Ok(connection)
    }
}
