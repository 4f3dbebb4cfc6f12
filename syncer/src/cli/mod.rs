//! The `redoflow` command. Each subcommand has a file, and gives an [`Answer`] to print.

mod check;
mod decode;
mod disown;
mod import;
mod init;
mod local;
mod preview;
mod rejects;
mod reset;
mod run;
mod terminal;
mod undo;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use redoflow_core::Result;

pub(crate) use self::check::Question;
pub(crate) use self::local::Local;
use crate::answer::{Answer, Format};
use crate::cluster::{control, pod};

const EXIT_STATUS: &str = "Exit status: 0 done, 1 failed or different, 2 bad usage or spec.";

/// Keeps tables in step between databases
#[derive(Parser)]
#[command(name = "redoflow", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// `json` prints one JSON document
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT"
    )]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Draft a manifest from a source's tables
    #[command(after_help = init::EXAMPLES)]
    Init(init::Args),
    /// Run a SyncJob once, or a CdcStream until it is stopped
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),
    /// Sum up the plan, name every problem with its fix, and write nothing
    #[command(after_help = check::EXAMPLES)]
    Check(check::Args),
    /// Compare source and target row by row
    #[command(after_help = verify::EXAMPLES)]
    Verify(verify::Args),
    /// Take back the last run of a SyncJob with `undo`, or all from one on
    #[command(after_help = undo::EXAMPLES)]
    Undo(undo::Args),
    /// List the rejected rows that the target still lacks, or give them up
    #[command(after_help = rejects::EXAMPLES)]
    Rejects(rejects::Args),
    /// Drop the claim that a resource which is gone has on this one's tables
    #[command(after_help = disown::EXAMPLES)]
    Disown(disown::Args),
    /// Print the manifests for a DataX or Chunjun job
    #[command(after_help = import::EXAMPLES)]
    Import(import::Args),
    /// Parse lines of JSON with a `sql_redo` field, from standard input
    #[command(after_help = decode::EXAMPLES)]
    Decode,
    #[command(flatten)]
    Control(control::Command),
    /// What the operator's pods run
    #[command(hide = true)]
    Pod(pod::Args),
    /// Print a script that completes commands in a shell
    #[command(after_help = "Example:\n  source <(redoflow completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|usage| refuse(&usage));
    let runtime = tokio::runtime::Runtime::new().expect("a process can start threads");
    let status = runtime.block_on(async {
        if let Command::Pod(args) = cli.command {
            return pod::run(args).await;
        }
        terminal::start_logging();
        perform(cli.command, cli.output)
            .await
            .unwrap_or_else(Answer::from)
            .print(cli.output)
    });
    // A driver's thread may be stuck in a call that cannot be cancelled.
    runtime.shutdown_background();
    status
}

/// The message may repeat an argument, such as a file's name.
fn refuse(usage: &clap::Error) -> ! {
    if !std::env::args_os().any(|argument| argument.to_string_lossy().contains(char::is_control)) {
        usage.exit();
    }
    eprint!("{}", redoflow_core::printable::text(&usage.to_string()));
    std::process::exit(usage.exit_code())
}

async fn perform(command: Command, format: Format) -> Result<Answer> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Check(args) => check::check(args, format).await,
        Command::Init(args) => init::init(args).await,
        Command::Verify(args) => verify::verify(args).await,
        Command::Undo(args) => undo::undo(args).await,
        Command::Rejects(args) => rejects::rejects(args).await,
        Command::Disown(args) => disown::disown(args).await,
        Command::Import(args) => import::import(args),
        Command::Decode => decode::decode(),
        Command::Control(command) => match command.local_reset() {
            Some(args) => reset::reset(args).await,
            None => control::run(command).await,
        },
        Command::Pod(_) => unreachable!("a pod logs and exits in its own way, so main runs it"),
        Command::Completions { shell } => Ok(completions(shell)),
    }
}

fn completions(shell: clap_complete::Shell) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "redoflow", &mut script);
    let script = String::from_utf8_lossy(&script);
    Answer::new(&*script, serde_json::json!({"script": script}))
}
