//! The script that gives a user the least that a resource needs.

use std::collections::{BTreeMap, BTreeSet};

use redoflow_core::db::{Privilege, TableName};

use super::activity::TRANSACTION_VIEWS;
use super::dialect::{quote, table_sql};
use super::session::Facts;

pub(super) const RDS_UTIL: &str = "rdsadmin.rdsadmin_util";
pub(super) const RDS_CONFIGURATION: &str = "RDSADMIN.RDS_CONFIGURATION";

pub(super) const MINING_VIEWS: &[&str] = &[
    "V_$DATABASE",
    "V_$LOG",
    "V_$LOGFILE",
    "V_$ARCHIVED_LOG",
    "V_$THREAD",
    "V_$LOGMNR_CONTENTS",
    "GV_$TRANSACTION",
];

/// A stream does without these, but then refuses some databases that it could mine.
const HELPFUL_VIEWS: &[&str] = &["GV_$LOCKED_OBJECT", "V_$DATAFILE"];
const HELPFUL_VIEWS_FROM_12C: &[&str] = &["DBA_SUPPLEMENTAL_LOGGING"];

/// A table made in another schema belongs to that schema, so every use of it needs an ANY privilege
/// too.
const IN_OTHER_SCHEMA: &[&str] = &[
    "CREATE ANY TABLE",
    "CREATE ANY INDEX",
    "ALTER ANY TABLE",
    "DROP ANY TABLE",
    "SELECT ANY TABLE",
    "INSERT ANY TABLE",
    "UPDATE ANY TABLE",
    "DELETE ANY TABLE",
];

/// `facts` is `None` until a login has succeeded; the script is then for a recent release.
pub fn script(user: &str, privileges: &[Privilege], facts: Option<&Facts>) -> Vec<String> {
    let user = match facts {
        Some(facts) if facts.user == user => user.to_owned(),
        _ if user.starts_with('"') => user.trim_matches('"').to_owned(),
        _ => user.to_uppercase(),
    };
    let mut needs = Needs::default();
    for privilege in privileges.iter() {
        needs.add(privilege, &user, facts);
    }
    let grantee = quote(&user);

    // In a container database, a common user mines in the root and reads its tables in the PDB.
    let common = user.starts_with("C##") && privileges.contains(&Privilege::ReadLog);
    let everywhere = if common { " CONTAINER = ALL" } else { "" };
    let mut script = Vec::new();
    if common {
        needs.system.insert("SET CONTAINER".into());
        script.push("ALTER SESSION SET CONTAINER = CDB$ROOT".into());
        script.push(format!(
            "ALTER USER {grantee} SET CONTAINER_DATA = ALL CONTAINER = CURRENT"
        ));
    }
    script.extend(
        needs
            .system
            .iter()
            .map(|right| grant(right, &user, facts) + everywhere),
    );
    if facts.is_some_and(|facts| facts.is_amazon_rds) && privileges.contains(&Privilege::ReadLog) {
        script.push(format!("GRANT SELECT ON {RDS_CONFIGURATION} TO {grantee}"));
    }
    if let Some(facts) = facts.filter(|_| common) {
        script.push(format!(
            "ALTER SESSION SET CONTAINER = {}",
            quote(&facts.container)
        ));
    }
    if needs.quota {
        let tablespace = facts.map_or("USERS", |facts| &facts.tablespace);
        script.push(format!(
            "ALTER USER {grantee} QUOTA UNLIMITED ON {}",
            quote(tablespace)
        ));
    }
    for (table, rights) in needs
        .tables
        .into_iter()
        .filter(|(table, _)| table.schema != user)
    {
        script.push(format!(
            "GRANT {} ON {} TO {grantee}",
            Vec::from_iter(rights).join(", "),
            table_sql(&table)
        ));
    }
    script
}

/// On Amazon RDS nobody may grant rights on SYS's objects, except through a procedure.
pub(super) fn grant(right: &str, user: &str, facts: Option<&Facts>) -> String {
    match right
        .split_once(" ON SYS.")
        .filter(|_| facts.is_some_and(|facts| facts.is_amazon_rds))
    {
        Some((right, object)) => {
            format!(
                "EXEC {RDS_UTIL}.grant_sys_object('{object}', '{}', '{right}')",
                user.replace('\'', "''")
            )
        }
        None => format!("GRANT {right} TO {}", quote(user)),
    }
}

#[derive(Default)]
struct Needs {
    /// System privileges, and rights on SYS's objects.
    system: BTreeSet<String>,
    tables: BTreeMap<TableName, BTreeSet<&'static str>>,
    quota: bool,
}

impl Needs {
    fn add(&mut self, privilege: &Privilege, user: &str, facts: Option<&Facts>) {
        match privilege {
            Privilege::Connect => self.allow(&["CREATE SESSION"]),
            Privilege::Select(table) => self.on(table, &["SELECT"]),
            // Every write by key also reads the table, and MERGE asks for INSERT even when it only
            // updates.
            Privilege::Insert(table) => self.on(table, &["SELECT", "INSERT"]),
            Privilege::Update(table) => self.on(table, &["SELECT", "INSERT", "UPDATE"]),
            Privilege::Delete(table) => self.on(table, &["SELECT", "DELETE"]),
            Privilege::Alter(table) => self.on(table, &["ALTER"]),
            Privilege::CreateTables(schema) if schema == user || schema.is_empty() => {
                self.allow(&["CREATE TABLE"]);
                self.quota = true;
            }
            Privilege::CreateTables(_) => self.allow(IN_OTHER_SCHEMA),
            Privilege::CopySchema(schema) if schema == user => self.allow(&["CREATE SEQUENCE"]),
            Privilege::CopySchema(_) => self.allow(&[
                "ALTER ANY SEQUENCE",
                "COMMENT ANY TABLE",
                "CREATE ANY INDEX",
                "CREATE ANY SEQUENCE",
                "SELECT ANY SEQUENCE",
            ]),
            Privilege::Advance(sequence) => self.on(sequence, &["SELECT", "ALTER"]),
            Privilege::SeeView(_)
            | Privilege::SeeDefinitions(_)
            | Privilege::SeeAllKeys
            | Privilege::CreateSchema(_) => {}
            Privilege::SeeTransactions => self.views(TRANSACTION_VIEWS),
            Privilege::Capture(table) => {
                self.on(table, &["FLASHBACK"]);
                self.views(&["V_$DATABASE"]);
            }
            Privilege::Publish | Privilege::PublishTable(_) => {}
            Privilege::ReadLog => {
                let before_12c = facts.is_some_and(|facts| facts.version.0 < 12);
                self.allow(&[
                    if before_12c {
                        "SELECT ANY TRANSACTION"
                    } else {
                        "LOGMINING"
                    },
                    "EXECUTE ON SYS.DBMS_LOGMNR",
                ]);
                self.views(MINING_VIEWS);
                self.views(HELPFUL_VIEWS);
                self.views(if before_12c {
                    &[]
                } else {
                    HELPFUL_VIEWS_FROM_12C
                });
            }
        }
    }

    fn allow(&mut self, rights: &[&str]) {
        self.system
            .extend(rights.iter().map(|&right| right.to_owned()));
    }

    fn views(&mut self, views: &[&str]) {
        self.system
            .extend(views.iter().map(|view| format!("SELECT ON SYS.{view}")));
    }

    fn on(&mut self, table: &TableName, rights: &[&'static str]) {
        self.tables.entry(table.clone()).or_default().extend(rights);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_user_gets_mining_in_the_root_and_tables_in_the_pdb() {
        let facts = Facts {
            version: (19, 0),
            user: "C##CDC".into(),
            container: "ERP".into(),
            ..Facts::default()
        };
        let privileges = [
            Privilege::ReadLog,
            Privilege::Select(TableName::new("APP", "USERS")),
        ];
        let script = script("c##cdc", &privileges, Some(&facts));
        assert_eq!(script[0], "ALTER SESSION SET CONTAINER = CDB$ROOT");
        assert!(script.contains(&r#"GRANT LOGMINING TO "C##CDC" CONTAINER = ALL"#.into()));
        let in_pdb = [
            r#"ALTER SESSION SET CONTAINER = "ERP""#,
            r#"GRANT SELECT ON "APP"."USERS" TO "C##CDC""#,
        ];
        assert_eq!(script[script.len() - 2..], in_pdb);
    }

    #[test]
    fn release_11g_has_no_logmining_and_an_owner_needs_no_grant() {
        let facts = Facts {
            version: (11, 2),
            user: "APP".into(),
            ..Facts::default()
        };
        let privileges = [
            Privilege::ReadLog,
            Privilege::Select(TableName::new("APP", "USERS")),
        ];
        let script = script("APP", &privileges, Some(&facts)).join("\n");
        assert!(
            script.contains("SELECT ANY TRANSACTION")
                && !script.contains("LOGMINING")
                && !script.contains("USERS")
        );
    }
}
