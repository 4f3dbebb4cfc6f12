//! Where a table's files are: on this machine, or in S3. A file is written once, under a new name.

mod s3;

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use redoflow_core::{Error, Result, error};

pub use s3::S3;

#[derive(Clone)]
pub enum Files {
    Local,
    S3(Arc<S3>),
}

impl Files {
    pub fn read(&self, location: &str) -> Result<Bytes> {
        match self {
            Files::S3(s3) => s3.read(location, None),
            Files::Local => on_disk(location, |path| std::fs::read(path).map(Bytes::from)),
        }
    }

    pub fn read_range(&self, location: &str, range: Range<u64>) -> Result<Bytes> {
        match self {
            Files::S3(s3) => s3.read(location, Some(range)),
            Files::Local => on_disk(location, |path| {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                File::open(path)?.read_exact_at(&mut bytes, range.start)?;
                Ok(bytes.into())
            }),
        }
    }

    pub fn create(&self, location: &str) -> Result<NewObject> {
        let destination = match self {
            Files::S3(s3) => Destination::S3(s3.upload(location)?),
            Files::Local => Destination::Local(on_disk(location, create_file)?),
        };
        Ok(NewObject {
            location: location.into(),
            destination,
            size: 0,
        })
    }

    pub fn write(&self, location: &str, bytes: &[u8]) -> Result<()> {
        let mut object = self.create(location)?;
        object.append(bytes)?;
        object.finish().map(drop)
    }

    /// For files that nothing lists. One that stays only takes up room.
    pub fn discard<'a>(&self, locations: impl IntoIterator<Item = &'a String>) {
        for location in locations {
            let removed = match self {
                Files::S3(s3) => s3.remove(location),
                Files::Local => on_disk(location, |path| match std::fs::remove_file(path) {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
                    outcome => outcome,
                }),
            };
            if let Err(error) = removed {
                tracing::warn!("files that are no longer needed stay: {error}");
                return;
            }
        }
    }
}

pub struct NewObject {
    location: String,
    destination: Destination,
    size: u64,
}

enum Destination {
    Local(File),
    S3(s3::Upload),
}

impl NewObject {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        match &mut self.destination {
            Destination::S3(upload) => upload.append(bytes),
            Destination::Local(file) => on_disk(&self.location, |_| file.write_all(bytes)),
        }
    }

    /// Makes it durable, and gives its size.
    pub fn finish(self) -> Result<u64> {
        match self.destination {
            Destination::S3(upload) => upload.finish()?,
            Destination::Local(file) => on_disk(&self.location, |path| {
                file.sync_data()?;
                sync_folder_of(path)
            })?,
        }
        Ok(self.size)
    }
}

impl Write for NewObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Other writers spell a path as a `file:` URL.
pub fn local_path(location: &str) -> PathBuf {
    location.strip_prefix("file:").unwrap_or(location).into()
}

fn on_disk<T>(location: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let path = local_path(location);
    work(&path).map_err(|cause| disk_failure(&path, &cause))
}

pub fn disk_failure(path: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => gone(&path.to_string_lossy()),
        _ => error!(PermissionDenied, "cannot use {}: {cause}", path.display()),
    }
}

/// A snapshot may expire while it is being read.
fn gone(location: &str) -> Error {
    error!(SnapshotTooOld, "{location} is missing")
}

fn create_file(path: &Path) -> io::Result<File> {
    create_folder_of(path)?;
    File::create_new(path)
}

fn create_folder_of(path: &Path) -> io::Result<()> {
    let Some(folder) = path.parent().filter(|folder| !folder.exists()) else {
        return Ok(());
    };
    create_folder_of(folder)?;
    std::fs::create_dir_all(folder)?;
    sync_folder_of(folder)
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
