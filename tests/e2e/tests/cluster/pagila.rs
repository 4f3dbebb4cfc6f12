//! The Pagila sample database, from the scripts in the folder `PAGILA_DIR`, as a stream's source.
//! `make test-pagila-cluster` runs this.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::random_range;
use redoflow_e2e::cluster::{Namespace, SCRIPT, on_node, run};
use redoflow_e2e::{Db, Job, Logged, eventually, eventually_eq, sample};

use crate::STREAM;

const TABLES: &str = "actor address category city country customer film film_actor film_category \
    inventory language payment rental staff store";
/// Like pgbench's history, it has no primary key.
const VISITS: &str = "CREATE TABLE visit (token uuid NOT NULL UNIQUE, customer_id int, seen int)";

fn create_schema(db: &Db) {
    let script = sample::script("PAGILA_DIR", "pagila-schema.sql");
    db.execute(&script.replace("OWNER TO postgres", &format!("OWNER TO {}", db.name)));
    db.execute(VISITS);
}

/// Rents films out until it is told to stop, and gives the number of its transactions. Each client
/// keeps to rows of its own, so that none deadlock.
fn serve_customers(source: &Db, client: u32, clients: u32, stop: &AtomicBool) -> usize {
    let mut session = source.session();
    let own = |rows: u32| random_range(0..rows / clients) * clients + client + 1;
    let mut count = 0;
    while !stop.load(Ordering::Relaxed) {
        let (customer, film, copy) = (own(599), own(1000), own(4581));
        let (month, other_month) = (random_range(1..=7), random_range(1..=7));
        let newest =
            format!("(SELECT max(payment_id) FROM payment WHERE customer_id = {customer})");
        let more = match count % 5 {
            0 => format!("DELETE FROM payment WHERE payment_id = {newest}"),
            // The key changes, and the row moves to another partition.
            1 => format!(
                "UPDATE payment SET payment_date = '2022-{other_month}-20' WHERE payment_id = {newest}"
            ),
            2 => format!(
                "UPDATE film SET description = 'Seen {count} times', rating = 'PG', special_features = '{{Trailers}}' WHERE film_id = {film}"
            ),
            3 => format!("DELETE FROM visit WHERE customer_id = {customer} AND seen > 0"),
            _ => format!(
                "UPDATE rental SET return_date = now() WHERE customer_id = {customer} AND return_date IS NULL"
            ),
        };
        let end = if count % 23 == 0 {
            "ROLLBACK"
        } else {
            "COMMIT"
        };
        session.execute(&format!(
            "BEGIN;
             INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id) VALUES (clock_timestamp(), {copy}, {customer}, 1);
             INSERT INTO payment (customer_id, staff_id, rental_id, amount, payment_date) VALUES ({customer}, 1, currval('rental_rental_id_seq'), 2.99, '2022-{month}-10');
             UPDATE customer SET active = active + 1 WHERE customer_id = {customer};
             UPDATE visit SET seen = seen + 1 WHERE customer_id = {customer};
             INSERT INTO visit VALUES (gen_random_uuid(), {customer}, 0);
             {more}; {end}"
        ));
        count += 1;
        std::thread::sleep(Duration::from_millis(10));
    }
    count
}

/// With SIGKILL, once it runs.
fn kill_container(cluster: &Namespace) {
    eventually("the stream's container is killed", || {
        let pod = &cluster.get("pods")["items"][0];
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
        let id = id.unwrap_or_default().trim_start_matches("containerd://");
        !id.is_empty()
            && run(SCRIPT, &["ctr", "tasks", "kill", "-s", "KILL", id], "").code == Some(0)
    });
}

/// Ends the load also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs PAGILA_DIR, and takes minutes"]
fn it_streams_under_load_while_its_pod_is_killed() {
    let cluster = Namespace::new("pagila");
    let server = Logged::Postgres.server(on_node());
    let (source, target) = (Logged::Postgres.db_on(&server), server.db());
    create_schema(&source);
    source.execute(&sample::script("PAGILA_DIR", "pagila-data.sql"));
    source.execute("ALTER TABLE visit REPLICA IDENTITY FULL; ANALYZE");
    create_schema(&target);
    // Its triggers would stamp each updated row anew.
    target.execute("DROP FUNCTION last_updated CASCADE");
    let entries = TABLES
        .split(' ')
        .map(|table| format!("{{source: {table}}}, "));
    let spec = format!(
        "rateLimit: {{rowsPerSecond: 5000}}\ntables: [{}{{source: visit, primaryKey: [token]}}]",
        entries.collect::<String>()
    );

    let stop = AtomicBool::new(false);
    let transactions: usize = std::thread::scope(|scope| {
        let stopper = StopOnDrop(&stop);
        let (source, stop) = (&source, &stop);
        let clients = [0, 1, 2, 3]
            .map(|client| scope.spawn(move || serve_customers(source, client, 4, stop)));
        let await_progress = || {
            let wanted = source.value("SELECT max(rental_id) FROM rental");
            eventually("the target has caught up", || {
                target.count(&format!("rental WHERE rental_id > {wanted}")) > 0
            });
        };
        cluster.apply(&Job::stream(source, &target, &spec));
        eventually("the snapshot has begun", || target.count("film") > 0);
        kill_container(&cluster);
        cluster.await_condition(STREAM, "Ready=True Streaming");
        await_progress();
        kill_container(&cluster);
        await_progress();
        cluster.kubectl("delete pod --all --force --grace-period=0");
        await_progress();
        cluster.kubectl("delete pod --all");
        await_progress();
        drop(stopper);
        clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .sum()
    });
    println!("{transactions} transactions");

    for table in TABLES.split(' ').chain(["visit"]) {
        let digest = format!(
            "SELECT '{table}', count(*), md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t"
        );
        eventually_eq(|| target.rows(&digest), source.rows(&digest));
    }
    cluster
        .redoflow("trigger cdc/test --verify --wait")
        .succeeds();
    cluster.kubectl("delete cdc/test --timeout=3m");
    assert_eq!(source.count("pg_replication_slots"), 0);
}
