//! Times `xptibench trace` against xenalyze and a plain read, on a 1 GiB trace of 16 pCPUs.
//!
//! The input is a real trace of hackbench on two pCPUs, copied onto eight pairs of pCPUs and
//! repeated in time. It is generated in a child process to keep this process small, because Linux
//! reports a child's peak memory as at least its parent's.
#![expect(clippy::unwrap_used, clippy::expect_used, reason = "test code")]

#[path = "../tests/trace/peer.rs"]
mod peer;
#[path = "../tests/trace/records.rs"]
mod records;
#[expect(dead_code, reason = "shared with the tests")]
#[path = "../tests/trace/samples.rs"]
mod samples;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use records::{RUNNING, Window};

const ROUNDS: usize = 3;
const CPU_MHZ: &str = "2445.406";
const MAX_MB: f64 = 64.0;
/// Peak memory differs by about this much from run to run.
const NOISE_MB: f64 = 1.0;

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["write", mask, gib] => write_trace(mask.parse().unwrap(), gib.parse().unwrap()),
        ["read", path] => read_plainly(path),
        // Only `cargo bench` passes this; `cargo test --all-targets` does not.
        ref args if args.contains(&"--bench") => {
            let met = [0x29000, 0x21000].map(compare);
            return ExitCode::from(u8::from(met.contains(&false)));
        }
        _ => eprintln!("skipped: run this with cargo bench"),
    }
    ExitCode::SUCCESS
}

/// Trims the trace to the longest interval after which every vCPU is back in its initial state, so
/// that the interval can be repeated without contradictions.
fn trim_to_a_loop(windows: &mut [Window]) {
    let mut changes = Vec::new();
    for window in windows.iter() {
        changes.extend(window.records.iter().filter_map(|record| {
            let (_, state) = record.states()?;
            let pcpu = (state == RUNNING).then_some(window.pcpu);
            Some((record.tsc?, record.words[0], (state, pcpu)))
        }));
    }
    changes.sort_unstable();
    let (mut states, mut first_seen, mut longest) = (BTreeMap::new(), BTreeMap::new(), 0..0);
    for (tsc, vcpu, state) in changes {
        states.insert(vcpu, state);
        let start = *first_seen.entry(states.clone()).or_insert(tsc);
        if tsc - start > longest.end - longest.start {
            longest = start..tsc;
        }
    }
    for window in windows {
        let inside = |tsc| longest.start < tsc && tsc <= longest.end;
        window
            .records
            .retain(|record| record.tsc.is_some_and(inside));
    }
}

fn write_trace(mask: u32, gib: u64) {
    let mut sample = records::parse(&samples::unpack("hackbench-16vcpu.trace.xz"));
    trim_to_a_loop(&mut sample);
    let windows = records::side_by_side(&records::masked(&sample, mask), 8, 1_234_567);
    let mut bytes = records::encode(&windows);
    let (mut offset, mut stamps) = (0, Vec::new());
    for window in &windows {
        offset += 12;
        for record in &window.records {
            stamps.extend(record.tsc.map(|tsc| (offset + 4, tsc)));
            offset += 4 + record.tsc.map_or(0, |_| 8) + 4 * record.words.len();
        }
    }
    let times = || stamps.iter().map(|(_, tsc)| *tsc);
    let period = times().max().unwrap() - times().min().unwrap() + 1;
    let mut out = io::stdout().lock();
    for repeat in 0..(gib << 30).div_ceil(bytes.len() as u64) {
        for &(offset, tsc) in &stamps {
            bytes[offset..offset + 8].copy_from_slice(&(tsc + repeat * period).to_le_bytes());
        }
        out.write_all(&bytes).unwrap();
    }
    out.flush().unwrap();
}

fn read_plainly(path: &str) {
    let (mut file, mut buffer) = (File::open(path).unwrap(), vec![0; 128 << 10]);
    while file.read(&mut buffer).unwrap() > 0 {}
}

struct Timing {
    seconds: f64,
    peak_mb: f64,
    stdout: Vec<u8>,
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
fn run(command: &mut Command) -> Timing {
    let start = Instant::now();
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdout = Vec::new();
    child
        .stdout
        .take()
        .unwrap()
        .read_to_end(&mut stdout)
        .unwrap();
    // SAFETY: rusage holds only integers, so all zeros is a value.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live locals, and nothing else waits for this child.
    let reaped = unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
    assert!(reaped > 0 && status == 0, "{command:?} failed");
    Timing {
        seconds: start.elapsed().as_secs_f64(),
        peak_mb: usage.ru_maxrss as f64 * 1024.0 / 1e6,
        stdout,
    }
}

fn myself(args: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(args);
    command
}

fn trace(file: &str, options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    command
        .args(["trace", file, "--cpu-mhz", CPU_MHZ, "--format", "json"])
        .args(options);
    command
}

/// Prints the figures for one event mask. True if all targets are met.
fn compare(mask: u32) -> bool {
    let file = tempfile::NamedTempFile::new_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap();
    let path = file.path().to_str().unwrap();
    let written = myself(&["write", &mask.to_string(), "1"])
        .stdout(file.reopen().unwrap())
        .status();
    assert!(
        written.unwrap().success(),
        "is there 1 GiB free under target/?"
    );
    file.as_file().sync_all().unwrap();

    let mut xenalyze = Command::new(peer::xenalyze());
    xenalyze.args(["--summary", path]);
    let mut contenders = [
        ("plain read", myself(&["read", path])),
        ("xenalyze --summary", xenalyze),
        ("trace", trace(path, &[])),
        ("trace --detail", trace(path, &["--detail"])),
        ("trace --threads 1", trace(path, &["--threads", "1"])),
        (
            "trace --detail --threads 1",
            trace(path, &["--detail", "--threads", "1"]),
        ),
    ];
    let mut rounds: [Vec<Timing>; 6] = Default::default();
    for _ in 0..ROUNDS {
        for ((_, command), runs) in contenders.iter_mut().zip(&mut rounds) {
            runs.push(run(command));
        }
    }
    let best = rounds.map(|mut runs| {
        runs.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        let peak_mb = runs.iter().map(|run| run.peak_mb).fold(0.0, f64::max);
        Timing {
            peak_mb,
            ..runs.pop().unwrap()
        }
    });
    let [read, xenalyze, plain, detail, plain_alone, detail_alone] = &best;

    println!("\n1 GiB, 16 pCPUs, mask {mask:#x}, in the page cache; best of {ROUNDS}");
    println!("{:26}  seconds  peak MB  xenalyze/this  this/read", "");
    for ((name, _), run) in contenders.iter().zip(&best) {
        let (speedup, reads) = (xenalyze.seconds / run.seconds, run.seconds / read.seconds);
        println!(
            "{name:26}  {:7.3}  {:7.1}  {speedup:13.1}  {reads:9.1}",
            run.seconds, run.peak_mb
        );
    }
    let summary: serde_json::Value = serde_json::from_slice(&detail.stdout).unwrap();
    assert_eq!(summary["warnings"], serde_json::json!([]));
    let migrations = summary["detail"]["migrations"].as_u64().unwrap();
    println!("{} switches, {migrations} migrations", summary["switches"]);

    let flat = [&[][..], &["--detail"]].map(|options| memory_is_flat(mask, options));
    let same = plain.stdout == plain_alone.stdout && detail.stdout == detail_alone.stdout;
    let targets = [
        (
            "trace is 20 times as fast as xenalyze",
            xenalyze.seconds / plain.seconds >= 20.0,
        ),
        (
            "trace --detail is 5 times as fast",
            xenalyze.seconds / detail.seconds >= 5.0,
        ),
        (
            "both stay within 64 MB",
            plain.peak_mb.max(detail.peak_mb) <= MAX_MB,
        ),
        ("neither needs more at 10 GiB", flat == [true; 2]),
        (
            "one thread and many give the same output",
            same && migrations > 0,
        ),
    ];
    for (target, met) in targets {
        println!("{}  {target}", if met { "met   " } else { "MISSED" });
    }
    targets.iter().all(|(_, met)| *met)
}

fn memory_is_flat(mask: u32, options: &[&str]) -> bool {
    let [small, large] = ["1", "10"].map(|gib| {
        let mut writer = myself(&["write", &mask.to_string(), gib])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let peak_mb = run(trace("-", options).stdin(writer.stdout.take().unwrap())).peak_mb;
        assert!(writer.wait().unwrap().success());
        peak_mb
    });
    let name = [&["trace -"], options].concat().join(" ");
    println!("{name}: peak {small:.1} MB at 1 GiB, {large:.1} MB at 10 GiB");
    large <= small + NOISE_MB
}
