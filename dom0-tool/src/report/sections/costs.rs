//! The section that gives the cost a variant adds to each vCPU switch, system call and page fault,
//! as measured by the probes, and how much of each slowdown those costs explain.

use itertools::{Itertools, chain};

use super::Report;
use crate::analysis::{Analysis, Cost, CostDriver, Costs, NoSwitchCost, VariantComparison};
use crate::report::document::Document;
use crate::report::labels::switch_name;
use crate::report::numbers::{change, digits, range, ratio};
use crate::report::table::Table;

pub fn section(
    doc: &mut Document,
    &Report { analysis, .. }: &Report,
    comparison: &VariantComparison,
) {
    let Some(costs) = &comparison.costs else {
        return;
    };
    doc.subsection(format!("Costs: {}", comparison.variant), "costs", |doc| {
        doc.paragraph(answer(analysis, comparison, costs));
        doc.table(cost_table(costs));
        doc.notices(limitations(costs));
        predictions(doc, costs);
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

/// Summarises the costs, or returns `None` if too few were measured to say what drives the slowdown.
pub fn answer_with_driver(analysis: &Analysis, comparison: &VariantComparison) -> Option<String> {
    let costs = comparison.costs.as_ref()?;
    costs.driver().map(|_| answer(analysis, comparison, costs))
}

fn answer(analysis: &Analysis, comparison: &VariantComparison, costs: &Costs) -> String {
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
    let mut sentences =
        Vec::from_iter((!added.is_empty()).then(|| format!("{variant} adds {added}.")));
    let advice = match comparison.profiles.is_empty() {
        true => "A run with --lab shows which functions account for the rest.",
        false => "The table of functions shows where the rest went.",
    };
    sentences.push(match costs.driver() {
        Some(CostDriver::Unexplained) => format!(
            "Switches and system calls explain only {:.0}% of the workloads' slowdown, so neither is named as the cause. {advice}",
            100.0 * costs.explained().unwrap_or(0.0).max(0.0)
        ),
        Some(CostDriver::Both | CostDriver::Switches | CostDriver::Syscalls) if costs.explained().is_none() => {
            "These costs come from the probes. No other workload is shown to be slower and has a prediction, so no cause of a slowdown is named.".into()
        }
        Some(CostDriver::Both) => "Both switches and system calls drive the slowdown.".into(),
        Some(CostDriver::Switches) => "Switches drive the slowdown. System calls are not shown to contribute.".into(),
        Some(CostDriver::Syscalls) => "System calls drive the slowdown. Switches are not shown to contribute.".into(),
        Some(CostDriver::Neither) => format!(
            "Neither switches nor system calls are shown to cost over {margin} more under {variant}."
        ),
        None => "To name a cause, the costs of both a switch and a system call are needed, from two boots of each variant.".into(),
    });
    let workloads = (costs.predictions.iter()).filter(|row| !row.role.is_probe());
    if let Some(worst) = workloads.max_by(|a, b| a.measured.total_cmp(&b.measured))
        && worst.measured > margin.fraction()
        && !added.is_empty()
    {
        let (workload, share) = (worst.workload, 100.0 * worst.predicted() / worst.measured);
        sentences.push(format!(
            "These costs predict {share:.0}% of the slowdown of {workload}."
        ));
    }
    sentences.join(" ")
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
            ratio(slowdown)
        )
    });
    chain!(no_switch_cost, no_lazy_cost, control)
}

fn predictions(doc: &mut Document, costs: &Costs) {
    if costs.predictions.is_empty() {
        return;
    }
    doc.paragraph(
        "The next table compares predicted and measured slowdowns. Each prediction is an event's \
         added cost times its rate in the baseline. No probe measures hypercalls or other entries \
         to Xen, so their cost is not explained. A workload that reports only latencies has no \
         prediction.",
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

    let rate = |per_second: f64| digits(per_second.round(), 1);
    let rates = Table::of(&costs.predictions)
        .text("Entries to Xen a second", |row| row.workload)
        .number("System calls", |row| rate(row.per_second.syscalls))
        .number("Page faults", |row| rate(row.per_second.faults))
        .number("Hypercalls", |row| rate(row.per_second.hypercalls))
        .number("Others", |row| rate(row.per_second.others));
    doc.table(rates.build());
}
