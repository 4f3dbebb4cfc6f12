//! `make bench`: times redoflow beside its peers, checks each result against the source, and prints
//! ratios. PostgreSQL and MariaDB are real and durable. Oracle and Doris are simulators.

mod cluster;
mod copies;
mod debezium;
mod lake;
mod logs;
mod measure;
mod orders;
mod peers;
mod redo;
mod schema;
mod shapes;
mod soak;

const CASES: &[(&str, fn())] = &[
    ("existing", copies::into_an_existing_table),
    ("new", copies::into_a_new_table),
    ("schema", schema::a_whole_schema),
    ("upsert", copies::an_increment),
    ("nothing-new", copies::nothing_new),
    ("resync", copies::a_resync),
    ("merge", copies::an_oracle_merge),
    ("iceberg", lake::into_iceberg),
    ("parser", redo::parsing),
    ("catch-up", redo::catching_up),
    ("debezium", debezium::catching_up),
    ("latency", redo::latency),
    ("transactions", redo::large_and_many_transactions),
    ("from-postgres", logs::from_postgres),
    ("from-mysql", logs::from_mysql),
    ("from-mariadb", logs::from_mariadb),
    ("kafka", logs::kafka::catching_up),
    ("log-latency", logs::latency),
    ("log-transaction", logs::a_large_transaction),
    ("tables", shapes::other_tables),
    ("features", shapes::other_features),
    ("targets", shapes::other_targets),
];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if wanted == ["cluster"] {
        return cluster::operator_and_pod();
    } else if wanted == ["soak"] {
        return soak::soak();
    }
    let names: Vec<&str> = CASES.iter().map(|(name, _)| *name).collect();
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the cases are {names:?}, and, each alone, cluster and soak"
    );
    for (_, case) in CASES
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        case();
    }
}
