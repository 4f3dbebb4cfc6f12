//! DDL, apart from the insides of tables.

use super::Parser;
use super::ast::{Alteration, Ddl, Name, SequenceOptions};
use super::lexer::Token;
use crate::error::Result;

impl Parser<'_> {
    pub(super) fn ddl(&mut self) -> Result<Ddl> {
        Ok(if self.take("CREATE") {
            self.create()?
        } else if self.take("DROP") {
            self.drop()?
        } else if self.take("ALTER TABLE") {
            Ddl::AlterTable(self.name()?, self.alterations()?)
        } else if self.take("RENAME") {
            let table = self.name()?;
            self.expect("TO")?;
            Ddl::AlterTable(table, vec![Alteration::Rename(self.identifier()?)])
        } else if self.take("TRUNCATE TABLE") {
            let table = self.name()?;
            self.take_any(&["DROP STORAGE", "REUSE STORAGE"]);
            Ddl::Truncate(table)
        } else if self.take("ALTER TRIGGER") {
            let name = self.name()?;
            let enable = self
                .choose(&[("ENABLE", true), ("DISABLE", false)])
                .ok_or_else(|| self.unimplemented())?;
            Ddl::EnableTrigger(name, enable)
        } else if self.take("ALTER SEQUENCE") {
            let name = self.name()?;
            self.expect("RESTART START WITH")?;
            Ddl::RestartSequence(name, self.integer()?)
        } else if self.take("ALTER USER") {
            self.user(false)?
        } else if self.take_any(&["ALTER DATABASE", "ALTER PLUGGABLE DATABASE"]) {
            if let Some(force) =
                self.choose(&[("FORCE LOGGING", true), ("NO FORCE LOGGING", false)])
            {
                return Ok(Ddl::ForceLogging(force));
            }
            let add = self.choose(&[
                ("ADD SUPPLEMENTAL LOG DATA", true),
                ("DROP SUPPLEMENTAL LOG DATA", false),
            ]);
            Ddl::DatabaseLogging {
                add: add.ok_or_else(|| self.unimplemented())?,
                levels: self.logging_levels()?,
            }
        } else if let Some(grant) = self.choose(&[("GRANT", true), ("REVOKE", false)]) {
            self.grant(grant)?
        } else if self.take("COMMENT ON") {
            self.comment()?
        } else if self.take("ANALYZE TABLE") {
            let table = self.name()?;
            self.expect("COMPUTE STATISTICS")?;
            Ddl::Analyze(table)
        } else if self.at("ALTER") || self.at("INSERT") {
            return Err(self.unimplemented());
        } else {
            return Err(self.error(900, "invalid SQL statement"));
        })
    }

    fn create(&mut self) -> Result<Ddl> {
        let replace = self.take("OR REPLACE");
        Ok(if self.take("VIEW") {
            let name = self.name()?;
            let columns = if self.at("(") {
                self.enclosed_list(Self::identifier)?
            } else {
                Vec::new()
            };
            self.expect("AS")?;
            let query = self.stored(Self::query)?;
            // No view can be written through here.
            self.take("WITH READ ONLY");
            Ddl::CreateView {
                name,
                replace,
                columns,
                query,
            }
        } else if self.at("SYNONYM") || self.at("PUBLIC SYNONYM") {
            let name = self.synonym()?;
            self.expect("FOR")?;
            Ddl::CreateSynonym {
                name,
                replace,
                target: self.name()?,
            }
        } else if self.take("TABLE") {
            self.create_table()?
        } else if let Some(unique) = self.choose(&[
            ("UNIQUE INDEX", true),
            ("INDEX", false),
            ("BITMAP INDEX", false),
        ]) {
            let name = self.name()?;
            self.expect("ON")?;
            let table = self.name()?;
            let keys = self.enclosed_list(|parser| {
                let key = parser.stored(Self::expr);
                parser.take("ASC");
                key
            })?;
            self.physical_attributes()?;
            Ddl::CreateIndex {
                name,
                table,
                unique,
                keys,
            }
        } else if self.take("TRIGGER") {
            self.create_trigger(replace)?
        } else if self.take("PROCEDURE") {
            self.create_procedure(replace)?
        } else if self.take("SEQUENCE") {
            Ddl::CreateSequence {
                name: self.name()?,
                options: self.sequence_options()?,
            }
        } else if self.take("USER") {
            self.user(true)?
        } else {
            return Err(self.unimplemented());
        })
    }

    fn drop(&mut self) -> Result<Ddl> {
        Ok(if self.take("TABLE") {
            Ddl::DropTable {
                name: self.name()?,
                cascade: self.take("CASCADE CONSTRAINTS"),
                purge: self.take("PURGE"),
            }
        } else if self.take("INDEX") {
            Ddl::DropIndex(self.name()?)
        } else if self.take("TRIGGER") {
            Ddl::DropTrigger(self.name()?)
        } else if self.take("USER") {
            Ddl::DropUser {
                name: self.identifier()?,
                cascade: self.take("CASCADE"),
            }
        } else if self.at("SYNONYM") || self.at("PUBLIC SYNONYM") {
            Ddl::Drop("SYNONYM", self.synonym()?)
        } else {
            let kinds = ["VIEW", "SEQUENCE", "PROCEDURE"].map(|kind| (kind, kind));
            let kind = self.choose(&kinds).ok_or_else(|| self.unimplemented())?;
            Ddl::Drop(kind, self.name()?)
        })
    }

    fn synonym(&mut self) -> Result<Name> {
        if self.take("PUBLIC SYNONYM") {
            return Ok(Name {
                schema: Some("PUBLIC".into()),
                name: self.identifier()?,
            });
        }
        self.expect("SYNONYM")?;
        self.name()
    }

    pub(super) fn sequence_options(&mut self) -> Result<SequenceOptions> {
        let mut start = None;
        let mut step = 1;
        let mut min = None;
        let mut max = None;
        let mut cache = 20;
        loop {
            if self.take("START WITH") {
                start = Some(self.integer()?);
            } else if self.take("INCREMENT BY") {
                step = self.integer()?;
            } else if self.take("MINVALUE") {
                min = Some(self.integer()?);
            } else if self.take("MAXVALUE") {
                max = Some(self.integer()?);
            } else if self.take("CACHE") {
                cache = self.integer()?;
            } else if self.take("NOCACHE") {
                cache = 0;
            } else if !self.take_any(&["NOCYCLE", "ORDER", "NOORDER", "NOMAXVALUE", "NOMINVALUE"]) {
                let min = min.or((step > 0).then_some(1));
                let start = start.or(min).unwrap_or(1);
                if max.is_some_and(|max| start > max) {
                    bail!(4008, "START WITH cannot be more than MAXVALUE");
                } else if min.is_some_and(|min| start < min) {
                    bail!(4006, "START WITH cannot be less than MINVALUE");
                }
                return Ok(SequenceOptions {
                    start,
                    step,
                    min,
                    max,
                    cache,
                });
            }
        }
    }

    fn user(&mut self, create: bool) -> Result<Ddl> {
        let name = self.identifier()?;
        let mut password = None;
        let mut locked = None;
        let mut quota = false;
        loop {
            if self.take("IDENTIFIED BY") {
                // A password keeps its letter case even without quotes.
                self.word()?;
                password = Some(
                    self.text_since(self.position - 1)
                        .trim_matches('"')
                        .to_string(),
                );
            } else if let Some(lock) =
                self.choose(&[("ACCOUNT LOCK", true), ("ACCOUNT UNLOCK", false)])
            {
                locked = Some(lock);
            } else if self.take("QUOTA") {
                quota = self.advance() != Token::Number("0".into());
                self.take_any(&["K", "M", "G"]);
                self.expect("ON")?;
                self.identifier()?;
            } else if self.take_any(&["DEFAULT TABLESPACE", "TEMPORARY TABLESPACE"]) {
                self.identifier()?;
            } else if !(self.container_clause() || self.take("SET CONTAINER_DATA = ALL")) {
                return Ok(Ddl::User {
                    name,
                    create,
                    password,
                    locked,
                    quota,
                });
            }
        }
    }

    fn container_clause(&mut self) -> bool {
        self.take_any(&["CONTAINER = ALL", "CONTAINER = CURRENT"])
    }

    fn grant(&mut self, grant: bool) -> Result<Ddl> {
        let privileges = self.list(|parser| {
            let mut words = vec![parser.word()?];
            while ![",", "ON", "TO", "FROM"].iter().any(|end| parser.at(end)) {
                words.push(parser.word()?);
            }
            Ok(words.join(" "))
        })?;
        let on = self.after("ON", Self::name)?;
        self.expect(if grant { "TO" } else { "FROM" })?;
        let users = self.list(Self::word)?;
        self.take_any(&["WITH GRANT OPTION", "WITH ADMIN OPTION"]);
        self.container_clause();
        Ok(Ddl::Grant {
            grant,
            privileges,
            on,
            users,
        })
    }

    fn comment(&mut self) -> Result<Ddl> {
        let on_column = self.take("COLUMN");
        if !on_column {
            self.expect("TABLE")?;
        }
        let mut table = self.name()?;
        let mut column = None;
        if on_column {
            column = self.after(".", Self::identifier)?;
        }
        if on_column && column.is_none() {
            column = Some(table.name);
            table = Name {
                name: table.schema.unwrap_or_default(),
                schema: None,
            };
        }
        self.expect("IS")?;
        Ok(Ddl::Comment {
            table,
            column,
            text: self.string()?.to_string(),
        })
    }
}
