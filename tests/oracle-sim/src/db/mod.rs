//! Everything that sessions share, behind one lock.

mod catalog;
mod constraints;
mod partitions;
mod table;
mod transaction;
mod users;

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use catalog::{Key, Kind, Object, Sequence};
pub use partitions::{Bound, Partition};
pub use table::{
    Column, Constraint, ConstraintKind, Generation, Index, Record, Slot, State, Table, TableId,
};
pub use transaction::{Change, Snapshot, Stamp, Transaction};
pub use users::User;

use crate::redo::Redo;
use crate::sql::ast::Logging;

pub const DATABASE_NAME: &str = "ORCLCDB";
pub const DBID: u32 = 2_845_163_907;

pub struct Instance {
    database: Mutex<Database>,
    /// Signalled when a transaction ends.
    pub released: Condvar,
    pub trace: bool,
}

impl Instance {
    pub fn new(database: Database, trace: bool) -> Self {
        Self {
            database: Mutex::new(database),
            released: Condvar::new(),
            trace,
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Database> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Container {
    /// A database that is no CDB.
    Whole,
    Root,
    Pdb,
}

impl Container {
    pub fn id(self) -> u32 {
        [0, 1, 3][self as usize]
    }

    pub fn uid(self) -> u32 {
        [0, 1, 1_375_226_081][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["ORCL", "CDB$ROOT", "ORCLPDB1"][self as usize]
    }
}

/// What other sessions can see of a session.
pub struct Connection {
    pub serial: u32,
    pub user: Arc<str>,
    pub container: Container,
    pub program: String,
    pub machine: String,
    pub killed: bool,
    pub waiting_for: Option<Arc<Stamp>>,
    pub transaction: Option<Transaction>,
}

/// Faults that the SIM package has switched on. Those of single logs are kept with the logs.
#[derive(Default)]
pub struct Faults {
    /// Reads below this SCN find no undo.
    pub undo_floor: u64,
    pub link_delay: Duration,
    /// For how long after DDL an SCN still counts as before it.
    pub ddl_blur_seconds: i64,
    pub whole_characters: bool,
    /// Forms of redo that were seen on real servers, under conditions that nobody recorded.
    pub no_where: bool,
    pub locator_in_trim: bool,
    pub locator_by_row_id: bool,
    pub start_without_xid: bool,
    pub has_closed_pdb: bool,
    /// As before 19.10.
    pub mines_only_in_root: bool,
    /// The ORA error with which each start of LogMiner fails, or 0.
    pub mining_error: u32,
}

pub struct Database {
    pub cdb: bool,
    pub tables: Vec<Table>,
    pub objects: BTreeMap<Key, Object>,
    pub users: BTreeMap<String, User>,
    pub connections: BTreeMap<u32, Connection>,
    pub redo: Redo,
    /// The whole database's supplemental logging, and what the PDB adds.
    pub logging: Vec<Logging>,
    pub pdb_logging: Vec<Logging>,
    pub force_logging: bool,
    /// The SCN of the last load that wrote no redo, or 0.
    pub unrecoverable_scn: u64,
    pub is_rds: bool,
    pub archiving: bool,
    pub faults: Faults,
    /// Rises with each DDL, and so outdates all plans.
    pub catalog_version: u64,
    last_sid: u32,
    /// Each container numbers its own objects and transactions.
    last_ids: BTreeMap<Container, u32>,
    transactions_begun: BTreeMap<Container, u32>,
}

impl Database {
    pub fn new(user: &str, password: &str, cdb: bool) -> Self {
        let mut first = User::new(password, true);
        first.grants.system.insert("DBA".into());
        Self {
            cdb,
            tables: Vec::new(),
            objects: BTreeMap::new(),
            users: [(user.into(), first), ("PUBLIC".into(), User::new("", true))].into(),
            connections: BTreeMap::new(),
            redo: Redo::new(),
            logging: vec![Logging::Minimal],
            pdb_logging: Vec::new(),
            force_logging: false,
            unrecoverable_scn: 0,
            is_rds: false,
            archiving: true,
            faults: Faults::default(),
            catalog_version: 0,
            last_sid: 100,
            last_ids: BTreeMap::new(),
            transactions_begun: BTreeMap::new(),
        }
    }

    pub fn name(&self) -> &'static str {
        if self.cdb {
            DATABASE_NAME
        } else {
            Container::Whole.name()
        }
    }

    /// A number that no object or constraint of the container has had.
    pub fn new_id(&mut self, container: Container) -> u32 {
        let last = self.last_ids.entry(container).or_insert(73_000);
        *last += 1;
        *last
    }

    pub fn new_sid(&mut self) -> u32 {
        self.last_sid += 1;
        self.last_sid
    }

    pub fn set_logging(&mut self, container: Container, add: bool, levels: &[Logging]) {
        let logging = if container == Container::Pdb {
            &mut self.pdb_logging
        } else {
            &mut self.logging
        };
        logging.retain(|level| !levels.contains(level));
        logging.extend(levels.iter().filter(|_| add));
        for table in self.tables.iter_mut() {
            table.layout = None;
        }
    }

    pub fn connection(&mut self, sid: u32) -> &mut Connection {
        self.connections
            .get_mut(&sid)
            .expect("a session is registered until it ends")
    }
}
