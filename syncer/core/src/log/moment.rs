//! How a copy meets the stream in a database that shows only the present.
//!
//! The source opens a snapshot, and says which commits that sees. The stream then goes on to just
//! that place, and copies.

use async_trait::async_trait;
use redoflow_crds::state::stream::Scn;

use super::Commit;
use crate::Result;
use crate::db::{Connection, Snapshot, Table};

#[async_trait]
pub trait Moments: Send + Sync {
    /// A snapshot that sees every transaction that the source has sent, and all before the
    /// subscription's position. `None` if there can be none yet; the engine asks again soon.
    async fn take(&self, request: MomentRequest<'_>) -> Result<Option<Moment>>;
}

pub struct MomentRequest<'a> {
    pub tables: &'a [&'a Table],
    /// Those of them that are to be copied. The log has had every change of the others.
    pub copied: &'a [&'a Table],
    /// How many reads are to run at once.
    pub connections: usize,
    /// How many moments in a row have been given up, since these tables had changes that were
    /// [`Visibility::Unknown`]. A source may then pay more for a sharper one.
    pub unclear_tries: u32,
}

pub struct Moment {
    pub reading: Reading,
    /// It sees no commit after this, which the source's marks soon reach.
    pub end: Scn,
    /// For a commit up to `end`.
    pub visibility: Box<dyn Fn(&Commit) -> Visibility + Send + Sync>,
}

pub enum Reading {
    /// Any connection can read it, for as long as this one stays open.
    Shared(Snapshot, Box<dyn Connection>),
    /// Each of these is in a transaction with a snapshot of its own.
    Own(Vec<Box<dyn Connection>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Seen,
    Unseen,
    /// Nothing tells, or only some of the connections see it.
    Unknown,
}
