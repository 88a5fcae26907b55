//! Signals, locks and broken streams. These runs measure this very machine, so nothing boots.

use std::fs::{self, File};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, wait_until};

const RUN: &str = "run matrix.toml --no-reboot --out out";

fn on_this_linux(name: &str, milliseconds: u32) -> Lab {
    let matrix = format!(
        "boots = 1\nrepeats = 1\nworkloads = ['probe-cpu']\nguest.type = 'none'\n\
         workload.probe-cpu.milliseconds = {milliseconds}\n\
         [[variant]]\nname = 'a'\n[[variant]]\nname = 'b'"
    );
    Lab::new(name, &matrix)
}

#[test]
fn abort_ends_a_suspended_run() {
    let lab = on_this_linux("suspended", 600_000);
    let mut run = lab.start(RUN);
    wait_until("it measures", || {
        fs::read_to_string(lab.path("out/boots/0001/journal.jsonl"))
            .is_ok_and(|text| text.contains("run-started"))
    });
    kill(Pid::from_raw(run.id() as i32), Signal::SIGSTOP).unwrap();
    lab.xptibench("abort out").exits(0).says("Aborted");
    assert_eq!(run.wait().unwrap().code(), Some(3));
    assert_eq!(lab.status()["state"], "aborted");
}

#[test]
fn a_folder_that_was_never_fully_made_is_taken_again() {
    let lab = on_this_linux("half-made", 10);
    fs::create_dir_all(lab.path("out/work")).unwrap();
    for (file, text) in [
        ("lock", ""),
        ("journal.jsonl", ""),
        ("matrix.toml", "old"),
        ("work/vmlinux", "cut"),
    ] {
        fs::write(lab.path("out").join(file), text).unwrap();
    }
    lab.xptibench("resume out")
        .exits(2)
        .says("the same --out again");

    fs::write(lab.path("out/notes"), "mine").unwrap();
    lab.xptibench(RUN).exits(2).says("already exists");
    fs::remove_file(lab.path("out/notes")).unwrap();
    lab.xptibench(RUN).exits(0);
    assert!(lab.status()["complete"] == 1 && !lab.path("out/work/vmlinux").exists());
}

#[test]
fn a_full_stderr_costs_only_the_messages() {
    let lab = on_this_linux("full-stderr", 10);
    for (command, code) in [
        ("run quick --lab --dry-run", 0),
        (RUN, 0),
        (RUN, 2),
        ("resume out", 0),
        ("report out", 0),
        ("abort out", 0),
        ("run quick", 3),
    ] {
        let ran = lab
            .command(command)
            .stderr(File::create("/dev/full").unwrap())
            .output();
        assert_eq!(ran.unwrap().status.code(), Some(code), "{command}");
    }
}

#[test]
fn hints_can_be_pasted_and_errors_name_their_file() {
    let lab = on_this_linux("hints", 10);
    let with_folder = |command| {
        let output = lab.command(command).arg("my $run").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let run = "run matrix.toml --no-reboot --out";
    assert!(with_folder(run).contains("/my $run'\n"));
    for command in [run, "status"] {
        let said = with_folder(command);
        assert!(said.contains("xptibench resume 'my $run'"), "{said}");
    }
    let journal = lab.path("my $run/boots/0001/journal.jsonl");
    fs::remove_file(&journal).unwrap();
    fs::create_dir(&journal).unwrap();
    let said = with_folder("status");
    assert!(
        said.contains("error: ") && said.contains("boots/0001/journal.jsonl"),
        "{said}"
    );
}
