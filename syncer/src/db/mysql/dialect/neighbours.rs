//! [`Neighbours`] for MySQL.

use crate::db::Neighbours;

pub struct MysqlNeighbours;

impl Neighbours for MysqlNeighbours {
    /// The upper bits of `UUID_SHORT` are the second in which the server started. A replica has its own identity.
    fn instance(&self) -> Option<&'static str> {
        Some("SELECT CONCAT_WS(':', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24), 'N', 'N', 'N'")
    }
}
