//! Real servers that write a log which a stream can read.

use std::sync::{Arc, LazyLock};

use crate::{Db, Kind, Options, Server};

const POSTGRES: &str = "--wal_level=logical --max_replication_slots=500 --max_wal_senders=60";
const MYSQL: &str = "--gtid-mode=ON --enforce-gtid-consistency=ON --binlog-row-metadata=FULL";
const MARIADB: &str = "--log-bin=binlog --binlog-format=ROW --binlog-row-metadata=FULL --server-id=1 \
    --log-slave-updates --log-bin-trust-function-creators";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Postgres,
    MySql,
    MariaDb,
}

impl Logged {
    pub const ALL: [Logged; 3] = [Logged::Postgres, Logged::MySql, Logged::MariaDb];

    /// A database on the server of its kind that this test binary's tests share.
    pub fn db(self) -> Db {
        static SERVERS: [LazyLock<Arc<Server>>; 3] = [
            LazyLock::new(|| Logged::Postgres.server(Options::default())),
            LazyLock::new(|| Logged::MySql.server(Options::default())),
            LazyLock::new(|| Logged::MariaDb.server(Options::default())),
        ];
        self.db_on(&SERVERS[self as usize])
    }

    /// A server for one test. The arguments of `options` come last, and so win.
    pub fn server(self, mut options: Options) -> Arc<Server> {
        let (kind, settings) = match self {
            Logged::Postgres => (Kind::Postgres, POSTGRES),
            Logged::MySql => (Kind::MariaDb, MYSQL),
            Logged::MariaDb => (Kind::MariaDb, MARIADB),
        };
        let settings = settings.split_whitespace().map(String::from);
        options.args.splice(..0, settings);
        options.mysql = self == Logged::MySql;
        Server::private(kind, options)
    }

    /// A database whose user may read the log.
    pub fn db_on(self, server: &Arc<Server>) -> Db {
        let db = server.db();
        let user = &db.name;
        db.admin(&match self {
            Logged::Postgres => format!("ALTER USER {user} REPLICATION"),
            _ => format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"),
        });
        db
    }
}
