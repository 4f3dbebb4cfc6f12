//! `copySchema` for partitions that are no tables: MySQL's, MariaDB's and Oracle's.

use redoflow_e2e::{Db, Job, Kind};

use crate::{Pair, on_mysql};

const ALL: &str = "copySchema: true\ntables: [{source: '*'}]";

fn partitions(db: &Db) -> Vec<String> {
    db.rows(match db.kind {
        Kind::Oracle => {
            "SELECT p.TABLE_NAME, PARTITIONING_TYPE, PARTITION_NAME, HIGH_VALUE
             FROM USER_TAB_PARTITIONS p JOIN USER_PART_TABLES t ON t.TABLE_NAME = p.TABLE_NAME
             ORDER BY p.TABLE_NAME, PARTITION_POSITION"
        }
        _ => {
            "SELECT table_name, partition_name, subpartition_name, partition_method,
                    subpartition_method, REPLACE(partition_expression, CHAR(34), '`'),
                    partition_description, partition_comment
             FROM information_schema.partitions
             WHERE table_schema = DATABASE() AND partition_name IS NOT NULL
             ORDER BY 1, partition_ordinal_position, subpartition_ordinal_position"
        }
    })
}

fn each_kind_of_mysql_is_copied_and_followed(db: Pair) {
    db.source.execute(
        r"CREATE TABLE ranged (id int, day date, PRIMARY KEY (id, day), KEY (day)) COMMENT 'by year'
              PARTITION BY RANGE (YEAR(day)) SUBPARTITION BY HASH (id) SUBPARTITIONS 2
              (PARTITION `p 20` VALUES LESS THAN (2021) COMMENT 'old');
          CREATE TABLE listed (id int, land varchar(9) COLLATE utf8mb4_bin, PRIMARY KEY (id, land))
              PARTITION BY LIST COLUMNS (land)
              (PARTITION odd VALUES IN ('é', 'a\\b', 'it''s'), PARTITION plain VALUES IN ('x'));
          CREATE TABLE caseless (id int, land varchar(9), PRIMARY KEY (id, land))
              PARTITION BY LIST COLUMNS (land) (PARTITION eu VALUES IN ('de'));
          CREATE TABLE hashed (id int PRIMARY KEY) PARTITION BY LINEAR HASH (id) PARTITIONS 3;
          CREATE TABLE keyed (id varchar(9) PRIMARY KEY) PARTITION BY KEY ALGORITHM = 1 () PARTITIONS 2;
          CREATE TABLE prefixed (id int, name varchar(50), PRIMARY KEY (id, name(5)));
          INSERT INTO ranged VALUES (1, '2020-01-01'); INSERT INTO hashed VALUES (1), (2);
          INSERT INTO listed VALUES (1, 'é'), (2, 'a\\b'), (3, 'it''s');
          INSERT INTO caseless VALUES (1, 'DE'); INSERT INTO keyed VALUES ('a')",
    );
    let job = db.job(ALL);
    job.check().succeeds();
    job.run().succeeds().never_says("not copied");
    assert_eq!(partitions(&db.target), partitions(&db.source));

    db.source.execute(
        "ALTER TABLE ranged ADD PARTITION (PARTITION p21 VALUES LESS THAN (2022));
         ALTER TABLE listed ADD PARTITION (PARTITION late VALUES IN ('y'));
         INSERT INTO ranged VALUES (2, '2021-01-01'); INSERT INTO listed VALUES (4, 'y')",
    );
    job.run().succeeds().never_says("not copied");
    assert_eq!(partitions(&db.target), partitions(&db.source));

    db.source.execute("ALTER TABLE hashed COALESCE PARTITION 1");
    let drift = format!("created: the partitioning of {}.hashed", db.source.name);
    job.run().succeeds().says(&drift).never_says("ALTER");
    db.source.execute("ALTER TABLE keyed REMOVE PARTITIONING");
    job.run()
        .succeeds()
        .says(&format!("the partitioning of {}.keyed", db.source.name));
    job.verify().succeeds();
}

#[test]
fn mariadb_s_are_copied_and_followed() {
    each_kind_of_mysql_is_copied_and_followed(Pair::new(Kind::MariaDb));
}

#[test]
fn mysql_s_are_copied_and_followed_also_into_mariadb() {
    on_mysql(|db| {
        let mariadb = Db::new(Kind::MariaDb);
        let source = db.source.sibling();
        source.execute(
            "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id DIV 2) PARTITIONS 2",
        );
        let job = Job::sync(&source, &mariadb, ALL);
        for _run in 0..2 {
            job.run().succeeds().never_says("not copied");
        }
        assert_eq!(partitions(&mariadb).len(), 2);
        mariadb_s_are_copied_or_listed_in(&source.sibling());
        each_kind_of_mysql_is_copied_and_followed(db);
    });
}

fn mariadb_s_are_copied_or_listed_in(mysql: &Db) {
    let source = Db::new(Kind::MariaDb);
    source.execute(
        "CREATE TABLE thirds (id int PRIMARY KEY)
             PARTITION BY LIST (id MOD 3) (PARTITION a VALUES IN (0, 1, 2));
         CREATE TABLE open (id int PRIMARY KEY)
             PARTITION BY LIST (id) (PARTITION a VALUES IN (1), PARTITION rest DEFAULT)",
    );
    let run = Job::sync(&source, mysql, ALL).run().succeeds();
    run.says("no DEFAULT partitions")
        .never_says("has changed it");
    assert_eq!(partitions(mysql).len(), 1);
}

#[test]
fn oracle_s_are_copied_and_followed_and_listed_for_another_database() {
    let db = Pair::new(Kind::Oracle);
    db.source.execute(
        "CREATE TABLE ranged (id NUMBER(9) PRIMARY KEY, day DATE)
             PARTITION BY RANGE (day) (PARTITION p20 VALUES LESS THAN (DATE '2021-01-01'));
         CREATE TABLE listed (id NUMBER(9) PRIMARY KEY, land VARCHAR2(9)) PARTITION BY LIST (land)
             (PARTITION odd VALUES ('it''s', NULL), PARTITION rest VALUES (DEFAULT));
         CREATE TABLE hashed (id NUMBER(9) PRIMARY KEY)
             PARTITION BY HASH (id) (PARTITION a, PARTITION b);
         INSERT INTO ranged VALUES (1, DATE '2020-01-01'); INSERT INTO listed VALUES (1, NULL);
         INSERT INTO hashed VALUES (1)",
    );
    let job = db.job(ALL);
    job.run().succeeds().never_says("not copied");

    db.source.execute(
        "ALTER TABLE ranged ADD PARTITION rest VALUES LESS THAN (MAXVALUE);
         DELETE FROM ranged; INSERT INTO ranged VALUES (1, DATE '2030-01-01')",
    );
    job.run().succeeds().never_says("not copied");
    assert_eq!(partitions(&db.target).len(), 6);
    assert_eq!(partitions(&db.target), partitions(&db.source));
    assert_eq!(db.target.count("ranged PARTITION (rest)"), 1);

    let sqlite = Db::new(Kind::Sqlite);
    let other = Job::sync(&db.source, &sqlite, ALL);
    other.check().succeeds().says("the partitioning of");
}
