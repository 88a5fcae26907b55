//! Measures the time and peak memory of `xptibench report` on 100,000 and on 1,000,000 samples.
//!
//! For comparison it also runs `sort` on the same file, which likewise reads and orders every row.
#![expect(clippy::unwrap_used, reason = "test code")]

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const ROUNDS: usize = 5;
const MAX_GROWTH: f64 = 12.0;
/// The numbers of workloads and of boots per variant. Every table has 4 variants and 10 repeats.
const SMALL: [u32; 2] = [50, 50];
const LARGE: [(&str, [u32; 2]); 2] = [("boots", [50, 500]), ("workloads", [500, 50])];

fn main() -> ExitCode {
    // Only `cargo bench` passes this; `cargo test --all-targets` does not.
    if !std::env::args().any(|arg| arg == "--bench") {
        eprintln!("skipped: run this with cargo bench");
        return ExitCode::SUCCESS;
    }
    let folder = tempfile::tempdir().unwrap();
    let [small, large] = ["small.csv", "large.csv"].map(|name| folder.path().join(name));
    write_table(&small, SMALL);
    let mut met = true;
    for (grown, shape) in LARGE {
        write_table(&large, shape);
        println!(
            "report: 100,000 samples, then ten times the {grown} (CPU time, best of {ROUNDS})"
        );
        for format in ["table", "json", "html"] {
            let mut best = [[f64::MAX; 2]; 3];
            for _ in 0..ROUNDS {
                let mut sort = Command::new("sort");
                sort.env("LC_ALL", "C").arg("--parallel=1").arg(&small);
                let runs = [report(&small, format), report(&large, format), sort].map(measure);
                for (best, run) in best.iter_mut().zip(runs) {
                    *best = [best[0].min(run[0]), best[1].min(run[1])];
                }
            }
            let [[seconds, mb], [more_seconds, more_mb], [sort_seconds, _]] = best;
            let growth = [more_seconds / seconds, more_mb / mb];
            let holds = growth.iter().all(|&growth| growth <= MAX_GROWTH);
            met &= holds;
            println!(
                "  {format:5}  {seconds:.2} s ({:.1} x sort), {mb:.0} MB; then {more_seconds:.2} s ({:.1} x), {more_mb:.0} MB ({:.1} x){}",
                seconds / sort_seconds,
                growth[0],
                growth[1],
                if holds { "" } else { "  MISSED" }
            );
        }
    }
    ExitCode::from(u8::from(!met))
}

fn write_table(path: &Path, [workloads, boots]: [u32; 2]) {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut out = BufWriter::new(File::create(path).unwrap());
    writeln!(
        out,
        "variant,workload,metric,unit,better,boot,repeat,value,host_switches,seconds"
    )
    .unwrap();
    for boot in 0..4 * boots {
        for workload in 0..workloads {
            for repeat in 0..10 {
                let (variant, switches) = (boot % 4, 1000 * workload + random.random_range(1..100));
                let time = f64::from(100 + variant) + random.random::<f64>();
                writeln!(out, "v{variant},w{workload},time,s,lower,{boot},{repeat},{time:.4},{switches},{time:.4}").unwrap();
            }
        }
    }
    out.flush().unwrap();
}

fn report(table: &Path, format: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xptibench"));
    command.arg("report").arg(table).args(["--format", format]);
    command
}

/// Returns the command's CPU seconds and peak resident megabytes. Other load on the machine
/// disturbs CPU time less than elapsed time.
#[expect(clippy::zombie_processes, reason = "wait4 reaps the child")]
fn measure(mut command: Command) -> [f64; 2] {
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut status = -1;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals, and nothing else waits for this child.
    unsafe { libc::wait4(child.id() as libc::pid_t, &mut status, 0, &mut usage) };
    assert_eq!(status, 0, "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    [
        seconds(usage.ru_utime) + seconds(usage.ru_stime),
        usage.ru_maxrss as f64 * 1024.0 / 1e6,
    ]
}
