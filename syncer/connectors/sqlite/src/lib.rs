//! SQLite, for runs outside a cluster. Any column may hold any kind of value, and a column's
//! affinity converts values in silence; [`types`] and [`values`] keep both from changing data.

mod catalog;
mod connection;
mod dialect;
mod footing;
mod foreign_keys;
mod schema;
mod session;
mod signs;
mod spelling;
mod type_names;
mod types;
mod values;
mod watched;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use redoflow_core::db::{Connection, Database, Dialect, Settings};
use redoflow_core::{Error, Reason, Result, bail, error};
use rusqlite::ErrorCode;

pub fn open(settings: Settings) -> Result<Arc<dyn Database>> {
    if settings.endpoint.tls.is_some() {
        bail!(
            InvalidSpec,
            "spec.{}.tls: SQLite is a local file and has no TLS; remove the field",
            settings.role
        );
    }
    let path = path_of(&settings.url()?)
        .map_err(|error| error.at(format_args!("spec.{}.url", settings.role)))?;
    Ok(Arc::new(Sqlite {
        path,
        settings,
        dialect: dialect::SqliteDialect::new(),
    }))
}

struct Sqlite {
    path: PathBuf,
    settings: Settings,
    dialect: dialect::SqliteDialect,
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(
            connection::SqliteConnection::open(self.path.clone(), &self.settings).await?,
        ))
    }
}

/// The file's one true name, which is also the database's identity. The file itself may not exist
/// yet.
fn path_of(url: &str) -> Result<PathBuf> {
    let after_scheme = url
        .to_ascii_lowercase()
        .find("sqlite:")
        .map_or("", |at| &url[at + "sqlite:".len()..]);
    let text = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
    if text.is_empty() || text == ":memory:" || text.starts_with("file:") || text.contains('?') {
        bail!(
            InvalidSpec,
            "give sqlite:PATH, with the plain path of a file; pragmas go in sessionSql"
        );
    }
    let path = std::path::absolute(text).map_err(|cause| error!(InvalidSpec, "{text}: {cause}"))?;
    let in_folder = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.file_name()?));
    let found = path
        .canonicalize()
        .ok()
        .or_else(|| in_folder(path.parent()?));
    found.ok_or_else(|| {
        error!(
            DatabaseNotFound,
            "the folder of {} does not exist",
            path.display()
        )
    })
}

/// SQLite's messages name tables, columns and constraints, never values.
fn classify(cause: rusqlite::Error) -> Error {
    let message = match &cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    };
    let reason = match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Reason::DatabaseBusy,
        Some(ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig) => {
            Reason::RowRejected
        }
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied | ErrorCode::CannotOpen) => {
            Reason::PermissionDenied
        }
        Some(ErrorCode::NotADatabase) => Reason::DatabaseNotFound,
        Some(ErrorCode::OperationInterrupted) => Reason::Interrupted,
        _ if message.starts_with("no such table") => Reason::TableNotFound,
        _ if message.starts_with("no such column") || message.contains("has no column") => {
            Reason::ColumnNotFound
        }
        _ => Reason::SqlFailed,
    };
    Error::new(reason, format!("SQLite: {message}"))
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
