//! Generated cases, judged by a model. From a seed come two schemas, a spec and a history
//! ([`draw`]). They are played on databases ([`play`]), and after each command the target, as its
//! own client reads it, is held to the [`model`]. Those modules are a SyncJob's, and [`stream`] has
//! the same for a CdcStream. [`schemas`] has the cases of `copySchema`. Oracle and Doris
//! are simulators.
//!
//! | Variable | Sets |
//! |---|---|
//! | `DIFFERENTIAL_KIND` | `jobs`, `streams` or `schemas` alone; the Makefile picks the test by it |
//! | `DIFFERENTIAL_SOURCE` | a stream's sources, such as `oracle,postgres,mysql,mariadb` |
//! | `DIFFERENTIAL_SEED`, `DIFFERENTIAL_CASES` | the first seed, and how many cases follow from it |
//! | `DIFFERENTIAL_WITH` | text that one of a case's features must hold, such as `Keyless`; other seeds are passed over |
//! | `DIFFERENTIAL_WITHOUT` | texts, with commas between them; features that hold one are left out of each case |
//! | `DIFFERENTIAL_FEATURES` | the only features that are drawn, to replay a shrunk case |
//! | `DIFFERENTIAL_SHRINK` | how many groups of failures have their first case shrunk |
//! | `DIFFERENTIAL_WORKERS` | how many cases run side by side |
//! | `DIFFERENTIAL_BINARY` | the absolute path of another build of `redoflow` |

mod campaign;
mod case;
mod dice;
mod draw;
mod lab;
mod model;
mod play;
mod preview;
mod schemas;
mod shrink;
mod spec;
mod sql;
mod stream;
mod types;
mod undo;
mod verdict;

#[test]
fn jobs_agree_with_the_model() {
    campaign::run::<case::Case>(20);
}

#[test]
fn streams_agree_with_the_model() {
    campaign::run::<stream::Case>(24);
}

#[test]
fn schemas_agree_with_their_sources() {
    campaign::run::<schemas::Case>(4);
}
