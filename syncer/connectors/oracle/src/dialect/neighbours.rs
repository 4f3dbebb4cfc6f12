//! [`Neighbours`] for Oracle.

use std::collections::BTreeSet;

use redoflow_core::db::Neighbours;

pub struct OracleNeighbours;

const WITH_CODE: &str = "'PROCEDURE', 'FUNCTION', 'PACKAGE BODY'";

impl Neighbours for OracleNeighbours {
    /// Any right on a table shows the code of its triggers.
    fn triggers(&self, _schemas: &BTreeSet<&str>) -> Option<String> {
        let sql = "SELECT TABLE_OWNER, TABLE_NAME, \
                     TRIGGER_TYPE || ' ' || TRIGGERING_EVENT || ' ON WHEN ' || WHEN_CLAUSE, \
                     TRIGGER_BODY, TRIGGER_NAME, \
                     CASE WHEN TRIGGER_TYPE = 'BEFORE EACH ROW' AND WHEN_CLAUSE IS NULL \
                          AND NOT UPPER(DESCRIPTION) LIKE '%UPDATE%OF%' THEN 'Y' ELSE 'N' END \
                   FROM ALL_TRIGGERS \
                   WHERE STATUS = 'ENABLED' AND TABLE_NAME IS NOT NULL AND TABLE_OWNER <> 'SYS'";
        Some(sql.into())
    }

    /// The dictionary tells what each depends on, though not whether it reads or writes that. Views
    /// and synonyms lead to tables in the same way. Code counts as unreadable if it builds
    /// statements, or is only known to be called.
    fn routines(&self) -> Option<String> {
        Some(format!(
            "SELECT NAME, 'EXECUTE \"' || REFERENCED_NAME || '\"' FROM ALL_DEPENDENCIES \
               WHERE TYPE IN ({WITH_CODE}, 'VIEW') AND OWNER <> 'SYS' \
             UNION SELECT SYNONYM_NAME, 'EXECUTE \"' || TABLE_NAME || '\"' FROM ALL_SYNONYMS \
               WHERE TABLE_OWNER <> 'SYS' AND SYNONYM_NAME <> TABLE_NAME \
             UNION SELECT NAME, NULL FROM ALL_SOURCE WHERE TYPE IN ({WITH_CODE}) AND OWNER <> 'SYS' \
               AND (UPPER(TEXT) LIKE '%IMMEDIATE%' OR LINE = 1 AND TEXT LIKE '% wrapped%') \
             UNION SELECT 'DBMS_SQL', NULL FROM DUAL \
             UNION SELECT REFERENCED_NAME, NULL FROM ALL_DEPENDENCIES \
               WHERE REFERENCED_TYPE IN ('PROCEDURE', 'FUNCTION', 'PACKAGE') AND REFERENCED_OWNER <> 'SYS' \
               AND (REFERENCED_OWNER, REFERENCED_NAME) NOT IN \
                 (SELECT OWNER, NAME FROM ALL_DEPENDENCIES WHERE TYPE IN ({WITH_CODE}))"
        ))
    }

    fn hides_routines(&self) -> bool {
        true
    }

    fn find_tables(&self, names: &[String]) -> String {
        format!(
            "SELECT OWNER, TABLE_NAME, 'Y', '-' FROM ALL_TABLES WHERE TABLE_NAME IN ('{}')",
            names.join("', '")
        )
    }

    /// The instances of a RAC share the unique name. An ordinary user cannot see which primary a
    /// standby follows.
    fn instance(&self) -> Option<&'static str> {
        Some(
            "SELECT SYS_CONTEXT('USERENV', 'DB_UNIQUE_NAME'), \
             DECODE(SYS_CONTEXT('USERENV', 'DATABASE_ROLE'), 'PRIMARY', 'N', 'Y'), 'N', 'Y' FROM DUAL",
        )
    }
}
