//! Follows the binlog of MySQL and MariaDB.
//!
//! ```text
//! wire -> event -> assembler ─ whole transactions ─> follow ─ once others see them ─> engine
//!                     └─ sql: what a statement means           rows: their values <─────┘
//! ```
//!
//! An SCN is the number of transactions so far. A position is a [`gtid::GtidSet`], so it holds on
//! every server that has the same transactions.

mod assembler;
mod cascades;
mod changes;
mod cursor;
mod dialect;
mod event;
mod follow;
mod generated;
mod gtid;
mod history;
mod maps;
mod moments;
mod reader;
mod readiness;
mod rows;
mod server;
mod source;
mod sql;
mod status;
mod watch;
mod wire;

pub use dialect::Binlog;
pub use server::Server;
pub use source::BinlogSource;
