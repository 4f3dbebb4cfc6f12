//! The command as shells and scripts meet it.

use std::process::{Command, Stdio};

use redoflow_e2e::{binary, finish};

fn redoflow(args: &str) -> Command {
    let mut command = Command::new(binary("redoflow"));
    command.args(args.split(' '));
    command
}

#[test]
fn help_version_and_completions_need_nothing() {
    finish(&mut redoflow("--version"))
        .succeeds()
        .says(env!("CARGO_PKG_VERSION"));
    for command in [
        "init", "run", "check", "verify", "import", "decode", "trigger", "status",
    ] {
        finish(&mut redoflow(&format!("{command} --help")))
            .succeeds()
            .says("Example")
            .says("--output");
    }
    finish(&mut redoflow("completions bash"))
        .succeeds()
        .says("--repair");
    finish(&mut redoflow("run")).exits(2);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = redoflow("completions zsh")
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}
