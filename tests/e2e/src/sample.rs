//! Sample databases, whose scripts are not part of the project.

use std::path::Path;

pub use crate::oracle::statements;
use crate::{Db, Job, Session};

/// Moves a whole schema.
pub const WHOLE: &str = "copySchema: true\ntables: [{source: '*'}]";

/// A script in the folder that the environment variable `folder` names.
pub fn script(folder: &str, file: &str) -> String {
    let folder =
        std::env::var(folder).unwrap_or_else(|_| panic!("{folder} must name the folder of {file}"));
    let path = Path::new(&folder).join(file);
    std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
}

/// Copies the source's whole schema twice. After each run, `tables` must have their numbers of rows
/// and equal their sources, as the databases' own clients read them. The second run must write
/// nothing.
#[track_caller]
pub fn loads_twice(source: &Db, target: &Db, tables: &[(&str, usize)]) {
    let job = Job::sync(
        source,
        target,
        &format!("tables: [{{source: '{}.*'}}]", source.schema()),
    );
    let total: usize = tables.iter().map(|(_, rows)| rows).sum();
    let mut source_session = source.session();
    let mut target_session = target.session();
    for written in [total, 0] {
        let run = job.run().succeeds();
        assert_eq!(run.json["rows"]["written"], written, "{}", run.output());
        for &(table, rows) in tables {
            let expected = sorted_rows(&mut source_session, table);
            let found = sorted_rows(&mut target_session, table);
            assert_eq!((expected.len(), found.len()), (rows, rows), "{table}");
            assert_eq!(
                found
                    .iter()
                    .zip(&expected)
                    .find(|(found, expected)| found != expected),
                None,
                "{table}"
            );
        }
    }
}

fn sorted_rows(session: &mut Session, table: &str) -> Vec<String> {
    let mut rows = session.rows(&format!("SELECT * FROM {table}"));
    rows.sort();
    rows
}
