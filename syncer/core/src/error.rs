//! One error type: a stable reason for programs, and a message that names the cause and the fix for
//! people.

use std::fmt::Display;

pub use redoflow_crds::Reason;
use redoflow_crds::cluster::StateObjectError;
use redoflow_crds::state::StateError;
use redoflow_crds::state::report::Problem;

use crate::names::without_digests;

/// The message reaches status, events and logs. It may name a row by its key, and holds no other
/// row data, no password, and no digest from a mapping's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    /// The mapping, by its name, that is to blame alone.
    #[serde(skip)]
    pub mapping: Option<String>,
    #[serde(skip)]
    pub cause: Cause,
    /// The statements that make a source log what a stream needs, for `check --grants`.
    #[serde(skip)]
    pub logging: Box<[String]>,
}

/// What a connector needs to know about one of its own errors, so that it never has to read the
/// message.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cause {
    #[default]
    Other,
    /// The server's numbers for it, the outermost first.
    Codes(Vec<u32>),
    /// A read met text that begins or ends inside a character.
    BrokenText,
}

/// How a later run can find a rejected row to try it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectKind {
    /// By its key.
    Keyed,
    /// Only by reading every row, since it has no key whose text leads back to it.
    Unkeyed,
    /// It is in the target, and could not be deleted or marked.
    Removal,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Error {
            reason,
            message: without_digests(message.into()),
            mapping: None,
            cause: Cause::Other,
            logging: Box::default(),
        }
    }

    #[must_use]
    pub fn caused_by(self, cause: Cause) -> Self {
        Error { cause, ..self }
    }

    #[must_use]
    pub fn mended_by(self, logging: impl IntoIterator<Item = String>) -> Self {
        Error {
            logging: logging.into_iter().collect(),
            ..self
        }
    }

    pub fn has_code(&self, wanted: &[u32]) -> bool {
        matches!(&self.cause, Cause::Codes(codes) if codes.iter().any(|code| wanted.contains(code)))
    }

    /// Blames a mapping, unless one is blamed already.
    #[must_use]
    pub fn of_mapping(self, mapping: &str) -> Self {
        Error {
            mapping: self.mapping.or_else(|| Some(mapping.to_owned())),
            ..self
        }
    }

    /// Says where it happened, as `place: message`.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Error {
            message: without_digests(format!("{place}: {}", self.message)),
            ..self
        }
    }

    /// Several problems as one, a line each. A lasting reason outranks a transient one, and a newer
    /// writer may have caused any of them.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let errors: Vec<Error> = errors.into_iter().collect();
        let rank = |error: &&Error| {
            (
                error.reason != Reason::Superseded,
                error.reason.is_transient(),
            )
        };
        let Some(leading) = errors.iter().min_by_key(rank) else {
            return Ok(());
        };
        let lines: Vec<&str> = errors.iter().map(|error| error.message.as_str()).collect();
        Err(Error::new(leading.reason, lines.join("\n")))
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        Error::new(Reason::StateDamaged, error.to_string())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Error::new(problem.reason, problem.message)
    }
}

impl From<&Error> for Problem {
    fn from(error: &Error) -> Self {
        Problem::new(error.reason, &error.message)
    }
}

impl From<StateObjectError> for Error {
    fn from(error: StateObjectError) -> Self {
        error.problem().into()
    }
}

/// `error!(TableNotFound, "no table {name}")` makes an [`Error`].
#[macro_export]
macro_rules! error {
    ($reason:ident, $($format:tt)+) => {
        $crate::Error::new($crate::Reason::$reason, format!($($format)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}
