//! What a target that holds tables but runs no SQL offers in its place.

use async_trait::async_trait;

use super::{Outlet, Scan, TableChange, Write};
use crate::Result;

/// Reads and changes tables. It sees what the open transaction has written.
///
/// The items of a [`Scan`] are columns. Its only predicate is a [`Write::scope`] that
/// [`super::Dialect::explain`] has accepted.
#[async_trait]
pub trait Store: Send {
    async fn read(&mut self, scan: &Scan, outlet: Outlet) -> Result<()>;

    /// It may stop once it has counted `enough`.
    async fn count(&mut self, scan: &Scan, enough: u64) -> Result<u64>;

    /// Within the open transaction, removes all rows in the scope of `write`, and counts them.
    async fn clear(&mut self, write: &Write) -> Result<u64>;

    async fn alter(&mut self, change: &TableChange) -> Result<()>;
}
