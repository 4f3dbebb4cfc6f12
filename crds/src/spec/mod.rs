//! What users write. The doc comments of the fields become the CRD's descriptions and
//! `docs/reference.md`.
//!
//! A field that is left out stays `None`; the method of the same name gives its value with the
//! default applied.

mod common;
mod endpoint;
mod iceberg;
mod job;
mod pod;
mod scalar;
mod stream;
mod table;

pub use common::*;
pub use endpoint::*;
pub use iceberg::*;
pub use job::*;
pub use pod::*;
pub use scalar::*;
pub use stream::*;
pub use table::*;

/// The most entries that `tables` may have. One entry with a pattern can name many tables.
pub const MAX_TABLE_ENTRIES: usize = 1000;
/// The longest name of a resource: the names of its Jobs and their pods are longer still, and stop at 63.
pub const MAX_NAME_LENGTH: usize = 50;
/// The longest piece of SQL in a spec, in characters.
pub const MAX_SQL_LENGTH: usize = 100_000;

/// The name of a Kubernetes object, such as a Secret.
const OBJECT_NAME: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

/// A count from a spec as the code uses it. Kubernetes has no unsigned integers.
fn count(value: Option<i32>) -> Option<usize> {
    value.and_then(|value| usize::try_from(value).ok())
}
