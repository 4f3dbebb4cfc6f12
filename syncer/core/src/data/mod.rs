//! Values, their types, and the batch that carries them. Nothing here knows a database.

mod batch;
mod comparable;
pub mod decimal;
mod fit;
mod parts;
pub mod text;
mod twin;
mod type_name;
mod types;
mod value;

pub use batch::{Batch, Row};
pub use comparable::{comparable, comparable_as_spelt, comparable_as_written};
pub use fit::{Limits, Misfit, converts, fit};
pub use parts::Parts;
pub use twin::Twin;
pub use type_name::TypeName;
pub use types::{Column, Encoding, Length, LossCheck, Type};
pub use value::{Interval, Value};

/// A row is held in memory whole, a few times over.
pub const MAX_VALUE_BYTES: usize = 256 << 20;
