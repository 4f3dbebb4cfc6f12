//! Sends each change of a source row on to a mirror or to a history.

use redoflow_crds::{Operation, WriteMode};

use super::Applier;
use super::changes::Change;
use crate::Result;
use crate::data::{Batch, Value};
use crate::redo::Verb;
use crate::stream::history::{self, Stamp};
use crate::transform::Reject;

/// The source rows of a change.
struct Images<'a> {
    before: Option<Vec<Value<'a>>>,
    after: Option<Vec<Value<'a>>>,
}

impl Applier {
    pub(super) fn route_change(&mut self, change: &Change, rows: &Batch) -> Result<()> {
        let (operation, word) = match change.verb {
            Verb::Insert => (Operation::Insert, "insert"),
            Verb::Update => (Operation::Update, "update"),
            Verb::Delete => (Operation::Delete, "delete"),
        };
        self.current.sequence += 1;
        if !self.takes(change.route) {
            return Ok(());
        }
        let route = &self.routes[change.route];
        let applies = route.operations.contains(&operation);
        let [before, after] = [change.before, change.after].map(|row| Some(Vec::from_iter(rows.row(row?).values())));
        if route.load.entry.mode != WriteMode::History {
            return self.mirror(change, before.as_deref(), after.as_deref(), applies);
        }
        if applies && let Err(reject) = self.record(change, Images { before, after }, word)? {
            self.journal.reject(change.route, &reject)?;
        }
        Ok(())
    }

    pub(super) fn stamp<'a>(&self, operation: &'a str, xid: &'a str) -> Stamp<'a> {
        let time = self.current.time.and_then(|time| self.server_offset.to_timestamp(time).ok());
        Stamp { operation, scn: self.current.scn, sequence: self.current.sequence, time, xid: Some(xid), unknown: "" }
    }

    fn record(&mut self, change: &Change, images: Images<'_>, operation: &str) -> Result<Result<(), Reject>> {
        let (route, mut mapped) = (&self.routes[change.route], Batch::new());
        let transform = &route.feed().rows.transform;
        let all = || images.after.iter().chain(&images.before);
        if !all().any(|image| transform.selects(image).unwrap_or(true)) {
            return Ok(Ok(()));
        } else if let Err(reject) = all().try_for_each(|image| transform.row(image, &mut mapped)) {
            return Ok(Err(reject));
        }
        let after = images.after.is_some().then(|| mapped.row(0));
        let before = images.before.is_some().then(|| mapped.row(mapped.len() - 1));
        let xid = self.current.xid.to_string();
        let stamp = self.stamp(operation, &xid);
        for row in history::change_rows(&route.load, [after, before], stamp, change.is_net, &transform.limits)?.rows() {
            self.journal.append(change.route, row)?;
        }
        Ok(Ok(()))
    }
}
