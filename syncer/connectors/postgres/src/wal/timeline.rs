//! Tells a promoted standby that has all our commits from one that has lost some.

use redoflow_core::{Reason, Result, error};
use redoflow_crds::state::stream::{Position, Scn};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::Wal;
use super::dialect::{lsn, parse_lsn};
use super::login::log_in;
use crate::errors::classify;

#[derive(PartialEq)]
pub struct Timelines {
    /// Each with the place at which the server left it, oldest first.
    ancestors: Vec<(String, Scn)>,
    present: String,
}

impl Timelines {
    pub async fn read(wal: &Wal) -> Result<Timelines> {
        let (socket, timelines) = log_in(wal, Timelines::ask).await?;
        let (_, mut sender) = super::connection::split(socket);
        _ = sender.terminate().await;
        Ok(timelines)
    }

    /// On a replication connection.
    pub async fn ask(client: &Client) -> Result<Timelines> {
        let present = second_value(client, "IDENTIFY_SYSTEM").await?;
        let history = match present.parse::<u32>() {
            Ok(number @ 2..) => second_value(client, &format!("TIMELINE_HISTORY {number}")).await,
            _ => Ok(String::new()),
        };
        let history = match history {
            // Some managed servers keep no such file.
            Err(failure) if failure.reason == Reason::SqlFailed => String::new(),
            outcome => outcome?,
        };
        let ancestor = |line: &str| {
            let mut words = line.split_whitespace();
            Some((words.next()?.to_owned(), parse_lsn(words.next()?)?))
        };
        let ancestors = history.lines().filter_map(ancestor).collect();
        Ok(Timelines { ancestors, present })
    }

    /// The incarnation.
    pub fn present(&self) -> String {
        self.label(&self.present, self.ancestors.len())
    }

    /// Two standbys can each be promoted to the same number, so its start is part of its name.
    fn label(&self, number: &str, ancestors: usize) -> String {
        match self.ancestors[..ancestors].last() {
            Some((_, start)) => format!("{number}@{}", lsn(*start)),
            None => number.to_owned(),
        }
    }

    /// See [`redoflow_core::log::ChangeSource::fork`].
    pub fn fork(&self, position: &Position, end: Scn) -> Option<String> {
        let saved = lsn(position.scn);
        if position.incarnation == self.present() {
            return (position.scn > end).then(|| {
                format!(
                    "the server's log ends at {}, before the stream's position {saved}",
                    lsn(end)
                )
            });
        }
        let mut ancestors = self.ancestors.iter().enumerate();
        match ancestors
            .find(|(place, (number, _))| self.label(number, *place) == position.incarnation)
        {
            Some((_, (_, left_at))) if position.scn <= *left_at => None,
            Some((_, (_, left_at))) => Some(format!(
                "the server was promoted or restored at {}, before the stream's position {saved}",
                lsn(*left_at)
            )),
            None => Some(format!(
                "the server's timeline {} does not descend from the stream's, {}",
                self.present(),
                position.incarnation
            )),
        }
    }
}

async fn second_value(client: &Client, command: &str) -> Result<String> {
    for message in client.simple_query(command).await.map_err(classify)? {
        if let SimpleQueryMessage::Row(row) = message {
            return Ok(row
                .try_get(1)
                .map_err(classify)?
                .unwrap_or_default()
                .to_owned());
        }
    }
    Err(error!(SqlFailed, "the server gave no row for {command}"))
}
