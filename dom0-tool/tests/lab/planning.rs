//! What `run` does before any boot.

use std::fs;

use crate::lab::{Lab, XPTI_OFF_AND_ON};

fn lab(name: &str) -> Lab {
    Lab::new(
        name,
        &format!("workloads = ['hackbench']\nseed = 5\n{XPTI_OFF_AND_ON}"),
    )
}

#[test]
fn a_dry_run_prints_the_plan_and_makes_nothing() {
    let lab = lab("dry-run");
    let plan = lab
        .run("--dry-run")
        .exits(0)
        .says("guest memory is cut")
        .stdout;
    assert!(
        plan.starts_with("10 boots and 30 runs, emulated") && plan.contains("round 5: "),
        "{plan}"
    );
    assert!(!lab.path("out").exists());
}

#[test]
fn a_matrix_saved_on_windows_gives_the_same_plan() {
    let lab = lab("windows");
    let plain = lab.run("--dry-run").exits(0).stdout;
    let text = fs::read_to_string(lab.path("matrix.toml"))
        .unwrap()
        .replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16] {
        fs::write(lab.path("matrix.toml"), bytes).unwrap();
        assert_eq!(lab.run("--dry-run").exits(0).stdout, plain);
    }
}

#[test]
fn a_folder_that_holds_anything_is_left_alone() {
    let lab = lab("existing");
    fs::create_dir(lab.path("out")).unwrap();
    fs::write(lab.path("out/notes"), "mine").unwrap();
    lab.run("").exits(2).says("already exists");
    assert_eq!(fs::read_dir(lab.path("out")).unwrap().count(), 1);
    lab.xptibench("resume out")
        .exits(2)
        .says("has no plan.json");
}

#[test]
fn mistakes_are_bad_input() {
    let lab = lab("mistakes");
    lab.xptibench("run quikc --lab")
        .exits(2)
        .says("did you mean `quick`?");
    lab.run("--image nowhere").exits(2).says("holds no image");
    let matrix = fs::read_to_string(lab.path("matrix.toml")).unwrap();
    fs::write(
        lab.path("matrix.toml"),
        matrix + "hypervisor = 'matrix.toml'",
    )
    .unwrap();
    lab.run("")
        .exits(2)
        .says("matrix.toml: line 10: ")
        .says("is no hypervisor");
}
