//! Foreign keys, and the ways in which a database lets their checks wait.

use super::TableName;

/// Two tables that are tied by a key both describe it with equal values.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub name: String,
    /// The table that declares the key. It may be one partition of the table that was described.
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: OnDelete,
    /// `ON UPDATE` changes the rows that refer to a changed value.
    pub follows_updates: bool,
    /// It does so by `SET NULL` or `SET DEFAULT`.
    pub detaches_on_update: bool,
    pub timing: Timing,
    /// Row-level security may hide rows of `child` from this user, though not from a cascade.
    pub hides_rows: bool,
    /// A trigger, rule or check may notice a row that is written without its reference and gets it
    /// later.
    pub is_watched: bool,
}

impl ForeignKey {
    /// Whether the server would delete a row that another refers to, at least until the commit.
    pub fn lets_deletes_pass(&self) -> bool {
        self.on_delete != OnDelete::Refuse || self.timing == Timing::Deferred
    }
}

/// What the server does to the rows that refer to a deleted row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    Refuse,
    Cascade,
    /// `SET NULL` or `SET DEFAULT`.
    Detach,
}

impl OnDelete {
    /// From the words of the SQL standard, such as `SET NULL`.
    pub fn from_rule(rule: &str) -> OnDelete {
        match rule {
            "CASCADE" => OnDelete::Cascade,
            "SET NULL" | "SET DEFAULT" => OnDelete::Detach,
            _ => OnDelete::Refuse,
        }
    }
}

/// When the server checks a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Timing {
    /// With each statement, whatever this user does.
    Immediate,
    /// With each statement, unless this user alters the key within a transaction, which locks its
    /// table.
    Alterable,
    /// With each statement, unless the session asks otherwise.
    Deferrable,
    /// At the commit, unless the session asks otherwise.
    Deferred,
}

/// The statements that let some keys go unchecked for a part of a transaction.
#[derive(Clone, Debug, Default)]
pub struct Postponement {
    pub begin: Vec<String>,
    /// Not every server checks the rows that were written meanwhile, so the caller must.
    pub end: Vec<String>,
    /// In place of `end`, after a rollback to a savepoint from before `begin`.
    pub after_rollback: Vec<String>,
    /// Other keys than those that were asked for go unchecked too.
    pub covers_all_keys: bool,
}

impl Postponement {
    /// For a server with one switch for all keys, which a rollback leaves as it is.
    pub fn by_switch(begin: &str, end: &str) -> Postponement {
        Postponement {
            begin: vec![begin.into()],
            end: vec![end.into()],
            after_rollback: vec![end.into()],
            covers_all_keys: true,
        }
    }
}
