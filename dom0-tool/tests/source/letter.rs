//! Tests a cover letter on failures that the lab's planted commits do not cause, using a CSV table.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use xptibench::analysis::Margin;
use xptibench::import::{Input, load};
use xptibench::report::commits::{Commits, MeasuredStep, cover_letter};
use xptibench::source::Built;

use crate::tree::Tree;

#[test]
fn a_commit_at_which_a_workload_begins_to_fail_or_saturate_is_listed() {
    let tree = Tree::new();
    for subject in ["break", "overload", "harmless"] {
        tree.commit("docs", subject, subject);
    }
    let repository = tree.open();
    let all = ["HEAD~3", "HEAD~2", "HEAD~1", "HEAD"].map(|it| repository.commit(it).unwrap());
    let mut table =
        "variant,workload,metric,unit,better,boot,repeat,value,failure,saturated_at\n".to_owned();
    for (index, boot, workload) in itertools::iproduct!(0..4, 1..=3, ["flat", "fault", "web"]) {
        let result = match (workload, index, boot) {
            ("fault", 1.., 1) => ",it crashed,".to_owned(),
            ("web", 2.., _) => ",,900".to_owned(),
            _ => format!("100.0{boot},,"),
        };
        let commit = all[index].short();
        writeln!(table, "{commit},{workload},time,s,lower,{boot},1,{result}").unwrap();
    }
    let path = tree.beside("table.csv");
    std::fs::write(&path, table).unwrap();
    let built = |index: usize| Built {
        hypervisor: "xen".into(),
        tools: None,
        compiler: "gcc".into(),
        text_bytes: 1,
        code: index.to_string(),
    };
    let commits = Commits {
        repository: Path::new("."),
        arguments: Vec::new(),
        all: &all,
        builds: &BTreeMap::from_iter((0..4).map(|index| (index, Ok(built(index))))),
        steps: &[MeasuredStep {
            folder: "steps/001".into(),
            round: None,
            dataset: load(&[Input { name: None, path }], None, &[]).unwrap().0,
        }],
        has_custom_config: false,
        margin: Margin::default(),
    };
    let letter = cover_letter(&commits).unwrap().text;
    for part in [
        "break\n  no figure from 1 run of fault: it crashed\n",
        "overload\n  no figure from 3 runs of web: it could not keep up with its rate\n",
    ] {
        assert!(letter.contains(part), "{letter}");
    }
    assert!(!letter.contains("harmless"), "{letter}");
}
