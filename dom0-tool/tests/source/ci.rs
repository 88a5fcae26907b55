//! Runs the CI jobs in `xen-configs/` through `ci_runner.py`. No test installs a package. The quick
//! tests also replace `xptibench run` by a dry run and a prepared table.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::tree::Tree;

const PROGRAM: &str = env!("CARGO_BIN_EXE_xptibench");
const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const GITLAB: &str = "gitlab-ci.yml";
const GITHUB: &str = "github-actions.yml";
const NIGHTLY_JOBS: [[&str; 2]; 2] = [[GITLAB, "xptibench-nightly"], [GITHUB, "nightly"]];
/// Each job for a patch series, with the artifact in which it gives its verdict.
const SERIES_JOBS: [([&str; 2], &str); 2] = [
    ([GITLAB, "xptibench"], "xptibench-ci/junit.xml"),
    ([GITHUB, "pull-request"], "summary.md"),
];

/// One job of one project, whose caches last from one run to the next.
struct Project {
    folder: TempDir,
    job: [&'static str; 2],
    repository: PathBuf,
}

impl Project {
    fn new(job: [&'static str; 2], repository: &Path) -> Self {
        let project = Self {
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            job,
            repository: repository.into(),
        };
        fs::create_dir(project.path("bin")).unwrap();
        fs::write(project.path("package.deb"), "").unwrap();
        project.put_on_path("apt-get", "");
        project.put_on_path("xptibench", &format!("exec '{PROGRAM}' \"$@\""));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn put_on_path(&self, name: &str, script: &str) {
        let file = self.path("bin").join(name);
        // Take this folder off PATH again, because xptibench needs the real apt-get to build images.
        fs::write(
            &file,
            format!("#!/bin/bash -e\nPATH=${{PATH#*:}}\n{script}\n"),
        )
        .unwrap();
        fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Makes the next `xptibench run` give these values for its variants, on this day of March.
    /// A dry run takes seconds, so only the first day has one.
    fn prepare_result(&self, day: u32, variants: &[(&str, f64)]) {
        let mut table =
            String::from("variant,workload,metric,unit,better,boot,repeat,value,xptibench_date\n");
        for ((variant, value), boot) in itertools::iproduct!(variants, 1..=3) {
            let value = value + f64::from(boot + day % 2) / 100.0;
            table += &format!("{variant},w,time,s,lower,{boot},1,{value},2026-03-{day:02}\n");
        }
        let dry_run = (day == 1).then(|| format!("'{PROGRAM}' \"$@\" --dry-run"));
        let dry_run = dry_run.unwrap_or_default();
        let script = format!(
            "[ \"$1\" = run ] || exec '{PROGRAM}' \"$@\"\n{dry_run}\necho -n '{table}' >\"${{@: -1}}\""
        );
        self.put_on_path("xptibench", &script);
        self.put_on_path("date", &format!("exec date -d 2026-03-{day:02} \"$@\""));
    }

    /// Runs the job on `commit`, asserts its exit code, and returns its log.
    #[track_caller]
    fn run(&self, commit: &str, variables: &[(&str, &str)], code: i32) -> String {
        let [file, job] = self.job;
        let search_path = format!(
            "{}:{}",
            self.path("bin").display(),
            std::env::var("PATH").unwrap()
        );
        let mut runner = Command::new(format!("{CRATE}/tests/source/ci_runner.py"));
        runner.args(["run", &format!("{CRATE}/../xen-configs/{file}"), job]);
        runner
            .arg(&self.repository)
            .arg(commit)
            .arg(self.folder.path());
        // An empty value selects the usual cache, which may hold the only QEMU.
        let cache = std::env::var_os("XPTIBENCH_CACHE").unwrap_or_default();
        let output = (runner
            .env("PATH", search_path)
            .env("XPTIBENCH_CACHE", cache))
        .env(
            "XPTIBENCH_DEB",
            format!("file://{}", self.path("package.deb").display()),
        )
        .envs(variables.iter().copied())
        .output()
        .unwrap();
        let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{job}: {log}");
        log
    }

    fn artifact(&self, name: &str) -> String {
        fs::read_to_string(self.path("artifacts").join(name)).unwrap()
    }

    fn nights_kept(&self) -> usize {
        fs::read_dir(self.path("artifacts/xptibench-ci/nights"))
            .unwrap()
            .count()
    }
}

#[test]
fn a_series_job_compares_with_the_target_and_fails_if_the_series_is_slower() {
    let tree = Tree::new();
    let fork = tree.git(&["rev-parse", "HEAD"]);
    let target = tree.commit("theirs", "", "the target's head");
    tree.git(&["checkout", "--quiet", "-b", "series", &fork]);
    tree.commit("xen/b.c", "", "the series");
    tree.git(&["checkout", "--quiet", "main"]);
    tree.git(&["merge", "--quiet", "--no-edit", "series"]);
    let merge = tree.git(&["rev-parse", "HEAD"]);
    let variables = [
        ("CI_MERGE_REQUEST_DIFF_BASE_SHA", &*fork),
        ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", &*target),
    ];
    for (job, verdict) in SERIES_JOBS {
        let project = Project::new(job, &tree.path());
        project.prepare_result(1, &[("base", 100.0), ("request", 110.0)]);
        let log = project.run(&merge, &variables, 1);
        let is_built = |commit: &str| log.contains(&commit[..12]);
        assert!(
            is_built(&target) && is_built(&merge) && !is_built(&fork),
            "{log}"
        );
        assert!(
            log.contains("probe-pipe-cross") && log.contains("xpti=true"),
            "{log}"
        );
        assert!(project.artifact(verdict).contains("slower by over 2%"));

        project.prepare_result(2, &[("base", 100.0), ("request", 100.0)]);
        project.run(&merge, &variables, 0);
    }
}

#[test]
fn a_nightly_job_keeps_every_night_and_fails_on_a_slow_one() {
    let tree = Tree::new();
    let commit = tree.git(&["rev-parse", "HEAD"]);
    for job in NIGHTLY_JOBS {
        let project = Project::new(job, &tree.path());
        let nights = [
            (100.0, 0, "No earlier night"),
            (100.0, 0, "Gate passed"),
            (100.0, 0, "Gate passed"),
            (130.0, 1, "w has a slowdown of +30.0%"),
            (100.0, 0, "Gate passed"),
        ];
        for ((value, code, finding), day) in nights.into_iter().zip(1..) {
            project.prepare_result(day, &[("nightly", value)]);
            let log = project.run(&commit, &[], code);
            assert!(log.contains(finding), "{log}");
            assert!(day > 1 || log.contains(&commit[..12]), "{log}");
            assert_eq!(project.nights_kept(), day as usize);
            assert!(
                project
                    .artifact("xptibench-ci/history.html")
                    .contains("<svg")
            );
        }
    }
}

/// Returns Debian's Xen with the costs that `make-commits` plants, and the ids of `revisions` in it.
fn planted_xen<const N: usize>(revisions: [&str; N]) -> (PathBuf, [String; N]) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("xen-commits");
    let made = Command::new(format!("{CRATE}/tests/lab/make-commits"))
        .arg(&folder)
        .status();
    assert!(made.unwrap().success());
    let repository = folder.join("source");
    let ids = revisions.map(|revision| {
        let output = Command::new("git")
            .arg("-C")
            .arg(&repository)
            .args(["rev-parse", revision])
            .output();
        String::from_utf8(output.unwrap().stdout)
            .unwrap()
            .trim()
            .into()
    });
    (repository, ids)
}

#[test]
#[ignore = "slow: make test-slow"]
fn on_real_xen_each_series_job_fails_a_slower_series() {
    // GitLab's job compares `tip` with `base`, and GitHub's compares it with its parent. In both
    // pairs, the only difference in Xen is a loop in each context switch.
    let (repository, [base, tip]) = planted_xen(["base", "switch"]);
    let [(gitlab, junit), (github, summary)] = SERIES_JOBS;
    let project = Project::new(gitlab, &repository);
    project.run(&tip, &[("CI_MERGE_REQUEST_DIFF_BASE_SHA", &base)], 1);
    assert!(
        project
            .artifact(junit)
            .contains(r#"tests="7" failures="1""#)
    );
    assert!(
        project
            .artifact("xptibench-ci/run/report.html")
            .contains("context_switch")
    );
    for format in [
        "table", "mail", "markdown", "json", "csv", "html", "junit", "phoronix", "svg",
    ] {
        let mut report = Command::new(PROGRAM);
        report
            .args(["report", "--format", format])
            .arg(project.path("work/xptibench-ci/run"));
        let report = String::from_utf8(report.output().unwrap().stdout).unwrap();
        assert!(
            report.contains(&tip[..12]) && report.contains("gcc"),
            "{format}"
        );
    }

    let project = Project::new(github, &repository);
    project.run(&tip, &[], 1);
    assert!(project.artifact(summary).contains("probe-pipe-cross"));
}

#[test]
#[ignore = "slow: make test-slow"]
fn on_real_xen_each_nightly_job_fails_a_slower_night() {
    const MATRIX: &str = "boots = 2\nrepeats = 1\ncounters = 'none'\nworkloads = ['probe-syscall']\n\
        workload.probe-syscall.milliseconds = 100\nguest = { vcpus = 1, memory = '256M' }";
    let (repository, [base, slower]) = planted_xen(["base", "series~3"]);
    for job in NIGHTLY_JOBS {
        let project = Project::new(job, &repository);
        project.run(&base, &[("XPTIBENCH_MATRIX", MATRIX)], 0);
        // One earlier night says nothing about the noise, so the gate is inconclusive.
        let log = project.run(&slower, &[("XPTIBENCH_MATRIX", MATRIX)], 4);
        assert!(log.contains("probe-syscall has a slowdown of +"), "{log}");
        assert_eq!(project.nights_kept(), 2);
    }
}
