//! A run that goes wrong gives no number, says why, and leaves nothing behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use xptibench_workloads::{DISK_VARIABLE, Job, Output, Program, SCRATCH_VARIABLE, SERVER_VARIABLE};

use crate::rig::{Rig, can_run, finish, job};

#[cfg(test)]
fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        sleep(Duration::from_millis(20));
    }
}

/// Waits until the supervisor has started this client.
fn await_client(supervisor: &Child, client: &str) {
    let (id, name) = (supervisor.id(), format!("({client}) "));
    until(|| {
        let mut states = fs::read_dir("/proc")
            .ok()?
            .flatten()
            .filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
        states.find(|state| {
            state
                .split_once(&name)
                .is_some_and(|(_, rest)| rest.split(' ').nth(1) == Some(&id.to_string()))
        })
    });
}

/// Kills the process in the rig's folder whose title holds `title`.
#[cfg(test)]
fn kill_server(rig: &Rig, title: &str) {
    let (id, _) = until(|| {
        rig.processes()
            .into_iter()
            .find(|(_, name)| name.contains(title))
    });
    kill(Pid::from_raw(id), Signal::SIGKILL).unwrap();
}

#[cfg(test)]
fn assert_fails(job: &Job, output: &Output, why: &str) {
    let error = job.read(output).unwrap_err().to_string();
    assert!(error.contains(why), "{error}\n{}", output.stderr);
    assert_eq!(output.status, Some(3));
}

#[test]
fn a_server_that_dies_fails_the_run() {
    for (name, table, client, victim, why) in [
        (
            "redis-set",
            "requests = 2000000000",
            "redis-benchmark",
            "redis-server",
            "redis-server died",
        ),
        (
            "haproxy",
            "seconds = 600",
            "wrk",
            "nginx: master",
            "nginx died",
        ),
        (
            "nginx",
            "seconds = 3",
            "wrk",
            "nginx: worker",
            "nginx lost a worker",
        ),
        (
            "postgresql",
            "seconds = 600",
            "pgbench",
            "bin/postgres\0-D",
            "postgres died",
        ),
    ] {
        let job = job(name, table);
        if can_run(&job) {
            let rig = Rig::new();
            let supervisor = rig.command(&job.program()).spawn().unwrap();
            await_client(&supervisor, client);
            kill_server(&rig, victim);
            assert_fails(&job, &finish(supervisor), why);
            rig.assert_clean();
        }
    }
}

#[test]
fn a_server_that_does_not_start_fails_both_sides_with_its_log() {
    let programs = tempfile::tempdir().unwrap();
    let server = programs.path().join("redis-server");
    fs::write(
        &server,
        "#!/bin/sh\necho starting\necho out of luck >&2\nexit 1\n",
    )
    .unwrap();
    for path in [programs.path(), &server] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let (job, rig) = (job("redis-set", "client = 'guest'"), Rig::new());
    let start = |side| {
        rig.command(&side)
            .env("PATH", programs.path())
            .env(SERVER_VARIABLE, "127.0.0.74")
            .spawn()
            .unwrap()
    };
    let [server, peer] = [job.program(), job.peer().unwrap()].map(start).map(finish);
    assert_fails(
        &job,
        &server,
        "redis-server died (exit status: 1), after `starting` and `out of luck`",
    );
    assert!(server.stderr.contains("log:\nstarting\n"));
    assert_fails(&job, &peer, "the other guest's side");
    rig.assert_clean();
}

#[test]
fn a_supervisor_that_is_ended_takes_its_servers_along() {
    let job = job("haproxy", "seconds = 600");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL]
        .into_iter()
        .filter(|_| can_run(&job))
    {
        let rig = Rig::new();
        let supervisor = rig.command(&job.program()).spawn().unwrap();
        await_client(&supervisor, "wrk");
        kill(Pid::from_raw(supervisor.id() as i32), signal).unwrap();
        assert!(job.read(&finish(supervisor)).is_err());
        match signal {
            Signal::SIGKILL => until(|| rig.processes().is_empty().then_some(())),
            _ => rig.assert_clean(),
        }
    }
}

#[test]
fn error_responses_fail_the_run() {
    for job in ["nginx", "apache", "haproxy-rate"]
        .map(|name| job(name, ""))
        .into_iter()
        .filter(can_run)
    {
        let Program::BuiltIn(words) = job.program() else {
            panic!("{job:?} has no supervisor")
        };
        let astray = Program::BuiltIn(
            words
                .iter()
                .map(|word| word.replace("/page", "/absent"))
                .collect(),
        );
        let error = job
            .read(&finish(Rig::new().command(&astray).spawn().unwrap()))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("Non-2xx") || error.contains("status `404`"),
            "{error}"
        );
    }
}

#[test]
fn a_disk_that_holds_data_is_left_alone() {
    let disk = tempfile::NamedTempFile::new().unwrap();
    let contents = [vec![0; 65_536], b"precious".to_vec()].concat();
    fs::write(disk.path(), &contents).unwrap();
    let job = job("unix", "disk = true");
    let output = finish(
        Rig::new()
            .command(&job.program())
            .env(DISK_VARIABLE, disk.path())
            .spawn()
            .unwrap(),
    );
    assert_fails(&job, &output, "holds data");
    assert_eq!(fs::read(disk.path()).unwrap(), contents);
}

#[test]
fn a_disk_workload_never_falls_back_to_memory() {
    let job = job("dbench", "");
    let output = finish(
        Rig::new()
            .command(&job.program())
            .env_remove(SCRATCH_VARIABLE)
            .spawn()
            .unwrap(),
    );
    assert_fails(&job, &output, "needs a disk");
}
