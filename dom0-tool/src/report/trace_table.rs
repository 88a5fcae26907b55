//! The output of `xptibench trace` as text. A column for which the trace has no data is left out.

use super::document::{Align, Table, or_unknown};
use super::plain_table;
use crate::trace::{Activity, Bin, Detail, DomId, Entries, Summary, SwitchKinds, Vcpu, Waits};

const TIMELINE_ROWS: usize = 16;
const BAR_WIDTH: f64 = 40.0;

/// The counts of the whole host, or of one pCPU, domain or vCPU.
struct TraceRow<'a> {
    name: String,
    switches: Option<u64>,
    kinds: SwitchKinds,
    counts: &'a Activity,
    detail: Option<&'a Detail>,
}

/// A column's heading, and the function that formats its cell in each row.
type Column<T> = (&'static str, fn(&T) -> Option<String>);

pub fn render(summary: &Summary) -> String {
    let host = TraceRow {
        name: "host".to_owned(),
        switches: summary.switches,
        kinds: summary.kinds,
        counts: &summary.counts,
        detail: summary.detail.as_ref(),
    };
    let mut rows = vec![host];
    rows.extend(pcpu_rows(summary).chain(domain_rows(summary)));
    let entries = rows
        .iter()
        .filter_map(|row| Some((&*row.name, row.counts.entries.as_ref()?)));
    let details = rows
        .iter()
        .filter_map(|row| Some((&*row.name, row.detail?)));
    let tables = [
        table(
            "Switches in",
            &switch_columns(),
            rows.iter().map(|row| (&*row.name, row)),
        ),
        table("Entries to Xen", &ENTRY_COLUMNS, entries),
        table("Detail", &DETAIL_COLUMNS, details),
        timeline(summary),
    ];
    let tables = tables.iter().flatten().map(plain_table);
    let sections: Vec<_> = [overview(summary)].into_iter().chain(tables).collect();
    sections.join("\n")
}

fn overview(summary: &Summary) -> String {
    let known = |count: Option<u64>| count.map_or("unknown".to_owned(), |n| n.to_string());
    let rate = summary
        .switch_rate
        .map(|rate| format!(" ({rate:.0} a second)"));
    let length = match summary.seconds.zip(summary.cpu_mhz) {
        Some((seconds, mhz)) => format!("{seconds:.3} s at {mhz}"),
        None => format!("{} cycles (for times, give --cpu-mhz)", summary.cycles),
    };
    let mut text = format!(
        "Host switches   {}{}\nScheduler runs  {}\nLost records    {}\nLength          {length}\n",
        known(summary.switches),
        rate.unwrap_or_default(),
        known(summary.counts.scheduler_runs),
        summary.lost_records,
    );
    if let Some((full, lazy)) = summary.kinds.full_switches.zip(summary.kinds.lazy_switches) {
        text += &format!("Full and lazy   {full} and {lazy}\n");
    } else if summary.detail.is_none() && summary.warnings.is_empty() && !summary.core_scheduling {
        text += "Full and lazy   (give --detail)\n";
    }
    if let Some(units) = summary.unit_switches {
        text += &format!("Core switches   {units}\n");
    }
    if summary.core_scheduling {
        text += "The host schedules whole cores, so sibling pCPUs are counted together.\n";
    }
    if summary.truncated {
        text += "The trace is cut short. The counts cover only the part that was read.\n";
    }
    text
}

fn pcpu_rows(summary: &Summary) -> impl Iterator<Item = TraceRow<'_>> {
    summary.pcpus.iter().map(|pcpu| {
        let siblings: Vec<_> = pcpu
            .siblings
            .iter()
            .map(|sibling| format!("+{sibling}"))
            .collect();
        TraceRow {
            name: format!("pCPU {}{}", pcpu.pcpu, siblings.concat()),
            switches: pcpu.switches,
            kinds: SwitchKinds::default(),
            counts: &pcpu.counts,
            detail: None,
        }
    })
}

fn domain_rows(summary: &Summary) -> impl Iterator<Item = TraceRow<'_>> {
    summary.domains.iter().flat_map(|domain| {
        let whole = TraceRow {
            name: match domain.domid {
                DomId::IDLE => "idle domain".to_owned(),
                domid => format!("domain {domid}"),
            },
            switches: domain.switches_in,
            kinds: domain.kinds,
            counts: &domain.counts,
            detail: domain.detail.as_ref(),
        };
        std::iter::once(whole).chain(domain.vcpus.iter().map(|vcpu| TraceRow {
            name: format!("  {}", Vcpu::new(domain.domid, vcpu.vcpu)),
            switches: vcpu.switches_in,
            kinds: vcpu.kinds,
            counts: &vcpu.counts,
            detail: vcpu.detail.as_ref(),
        }))
    })
}

fn switch_columns<'a>() -> [Column<TraceRow<'a>>; 10] {
    [
        ("all", |row| count(row.switches?)),
        ("full", |row| count(row.kinds.full_switches?)),
        ("lazy", |row| count(row.kinds.lazy_switches?)),
        ("guest>guest", |row| count(row.counts.guest_to_guest?)),
        ("guest>idle", |row| count(row.counts.guest_to_idle?)),
        ("idle>guest", |row| count(row.counts.idle_to_guest?)),
        ("?>guest", |row| {
            count(row.counts.unknown_to_guest.filter(|n| *n > 0)?)
        }),
        ("scheduler runs", |row| count(row.counts.scheduler_runs?)),
        ("wake-ups", |row| count(row.counts.wakeups?)),
        ("wake calls", |row| count(row.counts.wake_calls?)),
    ]
}

const ENTRY_COLUMNS: [Column<Entries>; 8] = [
    ("all", |entries| count(entries.total())),
    ("irets", |entries| count(entries.irets)),
    ("hypercalls", |entries| count(entries.hypercalls)),
    ("page faults", |entries| count(entries.page_faults)),
    ("traps", |entries| count(entries.traps)),
    ("emulated", |entries| count(entries.emulated)),
    ("PTE writes", |entries| count(entries.page_table_writes)),
    ("fixups", |entries| count(entries.fixups)),
];

const DETAIL_COLUMNS: [Column<Detail>; 9] = [
    ("migrations", |detail| count(detail.migrations)),
    ("running s", |detail| seconds(detail.running_seconds?)),
    ("runnable s", |detail| seconds(detail.runnable_seconds?)),
    ("blocked s", |detail| seconds(detail.blocked_seconds?)),
    ("offline s", |detail| {
        seconds(detail.offline_seconds.filter(|time| *time > 0.0)?)
    }),
    ("wait p50 µs", |detail| wait(detail, |waits| waits.p50)),
    ("p90", |detail| wait(detail, |waits| waits.p90)),
    ("p99", |detail| wait(detail, |waits| waits.p99)),
    ("max", |detail| wait(detail, |waits| waits.max)),
];

fn count(count: u64) -> Option<String> {
    Some(count.to_string())
}

fn seconds(seconds: f64) -> Option<String> {
    Some(format!("{seconds:.3}"))
}

fn wait(detail: &Detail, pick: fn(&Waits) -> f64) -> Option<String> {
    Some(format!("{:.1}", pick(detail.wait_us.as_ref()?)))
}

/// Builds a table of the columns that have data, or returns `None` if no column has any.
fn table<'a, T: 'a>(
    title: &str,
    columns: &[Column<T>],
    rows: impl Iterator<Item = (&'a str, &'a T)>,
) -> Option<Table> {
    let (names, rows): (Vec<_>, Vec<_>) = rows.map(|(name, row)| ([name.into()], row)).unzip();
    let mut table = Table::new([(title, Align::Left)], names);
    for (heading, cell) in columns {
        let cells = rows.iter().map(|row| or_unknown(cell(row)));
        table.add_column(heading, Align::Right, cells);
    }
    Some(table.without_empty_columns()).filter(|table| table.columns.len() > 1)
}

/// One row of the timeline, which merges consecutive bins.
struct Period {
    start: String,
    switches: u64,
    /// Switches per TSC cycle, or `None` if records were lost in this period.
    density: Option<f64>,
    /// Switches per second, if the CPU's frequency is known.
    rate: Option<f64>,
}

fn timeline(summary: &Summary) -> Option<Table> {
    let period = |bins: &[Bin]| {
        let switches = bins.iter().map(|bin| bin.switches).sum();
        let cycles = bins.iter().map(|bin| bin.cycles.0).sum::<u64>() as f64;
        let complete = cycles > 0.0 && bins.iter().all(|bin| bin.complete);
        let density = complete.then(|| switches as f64 / cycles);
        Period {
            start: match bins[0].start_seconds {
                Some(seconds) => format!("{seconds:.3} s"),
                None => format!("{} cycles", bins[0].start_cycles),
            },
            switches,
            density,
            rate: density
                .zip(summary.cpu_mhz)
                .map(|(density, mhz)| density / mhz.seconds(1.0)),
        }
    };
    let bins_per_row = summary.timeline.len().div_ceil(TIMELINE_ROWS).max(1);
    let periods: Vec<_> = summary.timeline.chunks(bins_per_row).map(period).collect();
    let columns: [Column<Period>; 2] = [
        ("host switches", |period| count(period.switches)),
        ("a second", |period| Some(format!("{:.0}", period.rate?))),
    ];
    let mut table = table(
        "From",
        &columns,
        periods.iter().map(|period| (&*period.start, period)),
    )?;
    let peak = periods
        .iter()
        .filter_map(|period| period.density)
        .fold(f64::MIN_POSITIVE, f64::max);
    let bars = periods.iter().map(|period| match period.density {
        Some(density) => "#".repeat((density / peak * BAR_WIDTH).round() as usize),
        None => "(incomplete)".to_owned(),
    });
    table.add_column("", Align::Left, bars);
    Some(table)
}
