//! `xptibench top`: shows the rate of vCPU switches into each domain, live.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use super::{Exit, Failure, OrExit, output};
use crate::host::checks;
use crate::report::Align::{Left, Right};
use crate::report::{Table, plain_table};
use crate::sys::interrupt;
use crate::trace::{Follower, LiveCounts};
use crate::units::{DomId, Mhz};
use crate::xen::xentrace::{Buffer, EventMask};
use crate::xen::{self, Domain, Tools, XenRole};

#[derive(clap::Args)]
pub struct Args {
    /// Seconds between updates
    #[arg(long, short, value_name = "SECONDS", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=3600))]
    delay: u32,
    /// Stop after this many updates
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
}

pub fn run(args: &Args) -> Result<Exit, Failure> {
    watch(args).or_exit(Exit::Failed)?;
    Ok(Exit::Done)
}

fn watch(args: &Args) -> Result<()> {
    ensure!(
        xen::role() == XenRole::Dom0,
        "this machine is not a Xen dom0; `xptibench trace FILE` reads a trace recorded elsewhere"
    );
    let tools = Tools::default();
    ensure!(
        nix::unistd::geteuid().is_root(),
        "Xen's tools need root; run xptibench as root"
    );
    let info = tools.info()?;
    let cpu_mhz = Mhz::new(info.cpu_mhz)?;
    ensure!(
        !checks::is_measuring(&tools),
        "a run is measuring, and Xen allows only one trace reader; follow it with `xptibench status`"
    );
    interrupt::catch()?;
    let (mut tracer, pipe) = tools.trace_live(Buffer::for_host(&info, EventMask::Switches))?;
    // `follower` is declared after `tracer`, so it is dropped first. That closes the pipe, so that
    // xentrace cannot block on it while it is being stopped.
    let mut follower = Follower::new(pipe);
    let (mut updates, mut earlier) = (0, LiveCounts::default());
    while interrupt::check().is_ok() && Some(updates) != args.iterations {
        let Some(now) = follower.advance()? else {
            break;
        };
        let cycles = now
            .latest
            .zip(earlier.latest)
            .map(|(now, then)| now.0.saturating_sub(then.0));
        match cycles.map(|cycles| cpu_mhz.seconds(cycles as f64)) {
            Some(seconds) if seconds < f64::from(args.delay) => continue,
            Some(seconds) => {
                let clear = if io::stdout().is_terminal() {
                    "\x1b[H\x1b[J"
                } else {
                    ""
                };
                let text = screen(&earlier, now, seconds, &tools.domains()?);
                if output::try_print(&format!("{clear}{text}")).is_err() {
                    break;
                }
                updates += 1;
            }
            None => {}
        }
        earlier = now.clone();
    }
    // Keep draining the pipe: xentrace turns tracing off only after it has written its last
    // records.
    tracer.ask_to_stop()?;
    while follower.advance()?.is_some() {}
    tracer.stop()
}

/// Formats one update: the rates in the interval between two readings, `seconds` apart.
fn screen(earlier: &LiveCounts, now: &LiveCounts, seconds: f64, domains: &[Domain]) -> String {
    if now.lost_records > earlier.lost_records {
        return "The trace lost records, so this interval has no rates.\n\n".into();
    }
    let switches_into =
        |id: DomId| now.switches.get(&id).unwrap_or(&0) - earlier.switches.get(&id).unwrap_or(&0);
    let mut rows: Vec<(u64, DomId, &str)> = domains
        .iter()
        .map(|domain| (switches_into(domain.id), domain.id, &*domain.name))
        .collect();
    rows.push((switches_into(DomId::IDLE), DomId::IDLE, "(idle)"));
    rows.sort_by_key(|&(count, id, _)| (std::cmp::Reverse(count), id));
    let all: u64 = now.switches.keys().map(|&id| switches_into(id)).sum();
    let row = |(count, id, name): (u64, DomId, &str)| {
        [
            format!("{:.0}", count as f64 / seconds),
            format!("{:.0}%", 100.0 * count as f64 / all.max(1) as f64),
            id.to_string(),
            name.to_owned(),
        ]
    };
    let columns = [
        ("switches/s", Right),
        ("share", Right),
        ("domid", Right),
        ("name", Left),
    ];
    let table = plain_table(&Table::new(columns, rows.into_iter().map(row)));
    let rate = all as f64 / seconds;
    format!("{rate:.0} host switches/s over {seconds:.1} s\n{table}\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Mebibytes;

    #[test]
    fn rates_cover_only_the_latest_interval() {
        let at = |guest, idle| LiveCounts {
            switches: [(DomId(3), guest), (DomId::IDLE, idle)].into(),
            ..LiveCounts::default()
        };
        let domains = [Domain {
            name: "web".into(),
            id: DomId(3),
            memory: Mebibytes(512),
            uuid: String::new(),
            ended: false,
        }];
        let text = screen(&at(100, 50), &at(700, 250), 2.0, &domains);
        assert!(
            text.starts_with("400 host switches/s") && text.contains("300    75%      3  web"),
            "{text}"
        );
        let lossy = LiveCounts {
            lost_records: 1,
            ..at(700, 250)
        };
        assert!(screen(&at(100, 50), &lossy, 2.0, &domains).contains("no rates"));
    }
}
