//! The databases of one worker. They start once, are emptied between cases, and keep their client
//! sessions open.
//!
//! MariaDB and Oracle show all of a server's transactions, so one case's would hold another's
//! watermark. Each worker therefore has servers of its own. PostgreSQL shows them by database, and
//! is shared.
//!
//! For a stream's source it is the other way round: a new slot waits for the open transactions of
//! the whole PostgreSQL server, while a binlog's reader waits for none.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use redoflow_e2e::{
    Cells, Db, Doris, Endpoint, Flavor, Kind, Logged, Options, Server, Session, eventually,
};

use crate::case::{Row, System};
use crate::model::{Found, Snapshot, by_key};
use crate::sql::PIECE;
use crate::types::Family;
use crate::verdict::{Verdict, fault};

/// The simulators keep their whole log in memory, so they are replaced after this many cases.
const SIMULATOR_LIFE: usize = 100;

const AUTOVACUUM: [&str; 2] = ["--autovacuum=on", "--autovacuum_naptime=20"];

static POSTGRES: LazyLock<Arc<Server>> =
    LazyLock::new(|| trusting(Server::private(Kind::Postgres, Options::args(AUTOVACUUM))));
static MYSQL_LOG: LazyLock<Arc<Server>> = LazyLock::new(|| with_binlog(Logged::MySql));
static MARIADB_LOG: LazyLock<Arc<Server>> = LazyLock::new(|| with_binlog(Logged::MariaDb));

/// SCRAM in a debug build would take longer than the rest of a run.
fn trusting(server: Arc<Server>) -> Arc<Server> {
    let access = "local all all trust\nhost all all 127.0.0.1/32 trust\n";
    std::fs::write(server.folder().join("data/pg_hba.conf"), access).unwrap();
    server.signal("HUP");
    server
}

/// The zone is the whole server's, so no case can choose it.
fn with_binlog(log: Logged) -> Arc<Server> {
    log.server(Options::args([
        "--default-time-zone=+08:00",
        "--transaction-isolation=READ-COMMITTED",
    ]))
}

#[derive(Default)]
pub struct Lab {
    servers: BTreeMap<System, Arc<Server>>,
    sources: BTreeMap<System, Site>,
    targets: BTreeMap<System, Site>,
    /// The real sources of streams, in the order of [`Logged::ALL`].
    logs: [Option<Site>; 3],
    /// Stands behind [`System::Doris`]: by default, Doris itself.
    flavor: Option<Flavor>,
    cases: usize,
}

impl Lab {
    pub fn choose_flavor(&mut self, flavor: Flavor) {
        if self.flavor.replace(flavor) != Some(flavor) {
            self.close(System::Doris);
        }
    }

    /// Has a case played on an empty source and an empty target. With `log`, that server is the
    /// source.
    pub fn with_empty(
        &mut self,
        systems: [System; 2],
        log: Option<Logged>,
        zoned: bool,
        play: impl FnOnce(&mut Site, &mut Site) -> Verdict,
    ) -> Verdict {
        let played = catch_unwind(AssertUnwindSafe(|| {
            let (source, target) = self.prepare(systems, log, zoned);
            play(source, target)
        }));
        played.unwrap_or_else(|panic| {
            for system in systems {
                self.close(system);
            }
            if let Some(log) = log {
                self.logs[log as usize] = None;
            }
            fault(
                "the harness failed",
                panic.downcast_ref::<String>().cloned().unwrap_or_default(),
            )
        })
    }

    fn prepare(
        &mut self,
        [source, target]: [System; 2],
        log: Option<Logged>,
        zoned: bool,
    ) -> (&mut Site, &mut Site) {
        self.cases += 1;
        if self.cases.is_multiple_of(SIMULATOR_LIFE) {
            self.close(System::Oracle);
            self.close(System::Doris);
            self.servers.remove(&System::Oracle);
        }
        self.close(System::Sqlite);
        let flavor = self.flavor.unwrap_or(Flavor::Doris);
        let source = match log {
            Some(log) => self.logs[log as usize].get_or_insert_with(|| Site::open_log(source, log)),
            None => self
                .sources
                .entry(source)
                .or_insert_with(|| Site::open(source, flavor, &mut self.servers)),
        };
        let target = self
            .targets
            .entry(target)
            .or_insert_with(|| Site::open(target, flavor, &mut self.servers));
        source.reset(zoned);
        target.reset(zoned);
        (source, target)
    }

    /// Gives up the databases of a system, as is needed after a failed statement has ended a
    /// session.
    fn close(&mut self, system: System) {
        self.sources.remove(&system);
        self.targets.remove(&system);
    }
}

enum Place {
    Sql(Db),
    Doris(Doris),
}

/// One database with its open sessions.
pub struct Site {
    system: System,
    session: Session,
    /// For a transaction that stays open.
    slow_session: Option<Session>,
    /// For the transactions of a stream's source, which overlap.
    writers: BTreeMap<usize, Session>,
    /// The writers that have begun one.
    busy_writers: BTreeSet<usize>,
    log: Option<Logged>,
    place: Place,
}

impl Site {
    fn open(system: System, flavor: Flavor, servers: &mut BTreeMap<System, Arc<Server>>) -> Site {
        let mut on_own_server = |kind| {
            servers
                .entry(system)
                .or_insert_with(|| Server::private(kind, Options::default()))
                .db()
        };
        let place = match system {
            System::Postgres => Place::Sql(POSTGRES.db()),
            System::MariaDb => Place::Sql(on_own_server(Kind::MariaDb)),
            System::Oracle => Place::Sql(on_own_server(Kind::Oracle)),
            System::Sqlite => Place::Sql(Db::new(Kind::Sqlite)),
            System::Doris => Place::Doris(Doris::new(flavor)),
        };
        Site::at(system, None, place)
    }

    fn open_log(system: System, log: Logged) -> Site {
        let server = match log {
            Logged::Postgres => trusting(log.server(Options::args(AUTOVACUUM))),
            Logged::MySql => MYSQL_LOG.clone(),
            Logged::MariaDb => MARIADB_LOG.clone(),
        };
        Site::at(system, Some(log), Place::Sql(log.db_on(&server)))
    }

    fn at(system: System, log: Option<Logged>, place: Place) -> Site {
        Site {
            system,
            session: place.session(),
            slow_session: None,
            writers: BTreeMap::new(),
            busy_writers: BTreeSet::new(),
            log,
            place,
        }
    }

    pub fn endpoint(&self) -> Endpoint {
        match &self.place {
            Place::Sql(db) => db.endpoint(),
            Place::Doris(doris) => doris.endpoint(),
        }
    }

    /// A stream then commits each transaction as soon as it has it.
    pub fn endpoint_for_stream(&self) -> Endpoint {
        match &self.place {
            Place::Sql(db) => db.endpoint(),
            Place::Doris(doris) => doris.endpoint_with(serde_json::json!({"flushInterval": "1ms"})),
        }
    }

    fn reset(&mut self, zoned: bool) {
        let name = match &self.place {
            Place::Sql(db) => db.name.clone(),
            Place::Doris(_) => Doris::DATABASE.into(),
        };
        let recreate = format!("DROP DATABASE {name}; CREATE DATABASE {name}; USE {name}");
        let sql = match self.system {
            System::Postgres => {
                let schemas =
                    "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'";
                format!(
                    "DROP SCHEMA {} CASCADE; CREATE SCHEMA public; CREATE TYPE mood AS ENUM ('sad', 'glad');
                     ALTER DATABASE {name} SET timezone = '{}'",
                    self.session.rows(schemas).join(", "),
                    if zoned { "Asia/Shanghai" } else { "UTC" }
                )
            }
            System::MariaDb if self.log.is_some() => recreate,
            System::MariaDb => format!(
                "{recreate}; SET GLOBAL time_zone = '+0{}:00'",
                if zoned { 8 } else { 0 }
            ),
            System::Oracle => {
                let drops = format!(
                    "SELECT 'DROP VIEW ' || view_name FROM all_views WHERE owner = '{name}';
                     SELECT 'DROP TABLE \"' || table_name || '\" CASCADE CONSTRAINTS PURGE' FROM all_tables
                     WHERE owner = '{name}'"
                );
                self.session.rows(&drops).join(";")
            }
            System::Sqlite => "PRAGMA synchronous = OFF".into(),
            System::Doris => recreate,
        };
        self.execute(&sql);
    }

    pub fn execute(&mut self, sql: &str) {
        self.session.execute(sql);
        if self.system == System::Oracle {
            self.session.execute("COMMIT");
        }
    }

    pub fn begin(&mut self, sql: &str) {
        let session = self
            .slow_session
            .get_or_insert_with(|| self.place.session());
        if self.system != System::Oracle {
            session.execute("BEGIN");
        }
        session.execute(sql);
    }

    /// Commits what [`Site::begin`] left open, if anything.
    pub fn commit(&mut self) {
        if let Some(session) = &mut self.slow_session {
            session.execute("COMMIT");
        }
    }

    /// Runs a statement in a session that commits only when it is told to.
    pub fn write(&mut self, writer: usize, sql: &str) {
        let session = self
            .writers
            .entry(writer)
            .or_insert_with(|| self.place.session());
        if self.busy_writers.insert(writer) && self.system != System::Oracle {
            session.execute("BEGIN");
        }
        session.execute(sql);
        if matches!(sql, "COMMIT" | "ROLLBACK") {
            self.busy_writers.remove(&writer);
        }
    }

    /// Doris changes a table's columns in the background.
    pub fn alter(&mut self, sql: &str) {
        self.execute(sql);
        if self.system == System::Doris {
            eventually("the schema change has finished", || {
                self.session
                    .rows("SHOW ALTER TABLE COLUMN")
                    .iter()
                    .all(|job| job.contains("FINISHED"))
            });
        }
    }

    pub fn roll_back_writers(&mut self) {
        for session in self.writers.values_mut() {
            session.execute("ROLLBACK");
        }
        self.busy_writers.clear();
    }

    /// With their publications. A slot stays active for a moment after its reader has gone.
    pub fn drop_slots(&mut self) {
        if self.log != Some(Logged::Postgres) {
            return;
        }
        eventually("the slots are dropped", || {
            let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                        WHERE NOT active";
            self.session.execute(drop);
            self.session
                .rows("SELECT 1 FROM pg_replication_slots")
                .is_empty()
        });
        for name in self.session.rows("SELECT pubname FROM pg_publication") {
            self.session.execute(&format!("DROP PUBLICATION {name}"));
        }
    }

    /// The columns of each table but the product's own, by the table's exact name.
    pub fn catalog(&mut self) -> BTreeMap<String, Vec<(String, String)>> {
        let cells = match self.system {
            System::Postgres => self.session.cells(
                "SELECT relname, attname, format_type(atttypid, atttypmod)
                 FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                 WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped
                 ORDER BY attnum",
            ),
            System::MariaDb => self.session.cells(
                "SELECT table_name, column_name, concat_ws(' ', column_type, collation_name)
                 FROM information_schema.columns WHERE table_schema = database() ORDER BY ordinal_position",
            ),
            System::Oracle => self.session.cells(
                "SELECT table_name, column_name,
                        data_type || ' ' || data_precision || ',' || data_scale || ' ' || char_length || char_used
                 FROM all_tab_cols WHERE owner = USER AND hidden_column = 'NO' ORDER BY column_id",
            ),
            System::Sqlite => self.session.cells(
                "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
                 WHERE t.type = 'table' ORDER BY c.cid",
            ),
            System::Doris => self.doris_columns(),
        };
        let mut tables: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in cells {
            let [table, column, ty] = [0, 1, 2].map(|index| row[index].clone().unwrap_or_default());
            if !table.to_lowercase().starts_with("redoflow_") && !table.starts_with(PIECE) {
                tables.entry(table).or_default().push((column, ty));
            }
        }
        tables
    }

    fn doris_columns(&mut self) -> Cells {
        let mut cells = Cells::new();
        for table in self.session.rows("SHOW TABLES") {
            for column in self
                .session
                .cells(&format!("SHOW FULL COLUMNS FROM `{table}`"))
            {
                cells.push(vec![
                    Some(table.clone()),
                    column[0].clone(),
                    column[1].clone(),
                ]);
            }
        }
        cells
    }

    /// `families` has the family of each column that needs one, by its lower-case name.
    pub fn snapshot(&mut self, families: &BTreeMap<String, Family>) -> Snapshot {
        let mut snapshot = Snapshot::new();
        for (table, columns) in self.catalog() {
            let rows = self.read(&table, &columns, families);
            snapshot.insert(
                table.to_lowercase(),
                Found {
                    columns,
                    rows: by_key(rows),
                },
            );
        }
        snapshot
    }

    fn read(
        &mut self,
        table: &str,
        columns: &[(String, String)],
        families: &BTreeMap<String, Family>,
    ) -> Vec<Row> {
        let select = |(name, ty): &(String, String)| match self.system {
            // Its client prints a binary NULL like an empty value.
            System::MariaDb if ty.contains("binary") || ty.contains("blob") => {
                format!("HEX({name})")
            }
            system => system.quote(name),
        };
        let names: Vec<_> = columns.iter().map(select).collect();
        let mut sql = format!(
            "SELECT {} FROM {}",
            names.join(", "),
            self.system.quote(table)
        );
        if self.system == System::Postgres {
            // A child table's rows are its own, unless it is only a piece of this table.
            sql += &format!(" WHERE tableoid::regclass::text ~ '^({table}$|{PIECE})'");
        }
        let value = |((name, _), cell): (&(String, String), Option<String>)| {
            let name = name.to_lowercase();
            let text = cell?;
            let canonical = families
                .get(&name)
                .map_or(text.clone(), |family| family.canonical(&text));
            Some((name, canonical))
        };
        self.session
            .cells(&sql)
            .into_iter()
            .map(|row| columns.iter().zip(row).filter_map(value).collect())
            .collect()
    }
}

impl Place {
    fn session(&self) -> Session {
        match self {
            Place::Sql(db) => db.session(),
            Place::Doris(doris) => doris.session(),
        }
    }
}
