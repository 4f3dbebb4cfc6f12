//! Whether rows can reach a table without redo, as a direct-path load into a NOLOGGING segment
//! does.

use redoflow_core::db::TableName;
use redoflow_core::log::Observation;
use redoflow_core::{Error, Result, error};
use redoflow_crds::state::stream::{ClockReading, Scn};

use super::{Mining, number};
use crate::activity::{CLOCK, parse_clock};
use crate::dialect::{quote, table_sql};

const NAMED_PARTITIONS: usize = 3;

impl Mining<'_> {
    pub fn observe(&mut self) -> Result<Observation> {
        let [scn, forced, now] = self.session.row(&format!(
            "SELECT CURRENT_SCN, FORCE_LOGGING, {CLOCK} FROM V$DATABASE"
        ))?;
        let (time, offset) = parse_clock(&now)?;
        let clock = ClockReading {
            scn: Scn::new(number(&scn)?),
            time,
            offset: offset.seconds(),
        };
        Ok(Observation {
            clock,
            forces_logging: forced == "YES",
        })
    }

    /// Also true where this login may not know, which is a problem of its own.
    pub fn forces_logging(&mut self) -> Result<bool> {
        Ok(self
            .unless_denied("SELECT FORCE_LOGGING FROM V$DATABASE")?
            .is_none_or(|[forced]| forced == "YES"))
    }

    /// The SCN of the last write to any data file that left no redo, or 0. `None` if this login may
    /// not know.
    pub fn last_unlogged_write(&mut self) -> Result<Option<u64>> {
        let scn =
            self.unless_denied("SELECT NVL(MAX(UNRECOVERABLE_CHANGE#), 0) FROM V$DATAFILE")?;
        scn.map(|[scn]| number(&scn)).transpose()
    }

    /// For a database that does not force logging.
    pub fn unlogged_problem(&mut self, table: &TableName) -> Result<Option<Error>> {
        let sql =
            "SELECT LOGGING, PARTITIONED FROM ALL_TABLES WHERE OWNER = :1 AND TABLE_NAME = :2";
        let clauses = match self
            .session
            .rows::<2>(sql, &[&table.schema, &table.name])?
            .pop()
        {
            Some([_, partitioned]) if partitioned == "YES" => self.clauses_for_partitions(table)?,
            Some([logging, _]) if logging == "NO" => vec!["LOGGING".to_owned()],
            _ => Vec::new(),
        };
        if clauses.is_empty() {
            return Ok(None);
        }
        let statement = |clause: &String| format!("ALTER TABLE {} {clause}", table_sql(table));
        let mut fix = clauses
            .iter()
            .take(NAMED_PARTITIONS)
            .map(statement)
            .collect::<Vec<_>>()
            .join("; ");
        if clauses.len() > NAMED_PARTITIONS {
            fix += &format!(
                "; and the same for {} more partitions",
                clauses.len() - NAMED_PARTITIONS
            );
        }
        Ok(Some(error!(
            TableUnlogged,
            "{table} is NOLOGGING, in whole or in part, so a direct-path load would leave no redo; \
             run {}, or: {fix}",
            self.how_to_force_logging()
        ).mended_by(clauses.iter().map(statement))))
    }

    /// The clauses of ALTER TABLE that turn logging on for each partition without it, and for those
    /// to come.
    fn clauses_for_partitions(&mut self, table: &TableName) -> Result<Vec<String>> {
        let name = [table.schema.as_str(), table.name.as_str()];
        let mut clauses = Vec::new();
        let default = "SELECT 1 FROM ALL_PART_TABLES WHERE OWNER = :1 AND TABLE_NAME = :2 AND DEF_LOGGING = 'NO'";
        if !self.session.rows::<1>(default, &name)?.is_empty() {
            clauses.push("MODIFY DEFAULT ATTRIBUTES LOGGING".to_owned());
        }
        // A subpartition's logging is set through its partition.
        for view in ["ALL_TAB_PARTITIONS", "ALL_TAB_SUBPARTITIONS"] {
            let sql = format!(
                "SELECT DISTINCT PARTITION_NAME FROM {view} WHERE TABLE_OWNER = :1 AND TABLE_NAME = :2 AND LOGGING = 'NO' ORDER BY 1"
            );
            for [partition] in self.session.rows(&sql, &name)? {
                let clause = format!("MODIFY PARTITION {} LOGGING", quote(&partition));
                if !clauses.contains(&clause) {
                    clauses.push(clause);
                }
            }
        }
        Ok(clauses)
    }
}
