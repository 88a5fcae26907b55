//! Tests verdicts on estimated cycles, with synthetic counts whose prices can be worked out by hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use xptibench::analysis::{Gate, GateOutcome, Margin, Rules, analyse};
use xptibench::dataset::{
    BootId, Clock, Conditions, Dataset, Declaration, DeclaredMetric, ExecutedCode, MeasuredRun,
    Measurement, Pass, RunProfile, VerifiedBoot, count,
};
use xptibench::profile::{Activity, CostMetric, PerEvent, Pricing, Profile, Recording, Symbols};
use xptibench::report::commits::{Commits, MeasuredStep, cover_letter};
use xptibench::report::{Format, gate_findings};
use xptibench::source::{Built, Commit};
use xptibench_lab_plugin::{CountKey, Operation, Operation::*};
use xptibench_workloads::{Better, Work};

use crate::fixture::{json, render};
use crate::run::{near, report_in, says};

const FUNCTION: u64 = 0xffff_82d0_4020_0000;
const WORK: u64 = 1000;
/// The baseline costs 2,000 cycles: 1,600 for instructions and 400 for TLB misses.
const BASE: Counts = &[(Ordinary, 2000), (TlbMiss, 20), (TlbMissWithPcid, 20)];
/// The checksums of the function's two instructions. Only the first is ever executed.
const SAME_CODE: [u32; 2] = [1, 2];

type Counts<'a> = &'a [(Operation, u64)];

/// Builds three boots of each variant. A variant is a separate build, defined by its event counts
/// per operation and the checksums of its code.
fn dataset(variants: &[(Counts, [u32; 2])]) -> Dataset {
    let declared = DeclaredMetric {
        work: Some(Work::operations()),
        ..DeclaredMetric::default()
    };
    let declaration = Declaration {
        primary: Some("cycles".into()),
        metrics: [("cycles".into(), declared)].into(),
        ..Declaration::default()
    };
    let mut dataset = Dataset {
        workloads: [("calls".into(), declaration)].into(),
        ..Dataset::default()
    };
    for (index, &(counts, code)) in variants.iter().enumerate() {
        for boot in 0..3 {
            let id = Arc::new(BootId {
                variant: format!("v{index}").into(),
                host: None,
                name: boot.to_string().into(),
                paired_round: None,
            });
            dataset.boots.push(VerifiedBoot {
                id: id.clone(),
                cpu: "Haswell".into(),
                xen_version: "4.17.5".into(),
                build_id: index.to_string(),
                command_line: String::new(),
                mitigations: None,
                facts: Vec::new(),
            });
            dataset.runs.push(run(id, counts, code, 200 * boot));
        }
    }
    dataset
}

/// `noise` is added to the whole run's ordinary instructions.
fn run(boot: Arc<BootId>, counts: Counts, [first, second]: [u32; 2], noise: u64) -> MeasuredRun {
    let site = |&(operation, count): &(Operation, u64)| {
        let noise = if operation == Ordinary { noise } else { 0 };
        (CountKey::new(FUNCTION, operation), count * WORK + noise)
    };
    let recording = Recording {
        boot: String::new(),
        run: 0,
        counts: counts.iter().map(site).collect(),
        xen: None,
    };
    let symbols = Symbols {
        xen: format!("{FUNCTION:x} t do_iret\n").parse().unwrap(),
        ..Symbols::default()
    };
    let pricing = Pricing {
        linux_is_pv: true,
        verw_clears_buffers: false,
        allows_pcid: true,
    };
    let profile = Profile::new(&recording, &symbols, Some(pricing));
    let conditions = Conditions {
        clock: Some(Clock::Instructions),
        ..Conditions::default()
    };
    let mut run = MeasuredRun::new(boot, "calls".into(), Pass::Repeat(1), conditions.into());
    let priced = profile.priced.unwrap();
    run.counts.set_priced(&priced.as_run);
    let with_pcid = priced.with_pcid.cycles_at(&PerEvent::typical_prices());
    run.counts.set(count::CYCLES_WITH_PCID, with_pcid);
    run.counts.set(count::OPERATIONS, WORK as f64);
    run.measurements.push(Measurement {
        metric: "cycles".into(),
        unit: "cycles/op".into(),
        better: Better::Lower,
        informational: false,
        value: profile.cost(CostMetric::Cycles, Activity::Work) / WORK as f64,
    });
    let code = format!("{FUNCTION:x} do_iret 0:4:{first},4:4:{second}\n");
    run.profile = Some(Arc::new(RunProfile {
        work: WORK as f64,
        counts: profile,
        executed: Some(ExecutedCode {
            code: Arc::new(code.parse().unwrap()),
            addresses: vec![FUNCTION],
            settings: "".into(),
        }),
    }));
    run
}

/// Compares the baseline with a build whose changed code runs and gives `counts`.
fn against_base(counts: Counts) -> Dataset {
    dataset(&[(BASE, SAME_CODE), (counts, [9, 2])])
}

fn gate(dataset: &Dataset, rules: Rules) -> GateOutcome {
    let analysis = analyse(dataset, Margin::default()).unwrap();
    Gate::new(&analysis, rules).outcome().unwrap()
}

fn fails_on_regression(dataset: &Dataset) -> bool {
    let rules = Rules {
        fail_on_regression: true,
        ..Rules::default()
    };
    gate(dataset, rules) == GateOutcome::Regression
}

fn is_shown_within(dataset: &Dataset) -> bool {
    let rules = Rules {
        require_within: true,
        ..Rules::default()
    };
    gate(dataset, rules) == GateOutcome::Passed
}

#[test]
fn a_cost_is_split_by_cause_and_has_its_price_range_and_its_figure_with_pcid() {
    let dataset = against_base(&[(Ordinary, 2000), (TlbMiss, 80), (Cr3Write, 4)]);
    let report = json(&dataset);
    let row = &report["comparisons"][0];
    near(&row["slowdown"], (1600.0 + 1600.0 + 800.0) / 2000.0, 1e-3);
    near(&row["slowdown_with_pcid"], (1600.0 + 800.0) / 2000.0, 1e-3);
    // The slowdown is least when instructions are expensive and TLB misses and CR3 writes are cheap.
    near(
        &row["price_range"][0],
        (2400.0 + 800.0 + 560.0) / 2600.0,
        1e-3,
    );
    near(
        &row["price_range"][1],
        (1000.0 + 3200.0 + 1040.0) / 1800.0,
        1e-3,
    );
    assert!(row["verdict"] == "slower" && fails_on_regression(&dataset));

    let profile = &report["profiles"][0];
    let causes = profile["causes"].as_array().unwrap().iter();
    let causes = causes.map(|it| {
        (
            it["name"].as_str().unwrap(),
            it["added"].as_f64().unwrap().round(),
        )
    });
    assert_eq!(
        Vec::from_iter(causes),
        [
            ("TLB misses", 1200.0),
            ("CR3 writes", 800.0),
            ("instructions", 0.0)
        ]
    );
    let function = &profile["functions"][0];
    near(&function["cycles"]["added"], 2000.0, 1e-6);
    near(&function["added"], 4.0, 1e-6);
    near(&function["tlb_misses"]["variant"], 80.0, 1e-6);
    for format in [Format::Table, Format::Mail, Format::Markdown, Format::Html] {
        let wanted = [
            "cycles are estimated",
            "With PCID",
            "TLB misses 60%, CR3 writes 40%",
        ];
        says(&render(&dataset, format), &wanted);
    }
}

#[test]
fn a_trade_of_instructions_for_a_cr3_write_depends_on_the_cpu() {
    // At typical prices, the first count is 4% slower and the second makes no difference.
    for instructions in [1850, 1750] {
        let counts = [
            (Ordinary, instructions),
            (TlbMiss, 20),
            (TlbMissWithPcid, 20),
            (Cr3Write, 1),
        ];
        let dataset = against_base(&counts);
        let row = &json(&dataset)["comparisons"][0];
        assert!(
            row["verdict"] == "inconclusive" && row["depends_on_cpu"] == true,
            "{row:#}"
        );
        assert!(row["slowdown_with_pcid"].is_null() && row["boots_needed"].is_null());
        assert!(!fails_on_regression(&dataset) && !is_shown_within(&dataset));
        let fewer = format!("{} fewer ordinary instructions", 2000 - instructions);
        let text = render(&dataset, Format::Mail);
        says(
            &text,
            &["depends on the CPU", "1.00 more CR3 writes", &fewer],
        );
    }
}

#[test]
fn the_gate_advises_no_more_boots_where_the_price_range_spans_the_margin() {
    // Three more TLB misses cost 3% at typical prices, and 30 of 2,600 cycles at the least.
    let dataset = against_base(&[(Ordinary, 2000), (TlbMiss, 23), (TlbMissWithPcid, 23)]);
    let rules = Rules {
        fail_on_regression: true,
        ..Rules::default()
    };
    let analysis = analyse(&dataset, Margin::default()).unwrap();
    let gate = Gate::new(&analysis, rules);
    assert_eq!(gate.outcome(), Some(GateOutcome::Inconclusive));
    let findings = gate_findings(&analysis, &gate).join("\n");
    says(
        &findings,
        &[
            "over 2% slower on some CPUs but not on others",
            "calls under v1: +3.0%",
            "+1.2% to +6.7% over the price range",
            "must reach that at the low end of its price range",
        ],
    );
    assert!(!findings.contains("Measure more boots"), "{findings}");
    says(
        &render(&dataset, Format::Junit),
        &["It passes because it may be within the margin of 2% at the low end of its price range"],
    );
}

#[test]
fn a_copy_by_bytes_costs_what_a_copy_by_words_does() {
    let by_words = [(Ordinary, 2000), (StringStart, 2), (StringStep8, 498)];
    let by_bytes = [(Ordinary, 2000), (StringStart, 2), (StringStep1, 3970)];
    let dataset = dataset(&[(&by_words, SAME_CODE), (&by_bytes, [9, 2])]);
    assert_eq!(json(&dataset)["comparisons"][0]["verdict"], "within");
    assert!(is_shown_within(&dataset));
}

#[test]
fn an_exported_table_gives_the_same_verdicts() {
    let traded = [(Ordinary, 1850), (TlbMiss, 20), (Cr3Write, 1)];
    let dataset = dataset(&[(BASE, SAME_CODE), (&traded, [9, 2]), (BASE, [1, 9])]);
    let table = xptibench::import::csv::read(&render(&dataset, Format::Csv));
    assert_eq!(
        json(&table.unwrap().dataset)["comparisons"],
        json(&dataset)["comparisons"]
    );
}

#[test]
fn a_change_to_code_that_never_ran_is_not_cleared() {
    let dataset = dataset(&[(BASE, SAME_CODE), (BASE, [1, 9])]);
    let row = &json(&dataset)["comparisons"][0];
    assert!(
        row["verdict"] == "inconclusive" && row["not_exercised"] == true,
        "{row:#}"
    );
    assert!(!is_shown_within(&dataset) && !fails_on_regression(&dataset));
    says(&render(&dataset, Format::Table), &["v1 is not exercised"]);
    assert!(is_shown_within(&against_base(BASE)));
}

#[test]
fn a_cost_that_boot_time_code_causes_is_reported_though_no_changed_code_ran() {
    let patched_in = [(Ordinary, 2000), (TlbMiss, 20), (Cr4Write, 1)];
    let dataset = dataset(&[(BASE, SAME_CODE), (&patched_in, SAME_CODE)]);
    assert!(
        json(&dataset)["comparisons"][0]["verdict"] == "slower" && fails_on_regression(&dataset)
    );
}

#[test]
fn a_cover_letter_lists_costly_operations_and_sets_apart_what_never_ran() {
    let fenced = [(Ordinary, 2000), (TlbMiss, 20), (Fence, 1)];
    let steps = [MeasuredStep {
        folder: "steps/001".into(),
        round: None,
        dataset: dataset(&[
            (BASE, SAME_CODE),
            (BASE, [1, 9]),
            (BASE, [8, 9]),
            (&fenced, [7, 9]),
        ]),
    }];
    let commit = |index| Commit {
        id: format!("v{index}"),
        subject: format!("commit {index}"),
        parents: Vec::new(),
        uncommitted: false,
    };
    let built = |index: usize| Built {
        hypervisor: "xen".into(),
        tools: None,
        compiler: "gcc".into(),
        text_bytes: 0,
        code: index.to_string(),
    };
    let letter = cover_letter(&Commits {
        repository: "xen".as_ref(),
        arguments: Vec::new(),
        all: &Vec::from_iter((0..4).map(commit)),
        builds: &BTreeMap::from_iter((0..4).map(|index| (index, Ok(built(index))))),
        steps: &steps,
        has_custom_config: false,
        margin: Margin::default(),
    });
    let wanted = [
        "v3 commit 3 calls +1.0%",
        "fences: from 0 to 1.00 for each op of calls",
        "Within 2%: v2. Not exercised, since none of the changed code ran: v1.",
    ];
    says(&letter.unwrap().text, &wanted);
}

#[test]
fn runs_that_count_instructions_are_never_pooled_with_those_that_estimate_cycles() {
    let root = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let [old, new] = [
        "dom0-tool/tests/samples/format-2-quick",
        "results/lab-quick",
    ];
    report_in(root, &[old, new]).refused_with(&["instructions", "cycles"]);
    let named = [format!("old={old}"), format!("new={new}")];
    report_in(root, &[&named[0], &named[1]]).refused_with(&["instructions", "cycles"]);
    let primary = |input| -> Value {
        report_in(root, &[input, "--format=json"]).json()["comparisons"][0]["metric"].clone()
    };
    assert_eq!([old, new].map(primary), ["instructions", "cycles"]);
}
