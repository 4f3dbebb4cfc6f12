//! Iceberg tables in a folder or in SeaweedFS, and DuckDB to read them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Cells, Endpoint, Process, Proxy, temp_dir};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python");

/// A namespace of its own.
pub struct Lake {
    pub namespace: String,
    place: Place,
}

enum Place {
    Folder(TempDir),
    Catalog(&'static Seaweed),
}

struct Seaweed {
    s3: String,
    catalog: String,
    _process: Process,
    _folder: TempDir,
}

impl Lake {
    pub fn folder() -> Lake {
        Lake::at(Place::Folder(temp_dir()))
    }

    /// On the server that the tests share.
    pub fn catalog() -> Lake {
        Lake::catalog_on("127.0.0.1")
    }

    /// The first call decides where the server listens.
    pub fn catalog_on(host: &str) -> Lake {
        static SHARED: OnceLock<Seaweed> = OnceLock::new();
        Lake::at(Place::Catalog(SHARED.get_or_init(|| Seaweed::start(host))))
    }

    fn at(place: Place) -> Lake {
        let namespace = format!("ns{:08x}", rand::random::<u32>());
        Lake { namespace, place }
    }

    /// Of the tables in a folder.
    pub fn path(&self) -> PathBuf {
        let Place::Folder(folder) = &self.place else {
            panic!("its tables are in S3")
        };
        folder.path().join(&self.namespace)
    }

    /// `HOST:PORT` of the catalog.
    pub fn address(&self) -> &str {
        let Place::Catalog(seaweed) = &self.place else {
            panic!("it has no catalog")
        };
        &seaweed.catalog
    }

    /// With more fields of `iceberg`. A stream commits every 100 ms unless they say otherwise.
    pub fn endpoint_with(&self, more: Value) -> Endpoint {
        let mut options = json!({"namespace": self.namespace, "commitInterval": "100ms"});
        let endpoint = match &self.place {
            Place::Folder(folder) => Endpoint::new(format!("iceberg:{}", folder.path().display())),
            Place::Catalog(seaweed) => {
                options["s3Endpoint"] = format!("http://{}", seaweed.s3).into();
                Endpoint::new(format!("iceberg://{}/lake", seaweed.catalog))
                    .secret("AWS_ACCESS_KEY_ID", "lake-id")
                    .secret("AWS_SECRET_ACCESS_KEY", "lake-key")
            }
        };
        for (name, value) in more.as_object().into_iter().flatten() {
            options[name] = value.clone();
        }
        endpoint.with("iceberg", options)
    }

    /// A new proxy in front of the catalog, and the endpoint that goes through it.
    pub fn proxied(&self) -> (Proxy, Endpoint) {
        let proxy = Proxy::to(self.address());
        let url = format!("iceberg://{}/lake", proxy.address());
        (proxy, Endpoint::from(self).url(url))
    }

    /// DuckDB's SQL, in which `@table` stands for a table's rows and `@@table` for the entries of
    /// its manifests.
    pub fn try_cells(&self, sql: &str) -> Result<Cells, String> {
        let cells = self.ask("sql", sql)?;
        Ok(serde_json::from_value(cells).unwrap())
    }

    /// See [`crate::Session::rows`].
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.try_cells(sql) {
            Ok(cells) => crate::client::lines(&cells),
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    /// For polling a table that may not exist yet.
    pub fn rows_or_none(&self, sql: &str) -> Vec<String> {
        self.try_cells(sql)
            .map_or(Vec::new(), |cells| crate::client::lines(&cells))
    }

    pub fn metadata(&self, table: &str) -> Value {
        self.ask("table", table).unwrap()
    }

    fn ask(&self, kind: &str, text: &str) -> Result<Value, String> {
        // It ends when its input does.
        static READER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
            let mut reader = script("read_lake.py");
            let started = reader.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
            Mutex::new(started.expect("`make tools` has run"))
        });
        let mut request = match &self.place {
            Place::Folder(folder) => json!({"folder": folder.path()}),
            Place::Catalog(seaweed) => json!({"catalog": seaweed.catalog, "s3": seaweed.s3}),
        };
        request["namespace"] = self.namespace.as_str().into();
        request[kind] = text.into();
        let mut reader = READER.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(reader.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut line = String::new();
        BufReader::new(reader.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let mut reply: Value = serde_json::from_str(&line).expect("the reader answers");
        match reply["error"].as_str() {
            Some(error) => Err(error.into()),
            None => Ok(reply["ok"].take()),
        }
    }
}

impl From<&Lake> for Endpoint {
    fn from(lake: &Lake) -> Endpoint {
        lake.endpoint_with(Value::Null)
    }
}

impl Seaweed {
    fn start(host: &str) -> Seaweed {
        let folder = temp_dir();
        let mut command = script("seaweed.py");
        command
            .arg(tools().join("seaweedfs/bin/weed"))
            .arg(folder.path())
            .arg(host);
        let mut process = Process::spawn(&mut command, "KILL");
        let ports = process.wait_for("\nports: ");
        let (s3, catalog) = ports.split_once(' ').unwrap();
        Seaweed {
            s3: format!("{host}:{s3}"),
            catalog: format!("{host}:{catalog}"),
            _process: process,
            _folder: folder,
        }
    }
}

/// Where `scripts/install-iceberg.sh` has put them.
fn tools() -> PathBuf {
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/iceberg");
    std::env::var_os("ICEBERG_TOOLS")
        .unwrap_or(usual.into())
        .into()
}

/// The interpreter that has DuckDB.
pub fn lake_python() -> Command {
    let mut python = Command::new(tools().join("venv/bin/python"));
    python.env("AWS_EC2_METADATA_DISABLED", "true");
    python
}

fn script(name: &str) -> Command {
    let mut python = lake_python();
    python.arg(Path::new(SCRIPTS).join(name));
    python
}
