//! Writers whose transactions overlap. Each has rows of its own, so that none waits for another.
//!
//! Transfers keep the total of `accounts` constant. Nothing touches a row of `events` again, so no
//! later change can hide the loss of one. Only the target has the constraints of `folders`, `files`
//! and `notes`: the writers break the keys within a transaction, and leave notes that are too long
//! until they write them again.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redoflow_e2e::{Db, Kind, Session};

const WRITERS: u64 = 3;
const ACCOUNTS: u64 = 20;
const ITEMS: u64 = 30;
/// Of each writer: the folders that stay, those that come and go, and the notes.
const SLOTS: u64 = 5;
/// What `bulk` has at the start, so that the first copy is long enough to be struck.
pub const FIRST_BULK_BYTES: usize = 300 * 900;
pub const TOTAL: u64 = WRITERS * ACCOUNTS * 100;

pub struct Workload {
    source: Arc<Db>,
    /// Adds what only a stream can follow: changes of key, failed statements, DDL and log switches.
    is_mined: bool,
    random: StdRng,
    writers: Vec<Option<Writer>>,
    /// Counts the steps, and is the watermark.
    clock: u64,
    added_columns: u64,
}

struct Writer {
    session: Session,
    is_in_transaction: bool,
    has_savepoint: bool,
}

impl Workload {
    pub fn new(source: Arc<Db>, is_mined: bool, seed: u64) -> Workload {
        source.execute(
            "CREATE TABLE accounts (id {int} PRIMARY KEY, balance {int}, version {int} NOT NULL);
             CREATE TABLE items (id {int} PRIMARY KEY, name {varchar}(20), version {int} NOT NULL);
             CREATE TABLE events (id {int} PRIMARY KEY);
             CREATE TABLE bulk (id {int} PRIMARY KEY, filler {varchar}(900));
             CREATE TABLE scratch (id {int} PRIMARY KEY);
             CREATE TABLE folders (id {int} PRIMARY KEY, code {int}, body {text});
             CREATE TABLE files (id {int} PRIMARY KEY, folder {int});
             CREATE TABLE notes (id {int} PRIMARY KEY, text {varchar}(20))",
        );
        match source.kind {
            _ if !is_mined => {}
            Kind::Oracle => source.execute("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"),
            // The other tables log only their keys, and leave out a long `body` that is unchanged.
            Kind::Postgres => source.execute(
                "ALTER TABLE accounts REPLICA IDENTITY FULL; ALTER TABLE folders ALTER body SET STORAGE EXTERNAL",
            ),
            _ => {}
        }
        let ids = |count: u64| {
            (0..WRITERS * count).map(move |number| number / count * 1000 + number % count)
        };
        source.insert("accounts", ids(ACCOUNTS).map(|id| format!("{id}, 100, 0")));
        source.insert(
            "folders",
            ids(SLOTS + 1).map(|id| format!("{id}, {id}, 'first'")),
        );
        source.insert("notes", ids(SLOTS).map(|id| format!("{id}, 'first'")));
        let filler = "x".repeat(900);
        let rows = source.series(FIRST_BULK_BYTES as u64 / 900);
        source.execute(&format!(
            "INSERT INTO bulk SELECT n, '{filler}' FROM {rows}"
        ));

        let count = if source.kind == Kind::Sqlite {
            1
        } else {
            WRITERS
        };
        let random = StdRng::seed_from_u64(seed);
        let writers = (0..count).map(|_| None).collect();
        Workload {
            source,
            is_mined,
            random,
            writers,
            clock: 0,
            added_columns: 0,
        }
    }

    pub fn step(&mut self) {
        self.clock += 1;
        let clock = self.clock;
        let index = self.random.random_range(0..self.writers.len());
        let first = index as u64 * 1000;
        let mut pick = |count: u64| self.random.random_range(0..count);
        let item = first + pick(ITEMS);
        let other = first + pick(ITEMS);
        let slot = first + pick(SLOTS);
        let writer = self.writers[index].get_or_insert_with(|| Writer::connect(&self.source));
        writer.begin(self.source.kind);
        let is_oracle = self.source.kind == Kind::Oracle;
        let sql = match pick(if self.is_mined { 30 } else { 25 }) {
            0..4 => {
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
            8..10 => format!(
                "DELETE FROM items WHERE id = {item}; {}",
                insert_item(item, clock)
            ),
            10 => {
                format!("UPDATE items SET name = 'u{clock}', version = {clock} WHERE id = {item}")
            }
            11 => format!("DELETE FROM items WHERE id = {item}"),
            12..14 => {
                writer.has_savepoint = true;
                "SAVEPOINT s".into()
            }
            14 | 15 if writer.has_savepoint => "ROLLBACK TO s".into(),
            14 => return writer.end("ROLLBACK"),
            15..19 => return writer.end("COMMIT"),
            19 => format!("INSERT INTO scratch VALUES ({clock})"),
            20 => swap_codes(first, [slot, first + pick(SLOTS)]),
            21 => remove_folder(slot + 10),
            22 => format!(
                "{}; {}",
                remove_folder(slot + 10),
                add_folder(slot + 10, clock)
            ),
            // The longer value does not stand in its row in Oracle.
            23 => {
                format!(
                    "UPDATE folders SET body = '{clock}{}' WHERE id = {slot}",
                    "x".repeat(pick(2) as usize * 3000)
                )
            }
            24 if pick(3) == 0 => format!("UPDATE notes SET text = 'too long' WHERE id = {slot}"),
            24 => format!(
                "UPDATE notes SET text = 'n{}' WHERE id = {slot}",
                clock % 1000
            ),
            // Only in Oracle may a statement fail, and leave its transaction as it was.
            25..28 if !is_oracle && item != other => format!(
                "DELETE FROM items WHERE id = {other}; UPDATE items SET id = {other} WHERE id = {item}"
            ),
            25..29 if !is_oracle => swap_keys(first + ITEMS, [item, other]),
            25 => insert_item(item, clock),
            26 => format!("UPDATE items SET id = {other} WHERE id = {item}"),
            27 => {
                format!("UPDATE items SET id = id + 1 WHERE id BETWEEN {first} AND {first} + 900")
            }
            28 => format!("DELETE FROM items WHERE id BETWEEN {first} + {ITEMS} AND {first} + 900"),
            _ => return self.administer(),
        };
        // A key that is taken fails the statement, whose undo is part of the test.
        if let Err(error) = writer.session.try_cells(&sql) {
            assert!(error.contains("ORA-00001"), "{error}");
        }
    }

    /// Commits and closes every session.
    pub fn rest(&mut self) {
        for writer in &mut self.writers {
            if let Some(mut writer) = writer.take() {
                writer.end("COMMIT");
            }
        }
    }

    fn administer(&mut self) {
        match self.random.random_range(0..24) {
            0..6 if self.source.kind == Kind::Oracle => {
                self.source.execute("ALTER SYSTEM SWITCH LOGFILE")
            }
            0 if self.source.kind == Kind::Postgres => {
                _ = self.source.admin("SELECT pg_switch_wal()")
            }
            0..6 if self.source.kind == Kind::MariaDb => {
                self.source.execute("FLUSH LOCAL BINARY LOGS")
            }
            6 => {
                self.rest();
                self.added_columns += 1;
                self.source.execute(&format!(
                    "ALTER TABLE items ADD c{} DECIMAL(3)",
                    self.added_columns
                ));
                if self.added_columns.is_multiple_of(3) {
                    self.source.execute(&format!(
                        "ALTER TABLE items DROP COLUMN c{}",
                        self.added_columns - 1
                    ));
                }
            }
            7 => {
                self.rest();
                self.source.execute("TRUNCATE TABLE scratch");
            }
            _ => {}
        }
    }
}

impl Writer {
    fn connect(source: &Db) -> Writer {
        let mut session = source.session();
        // Locks on the gaps between rows would make one writer wait for another.
        if source.kind == Kind::MariaDb {
            session.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
        }
        Writer {
            session,
            is_in_transaction: false,
            has_savepoint: false,
        }
    }

    fn begin(&mut self, kind: Kind) {
        if !self.is_in_transaction && kind != Kind::Oracle {
            self.session.execute("BEGIN");
        }
        self.is_in_transaction = true;
    }

    fn end(&mut self, how: &str) {
        if self.is_in_transaction {
            self.session.execute(how);
        }
        self.is_in_transaction = false;
        self.has_savepoint = false;
    }
}

/// The folders that stay keep the codes that they began with among them.
fn swap_codes(first: u64, [one, other]: [u64; 2]) -> String {
    let folders = format!("id BETWEEN {first} AND {}", first + SLOTS - 1);
    format!(
        "UPDATE folders SET code = {one} + {other} - code WHERE {folders} AND code IN ({one}, {other})"
    )
}

fn swap_keys(spare: u64, [one, other]: [u64; 2]) -> String {
    let steps = [(one, spare), (other, one), (spare, other)];
    steps
        .map(|(from, to)| format!("UPDATE items SET id = {to} WHERE id = {from}"))
        .join("; ")
}

/// The parent goes before its child.
fn remove_folder(id: u64) -> String {
    format!("DELETE FROM folders WHERE id = {id}; DELETE FROM files WHERE id = {id}")
}

/// The child comes before its parent.
fn add_folder(id: u64, clock: u64) -> String {
    format!(
        "INSERT INTO files VALUES ({id}, {id}); INSERT INTO folders VALUES ({id}, -{clock}, 'b{clock}')"
    )
}

fn insert_item(id: u64, clock: u64) -> String {
    format!("INSERT INTO items (id, name, version) VALUES ({id}, 'n{clock}', {clock})")
}
