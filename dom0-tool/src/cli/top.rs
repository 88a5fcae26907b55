//! `xptibench top`: live switch rates by domain.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use super::{Exit, Failure, OrExit, output};
use crate::host::checks;
use crate::report::Align::{Left, Right};
use crate::report::{Table, plain_table};
use crate::sys::interrupt;
use crate::trace::{DomId, Follower, Mhz, Progress};
use crate::xen::xentrace::{Buffer, Events};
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
        "this is no Xen dom0; `xptibench trace FILE` reads a trace made on one"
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
        "a run is measuring, and needs Xen's one trace buffer; follow it with `xptibench status`"
    );
    interrupt::catch()?;
    let (mut tracer, pipe) = tools.trace_live(Buffer::for_host(&info, Events::Switches))?;
    // Declared after the tracer and so dropped first, which keeps xentrace from blocking on a full pipe.
    let mut follower = Follower::new(pipe);
    let (mut shown, mut earlier) = (0, Progress::default());
    while interrupt::check().is_ok() && Some(shown) != args.iterations {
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
                shown += 1;
            }
            None => {}
        }
        earlier = now.clone();
    }
    // xentrace turns tracing off only if it can write its last records.
    tracer.ask_to_stop()?;
    while follower.advance()?.is_some() {}
    tracer.stop()
}

fn screen(earlier: &Progress, now: &Progress, seconds: f64, domains: &[Domain]) -> String {
    if now.lost_records > earlier.lost_records {
        return "The trace lost records, so this interval has no rates.\n\n".into();
    }
    let grown =
        |id: DomId| now.switches.get(&id).unwrap_or(&0) - earlier.switches.get(&id).unwrap_or(&0);
    let mut rows: Vec<(u64, DomId, &str)> = domains
        .iter()
        .map(|domain| (grown(domain.id), domain.id, &*domain.name))
        .collect();
    rows.push((grown(DomId::IDLE), DomId::IDLE, "(idle)"));
    rows.sort_by_key(|&(count, id, _)| (std::cmp::Reverse(count), id));
    let all: u64 = now.switches.keys().map(|&id| grown(id)).sum();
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
    fn rates_are_of_the_interval_alone() {
        let at = |guest, idle| Progress {
            switches: [(DomId(3), guest), (DomId::IDLE, idle)].into(),
            ..Progress::default()
        };
        let domains = [Domain {
            name: "web".into(),
            id: DomId(3),
            memory: Mebibytes(512),
            ended: false,
        }];
        let text = screen(&at(100, 50), &at(700, 250), 2.0, &domains);
        assert!(
            text.starts_with("400 host switches/s") && text.contains("300    75%      3  web"),
            "{text}"
        );
        let lossy = Progress {
            lost_records: 1,
            ..at(700, 250)
        };
        assert!(screen(&at(100, 50), &lossy, 2.0, &domains).contains("no rates"));
    }
}
