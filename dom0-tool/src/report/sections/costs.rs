//! What a variant adds to each switch, system call and page fault, and how much that explains.

use super::switching::noun;
use crate::analysis::{
    Analysis, Cost, CostDriver, Costs, NoSwitchCost, Prediction, VariantComparison,
};
use crate::report::document::Align::{Left, Right};
use crate::report::document::{Block, or_unknown, table};
use crate::report::numbers::{change, digits, ratio};

pub fn section(analysis: &Analysis, comparison: &VariantComparison) -> Vec<Block> {
    let Some(costs) = &comparison.costs else {
        return Vec::new();
    };
    let mut blocks = vec![
        Block::Heading(format!("Costs: {}", comparison.variant)),
        Block::Paragraph(answer(analysis, comparison, costs)),
    ];
    let rows = named(costs).into_iter().filter_map(|(event, cost)| {
        let cost = cost?;
        let interval = cost.added.interval();
        Some([
            event.into(),
            figure(cost.added.value),
            or_unknown(interval.map(|ends| ends.map(figure).join(" to "))),
            change(cost.share_of_probe),
            or_unknown(
                cost.drives
                    .map(|drives| if drives { "yes" } else { "no" }.into()),
            ),
        ])
    });
    let columns = [
        ("Event", Left),
        (&*format!("Added {}", unit(costs)), Right),
        ("95% interval", Right),
        ("Slows its probe", Right),
        ("Dearer", Left),
    ];
    blocks.extend(table(columns, rows));
    blocks.extend(warnings(costs).map(Block::Caution));
    blocks.extend(predictions(costs));
    blocks
}

fn named(costs: &Costs) -> [(&'static str, Option<Cost>); 5] {
    [
        (
            "vCPU switch",
            costs
                .per_switch
                .ok()
                .filter(|_| costs.per_full_switch.is_none()),
        ),
        ("full vCPU switch", costs.per_full_switch),
        ("lazy vCPU switch", costs.per_lazy_switch),
        ("system call", costs.per_syscall),
        ("page fault", costs.per_fault),
    ]
}

fn unit(costs: &Costs) -> &'static str {
    if costs.in_cycles { "cycles" } else { "ns" }
}

fn figure(value: f64) -> String {
    digits(value, 3)
}

/// The costs in a sentence or three.
pub fn answer(analysis: &Analysis, comparison: &VariantComparison, costs: &Costs) -> String {
    let (variant, margin) = (comparison.variant, analysis.margin);
    let drivers = named(costs).into_iter().filter_map(|(event, cost)| {
        let cost = cost.filter(|cost| cost.drives == Some(true))?;
        Some(format!(
            "{} {} per {event}",
            figure(cost.added.value),
            unit(costs)
        ))
    });
    let drivers: Vec<_> = drivers.collect();
    let mut sentences = Vec::new();
    if !drivers.is_empty() {
        sentences.push(format!("{variant} adds {}.", drivers.join(" and ")));
    }
    let to_functions = match comparison.profiles.is_empty() {
        true => "a run in the lab names the functions that pay",
        false => "the table of functions shows where the rest went",
    };
    sentences.push(match costs.driver() {
        Some(CostDriver::Unexplained) => format!(
            "Switches and system calls explain only {:.0}% of what the workloads lost, so neither is named as the cause; {to_functions}.",
            100.0 * costs.explained().unwrap_or(0.0).max(0.0)
        ),
        Some(CostDriver::Both | CostDriver::Switches | CostDriver::Syscalls) if costs.explained().is_none() => {
            "That is what the probes pay. No other workload is both shown to be slower and predicted, so no cause of a slowdown is named.".into()
        }
        Some(CostDriver::Both) => "Both switches and system calls drive the slowdown.".into(),
        Some(CostDriver::Switches) => "Switches drive the slowdown; system calls are not shown to.".into(),
        Some(CostDriver::Syscalls) => "System calls drive the slowdown; switches are not shown to.".into(),
        Some(CostDriver::Neither) => format!(
            "Neither switches nor system calls are shown to cost over {margin} more under {variant}."
        ),
        None => "Naming a driver takes the costs of both a switch and a system call, from two boots of each variant.".into(),
    });
    let real = (costs.predictions.iter()).filter(|row| !row.role.is_probe());
    let worst = real.max_by(|a, b| a.measured.total_cmp(&b.measured));
    if let Some(worst) = worst.filter(|row| row.measured > margin.fraction() && !drivers.is_empty())
    {
        let share = 100.0 * worst.predicted() / worst.measured;
        sentences.push(format!(
            "The costs predict {share:.0}% of what {} lost.",
            worst.workload
        ));
    }
    sentences.join(" ")
}

fn warnings(costs: &Costs) -> impl Iterator<Item = String> {
    let switches = noun(costs.kind);
    let no_switch_cost = costs.per_switch.err().map(|why| match why {
        NoSwitchCost::NotCounted => "No cost per switch: that takes both pipe probes under both variants, with their switches and operations counted.".into(),
        NoSwitchCost::TooFew(added) => format!(
            "No cost per switch: probe-pipe-cross made only {added:.2} more {switches} a round \
             trip than probe-pipe-same. Its two vCPUs must share one pCPU."
        ),
        NoSwitchCost::Unlike(baseline, variant) => format!(
            "No cost per switch: crossing added {baseline:.2} {switches} a round trip in the \
             baseline but {variant:.2} in the variant, so the two did different work."
        ),
    });
    let control = costs.control_moved.map(|slowdown| {
        format!(
            "The control, probe-cpu, has a slowdown of {}: the speed of plain arithmetic changed, \
             and the costs include that change.",
            ratio(slowdown)
        )
    });
    let no_lazy_cost = (costs.per_full_switch.is_some() && costs.per_lazy_switch.is_none() && !costs.predictions.is_empty())
        .then(|| "Lazy switches, those to idle and back, have no price and are in no prediction: that takes probe-idle-wake, on a pCPU that is otherwise idle.".into());
    no_switch_cost
        .into_iter()
        .chain(no_lazy_cost)
        .chain(control)
}

fn predictions(costs: &Costs) -> Vec<Block> {
    let parts = |row: &Prediction| {
        [
            row.workload.into(),
            or_unknown(row.switches.map(change)),
            or_unknown(row.syscalls.map(change)),
            or_unknown(row.faults.map(change)),
            change(row.predicted()),
            change(row.measured),
            change(row.unexplained()),
        ]
    };
    let columns = [
        ("Workload", Left),
        ("vCPU switch", Right),
        ("System call", Right),
        ("Page fault", Right),
        ("In all", Right),
        ("Measured", Right),
        ("Not explained", Right),
    ];
    let Some(by_cause) = table(columns, costs.predictions.iter().map(parts)) else {
        return Vec::new();
    };
    let rates = costs.predictions.iter().map(|row| {
        let rates = row.per_second;
        let [a, b, c, d] = [rates.syscalls, rates.faults, rates.hypercalls, rates.others];
        let [a, b, c, d] = [a, b, c, d].map(|rate| digits(rate.round(), 1));
        [row.workload.into(), a, b, c, d]
    });
    let columns = [
        ("Entries to Xen a second", Left),
        ("System calls", Right),
        ("Page faults", Right),
        ("Hypercalls", Right),
        ("Others", Right),
    ];
    let key = "Predicted against measured slowdown. Each cause is its cost times its rate in the \
               baseline. No probe prices hypercalls or other entries to Xen, so their cost is not \
               explained. A workload that reports only latencies has no prediction.";
    [Block::Paragraph(key.into()), by_cause]
        .into_iter()
        .chain(table(columns, rates))
        .collect()
}
