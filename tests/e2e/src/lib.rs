//! The harness of the end-to-end tests: database servers, their own clients, and the `redoflow`
//! binary.
//!
//! ```text
//! let source = Db::new(Kind::Oracle);
//! let target = Db::new(Kind::Postgres);
//! source.execute("CREATE TABLE users (id {int} PRIMARY KEY, name {varchar}(20))");
//! source.insert("users", ["1, 'Ann'", "2, NULL"]);
//! Job::sync(&source, &target, "tables: [{source: users}]").run().succeeds();
//! assert_eq!(target.rows("SELECT * FROM users ORDER BY id"), ["1|Ann", "2|NULL"]);
//! ```
//!
//! The programs under test are found beside the test, so `cargo build --workspace --bins` comes
//! first. Whatever goes wrong in the harness panics.

pub mod catalog;
mod certificates;
mod client;
pub mod cluster;
mod db;
pub mod debezium;
mod doris;
mod job;
pub mod kafka;
mod lake;
mod logged;
mod oracle;
mod pgbouncer;
mod process;
mod proxy;
pub mod sample;
mod server;
mod wait;

pub use certificates::Certificates;
pub use client::{Cells, Session, normalise};
pub use db::{Db, Kind};
pub use doris::{Doris, Flavor};
pub use job::{Endpoint, Job, Outcome, Running, finish};
pub use lake::{Lake, lake_python};
pub use logged::Logged;
pub use oracle::connect as connect_to_oracle;
pub use pgbouncer::PgBouncer;
pub use process::{Process, binary, free_port, python, setting, temp_dir};
pub use proxy::Proxy;
pub use server::{Options, Server};
pub use wait::{eventually, eventually_eq, within};
