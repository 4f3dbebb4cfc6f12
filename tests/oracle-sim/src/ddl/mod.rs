//! DDL: who may run it, what it does to the catalog, and the redo that records it.

mod columns;
mod constraints;
mod partitions;
mod tables;
mod triggers;
mod users;

use crate::db::{Database, Key, Kind, Sequence, TableId};
use crate::error::Result;
use crate::plan::{Planner, Variables};
use crate::redo::{DdlEvent, Event};
use crate::session::Context;
use crate::sql::ast::{Ddl, Logging, Name};

struct Definer<'a> {
    db: &'a mut Database,
    session: &'a Context,
    text: String,
    /// What the redo row names.
    object: Option<(Key, u32)>,
    kind: &'static str,
}

/// The caller has committed, and commits again afterwards.
pub fn run(ddl: &Ddl, text: &str, db: &mut Database, session: &Context) -> Result<()> {
    let mut definer = Definer {
        db,
        session,
        text: text.into(),
        object: None,
        kind: "TABLE",
    };
    definer.db.catalog_version += 1;
    definer.run(ddl)?;
    definer.log();
    Ok(())
}

impl Definer<'_> {
    fn run(&mut self, ddl: &Ddl) -> Result<()> {
        match ddl {
            Ddl::CreateTable {
                name,
                elements,
                query,
                logging,
                index_organized,
                partitioning,
            } => self.create_table(
                name,
                elements,
                query.as_ref(),
                *logging,
                *index_organized,
                partitioning.as_ref(),
            ),
            Ddl::AlterTable(name, alterations) => {
                let id = self.table(name, "ALTER")?;
                self.redefine(id, |definer| {
                    alterations
                        .iter()
                        .try_for_each(|change| definer.alter(id, change))
                })
            }
            Ddl::DropTable {
                name,
                cascade,
                purge,
            } => self.drop_table(name, *cascade, *purge),
            Ddl::Truncate(name) => self.truncate(name),
            Ddl::CreateIndex {
                name,
                table,
                unique,
                keys,
            } => {
                let id = self.table(table, "INDEX")?;
                self.redefine(id, |definer| {
                    definer.create_index(id, &name.name, *unique, keys)
                })?;
                self.name_index(name);
                Ok(())
            }
            Ddl::DropIndex(name) => self.drop_index(name),
            Ddl::CreateView {
                name,
                replace,
                columns,
                query,
            } => {
                let key = self.key(name);
                self.planner().view_columns(&key, &query.tree, columns)?;
                self.create(
                    key,
                    *replace,
                    Kind::View {
                        columns: columns.clone(),
                        query: query.clone(),
                    },
                )
            }
            Ddl::CreateSynonym {
                name,
                replace,
                target,
            } => self.create(self.key(name), *replace, Kind::Synonym(self.key(target))),
            Ddl::CreateSequence { name, options } => self.create(
                self.key(name),
                false,
                Kind::Sequence(Sequence::new(*options)),
            ),
            Ddl::CreateProcedure {
                name,
                replace,
                program,
            } => self.create(
                self.key(name),
                *replace,
                Kind::Procedure(program.clone().into()),
            ),
            Ddl::CreateTrigger {
                name,
                replace,
                table,
                trigger,
            } => self.create_trigger(name, *replace, table, trigger),
            Ddl::EnableTrigger(name, enable) => self.enable_trigger(name, *enable),
            Ddl::DropTrigger(name) => self.drop_trigger(name),
            Ddl::Drop(kind, name) => {
                let key = self.key(name);
                if self
                    .db
                    .objects
                    .get(&key)
                    .is_none_or(|object| object.kind.name() != *kind)
                {
                    bail!(942, "table or view does not exist");
                }
                self.db.require_on(&self.session.user, "DROP", &key)?;
                self.object = self.db.objects.remove(&key).map(|object| (key, object.id));
                self.kind = kind;
                Ok(())
            }
            Ddl::User {
                name,
                create,
                password,
                locked,
                quota,
            } => self.user(name, *create, password.as_deref(), *locked, *quota),
            Ddl::DropUser { name, cascade } => self.drop_user(name, *cascade),
            Ddl::Grant {
                grant,
                privileges,
                on,
                users,
            } => self.grant(*grant, privileges, on.as_ref(), users),
            Ddl::DatabaseLogging { add, levels } => {
                self.db.require(&self.session.user, "ALTER DATABASE")?;
                self.db.set_logging(self.session.container, *add, levels);
                Ok(())
            }
            Ddl::ForceLogging(force) => self
                .db
                .require(&self.session.user, "ALTER DATABASE")
                .map(|()| self.db.force_logging = *force),
            Ddl::Comment {
                table,
                column,
                text,
            } => self.comment(table, column.as_deref(), text),
            Ddl::RestartSequence(name, start) => self.restart_sequence(name, *start),
            Ddl::Analyze(name) => {
                let id = self.table(name, "ALTER")?;
                self.db.tables[id].counted_rows = Some(self.db.tables[id].rows().count());
                Ok(())
            }
        }
    }

    /// An empty text removes the comment.
    fn comment(&mut self, table: &Name, column: Option<&str>, text: &str) -> Result<()> {
        let id = self.table(table, "ALTER")?;
        let table = &mut self.db.tables[id];
        let comment = (!text.is_empty()).then(|| text.to_owned());
        match column.map(|name| table.column(name)).transpose()? {
            Some(at) => table.columns[at].comment = comment,
            None => table.comment = comment,
        }
        Ok(())
    }

    fn restart_sequence(&mut self, name: &Name, start: i64) -> Result<()> {
        let key = self.key(name);
        let Some(Kind::Sequence(sequence)) = self.db.objects.get(&key).map(|it| &it.kind) else {
            bail!(2289, "sequence does not exist");
        };
        self.db.require_on(&self.session.user, "ALTER", &key)?;
        sequence.restart(start);
        self.kind = "SEQUENCE";
        Ok(())
    }

    fn log(&mut self) {
        let text = std::mem::take(&mut self.text);
        if !text.is_empty() {
            let stamp = self.db.transaction(self.session.sid).stamp.clone();
            let event = DdlEvent {
                text,
                object: self.object.clone(),
                kind: self.kind,
                internal: false,
            };
            self.db.redo.write(&stamp, Event::Ddl(event.into()));
        }
    }

    fn key(&self, name: &Name) -> Key {
        Key::new(self.session.container, &self.session.schema, name)
    }

    fn new_id(&mut self) -> u32 {
        self.db.new_id(self.session.container)
    }

    fn planner(&self) -> Planner<'_> {
        Planner::new(
            self.db,
            self.session,
            Variables {
                types: &[],
                declared: &[],
            },
        )
    }

    /// A table on which the user has this right.
    fn table(&mut self, name: &Name, privilege: &str) -> Result<TableId> {
        let key = self.key(name);
        self.db.require_on(&self.session.user, privilege, &key)?;
        let id = self.db.table_id(&key)?;
        self.object = Some((key, self.db.tables[id].object_id));
        Ok(id)
    }

    fn check_creatable(&self, key: &Key, kind: &str) -> Result<()> {
        let scope = match key.owner.as_str() {
            "PUBLIC" => "PUBLIC ",
            owner if owner == &*self.session.user => "",
            _ => "ANY ",
        };
        let user = &self.session.user;
        self.db
            .require(user, &format!("CREATE {scope}{kind}"))
            .or_else(|_| self.db.require(user, &format!("CREATE ANY {kind}")))?;
        if !self.db.users.contains_key(&key.owner) {
            bail!(1918, "user '{}' does not exist", key.owner);
        }
        Ok(())
    }

    fn create(&mut self, key: Key, replace: bool, kind: Kind) -> Result<()> {
        self.check_creatable(&key, kind.name())?;
        if !(replace
            && self
                .db
                .objects
                .get(&key)
                .is_some_and(|old| old.kind.name() == kind.name()))
        {
            self.db.check_unused(&key)?;
        }
        let id = self.new_id();
        self.object = Some((key.clone(), id));
        self.kind = kind.name();
        self.db.register(key, id, kind);
        Ok(())
    }

    fn add_log_group(&mut self, id: TableId, level: Logging) -> Result<()> {
        if self.db.tables[id]
            .log_groups
            .iter()
            .any(|(_, known)| *known == level)
        {
            bail!(32588, "supplemental logging attribute all column exists");
        }
        let name = self.system_name();
        self.db.tables[id].log_groups.push((name, level));
        Ok(())
    }

    fn system_name(&mut self) -> String {
        format!("SYS_C{:07}", self.new_id())
    }
}
