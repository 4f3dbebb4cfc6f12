//! What a statement in the log means. One that is not known to be harmless is taken to change rows.

mod alter;
mod column;
#[cfg(test)]
mod tests;
mod tokens;

use std::borrow::Cow;

use redoflow_core::db::{Table, TableName};
use redoflow_core::log::Effect;

use self::tokens::{Phrase, Syntax, Token, Tokens};
use super::event::Xid;
use crate::Flavor;

/// A statement as it was logged.
pub struct Query<'a> {
    /// In the character set of `collation`.
    pub text: Cow<'a, [u8]>,
    pub collation: u64,
    /// The session's default.
    pub schema: &'a [u8],
    /// The bits of its `sql_mode`.
    pub mode: u64,
    /// It failed half way, or a name in it may be that of a temporary table.
    pub is_doubtful: bool,
}

#[derive(Debug, PartialEq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaCommit(Xid),
    XaRollback(Xid),
    Harmless,
    /// It may have changed rows of any table, through a trigger or a function.
    ChangesRows,
    Ddl {
        changes: Vec<Change>,
        /// Rows and a commit follow, as for `CREATE TABLE ... SELECT`.
        begins: bool,
    },
    /// With what it would do if it were DDL.
    Unknown(Vec<Change>),
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub subject: Subject,
    pub effects: Vec<Effect>,
    /// A foreign key that held before it may be missing from the catalog, or have other names.
    pub hides_keys: bool,
    /// It only takes the name away from a table.
    pub vacates: bool,
}

#[derive(Debug, PartialEq)]
pub enum Subject {
    Table(TableName),
    Schema(String),
    /// The tables of this name, in any schema.
    Named(String),
}

/// The circumstances of one statement.
struct Setting<'a> {
    schema: &'a str,
    /// The server would have failed rather than cut or invent a value.
    is_strict: bool,
    /// Its mode gives some types another meaning, or pads the values that it converts.
    bends_types: bool,
    is_doubtful: bool,
    /// A table as it was just before the statement, where that is known.
    known: &'a dyn Fn(&TableName) -> Option<&'a Table>,
}

const CHANGING_ROWS: &str = "INSERT UPDATE DELETE REPLACE LOAD SELECT DO CALL WITH";
const HARMLESS: &str = "GRANT REVOKE FLUSH ANALYZE INSTALL UNINSTALL RELEASE";
const OTHER_OBJECTS: &str = "USER ROLE VIEW TRIGGER PROCEDURE FUNCTION EVENT DATABASE SCHEMA \
    SERVER SEQUENCE PACKAGE LIBRARY TABLESPACE LOGFILE INSTANCE DEFINER ALGORITHM SQL AGGREGATE \
    TEMPORARY REFERENCE";

impl Change {
    fn of(table: TableName, effects: Vec<Effect>) -> Change {
        Change {
            subject: Subject::Table(table),
            effects,
            hides_keys: false,
            vacates: false,
        }
    }

    /// The name stands for other rows from here on, or for none.
    fn replacing(subject: Subject) -> Change {
        Change {
            subject,
            effects: vec![Effect::TableReplaced, Effect::RowsChanged],
            hides_keys: true,
            vacates: false,
        }
    }

    fn vacating(subject: Subject) -> Change {
        Change {
            vacates: true,
            ..Change::replacing(subject)
        }
    }

    fn of_each_name(phrase: Phrase<'_>) -> Vec<Change> {
        let change = |name: &str| Change {
            subject: Subject::Named(name.to_owned()),
            effects: vec![Effect::RowsChanged],
            hides_keys: true,
            vacates: false,
        };
        phrase
            .0
            .iter()
            .filter_map(Token::name)
            .map(change)
            .collect()
    }
}

impl Statement {
    /// `text` is the query's, in UTF-8.
    pub fn parse<'a>(
        text: &str,
        query: &Query<'_>,
        flavor: Flavor,
        known: &dyn Fn(&TableName) -> Option<&'a Table>,
    ) -> Statement {
        const ANSI_QUOTES: u64 = 1 << 2;
        const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
        const STRICT: u64 = 3 << 21;
        /// REAL_AS_FLOAT is left to the definition, as it comes with ANSI. These are ORACLE, MAXDB
        /// and PAD_CHAR_TO_FULL_LENGTH.
        const BENDING: u64 = 1 << 9 | 1 << 12 | 1 << 31;
        /// Enough to name the table of a statement that may be very long.
        const HEAD: usize = 5;
        let syntax = Syntax {
            has_ansi_quotes: query.mode & ANSI_QUOTES != 0,
            has_backslash_escapes: query.mode & NO_BACKSLASH_ESCAPES == 0,
            is_mariadb: flavor == Flavor::MariaDb,
        };
        let mut rest = Tokens::new(text, syntax);
        let mut tokens = Vec::from_iter(rest.by_ref().take(HEAD));
        if !Phrase(&tokens).starts_with_any(CHANGING_ROWS) {
            tokens.extend(rest);
        }
        let mut phrase = Phrase(&tokens);
        let mut setting = Setting {
            schema: &String::from_utf8_lossy(query.schema),
            is_strict: query.mode & STRICT != 0,
            bends_types: query.mode & BENDING != 0,
            is_doubtful: query.is_doubtful,
            known: &|name| known(name),
        };
        while phrase.skip("SET STATEMENT") {
            setting.is_strict = false;
            phrase = phrase.after("FOR").unwrap_or(phrase);
        }
        read(phrase, &setting).unwrap_or_else(|| Statement::Unknown(Change::of_each_name(phrase)))
    }
}

fn read(mut phrase: Phrase<'_>, setting: &Setting<'_>) -> Option<Statement> {
    let savepoint = |mut phrase: Phrase<'_>| phrase.name().map(str::to_ascii_uppercase);
    Some(if phrase.skip("BEGIN") || phrase.skip("XA START") {
        Statement::Begin
    } else if phrase.skip("COMMIT") {
        Statement::Commit
    } else if phrase.skip("SAVEPOINT") {
        Statement::Savepoint(savepoint(phrase)?)
    } else if phrase.skip("ROLLBACK TO") {
        Statement::RollbackTo(savepoint(phrase)?)
    } else if phrase.skip("ROLLBACK") {
        Statement::Rollback
    } else if phrase.skip("XA COMMIT") {
        Statement::XaCommit(xid(phrase)?)
    } else if phrase.skip("XA ROLLBACK") {
        Statement::XaRollback(xid(phrase)?)
    } else if is_harmless(phrase, setting) {
        Statement::Harmless
    } else if phrase.starts_with_any(CHANGING_ROWS) {
        Statement::ChangesRows
    } else {
        let last_two = Phrase(&phrase.0[phrase.0.len().saturating_sub(2)..]);
        Statement::Ddl {
            begins: { last_two }.skip("START TRANSACTION"),
            changes: ddl(phrase, setting)?,
        }
    })
}

fn xid(phrase: Phrase<'_>) -> Option<Xid> {
    use Token::{Text, Word};
    let [_, Text(global), _, _, Text(branch), _, Word(format), ..] = phrase.0 else {
        return None;
    };
    let [global, branch] = [global, branch].map(|digits| hex::decode(digits).ok());
    Some(Xid::new(
        format.parse::<u64>().ok()? as u32,
        &global?,
        &branch?,
    ))
}

fn is_harmless(mut phrase: Phrase<'_>, setting: &Setting<'_>) -> bool {
    let fixed = ["XA END", "SET PASSWORD", "SET DEFAULT ROLE", "RENAME USER"];
    if phrase.starts_with_any(HARMLESS) || fixed.iter().any(|words| phrase.skip(words)) {
        return true;
    }
    // RDS keeps its own tables by statements, whatever the log's format.
    if phrase.skip("INSERT INTO") || phrase.skip("DELETE FROM") || phrase.skip("UPDATE") {
        let table = phrase.table(setting.schema);
        return table.is_some_and(|it| it.schema == "mysql" && it.name.starts_with("rds_"));
    }
    let drops = phrase.starts_with_any("DROP");
    phrase.skip_any("CREATE ALTER DROP") && {
        let drops = phrase.skip("OR REPLACE") || drops;
        phrase.starts_with_any(OTHER_OBJECTS)
            && !(drops && phrase.starts_with_any("DATABASE SCHEMA"))
    }
}

fn ddl(mut phrase: Phrase<'_>, setting: &Setting<'_>) -> Option<Vec<Change>> {
    let schema = setting.schema;
    let vacating = |table| Change::vacating(Subject::Table(table));
    if phrase.skip("ALTER") {
        return alter::changes(phrase, setting);
    } else if phrase.skip("OPTIMIZE") {
        let rebuilt =
            |mut item: Phrase<'_>| Some(Change::of(item.table(schema)?, vec![Effect::Altered]));
        let tables = phrase.after("TABLE TABLES")?.items();
        return tables.into_iter().map(rebuilt).collect();
    } else if phrase.skip("TRUNCATE") {
        phrase.skip("TABLE");
        let effect = match setting.is_doubtful {
            true => Effect::RowsChanged,
            false => Effect::Truncate,
        };
        return Some(vec![Change::of(phrase.table(schema)?, vec![effect])]);
    } else if phrase.skip("RENAME TABLE") || phrase.skip("RENAME TABLES") {
        phrase.skip("IF EXISTS");
        let pair =
            |mut item: Phrase<'_>| Some([item.table(schema)?, item.after("TO")?.table(schema)?]);
        let pairs: Vec<_> = phrase
            .items()
            .into_iter()
            .map(pair)
            .collect::<Option<_>>()?;
        let changes = |[from, to]: [_; 2]| [vacating(from), Change::replacing(Subject::Table(to))];
        return Some(pairs.into_iter().flat_map(changes).collect());
    }
    let creates = phrase.skip("CREATE");
    let drops = phrase.skip("DROP") || phrase.skip("OR REPLACE");
    phrase.skip_any("UNIQUE FULLTEXT SPATIAL VECTOR");
    if !creates && !drops {
        None
    } else if phrase.skip_any("DATABASE SCHEMA") {
        phrase.skip("IF EXISTS");
        let subject = Subject::Schema(phrase.name()?.to_owned());
        Some(vec![Change::vacating(subject)])
    } else if phrase.skip("INDEX") {
        let table = phrase.after("ON")?.table(schema)?;
        let effect = match drops {
            true => Effect::ConstraintLifted,
            false => Effect::Altered,
        };
        Some(vec![Change::of(table, vec![effect])])
    } else if !phrase.skip_any("TABLE TABLES") {
        None
    } else if !creates {
        phrase.skip("IF EXISTS");
        let dropped = |mut item: Phrase<'_>| item.table(schema).map(vacating);
        phrase.items().into_iter().map(dropped).collect()
    } else {
        // Applications run this at each start. Had the table been missing, the log would say so.
        let may_exist = phrase.skip("IF NOT EXISTS");
        let effect = match may_exist && !phrase.0.iter().any(|it| it.is_among("SELECT")) {
            true => Effect::Altered,
            false => Effect::RowsChanged,
        };
        Some(vec![Change::of(phrase.table(schema)?, vec![effect])])
    }
}
