//! Gathers messages into whole transactions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use redoflow_core::Result;
use redoflow_core::log::{Captured, Commit, Transaction};
use redoflow_core::spool::Spool;
use redoflow_crds::state::stream::Scn;

use super::connection::malformed;
use super::entries::{Step, WalEntries};
use super::facts::Facts;
use super::former::FormerMembers;
use super::message::{Message, Relation};

pub struct Assembler {
    /// The captured tables that have each relation's rows.
    owners: HashMap<u32, Vec<usize>>,
    captured: Vec<Captured>,
    /// For each partitioned table, the columns that its partitions log of an old row, or `None` for
    /// all. A publication that goes by the root reports the root's own, which no row need have.
    identities: HashMap<u32, Option<Vec<String>>>,
    /// By member: see [`super::facts::Member::places`].
    places: HashMap<u32, Vec<Option<String>>>,
    pub former: FormerMembers,
    relations: HashMap<u32, Arc<Relation>>,
    /// The relations that the server has described, and that no planned table is known to have.
    strangers: Vec<Arc<Relation>>,
    spool: Spool,
    open: Option<Open>,
    /// Every commit up to here is done with, or in `committed`.
    pub passed: Scn,
    pub committed: Vec<Committed>,
    /// The memory that `committed` takes.
    pub bytes: usize,
}

struct Open {
    xid: u32,
    lsn: Scn,
    entries: WalEntries,
    redescribed: BTreeSet<usize>,
}

pub struct Committed {
    pub xid: u32,
    commit: Commit,
    pub entries: WalEntries,
    /// The tables that the server has described anew since they were planned, as it does after DDL.
    pub redescribed: Vec<u32>,
    /// The unknown relations that it has changed, which may be new members of any table.
    pub strangers: Vec<Arc<Relation>>,
}

impl Committed {
    /// `None` if it changed no table that is known to be captured.
    pub fn into_transaction(self) -> Option<Transaction> {
        let entries = self.entries;
        (!entries.is_empty()).then(|| Transaction {
            commit: self.commit,
            open: Box::new(|_| Ok(Box::new(entries))),
        })
    }
}

impl Assembler {
    pub fn new(
        captured: Vec<Captured>,
        planned: &BTreeMap<u32, Facts>,
        former: FormerMembers,
        position: Scn,
        spool: Spool,
    ) -> Assembler {
        let mut owners = HashMap::<u32, Vec<usize>>::new();
        for (index, table) in captured.iter().enumerate() {
            for &id in &table.object_ids {
                owners.entry(id as u32).or_default().push(index);
            }
        }
        let partitioned = planned
            .iter()
            .filter(|(_, facts)| facts.root().is_partitioned());
        let members = planned.values().flat_map(|facts| &facts.members);
        Assembler {
            owners,
            captured,
            identities: partitioned
                .map(|(id, facts)| (*id, facts.identity()))
                .collect(),
            places: members.map(|it| (it.id, it.places.clone())).collect(),
            former,
            relations: HashMap::new(),
            strangers: Vec::new(),
            spool,
            open: None,
            passed: position,
            committed: Vec::new(),
            bytes: 0,
        }
    }

    pub fn keepalive(&mut self, sent_to: Scn) {
        if self.open.is_none() {
            self.passed = self.passed.max(sent_to);
        }
    }

    pub fn accept(&mut self, bytes: &[u8]) -> Result<()> {
        match Message::parse(bytes).ok_or_else(malformed)? {
            Message::Begin { xid, lsn } => {
                self.open = Some(Open {
                    xid,
                    lsn,
                    entries: WalEntries::new(&self.spool),
                    redescribed: BTreeSet::new(),
                });
            }
            Message::Change {
                relation,
                verb,
                tuples,
            } => {
                let open = self.open.as_mut().ok_or_else(malformed)?;
                let described = self.relations.get(&relation).ok_or_else(malformed)?;
                for &table in self.owners.get(&relation).into_iter().flatten() {
                    if !self.former.detached.contains(&relation) {
                        open.entries.push_change(table, verb, described, tuples)?;
                    } else if open.lsn < self.former.left_by {
                        open.entries.push_step(table, Step::Doubtful)?;
                    }
                }
            }
            Message::Relation(relation) => self.describe(relation)?,
            Message::Truncate { relations } => self.truncate(&relations)?,
            Message::Commit { end, time } => self.commit(end, time)?,
            Message::Aside => {}
        }
        Ok(())
    }

    fn describe(&mut self, mut relation: Relation) -> Result<()> {
        let open = self.open.as_mut().ok_or_else(malformed)?;
        open.redescribed
            .extend(self.owners.get(&relation.id).into_iter().flatten());
        let places = self.places.get(&relation.id);
        if let Some(places) = places {
            relation.former_names = relation.names_out_of_place(places);
        }
        if let Some(identity) = self.identities.get(&relation.id) {
            for column in &mut relation.columns {
                column.is_identity = identity
                    .as_ref()
                    .is_none_or(|names| names.contains(&column.name));
            }
        }
        let relation = Arc::new(relation);
        if places.is_none() && !self.owners.contains_key(&relation.id) {
            self.strangers.push(relation.clone());
        }
        self.relations.insert(relation.id, relation);
        Ok(())
    }

    /// The message names only the relations that have rows, and so does not tell whether a table
    /// with members has lost all of its.
    fn truncate(&mut self, relations: &[u32]) -> Result<()> {
        let open = self.open.as_mut().ok_or_else(malformed)?;
        let owners = relations
            .iter()
            .filter_map(|id| self.owners.get(id))
            .flatten();
        for &table in BTreeSet::from_iter(owners) {
            let has_members = self.captured[table].object_ids.len() > 1;
            let step = if has_members {
                Step::TruncateMember
            } else {
                Step::Truncate
            };
            open.entries.push_step(table, step)?;
        }
        Ok(())
    }

    fn commit(&mut self, end: Scn, time: Timestamp) -> Result<()> {
        let Open {
            xid,
            entries,
            redescribed,
            ..
        } = self.open.take().ok_or_else(malformed)?;
        if end <= self.passed {
            return Ok(());
        }
        self.passed = end;
        let strangers = std::mem::take(&mut self.strangers);
        if entries.is_empty() && strangers.is_empty() {
            return Ok(());
        }
        let redescribed = redescribed.iter().map(|&table| &self.captured[table]);
        let redescribed = redescribed.filter(|table| table.listed_at < end);
        self.bytes += entries.memory_bytes();
        let commit = Commit {
            xid: xid.to_string(),
            scn: end,
            complete_to: end,
            restart_scn: end,
            time: Some(Offset::UTC.to_datetime(time)),
            ..Commit::default()
        };
        self.committed.push(Committed {
            xid,
            redescribed: redescribed
                .map(|table| table.object_ids[0] as u32)
                .collect(),
            strangers,
            commit,
            entries,
        });
        Ok(())
    }
}
