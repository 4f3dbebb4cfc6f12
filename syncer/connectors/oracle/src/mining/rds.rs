//! Amazon RDS, where nobody is SYSDBA, and archived logs go at once unless they are asked for.

use redoflow_core::{Error, Result, error};

use super::Mining;
use crate::grants::{RDS_CONFIGURATION, RDS_UTIL};

impl Mining<'_> {
    pub(super) fn how_to_archive(&self) -> &'static str {
        if self.session.facts.is_amazon_rds {
            "turn on the instance's automated backups"
        } else {
            "as SYSDBA run: SHUTDOWN IMMEDIATE; STARTUP MOUNT; ALTER DATABASE ARCHIVELOG; ALTER DATABASE OPEN"
        }
    }

    pub(super) fn how_to_log(&self) -> String {
        match self.session.facts.is_amazon_rds {
            true => format!("run: {}", self.minimal_logging()),
            false => format!("run (in a CDB, in the root): {}", self.minimal_logging()),
        }
    }

    pub(super) fn minimal_logging(&self) -> String {
        if self.session.facts.is_amazon_rds {
            format!("EXEC {RDS_UTIL}.alter_supplemental_logging('ADD')")
        } else {
            "ALTER DATABASE ADD SUPPLEMENTAL LOG DATA".into()
        }
    }

    pub(super) fn how_to_force_logging(&self) -> String {
        if self.session.facts.is_amazon_rds {
            format!("EXEC {RDS_UTIL}.force_logging(TRUE)")
        } else {
            "ALTER DATABASE FORCE LOGGING".into()
        }
    }

    pub(super) fn retention_problem(&mut self) -> Result<Option<Error>> {
        const SETTING: &str = "archivelog retention hours";
        if !self.session.facts.is_amazon_rds {
            return Ok(None);
        }
        let hours = self.unless_denied(&format!(
            "SELECT VALUE FROM {RDS_CONFIGURATION} WHERE NAME = '{SETTING}'"
        ))?;
        let fix = format!("EXEC {RDS_UTIL}.set_configuration('{SETTING}', '24'); COMMIT");
        let problem = || {
            error!(
                RedoRetentionShort,
                "Amazon RDS deletes each log soon after it is archived; run: {fix}"
            )
        };
        Ok(hours
            .filter(|[hours]| hours.trim() == "0")
            .map(|_| problem()))
    }
}
