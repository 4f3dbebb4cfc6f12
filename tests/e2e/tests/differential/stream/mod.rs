//! Generated cases of a CdcStream, from each source into each target. They share the dice, the lab
//! and the types with a SyncJob's cases, and have a generator and a model of their own.
//!
//! Every source table has the same few columns:
//!
//! | Column | Role |
//! |---|---|
//! | `id` | the key, a number or a text |
//! | `tag` | tells a row from all others, whatever becomes of its key |
//! | `grp` | what `filter`, `targetScope` and a target's check look at |
//! | `code`, `note` | text that may be unique, and text that may not fit |
//! | `extra`, `renamed`, `added` | what DDL changes |
//! | `body`, `ref_*`, `v_*` | a LOB, references, and values of drawn types |

mod case;
mod draw;
mod model;
mod origin;
mod play;
mod schema;
mod source;
mod verdict;

pub use self::case::Case;
