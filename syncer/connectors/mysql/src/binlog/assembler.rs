//! Puts the events of the log together into transactions, and leaves out what was rolled back.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use redoflow_core::spool::Spool;
use redoflow_core::{Result, bail};
use redoflow_crds::state::stream::Scn;

use super::changes::{Changes, MALFORMED, Note};
use super::event::{self, Event, HEADER_BYTES, Header, Rows, Xid};
use super::gtid::{Gtid, GtidSet};
use super::maps::Maps;
use super::rows::Charsets;
use super::sql::{Query, Statement};
use super::status::Status;
use super::watch::Watch;

/// More of a prepared transaction goes to the spool, since any number of them may wait.
const MOST_PREPARED_BYTES: usize = 16 << 10;

const STATEMENT: &str = "it was logged as a statement, which may reach any table through a \
    trigger; keep binlog_format at ROW, in each session";
const INCIDENT: &str = "the server has logged an incident, which means that changes are missing";

/// A transaction, or a statement outside of one, that has been read to its end.
pub struct Finished {
    /// `None` for trouble between two transactions.
    pub gtid: Option<Gtid>,
    pub time: Option<Timestamp>,
    pub changes: Changes,
    /// The XA transaction that it commits.
    pub commits: Option<Xid>,
    /// Of the oldest XA transaction that is prepared after it.
    pub restart: Option<Arc<Restart>>,
    pub file: Arc<str>,
}

/// The place before an XA transaction's rows.
pub struct Restart {
    pub gtids: GtidSet,
    pub file: Option<Arc<str>>,
    /// `None` until it has been read again.
    pub prepared: Option<(Xid, Timestamp)>,
}

struct Open {
    gtid: Gtid,
    time: Option<Timestamp>,
    has_begun: bool,
    changes: Changes,
    savepoints: HashMap<String, usize>,
    commits: Option<Xid>,
}

pub struct Assembler {
    pub finished: VecDeque<Finished>,
    pub file: Arc<str>,
    watch: Watch,
    maps: Maps,
    charsets: Charsets,
    spool: Spool,
    /// The transactions before the next event.
    read: GtidSet,
    /// Those that are read again only for the XA transactions that they prepare.
    applied: GtidSet,
    open: Option<Open>,
    /// Of an event between two transactions. The server sends it again whenever the stream resumes
    /// in its file, even at a later place.
    loose_trouble: Option<&'static str>,
    /// The oldest first.
    prepared: Vec<(Xid, Arc<Restart>, Changes)>,
}

impl Assembler {
    pub fn new(watch: Watch, spool: Spool, read: GtidSet, applied: GtidSet) -> Assembler {
        Assembler {
            finished: VecDeque::new(),
            file: "".into(),
            watch,
            maps: Maps::default(),
            charsets: Charsets::default(),
            spool,
            read,
            applied,
            open: None,
            loose_trouble: None,
            prepared: Vec::new(),
        }
    }

    /// `event` is `None` if it cannot be understood.
    pub async fn take(
        &mut self,
        header: &Header,
        event: Option<Event<'_>>,
        status: &mut Status,
    ) -> Result<()> {
        match event {
            Some(Event::Compressed(packed)) => Box::pin(self.unpack(packed, status)).await,
            Some(Event::TableMap { id, body }) if self.maps.has(id, body) => Ok(()),
            Some(Event::Rows(rows)) => self.add_rows(&rows),
            event => Box::pin(self.take_rare(header, event, status)).await,
        }
    }

    async fn take_rare(
        &mut self,
        header: &Header,
        event: Option<Event<'_>>,
        status: &mut Status,
    ) -> Result<()> {
        if let Some(open) = &mut self.open
            && let Some(Event::Commit | Event::Query(_) | Event::Prepare(_)) = event
            && header.seconds > open.time.map_or(0, |time| time.as_second() as u32)
        {
            open.time = Timestamp::from_second(header.seconds.into()).ok();
        }
        match event {
            Some(Event::Gtid {
                gtid,
                begins,
                committed,
            }) => {
                if self.watch.has_stale_keys() {
                    self.watch.read_keys(status).await?;
                    self.maps = Maps::default();
                }
                let time = committed.and_then(|it| Timestamp::from_second(it).ok());
                self.begin(gtid, begins, time)?;
            }
            Some(Event::TableMap { id, body }) => {
                let (watch, charsets) = (&self.watch, &mut self.charsets);
                let session = &mut status.session;
                self.maps.learn(id, body, watch, charsets, session).await?;
            }
            Some(Event::Query(query)) if *query.text == *b"BEGIN" => self.follow(Statement::Begin),
            Some(Event::Query(query)) => {
                let text = self.text_of(&query, status).await?;
                let scn = self.scn_of_open();
                let known = |table: &_| self.watch.table_before(table, scn);
                let mut statement = Statement::parse(&text, &query, status.flavor(), &known);
                if let Statement::Savepoint(name) | Statement::RollbackTo(name) = &mut statement
                    && !name.is_ascii()
                {
                    *name = status.folded_savepoint(name).await?;
                }
                self.follow(statement);
            }
            Some(Event::Commit) => self.finish(),
            Some(Event::Prepare(xid)) => self.prepare(xid)?,
            Some(Event::Load) => self.follow(Statement::ChangesRows),
            Some(Event::Incident) => {
                self.obscure(INCIDENT);
                self.finish_statement();
            }
            Some(Event::Skipped) => self.loose_trouble = None,
            None => self.obscure(MALFORMED),
            Some(_) => {}
        }
        Ok(())
    }

    /// One event at a time, so that the transaction's size does not matter.
    async fn unpack(&mut self, packed: &[u8], status: &mut Status) -> Result<()> {
        let mut bytes = Vec::new();
        if let Ok(mut events) = ruzstd::decoding::StreamingDecoder::new(packed) {
            while event::read_unpacked(&mut events, &mut bytes) == Some(true)
                && let Some(header) = Header::parse(&bytes)
            {
                let event = Event::parse(&header, &bytes[HEADER_BYTES..]);
                self.take(&header, event, status).await?;
            }
        }
        self.end_broken_off();
        Ok(())
    }

    async fn text_of<'a>(
        &mut self,
        query: &'a Query<'_>,
        status: &mut Status,
    ) -> Result<Cow<'a, str>> {
        // The server spells these itself, in UTF-8 whatever the session's character set.
        let is_servers = [&b"SAVEPOINT "[..], b"ROLLBACK TO "].map(|it| query.text.starts_with(it));
        if !query.text.is_ascii()
            && is_servers == [false; 2]
            && let session = &mut status.session
            && let Some(charset) = self.charsets.of_collation(query.collation, session).await?
        {
            let text = charset.as_the_server_converts(&query.text);
            return Ok(String::from_utf8_lossy(&text).into_owned().into());
        }
        Ok(String::from_utf8_lossy(&query.text))
    }

    fn scn_of_open(&self) -> Scn {
        let mut after = self.read.clone();
        self.open.iter().for_each(|open| after.add(&open.gtid));
        after.scn()
    }

    fn begin(&mut self, gtid: Gtid, has_begun: bool, time: Option<Timestamp>) -> Result<()> {
        self.end_broken_off();
        if self.applied.has(&gtid) {
            self.loose_trouble = None;
        }
        self.report_loose_trouble();
        self.maps.trim();
        let mut changes = Changes::new(&self.spool);
        if let Gtid::MariaDb(domain, step) = gtid
            && let Some(last) = self.read.last_step(domain)
        {
            if step.sequence <= last.sequence {
                bail!(
                    RedoMissing,
                    "the log has {gtid} after {}, so a GTID no longer names a place in it; give \
                     each server that takes writes a gtid_domain_id of its own, and set \
                     gtid_strict_mode. Then reset the checkpoint",
                    Gtid::MariaDb(domain, last)
                );
            }
            // This server has taken over from another, whose last transactions it has not logged.
            if step.server != last.server && step.sequence > last.sequence + 1 {
                self.watch.note_on_all(&mut changes, Note::Unseen);
            }
        }
        self.open = Some(Open {
            gtid,
            time,
            has_begun,
            changes,
            savepoints: HashMap::new(),
            commits: None,
        });
        Ok(())
    }

    fn add_rows(&mut self, rows: &Rows<'_>) -> Result<()> {
        let (Some(open), Some(mapped)) = (&mut self.open, self.maps.get(rows.table_id)) else {
            self.obscure(MALFORMED);
            return Ok(());
        };
        mapped.note_cascades(rows, &mut open.changes);

        mapped.add_rows(rows, &mut open.changes)
    }

    fn follow(&mut self, statement: Statement) {
        let scn = match statement {
            Statement::Ddl { .. } | Statement::Unknown(_) => self.scn_of_open(),
            _ => Scn::default(),
        };
        let Some(open) = &mut self.open else {
            return self.obscure(MALFORMED);
        };
        match statement {
            Statement::Begin => open.has_begun = true,
            Statement::Commit => open.has_begun = false,
            Statement::Rollback => {
                open.changes.roll_back_to(0);
                open.has_begun = false;
            }
            Statement::Savepoint(name) => {
                _ = open.savepoints.insert(name, open.changes.savepoint())
            }
            Statement::RollbackTo(name) => match open.savepoints.get(&name) {
                Some(savepoint) => open.changes.roll_back_to(*savepoint),
                None => self.obscure(MALFORMED),
            },
            Statement::XaCommit(xid) => {
                match take_prepared(&mut self.prepared, &xid) {
                    Some(changes) => open.changes = changes,
                    // It was prepared before the stream began, so nothing tells its tables.
                    None => self.watch.note_on_all(&mut open.changes, Note::Unseen),
                }
                open.commits = Some(xid);
                open.has_begun = false;
            }
            Statement::XaRollback(xid) => {
                take_prepared(&mut self.prepared, &xid);
                open.changes.roll_back_to(0);
                open.has_begun = false;
            }
            Statement::Harmless => {}
            Statement::Ddl { changes, begins } => {
                self.watch.follow_ddl(&changes, scn, &mut open.changes);
                open.has_begun |= begins;
            }
            Statement::Unknown(changes) if !open.has_begun => {
                self.watch.follow_ddl(&changes, scn, &mut open.changes)
            }
            Statement::ChangesRows | Statement::Unknown(_) => self.obscure(STATEMENT),
        }
        self.finish_statement();
    }

    /// Any captured table may have changed.
    fn obscure(&mut self, why: &'static str) {
        match &mut self.open {
            Some(open) => self
                .watch
                .note_on_all(&mut open.changes, |it| Note::Obscure(it, why)),
            None => self.loose_trouble = Some(why),
        }
    }

    /// For when it is clear that nothing which the stream has comes later in the log.
    pub fn report_loose_trouble(&mut self) {
        let Some(why) = self.loose_trouble.take() else {
            return;
        };
        let mut changes = Changes::new(&self.spool);
        self.watch
            .note_on_all(&mut changes, |it| Note::Obscure(it, why));
        self.finished.push_back(Finished {
            gtid: None,
            time: None,
            changes,
            commits: None,
            restart: self.restart(),
            file: self.file.clone(),
        });
    }

    fn prepare(&mut self, xid: Xid) -> Result<()> {
        if let Some(open) = &mut self.open {
            let mut changes = std::mem::replace(&mut open.changes, Changes::new(&self.spool));
            if changes.memory_bytes() > MOST_PREPARED_BYTES {
                changes.spill()?;
            }
            let restart = Restart {
                gtids: self.read.clone(),
                file: Some(self.file.clone()),
                prepared: open.time.map(|time| (xid.clone(), time)),
            };
            take_prepared(&mut self.prepared, &xid);
            self.prepared.push((xid, Arc::new(restart), changes));
        }
        self.finish();
        Ok(())
    }

    /// For a transaction whose end should have come by now.
    fn end_broken_off(&mut self) {
        if self.open.is_some() {
            self.obscure(MALFORMED);
            self.finish();
        }
    }

    /// A statement outside of a transaction is one by itself.
    fn finish_statement(&mut self) {
        if self.open.as_ref().is_some_and(|open| !open.has_begun) {
            self.finish();
        }
    }

    fn finish(&mut self) {
        let Some(open) = self.open.take() else { return };
        self.read.add(&open.gtid);
        if !self.applied.has(&open.gtid) {
            self.finished.push_back(Finished {
                gtid: Some(open.gtid),
                time: open.time,
                changes: open.changes,
                commits: open.commits,
                restart: self.restart(),
                file: self.file.clone(),
            });
        }
    }

    fn restart(&self) -> Option<Arc<Restart>> {
        self.prepared.first().map(|(_, restart, _)| restart.clone())
    }
}

fn take_prepared(prepared: &mut Vec<(Xid, Arc<Restart>, Changes)>, xid: &Xid) -> Option<Changes> {
    let index = prepared.iter().position(|(own, ..)| own == xid)?;
    Some(prepared.remove(index).2)
}
