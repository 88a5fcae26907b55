//! The less usual forms of each program's output. All figures here are made up.

use xptibench_workloads::{Parsed, ReadError, parsers};

fn read(tool: &str, text: &str) -> Result<Parsed, ReadError> {
    let parser = parsers().into_iter().find(|parser| parser.tool == tool);
    parser.ok_or(ReadError::SeveralRuns)?.read(text)
}

#[cfg(test)]
#[track_caller]
fn gives(tool: &str, text: &str, expected: &[(&str, f64, &str)]) -> String {
    let parsed = read(tool, text).unwrap();
    for &(name, value, unit) in expected {
        let found = parsed.metrics.iter().find(|metric| metric.name == name);
        assert_eq!(
            found.map(|it| (it.value, &*it.unit)),
            Some((value, unit)),
            "{parsed:?}"
        );
    }
    parsed.warnings.join("\n")
}

#[cfg(test)]
#[track_caller]
fn refused(tool: &str, text: &str, phrase: &str) {
    let said = read(tool, text).unwrap_err().to_string();
    assert!(said.contains(phrase), "{said}");
}

fn perf(rows: &str) -> String {
    format!(" Performance counter stats for 'x':\n{rows}\n 2.000000000 seconds time elapsed\n")
}

#[test]
fn a_clock_with_no_unit_is_read_by_its_decimals() {
    for text in [
        perf("1,500,000,000 task-clock # 0.75 CPUs utilized"),
        perf("1500.000000 task-clock # 0.75 CPUs utilized"),
        perf("1,500,000,000 ns task-clock"),
        "1500000000,,task-clock,1500000000,100.00,,".into(),
        "1500.000000,,task-clock,1500000000,100.00,,".into(),
    ] {
        gives("perf-stat", &text, &[("task-clock", 1500.0, "ms")]);
    }
}

#[test]
fn counts_of_a_part_are_refused_by_their_option() {
    for (text, option) in [
        (perf("CPU0 1,000 cycles\nCPU1 2,000 cycles"), "-A"),
        (perf("S0-D0-C0 2 1,000 cycles"), "--per-core"),
        (perf("bash-4321 1,000 cycles"), "--per-thread"),
        ("CPU0,1000,,cycles,5,100.00,,".into(), "-A"),
        ("1.001000000,1000,,cycles,5,100.00,,".into(), "-I"),
        (
            "# time counts unit events\n 1.001000000  1,000 cycles".into(),
            "-I",
        ),
    ] {
        refused("perf-stat", &text, option);
    }
}

#[test]
fn user_mode_counts_have_an_ipc_and_one_warning() {
    let text = perf("5.00 msec task-clock:u\n400 cpu-cycles:u\n600 instructions:u");
    let warnings = gives("perf-stat", &text, &[("ipc", 1.5, "instructions/cycle")]);
    assert!(warnings.ends_with("cost: cpu-cycles:u, instructions:u") && !warnings.contains('\n'));
    let text = perf("4 big/cycles/\n2 small/cycles/\n8 big/instructions/\n1 small/instructions/");
    let unit = "instructions/cycle";
    gives(
        "perf-stat",
        &text,
        &[("big/ipc/", 2.0, unit), ("small/ipc/", 0.5, unit)],
    );
}

#[test]
fn both_modes_of_perf_bench_may_share_a_file() {
    let text = "# Running sched/messaging benchmark...\nTotal time: 0.250 [sec]\n\
                # Running sched/pipe benchmark...\nTotal time: 4.000 [sec]\n4.000000 usecs/op\n";
    gives(
        "perf-bench",
        text,
        &[("messaging.time", 0.25, "s"), ("pipe.latency", 4.0, "us")],
    );
    refused("perf-bench", "0.250\n", "--format=simple");
}

#[test]
fn lmbench_reads_or_names_every_result() {
    let text = "integer add: 0.25 nanoseconds\nFile /tmp/x write bandwidth: 900 KB/sec\n\
                STREAM copy bandwidth: 7000.5 MB/sec\ntlb: 48 pages\n\"libc bcopy aligned\n1.05 40.5\n\
                Memory load latency\n\"stride=128\n0.5 3.25\nMemory load parallelism\n0.5 7.1\n\
                \"File system latency\n0k -1 -1 -1\n";
    let expected = [
        ("lat_ops.integer-add", 0.25, "ns"),
        ("bw_file_wr", 900.0, "KB/s"),
        ("stream.copy.bandwidth", 7000.5, "MB/s"),
        ("bw_mem.bcopy_aligned.1.05MB", 40.5, "MB/s"),
        ("lat_mem_rd.stride128.0.5MB", 3.25, "ns"),
    ];
    let warnings = gives("lmbench", text, &expected);
    for line in ["tlb: 48 pages", "Memory load parallelism", "0k -1 -1 -1"] {
        assert!(warnings.contains(line), "{warnings}");
    }
}

#[test]
fn a_squeezed_summary_is_read_unless_a_cell_is_blank() {
    let table = include_str!("samples/lmbench-summary-composed.txt");
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    let squeezed: String = table.lines().map(squeeze).collect();
    let warnings = gives("lmbench", &squeezed, &[("lat_ctx.16p.64k", 17.0, "us")]);
    assert!(warnings.contains("ambiguous"));
    assert_eq!(read("lmbench", &squeezed).unwrap().metrics.len(), 7);
    refused(
        "lmbench",
        squeezed.split("Context").next().unwrap(),
        "blank cell",
    );

    let row = "beta          Linux 6.1 2400 0.33 0.22 1.30 2.40      0.55 1.60 170. 1800 19.K";
    let two = table.replace("19.K", &format!("19.K\n{row}"));
    gives(
        "lmbench",
        &two,
        &[("beta-linux-6-1.lat_syscall.null", 0.33, "us")],
    );
}

#[test]
fn unixbench_tests_with_no_index_are_kept() {
    let line = "File Read 256 bufsize 500 maxblocks   1234.5 KBps  (30.0 s, 2 samples)\n";
    let indexed = include_str!("samples/unixbench-composed.txt");
    for text in [line.to_owned(), format!("{line}{indexed}")] {
        gives("unixbench", &text, &[("read-256", 1234.5, "KiB/s")]);
    }
}

#[test]
fn schbenchs_json_and_text_may_share_a_file() {
    let json = r#"{"normal": {}, "int": {"wakeup_latency_pct99.0": 7}}"#;
    let text = include_str!("samples/schbench-2023.txt");
    for both in [format!("{json}{text}"), format!("{text}{json}")] {
        assert_eq!(read("schbench", &both), read("schbench", text));
    }
    gives(
        "schbench",
        &format!("using 2 workers\n{json}"),
        &[("wakeup_p99", 7.0, "us")],
    );
    refused("schbench", &json.repeat(2), "more than one run");
}

#[test]
fn an_error_from_fio_is_quoted() {
    let whole = include_str!("samples/fio.txt");
    for (text, phrase) in [
        (format!("verify: bad magic header 0\n{whole}"), "bad magic"),
        (
            format!("crc32c: verify failed at file f\n{whole}"),
            "crc32c",
        ),
        ("fio: engine nope not loadable".into(), "not loadable"),
        ("3;fio-3.33;job;0;0;4096".into(), "terse"),
    ] {
        refused("fio", &text, phrase);
    }
}
