//! Oracle's JDBC driver and Debezium's connectors, as their makers built them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::process::run;
use crate::{Db, Kind, Options, Process, temp_dir};

/// The driver gives its session the locale and the time zone of the JVM.
const JVM_OPTIONS: &str = "-Xmx256m -XX:+UseSerialGC -Dfile.encoding=UTF-8 -Duser.language=en -Duser.country=US \
    -Duser.timezone=UTC -Dlog4j2.level=info";

const SETTINGS: &str = "
    name=test
    topic.prefix=test
    offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
    schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
    schema.history.internal.store.only.captured.tables.ddl=true
    errors.max.retries=0
    converter.schemas.enable=false
    include.schema.changes=false
    tombstones.on.delete=false
    skipped.operations=none";

/// Debezium never stops by itself, so a row in this table tells it where to.
const FINISH_LINE: &str = "FINISH_LINE";

/// An `oracle-sim` that hashes passwords as often as Oracle does, since the driver accepts no less.
pub fn simulator(flags: &[&str]) -> Db {
    Db::simulator(Options::args(
        [flags, &["--password-rounds", "4096"]].concat(),
    ))
}

pub fn jdbc_url(db: &Db) -> String {
    db.url().replace("oracle://", "jdbc:oracle:thin:@")
}

/// `java`, with Debezium's jars and the programs in the folder `java`.
pub fn java() -> Command {
    static CLASSES: LazyLock<TempDir> = LazyLock::new(compile);
    let mut java = Command::new("java");
    java.args(JVM_OPTIONS.split_whitespace())
        .arg("-cp")
        .arg(format!("{}:{}", CLASSES.path().display(), jars()));
    java
}

/// As a class path.
pub fn jars() -> String {
    let usual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/debezium");
    let folder = std::env::var_os("DEBEZIUM_TOOLS").map_or(usual.into(), PathBuf::from);
    assert!(
        folder.exists(),
        "{} is missing: run `make tools`",
        folder.display()
    );
    format!("{}/*", folder.display())
}

fn compile() -> TempDir {
    let classes = temp_dir();
    let sources = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/java")).unwrap();
    let mut javac = Command::new("javac");
    javac
        .args(["-proc:none", "-encoding", "UTF-8", "-cp", &jars(), "-d"])
        .arg(classes.path());
    run(javac.args(sources.map(|source| source.unwrap().path())));
    classes
}

fn connector_settings(source: &Db) -> String {
    if source.kind == Kind::Oracle {
        return format!(
            "connector.class=io.debezium.connector.oracle.OracleConnector
             database.url={}
             database.dbname=ORCL",
            jdbc_url(source)
        );
    }
    let connector = match source.kind {
        Kind::Postgres => "postgresql.PostgresConnector",
        _ => "mysql.MySqlConnector",
    };
    let (name, server) = (&source.name, source.server());
    format!(
        "connector.class=io.debezium.connector.{connector}
         database.hostname={}
         database.port={}
         database.dbname={name}
         database.server.id=4711
         snapshot.locking.mode=none
         plugin.name=pgoutput
         slot.name=debezium_{name}
         publication.autocreate.mode=filtered",
        server.host, server.port
    )
}

/// A connector that follows tables of one schema, and writes its events to a file.
pub struct Debezium<'a> {
    source: &'a Db,
    folder: TempDir,
    runs: u32,
}

impl<'a> Debezium<'a> {
    /// `settings` are more lines of its properties.
    pub fn new(source: &'a Db, tables: &[&str], settings: &str) -> Debezium<'a> {
        source.execute(&format!(
            "CREATE TABLE {FINISH_LINE} (mark {{varchar}}(30) PRIMARY KEY)"
        ));
        if source.kind == Kind::Oracle {
            source.admin("ALTER DATABASE ADD SUPPLEMENTAL LOG DATA");
            source.execute(&format!(
                "ALTER TABLE {FINISH_LINE} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS"
            ));
        }
        let folder = temp_dir();
        let user = &source.name;
        let password = &source.password;
        let files = folder.path().display();
        let tables: Vec<String> = tables
            .iter()
            .chain([&FINISH_LINE])
            .map(|table| format!("{}.{table}", source.schema()))
            .collect();
        let properties = format!(
            "{SETTINGS}
             {}
             database.user={user}
             database.password={password}
             table.include.list={}
             offset.storage.file.filename={files}/offsets
             schema.history.internal.file.filename={files}/history
             {settings}",
            connector_settings(source),
            tables.join(","),
        );
        std::fs::write(folder.path().join("properties"), properties).unwrap();
        Debezium {
            source,
            folder,
            runs: 0,
        }
    }

    /// Returns once it has its snapshot and is streaming.
    pub fn start(&mut self) -> Process {
        // Nobody times this run, and it starts sooner without the optimising compiler.
        let mut process = Process::spawn(
            self.next_run()
                .env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1"),
            "KILL",
        );
        process.wait_for("Starting streaming");
        process
    }

    /// Lets it deliver all that is committed, and end.
    pub fn finish(&self, mut process: Process) {
        self.draw_finish_line();
        assert!(
            process.wait().success(),
            "Debezium failed: {}{}",
            process.stdout(),
            process.stderr()
        );
    }

    /// A command that goes on from the last run, delivers all that is committed now, and ends.
    pub fn catch_up(&mut self) -> Command {
        let command = self.next_run();
        self.draw_finish_line();
        command
    }

    /// The lines of JSON from all runs so far.
    pub fn events(&self) -> Vec<String> {
        let events = std::fs::read_to_string(self.folder.path().join("events")).unwrap();
        events
            .lines()
            .filter(|event| !event.to_uppercase().contains(FINISH_LINE))
            .map(String::from)
            .collect()
    }

    /// Its settings, in the form of a Java properties file.
    pub fn properties(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("properties")).unwrap()
    }

    /// What `FileOffsetBackingStore` has saved.
    pub fn offsets(&self) -> Vec<u8> {
        std::fs::read(self.folder.path().join("offsets")).unwrap()
    }

    fn next_run(&mut self) -> Command {
        self.runs += 1;
        let mut command = java();
        command
            .arg("RunDebezium")
            .args(["properties", "events"].map(|file| self.folder.path().join(file)));
        command.arg(self.mark());
        command
    }

    fn mark(&self) -> String {
        format!("run {} ends here", self.runs)
    }

    fn draw_finish_line(&self) {
        self.source
            .insert(FINISH_LINE, [format!("'{}'", self.mark())]);
        // It may be set to read only archived logs.
        if self.source.kind == Kind::Oracle {
            self.source.admin("ALTER SYSTEM SWITCH LOGFILE");
        }
    }
}
