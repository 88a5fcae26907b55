//! Every workload gives a valid sample.

use std::time::{Duration, Instant};

use xptibench_workloads::{
    Job, ParameterKind, Program, SERVER_VARIABLE, Size, UserCommand, UserMetric, workloads,
};

use crate::rig::{Rig, can_run, finish, job, run, valid};
use crate::skip::skip;

/// Lab sizes are too short on hardware for programs that count whole milliseconds, and longer than
/// a test needs for the rest.
fn sized(workload: &str) -> &'static str {
    match workload {
        "hackbench" => "groups = 1, loops = 2000",
        "redis-set" | "redis-get" => "requests = 20000",
        "redis-set-pipelined" | "redis-get-pipelined" => "requests = 300000",
        "fio" => "mebibytes = 128, record = 4",
        "compress" | "decompress" => "mebibytes = 1, passes = 1",
        "iperf3" => "client = 'local', mebibytes = 512",
        "haproxy-rate" => "rate = 100",
        "schbench" => "milliseconds = 2000",
        "schbench-2023" => "seconds = 2, threads = 8",
        "unix" | "unix-index" | "os-latency" | "os-bandwidth" => "milliseconds = 10",
        probe if probe.starts_with("probe-") => "milliseconds = 10",
        _ => "",
    }
}

#[test]
fn every_workload_and_every_choice_gives_a_sample() {
    for workload in workloads() {
        let (name, mut tables) = (workload.name(), vec![String::new()]);
        for parameter in workload
            .parameters()
            .filter(|one| !["client", "where"].contains(&one.name))
        {
            if let ParameterKind::Choice([_, others @ ..]) = parameter.kind {
                tables.extend(
                    others
                        .iter()
                        .map(|choice| format!("{} = {choice:?}", parameter.name)),
                );
            }
        }
        let jobs = tables
            .iter()
            .map(|table| job(name, &format!("{table}, {}", sized(name))));
        // Only Xen can start a guest, so the lab's tests cover that workload.
        for job in jobs.filter(Job::runs_in_guests).filter(can_run) {
            let output = run(&job);
            let metrics = valid(&job, &output);
            assert_eq!(
                metrics[0].informational,
                job.saturation(&output).is_some(),
                "{job:?}"
            );
            let serves = metrics.iter().any(|metric| metric.name == "cpu_user");
            assert_eq!(
                job.operations(&output).is_some(),
                serves
                    || name.starts_with("probe-")
                    || name.starts_with("stress-ng")
                    || ["hackbench", "schbench", "schbench-pipe", "fio"].contains(&name),
                "{job:?}"
            );
        }
    }
}

#[test]
fn the_window_of_one_child_leaves_out_what_comes_before_and_after() {
    let script = "(sleep 0.3); (true); sleep 0.3; true";
    let arguments = ["run", "--only-child=2", "--", "sh", "-c", script];
    let program = Program::BuiltIn(arguments.map(str::to_owned).to_vec());
    let (rig, began) = (Rig::new(), Instant::now());
    let output = finish(rig.command(&program).spawn().unwrap());
    let span = output.span().expect(&output.stderr);
    let measured = Duration::from_nanos(span.end.nanos - span.start.nanos);
    assert!(began.elapsed() - measured > Duration::from_millis(600));
}

#[test]
fn fio_leaves_out_its_start_up_only_in_the_lab() {
    let fio = |size| Job::new("fio", &Default::default(), size).unwrap();
    let narrows = |size| format!("{:?}", fio(size).program()).contains("--only-child=2");
    assert!(narrows(Size::Lab) && !narrows(Size::Full));
    // A run on hardware is pooled with those from before the parameter existed, and one in the lab is not.
    assert_eq!(
        fio(Size::Full).describe_parameters(),
        "direct=false mebibytes=2048 preset=aio-random-write record=64"
    );
    assert!(
        fio(Size::Lab)
            .describe_parameters()
            .ends_with("steady=true")
    );
}

#[test]
fn the_lab_compresses_a_text_of_the_full_size() {
    for name in ["compress", "decompress"] {
        assert!(
            job(name, "")
                .describe_parameters()
                .contains("mebibytes=64 ")
        );
    }
}

#[test]
fn a_client_can_run_apart_from_its_server() {
    for (name, address) in [
        ("redis-get", "127.0.0.71"),
        ("haproxy", "127.0.0.72"),
        ("apache", "127.0.0.73"),
    ] {
        let job = job(name, &format!("client = 'guest', {}", sized(name)));
        if !can_run(&job) {
            continue;
        }
        assert!(job.does_io());
        let rig = Rig::new();
        let sides = [job.peer().unwrap(), job.program()].map(|side| {
            rig.command(&side)
                .env(SERVER_VARIABLE, address)
                .spawn()
                .unwrap()
        });
        let [peer, mut server] = sides.map(finish);
        rig.assert_clean();
        assert_eq!(
            (peer.status, peer.span()),
            (Some(0), None),
            "{}",
            peer.stderr
        );
        assert!(job.read(&server).is_err() && job.read(&peer).is_err());
        server.stdout += &peer.stdout;
        assert_eq!(valid(&job, &server)[0].unit, "requests/s");
    }
}

#[test]
fn iperf3_counts_the_bytes_that_reach_a_client_elsewhere() {
    let job = job("iperf3", "mebibytes = 8, streams = 2, direction = 'send'");
    if !can_run(&job) {
        return;
    }
    let rig = Rig::new();
    let sides = [job.peer().unwrap(), job.program()].map(|side| {
        let mut side = rig.command(&side);
        side.env(SERVER_VARIABLE, "127.0.0.74").spawn().unwrap()
    });
    let [peer, mut server] = sides.map(finish);
    rig.assert_clean();
    server.stdout += &peer.stdout;
    assert_eq!(valid(&job, &server)[0].unit, "Mbit/s");
    let bytes = job.operations(&server).unwrap();
    assert!((8 << 20..9 << 20).contains(&bytes), "{bytes}");
    assert_eq!(job.counted_work().unit, "byte");
}

#[test]
fn a_missed_rate_is_a_finding_with_no_latency() {
    let job = job(
        "haproxy-rate",
        "rate = 200000, connections = 1, bytes = 1000000",
    );
    if can_run(&job) {
        let output = run(&job);
        assert!(
            valid(&job, &output)
                .iter()
                .all(|metric| metric.informational && metric.unit != "ms")
        );
        assert!(job.saturation(&output).unwrap() < 200_000.0);
    }
}

#[test]
fn perf_counts_a_built_in_and_a_users_command() {
    let own = UserCommand {
        // The pattern would also match the lines that perf and the span add.
        command: "echo 7".to_owned(),
        primary: UserMetric {
            pattern: Some("([0-9]+)".to_owned()),
            ..UserMetric::default()
        },
        seconds: 1,
        ..UserCommand::default()
    };
    let [probe, own] = [
        job("probe-fault", "milliseconds = 50, perf = true"),
        Job::user_command("mine", own).unwrap().with_perf(true),
    ];
    let allowed = std::process::Command::new("perf")
        .args(["stat", "-e", "page-faults:k", "true"])
        .output();
    if !allowed.is_ok_and(|perf| perf.status.success()) {
        return skip("a perf that may count the kernel");
    }
    let faults = |job: &Job, output| {
        let metrics = valid(job, output);
        let faults = metrics
            .iter()
            .find(|metric| metric.name == "perf.page-faults")
            .unwrap();
        assert!(faults.informational);
        (metrics[0].value, faults.value)
    };
    let outputs = [run(&probe), run(&own)];
    let extra = faults(&probe, &outputs[0]).1 - probe.operations(&outputs[0]).unwrap() as f64;
    assert!(
        (0.0..200.0).contains(&extra),
        "{extra} faults beside the probe's"
    );
    let (value, faults) = faults(&own, &outputs[1]);
    assert!(value == 7.0 && faults > 0.0);
}
