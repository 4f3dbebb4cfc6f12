//! What a database says about its tables.

use super::Family;
use super::ForeignKey;
use crate::data::Column;
use crate::names;
use std::collections::BTreeMap;

/// A name as the catalog spells it. `schema` is empty where the database has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        TableName {
            schema: schema.into(),
            name: name.into(),
        }
    }

    /// Whether a person may mean it by `typed`, which is `TABLE` or `SCHEMA.TABLE`.
    pub fn is_named(&self, typed: &str) -> bool {
        let (schema, name) = names::split_schema(typed);
        let fits = |typed: &str, own: &str| matches!(names::find(typed, [own]), Ok(Some(_)));
        fits(name, &self.name) && schema.is_none_or(|schema| fits(schema, &self.schema))
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.schema.is_empty() {
            out.write_str(&self.name)
        } else {
            write!(out, "{}.{}", self.schema, self.name)
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TableKind {
    /// The only kind that a pattern matches.
    #[default]
    Table,
    /// Reached only by its own name: a view, a synonym, or a partition whose parent is listed too.
    View,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// For a synonym, the table behind it.
    pub name: TableName,
    pub kind: TableKind,
    /// The server's own id, which differs once the table is dropped and made again. Empty if it has
    /// none.
    pub id: String,
    pub columns: Vec<Column>,
    /// Only indexes on plain columns that cover every row, with the primary key first.
    pub indexes: Vec<Index>,
    /// It also has a unique index that `indexes` cannot describe: a partial one, or one on an
    /// expression.
    pub has_other_unique_index: bool,
    /// Rows may share the values of a unique index until the end of a statement or transaction.
    pub has_deferrable_key: bool,
    /// The invisible column that MySQL has added as its key.
    pub generated_key: Option<String>,
    /// The key that a first load has yet to add. See [`super::Definitions::postpone_key`].
    pub postponed_key: Vec<String>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The foreign keys that refer to it, its own included.
    pub referrers: Vec<ForeignKey>,
    /// Tables that this login cannot see may refer to it. Their keys are missing from `referrers`.
    pub may_hide_referrers: bool,
    /// The columns whose type the server will not change, each with a view, policy or foreign key
    /// that reads it.
    pub pinned_columns: BTreeMap<String, String>,
    /// The columns that nothing rests on, in a database that cannot give a column every wider type.
    pub replaceable_columns: Vec<String>,
    /// What is left of an interrupted change of its columns. They are described as they will be
    /// afterwards.
    pub unfinished_ddl: Vec<String>,
    /// The constraints that are checked at the commit. See [`super::Writes::check_at_once`].
    pub deferred_constraints: Vec<String>,
    /// A trigger judges its rows at the commit, as for a ledger that must balance. So all changes
    /// commit together.
    pub has_deferred_trigger: bool,
    /// A trigger or rule acts on deletes, so deleting a row in order to insert it again may not
    /// leave things as they were.
    pub watches_deletes: bool,
    pub family: Family,
    /// For a view, once planning has looked: the tables that it reads. Empty if this login cannot
    /// see them.
    pub behind: Option<Vec<Table>>,
    /// From the server's statistics, without a scan.
    pub estimated_rows: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

impl Index {
    /// Of a table that is yet to have it.
    pub fn primary(columns: Vec<String>) -> Index {
        Index {
            name: String::new(),
            columns,
            unique: true,
            primary: true,
        }
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Picks its own foreign keys, and those that refer to it, out of `keys`.
    pub fn set_foreign_keys(&mut self, keys: &[ForeignKey]) {
        self.foreign_keys = keys
            .iter()
            .filter(|key| key.child == self.name)
            .cloned()
            .collect();
        self.referrers = keys
            .iter()
            .filter(|key| key.parent == self.name)
            .cloned()
            .collect();
    }

    /// Its foreign keys to `parent`. Names would not do, since a key may be declared on a partition
    /// of either table.
    pub fn keys_to<'a>(&'a self, parent: &'a Table) -> impl Iterator<Item = &'a ForeignKey> {
        self.foreign_keys
            .iter()
            .filter(|key| parent.referrers.contains(key))
    }

    pub fn refers_to(&self, parent: &Table) -> bool {
        self.keys_to(parent).next().is_some()
    }

    /// The table and, for a view, the tables behind it.
    pub fn with_those_behind(&self) -> impl Iterator<Item = &Table> {
        [self].into_iter().chain(self.behind.iter().flatten())
    }

    /// Stands for all that decides how its rows are written: its columns, unique keys and foreign
    /// keys. It is never saved.
    pub fn outline(&self) -> String {
        let columns: Vec<_> = self
            .columns
            .iter()
            .map(|it| (&it.name, &it.declared, it.nullable, it.generated))
            .collect();
        let keys: Vec<_> = self
            .indexes
            .iter()
            .filter(|index| index.unique)
            .map(|index| &index.columns)
            .collect();
        let constraints = (
            keys,
            self.has_other_unique_index,
            &self.foreign_keys,
            &self.referrers,
            self.watches_deletes,
        );
        crate::names::digest([format!("{:?}", (&self.id, columns, constraints))])
    }

    pub fn has_children(&self) -> bool {
        !self.referrers.is_empty()
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.primary)
    }

    /// The indexes that identify a row: unique, and on columns that are never NULL.
    pub fn keys(&self) -> impl Iterator<Item = &Index> {
        let never_null = |name: &String| self.column(name).is_some_and(|column| !column.nullable);
        self.indexes.iter().filter(move |index| {
            index.primary || index.unique && index.columns.iter().all(never_null)
        })
    }

    /// The primary key, else the one other key.
    pub fn key(&self) -> Option<&Index> {
        self.primary_key()
            .or_else(|| self.keys().next().filter(|_| self.keys().count() == 1))
    }
}
