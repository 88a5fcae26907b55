//! Profiles whose answer is known in advance, and a QEMU that can give none.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::custom_builds::variant;
use crate::lab::{Lab, entry, interval, number, profile};

#[test]
#[ignore = "slow: make test-slow"]
fn a_loop_built_into_xen_is_named_and_sized() {
    let probes = ["probe-syscall", "probe-fault", "probe-pipe-cross"];
    let sizes = probes.map(|probe| format!("workload.{probe}.milliseconds = 40\n"));
    let variants = [
        variant("plain", "0", "xpti=false"),
        variant("syscall", "syscall", "xpti=false"),
        variant("fault", "fault", "xpti=false"),
        variant("switch", "2000", "xpti=false"),
        variant("xpti", "0", "xpti=true"),
    ];
    let matrix = format!(
        "boots = 2\nrepeats = 1\ncounters = 'none'\nguest.vcpus = 2\nworkloads = {probes:?}\n{}{}",
        sizes.concat(),
        variants.concat()
    );
    let lab = Lab::new("known-functions", &matrix);
    println!("{}", lab.run("").exits(0).stdout);
    let report = lab.report();

    // build-xen has the loops. A round trip is two switches.
    for (variant, probe, function, added) in [
        ("syscall", "probe-syscall", "do_iret", 500.0),
        ("fault", "probe-fault", "pv_inject_event", 1000.0),
        ("switch", "probe-pipe-cross", "context_switch", 2.0 * 2000.0),
    ] {
        let first = &profile(&report, variant, probe)["functions"][0];
        println!("{variant}: {first}");
        assert!(
            first["name"] == function && first["layer"] == "xen",
            "{first:#}"
        );
        assert!(
            (number(&first["added"]) / added - 1.0).abs() < 0.02,
            "{first:#}"
        );
    }

    let xpti = profile(&report, "xpti", "probe-syscall");
    assert_eq!(xpti["causes"][0]["name"], "TLB misses", "{xpti:#}");
    for (side, writes) in [("baseline", 2.0), ("variant", 6.0)] {
        let count = |event: &str| number(&xpti["events"][event][side]);
        let found = count("cr3_writes") / count("system_calls");
        println!("{side}: {found:.3} CR3 writes a system call");
        assert!((found / writes - 1.0).abs() < 0.02, "{:#}", xpti["events"]);
    }

    // xen-syms is beside each build, so the loop has its source file.
    let inside = "profile out --variant syscall --workload probe-syscall --function do_iret";
    let inside = lab.xptibench(inside).exits(0).stdout;
    assert!(inside.contains("iret.c"), "{inside}");

    // One instruction is one nanosecond, and this probe never lets the machine idle.
    for side in ["baseline", "variant"] {
        let layers = xpti["layers"].as_object().unwrap().values();
        let counted: f64 = layers.map(|layer| number(&layer[side])).sum();
        let name = if side == "baseline" { "plain" } else { "xpti" };
        let clock = nanoseconds_an_operation(&lab, name, "probe-syscall");
        println!("{side}: {counted:.1} instructions in {clock:.1} ns");
        assert!((counted / clock - 1.0).abs() < 0.005);
    }
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_loop_that_adds_under_1_percent_is_found() {
    let variants = [
        variant("plain", "0", "xpti=false"),
        variant("slight", "slight", "xpti=false"),
    ];
    let matrix = format!(
        "boots = 3\nrepeats = 1\ncounters = 'none'\nguest.vcpus = 2\nworkloads = ['probe-syscall']\n\
         workload.probe-syscall.milliseconds = 100\n{}",
        variants.concat()
    );
    let lab = Lab::new("slight", &matrix);
    lab.run("").exits(0);
    let report = lab.report();
    // The total cycles cannot be relied on to show it, since in some boots Linux takes one more TLB
    // miss for each call, which costs twice as much as the loop.
    let mut rows = report["comparisons"].as_array().unwrap().iter();
    let slight = rows.find(|it| it["metric"] == "instructions").unwrap();
    let [low, high] = interval(slight);
    println!("slight: {low:.4} to {high:.4}");
    assert!(
        1.0 < low && number(&slight["slowdown"]) < 1.012,
        "{slight:#}"
    );
    let functions = &profile(&report, "slight", "probe-syscall")["functions"];
    let is_proven = |function: &&Value| {
        let [low, high] = interval(&function["cycles"]);
        low > 0.0 || high < 0.0
    };
    let first = functions
        .as_array()
        .unwrap()
        .iter()
        .find(is_proven)
        .unwrap();
    assert_eq!(first["name"], "do_iret", "{first:#}");
    // The loop is 11 instructions, at 0.8 cycles each.
    let is_exact = |cycles: f64| (cycles / 8.8 - 1.0).abs() < 0.02;
    assert!(
        interval(&first["cycles"]).into_iter().all(is_exact),
        "{first:#}"
    );
}

#[test]
#[ignore = "slow: make test-slow"]
fn a_loop_is_charged_to_its_callers_and_to_its_hypercall() {
    let variants = [("plain", "0"), ("callers", "callers"), ("event", "event")];
    let matrix = format!(
        "boots = 2\nrepeats = 1\ncounters = 'none'\nguest.vcpus = 2\n\
         workloads = ['probe-syscall', 'probe-pipe-cross']\n\
         workload.probe-syscall.milliseconds = 40\nworkload.probe-pipe-cross.milliseconds = 40\n{}",
        variants
            .map(|(name, xen)| variant(name, xen, "xpti=false"))
            .concat()
    );
    let lab = Lab::new("callers", &matrix);
    lab.run("").exits(0);

    // Each system call spends 1500 instructions for do_iret, and twice 250 for toggle_guest_mode.
    let folded = "profile out --variant callers --workload probe-syscall --format folded";
    let folded = lab.xptibench(folded).exits(0).stdout;
    let cycles = |ending: &str| -> f64 {
        let lines = folded.lines().filter(|line| line.contains(ending));
        (lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())).sum()
    };
    for (caller, known) in [("do_iret", 0.75), ("toggle_guest_mode", 0.25)] {
        let share = cycles(&format!(";{caller};planted ")) / cycles(";planted ");
        println!("{caller} has {share:.4} of the loop");
        assert!((share / known - 1.0).abs() < 0.05, "{folded}");
    }

    let report = lab.report();
    let cross = profile(&report, "event", "probe-pipe-cross");
    let event = entry(cross, "hypercall event_channel_op");
    assert_eq!(cross["entries"][0], *event);
    let each = number(&event["added"]) / number(&event["count"]["variant"]);
    println!("event_channel_op: {each:.1} cycles added to each");
    // An ordinary instruction is priced at 0.8 cycles.
    assert!((each / 800.0 - 1.0).abs() < 0.05, "{event:#}");
}

/// By the guest's own clock, over the same window.
fn nanoseconds_an_operation(lab: &Lab, variant: &str, workload: &str) -> f64 {
    let table = lab.xptibench("report out --format csv").exits(0).stdout;
    let rows = csv::Reader::from_reader(table.as_bytes()).into_deserialize();
    let each: Vec<f64> = rows
        .map(Result::<std::collections::HashMap<String, String>, _>::unwrap)
        .filter(|row| row["variant"] == variant && row["workload"] == workload)
        .map(|row| ["seconds", "operations"].map(|key| row[key].parse::<f64>().unwrap()))
        .map(|[seconds, operations]| seconds * 1e9 / operations)
        .collect();
    each.iter().sum::<f64>() / each.len() as f64
}

#[test]
fn a_qemu_without_plugins_is_refused_before_anything_boots() {
    let matrix = "boots = 1\nrepeats = 1\nworkloads = ['probe-syscall']\nguest.type = 'none'\n\
                  cross.linux = [['pti=off', 'pti=on']]";
    let lab = Lab::new("no-plugin", matrix);
    let real = xptibench::image::qemu().unwrap();
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *-plugin*) echo 'qemu: -plugin: invalid option' >&2; exit 1;; esac\n\
         exec '{}' \"$@\"\n",
        real.display()
    );
    let wrapper = lab.path("qemu-system-x86_64");
    fs::write(&wrapper, script).unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!(
        "{}:{}",
        lab.path("").display(),
        std::env::var("PATH").unwrap()
    );
    for command in [
        "doctor matrix.toml --lab",
        "run matrix.toml --lab --out out",
    ] {
        let output = lab.command(command).env("PATH", &path).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(3), "{said}");
        assert!(
            said.contains("no verdict") && said.contains("-plugin: invalid option"),
            "{said}"
        );
    }
    assert!(!lab.path("out").exists());
}
