//! Manifests, and runs of the `redoflow` binary on them.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, binary, temp_dir};

/// A spec's `source` or `target`, with its Secrets.
#[derive(Clone, Debug)]
pub struct Endpoint {
    fields: Value,
    login: Option<Value>,
    tls: Option<Value>,
}

impl Endpoint {
    pub fn new(url: impl Into<String>) -> Endpoint {
        Endpoint {
            fields: json!({"url": url.into()}),
            login: None,
            tls: None,
        }
    }

    #[must_use]
    pub fn url(self, url: impl Into<String>) -> Endpoint {
        self.with("url", url.into())
    }

    #[must_use]
    pub fn login(self, user: &str, password: &str) -> Endpoint {
        Endpoint {
            login: Some(json!({"username": user, "password": password})),
            ..self
        }
    }

    /// Adds a key to the Secret of `secretRef`.
    #[must_use]
    pub fn secret(mut self, key: &str, text: &str) -> Endpoint {
        self.login.get_or_insert_default()[key] = text.into();
        self
    }

    /// Sets a field such as `sessionSql`.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Endpoint {
        self.fields[field] = value.into();
        self
    }

    /// Adds a key such as `ca.crt` to the Secret of `tls`.
    #[must_use]
    pub fn tls(mut self, key: &str, text: &str) -> Endpoint {
        self.tls.get_or_insert_default()[key] = text.into();
        self
    }

    /// The field's value on one line, naming the Secrets `NAME` and `NAME-tls`.
    pub fn yaml(&self, name: &str) -> String {
        let mut fields = self.fields.clone();
        if self.login.is_some() {
            fields["secretRef"] = json!({"name": name});
        }
        if self.tls.is_some() {
            fields["tls"] = json!({"secretRef": {"name": format!("{name}-tls")}});
        }
        fields.to_string()
    }

    /// Those Secrets, each followed by `---`.
    pub fn secrets(&self, name: &str) -> String {
        let secret = |name: &str, data: &Option<Value>| match data {
            Some(data) => {
                format!(
                    "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {data}\n---\n"
                )
            }
            None => String::new(),
        };
        secret(name, &self.login) + &secret(&format!("{name}-tls"), &self.tls)
    }
}

/// A SyncJob or CdcStream with a state folder of its own. Change the fields between runs to edit
/// it.
pub struct Job {
    kind: &'static str,
    pub name: String,
    pub source: Endpoint,
    pub target: Endpoint,
    /// The rest of `spec`, as lines of YAML at any one indentation.
    pub spec: String,
    pub env: BTreeMap<String, String>,
    /// A command that ends by executing its arguments, to run `redoflow` under.
    pub prefix: Vec<String>,
    folder: TempDir,
}

impl Job {
    pub fn sync(source: impl Into<Endpoint>, target: impl Into<Endpoint>, spec: &str) -> Job {
        let source = source.into();
        let target = target.into();
        let spec = spec.into();
        Job {
            kind: "SyncJob",
            name: "test".into(),
            source,
            target,
            spec,
            env: BTreeMap::new(),
            prefix: Vec::new(),
            folder: temp_dir(),
        }
    }

    pub fn stream(source: impl Into<Endpoint>, target: impl Into<Endpoint>, spec: &str) -> Job {
        Job {
            kind: "CdcStream",
            ..Job::sync(source, target, spec)
        }
    }

    #[must_use]
    pub fn env(mut self, name: &str, value: &str) -> Job {
        self.env.insert(name.into(), value.into());
        self
    }

    /// The same resource on another machine, which has a copy of the state as it is now.
    pub fn twin(&self) -> Job {
        let Job {
            kind,
            name,
            source,
            target,
            spec,
            env,
            ..
        } = self;
        let twin = Job {
            kind,
            name: name.clone(),
            env: env.clone(),
            ..Job::sync(source.clone(), target.clone(), spec)
        };
        std::fs::create_dir(twin.state_dir()).unwrap();
        for file in std::fs::read_dir(self.state_dir()).unwrap().flatten() {
            _ = std::fs::copy(file.path(), twin.state_dir().join(file.file_name()));
        }
        twin
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    /// The saved state, or null if there is none yet.
    pub fn state(&self) -> Value {
        let files = std::fs::read_dir(self.state_dir())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut documents = files.filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        });
        documents.next().map_or(Value::Null, |file| {
            serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap()
        })
    }

    /// The Secrets and the resource.
    pub fn manifest(&self) -> String {
        let Job {
            kind,
            name,
            source,
            target,
            ..
        } = self;
        let source_name = format!("{name}-source");
        let target_name = format!("{name}-target");
        let lines = || self.spec.lines().filter(|line| !line.trim().is_empty());
        let margin = lines()
            .map(|line| line.len() - line.trim_start().len())
            .min()
            .unwrap_or(0);
        format!(
            "{}{}apiVersion: redoflow.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\n\
             spec:\n  source: {}\n  target: {}\n{}",
            source.secrets(&source_name),
            target.secrets(&target_name),
            source.yaml(&source_name),
            target.yaml(&target_name),
            lines()
                .map(|line| format!("  {}\n", &line[margin..]))
                .collect::<String>(),
        )
    }

    /// `redoflow ARGS -f FILE`, and for `run` and `undo` also `--state DIR`.
    pub fn command(&self, args: &[&str]) -> Command {
        let file = self.folder.path().join("manifest.yaml");
        let draft = self.folder.path().join("draft");
        // A process that is starting may be reading it.
        std::fs::write(&draft, self.manifest())
            .and_then(|()| std::fs::rename(draft, &file))
            .unwrap();
        let mut words = self
            .prefix
            .iter()
            .map(PathBuf::from)
            .chain([binary("redoflow")]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(args)
            .arg("-f")
            .arg(file)
            .envs(&self.env)
            .current_dir(&self.folder);
        if matches!(args.first(), Some(&("run" | "undo"))) {
            command.arg("--state").arg(self.state_dir());
        }
        command
    }

    /// Starts [`Job::command`] with `-o json`.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running(Process::spawn(
            self.command(args).args(["-o", "json"]),
            "KILL",
        ))
    }

    /// Runs a SyncJob once, or a CdcStream until it has caught up.
    pub fn run(&self) -> Outcome {
        self.spawn(if self.kind == "SyncJob" {
            &["run"]
        } else {
            &["run", "--until-caught-up"]
        })
        .finish()
    }

    pub fn check(&self) -> Outcome {
        self.spawn(&["check"]).finish()
    }

    pub fn verify(&self) -> Outcome {
        self.spawn(&["verify"]).finish()
    }

    /// Runs [`Job::command`] with the output that a person gets.
    pub fn plain(&self, args: &[&str]) -> Outcome {
        finish(&mut self.command(args))
    }
}

/// Runs `command` to its end.
pub fn finish(command: &mut Command) -> Outcome {
    Running(Process::spawn(command, "KILL")).finish()
}

/// `redoflow` in the background. Dropping it kills it.
pub struct Running(Process);

impl Running {
    /// Waits for it to end by itself.
    pub fn finish(mut self) -> Outcome {
        let code = self.wait().code();
        let stdout = self.stdout();
        Outcome {
            code,
            json: serde_json::from_str(&stdout).unwrap_or_default(),
            stdout,
            stderr: self.stderr(),
        }
    }

    pub fn kill(mut self) -> Outcome {
        self.signal("KILL");
        self.finish()
    }

    pub fn terminate(mut self) -> Outcome {
        self.signal("TERM");
        self.finish()
    }
}

impl Deref for Running {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Running {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Standard output, or null if that is not one JSON document.
    pub json: Value,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Outcome {
        assert_eq!(self.code, Some(code), "{}", self.output());
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.exits(0)
    }

    /// It ended with status 1 or 2, and named a reason such as `KeyMissing`.
    #[track_caller]
    pub fn fails(self, reason: &str) -> Outcome {
        assert!(
            matches!(self.code, Some(1 | 2)),
            "it ended with {:?}: {}",
            self.code,
            self.output()
        );
        self.reports(reason)
    }

    /// One of its errors or warnings has exactly this reason.
    #[track_caller]
    pub fn reports(self, reason: &str) -> Outcome {
        assert!(
            self.reasons().contains(&reason),
            "{reason} is not among the reasons in: {}",
            self.output()
        );
        self
    }

    /// From the `reason` fields of JSON, or from the errors and warnings that a person gets.
    pub fn reasons(&self) -> Vec<&str> {
        let mut reasons = Vec::new();
        for line in self
            .stdout
            .lines()
            .chain(self.stderr.lines())
            .map(str::trim_start)
        {
            let logged = line.rsplit_once(" reason=").map(|(_, reason)| reason);
            let rest = ["\"reason\": \"", "error: "]
                .iter()
                .find_map(|label| line.strip_prefix(label))
                .or(logged);
            reasons.extend(rest.and_then(|rest| rest.split(['"', ':']).next()));
        }
        reasons
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Outcome {
        assert!(self.mentions(text), "{text:?} is not in: {}", self.output());
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Outcome {
        assert!(!self.mentions(text), "{text:?} is in: {}", self.output());
        self
    }

    /// In either output, as it is or escaped in JSON.
    pub fn mentions(&self, text: &str) -> bool {
        let output = self.output();
        let quoted = json!(text).to_string();
        output.contains(text) || output.contains(&quoted[1..quoted.len() - 1])
    }

    pub fn output(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }
}
