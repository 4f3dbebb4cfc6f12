//! Writers whose transactions overlap. Each has rows of its own, so that none waits for another.
//!
//! Transfers keep the total of `accounts` constant. Nothing touches a row of `events` again, so no later change can
//! hide the loss of one.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redoflow_e2e::{Db, Kind, Session};

const WRITERS: u64 = 3;
const ACCOUNTS: u64 = 20;
const ITEMS: u64 = 30;
pub const TOTAL: u64 = WRITERS * ACCOUNTS * 100;

pub struct Workload {
    source: Arc<Db>,
    /// Adds what only a stream can follow: changes of key, failed statements, DDL and log switches.
    is_mined: bool,
    random: StdRng,
    /// The open transaction of each writer.
    open: Vec<Option<Transaction>>,
    /// Counts the steps, and is the watermark.
    clock: u64,
    committed_updates: u64,
    added_columns: u64,
}

struct Transaction {
    session: Session,
    /// Its updates of accounts, and those before its savepoint.
    updates: u64,
    savepoint: Option<u64>,
}

impl Workload {
    pub fn new(source: Arc<Db>, is_mined: bool, seed: u64) -> Workload {
        source.execute(
            "CREATE TABLE accounts (id {int} PRIMARY KEY, balance {int}, version {int} NOT NULL);
             CREATE TABLE items (id {int} PRIMARY KEY, name {varchar}(20), version {int} NOT NULL);
             CREATE TABLE events (id {int} PRIMARY KEY); CREATE TABLE bulk (id {int} PRIMARY KEY, filler {varchar}(900))",
        );
        if is_mined {
            source.execute("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
        }
        let account = |number| format!("{}, 100, 0", number / ACCOUNTS * 1000 + number % ACCOUNTS);
        source.insert("accounts", (0..WRITERS * ACCOUNTS).map(account));
        let writers = if source.kind == Kind::Sqlite { 1 } else { WRITERS };
        let (random, open) = (StdRng::seed_from_u64(seed), (0..writers).map(|_| None).collect());
        Workload { source, is_mined, random, open, clock: 0, committed_updates: 0, added_columns: 0 }
    }

    pub fn step(&mut self) {
        self.clock += 1;
        let (clock, writer) = (self.clock, self.random.random_range(0..self.open.len()));
        let (first, mut pick) = (writer as u64 * 1000, |count: u64| self.random.random_range(0..count));
        let (item, other) = (first + pick(ITEMS), first + pick(ITEMS));
        let transaction = self.open[writer].get_or_insert_with(|| Transaction::begin(&self.source));
        let sql = match pick(if self.is_mined { 24 } else { 19 }) {
            0..4 => {
                transaction.updates += 2;
                let amount = 1 + pick(50);
                let change = |sign| {
                    let account = first + pick(ACCOUNTS);
                    format!(
                        "UPDATE accounts SET balance = balance {sign} {amount}, version = {clock} WHERE id = {account}"
                    )
                };
                ['-', '+'].map(change).join("; ")
            }
            4..8 => format!("INSERT INTO events VALUES ({clock})"),
            8..10 => format!("DELETE FROM items WHERE id = {item}; {}", insert_item(item, clock)),
            10 => format!("UPDATE items SET name = 'u{clock}', version = {clock} WHERE id = {item}"),
            11 => format!("DELETE FROM items WHERE id = {item}"),
            12..14 => {
                transaction.savepoint = Some(transaction.updates);
                "SAVEPOINT s".into()
            }
            14 | 15 if let Some(updates) = transaction.savepoint => {
                transaction.updates = updates;
                "ROLLBACK TO s".into()
            }
            14 => return self.end(writer, "ROLLBACK"),
            15..19 => return self.end(writer, "COMMIT"),
            19 => insert_item(item, clock),
            20 => format!("UPDATE items SET id = {other} WHERE id = {item}"),
            21 => format!("UPDATE items SET id = id + 1 WHERE id BETWEEN {first} AND {first} + 900"),
            22 => format!("DELETE FROM items WHERE id BETWEEN {first} + {ITEMS} AND {first} + 900"),
            _ => return self.administer(),
        };
        // A key that is taken fails the statement, whose undo is part of the test.
        if let Err(error) = transaction.session.try_cells(&sql) {
            assert!(error.contains("ORA-00001"), "{error}");
        }
    }

    /// Commits and closes every session. Returns how many updates of accounts have been committed so far.
    pub fn rest(&mut self) -> u64 {
        (0..self.open.len()).for_each(|writer| self.end(writer, "COMMIT"));
        self.committed_updates
    }

    /// One that a stream cannot keep in memory.
    pub fn commit_a_large_transaction(&self) {
        let rows = format!("SELECT {} * 2000 + n, RPAD('x', 900, 'x') FROM {}", self.clock, self.source.series(1200));
        self.source.execute(&format!("DELETE FROM bulk; INSERT INTO bulk {rows}"));
    }

    fn end(&mut self, writer: usize, how: &str) {
        let Some(mut transaction) = self.open[writer].take() else { return };
        transaction.session.execute(how);
        self.committed_updates += if how == "COMMIT" { transaction.updates } else { 0 };
    }

    fn administer(&mut self) {
        match self.random.random_range(0..24) {
            0..6 => self.source.execute("ALTER SYSTEM SWITCH LOGFILE"),
            6 => {
                self.rest();
                self.added_columns += 1;
                self.source.execute(&format!("ALTER TABLE items ADD c{} NUMBER(3)", self.added_columns));
                if self.added_columns.is_multiple_of(3) {
                    self.source.execute(&format!("ALTER TABLE items DROP COLUMN c{}", self.added_columns - 1));
                }
            }
            _ => {}
        }
    }
}

impl Transaction {
    fn begin(source: &Db) -> Transaction {
        let mut session = source.begin();
        // Locks on the gaps between rows would make one writer wait for another.
        if source.kind == Kind::MariaDb {
            session.execute("ROLLBACK; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN");
        }
        Transaction { session, updates: 0, savepoint: None }
    }
}

fn insert_item(id: u64, clock: u64) -> String {
    format!("INSERT INTO items (id, name, version) VALUES ({id}, 'n{clock}', {clock})")
}
