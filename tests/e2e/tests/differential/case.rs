//! What a case is made of: the two schemas, the spec, and the steps of its history.
//!
//! Every table has the same few columns, so that any option of the spec fits any table:
//!
//! | Column | Role |
//! |---|---|
//! | `id` | the key, where the table has one |
//! | `rev` | the watermark |
//! | `region` | what `targetScope` looks at |
//! | `grp` | what `where`, `filter` and a target's guard look at |
//! | `gone` | the flag of a soft delete |
//! | `amount` | what DDL drops, adds and rewrites |
//! | `code`, `note`, `secret` | text that may be unique, may not fit, and may be excluded |
//! | `ref_*`, `v_*` | references, and values of drawn types |
//! | `own`, `removed` | in the target only: its own column, and that of `markDeleted` |

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::spec::Spec;
use crate::types::{Family, Type};

/// `where` and `filter` leave out the rows with this `grp`.
pub const FILTERED_GROUP: &str = "2";
/// A [`Guard`] keeps out the rows with this `grp`.
pub const GUARDED_GROUP: &str = "3";
/// The `region` of the rows that the target has of its own.
pub const OWN_REGION: usize = 9;
pub const OWN_DEFAULT: &str = "mine";
/// A table of the target that no spec names. Its column `ref_a` may refer to the first table that
/// is copied.
pub const BYSTANDER: &str = "bystander";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum System {
    Postgres,
    MariaDb,
    Oracle,
    Sqlite,
    Doris,
}

impl System {
    pub const ALL: [System; 5] = [
        System::Postgres,
        System::MariaDb,
        System::Oracle,
        System::Sqlite,
        System::Doris,
    ];
    pub const SOURCES: [System; 4] = [
        System::Postgres,
        System::MariaDb,
        System::Oracle,
        System::Sqlite,
    ];
}

/// Canonical values by lower-case column name. A NULL is left out.
pub type Row = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

impl Column {
    pub fn new(name: &str, ty: Type) -> Column {
        Column {
            name: name.into(),
            ty,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    #[default]
    Plain,
    Partitioned,
    Inherits(String),
    /// A trigger moves each new row into a child table.
    Routed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDelete {
    Refuse,
    Cascade,
    SetNull,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub column: String,
    pub parent: String,
    pub required: bool,
    pub deferred: bool,
    pub on_delete: OnDelete,
}

/// How a target keeps out the rows of [`GUARDED_GROUP`]. A trigger and a rule do so without an
/// error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    None,
    Check,
    Trigger,
    Rule,
}

/// How a target declares that `code` is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unique {
    Nullable,
    Required,
    Deferred,
    /// SQLite's conflict clauses, which drop the new row or the old one without an error.
    Ignoring,
    Replacing,
}

/// A table of the source, with its committed rows.
#[derive(Clone, Debug)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns of its primary key. Only `id` differs from row to row.
    pub key: &'static [&'static str],
    pub layout: Layout,
    /// The history keeps to them, but only the target declares them, so that a row can also be an
    /// orphan.
    pub references: Vec<Reference>,
    /// `rev` takes its default from a sequence of which each session caches a stock.
    pub caches_ids: bool,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }
}

/// A table that the target has before the first run.
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns of its primary key. Only `id` differs from row to row.
    pub key: &'static [&'static str],
    pub layout: Layout,
    pub references: Vec<Reference>,
    /// Its key is a NOT NULL unique one, and it has no primary key.
    pub key_is_unique_only: bool,
    pub unique_code: Option<Unique>,
    pub guard: Guard,
}

impl Target {
    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn has(&self, column: &str, ty: Type) -> bool {
        self.columns
            .iter()
            .any(|it| it.name == column && it.ty == ty)
    }
}

/// All that the model knows at one moment, apart from the target's rows, which it is given as the
/// client read them.
#[derive(Clone, Debug)]
pub struct World {
    pub source: System,
    pub target: System,
    pub tables: Vec<Table>,
    pub targets: Vec<Target>,
    pub spec: Spec,
    /// A transaction of the source has written a row and is still open.
    pub commit_pending: bool,
}

impl World {
    pub fn prepared(&self, name: &str) -> Option<&Target> {
        self.targets.iter().find(|target| target.name == name)
    }
}

/// What a step does with the product. Another kind of resource or command joins here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Run,
    FullRun,
    Check,
    Verify,
    Repair,
    /// Drops the resource's own old claims, as the manual asks where its state is lost and its spec
    /// has changed.
    Disown,
    /// A run of another resource, which would remove rows from a table of this one.
    RivalRun,
}

#[derive(Clone, Debug)]
pub enum Step {
    Source(String),
    Target(String),
    /// A statement that is left out unless the runs so far have given `table` the column `amount`.
    TargetIfCopied {
        table: String,
        sql: String,
    },
    /// A statement on the source, in a transaction that stays open until [`Step::Commit`].
    Begin(String),
    Commit,
    SaveState,
    RestoreState,
    Product(Action, Box<World>),
}

#[derive(Clone, Debug)]
pub struct Case {
    pub seed: u64,
    pub features: Vec<String>,
    pub source: System,
    pub target: System,
    /// The servers and the product are in zones other than UTC.
    pub zoned: bool,
    /// The spec has `undo`; see [`crate::undo`].
    pub undoes: bool,
    /// The family of each column, by its lower-case name.
    pub families: BTreeMap<String, Family>,
    pub steps: Vec<Step>,
}

impl Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let zones = if self.zoned {
            ", with servers at +08:00"
        } else {
            ""
        };
        writeln!(
            out,
            "seed {}: {:?} to {:?}{zones}",
            self.seed, self.source, self.target
        )?;
        if self.undoes {
            writeln!(
                out,
                "with `undo: {{}}`: each write is undone and repeated, and at the end all are"
            )?;
        }
        let mut shown_spec = String::new();
        for (index, step) in self.steps.iter().enumerate() {
            write!(out, "{index:>3} ")?;
            match step {
                Step::Source(sql) => writeln!(out, "source: {sql}")?,
                Step::Target(sql) | Step::TargetIfCopied { sql, .. } => {
                    writeln!(out, "target: {sql}")?
                }
                Step::Begin(sql) => {
                    writeln!(out, "source, in a transaction that stays open: {sql}")?
                }
                Step::Commit => writeln!(out, "source: that transaction commits")?,
                Step::SaveState => writeln!(out, "the state is backed up")?,
                Step::RestoreState => writeln!(out, "the state is restored")?,
                Step::Product(action, world) => {
                    writeln!(out, "redoflow: {action:?} of {}", world.spec.name)?;
                    let spec = world.spec.yaml(&world.tables);
                    if spec != shown_spec {
                        writeln!(out, "      {}", spec.replace('\n', "\n      "))?;
                    }
                    shown_spec = spec;
                }
            }
        }
        Ok(())
    }
}
