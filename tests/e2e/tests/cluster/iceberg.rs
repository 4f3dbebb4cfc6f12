//! A pod that writes to Iceberg.

use redoflow_e2e::cluster::{NODE, Namespace, reachable};
use redoflow_e2e::{Endpoint, Job, Kind, Lake};

use crate::{JOB, T, USERS};

#[test]
fn a_pod_gets_its_keys_from_the_secret_and_writes_through_the_catalog() {
    let cluster = Namespace::new("iceberg");
    let source = reachable(Kind::Postgres);
    source.execute(USERS);
    let in_a_folder = Job::sync(&source, Endpoint::new("iceberg:/tmp/lake"), T);
    let refusal = cluster.try_kubectl("apply -f -", &in_a_folder.manifest());
    refusal.exits(1).says("would vanish");

    let lake = Lake::catalog_on(NODE);
    cluster.apply(&Job::sync(&source, &lake, T));
    cluster.await_condition(JOB, "Ready=True Succeeded");
    assert_eq!(lake.rows("SELECT * FROM @t"), ["1|a"]);
}
