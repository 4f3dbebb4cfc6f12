use redoflow_core::data::Column;

use super::*;
use crate::types::type_of;

const STRICT: u64 = 1 << 21;

fn parse(text: &str, mode: u64) -> Statement {
    let column = |(name, declared): (&str, &str)| Column {
        declared: declared.into(),
        ..Column::new(name, type_of(declared))
    };
    let columns = [
        ("n", "int(11)"),
        ("s", "varchar(9)"),
        ("e", "enum('a','b')"),
        ("f", "double"),
    ];
    let table = Table {
        columns: columns.map(column).into(),
        ..Table::default()
    };
    let query = Query {
        text: Cow::Borrowed(&[]),
        collation: 0,
        schema: b"db",
        mode,
        is_doubtful: false,
    };
    Statement::parse(text, &query, Flavor::MariaDb, &|_| Some(&table))
}

/// The tables that have to be copied again, or filled.
fn copied(text: &str, mode: u64) -> String {
    let changes = match parse(text, mode) {
        Statement::Ddl { changes, .. } | Statement::Unknown(changes) => changes,
        Statement::Harmless => Vec::new(),
        other => panic!("{text}: {other:?}"),
    };
    let copies = |effect: &Effect| {
        use Effect::*;
        matches!(
            effect,
            RowsChanged | RowsRemoved | AddFilled(_) | Converted(_) | Rename(..)
        )
    };
    let name = |change: Change| match change.subject {
        Subject::Table(table) => table.to_string(),
        Subject::Schema(schema) => format!("{schema}.*"),
        Subject::Named(name) => format!("*.{name}"),
    };
    let changes = changes.into_iter();
    Vec::from_iter(changes.filter(|it| it.effects.iter().any(copies)).map(name)).join(" ")
}

#[test]
fn harmless_ddl_causes_no_copy() {
    for text in [
        "ALTER TABLE t ADD c INT, ADD COLUMN d DECIMAL(5,2) NULL DEFAULT NULL COMMENT 'not, as'",
        "ALTER TABLE t ADD (c INT, d TEXT CHECK (d IS NOT NULL)), ALGORITHM = INSTANT",
        "ALTER TABLE t ADD UNIQUE i (n, s), DROP KEY j, RENAME INDEX k TO l, COMMENT 'x'",
        "ALTER TABLE t MODIFY n BIGINT NOT NULL COMMENT 'x', CHANGE S s VARCHAR(20)",
        "ALTER TABLE t MODIFY e ENUM('a', 'b', 'c'), ALTER n SET DEFAULT 7, ENGINE = InnoDB",
        "ALTER TABLE t ADD PARTITION (PARTITION p VALUES LESS THAN (9))",
        "/*!40000 ALTER TABLE `t` DISABLE KEYS */",
        "OPTIMIZE TABLE t, o.u",
        "CREATE UNIQUE INDEX i ON t (n)",
        "CREATE TABLE IF NOT EXISTS t (n INT)",
        "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS t",
        "CREATE DEFINER = `a`@`%` TRIGGER x AFTER INSERT ON t FOR EACH ROW DELETE FROM t",
        "INSERT INTO mysql.rds_heartbeat2 (id, value) VALUES (1, 2)",
    ] {
        assert_eq!(copied(text, STRICT), "", "{text}");
    }
}

#[test]
fn other_ddl_has_its_tables_copied() {
    for (text, tables) in [
        ("ALTER TABLE t ADD c INT DEFAULT 7", "db.t"),
        ("ALTER TABLE t ADD c INT NOT NULL", "db.t"),
        ("ALTER TABLE t ADD c INT AS (n + 1)", "db.t"),
        ("ALTER TABLE t ADD c INT, ALTER c SET DEFAULT 5", "db.t"),
        ("ALTER TABLE t ADD c INT, ADD PRIMARY KEY (n, c)", "db.t"),
        ("ALTER TABLE t MODIFY f REAL", "db.t"),
        ("ALTER TABLE t MODIFY s VARCHAR(9), CHARSET binary", "db.t"),
        ("ALTER TABLE t MODIFY s VARCHAR(9) CHARSET 'binary'", "db.t"),
        ("ALTER TABLE t MODIFY s CHAR(9)", "db.t"),
        ("ALTER TABLE t MODIFY s VARCHAR(8)", "db.t"),
        ("ALTER TABLE t MODIFY e ENUM('A', 'b')", "db.t"),
        ("ALTER TABLE t COMMENT 'x' ENGINE = BLACKHOLE", "db.t"),
        ("ALTER IGNORE TABLE t ADD UNIQUE (n)", "db.t"),
        ("ALTER TABLE t DROP PARTITION a, b", "db.t"),
        (
            "ALTER TABLE t EXCHANGE PARTITION a WITH TABLE o.u",
            "db.t o.u",
        ),
        ("ALTER TABLE t IMPORT TABLESPACE", "db.t"),
        ("ALTER TABLE u RENAME t", "db.u db.t"),
        (
            "rename /* gh-ost */ table t to _del, `o`.`a``b` to t",
            "db.t db._del o.a`b db.t",
        ),
        (
            "SET STATEMENT a = 'FOR', b = 1 FOR -- x\n DROP TABLE t, o.u",
            "db.t o.u",
        ),
        ("# x\nCREATE OR REPLACE TABLE t (n INT)", "db.t"),
        ("DROP DATABASE IF EXISTS o", "o.*"),
        ("REPAIR TABLE t", "*.REPAIR *.TABLE *.t"),
    ] {
        assert_eq!(copied(text, STRICT), tables, "{text}");
    }
    assert_eq!(copied("ALTER TABLE t MODIFY n TINYINT", 0), "db.t");
    let padding = STRICT | 1 << 31;
    assert_eq!(
        copied("ALTER TABLE t MODIFY s VARCHAR(20)", padding),
        "db.t"
    );
    assert_eq!(copied(r#"DROP TABLE "a""b""#, 4), "db.a\"b");
}

#[test]
fn a_comment_does_not_hide_a_change_of_rows() {
    for text in ["/* BEGIN */ UPDATE u SET n = 1", "SELECT `db`.`f`(1)"] {
        assert_eq!(parse(text, 0), Statement::ChangesRows);
    }
}
