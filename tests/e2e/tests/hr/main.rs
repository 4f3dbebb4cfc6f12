//! Oracle's sample schema HR (github.com/oracle-samples/db-sample-schemas), from the scripts in the
//! folder `HR_DIR`. Departments and employees refer to each other, and employees to themselves. The
//! Oracle side rests on the simulator.

mod day;

use redoflow_e2e::{Db, Job, Kind, sample};

const TABLES: [(&str, usize); 7] = [
    ("countries", 25),
    ("departments", 27),
    ("employees", 107),
    ("job_history", 10),
    ("jobs", 19),
    ("locations", 23),
    ("regions", 5),
];
const FOREIGN_KEYS: u64 = 10;

fn script(file: &str) -> String {
    sample::script("HR_DIR", file)
}

fn loaded() -> Db {
    let db = Db::new(Kind::Oracle);
    db.execute(&script("hr_create.sql"));
    db.execute(&script("hr_populate.sql"));
    db
}

/// The script's tables and constraints in standard SQL.
fn portable_schema() -> String {
    let script = script("hr_create.sql");
    let mut statements = Vec::new();
    for statement in sample::statements(&script) {
        let statement = portable_words(statement);
        if statement.starts_with("CREATE TABLE") {
            statements.push(statement.replace("ORGANIZATION INDEX", ""));
        } else if let Some((alter, list)) = statement.split_once(" ADD ( CONSTRAINT ") {
            let constraints = list.strip_suffix(')').unwrap().split(", CONSTRAINT ");
            statements.extend(
                constraints.map(|constraint| format!("{alter} ADD CONSTRAINT {constraint}")),
            );
        }
    }
    statements.join(";\n")
}

fn portable_words(statement: &str) -> String {
    let spaced = statement.replace('(', " ( ").replace(')', " ) ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let mut portable = Vec::new();
    let mut rest = &words[..];
    while !rest.is_empty() {
        let (text, used) = match rest {
            ["VARCHAR2", ..] => ("VARCHAR".into(), 1),
            ["NUMBER", "(", ..] => ("DECIMAL".into(), 1),
            ["NUMBER", ..] => ("DECIMAL(38)".into(), 1),
            ["DATE", ..] => ("{timestamp}".into(), 1),
            // MariaDB has no names for NOT NULL, and needs the parent's key spelled out.
            ["CONSTRAINT", _, "NOT", ..] => ("NOT".into(), 3),
            ["REFERENCES", parent, next, ..] if *next != "(" => (
                format!("REFERENCES {parent} ({}_id)", parent.trim_end_matches('s')),
                2,
            ),
            _ => (rest[0].to_owned(), 1),
        };
        portable.push(text);
        rest = &rest[used..];
    }
    portable.join(" ")
}

#[test]
fn loads_twice_into_its_own_empty_schema() {
    let source = loaded();
    let target = source.sibling();
    let name = &target.name;
    target.admin(&format!(
        "REVOKE DBA FROM {name};
         GRANT CREATE SESSION, CREATE TABLE, CREATE VIEW, CREATE SEQUENCE, UNLIMITED TABLESPACE TO {name}"
    ));
    target.execute(&script("hr_create.sql"));

    sample::loads_twice(&source, &target, &TABLES);

    let enforced =
        "all_constraints WHERE owner = USER AND constraint_type = 'R' AND status = 'ENABLED'";
    assert_eq!(target.count(enforced), FOREIGN_KEYS);
}

#[test]
fn moves_whole_to_postgres() {
    let source = loaded();
    let target = Db::new(Kind::Postgres);
    let job = Job::sync(&source, &target, sample::WHOLE);
    job.run()
        .succeeds()
        .says("EMP_DETAILS_VIEW")
        .never_says("not copied");
    job.verify().succeeds();

    assert_has_all_foreign_keys(&target);
    let own = "relnamespace = current_schema::regnamespace AND relname !~ '^redoflow'";
    let indexes = format!("pg_class WHERE relkind = 'i' AND {own}");
    assert_eq!(
        target.count(&indexes),
        source.count("all_indexes WHERE owner = USER")
    );
    let commented = |view| {
        source.count(&format!(
            "{view} WHERE owner = USER AND comments IS NOT NULL"
        ))
    };
    assert_eq!(
        target.count(&format!(
            "pg_description JOIN pg_class c ON c.oid = objoid WHERE {own}"
        )),
        commented("all_tab_comments") + commented("all_col_comments")
    );

    let hire = |mail: &str, job: &str, salary: i32| {
        target.try_execute(&format!(
            "INSERT INTO employees (employee_id, last_name, email, hire_date, job_id, salary)
             VALUES (nextval('employees_seq'), 'New', '{mail}', now(), '{job}', {salary})"
        ))
    };
    hire("NEW", "IT_PROG", 1).unwrap();
    assert_eq!(
        target.value("SELECT max(employee_id) FROM employees"),
        "207"
    );
    assert!(
        hire("NEW", "IT_PROG", 1)
            .unwrap_err()
            .contains("emp_email_uk")
    );
    assert!(hire("B", "NONE", 1).unwrap_err().contains("emp_job_fk"));
    assert!(
        hire("B", "IT_PROG", 0)
            .unwrap_err()
            .contains("emp_salary_min")
    );
}

#[test]
fn loads_twice_into_the_same_schema_in_postgres() {
    loads_twice_into(Kind::Postgres);
}

#[test]
fn loads_twice_into_the_same_schema_in_mariadb() {
    loads_twice_into(Kind::MariaDb);
}

fn loads_twice_into(kind: Kind) {
    let target = Db::new(kind);
    target.execute(&portable_schema());

    sample::loads_twice(&loaded(), &target, &TABLES);

    assert_has_all_foreign_keys(&target);
}

fn assert_has_all_foreign_keys(target: &Db) {
    let schema = if target.kind == Kind::Postgres {
        "current_schema"
    } else {
        "database()"
    };
    let keys = "information_schema.table_constraints WHERE constraint_type = 'FOREIGN KEY'";
    assert_eq!(
        target.count(&format!("{keys} AND table_schema = {schema}")),
        FOREIGN_KEYS
    );
}
