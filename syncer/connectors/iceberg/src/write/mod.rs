//! Turns the writes of a transaction into files.

mod changes;
mod layout;
mod netting;
mod output;

pub use changes::Changes;
pub use layout::Layout;
pub use output::Output;
