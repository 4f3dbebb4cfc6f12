//! `redoflow init`, and the drafts that it gives.

use std::process::Command;

use redoflow_e2e::{Db, Kind, Logged, Outcome, binary, finish, temp_dir};
use tempfile::TempDir;

use crate::Pair;

/// A draft, and the Secrets that it needs.
struct Drafted {
    init: Outcome,
    folder: TempDir,
}

impl Drafted {
    fn new(source: &Db, target: &Db, options: &[&str]) -> Drafted {
        let folder = temp_dir();
        let url = |db: &Db| match db.kind {
            Kind::Sqlite => db.url(),
            _ => db.url_with_login(),
        };
        let mut command = Command::new(binary("redoflow"));
        command
            .args(["init", &url(source), &url(target)])
            .args(options);
        let init = finish(command.current_dir(&folder));
        let secrets =
            source.endpoint().secrets("copy-source") + &target.endpoint().secrets("copy-target");
        std::fs::write(folder.path().join("draft.yaml"), secrets + &init.stdout).unwrap();
        Drafted { init, folder }
    }

    fn plain(&self, args: &[&str]) -> Outcome {
        let mut command = Command::new(binary("redoflow"));
        command.args(args).args(["-f", "draft.yaml"]);
        finish(command.current_dir(&self.folder))
    }
}

on!(a_draft_runs_and_takes_only_a_time_of_change:
    postgres = Postgres, mariadb = MariaDb, oracle = Oracle);

fn a_draft_runs_and_takes_only_a_time_of_change(db: Pair) {
    db.source.execute(
        "CREATE TABLE orders (id {int} PRIMARY KEY, modified {timestamp});
         CREATE INDEX orders_modified ON orders (modified);
         CREATE TABLE flags (id {int} PRIMARY KEY, modified {int});
         CREATE TABLE users (id {int} PRIMARY KEY, created_at {timestamp}, \
         password_changed_at {timestamp});
         CREATE INDEX users_created ON users (created_at);
         CREATE INDEX users_password ON users (password_changed_at);
         CREATE TABLE lines_ (n {int}); INSERT INTO lines_ VALUES (1); \
         INSERT INTO flags VALUES (1, 1)",
    );
    let draft = Drafted::new(&db.source, &db.target, &[]);
    let login = db.source.url_with_login();
    let (_, password) = login.rsplit_once('@').unwrap().0.rsplit_once(':').unwrap();
    let init = draft
        .init
        .clone()
        .succeeds()
        .says("without a key")
        .says("copySchema: true");
    init.never_says(&format!(":{password}"))
        .never_says(&format!("={password}"));
    let check = draft.plain(&["check", "-o", "json"]).succeeds();
    let tables = check.json["tables"].as_array().unwrap().iter();
    let incremental = tables.filter(|table| table["watermark"][0].is_string());
    let incremental = Vec::from_iter(incremental.map(|it| it["source"].to_string().to_lowercase()));
    assert!(
        matches!(&incremental[..], [only] if only.contains("orders")),
        "{incremental:?}"
    );
    for _run in 0..2 {
        draft.plain(&["run"]).succeeds();
    }
    db.assert_equal("lines_");
    db.assert_equal("flags");
}

#[test]
fn names_stay_text_and_what_cannot_be_copied_is_left_out_aloud() {
    let db = Pair::new(Kind::Sqlite);
    for name in [
        "no",
        "12",
        "a: b #c",
        "a.b",
        "a*",
        "x\n- source: y",
        "it's \"\"so\"\"",
    ] {
        db.source
            .execute(&format!("CREATE TABLE \"{name}\" (n INTEGER)"));
    }
    db.source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    db.target
        .execute("CREATE TABLE t (id INTEGER PRIMARY KEY, own TEXT NOT NULL)");
    let draft = Drafted::new(&db.source, &db.target, &[]);
    draft
        .init
        .clone()
        .succeeds()
        .says("t: LEFT OUT")
        .says("1 of 8 tables are left out");
    draft.plain(&["check"]).succeeds().says("7 tables planned");
}

#[test]
fn a_draft_of_a_stream_runs() {
    let source = Logged::Postgres.db();
    let target = Db::new(Kind::Sqlite);
    source.execute(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bare (n int); INSERT INTO t VALUES (1)",
    );
    let draft = Drafted::new(&source, &target, &["--stream"]);
    draft.init.clone().succeeds().says("bare: LEFT OUT");
    draft.plain(&["run", "--until-caught-up"]).succeeds();
    assert_eq!(target.count("t"), 1);
    draft.plain(&["check"]).succeeds();
    draft.plain(&["checkpoint", "reset"]).succeeds();
}

#[test]
fn a_target_without_a_schema_is_given_none() {
    let db = Db::new(Kind::Sqlite);
    db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY)");
    let mut command = Command::new(binary("redoflow"));
    let init = finish(command.args(["init", &db.url(), "jsonl:-"])).succeeds();
    init.says("kind: SyncJob").never_says("copySchema");
}

#[test]
fn a_password_in_an_option_is_refused_and_not_repeated() {
    let db = Db::new(Kind::Postgres);
    let mut command = Command::new(binary("redoflow"));
    command.args(["init", &format!("{}?password=hunter2", db.url()), "jsonl:-"]);
    finish(&mut command).exits(2).never_says("hunter2");
}
