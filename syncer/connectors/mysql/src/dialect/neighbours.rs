//! [`Neighbours`] for MySQL.

use std::collections::BTreeSet;

use redoflow_core::db::Neighbours;

use crate::portable_text;

pub struct MysqlNeighbours;

impl Neighbours for MysqlNeighbours {
    fn triggers(&self, schemas: &BTreeSet<&str>) -> Option<String> {
        let of_schema = |schema: &&str| {
            format!(
                "SELECT event_object_schema, event_object_table, CONCAT(action_timing, ' ', event_manipulation), \
                        NULLIF(action_statement, ''), trigger_name, IF(action_timing = 'BEFORE', 'Y', 'N') \
                 FROM information_schema.triggers WHERE event_object_schema = {}",
                portable_text(schema)
            )
        };
        Some(
            schemas
                .iter()
                .map(of_schema)
                .collect::<Vec<_>>()
                .join(" UNION ALL "),
        )
    }

    fn routines(&self) -> Option<String> {
        Some(
            "SELECT routine_name, CONCAT(routine_definition, IF(routine_name IN ( \
                 SELECT specific_name FROM information_schema.parameters \
                 WHERE parameter_mode LIKE '%OUT'), '; INOUT', '')) \
             FROM information_schema.routines WHERE routine_schema <> 'sys'"
                .into(),
        )
    }

    /// The upper bits of `UUID_SHORT` are the second in which the server started. A replica has its
    /// own identity.
    fn instance(&self) -> Option<&'static str> {
        Some(
            "SELECT CONCAT_WS(':', @@hostname, @@port, @@datadir, UUID_SHORT() >> 24), 'N', 'N', 'N'",
        )
    }
}
