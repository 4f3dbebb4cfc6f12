//! What is particular to PostgreSQL's log. The servers are real.

mod ddl;
mod failover;
mod handover;
mod harmless;
mod partitions;
mod slots;
mod values;

use redoflow_e2e::{Db, Logged, Options};

use crate::Pair;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, name text)";
/// Too long and too random to be stored in its row.
const LARGE: &str =
    "(SELECT string_agg(md5(n::text || random()), '') FROM generate_series(1, 400) n)";

fn shared() -> Pair {
    Pair::of(Logged::Postgres.db(), "postgres")
}

/// On a server of its own, with these settings.
fn private(settings: &[&str]) -> Pair {
    let server = Logged::Postgres.server(Options::args(settings));
    Pair::of(Logged::Postgres.db_on(&server), "postgres")
}

/// Of the one stream from this database. Its own publication has the same name.
fn slot_of(source: &Db) -> String {
    source.value("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")
}

/// Changes a setting of a private server, and waits until new sessions have it.
fn set(source: &Db, name: &str, value: &str) {
    source.admin(&format!("ALTER SYSTEM SET {name} = '{value}'"));
    source.admin("SELECT pg_reload_conf()");
    redoflow_e2e::eventually_eq(|| source.value(&format!("SHOW {name}")), value);
}
