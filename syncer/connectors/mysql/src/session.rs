//! A connection with the settings that keep values exact.

use jiff::tz::{Offset, TimeZone};
use redoflow_core::db::{Clock, Role, Settings};
use redoflow_core::{Error, Result, error};

use super::encode::Syntax;
use super::{Address, Client};
use crate::Flavor;

/// These come before `sessionSql`, which may change them. A scan waits for its target, so the
/// server must too.
fn defaults(lock_patience: u32) -> String {
    format!(
        "SET net_write_timeout = 86400, net_read_timeout = 600, wait_timeout = 604800, \
         lock_wait_timeout = {lock_patience}, sql_safe_updates = 0, completion_type = 0"
    )
}

/// These decide which rows a query gives, so they are put back after each statement of the user's.
const FIXED: &str =
    "SET NAMES utf8mb4, sql_select_limit = 18446744073709551615, sql_auto_is_null = 0";

/// The modes that only say how users' SQL is read. All others are replaced by [`OWN_MODES`].
const KEPT_MODES: [&str; 7] = [
    "ANSI_QUOTES",
    "HIGH_NOT_PRECEDENCE",
    "IGNORE_SPACE",
    "NO_BACKSLASH_ESCAPES",
    "NO_UNSIGNED_SUBTRACTION",
    "PIPES_AS_CONCAT",
    "REAL_AS_FLOAT",
];
/// Only a date that another MySQL has stored can be invalid here.
const OWN_MODES: [&str; 4] = [
    "STRICT_ALL_TABLES",
    "ALLOW_INVALID_DATES",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_ENGINE_SUBSTITUTION",
];

/// The offsets that every server takes as a time zone, in seconds.
const SESSION_OFFSETS: std::ops::RangeInclusive<i32> = -12 * 3600..=13 * 3600;

pub struct Session {
    pub client: Client,
    pub role: Role,
    pub flavor: Flavor,
    pub packet_bytes: usize,
    pub allows_load: bool,
    zone: TimeZone,
    syntax: Syntax,
    /// A user's statement has run, and may have changed the settings.
    is_unsettled: bool,
}

impl Session {
    /// Among several hosts, a target passes over those that are read-only.
    pub async fn open(settings: &Settings, address: &Address) -> Result<Session> {
        let mut failures = Vec::new();
        for host in &address.hosts {
            let attempt = async {
                let mut client = Client::connect(
                    settings,
                    &Address {
                        hosts: vec![host.clone()],
                        ..address.clone()
                    },
                )
                .await?;
                let must_write = settings.role == Role::Target && address.hosts.len() > 1;
                if must_write
                    && client
                        .value("SELECT @@read_only + 0")
                        .await?
                        .is_some_and(|flag| flag != "0")
                {
                    return Err(error!(
                        DatabaseBusy,
                        "{}:{}: it is read-only", host.0, host.1
                    ));
                }
                Session::set_up(client, settings, address).await
            };
            match attempt.await {
                Err(error) if error.reason.is_transient() => failures.push(error),
                outcome => return outcome,
            }
        }
        Error::all(failures)?;
        Err(error!(
            InvalidSpec,
            "spec.{}.url names no host", settings.role
        ))
    }

    async fn set_up(mut client: Client, settings: &Settings, address: &Address) -> Result<Session> {
        let sql = "SELECT VERSION(), @@max_allowed_packet, @@local_infile, @@log_bin AND @@binlog_format = 'STATEMENT'";
        let [version, packet_bytes, local_infile, logs_statements] = client.record(sql).await?;
        // Without gap locks, parallel writers do not deadlock. A log of statements is only right
        // with them.
        let isolation = if logs_statements == "1" {
            "REPEATABLE READ"
        } else {
            "READ COMMITTED"
        };
        let defaults = defaults(settings.lock_patience());
        client
            .run(format!(
                "{defaults}; {FIXED}; SET SESSION TRANSACTION ISOLATION LEVEL {isolation}"
            ))
            .await?;
        for assignments in &address.variables {
            client
                .run(format!("SET {assignments}"))
                .await
                .map_err(|error| error.at("sessionVariables"))?;
        }
        for sql in &settings.endpoint.session_sql {
            client
                .execute(sql)
                .await
                .map_err(|error| error.at("sessionSql"))?;
        }
        let zone = match &address.zone {
            Some(zone) => zone.clone(),
            None => session_zone(&mut client).await?,
        };
        let offset = Some(zone.to_offset(jiff::Timestamp::now()))
            .filter(|now| SESSION_OFFSETS.contains(&now.seconds()));
        let syntax = Syntax {
            backslash_escapes: true,
            offset: offset.unwrap_or(Offset::UTC),
        };
        client.decoder.offset = syntax.offset;
        client.run("SET autocommit = 1").await?;
        Ok(Session {
            client,
            role: settings.role,
            flavor: Flavor::of(&version),
            packet_bytes: packet_bytes.parse().unwrap_or(1 << 20),
            allows_load: local_infile == "1",
            zone,
            syntax,
            is_unsettled: true,
        })
    }

    pub fn unsettle(&mut self) {
        self.is_unsettled = true;
    }

    /// Puts our settings back. The time zone is fixed at today's offset: `NOW()` then means what
    /// users expect, and no hour repeats, so that each TIMESTAMP converts exactly.
    pub async fn settle(&mut self) -> Result<Syntax> {
        if self.is_unsettled {
            let current = self
                .client
                .value("SELECT @@sql_mode")
                .await?
                .unwrap_or_default();
            let modes: Vec<_> = current
                .split(',')
                .filter(|mode| KEPT_MODES.contains(mode))
                .chain(OWN_MODES)
                .collect();
            self.syntax.backslash_escapes = !modes.contains(&"NO_BACKSLASH_ESCAPES");
            let minutes = self.syntax.offset.seconds() / 60;
            let zone = format!(
                "{}{:02}:{:02}",
                if minutes < 0 { '-' } else { '+' },
                minutes.abs() / 60,
                minutes.abs() % 60
            );
            self.client
                .run(format!(
                    "{FIXED}, sql_mode = '{}', time_zone = '{zone}'",
                    modes.join(",")
                ))
                .await?;
            self.is_unsettled = false;
        }
        Ok(self.syntax)
    }

    pub async fn clock(&mut self) -> Result<Clock> {
        let [utc] = self.client.record("SELECT UTC_TIMESTAMP(6)").await?;
        let now = format!("{utc}Z")
            .parse()
            .map_err(|cause| error!(SqlFailed, "the server's clock: {cause}"))?;
        Ok(Clock {
            now,
            zone: self.zone.clone(),
        })
    }
}

/// The system's zone shows only as an abbreviation, such as `CST`, that several zones share.
async fn session_zone(client: &mut Client) -> Result<TimeZone> {
    let [name, seconds] = client
        .record("SELECT @@time_zone, TIMESTAMPDIFF(SECOND, UTC_TIMESTAMP(), NOW())")
        .await?;
    let offset = seconds
        .parse()
        .ok()
        .and_then(|seconds| Offset::from_seconds(seconds).ok());
    let zone = TimeZone::get(&name).ok().or(offset.map(TimeZone::fixed));
    zone.ok_or_else(|| {
        error!(
            SqlFailed,
            "the server's time zone {name} is not known; add serverTimezone to the URL"
        )
    })
}
