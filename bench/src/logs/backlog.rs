//! Transactions of 60 inserts, 30 updates and 10 deletes, which touch no row twice.

use redoflow_e2e::{Db, Kind};

use crate::measure::rows;
use crate::orders;

pub struct Backlog<'a>(&'a Db);

fn first_rows() -> u64 {
    rows() / 2
}

impl<'a> Backlog<'a> {
    /// Fills `orders`, and puts the rows that are to be inserted in a table beside it.
    pub fn stage(db: &'a Db) -> Backlog<'a> {
        orders::fill(db, first_rows(), first_rows() + rows() * 6 / 10);
        db.execute(
            "CREATE TABLE staged AS SELECT * FROM orders; ALTER TABLE staged ADD PRIMARY KEY (id); TRUNCATE TABLE orders",
        );
        orders::fill(db, 0, first_rows());
        db.execute(match db.kind {
            Kind::Postgres => "VACUUM ANALYZE",
            _ => "ANALYZE TABLE orders, staged",
        });
        Backlog(db)
    }

    pub fn write(self) {
        let mut session = self.0.session();
        let range = |first: u64, length| format!("id BETWEEN {first} AND {}", first + length - 1);
        for number in 0..rows() / 100 {
            let inserted = range(first_rows() + 60 * number + 1, 60);
            let updated = range(50 * number + 1, 30);
            let deleted = range(50 * number + 31, 10);
            session.execute(&format!(
                "BEGIN; INSERT INTO orders SELECT * FROM staged WHERE {inserted};
                 UPDATE orders SET status = 'changed' WHERE {updated}; DELETE FROM orders WHERE {deleted}; COMMIT"
            ));
        }
    }

    pub fn write_at_once(self) {
        self.0.execute(
            "BEGIN; UPDATE orders SET status = 'changed' WHERE (id - 1) % 50 < 30;
             DELETE FROM orders WHERE (id - 1) % 50 BETWEEN 30 AND 39; INSERT INTO orders SELECT * FROM staged; COMMIT",
        );
    }
}
