//! The one server that all sessions of a stream's attempt are on. A copy from one server would not
//! meet the log of another.

use std::sync::OnceLock;

use redoflow_core::db::Settings;
use redoflow_core::{Result, bail};
use tokio::sync::OnceCell;

use crate::session::Session;
use crate::{Address, Client, catalog};

pub struct Server {
    pub settings: Settings,
    all_hosts: Address,
    address: OnceCell<Address>,
    identity: OnceLock<String>,
}

impl Server {
    pub fn new(settings: Settings, all_hosts: Address) -> Server {
        Server {
            settings,
            all_hosts,
            address: OnceCell::new(),
            identity: OnceLock::new(),
        }
    }

    /// It has one host.
    pub async fn address(&self) -> Result<&Address> {
        self.address.get_or_try_init(|| self.choose()).await
    }

    /// The first host that takes writes, or else the first that answers.
    async fn choose(&self) -> Result<Address> {
        if self.all_hosts.hosts.len() == 1 {
            return Ok(self.all_hosts.clone());
        }
        let mut replica = None;
        let mut failures = Vec::new();
        for host in &self.all_hosts.hosts {
            let address = Address {
                hosts: vec![host.clone()],
                ..self.all_hosts.clone()
            };
            let is_primary = async {
                let mut client = Client::connect(&self.settings, &address).await?;
                let [read_only] = client.record("SELECT @@read_only").await?;
                Result::<_>::Ok(matches!(read_only.as_str(), "0" | "OFF"))
            };
            match is_primary.await {
                Ok(true) => return Ok(address),
                Ok(false) => replica = replica.or(Some(address)),
                Err(error) if error.reason.is_transient() => failures.push(error),
                Err(error) => return Err(error),
            }
        }
        replica.ok_or_else(|| redoflow_core::Error::all(failures).expect_err("each host failed"))
    }

    /// One name may lead to several servers, as a balancer's does, so each session is asked.
    pub async fn session(&self) -> Result<Session> {
        let mut session = Session::open(&self.settings, self.address().await?).await?;
        session.settle().await?;
        let identity = catalog::server(&mut session).await?.identity;
        if *self.identity.get_or_init(|| identity.clone()) != identity {
            bail!(ConnectionFailed, "{ANOTHER_SERVER}");
        }
        Ok(session)
    }
}

pub const ANOTHER_SERVER: &str = "a new connection has reached another server than the others; \
    unless that was a failover, give an address that leads to one server";
