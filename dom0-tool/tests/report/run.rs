//! Runs `xptibench report` on files made for one test.

use std::path::Path;

use serde_json::Value;

pub const HEADER: &str = "variant,workload,metric,unit,better,boot,repeat,value";

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {}", self.stderr))
    }

    #[track_caller]
    pub fn refused_with(&self, phrases: &[&str]) {
        assert_eq!((self.code, &*self.stdout), (2, ""), "{}", self.stderr);
        says(&self.stderr, phrases);
    }
}

/// Asserts that `text` contains each phrase, however it is wrapped.
#[track_caller]
pub fn says(text: &str, phrases: &[&str]) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(unwrapped.contains(phrase), "no `{phrase}` in:\n{text}");
    }
}

#[track_caller]
pub fn near(value: &Value, expected: f64, tolerance: f64) {
    let found = value.as_f64().unwrap_or(f64::NAN);
    assert!(
        (found - expected).abs() <= tolerance,
        "{value} is not {expected} ± {tolerance}"
    );
}

pub fn published(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../results/published");
    std::fs::read_to_string(folder.join(name)).unwrap()
}

/// Runs `report` with `options`. The inputs become the files `1`, `2` and so on.
pub fn report(inputs: &[impl AsRef<[u8]>], options: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let save = |(number, input): (u32, &_)| {
        std::fs::write(folder.path().join(number.to_string()), input).unwrap();
        number.to_string()
    };
    let files: Vec<_> = (1..).zip(inputs).map(save).collect();
    let files = files.iter().map(String::as_str);
    report_in(
        folder.path(),
        &files.chain(options.iter().copied()).collect::<Vec<_>>(),
    )
}

pub fn report_in(folder: &Path, arguments: &[&str]) -> Outcome {
    let mut command = assert_cmd::cargo::cargo_bin_cmd!("xptibench");
    let output = command
        .current_dir(folder)
        .arg("report")
        .args(arguments)
        .output()
        .unwrap();
    Outcome {
        code: output.status.code().expect("ended by a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn json(input: &str) -> Value {
    report(&[input], &["--format", "json"]).json()
}

/// Returns the primary comparison of `workload`, for the first variant.
pub fn row<'a>(report: &'a Value, workload: &str) -> &'a Value {
    let mut rows = report["comparisons"].as_array().unwrap().iter();
    rows.find(|row| row["workload"] == workload).unwrap()
}

/// Builds a CSV row for each boot's time, and appends `more` to each row.
pub fn times(variant: &str, workload: &str, boots: &[f64], more: &str) -> String {
    let row = |(boot, time)| format!("{variant},{workload},time,s,lower,{boot},1,{time}{more}\n");
    (1..).zip(boots).map(row).collect()
}

/// Builds a CSV table of workloads, each with the times of `base` and of `new`.
pub fn table(workloads: &[(&str, &[f64], &[f64])]) -> String {
    let rows = (workloads.iter())
        .map(|(name, base, new)| times("base", name, base, "") + &times("new", name, new, ""));
    format!("{HEADER}\n{}", rows.collect::<String>())
}
