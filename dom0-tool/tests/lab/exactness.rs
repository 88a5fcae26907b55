//! Whether the instruction clock's verdicts hold, and whether counting switches moves them.

use serde_json::Value;

use crate::lab::{Lab, interval, number, row};

const SIX: [&str; 6] = [
    "hackbench",
    "stress-ng-msg",
    "stress-ng-cpu",
    "stress-ng-memcpy",
    "schbench",
    "schbench-pipe",
];

fn ready(matrix: &str) -> Lab {
    let lab = Lab::new(matrix, "");
    let run = lab.xptibench(&format!("run {matrix} --lab --out out"));
    println!("{}", run.exits(0).stdout);
    lab
}

#[test]
#[ignore = "slow: make test-slow"]
fn quick_gives_a_narrow_verdict_on_all_six() {
    let report = ready("quick").report();
    for workload in SIX {
        let row = row(&report, "xpti-on", workload);
        let ([low, high], slowdown) = (interval(row), number(&row["slowdown"]));
        assert_eq!(row["metric"], "instructions", "{row:#}");
        assert!(low > slowdown / 1.05 && high < slowdown * 1.05, "{row:#}");
        let is_control = ["stress-ng-cpu", "stress-ng-memcpy"].contains(&workload);
        let verdict = if is_control { "within" } else { "slower" };
        assert_eq!(row["verdict"], verdict, "{row:#}");
    }
}

/// Two pairs that share no boot, so that one odd baseline cannot spoil both.
#[test]
#[ignore = "slow: make test-slow"]
fn a_variant_does_not_differ_from_itself() {
    let probes = ["syscall", "fault", "pipe-same", "pipe-cross"].map(|it| format!("probe-{it}"));
    let sizes = probes
        .iter()
        .map(|it| format!("workload.{it}.milliseconds = 40\n"));
    let workloads: Vec<&str> = SIX
        .into_iter()
        .chain(probes.iter().map(|it| &**it))
        .collect();
    let twins =
        ["a", "b", "c", "d"].map(|it| format!("[[variant]]\nname = '{it}'\nxen = 'xpti=false'\n"));
    let matrix = format!(
        "boots = 3\nrepeats = 1\ncounters = 'none'\nworkloads = {workloads:?}\n{}{}",
        sizes.collect::<String>(),
        twins.concat()
    );
    let lab = Lab::new("itself", &matrix);
    lab.run("").exits(0);
    let mut covering = 0;
    for (baseline, twin) in [("a", "b"), ("c", "d")] {
        let json = lab.xptibench(&format!("report out --format json --baseline {baseline}"));
        let report: Value = serde_json::from_str(&json.exits(0).stdout).unwrap();
        for workload in &workloads {
            let row = row(&report, twin, workload);
            let [low, high] = interval(row);
            println!("{twin} against {baseline}, {workload}: {low:.4} to {high:.4}");
            assert_eq!(row["metric"], "instructions", "{row:#}");
            assert!(low < 1.02 && high > 1.0 / 1.02, "{row:#}");
            covering += usize::from(low <= 1.0 && 1.0 <= high);
        }
    }
    assert!(covering >= 17, "{covering} of 20 intervals cover 1");
}

#[test]
#[ignore = "slow: make test-slow"]
fn counting_switches_does_not_move_the_judged_figure() {
    let report = ready("watching").report();
    for workload in ["schbench-pipe", "probe-pipe-cross"] {
        let [counted, traced] = ["counted", "traced-timing"].map(|it| row(&report, it, workload));
        let switches = |row: &Value| number(&row["guest_switches_per_work"]["variant"]);
        let (moved, agreement) = (
            number(&counted["slowdown"]),
            switches(counted) / switches(traced),
        );
        println!(
            "{workload}: moved by {moved:.4}, with {agreement:.4} of traced timing's switches"
        );
        assert!((moved - 1.0).abs() < 0.01, "{counted:#}");
        assert!((agreement - 1.0).abs() < 0.05, "{counted:#}\n{traced:#}");
        // The same comparison does see a trace.
        assert!(number(&traced["slowdown"]) > 1.05, "{traced:#}");
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn sixteen_pcpus_give_a_report_with_no_void_counts() {
    let lab = Lab::new("xen-2018-shape", "");
    let run = lab.xptibench("run xen-2018-shape --lab --boots 1 --out out");
    println!("{}", run.exits(0).stdout);
    assert!((lab.steps("verified").iter()).all(|step| step["host"]["pcpus"] == 16));
    let report = lab.report();
    assert!(
        !report["warnings"].to_string().contains("void"),
        "{:#}",
        report["warnings"]
    );
    for workload in SIX {
        let row = row(&report, "xpti-on", workload);
        assert!(
            row["metric"] == "instructions" && row["slowdown"].is_number(),
            "{row:#}"
        );
        for side in ["baseline", "variant"] {
            assert!(number(&row["guest_switch_rate"][side]) > 0.0, "{row:#}");
        }
    }
}
