//! The rights that a plan needs, and whether the logins have them.

mod creation;
mod grants;
mod rehearsal;

pub use grants::Privileges;
pub use rehearsal::try_rights;
