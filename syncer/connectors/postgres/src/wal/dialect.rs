//! What planning has to know about the log.

use redoflow_core::data::Column;
use redoflow_core::db::{Query, TableName};
use redoflow_core::log::{Effect, LogDialect, Notation, Place};
use redoflow_core::{Result, error};
use redoflow_crds::state::stream::{Position, Scn};
use tokio_postgres::types::PgLsn;

use super::signature::Signature;
use crate::dialect::qualified;

pub struct WalDialect;

/// As the server spells it.
pub(super) fn lsn(scn: Scn) -> PgLsn {
    PgLsn::from(scn.get())
}

pub(super) fn parse_lsn(text: &str) -> Option<Scn> {
    let (high, low) = text.trim().split_once('/')?;
    let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
    Some(Scn::new(half(high)? << 32 | half(low)?))
}

impl LogDialect for WalDialect {
    fn notation(&self) -> Notation {
        Notation::Lsn
    }

    fn describe(&self, scn: Scn) -> String {
        format!("LSN {}", lsn(scn))
    }

    fn spell(&self, position: &Position) -> String {
        lsn(position.scn).to_string()
    }

    fn place(&self, text: &str) -> Result<Place> {
        let scn = parse_lsn(text).ok_or_else(|| {
            error!(
                InvalidSpec,
                "the position that was set is no LSN such as 16/B374D848; set it again, with --lsn"
            )
        })?;
        Ok(Place { scn, gtids: None })
    }

    fn is_read_back(&self, column: &Column) -> bool {
        column.generated
    }

    fn effects_between(&self, earlier: &str, later: &str) -> Vec<Effect> {
        match Signature::parse(earlier).zip(Signature::parse(later)) {
            Some((earlier, later)) => later.effects_since(&earlier),
            None => vec![Effect::RowsChanged],
        }
    }

    fn find_table(&self, id: u64) -> Option<Query> {
        let sql = format!(
            "SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE c.oid = {id} AND relkind IN ('r', 'p')"
        );
        Some(Query::of_texts(sql, 2))
    }

    fn enable_logging(&self, table: &TableName) -> String {
        format!("ALTER TABLE {} REPLICA IDENTITY FULL", qualified(table))
    }
}
