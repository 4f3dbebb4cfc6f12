//! What is refused, and logging in.

use redoflow_e2e::kafka::{Kafka, Refusal, Request};
use redoflow_e2e::{Certificates, Job};
use serde_json::json;

use crate::{ITEMS, ids, items};

const TABLES: &str = "tables: [{source: items}]";

#[test]
fn a_check_finds_what_a_run_would_refuse() {
    let (source, kafka) = (items(1), Kafka::mock());
    let check = |settings, spec: &str| Job::sync(&source, kafka.endpoint(settings), spec).check();
    for (name, value, advice) in [
        ("acks", "0", "cannot be set"),
        ("enable.idempotence", "false", "cannot be set"),
        ("transactional.id", "mine", "cannot be set"),
        ("partitioner", "random", "cannot be set"),
        ("security.protocol", "ssl", "use `tls`"),
        ("lingr.ms", "1", "did you mean linger.ms?"),
        ("linger.ms", "soon", "linger.ms"),
        ("compression.type", "zstd", "zstd"),
        ("sasl.mechanism", "PLAIN", "give `secretRef`"),
    ] {
        let settings = json!({"properties": {name: value}});
        check(settings, TABLES).fails("InvalidSpec").says(advice);
    }
    for option in [
        "writeMode: Overwrite",
        "versionColumn: id",
        "writeMode: Update",
    ] {
        let spec = format!("tables: [{{source: items, {option}}}]");
        check(json!({}), &spec).fails("Unsupported").says("topic");
    }

    let compared = format!("{TABLES}\nverifyEvery: 1h");
    check(json!({}), &compared).fails("InvalidSpec");

    source.execute("CREATE TABLE places (id int PRIMARY KEY, at point)");
    let places = "tables: [{source: places}]";
    check(json!({}), places)
        .fails("TypeUnsupported")
        .says("at (point)");
    check(json!({"format": "Plain"}), places).succeeds();

    kafka.refuse(
        Request::InitProducerId,
        Refusal::TransactionalIdAuthorizationFailed,
    );
    check(json!({}), TABLES)
        .fails("PermissionDenied")
        .says("transactional id");
    kafka.refuse(Request::InitProducerId, Refusal::InvalidTransactionTimeout);
    check(json!({}), TABLES)
        .fails("InvalidSpec")
        .says("transaction.max.timeout.ms");
    kafka.refuse_topic(ITEMS, Refusal::TopicAuthorizationFailed);
    check(json!({}), TABLES)
        .fails("PermissionDenied")
        .says("public.items");
}

#[test]
fn tls_verifies_the_broker_and_presents_a_certificate() {
    let (source, kafka) = (items(2), Kafka::mock());
    let certificates = Certificates::generate();
    let port = kafka.serve_tls(&certificates);
    let job = |host: &str, authority: &str| {
        let target = kafka
            .endpoint(json!({}))
            .url(format!("kafka://{host}:{port}"));
        let target = target
            .tls("ca.crt", &certificates.text(authority))
            .tls("tls.crt", &certificates.text("client.crt"))
            .tls("tls.key", &certificates.text("client.key"));
        Job::sync(&source, target, TABLES)
    };
    kafka.advertise(&format!("localhost:{port}"));
    job("localhost", "other-ca.crt").check().fails("TlsFailed");
    job("127.0.0.1", "ca.crt").check().fails("TlsFailed");
    job("localhost", "ca.crt").run().succeeds();

    // The mock has no SASL, so all that shows is that the client insists on it.
    let mut with_login = job("localhost", "ca.crt");
    with_login.target = with_login.target.clone().login("app", "s3cret-word");
    with_login
        .check()
        .fails("AuthenticationFailed")
        .never_says("s3cret-word");

    kafka.advertise(&kafka.servers);
    assert_eq!(ids(&kafka.read(ITEMS)), [1, 2]);
}

#[test]
#[ignore = "needs the broker of `make test-real`"]
fn sasl_logs_in_to_a_real_broker() {
    let (source, kafka) = (items(1), Kafka::any());
    let servers = std::env::var("KAFKA_SASL_SERVERS").unwrap();
    let job = |password| {
        let target = kafka.endpoint(json!({"properties": {"sasl.mechanism": "PLAIN"}}));
        let target = target
            .url(format!("kafka://{servers}"))
            .login("app", password);
        Job::sync(&source, target, TABLES)
    };
    job("wrong").check().fails("AuthenticationFailed");
    job("Tiger_4711").run().succeeds();
    assert_eq!(ids(&kafka.read(ITEMS)), [1]);
}
