//! What one mirror's target may hold, from the last run in which it caught up to the source's last
//! commit.

use std::collections::{BTreeMap, BTreeSet};

use crate::case::{OWN_DEFAULT, Row};
use crate::stream::schema::{Deleted, Mirror};
use crate::stream::source::Change;

/// The right rows for each `id`. `None` is no row, and so is an `id` that is not listed.
pub type Choices = BTreeMap<String, Vec<Option<Row>>>;

#[derive(Clone, Debug)]
pub struct Ledger {
    pub mirror: Mirror,
    /// The source's rows, by `id`.
    live: BTreeMap<String, Row>,
    /// The rows that stay though the source lacks them.
    leftovers: Choices,
    /// The right rows at each commit, or `None` at one that the target cannot take.
    pub versions: Vec<Option<Choices>>,
    /// Every row that each `id` has had, also within a transaction.
    pub passing: Choices,
    /// The ids that a change has named.
    pub touched: BTreeSet<String>,
    /// The tags of the rows whose `own` holds their tag, and of those among them that have left
    /// since.
    stamped: BTreeSet<String>,
    departed: BTreeSet<String>,
    /// Columns that DDL has added or changed. Only a row that is up to date has a certain value in
    /// them.
    pub altered: BTreeSet<&'static str>,
    /// Columns that the source no longer has.
    pub retired: BTreeSet<&'static str>,
    /// Something has happened for which the manual lets the stream copy the table again.
    pub may_copy_again: bool,
    /// The source can no longer show the table as it was at each commit.
    pub lacks_undo: bool,
    /// A transaction can be followed only if the source still shows the table around it.
    pub needs_undo: bool,
    /// A table of the source was truncated or rewritten.
    pub has_new_files: bool,
    /// How often DDL has touched its columns, and whether it has dropped one.
    pub column_changes: usize,
    pub has_dropped_column: bool,
    /// The last run left the table behind.
    is_behind: bool,
    has_caught_up: bool,
}

impl Ledger {
    pub fn new(mirror: &Mirror) -> Ledger {
        Ledger {
            mirror: mirror.clone(),
            live: BTreeMap::new(),
            leftovers: Choices::new(),
            versions: Vec::new(),
            passing: Choices::new(),
            touched: BTreeSet::new(),
            stamped: BTreeSet::new(),
            departed: BTreeSet::new(),
            altered: BTreeSet::new(),
            retired: BTreeSet::new(),
            may_copy_again: false,
            lacks_undo: false,
            needs_undo: false,
            has_new_files: false,
            column_changes: 0,
            has_dropped_column: false,
            is_behind: false,
            has_caught_up: false,
        }
    }

    /// Notes a row that the target has before the first run, with its tag in `own`.
    pub fn preload(&mut self, row: &Row) {
        let id = row["id"].clone();
        let row = self.as_stored(row, "N");
        self.stamped.insert(row["tag"].clone());
        add(&mut self.passing, &id, Some(row.clone()));
        if !self.live.contains_key(&id) {
            add(&mut self.leftovers, &id, Some(row));
        }
    }

    /// Whether the target gets nothing but changes, and so stands at one commit whenever it stops.
    pub fn only_follows(&self) -> bool {
        self.has_caught_up && !self.may_copy_again
    }

    /// Whether the last run left the table with all of the source's commits until then.
    pub fn was_current(&self) -> bool {
        self.has_caught_up && !self.is_behind
    }

    pub fn is_live(&self, id: &str) -> bool {
        self.live.contains_key(id)
    }

    pub fn choices(&self) -> Choices {
        let mut choices = self.leftovers.clone();
        choices.extend(
            self.live
                .iter()
                .map(|(id, row)| (id.clone(), vec![Some(self.as_stored(row, "N"))])),
        );
        choices
    }

    /// Whether a row that is up to date may have this value in the target's own column.
    pub fn allows_own(&self, row: &Row) -> bool {
        let tag = &row["tag"];
        let own = row.get("own").map_or("", String::as_str);
        let has_stayed = self.stamped.contains(tag) && !self.departed.contains(tag);
        let keeps_rows = self.mirror.deleted != Deleted::Removed;
        if keeps_rows && !(has_stayed && self.is_live(&row["id"])) {
            // A new row is written over the one that stayed at its key.
            own == OWN_DEFAULT || self.stamped.contains(own)
        } else if self.may_copy_again && self.touched.contains(&row["id"]) {
            // A copy pairs rows by their keys.
            own == OWN_DEFAULT || self.stamped.contains(own)
        } else if has_stayed {
            own == tag
        } else {
            // A delete and an insert of one key may arrive as an update.
            own == OWN_DEFAULT || self.departed.contains(own)
        }
    }

    /// `wanted` is all that the table must hold after `changes`, which may be those of any table.
    pub fn commit(&mut self, changes: &[Change], wanted: Vec<Row>, may_stand: bool) {
        let changes: Vec<_> = changes
            .iter()
            .filter(|change| self.mirror.tables.contains(&change.table))
            .collect();
        for change in &changes {
            self.note(change);
        }
        let live: BTreeMap<_, _> = wanted
            .into_iter()
            .map(|row| (row["id"].clone(), row))
            .collect();
        if self.mirror.deleted != Deleted::Removed && (self.has_caught_up || self.is_behind) {
            self.keep_deleted_rows(&changes);
        }
        self.leftovers.retain(|id, _| !live.contains_key(id));
        let tags: BTreeSet<_> = live.values().map(|row| &row["tag"]).collect();
        let gone = self
            .live
            .values()
            .map(|row| &row["tag"])
            .filter(|tag| !tags.contains(tag));
        self.departed
            .extend(gone.filter(|tag| self.stamped.contains(*tag)).cloned());
        self.live = live;

        let choices = self.choices();
        for (id, rows) in &choices {
            for row in rows {
                add(&mut self.passing, id, row.clone());
            }
        }
        self.versions.push(may_stand.then_some(choices));
    }

    fn note(&mut self, change: &Change) {
        for row in change.images() {
            self.touched.insert(row["id"].clone());
            add(&mut self.passing, &row["id"], None);
            if self.mirror.selects(row) {
                for mark in ["N", "Y"] {
                    let stored = self.as_stored(row, mark);
                    add(&mut self.passing, &row["id"], Some(stored));
                }
            }
        }
        let has_left = change
            .after
            .as_ref()
            .is_none_or(|row| !self.mirror.selects(row));
        if has_left && self.stamped.contains(change.tag()) {
            self.departed.insert(change.tag().into());
        }
    }

    /// A deleted row stays with its last values. The manual leaves open what stays of a key that a
    /// row has changed, and of rows that held a key only within one transaction.
    fn keep_deleted_rows(&mut self, changes: &[&Change]) {
        let mut leavers: BTreeMap<&str, Vec<(&Row, bool)>> = BTreeMap::new();
        for change in changes {
            let Some(before) = change
                .before
                .as_ref()
                .filter(|row| self.mirror.selects(row))
            else {
                continue;
            };
            if change.changes_key()
                || change
                    .after
                    .as_ref()
                    .is_none_or(|row| !self.mirror.selects(row))
            {
                leavers
                    .entry(&before["id"])
                    .or_default()
                    .push((before, change.changes_key()));
            }
        }
        let earlier = self.choices();
        for (id, leavers) in leavers {
            let mut rows: Vec<_> = leavers
                .iter()
                .map(|(row, _)| Some(self.as_stored(row, "Y")))
                .collect();
            let held_it = |row: &Row| {
                self.live
                    .get(id)
                    .is_some_and(|holder| holder["tag"] == row["tag"])
            };
            if !matches!(leavers[..], [(row, false)] if held_it(row)) {
                let earlier = earlier.get(id).cloned().unwrap_or(vec![None]);
                rows.extend(
                    earlier
                        .iter()
                        .map(|row| row.as_ref().map(|row| self.as_stored(row, "Y"))),
                );
            }
            if leavers.iter().any(|(_, changes_key)| *changes_key) {
                rows.extend(
                    self.passing[id]
                        .iter()
                        .map(|row| row.as_ref().map(|row| self.as_stored(row, "Y"))),
                );
            }
            self.leftovers.insert(id.into(), rows);
        }
    }

    fn as_stored(&self, row: &Row, mark: &str) -> Row {
        let mut row = row.clone();
        if self.mirror.deleted == Deleted::Marked {
            row.insert("removed".into(), mark.into());
        }
        row
    }

    /// Gives the ledger for the run in which the table catches up, and starts a new one.
    pub fn catch_up(&mut self) -> Ledger {
        if self.may_copy_again {
            self.allow_older_leftovers();
        }
        let closed = self.clone();
        self.passing = self.choices();
        self.versions = vec![Some(self.choices())];
        self.touched.clear();
        self.stamped = self
            .choices()
            .into_values()
            .flatten()
            .flatten()
            .map(|row| row["tag"].clone())
            .collect();
        self.departed = self.stamped.clone();
        for row in self.live.values() {
            self.departed.remove(&row["tag"]);
        }
        self.may_copy_again = false;
        self.lacks_undo = false;
        self.needs_undo = false;
        self.has_new_files = false;
        self.column_changes = 0;
        self.has_dropped_column = false;
        self.is_behind = false;
        self.has_caught_up = true;
        closed
    }

    /// A table that is set aside, or stops within its first snapshot, may be copied again.
    pub fn fall_behind(&mut self, is_set_aside: bool) {
        self.may_copy_again |= is_set_aside || !self.has_caught_up;
        self.is_behind = true;
    }

    /// A copy stands in for changes, so a row that was deleted in between stays as the target last
    /// had it.
    fn allow_older_leftovers(&mut self) {
        for id in &self.touched {
            let older = self.passing[id]
                .iter()
                .map(|row| row.as_ref().map(|row| self.as_stored(row, "Y")));
            let older: Vec<_> = older.collect();
            if let Some(rows) = self.leftovers.get_mut(id) {
                rows.extend(older);
            }
        }
    }
}

fn add(choices: &mut Choices, id: &str, row: Option<Row>) {
    let rows = choices.entry(id.into()).or_default();
    if !rows.contains(&row) {
        rows.push(row);
    }
}
