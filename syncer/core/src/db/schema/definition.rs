//! A table's defaults, indexes, constraints and comments, in terms that every database shares.

use serde::Deserialize;

use super::{Phrase, RuleKind, Term};
use crate::db::{Syntax, TableName, Timing};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub comment: Option<String>,
    pub columns: Vec<ColumnDefinition>,
    pub rules: Vec<Rule>,
    /// What follows `PARTITION BY`, without the partitions.
    pub partitioning: Option<Code>,
    /// Each after the one that it is a part of.
    pub partitions: Vec<Partition>,
    /// What else it has, such as triggers.
    pub others: Vec<Object>,
}

/// SQL in its own database's language.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Code {
    pub sql: String,
    pub needs: Vec<Need>,
}

/// Something that code uses and that not every database of its kind has.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Need {
    /// Its kind and name, for a person.
    pub description: String,
    /// Yields a row of one text in a database that has it. `None` if no other can.
    pub probe: Option<String>,
    /// For a type: its name as a cast spells it.
    pub type_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ColumnDefinition {
    pub name: String,
    pub default: Option<Code>,
    /// The default of its domain.
    pub type_default: Option<Code>,
    pub formula: Option<Formula>,
    /// What follows MySQL's `ON UPDATE`.
    pub on_update: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Formula {
    pub code: Code,
    pub is_stored: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Partition {
    /// Without a schema if it is no table.
    pub name: TableName,
    pub parent: TableName,
    pub bounds: String,
    /// Where it has partitions itself.
    pub partitioning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Object {
    /// In lower case, as `materialized view`.
    pub kind: String,
    pub name: String,
}

/// An index or a constraint.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Rule {
    /// Empty if it has none, or only one that its server made up.
    pub name: String,
    /// The one partition that has it.
    pub partition: Option<TableName>,
    /// It is switched on, and every row has been checked.
    pub holds: bool,
    pub timing: Timing,
    pub comment: Option<String>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub enum Body {
    Index(IndexRule),
    Check(Check),
    Reference(Reference),
    /// From this parent.
    Inheritance(TableName),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct IndexRule {
    pub role: IndexRole,
    /// Empty unless it is an ordinary index of whole columns and all rows.
    pub keys: Vec<IndexKey>,
    /// All that its own database needs to make it, apart from its name and its table's.
    pub code: Option<Code>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum IndexRole {
    Primary,
    UniqueConstraint,
    Exclusion,
    UniqueIndex,
    Plain,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct IndexKey {
    pub column: String,
    pub is_descending: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Check {
    pub condition: Code,
    /// It belongs to this column's domain, and calls the column `VALUE`.
    pub of_domain: Option<String>,
    /// It does not bind the tables that inherit from its own.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Reference {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Reaction,
    pub on_update: Reaction,
    /// `MATCH FULL`.
    pub matches_fully: bool,
    /// The only columns that `on_delete` sets, if it does not set all.
    pub cleared_columns: Vec<String>,
}

/// What a foreign key does when its parent row changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Reaction {
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

impl Definition {
    /// For partitions that are no tables: whether some rows would fit none of them.
    pub fn is_bounded(&self) -> bool {
        let has_any = |sql: &str, words: &[&str]| {
            let terms = Term::parse(sql, Syntax::STANDARD).unwrap_or_default();
            terms.names().iter().any(|name| words.contains(name))
        };
        let has_limits = |partition: &Partition| {
            partition.bounds.starts_with("VALUES")
                && !has_any(&partition.bounds, &["MAXVALUE", "DEFAULT"])
        };
        let grows_by_itself = |key: &Code| has_any(&key.sql, &["INTERVAL", "AUTOMATIC"]);
        self.partitions.last().is_some_and(has_limits)
            && !self.partitioning.as_ref().is_some_and(grows_by_itself)
    }
}

impl Code {
    pub fn new(sql: impl Into<String>) -> Code {
        Code {
            sql: sql.into(),
            needs: Vec::new(),
        }
    }
}

impl Need {
    pub fn never_met(description: &str) -> Need {
        Need {
            description: description.to_owned(),
            probe: None,
            type_name: None,
        }
    }
}

impl Object {
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Object {
        Object {
            kind: kind.into(),
            name: name.into(),
        }
    }
}

impl Rule {
    /// One that holds, for the whole table and at once.
    pub fn new(name: impl Into<String>, body: Body) -> Rule {
        Rule {
            name: name.into(),
            partition: None,
            holds: true,
            timing: Timing::Immediate,
            comment: None,
            body,
        }
    }

    /// `None` for inheritance, which has no name.
    pub fn kind(&self) -> Option<RuleKind> {
        Some(match &self.body {
            Body::Index(index) if index.role <= IndexRole::Exclusion => RuleKind::UniqueConstraint,
            Body::Index(_) => RuleKind::Index,
            Body::Check(_) => RuleKind::Check,
            Body::Reference(_) => RuleKind::Reference,
            Body::Inheritance(_) => return None,
        })
    }
}

impl Body {
    pub fn check(condition: impl Into<String>) -> Body {
        Body::Check(Check {
            condition: Code::new(condition),
            ..Check::default()
        })
    }
}

impl IndexRule {
    pub fn on(role: IndexRole, columns: Vec<String>) -> IndexRule {
        let key = |column| IndexKey {
            column,
            is_descending: false,
        };
        IndexRule {
            role,
            keys: columns.into_iter().map(key).collect(),
            code: None,
        }
    }

    pub fn is_unique(&self) -> bool {
        self.role != IndexRole::Plain
    }

    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| key.column.as_str())
    }
}

impl Reference {
    /// One that refuses to leave a row without its parent.
    pub fn new(columns: Vec<String>, parent: TableName, parent_columns: Vec<String>) -> Reference {
        Reference {
            columns,
            parent,
            parent_columns,
            on_delete: Reaction::NoAction,
            on_update: Reaction::NoAction,
            matches_fully: false,
            cleared_columns: Vec::new(),
        }
    }
}

impl Reaction {
    pub const ALL: [Reaction; 5] = [
        Reaction::NoAction,
        Reaction::Restrict,
        Reaction::Cascade,
        Reaction::SetNull,
        Reaction::SetDefault,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Reaction::NoAction => "NO ACTION",
            Reaction::Restrict => "RESTRICT",
            Reaction::Cascade => "CASCADE",
            Reaction::SetNull => "SET NULL",
            Reaction::SetDefault => "SET DEFAULT",
        }
    }

    pub fn from_words(words: &str) -> Reaction {
        let mut all = Reaction::ALL.into_iter();
        all.find(|reaction| reaction.words().eq_ignore_ascii_case(words))
            .unwrap_or(Reaction::NoAction)
    }

    /// The one that a foreign key's clause names after `event`, such as `ON DELETE`.
    pub fn after(clause: &[Term<'_>], event: &str) -> Reaction {
        let rest = clause.after(event).unwrap_or_default();
        let mut all = Reaction::ALL.into_iter();
        all.find(|reaction| rest.strip(reaction.words()).is_some())
            .unwrap_or(Reaction::NoAction)
    }

    pub fn changes_rows(self) -> bool {
        !matches!(self, Reaction::NoAction | Reaction::Restrict)
    }
}
