//! Whether a database and its tables can be mined, and how each table is stored.

use std::collections::BTreeMap;

use redoflow_core::data::text;
use redoflow_core::db::{Table, TableKind, TableName};
use redoflow_core::log::{Layout, Storage, Stored};
use redoflow_core::{Error, Result, error};
use redoflow_crds::state::stream::Scn;

use super::container::NOT_ALLOWED_IN_PDB;
use super::{Mining, number};
use crate::dialect::{quote, table_sql};
use crate::error::is_denied;
use crate::grants::{MINING_VIEWS, grant};
use crate::redo::{Charset, Encodings, storage_of};
use crate::types::{RAW_BYTES, VARCHAR_BYTES};

/// LogMiner passes over a table with a longer name, owner or column.
const LONGEST_NAME: usize = 30;
/// No session was started or, before 19.10, none can be in a PDB.
const NOT_MINING: &[u32] = &[1306, 1307, NOT_ALLOWED_IN_PDB];

pub fn enable_logging(table: &TableName) -> String {
    format!(
        "ALTER TABLE {} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS",
        table_sql(table)
    )
}

impl Mining<'_> {
    /// Each thing that keeps any table from being mined, with its fix.
    pub fn database_problems(&mut self) -> Result<Vec<Error>> {
        let mut problems = Vec::from_iter(self.missing_grants()?);
        if problems.is_empty() {
            problems.extend(self.container_problem()?);
        }
        let sql =
            "SELECT LOG_MODE, SUPPLEMENTAL_LOG_DATA_MIN, DATABASE_ROLE, OPEN_MODE FROM V$DATABASE";
        let Some([mode, minimal, role, open_mode]) = self.unless_denied(sql)? else {
            return Ok(problems);
        };
        if mode != "ARCHIVELOG" {
            problems.push(error!(
                ArchiveLogOff,
                "the database does not archive its redo; {}",
                self.how_to_archive()
            ));
        }
        if minimal == "NO" && !self.pdb_logs_by_itself()? {
            problems.push(
                error!(
                    SupplementalLoggingOff,
                    "supplemental logging is off; {}",
                    self.how_to_log()
                )
                .mended_by([self.minimal_logging()]),
            );
        }
        problems.extend(self.retention_problem()?);
        if role != "PRIMARY" || open_mode != "READ WRITE" {
            problems.push(error!(
                Unsupported,
                "LogMiner needs an open primary, and this is a {role} in {open_mode}"
            ));
        }
        Ok(problems)
    }

    /// Up to 19c a PDB's logging needs the root's, which on Amazon RDS is not the customer's to
    /// set.
    fn pdb_logs_by_itself(&mut self) -> Result<bool> {
        let minimal = self.unless_denied("SELECT MINIMAL FROM DBA_SUPPLEMENTAL_LOGGING")?;
        let facts = &self.session.facts;
        Ok((facts.version.0 > 19 || facts.is_amazon_rds)
            && minimal.is_some_and(|[minimal]| minimal == "YES"))
    }

    /// Found by trying, since no view lists all that a user may do.
    pub(super) fn missing_grants(&mut self) -> Result<Option<Error>> {
        let read = |view: &&str| {
            (
                format!("SELECT ON SYS.{view}"),
                format!("SELECT 1 FROM {} WHERE ROWNUM = 1", view.replace("_$", "$")),
            )
        };
        let call = (
            "EXECUTE ON SYS.DBMS_LOGMNR".into(),
            "BEGIN SYS.DBMS_LOGMNR.END_LOGMNR; END;".into(),
        );
        let mining = if self.session.facts.version.0 < 12 {
            "SELECT ANY TRANSACTION"
        } else {
            "LOGMINING"
        };
        let mut rights = Vec::new();
        for (right, probe) in MINING_VIEWS.iter().map(read).chain([call]) {
            let outcome = if probe.starts_with("BEGIN") {
                self.session.run(&probe)
            } else {
                self.session.rows::<1>(&probe, &[]).map(drop)
            };
            match outcome {
                Err(error) if error.has_code(NOT_MINING) => {}
                Err(error) if error.has_code(&[1031]) => rights.push(mining.to_owned()),
                Err(error) if is_denied(&error) => rights.push(right),
                outcome => outcome?,
            }
        }
        rights.dedup();
        let facts = &self.session.facts;
        let user = quote(&facts.user);
        let grants: Vec<_> = rights
            .iter()
            .map(|right| grant(right, &facts.user, Some(facts)))
            .collect();
        let refusal = || {
            error!(
                PermissionDenied,
                "{user} cannot mine redo; run `redoflow check --grants`, or: {}",
                grants.join("; ")
            )
        };
        Ok((!grants.is_empty()).then(refusal))
    }

    pub(super) fn unless_denied<const N: usize>(
        &mut self,
        sql: &str,
    ) -> Result<Option<[String; N]>> {
        match self.session.rows(sql, &[]) {
            Err(error) if is_denied(&error) => Ok(None),
            rows => Ok(rows?.pop()),
        }
    }

    /// Whether the database, or this PDB, logs all columns of every table.
    pub fn logs_all_columns(&mut self) -> Result<bool> {
        let database = self.unless_denied("SELECT SUPPLEMENTAL_LOG_DATA_ALL FROM V$DATABASE")?;
        let container = self.unless_denied("SELECT ALL_COLUMN FROM DBA_SUPPLEMENTAL_LOGGING")?;
        Ok(database
            .into_iter()
            .chain(container)
            .any(|[all]| all == "YES"))
    }

    pub fn table_problems(&mut self, table: &Table, logs_all_columns: bool) -> Result<Vec<Error>> {
        let name = &table.name;
        let mut problems = Vec::new();
        if table.kind != TableKind::Table {
            return Ok(vec![error!(
                Unsupported,
                "{name} is a view, a remote or a temporary table, which has no redo here; use a SyncJob"
            )]);
        }
        let names = table
            .columns
            .iter()
            .map(|column| &column.name)
            .chain([&name.name, &name.schema]);
        for long in names.filter(|name| name.len() > LONGEST_NAME) {
            let fix = "rename it, or copy the table with a SyncJob";
            problems.push(error!(
                LimitExceeded,
                "LogMiner ignores {name}, since {long} is longer than {LONGEST_NAME} bytes; {fix}"
            ));
        }
        problems.extend(self.column_problems(table)?);
        let groups = "SELECT 1 FROM ALL_LOG_GROUPS WHERE OWNER = :1 AND TABLE_NAME = :2 AND LOG_GROUP_TYPE = 'ALL COLUMN LOGGING'";
        if !logs_all_columns
            && self
                .session
                .rows::<1>(groups, &[&name.schema, &name.name])?
                .is_empty()
        {
            problems.push(
                error!(
                    SupplementalLoggingOff,
                    "the redo of {name} lacks whole rows; run: {}",
                    enable_logging(name)
                )
                .mended_by([enable_logging(name)]),
            );
        }
        Ok(problems)
    }

    /// `None` if the user may read the table as of an earlier moment.
    pub fn flashback_problem(&mut self, name: &TableName) -> Result<Option<Error>> {
        // The right is checked before the SCN is.
        let [scn] = self
            .unless_denied("SELECT CURRENT_SCN FROM V$DATABASE")?
            .unwrap_or(["1".into()]);
        let table = table_sql(name);
        let user = quote(&self.session.facts.user);
        match self.session.rows::<1>(
            &format!("SELECT 1 FROM {table} AS OF SCN {scn} WHERE 1 = 0"),
            &[],
        ) {
            Err(error) if is_denied(&error) => Ok(Some(error!(
                PermissionDenied,
                "run: GRANT SELECT, FLASHBACK ON {table} TO {user}"
            ))),
            Err(error) if error.reason != redoflow_core::Reason::SnapshotTooOld => Err(error),
            _ => Ok(None),
        }
    }

    pub fn stored(&mut self, table: &TableName) -> Result<Stored> {
        let name = [table.schema.as_str(), table.name.as_str()];
        let ids = "SELECT OBJECT_ID FROM ALL_OBJECTS WHERE OWNER = :1 AND OBJECT_NAME = :2 AND OBJECT_TYPE LIKE 'TABLE%'";
        let top_index = "SELECT o.OBJECT_ID FROM ALL_INDEXES i JOIN ALL_OBJECTS o ON o.OWNER = i.OWNER \
            AND o.OBJECT_NAME = i.INDEX_NAME AND o.OBJECT_TYPE LIKE 'INDEX%' \
            WHERE i.TABLE_OWNER = :1 AND i.TABLE_NAME = :2 AND i.INDEX_TYPE = 'IOT - TOP'";
        let own_ids = self.session.rows::<1>(ids, &name)?;
        let index_ids = self.session.rows::<1>(top_index, &name)?;
        let object_ids: Vec<u64> = own_ids
            .iter()
            .chain(&index_ids)
            .map(|[id]| number(id))
            .collect::<Result<_>>()?;
        self.state.captured.extend(&object_ids);
        let [listed_at] = self.session.row("SELECT CURRENT_SCN FROM V$DATABASE")?;
        let mut stored = Stored {
            object_ids,
            listed_at: Scn::new(number(&listed_at)?),
            is_index_organized: !index_ids.is_empty(),
            ..Stored::default()
        };
        for [name, ty, hidden, bytes] in self.stored_columns(&name)? {
            let storage = storage_of(&ty);
            let is_unused = hidden == "YES" && name.starts_with("SYS_C");
            stored.layout.0.push(if is_unused {
                String::new()
            } else {
                Layout::entry(&name, storage)
            });
            let most_in_row = match storage {
                Storage::Text | Storage::NationalText => VARCHAR_BYTES,
                Storage::Raw => RAW_BYTES,
                _ => u32::MAX,
            };
            if bytes.parse::<u32>().is_ok_and(|bytes| bytes > most_in_row) {
                stored.extended_strings.push(name);
            }
        }
        Ok(stored)
    }

    /// In their stored order. An XMLTYPE stands in for the hidden column that follows it and holds
    /// its documents.
    fn stored_columns(&mut self, table: &[&str; 2]) -> Result<Vec<[String; 4]>> {
        let sql = "SELECT SEGMENT_COLUMN_ID, COLUMN_NAME, DATA_TYPE, HIDDEN_COLUMN, DATA_LENGTH FROM ALL_TAB_COLS \
            WHERE OWNER = :1 AND TABLE_NAME = :2 ORDER BY INTERNAL_COLUMN_ID";
        let mut by_place = BTreeMap::new();
        let mut xml = None;
        for [place, column @ ..] in self.session.rows::<5>(sql, table)? {
            if !place.is_empty() {
                by_place.insert(number(&place)?, xml.take().unwrap_or(column));
            } else if column[1] == "XMLTYPE" {
                xml = Some(column);
            }
        }
        Ok(by_place.into_values().collect())
    }

    pub fn encodings(&mut self) -> Result<Encodings> {
        let sql = "SELECT VALUE, DBTIMEZONE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = 'NLS_NCHAR_CHARACTERSET'";
        let [national, zone] = self.session.row(sql)?;
        let local_offset = if zone == "UTC" {
            Some(jiff::tz::Offset::UTC)
        } else {
            text::parse_offset(&zone)
        };
        Ok(Encodings {
            text: Charset::named(&self.session.facts.character_set),
            national: Charset::named(&national),
            local_offset,
        })
    }
}
