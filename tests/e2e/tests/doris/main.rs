//! Doris and StarRocks as the targets of a SyncJob. Every result here rests on `doris-sim`.

use redoflow_e2e::{Db, Doris, Flavor, Job, Kind, Proxy};

/// Runs each function once for each flavor, as `FUNCTION::FLAVOR`.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn doris() {
                super::$test(crate::Pair::new(redoflow_e2e::Flavor::Doris));
            }

            #[test]
            fn starrocks() {
                super::$test(crate::Pair::new(redoflow_e2e::Flavor::StarRocks));
            }
        }
    )+};
}

mod faults;
mod modes;
mod rivals;
mod simulator;
mod values;

struct Pair {
    source: Db,
    target: Doris,
}

impl Pair {
    /// The source has the table `t (id, name)`, without rows.
    fn new(flavor: Flavor) -> Pair {
        let source = Db::new(Kind::Postgres);
        source.execute("CREATE TABLE t (id int PRIMARY KEY, name varchar(40))");
        Pair { source, target: Doris::new(flavor) }
    }

    fn job(&self, spec: &str) -> Job {
        Job::sync(&self.source, &self.target, spec)
    }

    /// `link` leads to the back end.
    fn job_through(&self, link: &Proxy, spec: &str) -> Job {
        Job::sync(&self.source, self.target.endpoint_with(serde_json::json!({"backends": [link.address()]})), spec)
    }

    fn fill(&self, first: u64, last: u64) {
        self.source.execute(&format!("INSERT INTO t SELECT n, 'n' || n FROM generate_series({first}, {last}) n"));
    }

    #[track_caller]
    fn rows(&self) -> Vec<String> {
        self.target.rows("SELECT * FROM t ORDER BY 1")
    }
}

const T: &str = "tables: [{source: t}]";
const COLUMNS: &str = "id INT NOT NULL, name VARCHAR(30)";
