//! What planning has to know about a binlog.

use redoflow_core::Result;
use redoflow_core::db::TableName;
use redoflow_core::log::{LogDialect, Notation, Place};
use redoflow_crds::state::stream::{Gtids, Position, Scn};

use super::gtid::GtidSet;

pub struct Binlog;

impl LogDialect for Binlog {
    fn notation(&self) -> Notation {
        Notation::Gtid
    }

    fn describe(&self, scn: Scn) -> String {
        format!("transaction {scn} of the binlog")
    }

    fn spell(&self, position: &Position) -> String {
        let gtids = position.gtids.as_ref();
        gtids.map(|it| it.reached.clone()).unwrap_or_default()
    }

    fn place(&self, text: &str) -> Result<Place> {
        Ok(place_of(&GtidSet::parse(text)?))
    }

    fn ignores_case_of_columns(&self) -> bool {
        true
    }

    fn knows_tables_by_name(&self) -> bool {
        true
    }

    fn enable_logging(&self, _table: &TableName) -> String {
        "SET GLOBAL binlog_row_image = 'FULL'".into()
    }
}

pub fn place_of(set: &GtidSet) -> Place {
    Place {
        scn: set.scn(),
        gtids: Some(Gtids {
            reached: set.to_string(),
            ..Gtids::default()
        }),
    }
}
