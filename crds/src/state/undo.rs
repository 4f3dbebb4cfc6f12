//! What a SyncJob with `undo` remembers of its runs. The rows themselves are kept in the target.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

/// The epoch at which a run began. People see it as a time in UTC: `20260301-020000-417`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RunId(pub i64);

const SECONDS: &str = "%Y%m%d-%H%M%S";

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let began = Timestamp::from_millisecond(self.0).unwrap_or_default();
        let millisecond = began.subsec_millisecond();
        write!(out, "{}-{millisecond:03}", began.strftime(SECONDS))
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (seconds, millisecond) = text.rsplit_once('-')?;
            let began = DateTime::strptime(SECONDS, seconds).ok()?;
            let began = Offset::UTC.to_timestamp(began).ok()?.as_millisecond();
            Some(RunId(began + i64::from(millisecond.parse::<u16>().ok()?)))
        };
        parse()
            .filter(|id| id.to_string() == text)
            .ok_or_else(|| format!("{text} is no run's ID such as 20260301-020000-417"))
    }
}

impl TryFrom<String> for RunId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> String {
        id.to_string()
    }
}

/// It is there for as long as the target may have rows that were kept for the resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UndoCheckpoint {
    /// The newest run, which its other workers join and a retry carries on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<KeptRun>,
    /// The undo that last reached its commit. Repeating that request takes back no further run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KeptRun {
    pub id: RunId,
    /// Its scheduled time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The workers that have succeeded or failed.
    pub ended: BTreeSet<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Undone {
    /// The earliest run that it took back.
    pub run: RunId,
    /// The Job that did it. Empty at a terminal.
    pub request: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_as_the_time_at_which_its_run_began() {
        let id = RunId(1_772_330_400_007);
        assert_eq!(id.to_string(), "20260301-020000-007");
        assert_eq!("20260301-020000-007".parse(), Ok(id));
        for bad in ["", "7", "20260301-020000", "20260301-020000-7000"] {
            assert!(bad.parse::<RunId>().is_err(), "{bad}");
        }
    }
}
