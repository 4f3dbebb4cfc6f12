//! The database that a stream reads, and what it can do.

use redoflow_e2e::Logged;

use crate::case::{Column, System};
use crate::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Oracle,
    Postgres,
    MySql,
    MariaDb,
}

impl Origin {
    const ALL: [Origin; 4] = [
        Origin::Oracle,
        Origin::Postgres,
        Origin::MySql,
        Origin::MariaDb,
    ];

    /// Each of those that `DIFFERENTIAL_SOURCE` lists has its turn.
    pub fn in_turn(turn: u64) -> Origin {
        let named = |name: &str| {
            let mut all = Origin::ALL.into_iter();
            all.find(|it| it.name() == name).unwrap_or_else(|| {
                panic!("DIFFERENTIAL_SOURCE has {name:?}, not oracle, postgres, mysql or mariadb")
            })
        };
        let origins = match std::env::var("DIFFERENTIAL_SOURCE") {
            Ok(names) => names.split(',').map(named).collect(),
            Err(_) => Origin::ALL.to_vec(),
        };
        origins[(turn % origins.len() as u64) as usize]
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whose SQL it takes.
    pub fn system(self) -> System {
        match self {
            Origin::Oracle => System::Oracle,
            Origin::Postgres => System::Postgres,
            Origin::MySql | Origin::MariaDb => System::MariaDb,
        }
    }

    /// `None` for the simulator.
    pub fn server(self) -> Option<Logged> {
        match self {
            Origin::Oracle => None,
            Origin::Postgres => Some(Logged::Postgres),
            Origin::MySql => Some(Logged::MySql),
            Origin::MariaDb => Some(Logged::MariaDb),
        }
    }

    pub fn has_binlog(self) -> bool {
        self.system() == System::MariaDb
    }

    pub fn has_type(self, ty: Type) -> bool {
        ty.exists_in(self.system()) && !(self == Origin::MySql && ty.name == "uuid")
    }

    pub fn definition(self, column: &Column) -> String {
        let definition = self.system().definition(column);
        match self {
            Origin::MySql => definition.replace("utf8mb4_nopad_bin", "utf8mb4_0900_bin"),
            _ => definition,
        }
    }

    pub fn switch_logs(self) -> &'static str {
        match self {
            Origin::Oracle => "ALTER SYSTEM SWITCH LOGFILE",
            Origin::Postgres => "SET ROLE NONE; SELECT pg_switch_wal(); RESET ROLE",
            Origin::MySql | Origin::MariaDb => "FLUSH BINARY LOGS",
        }
    }

    pub fn make_extra_nullable(self) -> &'static str {
        match self {
            Origin::Oracle => "MODIFY extra NULL",
            Origin::Postgres => "ALTER extra DROP NOT NULL",
            Origin::MySql | Origin::MariaDb => "MODIFY extra INT NULL",
        }
    }

    pub fn widen_note(self) -> &'static str {
        match self {
            Origin::Oracle => "MODIFY note VARCHAR2(60 CHAR)",
            Origin::Postgres => "ALTER note TYPE varchar(60)",
            Origin::MySql => "MODIFY note VARCHAR(60) COLLATE utf8mb4_0900_bin",
            Origin::MariaDb => "MODIFY note VARCHAR(60) COLLATE utf8mb4_nopad_bin",
        }
    }

    /// Clauses of `ALTER TABLE` that leave each row of the table in it.
    pub fn repartition(self, table: &str) -> Vec<String> {
        match self {
            Origin::Oracle => vec![
                "MERGE PARTITIONS low, high INTO PARTITION both".into(),
                "SPLIT PARTITION both AT ('r3') INTO (PARTITION low, PARTITION high)".into(),
            ],
            Origin::Postgres => vec![
                format!("DETACH PARTITION high_{table}"),
                format!("ATTACH PARTITION high_{table} DEFAULT"),
            ],
            Origin::MySql | Origin::MariaDb => vec!["PARTITION BY KEY (id) PARTITIONS 3".into()],
        }
    }

    /// Writes the same rows into new files.
    pub fn rewrite(self, table: &str) -> String {
        match self {
            Origin::Oracle => format!("ALTER TABLE {table} MOVE"),
            Origin::Postgres => format!("VACUUM FULL {table}"),
            Origin::MySql | Origin::MariaDb => format!("ALTER TABLE {table} FORCE"),
        }
    }
}
