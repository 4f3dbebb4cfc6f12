//! Which transactions a snapshot sees. No LSN tells that, since a commit is in the log first.

use redoflow_core::{Result, error};

use crate::link::Link;

#[derive(Default)]
pub struct Visible {
    /// The first id that had not ended. `None` before the first look.
    next: Option<u32>,
    running: Vec<u32>,
}

impl Visible {
    pub async fn now(link: &Link) -> Result<Visible> {
        let rows = link
            .rows("SELECT txid_current_snapshot()::text", &[])
            .await?;
        Visible::parse(rows[0].get(0))
    }

    /// From `xmin:xmax:running,...`. The log has only the lower half of each id.
    pub fn parse(snapshot: &str) -> Result<Visible> {
        let ids = snapshot
            .split([':', ','])
            .filter(|id| !id.is_empty())
            .skip(1);
        let ids = ids.map(|id| id.parse::<u64>().map(|id| id as u32));
        match &ids.collect::<Result<Vec<u32>, _>>().unwrap_or_default()[..] {
            [next, running @ ..] => Ok(Visible {
                next: Some(*next),
                running: running.to_vec(),
            }),
            [] => Err(error!(
                SqlFailed,
                "the server's snapshot {snapshot} cannot be read"
            )),
        }
    }

    /// For a transaction that has committed. Ids wrap around, and are never 2^31 apart.
    pub fn sees(&self, xid: u32) -> bool {
        let is_earlier = |next: u32| (xid.wrapping_sub(next) as i32) < 0;
        self.next.is_some_and(is_earlier) && !self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_a_wraparound() {
        let visible = Visible::parse("4294967290:4294967301:4294967290,4294967299").unwrap();
        let seen =
            [4_294_967_289, 4_294_967_290, 4_294_967_291, 3, 4, 5, 6].map(|xid| visible.sees(xid));
        assert_eq!(seen, [true, false, true, false, true, false, false]);
    }
}
