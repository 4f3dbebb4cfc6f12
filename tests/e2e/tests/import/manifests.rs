//! What the manifests say, and what the command says beside them.

use redoflow_e2e::temp_dir;
use serde_json::{Value, json};

use crate::{file, import, spec_of};

#[track_caller]
fn has(number: &str, expected: Value) {
    let spec = spec_of(file(number));
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(
            spec.pointer(pointer).unwrap_or(&Value::Null),
            value,
            "{pointer} in {spec:#}"
        );
    }
    assert_eq!(spec["createTables"], "Never");
}

#[test]
fn addresses_limits_and_modes_are_kept() {
    has(
        "01",
        json!({"/source/url": "jdbc:oracle:thin:@192.0.2.21:1521:depot", "/parallelism": 3, "/batchSize": 2000,
        "/errorLimit": null, "/runPolicy": "Manual", "/variables": null, "/tables/0/splitBy": "PARCEL_ID"}),
    );
    has(
        "02",
        json!({"/parallelism": 1, "/tables/0/primaryKey": ["ID", "K2"], "/variables": [{"name": "bizdate"}]}),
    );
    has(
        "03",
        json!({"/parallelism": 2, "/rateLimit": {"bytesPerSecond": 4_194_304}, "/errorLimit": {"rows": 10},
        "/tables/0/splitBy": null, "/tables/0/where": null, "/target/sessionSql": ["set session time_zone='+08:00'"]}),
    );
    has(
        "04",
        json!({"/parallelism": 4, "/batchSize": 512, "/tables/0/writeMode": "Insert", "/tables/0/where": null,
        "/source/url": "jdbc:mysql://scan-replica.example.com:3306,scan-primary.example.com:3306/scans?useSSL=false"}),
    );
    has(
        "05",
        json!({"/parallelism": 2, "/rateLimit": {"rowsPerSecond": 10_000}, "/errorLimit": {"percent": "1"},
        "/target/url": "starrocks://sr-fe1.example.com:8030,sr-fe2.example.com:8030/dim", "/target/doris/queryPort": 9030}),
    );
    has(
        "06",
        json!({"/parallelism": 6, "/rateLimit": null, "/errorLimit": null, "/target/url": "doris://192.0.2.61:8030/ods"}),
    );
    has(
        "07",
        json!({"/start": {"from": "Scn", "scn": "48211907733"}, "/tables/1/target": "depot_live.dock_rt",
        "/tables/0/operations": ["Insert", "Update", "Delete"]}),
    );
    has(
        "08",
        json!({"/start": {"from": "Time", "time": "2025-07-01T00:00:00Z"}, "/parallelism": 2}),
    );
    has(
        "10",
        json!({"/source/url": "jdbc:mysql://waybill-db.example.com:3307/freight?useSSL=false",
        "/target/url": "doris://doris-fe.example.com:8030/ods", "/start": {"from": "Snapshot"},
        "/tables/0/source": "freight.waybill_[0-9][0-9]", "/tables/0/target": "waybill",
        "/tables/0/operations": ["Insert", "Update"], "/tables/0/filter": "city <> 'test'"}),
    );
}

#[test]
fn what_is_left_out_is_named() {
    assert!(
        import(file("02"), &[])
            .stderr
            .contains("${bizdate} needs a value")
    );
    import(file("01"), &[])
        .says("fetchSize")
        .says("kubectl create secret generic 01-oracle-upsert-source");
    import(file("08"), &["-o", "json"]).says("lookup.cache-type");
    import(file("09"), &[])
        .says("CREATE TABLE ods.seal (seal_id BIGINT, sealed_at TIMESTAMP_NTZ, dt STRING) USING iceberg PARTITIONED BY (dt)")
        .says("a second run adds its rows again")
        .says("--from-literal=AWS_SECRET_ACCESS_KEY");
    let folder = temp_dir();
    let to_ftp = folder.path().join("job.json");
    let text = std::fs::read_to_string(file("09")).unwrap();
    std::fs::write(&to_ftp, text.replace("hdfswriter", "ftpwriter")).unwrap();
    assert_eq!(import(to_ftp, &[]).exits(2).says("ftpwriter").stdout, "");
}

#[test]
fn a_schedule_is_checked_and_replaces_the_trigger() {
    let spec = &import(file("01"), &["--schedule", "0 2 * * *", "-o", "json"])
        .succeeds()
        .json["resources"][0]["spec"];
    assert_eq!(
        (&spec["schedule"], &spec["runPolicy"]),
        (&json!("0 2 * * *"), &Value::Null)
    );
    import(file("01"), &["--schedule", "nightly"])
        .exits(2)
        .says("schedule");
    import(file("07"), &["--schedule", "@daily"])
        .exits(2)
        .says("CdcStream");
}

#[test]
fn a_job_means_the_same_however_it_was_saved() {
    let folder = temp_dir();
    for number in ["04", "08", "10"] {
        let clean = spec_of(file(number));
        let copy = folder.path().join(file(number).file_name().unwrap());
        let windows = format!(
            "\u{feff}{}",
            std::fs::read_to_string(file(number))
                .unwrap()
                .replace('\n', "\r\n")
        );
        for bytes in [
            windows.clone().into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ] {
            std::fs::write(&copy, bytes).unwrap();
            assert_eq!(spec_of(copy.clone()), clean);
        }
    }
}

/// kubectl reads YAML 1.1, in which these are booleans.
#[test]
fn columns_named_like_booleans_are_quoted() {
    let folder = temp_dir();
    let text = std::fs::read_to_string(file("06"))
        .unwrap()
        .replace("VAN_NO", "NO")
        .replace("\"km\"", "\"y\"");
    std::fs::write(folder.path().join("job.json"), text).unwrap();
    import(folder.path().join("job.json"), &[])
        .succeeds()
        .says("source: \"NO\"")
        .says("target: \"y\"");
}
