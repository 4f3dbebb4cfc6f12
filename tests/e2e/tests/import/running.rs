//! The rows that imported jobs write.

use std::path::PathBuf;

use redoflow_e2e::{Db, Doris, Endpoint, Flavor, Job, Kind, Lake, Logged, Options, temp_dir};
use serde_json::{Value, json};

use crate::{file, spec_of};

/// `edit` does what the user would do by hand.
fn local(file: PathBuf, source: Endpoint, target: Endpoint, edit: impl FnOnce(&mut Value)) -> Job {
    let mut spec = spec_of(file);
    edit(&mut spec);
    let mut here = |side: &str, endpoint: Endpoint| {
        let imported = spec.as_object_mut().unwrap().remove(side).unwrap();
        endpoint.with("sessionSql", imported["sessionSql"].clone())
    };
    let source = here("source", source);
    let target = here("target", target);
    let make = if spec["start"].is_null() {
        Job::sync
    } else {
        Job::stream
    };
    make(source, target, &serde_saphyr::to_string(&spec).unwrap())
}

fn oracle_with(schemas: &[&str]) -> Db {
    let db = Db::simulator(Options::default());
    for schema in schemas {
        db.admin(&format!(
            "CREATE USER {schema} IDENTIFIED BY unused; GRANT UNLIMITED TABLESPACE TO {schema}"
        ));
    }
    db
}

#[test]
fn an_upsert_job_goes_from_json_to_a_verified_copy() {
    let source = oracle_with(&["DEPOT"]);
    let target = source.sibling();
    let columns = "(PARCEL_ID NUMBER(10) PRIMARY KEY, CITY VARCHAR2(20), WEIGHT_KG NUMBER(5,1), CREATED_AT DATE, CHANGED_AT DATE)";
    source.execute(&format!("CREATE TABLE DEPOT.PARCEL {columns}"));
    target.execute(&format!(
        "CREATE TABLE ODS_PARCEL {columns}; CREATE TABLE ETL_MARK (TAB VARCHAR2(30), DONE_AT DATE)"
    ));
    target.insert("ETL_MARK", ["'ODS_PARCEL', NULL"]);
    target.insert("ODS_PARCEL", ["9, 'old', 1, NULL, DATE '2001-01-01'"]);
    source.insert(
        "DEPOT.PARCEL",
        [
            "1, 'Oslo', 1.5, DATE '2024-01-01', SYSDATE - 2",
            "2, 'Rome', 2, NULL, SYSDATE - 1",
        ],
    );
    let job = local(file("01"), source.endpoint(), target.endpoint(), |_| ());
    job.check().succeeds().says("MERGE");
    job.run().succeeds();
    job.verify().succeeds();
    assert_eq!(
        (
            target.count("ODS_PARCEL"),
            target.count("ETL_MARK WHERE DONE_AT IS NOT NULL")
        ),
        (2, 1)
    );

    source
        .execute("UPDATE DEPOT.PARCEL SET CITY = 'Bonn', CREATED_AT = NULL, CHANGED_AT = SYSDATE WHERE PARCEL_ID = 1");
    job.run().succeeds();
    assert_eq!(
        target.rows("SELECT CITY FROM ODS_PARCEL WHERE CREATED_AT IS NOT NULL"),
        ["Bonn"]
    );
}

#[test]
fn a_query_runs_once_its_variable_has_a_value() {
    let db = oracle_with(&["BILLING", "MART"]);
    db.execute(
        "CREATE TABLE BILLING.INVOICE (INV_ID NUMBER(9), BUYER VARCHAR2(9), BOOK_DAY VARCHAR2(8));
         CREATE TABLE BILLING.INVOICE_LINE (INV_ID NUMBER(9), LINE_NO NUMBER(3), AMOUNT NUMBER(9));
         CREATE TABLE MART.INVOICE_FACT (ID NUMBER(9), K2 NUMBER(3), BUYER VARCHAR2(9), AMOUNT NUMBER(9), PRIMARY KEY (ID, K2))",
    );
    db.insert(
        "BILLING.INVOICE",
        ["1, 'Ann', '20250701'", "2, 'Bo', '20250702'"],
    );
    db.insert("BILLING.INVOICE_LINE", ["1, 1, 5", "1, 2, NULL", "2, 1, 7"]);
    local(file("02"), db.endpoint(), db.endpoint(), |_| ())
        .check()
        .exits(2)
        .says("${bizdate} has no value");
    local(file("02"), db.endpoint(), db.endpoint(), |spec| {
        spec["variables"][0]["value"] = json!("20250701")
    })
    .run()
    .succeeds();
    assert_eq!(
        db.rows("SELECT * FROM MART.INVOICE_FACT ORDER BY 2"),
        ["1|1|Ann|5", "1|2|Ann|0"]
    );
}

#[test]
fn constants_and_expressions_reach_their_columns() {
    let source = oracle_with(&["HELPDESK"]);
    let target = Db::new(Kind::MariaDb);
    source.execute(r#"CREATE TABLE HELPDESK.TICKET (TICKET_ID NUMBER(9), "LEVEL" NUMBER(1), "Short Text" VARCHAR2(9), OPENED_AT DATE)"#);
    source.insert("HELPDESK.TICKET", ["1, 3, 'hi', DATE '2025-02-03'"]);
    target.execute(
        "CREATE TABLE ticket_copy (ticket_id INT PRIMARY KEY, level INT, `desc` TEXT, opened_day CHAR(8), region TEXT,
         is_live BOOLEAN, closed_by INT); INSERT INTO ticket_copy VALUES (1, 0, 'old', '', '', 0, 7)",
    );
    local(file("03"), source.endpoint(), target.endpoint(), |_| ())
        .run()
        .succeeds();
    assert_eq!(
        target.rows("SELECT * FROM ticket_copy"),
        ["1|3|hi|20250203|east|1|NULL"]
    );
}

#[test]
fn shards_fill_one_table_and_a_missing_one_is_an_error() {
    let source = Db::new(Kind::MariaDb);
    let target = Db::new(Kind::Postgres);
    for (id, shard) in ["00", "01", "02", "03", "legacy", "04"].iter().enumerate() {
        source.execute(&format!(
            "CREATE TABLE scan_{shard} (scan_id INT PRIMARY KEY); INSERT INTO scan_{shard} VALUES ({id})"
        ));
    }
    target.execute("CREATE SCHEMA staging; CREATE TABLE staging.scan_all AS SELECT 99 AS scan_id");
    let job = local(file("04"), source.endpoint(), target.endpoint(), |_| ());
    for _ in 0..2 {
        job.run().succeeds();
        assert_eq!(
            target.rows("SELECT * FROM staging.scan_all ORDER BY 1"),
            ["0", "1", "2", "3", "4"]
        );
    }
    source.execute("DROP TABLE scan_02");
    job.run().fails("TableNotFound").says("scan_02");
    assert_eq!(target.count("staging.scan_all"), 5);
}

#[test]
fn transformers_mask_and_filter_as_in_datax() {
    let source = Db::new(Kind::Postgres);
    let target = Doris::new(Flavor::StarRocks);
    source.execute(
        r#"CREATE TABLE member (member_id int PRIMARY KEY, mobile text, card_no bigint, postcode text, email text, "Tier" int, province text)"#,
    );
    source.insert(
        "member",
        [
            "999, '1', 1, '1', 'x', 1, '京'",
            "1000, '13812345678', 42, '100080', 'abc', 2, '京'",
            "1001, NULL, NULL, NULL, NULL, NULL, '沪'",
            "1002, '1', 1, '1', 'x', 1, '测试'",
        ],
    );
    target.create(
        "dim_member",
        "member_id INT NOT NULL, mobile STRING, card_no STRING, area STRING, email_md5 STRING, tier INT",
        "member_id",
    );
    local(file("05"), source.endpoint(), target.endpoint(), |_| ())
        .run()
        .succeeds();
    assert_eq!(
        target.rows("SELECT * FROM dim_member ORDER BY 1"),
        [
            "1000|138####5678|000000000042|10|900150983cd24fb0d6963f7d28e17f72|2",
            "1001|NULL|000000000000|NULL|d41d8cd98f00b204e9800998ecf8427e|NULL",
        ]
    );
}

#[test]
fn two_tables_replace_a_doris_table() {
    let source = oracle_with(&["FLEET"]);
    let target = Doris::new(Flavor::Doris);
    for year in [2024, 2025] {
        source.execute(&format!("CREATE TABLE FLEET.TRIP_{year} (TRIP_ID NUMBER(9) PRIMARY KEY, VAN_NO VARCHAR2(5), KM NUMBER(4), ENDED_AT DATE)"));
        source.insert(
            &format!("FLEET.TRIP_{year}"),
            [format!("{year}, 'v', 5, DATE '{year}-01-02'")],
        );
    }
    target.create(
        "ods_trip",
        "trip_id INT NOT NULL, van_no STRING, km INT, ended_at DATETIME",
        "trip_id",
    );
    target.execute("INSERT INTO ods_trip (trip_id) VALUES (1)");
    local(file("06"), source.endpoint(), target.endpoint(), |_| ())
        .run()
        .succeeds();
    assert_eq!(
        target.rows("SELECT * FROM ods_trip ORDER BY 1"),
        [
            "2024|v|5|2024-01-02 00:00:00",
            "2025|v|5|2025-01-02 00:00:00"
        ]
    );
}

const LOG_ALL: &str = "ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS";

#[test]
fn a_logminer_job_follows_from_its_scn() {
    let source = oracle_with(&["DEPOT"]);
    let target = Db::new(Kind::MariaDb);
    for table in ["parcel", "dock"] {
        source.execute(&format!(
            "CREATE TABLE DEPOT.{table} (id NUMBER(9) PRIMARY KEY); ALTER TABLE DEPOT.{table} {LOG_ALL}"
        ));
        target.execute(&format!("CREATE TABLE {table}_rt (id INT PRIMARY KEY)"));
    }
    source.insert("DEPOT.PARCEL", [1]);
    let scn = source.value("SELECT CURRENT_SCN + 1 FROM V$DATABASE");
    source.execute("INSERT INTO DEPOT.PARCEL VALUES (2); INSERT INTO DEPOT.DOCK VALUES (3)");
    let job = local(file("07"), source.endpoint(), target.endpoint(), |spec| {
        *spec = serde_json::from_str(
            &spec
                .to_string()
                .replace("48211907733", &scn)
                .replace("depot_live", &target.name),
        )
        .unwrap();
    });
    job.run().succeeds();
    assert_eq!(
        target.rows("SELECT id FROM parcel_rt UNION ALL SELECT id FROM dock_rt"),
        ["2", "3"]
    );
}

#[test]
fn a_flink_script_streams_into_doris() {
    let source = oracle_with(&["BILLING"]);
    let target = Doris::new(Flavor::Doris);
    source.execute(&format!(
        "CREATE TABLE BILLING.PAYMENT (PAY_ID NUMBER(9) PRIMARY KEY, PAYER VARCHAR2(9), AMOUNT NUMBER(18,2), PAID_AT TIMESTAMP(3));
         ALTER TABLE BILLING.PAYMENT {LOG_ALL}"
    ));
    target.create(
        "ods_payment",
        "pay_id BIGINT NOT NULL, payer_name STRING, amount DECIMAL(18,2), paid_at DATETIME(3)",
        "pay_id",
    );
    // The simulator has no redo of 2025.
    let job = local(file("08"), source.endpoint(), target.endpoint(), |spec| {
        spec["start"] = json!({"from": "Now"})
    });
    job.run().succeeds();
    source.insert("BILLING.PAYMENT", ["1, 'Ann', 2.25, NULL"]);
    job.run().succeeds();
    assert_eq!(
        target.rows("SELECT * FROM ods_payment"),
        ["1|Ann|2.25|NULL"]
    );
}

#[test]
fn flink_cdc_merges_tables_under_their_names() {
    let source = oracle_with(&["YARD"]);
    let target = Db::new(Kind::Postgres);
    for table in ["YARD.GATE_EAST", "YARD.GATE_WEST", "YARD.GATE_OLD"] {
        source.execute(&format!(
            "CREATE TABLE {table} (GATE_ID NUMBER(9) PRIMARY KEY, STATE VARCHAR2(9)); ALTER TABLE {table} {LOG_ALL}"
        ));
        source.insert(table, ["1, 'open'", "2, 'open'"]);
    }
    target.execute("CREATE TABLE gate (origin text, id int, state text, PRIMARY KEY (origin, id))");
    let job = local(file("11"), source.endpoint(), target.endpoint(), |_| ());
    job.run().succeeds();
    source.execute("UPDATE YARD.GATE_EAST SET STATE = 'shut' WHERE GATE_ID = 1");
    source.execute("DELETE FROM YARD.GATE_WEST WHERE GATE_ID = 2");
    job.run().succeeds();
    assert_eq!(
        target.rows("SELECT * FROM gate ORDER BY 1, 2"),
        ["GATE_EAST|1|shut", "GATE_EAST|2|open", "GATE_WEST|1|open"]
    );
}

#[test]
fn a_statement_set_becomes_one_stream() {
    let source = Logged::Postgres.db();
    let target = Db::new(Kind::Postgres);
    source.execute(
        "CREATE TABLE loan (id int PRIMARY KEY, isbn text, days int); CREATE TABLE book (isbn text PRIMARY KEY, title text);
         INSERT INTO loan VALUES (1, 'x', 30), (2, 'y', 7); INSERT INTO book VALUES ('x', 'one')",
    );
    target.execute(
        "CREATE TABLE long_loan (id int PRIMARY KEY, isbn text); CREATE TABLE title (isbn text PRIMARY KEY, title text)",
    );
    let job = local(file("12"), source.endpoint(), target.endpoint(), |_| ());
    job.run().succeeds();
    source.execute("UPDATE loan SET days = 37 - days; INSERT INTO book VALUES ('y', 'two')");
    job.run().succeeds();
    assert_eq!(target.rows("SELECT * FROM long_loan"), ["2|y"]);
    assert_eq!(target.rows("SELECT * FROM title"), ["x|ONE", "y|TWO"]);
}

#[test]
fn unnamed_columns_pair_by_position_and_every_filter_holds() {
    let filter = |column: usize, operator: &str, operand: &str| json!({"name": "dx_filter", "parameter": {"columnIndex": column, "paras": [operator, operand]}});
    for kind in [Kind::Postgres, Kind::MariaDb, Kind::Oracle] {
        let db = Db::new(kind);
        let folder = temp_dir();
        db.execute(
            "CREATE TABLE s (a {int}, b {varchar}(9)); CREATE TABLE t (n {int}, word {varchar}(9))",
        );
        db.insert(
            "s",
            ["1, 'x'", "2, 'test1'", "3, NULL", "4, 'a test'", "9, 'y'"],
        );
        let connection =
            json!({"jdbcUrl": "jdbc:postgresql://db/x", "querySql": "select a + 10, b from s"});
        let job = json!({"job": {"content": [{
            "reader": {"name": "rdbmsreader", "parameter": {"connection": connection}},
            "transformer": [filter(1, "like", "test.*"), filter(1, "=", "null"), filter(0, ">=", "19")],
            "writer": {"name": "rdbmswriter", "parameter": {"column": ["n, word"],
                "connection": {"jdbcUrl": "jdbc:postgresql://db/x", "table": "t"}}},
        }]}});
        std::fs::write(folder.path().join("job.json"), job.to_string()).unwrap();
        local(
            folder.path().join("job.json"),
            db.endpoint(),
            db.endpoint(),
            |_| (),
        )
        .run()
        .succeeds();
        assert_eq!(
            db.rows("SELECT * FROM t ORDER BY 1"),
            ["11|x", "14|a test"],
            "{kind:?}"
        );
    }
}

#[test]
fn a_hive_partition_becomes_one_of_an_iceberg_table() {
    let source = oracle_with(&["DEPOT"]);
    source.execute("CREATE TABLE DEPOT.SEAL (SEAL_ID NUMBER(10) PRIMARY KEY, SEALED_AT DATE)");
    let folder = temp_dir();
    let truncating = folder.path().join("job.json");
    let text = std::fs::read_to_string(file("09")).unwrap();
    std::fs::write(&truncating, text.replace("append", "truncate")).unwrap();
    let lake = Lake::folder();
    for (id, day) in [(1, "20240101"), (2, "20240102"), (3, "20240102")] {
        source.insert("DEPOT.SEAL", [format!("{id}, NULL")]);
        let target = lake.endpoint_with(json!({"partitionBy": {"seal": ["dt"]}}));
        let job = local(truncating.clone(), source.endpoint(), target, |spec| {
            spec["variables"][0]["value"] = day.into();
            spec["createTables"] = Value::Null;
        });
        job.run().succeeds();
    }
    assert_eq!(
        lake.rows("SELECT dt, count(*), max(seal_id) FROM @seal GROUP BY dt ORDER BY dt"),
        ["20240101|1|1", "20240102|3|3"]
    );
}
