//! What the server says about its log, and about which commits its sessions see.
//!
//! The log is ahead of what they see: briefly at each commit, and for as long as one waits for a
//! semi-synchronous replica.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use redoflow_core::{Result, bail};

use super::event::Xid;
use super::gtid::{Gtid, GtidSet};
use crate::session::Session;
use crate::{Flavor, portable_text};

pub struct Status {
    pub session: Session,
    /// The last one that MariaDB had to look up.
    converted: Option<(Offset, GtidSet)>,
}

/// A place in one server's files. A longer name is a later one.
#[derive(Clone, PartialEq, PartialOrd)]
pub struct Offset {
    name_length: usize,
    file: String,
    bytes: u64,
}

impl Offset {
    fn new(file: String, bytes: &str) -> Offset {
        Offset {
            name_length: file.len(),
            file,
            bytes: bytes.parse().unwrap_or_default(),
        }
    }

    /// In MariaDB: where the session's snapshot is, or without one where a new one would be.
    pub async fn of_snapshot(session: &mut Session) -> Result<Offset> {
        let sql = "SHOW SESSION STATUS LIKE 'binlog_snapshot_%'";
        match &session.client.texts(sql).await?[..] {
            [[_, file], [_, bytes], ..] => Ok(Offset::new(file.clone(), bytes)),
            _ => bail!(Unsupported, "the server shows no Binlog_snapshot_position"),
        }
    }
}

/// The global variables that exist on this server, among those that were asked for.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Empty for one that does not exist.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> u64 {
        self.get(name).parse().unwrap_or_default()
    }
}

/// Pauses between looks at something that usually happens within a millisecond.
pub async fn pause(since: Instant) {
    let pause = (since.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50));
    tokio::time::sleep(pause).await;
}

impl Status {
    pub fn new(session: Session) -> Status {
        Status {
            session,
            converted: None,
        }
    }

    pub fn flavor(&self) -> Flavor {
        self.session.flavor
    }

    /// `names` has blanks between them.
    pub async fn variables(&mut self, names: &str) -> Result<Variables> {
        let names = Vec::from_iter(names.split_whitespace()).join("', '");
        let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{names}')");
        let rows = self.session.client.texts(&sql).await?;
        Ok(Variables(BTreeMap::from_iter(
            rows.into_iter().map(|[name, value]| (name, value)),
        )))
    }

    /// Unlike [`Status::variables`] it does not cut a long value.
    pub async fn global(&mut self, name: &str) -> Result<String> {
        let sql = format!("SELECT @@global.{name}");
        Ok(self.session.client.value(&sql).await?.unwrap_or_default())
    }

    pub async fn set(&mut self, variable: &str) -> Result<GtidSet> {
        GtidSet::parse(&self.global(variable).await?)
    }

    /// The file, its length, and the databases that alone are logged, and that are not.
    pub async fn log_status(&mut self) -> Result<[String; 4]> {
        let (major, minor, _) = self.session.client.version();
        let has_new_words = self.flavor() == Flavor::MySql && (major, minor) >= (8, 2);
        let sql = match has_new_words {
            true => "SHOW BINARY LOG STATUS",
            false => "SHOW MASTER STATUS",
        };
        let row = self.session.client.texts(sql).await?.pop();
        Ok(row.unwrap_or_default())
    }

    /// Transactions that every snapshot sees from now on, among them each whose client has been
    /// told of its commit.
    pub async fn visible(&mut self) -> Result<GtidSet> {
        const PATIENCE: Duration = Duration::from_millis(200);
        if self.flavor() == Flavor::MySql {
            return self.set("gtid_executed").await;
        }
        // MariaDB reads a whole file to turn an offset into GTIDs. It is cheaper to note the end of
        // the log, and to wait until snapshots have come that far.
        let logged = self.set("gtid_binlog_pos").await?;
        let [file, bytes, ..] = self.log_status().await?;
        let end = Offset::new(file, &bytes);
        let began = Instant::now();
        loop {
            let seen = Offset::of_snapshot(&mut self.session).await?;
            if seen >= end {
                return Ok(logged);
            } else if began.elapsed() > PATIENCE {
                return self.set_at(seen).await;
            }
            pause(began).await;
        }
    }

    /// For MariaDB.
    pub async fn set_at(&mut self, offset: Offset) -> Result<GtidSet> {
        if let Some((_, set)) = self.converted.as_ref().filter(|(at, _)| *at == offset) {
            return Ok(set.clone());
        }
        let file = portable_text(&offset.file);
        let sql = format!("SELECT BINLOG_GTID_POS({file}, {})", offset.bytes);
        let Some(text) = self.session.client.value(&sql).await? else {
            bail!(DatabaseBusy, "the server cannot find its place in {file}");
        };
        let set = GtidSet::parse(&text)?;
        self.converted = Some((offset, set.clone()));
        Ok(set)
    }

    /// Holds every transaction that a snapshot has seen so far. `None` if a commit that is under
    /// way takes longer than `patience`.
    pub async fn all_seen(&mut self, patience: Duration) -> Result<Option<GtidSet>> {
        if self.flavor() == Flavor::MariaDb {
            return self.visible().await.map(Some);
        }
        // MySQL lets a commit be seen just before it moves the GTID from one set to the other.
        let began = Instant::now();
        let mut under_way = self.owned().await?;
        while !under_way.is_empty() {
            if began.elapsed() > patience {
                return Ok(None);
            }
            pause(began).await;
            let still = self.owned().await?;
            under_way.retain(|gtid| still.contains(gtid));
        }
        self.visible().await.map(Some)
    }

    /// MySQL spells them as `UUID:5#THREAD:TAG:6#THREAD`.
    async fn owned(&mut self) -> Result<Vec<Gtid>> {
        let mut owned = Vec::new();
        for part in self.global("gtid_owned").await?.split(',') {
            let mut items = part.trim().split(':');
            let uuid = items.next().unwrap_or_default();
            let mut origin = uuid.to_owned();
            for item in items {
                match item.split_once('#') {
                    Some((number, _)) => owned.extend(Gtid::parse(&format!("{origin}:{number}"))),
                    None => origin = format!("{uuid}:{item}"),
                }
            }
        }
        Ok(owned)
    }

    /// For MariaDB, where any user may ask.
    pub async fn prepared(&mut self) -> Result<Vec<Xid>> {
        let rows = self.session.client.raw_rows("XA RECOVER").await?;
        let xid = |row: mysql_async::Row| {
            let (format, split, _, data): (i64, usize, usize, Vec<u8>) =
                mysql_async::from_row_opt(row).ok()?;
            let (global, branch) = data.split_at_checked(split)?;
            Some(Xid::new(format as u32, global, branch))
        };
        Ok(rows.into_iter().filter_map(xid).collect())
    }

    /// The same for all names that the server takes for one savepoint, as it ignores accents too.
    /// An ASCII name would come back in upper case.
    pub async fn folded_savepoint(&mut self, name: &str) -> Result<String> {
        let sql = format!(
            "SELECT HEX(CONVERT(CONVERT(WEIGHT_STRING(_utf8mb3 X'{}' COLLATE utf8mb3_general_ci) \
             USING ucs2) USING utf8mb4))",
            hex::encode(name)
        );
        let [weights] = self.session.client.record(&sql).await?;
        let folded = hex::decode(weights).ok().filter(|it| !it.is_empty());
        Ok(folded.map_or(name.into(), |it| String::from_utf8_lossy(&it).into()))
    }
}
