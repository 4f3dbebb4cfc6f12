//! [`Neighbours`] for Oracle.

use crate::db::Neighbours;

pub struct OracleNeighbours;

impl Neighbours for OracleNeighbours {
    fn find_tables(&self, names: &[String]) -> String {
        format!("SELECT OWNER, TABLE_NAME, 'Y', '-' FROM ALL_TABLES WHERE TABLE_NAME IN ('{}')", names.join("', '"))
    }

    /// The instances of a RAC share the unique name. An ordinary user cannot see which primary a standby follows.
    fn instance(&self) -> Option<&'static str> {
        Some(
            "SELECT SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), \
             DECODE(SYS_CONTEXT('USERENV', 'DATABASE_ROLE'), 'PRIMARY', 'N', 'Y'), 'N', 'Y' FROM DUAL",
        )
    }
}
