//! [`Neighbours`] for Oracle.

use std::collections::BTreeSet;

use crate::db::Neighbours;

pub struct OracleNeighbours;

impl Neighbours for OracleNeighbours {
    /// The code is a LONG, and may be wrapped. So a trigger is given as a call of the routine with its name.
    fn triggers(&self, _schemas: &BTreeSet<&str>) -> Option<String> {
        let sql = "SELECT TABLE_OWNER, TABLE_NAME, TRIGGERING_EVENT, '\"' || TRIGGER_NAME || '\"' FROM ALL_TRIGGERS \
                   WHERE STATUS = 'ENABLED'";
        Some(sql.into())
    }

    /// The dictionary tells what each depends on, though not whether it reads or writes that.
    fn routines(&self) -> Option<String> {
        let sql = "SELECT NAME, 'EXECUTE \"' || REFERENCED_NAME || '\"' FROM ALL_DEPENDENCIES \
                   WHERE TYPE IN ('TRIGGER', 'PROCEDURE', 'FUNCTION', 'PACKAGE BODY') \
                   AND OWNER <> 'SYS' AND REFERENCED_OWNER NOT IN ('SYS', 'PUBLIC')";
        Some(sql.into())
    }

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
