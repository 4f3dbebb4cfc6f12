//! The syncer: the code behind the `redoflow` command, in a pod and at a terminal.
//!
//! ```text
//!                 table scan ───────────┐
//! spec -> plan -> redo -> transactions ─┴-> transform -> write -> save
//! ```
//!
//! Only what tests, benchmarks and the fuzzer call is public, so that the compiler finds unused code in the rest.

pub mod cli;
mod cluster;
mod context;
mod copy;
pub mod data;
mod db;
mod digest;
mod error;
pub mod expr;
mod import;
mod job;
pub mod manifest;
mod names;
mod plan;
mod printable;
mod progress;
pub mod redo;
mod retry;
mod spool;
mod state;
mod stream;
mod transform;
mod verify;
mod write;

use context::Context;
pub use error::{Error, Reason, Result};
