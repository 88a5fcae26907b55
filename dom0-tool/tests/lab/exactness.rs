//! Whether the instruction clock's verdicts hold, and whether counting switches moves them.

use std::fs;
use std::time::Instant;

use itertools::Itertools;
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

/// Three runs, as `make run` makes them. Each variant is then compared with itself across them.
#[test]
#[ignore = "slow: make test-slow"]
fn quick_decides_every_time_and_no_variant_differs_from_itself() {
    let lab = Lab::new("quick", "");
    let runs = ["one", "two", "three"];
    let mut pooled = String::new();
    for run in runs {
        let began = Instant::now();
        let ran = lab
            .xptibench(&format!("run quick --lab --out {run}"))
            .exits(0);
        println!(
            "{}{run} took {:.0?}\n{}",
            ran.stderr.lines().nth(1).unwrap(),
            began.elapsed(),
            ran.stdout
        );
        let table = lab
            .xptibench(&format!("report {run} --format csv"))
            .exits(0)
            .stdout;
        let rows = table.lines().skip(usize::from(!pooled.is_empty()));
        pooled.extend(rows.map(|row| format!("{}\n", row.replace("xpti-o", &format!("{run}-o")))));
    }
    let json = |arguments: &str| -> Value {
        serde_json::from_str(
            &lab.xptibench(&format!("report {arguments} --format json"))
                .exits(0)
                .stdout,
        )
        .unwrap()
    };
    let first = json(runs[0]);
    for (report, workload) in runs.map(json).iter().cartesian_product(SIX) {
        let row = row(report, "xpti-on", workload);
        let ([low, high], slowdown) = (interval(row), number(&row["slowdown"]));
        assert_eq!(row["metric"], "cycles", "{row:#}");
        assert!(low > slowdown / 1.03 && high < slowdown * 1.03, "{row:#}");
        match workload {
            "stress-ng-cpu" => assert_eq!(row["verdict"], "within", "{row:#}"),
            // At lab size, the first touch of its buffers is a part of the run that XPTI slows.
            "stress-ng-memcpy" => assert!((1.0..1.025).contains(&slowdown), "{row:#}"),
            _ => assert_eq!(row["verdict"], "slower", "{row:#}"),
        }
        assert_eq!(
            row["verdict"],
            crate::lab::row(&first, "xpti-on", workload)["verdict"]
        );
    }

    // Each run names its own baseline, and one table can have only one.
    fs::write(
        lab.path("all.csv"),
        pooled.replacen("baseline", "remark", 1),
    )
    .unwrap();
    let mut covering = 0;
    for ([first, second], side) in runs
        .iter()
        .array_combinations()
        .cartesian_product(["off", "on"])
    {
        let report = json(&format!("all.csv --baseline {first}-{side}"));
        for workload in SIX {
            let [low, high] = interval(row(&report, &format!("{second}-{side}"), workload));
            println!("{second}-{side} against {first}-{side}, {workload}: {low:.4} to {high:.4}");
            assert!(low < 1.02 && high > 1.0 / 1.02);
            covering += usize::from(low <= 1.0 && 1.0 <= high);
        }
    }
    assert!(
        covering * 20 >= 17 * 36,
        "{covering} of 36 intervals cover 1"
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn counting_switches_does_not_move_the_judged_figure() {
    let lab = Lab::new("watching", "");
    println!(
        "{}",
        lab.xptibench("run watching --lab --boots 2 --out out")
            .exits(0)
            .stdout
    );
    let report = lab.report();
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
            row["metric"] == "cycles" && row["slowdown"].is_number(),
            "{row:#}"
        );
        for side in ["baseline", "variant"] {
            assert!(number(&row["guest_switch_rate"][side]) > 0.0, "{row:#}");
        }
    }
    // This control reads +5%, and over +9% if it is so short that starting its workers counts.
    let control = row(&report, "xpti-on", "stress-ng-memcpy");
    assert!(number(&control["slowdown"]) < 1.075, "{control:#}");
}
