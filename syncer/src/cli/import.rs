//! `redoflow import`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use redoflow_core::Result;
use redoflow_import::{Imported, Login};
use serde_json::json;

use crate::answer::Answer;
use crate::manifest::Input;

pub(super) const EXAMPLES: &str = "Examples:
  redoflow import orders.json > orders.yaml
  redoflow import orders.json --schedule '0 2 * * *' | kubectl apply -f -
  redoflow import connector.json --offsets offsets.json";

#[derive(clap::Args)]
pub(super) struct Args {
    /// A DataX or Chunjun job or a Debezium connector in JSON, or Flink SQL of Chunjun or Flink CDC; `-` is standard input
    file: PathBuf,
    /// Run on this cron schedule [default: only when triggered]
    #[arg(long, value_name = "CRON")]
    schedule: Option<String>,
    /// The resource's name [default: the file's]
    #[arg(long)]
    name: Option<String>,
    /// Go on from a stopped connector's offsets, as GET /connectors/NAME/offsets gives them
    #[arg(long, value_name = "FILE")]
    offsets: Option<PathBuf>,
}

pub(super) fn import(args: Args) -> Result<Answer> {
    let input = Input::read(&args.file)?;
    let stem = args
        .file
        .file_stem()
        .filter(|_| args.file != Path::new("-"))
        .map(|stem| stem.to_string_lossy());
    let name = args
        .name
        .as_deref()
        .or(stem.as_deref())
        .unwrap_or("imported");
    let offsets = args.offsets.as_deref().map(Input::read).transpose()?;
    let offsets = offsets.as_ref().map(|file| file.text.as_str());
    let imported = redoflow_import::import_at(&input.text, offsets, name, args.schedule.as_deref())
        .map_err(|error| error.at(&input.name))?;
    let Imported {
        resources,
        logins,
        mut notes,
    } = imported;

    let mut text = String::from(
        "# Create these Secrets, or for `redoflow run` add `--dry-run=client -o yaml` and pass the result with -f:\n",
    );
    for login in logins.iter() {
        _ = writeln!(text, "#   {}", creation(login));
    }
    let documents = resources
        .iter()
        .map(|it| serde_saphyr::to_string(it).expect("a resource has only string keys"));
    text += &documents.collect::<Vec<_>>().join("---\n");
    let secrets: Vec<&str> = logins.iter().map(|login| login.secret.as_str()).collect();
    notes.push(format!(
        "passwords are left out; create the Secrets {}",
        secrets.join(", ")
    ));
    let json = json!({"resources": resources, "secrets": logins, "notes": notes});
    Ok(Answer {
        notes,
        ..Answer::new(text, json)
    })
}

fn creation(login: &Login) -> String {
    if !login.keys.is_empty() {
        let literals = Vec::from_iter(
            login
                .keys
                .iter()
                .map(|key| format!("--from-literal={key}=VALUE")),
        );
        return format!(
            "kubectl create secret generic {} {}",
            login.secret,
            literals.join(" ")
        );
    }
    // One line of a comment, and one word to a shell.
    let word = |text: &str| {
        format!(
            "'{}'",
            text.replace(
                |c: char| c.is_control() || "\u{2028}\u{2029}".contains(c),
                " "
            )
            .replace('\'', r"'\''")
        )
    };
    let user = word(login.username.as_deref().unwrap_or("USER"));
    let url = login.url.as_deref().map_or(String::new(), |url| {
        format!(" --from-literal=url={}", word(url))
    });
    format!(
        "kubectl create secret generic {} --from-literal=username={user} --from-literal=password=PASSWORD{url}",
        login.secret
    )
}
