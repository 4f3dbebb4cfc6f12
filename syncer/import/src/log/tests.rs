use serde_json::{Value, json};

use crate::import;

/// The spec and the notes, or the refusal.
fn outcome(text: &str) -> Result<(Value, String), String> {
    let outcome = import(text, "job", None)
        .map(|it| (json!(it.resources[0])["spec"].take(), it.notes.join("\n")))
        .map_err(|error| error.message);
    assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    outcome
}

fn spec(text: &str) -> Value {
    outcome(text).unwrap().0
}

#[track_caller]
fn says(text: &str, note: &str) {
    let notes = outcome(text).unwrap().1;
    assert!(notes.contains(note), "{notes}");
}

#[track_caller]
fn refuses(text: &str, reason: &str) {
    let message = outcome(text).unwrap_err();
    assert!(message.contains(reason), "{message}");
}

fn sources(text: &str) -> String {
    let spec = spec(text);
    let tables = spec["tables"].as_array().unwrap().iter();
    tables
        .map(|it| it["source"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// A later option replaces an earlier one.
fn script(options: &str) -> String {
    format!(
        "CREATE TABLE src (id INT, at TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED) WITH (
           'username' = 'u', 'password' = 'hunter2', {options});
         CREATE TABLE dst (id INT, at TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED) WITH (
           'connector' = 'jdbc', 'url' = 'jdbc:postgresql://dw/x', 'table-name' = 't');
         INSERT INTO dst SELECT * FROM src;"
    )
}

fn cdc(server: &str, options: &str) -> String {
    let schema = if server == "mysql" {
        ""
    } else {
        "'schema-name' = 'app',"
    };
    script(&format!(
        "'connector' = '{server}-cdc', 'hostname' = 'db', 'database-name' = 'shop', {schema} 'table-name' = 't', {options}"
    ))
}

fn job(name: &str, mut reader: Value, extra: Value) -> String {
    reader["password"] = json!("hunter2");
    reader
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    let connection = json!([{"jdbcUrl": "jdbc:mysql://dw/x", "table": ["*"]}]);
    json!({"job": {"content": [{"reader": {"name": name, "parameter": reader},
        "writer": {"name": "mysqlwriter", "parameter": {"connection": connection}}}]}})
    .to_string()
}

fn binlog(extra: Value) -> String {
    job(
        "binlogreader",
        json!({"jdbcUrl": "jdbc:mysql://db/shop?password=hunter2", "host": "db"}),
        extra,
    )
}

fn pgwal(extra: Value) -> String {
    job(
        "pgwalsource",
        json!({"url": "jdbc:postgresql://db/shop", "tableList": ["app.t", "app.Big"]}),
        extra,
    )
}

#[test]
fn a_regular_expression_becomes_the_patterns_that_take_the_same_tables() {
    let names = |database: &str, table: &str| {
        cdc(
            "mysql",
            &format!("'database-name' = '{database}', 'table-name' = '{table}'"),
        )
    };
    for (database, table, expected) in [
        ("shop", "t_.*", "shop.t_*"),
        (r"^shop_\d{2}", "t_[0-3].+$", "shop_[0-9][0-9].t_[0-3]?*"),
        ("(eu|us)", "(?:a|b(_old)?)", "eu.{a,b,b_old} us.{a,b,b_old}"),
        ("(^(qa).*|q{2})", r"(t|t|a\$b)", "qa*.{t,a$b} qq.{t,a$b}"),
    ] {
        assert_eq!(sources(&names(database, table)), expected);
    }
    for (table, reason) in [
        (r"t_\d+", "exactly the same"),
        ("t_[0-9]*", "exactly the same"),
        ("t_*", "exactly the same"),
        ("(?!tmp).*", "exactly the same"),
        ("t[^a]", "exactly the same"),
        ("t[A-z]", "exactly the same"),
        ("t.{1,2}", "exactly the same"),
        ("a|b", "in parentheses"),
        ("a,b", "comma"),
        ("^t", "remove it"),
        ("*", "not a regular"),
        ("(t", "not a regular"),
        ("t)", "not a regular"),
        ("(a|b){99}", "limit"),
        ("((a{99}){99}){99}", "longer"),
        ("${table}", "no variables"),
    ] {
        refuses(&names("shop", table), reason);
    }
    refuses(&names("shop", &"(".repeat(50_000)), "cannot be imported");
}

#[test]
fn the_binlog_reader_takes_table_before_filter() {
    for (extra, expected) in [
        (json!({"table": []}), "shop.*"),
        (
            json!({"table": ["a", "crm.b", "c[12]"], "filter": "x.y"}),
            "shop.a crm.b shop.c[12]",
        ),
        (json!({"filter": r"shop\.t_.*,crm\..*"}), "shop.t_* crm.*"),
        (json!({"filter": "shop.*"}), "shop*.*"),
    ] {
        assert_eq!(sources(&binlog(extra)), expected);
    }
    refuses(
        &binlog(json!({"table": ["shop.t_.*"]})),
        r"write that dot as \.",
    );
    refuses(
        &binlog(json!({"jdbcUrl": "jdbc:mysql://db"})),
        "names no database",
    );
    let renaming = binlog(json!({})).replace(
        r#"{"reader""#,
        r#"{"nameMapping": {"tableMappings": {"shop": {"a": "b"}}}, "reader""#,
    );
    refuses(&renaming, "by a pattern");
}

#[test]
fn the_binlog_is_read_from_its_host_and_from_now() {
    let text = binlog(
        json!({"host": "::1", "port": "3307", "cat": "INSERT,update", "slaveId": 7,
        "start": {"journalName": "", "timestamp": 0}}),
    );
    let spec = spec(&text);
    assert_eq!(spec["source"]["url"], "jdbc:mysql://[::1]:3307/shop");
    assert_eq!(spec["start"], json!({"from": "Now"}));
    assert_eq!(spec["tables"][0]["operations"], json!(["Insert", "Update"]));
    for note in [
        "slaveId",
        "host and port",
        "start.from: Snapshot",
        "{schema}",
    ] {
        says(&text, note);
    }
    for start in [
        json!({"journalName": "b.1"}),
        json!({"journal-name": "b.1"}),
        json!({"timestamp": 5}),
    ] {
        refuses(&binlog(json!({"start": start})), "start.gtid");
    }
    refuses(&binlog(json!({"column": ["type", "after_id"]})), "History");

    let sql = "'connector' = 'binlog-x', 'url' = 'jdbc:mysql://db/shop', 'host' = 'db', 'table' = 'a,shop.b'";
    assert_eq!(sources(&script(sql)), "shop.{a,b}");
    refuses(&script(&format!("{sql}, 'position' = '4'")), "src.position");
}

#[test]
fn a_slot_is_never_shared() {
    let chunjun = pgwal(json!({"slotName": "old", "lsn": 0}));
    assert_eq!(sources(&chunjun), "app.t app.\"Big\"");
    for text in [chunjun, cdc("postgres", "'slot.name' = 'old'")] {
        assert_eq!(spec(&text)["source"]["postgres"], Value::Null);
        says(&text, "the slot old");
    }
    refuses(&pgwal(json!({"lsn": 99})), "an LSN");
    refuses(&pgwal(json!({"tableList": ["t"]})), "SCHEMA.TABLE");
    let sql = "'connector' = 'pgwal-x', 'url' = 'jdbc:postgresql://db/x', 'tableList' = 'a.b;a.c'";
    assert_eq!(sources(&script(sql)), "a.{b,c}");

    for (mode, expected) in [
        ("disabled", json!({"publication": "p"})),
        ("filtered", Value::Null),
    ] {
        let options = format!(
            "'decoding.plugin.name' = 'pgoutput', 'debezium.publication.name' = 'p',
             'debezium.publication.autocreate.mode' = '{mode}'"
        );
        assert_eq!(
            spec(&cdc("postgres", &options))["source"]["postgres"],
            expected
        );
    }
}

#[test]
fn flink_cdc_gets_a_url() {
    for (server, options, url) in [
        (
            "mysql",
            "'jdbc.properties.useSSL' = 'false', 'jdbc.properties.trust-password' = 'a&hunter2'",
            "jdbc:mysql://db:3306/shop?useSSL=false",
        ),
        (
            "mysql",
            "'database-name' = 's.*', 'port' = '1'",
            "jdbc:mysql://db:1/",
        ),
        (
            "postgres",
            "'debezium.database.sslmode' = 'require'",
            "jdbc:postgresql://db:5432/shop?sslmode=require",
        ),
        ("oracle", "", "jdbc:oracle:thin:@db:1521:shop"),
        (
            "oracle",
            "'debezium.database.pdb.name' = 'P'",
            "jdbc:oracle:thin:@//db:1521/P",
        ),
        (
            "oracle",
            "'url' = 'jdbc:oracle:thin:u/hunter2@//o/S'",
            "jdbc:oracle:thin:@//o/S",
        ),
    ] {
        assert_eq!(spec(&cdc(server, options))["source"]["url"], url);
    }
}

#[test]
fn flink_cdc_starts_where_it_did_or_is_refused() {
    let start = |server, mode: &str, options: &str| {
        let options = options.replace("'.", "'scan.startup.specific-offset.");
        cdc(
            server,
            &format!("'scan.startup.mode' = '{mode}', {options}"),
        )
    };
    let set = "3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5";
    for (text, expected) in [
        (cdc("postgres", ""), json!({"from": "Snapshot"})),
        (start("oracle", "LATEST-OFFSET", ""), json!({"from": "Now"})),
        (
            start("oracle", "specific-offset", "'.scn' = '42'"),
            json!({"from": "Scn", "scn": "42"}),
        ),
        (
            start(
                "mysql",
                "specific-offset",
                &format!("'.gtid-set' = '{set}', '.skip-rows' = '0'"),
            ),
            json!({"from": "Gtid", "gtid": set}),
        ),
    ] {
        assert_eq!(spec(&text)["start"], expected);
    }
    for (server, mode, options, reason) in [
        (
            "mysql",
            "specific-offset",
            "'.file' = 'b.1', '.pos' = '4'",
            "gtid-set",
        ),
        (
            "mysql",
            "specific-offset",
            "'.gtid-set' = 'x', '.skip-rows' = '2'",
            "inside a transaction",
        ),
        ("mysql", "timestamp", "", "at a time"),
        ("mysql", "earliest-offset", "", "use initial"),
        ("mysql", "snapshot", "", "SyncJob"),
        ("postgres", "committed-offset", "", "slot"),
        (
            "postgres",
            "initial",
            "'debezium.snapshot.mode' = 'never'",
            "disagree",
        ),
    ] {
        refuses(&start(server, mode, options), reason);
    }
}

#[test]
fn no_option_of_flink_cdc_is_lost_in_silence() {
    let text = cdc(
        "mysql",
        "'server-id' = '5400-5404', 'server-time-zone' = 'Asia/Shanghai', 'debezium.skipped.operations' = 'd'",
    );
    assert_eq!(
        spec(&text)["tables"][0]["operations"],
        json!(["Insert", "Update"])
    );
    says(&text, "server-id");
    says(&text, "AT TIME ZONE 'Asia/Shanghai'");
    for key in [
        "debezium.column.mask.with.3.chars",
        "debezium.database.sslpassword",
    ] {
        refuses(&cdc("postgres", &format!("'{key}' = 'hunter2'")), key);
    }
    refuses(
        &cdc(
            "mysql",
            "'scan.read-changelog-as-append-only.enabled' = 'true'",
        ),
        "History",
    );
    let hinted = cdc("mysql", "").replace("src;", "src /*+ OPTIONS('table-name' = 'u') */;");
    refuses(&hinted, "OPTIONS hint");
    spec(&hinted.replace("/*+", ";-- /*+"));
    refuses(&cdc("mysql", "").replace("'t');", "'t') LIKE src;"), "LIKE");
}

#[test]
fn a_column_that_flink_fills_in_is_not_read_from_the_table() {
    let with = |column: &str, table: &str| {
        cdc("mysql", &format!("'table-name' = '{table}'")).replacen("at TIMESTAMP(3)", column, 1)
    };
    let name = "at STRING METADATA FROM 'table_name' VIRTUAL";
    let tables = &spec(&with(name, "t_(a|b)"))["tables"];
    assert_eq!(tables[1]["source"], "shop.t_b");
    assert_eq!(
        tables[1]["columns"][1],
        json!({"target": "at", "expression": "'t_b'"})
    );
    refuses(&with(name, "t_.*"), "METADATA table_name");
    refuses(
        &with("op_ts TIMESTAMP_LTZ(3) METADATA VIRTUAL", "t"),
        "METADATA op_ts",
    );
    refuses(
        &with("at AS PROCTIME()", "t").replace("SELECT *", "SELECT id, at"),
        "computed",
    );
}
