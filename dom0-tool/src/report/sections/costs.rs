//! The section that says what a variant's slowdown follows. If the probes ran, it also gives the
//! cost that the variant adds to each vCPU switch, system call and page fault.

use itertools::{Itertools, chain};

use super::{Edition, Report, attribution};
use crate::analysis::{Analysis, AttributionSource, Cost, Costs, NoSwitchCost, VariantComparison};
use crate::report::document::Document;
use crate::report::labels::switch_name;
use crate::report::numbers::{change, digits, range};
use crate::report::table::Table;

pub fn section(doc: &mut Document, report: &Report, comparison: &VariantComparison) {
    let (analysis, is_mail) = (report.analysis, report.edition == Edition::Mail);
    let Some(found) = &comparison.attribution else {
        return;
    };
    doc.subsection(format!("Costs: {}", comparison.variant), "costs", |doc| {
        let lacks_costs = (found.source == AttributionSource::Probes).then(|| {
            "To name a cause, the costs of both a switch and a system call are needed, from two boots of each variant.".into()
        });
        doc.paragraphs(attribution::answer(analysis, comparison).or(lacks_costs));
        if !is_mail && !found.workloads.is_empty() {
            doc.table(attribution::share_table(found));
            doc.paragraph(
                "Each share includes the iret hypercalls that end such entries. The part outside \
                 Xen includes the TLB misses that guests take after Xen flushes the TLB.",
            );
        }
        if let Some(costs) = &comparison.costs {
            doc.paragraphs(added_costs(analysis, comparison, costs));
            doc.table(cost_table(costs));
            if costs.per_switch.is_ok() {
                doc.paragraph(
                    "The cost of a switch includes the guest's own switch to and from its idle \
                     task, and the hypercalls and events by which it blocks and is woken.",
                );
            }
            doc.notices(limitations(costs));
            predictions(doc, costs);
            if !is_mail {
                doc.table(entry_table(costs));
            }
        }
    });
}

/// Returns each event whose cost was measured, with its name.
fn measured_costs(costs: &Costs) -> impl Iterator<Item = (&'static str, Cost)> {
    let any_switch = costs
        .per_switch
        .ok()
        .filter(|_| costs.per_full_switch.is_none());
    let events = [
        ("vCPU switch", any_switch),
        ("full vCPU switch", costs.per_full_switch),
        ("lazy vCPU switch", costs.per_lazy_switch),
        ("system call", costs.per_syscall),
        ("page fault", costs.per_fault),
    ];
    events
        .into_iter()
        .filter_map(|(event, cost)| Some((event, cost?)))
}

fn unit(costs: &Costs) -> &'static str {
    if costs.in_cycles { "cycles" } else { "ns" }
}

fn cost_table(costs: &Costs) -> Table {
    let figure = |value| digits(value, 3);
    let yes_or_no = |it| if it { "yes" } else { "no" };
    let added = format!("Added {}", unit(costs));
    Table::of(measured_costs(costs))
        .text("Event", |(event, _)| event)
        .number(&added, |(_, it)| figure(it.added.value))
        .number("95% interval", |(_, it)| range(it.added.interval(), figure))
        .number("Probe's slowdown", |(_, it)| change(it.share_of_probe))
        .text("Costlier", |(_, it)| it.drives.map(yes_or_no))
        .build()
}

/// Names the events that cost more, and says how much of the largest slowdown they predict.
pub fn added_costs(
    analysis: &Analysis,
    comparison: &VariantComparison,
    costs: &Costs,
) -> Option<String> {
    let (variant, margin) = (comparison.variant, analysis.margin);
    let added = measured_costs(costs)
        .filter(|(_, cost)| cost.drives == Some(true))
        .map(|(event, cost)| {
            format!(
                "{} {} per {event}",
                digits(cost.added.value, 3),
                unit(costs)
            )
        })
        .join(" and ");
    if added.is_empty() {
        return None;
    }
    let mut sentences = vec![format!("{variant} adds {added}.")];
    let workloads = (costs.predictions.iter()).filter(|row| !row.role.is_probe());
    if let Some(worst) = workloads.max_by(|a, b| a.measured.total_cmp(&b.measured))
        && worst.measured > margin.fraction()
    {
        let (workload, share) = (worst.workload, 100.0 * worst.predicted() / worst.measured);
        sentences.push(format!(
            "These costs predict {share:.0}% of the slowdown of {workload}."
        ));
    }
    Some(sentences.join(" "))
}

/// Says which costs could not be measured, and whether the control probe changed.
fn limitations(costs: &Costs) -> impl Iterator<Item = String> {
    let switches = switch_name(costs.kind);
    let no_switch_cost = costs.per_switch.err().map(|reason| match reason {
        NoSwitchCost::NotCounted => "The cost of a switch is unknown. It needs both pipe probes under both variants, with their switches and operations counted.".into(),
        NoSwitchCost::TooFew(added) => format!(
            "The cost of a switch is unknown: probe-pipe-cross made only {added:.2} more {switches} per \
             round trip than probe-pipe-same. Its two vCPUs must share one pCPU."
        ),
        NoSwitchCost::Unlike(baseline, variant) => format!(
            "The cost of a switch is unknown: probe-pipe-cross added {baseline:.2} {switches} per round \
             trip in the baseline but {variant:.2} in the variant, so the two did different work."
        ),
    });
    let lacks_lazy_cost = costs.per_full_switch.is_some() && costs.per_lazy_switch.is_none();
    let no_lazy_cost = (lacks_lazy_cost && !costs.predictions.is_empty()).then(|| {
        "The cost of a lazy switch (to idle and back) is unknown, so the predictions leave it out. \
         To measure it, run probe-idle-wake on a pCPU that is otherwise idle."
            .into()
    });
    let control = costs.control_moved.map(|slowdown| {
        format!(
            "The control, probe-cpu, has a slowdown of {}: the speed of plain arithmetic changed, \
             and the costs include that change.",
            change(slowdown - 1.0)
        )
    });
    chain!(no_switch_cost, no_lazy_cost, control)
}

fn predictions(doc: &mut Document, costs: &Costs) {
    if costs.predictions.is_empty() {
        return;
    }
    doc.paragraph(
        "Each prediction is an event's added cost times its rate in the baseline. No probe \
         measures hypercalls, and a workload that reports only latencies has no prediction.",
    );
    let slowdowns = Table::of(&costs.predictions)
        .text("Workload", |row| row.workload)
        .number("vCPU switch", |row| row.switches.map(change))
        .number("System call", |row| row.syscalls.map(change))
        .number("Page fault", |row| row.faults.map(change))
        .number("Total", |row| change(row.predicted()))
        .number("Measured", |row| change(row.measured))
        .number("Not explained", |row| change(row.unexplained()));
    doc.table(slowdowns.build());
}

fn entry_table(costs: &Costs) -> Table {
    let rate = |per_second: f64| digits(per_second.round(), 1);
    Table::of(&costs.predictions)
        .text("Entries to Xen a second", |row| row.workload)
        .number("System calls", |row| rate(row.per_second.syscalls))
        .number("Page faults", |row| rate(row.per_second.faults))
        .number("Hypercalls", |row| rate(row.per_second.hypercalls))
        .number("Others", |row| rate(row.per_second.others))
        .build()
}
