//! What the topics hold.

use redoflow_e2e::kafka::Kafka;
use redoflow_e2e::{Db, Job, Kind};
use serde_json::json;

use crate::{ITEMS, ids, items, outline};

#[test]
fn a_stream_sends_each_change_once_and_rejects_what_is_too_large() {
    let (source, kafka) = (items(2), Kafka::any());
    source.execute("ALTER TABLE items ADD change_time int, ADD before_id int");
    let mut job = Job::stream(&source, &kafka, "tables: [{source: items}]");
    job.check().succeeds().says("keyed by (id)");
    assert!(kafka.topics().is_empty(), "a check creates nothing");
    job.run().succeeds();
    source.execute(
        "UPDATE items SET name = 'new' WHERE id = 1;
         UPDATE items SET id = 3 WHERE id = 2;
         DELETE FROM items WHERE id = 1;
         TRUNCATE items",
    );
    job.run().succeeds();
    let mut expected = vec![
        "- t",
        r#"{"id":1} r"#,
        r#"{"id":1} u"#,
        r#"{"id":1} d"#,
        r#"{"id":1} tombstone"#,
        r#"{"id":2} r"#,
        r#"{"id":2} d"#,
        r#"{"id":2} tombstone"#,
        r#"{"id":3} c"#,
    ];
    assert_eq!(outline(&kafka, ITEMS), expected);

    source.execute("INSERT INTO items VALUES (4, 'a'), (5, repeat('x', 2000000)), (6, 'b')");
    job.spec += "\nerrorLimit: {rows: 1}";
    job.run().reports("RowsRejected").says("max.message.bytes");
    expected.extend([r#"{"id":4} c"#, r#"{"id":6} c"#]);
    assert_eq!(outline(&kafka, ITEMS), expected);
    assert_eq!(kafka.read("redoflow_rejects.PREFIX").len(), 1);

    source.execute("INSERT INTO items VALUES (7, repeat('x', 2000000))");
    job.spec = "tables: [{source: items}]".into();
    job.run().fails("RowRejected").says("max.message.bytes");

    std::fs::remove_dir_all(job.state_dir()).unwrap();
    job.run().fails("StateMissing");
    assert_eq!(outline(&kafka, ITEMS), expected);
}

#[test]
fn a_job_sends_new_rows_and_deletes_as_plain_json() {
    let (source, kafka) = (Db::new(Kind::Sqlite), Kafka::any());
    source.execute(
        "CREATE TABLE \"sales €\" (id INTEGER PRIMARY KEY, price DECIMAL(6,2), day DATE, gone INTEGER, version INTEGER);
         INSERT INTO \"sales €\" VALUES (1, 12.5, '2024-02-29', 0, 1), (2, NULL, NULL, 0, 2)",
    );
    let spec =
        "tables: [{source: 'sales*', watermark: {columns: [version]}, deletes: {when: gone = 1}}]";
    let job = Job::sync(&source, kafka.endpoint(json!({"format": "Plain"})), spec);
    job.run().succeeds();
    source.execute("UPDATE \"sales €\" SET gone = 1, version = 3 WHERE id = 2");
    job.run().succeeds();

    let topic = "PREFIX.sales__";
    let expected = [
        r#"{"id":1} r"#,
        r#"{"id":2} r"#,
        r#"{"id":2} d"#,
        r#"{"id":2} tombstone"#,
    ];
    assert_eq!(outline(&kafka, topic), expected);
    let messages = kafka.read(topic);
    let first = messages.iter().find(|it| ids(&[(*it).clone()]) == [1]);
    assert_eq!(
        first.unwrap().value["after"],
        json!({"id": 1, "price": 12.5, "day": "2024-02-29", "gone": 0, "version": 1})
    );
}

#[test]
fn an_insert_by_watermark_sends_no_row_twice() {
    let (source, kafka) = (items(2), Kafka::any());
    let spec = "tables: [{source: items, writeMode: Insert, watermark: {columns: [id]}}]";
    let job = Job::sync(&source, &kafka, spec);
    job.plain(&["run", "--dry-run"]).succeeds();
    assert!(kafka.topics().is_empty(), "a preview creates nothing");
    let first_run = job.run().succeeds().never_says("trying again");
    first_run.says("\"written\": 2,");
    source.execute("INSERT INTO items VALUES (3, 'new')");
    job.run().succeeds();
    job.run().succeeds();
    let expected = [r#"{"id":1} r"#, r#"{"id":2} r"#, r#"{"id":3} r"#];
    assert_eq!(outline(&kafka, ITEMS), expected);
}

#[test]
fn a_new_snapshot_announces_its_gap_in_a_topic_of_its_own() {
    let (source, kafka) = (items(1), Kafka::any());
    let settings = json!({"tombstones": false, "decimals": "String"});
    source.execute("ALTER TABLE items ADD price numeric(6,2) DEFAULT 12.5");
    let job = Job::stream(
        &source,
        kafka.endpoint(settings),
        "tables: [{source: items}]",
    );
    job.run().succeeds();
    job.spawn(&["run", "--until-caught-up", "--snapshot"])
        .finish()
        .succeeds();
    source.execute("DELETE FROM items");
    job.run().succeeds();

    let expected = [r#"{"id":1} r"#, r#"{"id":1} r"#, r#"{"id":1} d"#];
    assert_eq!(outline(&kafka, ITEMS), expected);
    assert_eq!(kafka.read(ITEMS)[0].value["after"]["price"], "12.50");
    let gap = format!("{}.public.items gap", kafka.prefix);
    assert_eq!(outline(&kafka, "redoflow_gaps.PREFIX"), [gap]);
}
