//! `make demo`: runs `examples/orders.yaml` and `examples/users.yaml` against `oracle-sim`, and
//! `examples/shop.yaml` against real PostgreSQL. Inside the test cluster they run in pods and write
//! to PostgreSQL, and anywhere else through `redoflow run` into SQLite.

use std::path::Path;
use std::process::Command;

use redoflow_e2e::cluster::{self, Namespace};
use redoflow_e2e::{Db, Kind, Logged, Options, binary, eventually_eq, temp_dir};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// A source, and what the demo does with it.
struct Script {
    /// Of its Secret.
    name: &'static str,
    examples: &'static [&'static str],
    tables: &'static str,
    changes: &'static str,
    /// Tables, each with the column to show.
    shown: &'static [(&'static str, &'static str)],
}

const ERP: Script = Script {
    name: "erp",
    examples: &["orders", "users"],
    tables: "
    CREATE TABLE orders (id NUMBER(10) PRIMARY KEY, status VARCHAR2(10), updated_at TIMESTAMP);
    CREATE TABLE users (id NUMBER(10) PRIMARY KEY, name VARCHAR2(20), password_hash VARCHAR2(64));
    ALTER TABLE users ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;
    INSERT INTO orders VALUES (1, 'open', LOCALTIMESTAMP);
    INSERT INTO users VALUES (1, 'Ann', 'x');
    INSERT INTO users VALUES (2, 'Bo', 'y')",
    changes: "
    UPDATE orders SET status = 'paid', updated_at = LOCALTIMESTAMP WHERE id = 1;
    INSERT INTO orders VALUES (2, 'open', LOCALTIMESTAMP);
    UPDATE users SET name = 'Anna' WHERE id = 1;
    DELETE FROM users WHERE id = 2;
    INSERT INTO users VALUES (3, 'Cy', 'z')",
    shown: &[("orders", "status"), ("users", "name")],
};

const SHOP: Script = Script {
    name: "shop",
    examples: &["shop"],
    tables: "
    CREATE TABLE products (id int PRIMARY KEY, name text);
    INSERT INTO products VALUES (1, 'tea'), (2, 'milk')",
    changes: "
    UPDATE products SET name = 'green tea' WHERE id = 1;
    DELETE FROM products WHERE id = 2;
    INSERT INTO products VALUES (3, 'honey')",
    shown: &[("products", "name")],
};

fn main() {
    if std::env::var_os("REDOFLOW_TEST_KUBECONFIG").is_some() {
        in_cluster()
    } else {
        on_this_machine()
    }
}

fn step(text: &str) {
    println!("\n== {text}");
}

fn secret(name: &str, url: &str, user: &str, password: &str) -> String {
    let data = serde_json::json!({"url": url, "username": user, "password": password});
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {data}\n---\n")
}

/// Makes the sources' tables, and gives their Secrets.
fn fill(sources: &[(Script, Db)]) -> String {
    let fill_one = |(script, db): &(Script, Db)| {
        db.execute(script.tables);
        secret(script.name, &db.url(), &db.name, &db.password)
    };
    sources.iter().map(fill_one).collect()
}

fn examples(sources: &[(Script, Db)]) -> impl Iterator<Item = &str> {
    sources
        .iter()
        .flat_map(|(script, _)| script.examples)
        .copied()
}

/// Shows the target once it has the sources' rows.
fn show(sources: &[(Script, Db)], read_target: impl Fn(&str) -> Vec<String>) {
    for (script, source) in sources {
        for (table, column) in script.shown {
            let query = format!("SELECT id || ' ' || {column} FROM {table} ORDER BY id");
            eventually_eq(|| read_target(&query), source.rows(&query));
            println!("{table} in the target: {}", read_target(&query).join(", "));
        }
    }
}

fn change(sources: &[(Script, Db)]) {
    for (Script { name, changes, .. }, source) in sources {
        step(&format!("Changing the source {name}:{changes}"));
        source.execute(changes);
    }
}

fn show_slots(shop: &Db) {
    let slots = shop.rows("SELECT slot_name FROM pg_replication_slots");
    println!("replication slots in shop: [{}]", slots.join(", "));
}

fn postgres(options: Options) -> Db {
    Logged::Postgres.db_on(&Logged::Postgres.server(options))
}

fn in_cluster() {
    step("Installing the chart, and starting PostgreSQL and a simulated Oracle");
    let namespace = Namespace::new("demo");
    let shop = postgres(cluster::on_node());
    let target = shop.server().db();
    let sources = [(ERP, cluster::reachable(Kind::Oracle)), (SHOP, shop)];
    let secrets =
        fill(&sources) + &secret("warehouse", &target.url(), &target.name, &target.password);
    namespace.try_kubectl("apply -f -", &secrets).succeeds();
    step("kubectl apply -f examples/orders.yaml -f examples/users.yaml -f examples/shop.yaml");
    for example in examples(&sources) {
        let manifest = std::fs::read_to_string(format!("{EXAMPLES}/{example}.yaml")).unwrap();
        let applied = namespace.try_kubectl("apply -f -", &manifest).succeeds();
        print!("{}", applied.stdout);
    }
    namespace.kubectl("wait --for=condition=Ready --timeout=3m sj/orders cdc/users cdc/shop");
    let sync = || {
        step("redoflow trigger sj/orders --wait");
        let run = namespace.redoflow("trigger sj/orders --wait").succeeds();
        print!("{}", run.stdout);
        show(&sources, |query| target.rows_or_none(query));
    };
    sync();
    change(&sources);
    sync();
    let shown_kubectl = |words: &str| {
        step(&format!("kubectl {words}"));
        print!("{}", namespace.kubectl(words).stdout);
        show_slots(&sources[1].1);
    };
    shown_kubectl("get redoflow");
    shown_kubectl("delete cdc/shop");
}

fn has_postgres() -> bool {
    std::env::var_os("POSTGRES_TOOLS").is_some()
        || Path::new("/usr/lib/postgresql").exists()
        || Command::new("initdb").arg("--version").output().is_ok()
}

fn on_this_machine() {
    step("Starting a simulated Oracle");
    let mut sources = vec![(ERP, Db::simulator(Options::default()))];
    if has_postgres() {
        step("Starting PostgreSQL");
        sources.push((SHOP, postgres(Options::default())));
    } else {
        println!("PostgreSQL is not installed, so examples/shop.yaml is left out.");
    }
    let folder = temp_dir();
    let secrets = fill(&sources) + &secret("warehouse", "sqlite:warehouse.db", "", "");
    std::fs::write(folder.path().join("secrets.yaml"), secrets).unwrap();
    let redoflow = |words: &str, example: &str| {
        step(&format!(
            "redoflow {words} -f examples/{example}.yaml -f secrets.yaml"
        ));
        let status = Command::new(binary("redoflow"))
            .args(words.split(' '))
            .args([
                "-f",
                &format!("{EXAMPLES}/{example}.yaml"),
                "-f",
                "secrets.yaml",
            ])
            .current_dir(&folder)
            .status();
        assert!(status.unwrap().success());
    };
    let sync = || {
        for example in examples(&sources) {
            redoflow("run --until-caught-up", example);
        }
        let target = rusqlite::Connection::open(folder.path().join("warehouse.db")).unwrap();
        println!();
        show(&sources, |query| {
            target
                .prepare(query)
                .unwrap()
                .query_map([], |row| row.get(0))
                .unwrap()
                .map(Result::unwrap)
                .collect()
        });
    };
    sync();
    change(&sources);
    sync();
    if let Some((_, shop)) = sources.get(1) {
        show_slots(shop);
        redoflow("checkpoint reset", "shop");
        show_slots(shop);
    }
}
