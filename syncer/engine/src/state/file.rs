//! The state of a local run: one file, which a lock keeps to one process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use redoflow_core::{Result, bail, error};
use tokio::sync::Mutex;

use super::{Change, State, Store};

pub struct FileStore {
    path: PathBuf,
    state: Mutex<State>,
    /// `None` for a reader, whose changes stay in memory.
    lock: Option<File>,
}

impl FileStore {
    /// For a command that writes. It fails while another one has the same state.
    pub fn lock(path: &Path) -> Result<Self> {
        let lock = Some(Self::take_lock(path)?);
        Ok(FileStore {
            lock,
            ..Self::read(path)?
        })
    }

    /// For a reset, to which a state that cannot be read is as good as none.
    pub fn salvage(path: &Path) -> Result<Self> {
        let lock = Some(Self::take_lock(path)?);
        let state = Self::read(path).map(|store| store.state);
        Ok(FileStore {
            path: path.to_owned(),
            state: state.unwrap_or_default(),
            lock,
        })
    }

    fn take_lock(path: &Path) -> Result<File> {
        let unusable = |cause| {
            error!(
                InvalidSpec,
                "cannot keep state in {}: {cause}; choose another --state",
                path.display()
            )
        };
        fs::create_dir_all(folder(path)).map_err(unusable)?;
        let lock = File::create(path.with_extension("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    RunsOverlapping,
                    "another redoflow is running with {}; wait for it, or stop it",
                    path.display()
                )
            }
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }

    /// For a command that writes nothing.
    pub fn read(path: &Path) -> Result<Self> {
        let state = match fs::read(path) {
            Ok(json) => State::parse(&json)
                .map_err(|error| redoflow_core::Error::from(error).at(path.display()))?,
            Err(cause) if cause.kind() == ErrorKind::NotFound => State::default(),
            Err(cause) => bail!(StateDamaged, "cannot read {}: {cause}", path.display()),
        };
        Ok(FileStore {
            path: path.to_owned(),
            state: Mutex::new(state),
            lock: None,
        })
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// A crash leaves the old file or the new one, whole.
fn replace(path: &Path, json: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder(path))?;
    file.write_all(json.as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(folder(path))?.sync_all()
}

#[async_trait]
impl Store for FileStore {
    async fn load(&self) -> Result<State> {
        Ok(self.state.lock().await.clone())
    }

    async fn update(&self, change: Change<'_>) -> Result<State> {
        let mut current = self.state.lock().await;
        let mut changed = current.clone();
        change(&mut changed)?;
        if self.lock.is_some() && changed != *current {
            replace(&self.path, &changed.to_json()).map_err(|cause| {
                error!(
                    StateUnavailable,
                    "cannot save {}: {cause}",
                    self.path.display()
                )
            })?;
        }
        current.clone_from(&changed);
        Ok(changed)
    }
}
