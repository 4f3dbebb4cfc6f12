//! A file that the user names, as text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use redoflow_core::{Result, bail, error};

/// The largest manifest or job file.
pub const MAX_FILE_BYTES: u64 = 8 << 20;
/// How deeply its lists and maps may nest.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub struct Input {
    /// What messages call it.
    pub name: String,
    pub text: String,
}

impl Input {
    /// `-` is standard input. The text is UTF-8, unless a byte order mark says UTF-16.
    pub fn read(path: &Path) -> Result<Input> {
        let piped = path == Path::new("-");
        let name = if piped {
            "standard input".to_owned()
        } else {
            path.display().to_string()
        };
        let mut bytes = Vec::new();
        let read = match piped {
            true => std::io::stdin()
                .take(MAX_FILE_BYTES + 1)
                .read_to_end(&mut bytes),
            false => File::open(path)
                .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)),
        };
        read.map_err(|cause| error!(InvalidSpec, "cannot read {name}: {cause}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            bail!(
                InvalidSpec,
                "{name} is larger than the limit of {} MiB; split it",
                MAX_FILE_BYTES >> 20
            );
        }
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed || text.contains('\0') {
            let line = text
                .lines()
                .position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER]));
            let line = line.unwrap_or_default() + 1;
            bail!(
                InvalidSpec,
                "{name}: line {line} is not {} text; save the file as UTF-8",
                encoding.name()
            );
        }
        Ok(Input {
            name,
            text: text.into_owned(),
        })
    }
}
