//! The namespace that tables, views, synonyms and sequences share.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::{Container, Database, TableId};
use crate::error::Result;
use crate::sql::ast::{Name, Program, Query, SequenceOptions, Stored};
use crate::value::Moment;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub container: Container,
    pub owner: String,
    pub name: String,
}

impl Key {
    pub fn new(container: Container, default_schema: &str, name: &Name) -> Self {
        Self {
            container,
            owner: name.schema.as_deref().unwrap_or(default_schema).into(),
            name: name.name.clone(),
        }
    }
}

pub struct Object {
    pub id: u32,
    pub created: Moment,
    pub last_ddl: Moment,
    pub kind: Kind,
}

pub enum Kind {
    Table(TableId),
    View {
        columns: Vec<String>,
        query: Stored<Query>,
    },
    Synonym(Key),
    Sequence(Arc<Sequence>),
    Procedure(Arc<Program>),
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Table(_) => "TABLE",
            Self::View { .. } => "VIEW",
            Self::Synonym(_) => "SYNONYM",
            Self::Sequence(_) => "SEQUENCE",
            Self::Procedure(_) => "PROCEDURE",
        }
    }
}

#[derive(Debug)]
pub struct Sequence {
    next: AtomicI64,
    /// Where it began, or was restarted.
    origin: AtomicI64,
    pub options: SequenceOptions,
}

impl Sequence {
    pub fn new(options: SequenceOptions) -> Arc<Self> {
        Arc::new(Self {
            next: options.start.into(),
            origin: options.start.into(),
            options,
        })
    }

    pub fn restart(&self, start: i64) {
        self.next.store(start, Relaxed);
        self.origin.store(start, Relaxed);
    }

    /// `LAST_NUMBER`: the value after those that have been put into the cache.
    pub fn last_number(&self) -> i64 {
        let origin = self.origin.load(Relaxed);
        let drawn = (self.next.load(Relaxed) - origin) / self.options.step;
        let cache = self.options.cache.max(1);
        origin + (drawn + cache - 1) / cache * cache * self.options.step
    }

    pub fn next(&self) -> Result<i64> {
        let value = self.next.fetch_add(self.options.step, Relaxed);
        if self.options.max.is_some_and(|max| value > max) {
            bail!(
                8004,
                "sequence NEXTVAL exceeds MAXVALUE and cannot be instantiated"
            );
        }
        Ok(value)
    }
}

impl Database {
    /// Those that were created by name, and those of identity columns, each with its object's id.
    pub fn sequences(&self) -> impl Iterator<Item = (Key, u32, &Arc<Sequence>)> {
        self.objects
            .iter()
            .filter_map(|(key, object)| match &object.kind {
                Kind::Sequence(sequence) => Some((key.clone(), object.id, sequence)),
                Kind::Table(id) => {
                    let (name, sequence) = self.tables[*id].identity_sequence()?;
                    Some((
                        Key {
                            name,
                            ..key.clone()
                        },
                        object.id,
                        sequence,
                    ))
                }
                _ => None,
            })
    }

    /// What a name stands for after synonyms. The object may not exist.
    pub fn resolve(&self, container: Container, schema: &str, name: &Name) -> Result<Key> {
        let mut key = Key::new(container, schema, name);
        let public = Key::new(container, "PUBLIC", name);
        if !self.objects.contains_key(&key) && self.objects.contains_key(&public) {
            key = public;
        }
        for _ in 0..32 {
            match self.objects.get(&key) {
                Some(Object {
                    kind: Kind::Synonym(target),
                    ..
                }) => key = target.clone(),
                _ => return Ok(key),
            }
        }
        bail!(1775, "looping chain of synonyms")
    }

    pub fn table_id(&self, key: &Key) -> Result<TableId> {
        match self.objects.get(key) {
            Some(Object {
                kind: Kind::Table(id),
                ..
            }) => Ok(*id),
            _ => bail!(942, "table or view does not exist"),
        }
    }

    pub fn check_unused(&self, key: &Key) -> Result<()> {
        if self.objects.contains_key(key) {
            bail!(955, "name is already used by an existing object");
        }
        Ok(())
    }

    pub fn register(&mut self, key: Key, id: u32, kind: Kind) {
        let now = Moment::now().date();
        self.objects.insert(
            key,
            Object {
                id,
                created: now,
                last_ddl: now,
                kind,
            },
        );
    }
}
