//! Tests the parts of `series`, `bisect` and `rev` that need no boot, with real git and builds.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::tree::Tree;

fn command(tree: &Tree, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    let word = |word: &str| {
        if word == "REPO" {
            tree.path()
        } else {
            word.into()
        }
    };
    command
        .args(args.split(' ').map(word))
        .current_dir(tree.beside(""));
    command
        .env("XPTIBENCH_CACHE", tree.beside(""))
        .stdin(Stdio::null());
    command
}

/// Asserts the command's exit code, and returns its stdout and stderr.
#[track_caller]
fn exits(code: i32, command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let said = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert_eq!(output.status.code(), Some(code), "{said:#?}");
    said
}

/// Builds the lab's image for the default matrix in the user's cache, and returns flags that use it.
fn in_lab(tree: &Tree) -> &'static str {
    let mut build = command(tree, "image build commits --out image");
    match std::env::var_os("XPTIBENCH_CACHE") {
        Some(usual) => build.env("XPTIBENCH_CACHE", usual),
        None => build.env_remove("XPTIBENCH_CACHE"),
    };
    exits(0, &mut build);
    "--lab --image image --out out"
}

fn status(tree: &Tree) -> Value {
    serde_json::from_str(&exits(0, &mut command(tree, "status out --format json"))[0]).unwrap()
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(300));
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn mistakes_are_named_before_anything_is_built_or_made() {
    let tree = Tree::new();
    tree.commit("docs", "", "docs");
    let head = "workloads = ['probe-cpu']\n";
    let variant = "[[variant]]\nname = 'a'\nrev = 'nowhere'\n";
    let source = format!("source.git = '{}'\n", tree.path().display());
    for (name, text) in [
        ("bare", format!("{head}guest.type = 'none'")),
        ("no-source", format!("{head}{variant}")),
        ("no-rev", format!("{head}{source}{variant}")),
        (
            "both",
            format!("{head}{source}{variant}hypervisor = 'xen.gz'"),
        ),
    ] {
        fs::write(tree.beside(name), text).unwrap();
    }
    fs::write(
        tree.beside("config"),
        format!("{head}source.config = 'both'"),
    )
    .unwrap();
    for (args, text) in [
        ("series . a..b", "is not a readable git repository"),
        ("series REPO HEAD", "is no range; write BASE..TIP"),
        ("series REPO HEAD~...HEAD", "is no range"),
        ("series REPO HEAD..", "name the older commit first"),
        ("bisect REPO HEAD~ nowhere", "\"nowhere\" is not a commit"),
        (
            "bisect REPO HEAD~ HEAD --workload probe-syscal",
            "did you mean `probe-syscall`?",
        ),
        (
            "bisect REPO HEAD~ HEAD --matrix quick",
            "choose one with --variant",
        ),
        ("series REPO HEAD~.. --matrix bare", "there is no Xen"),
        ("series REPO HEAD~.. --matrix config", "line 2: "),
        ("run no-source", "line 4: `rev` needs a repository"),
        ("run no-rev", "line 5: \"nowhere\" is not a commit"),
        (
            "run both",
            "`rev` and `hypervisor` both choose the hypervisor",
        ),
    ] {
        let [_, said] = exits(2, &mut command(&tree, &format!("{args} --lab --out out")));
        assert!(said.contains(text), "{args}: {said}");
    }
    assert!(tree.compiled().is_empty() && !tree.beside("out").exists());
}

#[test]
fn missing_packages_are_named_together() {
    let tree = Tree::new();
    tree.commit("docs", "", "docs");
    let mut series = command(&tree, &format!("series REPO HEAD~.. {}", in_lab(&tree)));
    let [_, said] = exits(3, series.env("PATH", path_without_build_tools(&tree)));
    assert!(
        said.contains("apt install make gcc binutils libc6-dev flex bison python3"),
        "{said}"
    );
}

#[test]
fn the_suggested_json_library_is_one_that_the_tree_supports() {
    for (checks, wanted, unwanted) in [
        ("AC_CHECK_LIB([yajl])", "libyajl-dev", "libjson-c-dev"),
        (
            "PKG_CHECK_MODULES([json-c])",
            "libjson-c-dev",
            "libyajl-dev",
        ),
    ] {
        let tree = Tree::new();
        tree.commit("tools/configure.ac", checks, "configure");
        tree.commit("tools/xl/xl.c", "", "tools");
        let mut series = command(&tree, &format!("series REPO HEAD~.. {}", in_lab(&tree)));
        let [_, said] = exits(3, series.env("PATH", path_without_build_tools(&tree)));
        assert!(said.contains(wanted) && !said.contains(unwanted), "{said}");
    }
}

/// Returns a PATH with git but no compiler. The script that starts an unpacked QEMU needs `readlink` and `dirname`.
fn path_without_build_tools(tree: &Tree) -> std::path::PathBuf {
    let folder = tree.beside("bin");
    fs::create_dir(&folder).unwrap();
    for program in ["git", "readlink", "dirname"] {
        std::os::unix::fs::symlink(which::which(program).unwrap(), folder.join(program)).unwrap();
    }
    folder
}

#[test]
fn commits_with_the_same_code_need_no_boot_and_a_commit_subject_is_never_executed() {
    let tree = Tree::new();
    let subject = "--all $(touch written) <b>\u{1b}[2J\u{e9}";
    let broken = tree.commit("xen/a.c", "int a(void) { return x; }\n", subject);
    tree.commit(
        "xen/a.c",
        "/* Mended. */ int a(void) { return 1; }\n",
        "mend",
    );
    let docs = tree.commit("docs", "", "docs");
    let (before, lab) = (tree.contents(), in_lab(&tree));

    let [letter, said] = exits(
        3,
        &mut command(&tree, &format!("series REPO HEAD~3.. {lab}")),
    );
    let shown = format!(
        "{broken:.12} --all $(touch written) <b>\\u{{fffd}}[2J\\u{{e9}}\n  does not build: a.c:1:22: error"
    );
    assert!(letter.contains(&shown), "{letter}");
    assert!(
        letter.contains(&format!("Same code as the parent: {docs:.12}.")),
        "{letter}"
    );
    assert!(said.contains("1 commit could not be measured"), "{said}");
    assert_eq!(
        fs::read_to_string(tree.beside("out/cover-letter.txt")).unwrap(),
        letter
    );
    assert!(!tree.beside("out/steps").exists() && !tree.beside("written").exists());

    let bisect = format!("bisect REPO HEAD~3 HEAD --format json {lab}");
    assert!(exits(2, &mut command(&tree, &bisect))[1].contains("xptibench resume out"));
    let [json, _] = exits(0, &mut command(&tree, &format!("{bisect}-2")));
    let json: Value = serde_json::from_str(&json).unwrap();
    assert!(
        json["answer"] == "same-code" && json["culprit"].is_null(),
        "{json}"
    );
    assert!(tree.contents() == before);

    let mut from_inside = command(&tree, "series . HEAD~1.. --lab --image ../image");
    exits(0, from_inside.current_dir(tree.path()));
    assert_eq!(
        tree.git(&["status", "--short", "--ignored"]),
        "!! xptibench-runs/"
    );
}

#[test]
fn a_build_that_is_killed_or_aborted_leaves_nothing_behind_and_is_resumed() {
    let tree = Tree::new();
    tree.commit("docs", "", "docs");
    let stall = tree.cache().join("stall");
    let start_and_stall = |args: &str| {
        fs::write(&stall, "").unwrap();
        let child = command(&tree, args).stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| fs::read_to_string(&stall).unwrap().ends_with('\n'));
        (child, fs::read_to_string(&stall).unwrap())
    };
    let has_ended =
        |shell: &str| fs::read_link(Path::new("/proc").join(shell.trim()).join("exe")).is_err();
    let series = format!("series REPO HEAD~.. {}", in_lab(&tree));
    fs::create_dir_all(tree.cache()).unwrap();

    let (mut child, shell) = start_and_stall(&series);
    assert_eq!(status(&tree)["state"], "running");
    child.kill().unwrap();
    child.wait().unwrap();
    let killed = Instant::now();
    wait_until(|| has_ended(&shell));
    assert!(killed.elapsed() < Duration::from_secs(30));
    assert_eq!(status(&tree)["state"], "stopped");

    let (mut child, shell) = start_and_stall("resume out");
    exits(0, &mut command(&tree, "abort out"));
    assert_eq!(child.wait().unwrap().code(), Some(3));
    wait_until(|| has_ended(&shell));
    assert_eq!(status(&tree)["state"], "aborted");

    // The object files that were half written are newer than their sources.
    fs::remove_file(&stall).unwrap();
    let [letter, _] = exits(0, &mut command(&tree, "resume out"));
    assert!(letter.contains("Same code as the parent"), "{letter}");
    assert_eq!(status(&tree)["state"], "finished");
    assert_eq!(exits(0, &mut command(&tree, "resume out"))[0], letter);
}
