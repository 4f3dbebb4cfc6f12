//! One Stream Load, from its first try until its rows are visible.
//!
//! Whenever the outcome is in doubt the label's state is asked for, and the same bytes go again only under the same
//! label, so no row is loaded twice.

use std::time::{Duration, Instant};

use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, Url};

use super::http::{LOAD_SECONDS, Reply};
use super::rows::Body;
use super::{Flavor, Shared};
use crate::db::TableName;
use crate::{Reason, Result, bail, error};

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub struct Load<'a> {
    pub shared: &'a Shared,
    pub table: &'a TableName,
    pub label: String,
    /// Headers beyond the usual ones.
    pub options: Vec<(&'static str, String)>,
    pub body: Body,
    /// Loading the rows twice does no harm.
    pub is_keyed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unknown,
    Aborted,
    Running,
    Prepared,
    Committed,
    Visible,
}

impl Load<'_> {
    /// Loads and commits.
    pub async fn run(&self) -> Result<()> {
        self.deliver(false).await?;
        self.await_visible().await
    }

    /// Loads, and leaves the rows for [`Load::commit`].
    pub async fn prepare(&self) -> Result<()> {
        self.deliver(true).await
    }

    pub async fn commit(&self) -> Result<()> {
        for attempt in 0..TRIES {
            let outcome = finish(self.shared, self.table, &self.label, true).await;
            match (if outcome.is_ok() { State::Committed } else { self.state().await? }, outcome) {
                (State::Committed | State::Visible, _) => return self.await_visible().await,
                (State::Prepared, _) => pause(attempt).await,
                (_, outcome) => return outcome,
            }
        }
        bail!(DatabaseBusy, "the load {} could not be committed", self.label)
    }

    async fn deliver(&self, two_phases: bool) -> Result<()> {
        let mut attempt = 0;
        loop {
            let (error, was_sent) = match self.shared.http.backend(self.table).await {
                Err(error) => (error, false),
                Ok(backend) => match self.send(&backend, two_phases).await {
                    Ok(reply) if reply.is_success() => return self.check_counts(&reply, two_phases).await,
                    Ok(reply) => (
                        reply.failure(),
                        !reply.text(&["ExistingJobStatus"]).is_empty() || reply.0["TxnId"].as_i64() > Some(0),
                    ),
                    Err(error) => (error.clone(), !error.message.contains("doris.backends")),
                },
            };
            if two_phases && was_sent {
                _ = finish(self.shared, self.table, &self.label, false).await;
            }
            if !error.reason.is_transient() {
                return Err(error);
            }
            match if was_sent { self.await_other_than(State::Running, two_phases).await? } else { State::Aborted } {
                State::Committed | State::Visible if !two_phases => return Ok(()),
                State::Unknown if !self.is_keyed => return Err(error),
                _ if attempt == TRIES => return Err(error),
                _ => tracing::warn!(reason = %error.reason, "{}: {error}; loading again", self.table),
            }
            pause(attempt).await;
            attempt += 1;
        }
    }

    async fn send(&self, backend: &Url, two_phases: bool) -> Result<Reply> {
        let (http, table, flavor) = (&self.shared.http, self.table, self.shared.dialect.flavor);
        if !two_phases || flavor == Flavor::Doris {
            let request = http.request(Method::PUT, backend, &[&table.schema, &table.name, "_stream_load"])?;
            return http.send(self.with_rows(request.header("two_phase_commit", two_phases.to_string()))?).await;
        }
        let call = |method, step| {
            Result::<_>::Ok(http.request(method, backend, &["transaction", step])?.headers(naming(table, &self.label)?))
        };
        let begun = http.send(call(Method::POST, "begin")?.header("timeout", LOAD_SECONDS)).await?;
        let loaded = if begun.is_success() {
            http.send(self.with_rows(call(Method::PUT, "load")?)?).await?
        } else {
            return Ok(begun);
        };
        let prepared = if loaded.is_success() {
            http.send(call(Method::POST, "prepare")?).await?
        } else {
            return Ok(Reply(merged(loaded, &begun)));
        };
        Ok(if prepared.is_success() && prepared.0["NumberTotalRows"].as_u64().is_none_or(|rows| rows == 0) {
            loaded
        } else {
            prepared
        })
    }

    fn with_rows(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        let of_flavor: &[_] = match self.shared.dialect.flavor {
            Flavor::Doris => &[("read_json_by_line", "true"), ("group_commit", "off_mode")],
            Flavor::StarRocks => &[("strip_outer_array", "true"), ("ignore_json_size", "true")],
        };
        let (timeout, zone) = (LOAD_SECONDS.to_string(), &self.shared.dialect.zone_name);
        let usual = [
            ("format", "json"),
            ("strict_mode", "true"),
            ("max_filter_ratio", "0"),
            ("timeout", &timeout),
            ("timezone", zone),
            ("label", &self.label),
            ("columns", &self.body.columns),
        ];
        let options = self.options.iter().map(|(name, value)| (*name, value.as_str()));
        let request = request.headers(headers(usual.into_iter().chain(of_flavor.iter().copied()).chain(options))?);
        let pieces = futures::stream::iter(self.body.pieces.clone().replay());
        Ok(request.header(CONTENT_LENGTH, self.body.bytes).body(reqwest::Body::wrap_stream(pieces)))
    }

    /// A proxy can allow rows to be filtered out, and the reply is then a success all the same.
    async fn check_counts(&self, reply: &Reply, two_phases: bool) -> Result<()> {
        let loaded = reply.0["NumberLoadedRows"].as_u64().unwrap_or(self.body.rows as u64);
        if loaded == self.body.rows as u64 && reply.0["NumberFilteredRows"].as_u64().unwrap_or(0) == 0 {
            return Ok(());
        } else if two_phases {
            finish(self.shared, self.table, &self.label, false).await?;
        }
        let place = reply.0["ErrorURL"].as_str().map_or(String::new(), |url| format!("; its reason is at {url}"));
        match self.is_keyed || self.body.rows == 1 {
            true => bail!(RowRejected, "the server filtered it out{place}"),
            false => bail!(
                SqlFailed,
                "the server kept only {loaded} of {} rows, though max_filter_ratio was 0{place}",
                self.body.rows
            ),
        }
    }

    /// The load never arrived, or the server has forgotten it since.
    pub async fn is_unknown(&self) -> Result<bool> {
        Ok(self.state().await? == State::Unknown)
    }

    async fn state(&self) -> Result<State> {
        state_of(self.shared, &self.table.schema, &self.label).await
    }

    /// Look-ups and counts must see the rows.
    async fn await_visible(&self) -> Result<()> {
        self.await_other_than(State::Committed, false).await.map(drop)
    }

    /// `aborts` repeats the abort, which may have been lost: StarRocks keeps such a transaction until it times out.
    async fn await_other_than(&self, passing: State, aborts: bool) -> Result<State> {
        let (began, mut failures) = (Instant::now(), 0);
        while began.elapsed().as_secs() < LOAD_SECONDS {
            match self.state().await {
                Ok(state) if state != passing => return Ok(state),
                Ok(_) => {
                    if aborts {
                        _ = finish(self.shared, self.table, &self.label, false).await;
                    }
                    tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_secs(2)))
                        .await
                }
                Err(error) if error.reason == Reason::ConnectionFailed && failures < TRIES => {
                    pause(failures).await;
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
        bail!(DatabaseBusy, "the load {} has not ended after {LOAD_SECONDS}s", self.label)
    }
}

/// Takes back a load that has not committed, whoever began it.
pub async fn abort_if_open(shared: &Shared, table: &TableName, label: &str) -> Result<()> {
    let is_open = async || {
        Result::<_>::Ok(matches!(state_of(shared, &table.schema, label).await?, State::Running | State::Prepared))
    };
    if is_open().await?
        && let Err(error) = finish(shared, table, label, false).await
        && is_open().await?
    {
        return Err(error);
    }
    Ok(())
}

pub async fn is_visible(shared: &Shared, table: &TableName, label: &str) -> Result<bool> {
    Ok(state_of(shared, &table.schema, label).await? == State::Visible)
}

async fn state_of(shared: &Shared, database: &str, label: &str) -> Result<State> {
    Ok(match shared.http.label_state(database, label).await?.as_str() {
        "PREPARE" => State::Running,
        "PRECOMMITTED" | "PREPARED" => State::Prepared,
        "COMMITTED" => State::Committed,
        "VISIBLE" => State::Visible,
        "ABORTED" => State::Aborted,
        _ => State::Unknown,
    })
}

/// The second phase: a commit, or an abort.
async fn finish(shared: &Shared, table: &TableName, label: &str, commits: bool) -> Result<()> {
    let (http, backend) = (&shared.http, shared.http.backend(table).await?);
    let request = match shared.dialect.flavor {
        Flavor::Doris => http
            .request(Method::PUT, &backend, &[&table.schema, "_stream_load_2pc"])?
            .header("txn_operation", if commits { "commit" } else { "abort" }),
        Flavor::StarRocks => {
            http.request(Method::POST, &backend, &["transaction", if commits { "commit" } else { "rollback" }])?
        }
    };
    let reply = http.send(request.headers(naming(table, label)?).header(CONTENT_LENGTH, 0)).await?;
    if reply.is_success() { Ok(()) } else { Err(reply.failure()) }
}

/// A failed step, with the transaction that `begun` opened.
fn merged(mut failed: Reply, begun: &Reply) -> serde_json::Value {
    failed.0["TxnId"] = begun.0["TxnId"].clone();
    failed.0
}

fn naming(table: &TableName, label: &str) -> Result<HeaderMap> {
    headers([("db", table.schema.as_str()), ("table", &table.name), ("label", label)])
}

fn headers<'a>(pairs: impl IntoIterator<Item = (&'static str, &'a str)>) -> Result<HeaderMap> {
    let header = |(name, value): (&'static str, &str)| {
        let value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| error!(Unsupported, "a load's {name} cannot hold a control character; rename it"))?;
        Ok((reqwest::header::HeaderName::from_static(name), value))
    };
    pairs.into_iter().map(header).collect()
}

async fn pause(attempt: u32) {
    tokio::time::sleep(FIRST_PAUSE * 2_u32.pow(attempt)).await;
}
