//! Plans, copies, streams and verifies. It knows databases only by the traits of `redoflow_core`.
//!
//! ```text
//!                 table scan ────┐
//! spec -> plan -> transactions ──┴-> transform -> write -> save
//! ```

pub mod context;
pub mod copy;
pub mod job;
pub mod plan;
pub mod preview;
pub mod progress;
pub mod retry;
pub mod rights;
pub mod schema;
pub mod state;
pub mod stream;
mod transform;
pub mod undo;
pub mod verify;
pub mod write;

pub use context::Context;
