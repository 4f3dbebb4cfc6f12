//! The Pagila sample database (github.com/devrimgunduz/pagila), from the scripts in the folder
//! `PAGILA_DIR`. It has partitions with foreign keys of their own, triggers that stamp rows, an
//! enum, domains, an array and a tsvector.

use redoflow_e2e::{Db, Job, Kind, catalog, sample};

const TABLES: [(&str, usize); 15] = [
    ("actor", 200),
    ("address", 603),
    ("category", 16),
    ("city", 600),
    ("country", 109),
    ("customer", 599),
    ("film", 1000),
    ("film_actor", 5462),
    ("film_category", 2367),
    ("inventory", 4581),
    ("language", 6),
    ("payment", 16_049),
    ("rental", 16_044),
    ("staff", 1500),
    ("store", 500),
];

/// The schema, owned by the database's own user.
fn empty() -> Db {
    let db = Db::new(Kind::Postgres);
    let script = sample::script("PAGILA_DIR", "pagila-schema.sql");
    db.execute(&script.replace("OWNER TO postgres", &format!("OWNER TO {}", db.name)));
    db
}

fn loaded() -> Db {
    let db = empty();
    db.execute(&sample::script("PAGILA_DIR", "pagila-data.sql"));
    db
}

#[test]
fn moves_whole_to_postgres_and_to_mysql() {
    let source = loaded();
    let postgres = Db::new(Kind::Postgres);
    let mysql = Db::mysql();
    let [like, unlike] = [&postgres, &mysql].map(|target| {
        let job = Job::sync(&source, target, sample::WHOLE);
        let run = job.run().succeeds().says("trigger film_fulltext_trigger");
        run.says("view public.film_list")
            .says("aggregate public.group_concat")
    });
    like.never_says("index ").never_says("key ");
    assert_eq!(catalog::differences(&source, &postgres), [[""; 0]; 2]);

    // The foreign keys of `payment` are declared on the partitions.
    unlike
        .says("index film_fulltext_idx")
        .says("foreign key payment_p2022_01_staff_id_fkey");
    let keys = "information_schema.referential_constraints WHERE constraint_schema = DATABASE()";
    let of_tables = "pg_constraint WHERE contype = 'f' AND conrelid::regclass::text !~ '^payment'";
    assert_eq!(mysql.count(keys), source.count(of_tables));

    for db in [&source, &postgres, &mysql] {
        for (table, rows) in TABLES {
            assert_eq!(db.count(table), rows as u64, "{table}");
        }
        let film =
            "INSERT INTO film (title, \"fulltext\", language_id, release_year) VALUES ('New', ''";
        db.execute(&format!("{film}, 1, 2020)"));
        let added = "SELECT film_id, rental_rate, rating FROM film
                     WHERE title = 'New' AND last_update IS NOT NULL";
        assert_eq!(db.value(added), "1001|4.99|G");
        assert!(db.try_execute(&format!("{film}, 99, 2020)")).is_err());
        assert!(db.try_execute(&format!("{film}, 1, 1800)")).is_err());
    }
}

#[test]
fn loads_twice_into_its_own_empty_schema() {
    let source = loaded();
    let target = empty();
    assert_eq!(
        target.value("SELECT rolsuper FROM pg_roles WHERE rolname = current_user"),
        "f"
    );

    sample::loads_twice(&source, &target, &TABLES);

    let rules = "SELECT conrelid::regclass::text, pg_get_constraintdef(oid), convalidated FROM pg_constraint
                 WHERE conrelid::regclass::text !~ '^(pg_|redoflow)' ORDER BY 1, 2;
                 SELECT tgrelid::regclass::text, tgenabled, count(*) FROM pg_trigger GROUP BY 1, 2 ORDER BY 1, 2";
    assert_eq!(
        target.rows(rules),
        source.rows(rules),
        "the constraints and triggers must be as they were"
    );
}
