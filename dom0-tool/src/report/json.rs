//! Exports the whole analysis as JSON.
//!
//! The keys are a public interface: add to them, but never rename or remove one.

use serde_json::{Value, json};
use strum::VariantArray;

use super::{RenderError, profile, sections};
use crate::analysis::{
    Analysis, BootsNeeded, Comparison, Cost, Costs, Effect, Estimate, Gate, Judgement, PriceRange,
    Ranking, Saving, Side, SwitchKind, Undecided, VariantComparison,
};
use crate::dataset::{BootId, Clock, MeasuredRun};
use crate::profile::PricedEvent;

pub(super) const FORMAT: u32 = 1;
/// The most functions listed for one workload. `xptibench profile` lists them all.
const MAX_FUNCTIONS: usize = 50;

pub fn render(analysis: &Analysis, gate: &Gate) -> Result<String, RenderError> {
    let dataset = analysis.dataset;
    let variant_comparisons = || analysis.variant_comparisons.iter();
    let report = json!({
        "format": FORMAT,
        "producer": super::PRODUCER,
        "baseline": analysis.baseline,
        "variants": analysis.variants,
        "margin": analysis.margin.fraction(),
        "method": analysis.method,
        "date": sections::origins::date(analysis),
        "builds": list(sections::origins::by_variant(analysis).into_iter().map(|(variant, origin)| json!({
            "variant": variant, "date": origin.date, "commit": origin.commit, "compiler": origin.compiler,
        }))),
        "interim": dataset.interim,
        "emulated": analysis.emulated,
        "nested": analysis.nested,
        // A real host always uses the wall clock.
        "clock": analysis.clock.unwrap_or(Clock::Wall),
        "no_hypervisor": dataset.no_hypervisor,
        "caveats": sections::caveats(analysis),
        "warnings": analysis.warnings,
        "notes": dataset.notes,
        "comparisons": list(variant_comparisons().flat_map(|comparison| &comparison.comparisons).map(comparison)),
        "geomeans": list(variant_comparisons().filter_map(geomean)),
        "correlations": list(variant_comparisons().filter_map(correlation)),
        "costs": list(variant_comparisons().filter_map(costs)),
        "profiles": list(variant_comparisons().flat_map(|comparison| {
            (comparison.profiles.iter()).map(|change| profile::json(comparison.variant, change, MAX_FUNCTIONS))
        })),
        "prices": list(PricedEvent::VARIANTS.iter().filter(|_| analysis.estimates_cycles()).map(price)),
        "mitigations": list(analysis.rankings.iter().map(ranking)),
        "decisions": analysis.decisions,
        "effects": list(analysis.effects.iter().map(effect)),
        "gate": self::gate(gate),
        "informational": informational(analysis),
        "outliers": list(analysis.outliers.iter().map(|outlier| {
            let sample = outlier.sample;
            with_run(sample.run, json!({
                "metric": sample.metric, "repeat": sample.repeat,
                "value": sample.value, "median": outlier.median,
            }))
        })),
        "failed_runs": list(dataset.failures().map(|(run, reason)| with_run(run, json!({ "reason": reason })))),
        "saturated_runs": list(dataset.saturations().map(|(run, rate)| with_run(run, json!({ "rate": rate })))),
        "boots": list(dataset.boots.iter().map(|boot| merged([boot_id(&boot.id), json!({
            "cpu": boot.cpu, "xen_version": boot.xen_version, "build_id": boot.build_id,
            "command_line": boot.command_line, "mitigations": boot.mitigations, "facts": boot.facts,
        })]))),
    });
    Ok(serde_json::to_string_pretty(&report)? + "\n")
}

fn list(items: impl Iterator<Item = Value>) -> Value {
    items.collect()
}

/// Merges the keys of several JSON objects into one object.
fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let keys = objects.into_iter().filter_map(|object| match object {
        Value::Object(keys) => Some(keys),
        _ => None,
    });
    Value::Object(keys.flatten().collect())
}

fn boot_id(boot: &BootId) -> Value {
    json!({ "variant": boot.variant, "host": boot.host, "boot": boot.name })
}

/// Adds the keys that identify `run` to `keys`.
fn with_run(run: &MeasuredRun, keys: Value) -> Value {
    merged([
        boot_id(&run.boot),
        json!({ "workload": run.workload }),
        keys,
    ])
}

fn estimate(estimate: Option<Estimate>) -> Value {
    let interval = estimate.and_then(|estimate| estimate.interval);
    json!({
        "slowdown": estimate.map(|estimate| estimate.slowdown()),
        "interval": interval.map(|interval| [interval.low, interval.high]),
        "at_most_apart": interval.map(|interval| interval.apart()),
    })
}

fn price(event: &PricedEvent) -> Value {
    let price = event.price();
    json!({
        "event": event.key(), "cause": price.cause.name(), "cycles": price.typical,
        "range": [price.low, price.high], "source": price.source,
    })
}

/// Returns the keys that say how the slowdown would differ on other CPUs. They are null unless the
/// metric is estimated cycles.
fn on_other_cpus(prices: Option<PriceRange>, with_pcid: Option<Estimate>) -> Value {
    json!({
        "price_range": prices.map(|range| range.slowdowns()),
        "slowdown_with_pcid": with_pcid.map(|estimate| estimate.slowdown()),
    })
}

fn judgement(judgement: Option<Judgement>) -> Value {
    let boots_needed = match judgement.and_then(|judgement| judgement.boots_needed) {
        Some(BootsNeeded::About(boots)) => Some(boots),
        Some(BootsNeeded::Over(_)) | None => None,
    };
    let is_undecided_by = |reason| judgement.map(|judgement| judgement.undecided == Some(reason));
    json!({
        "depends_on_cpu": is_undecided_by(Undecided::DependsOnCpu),
        "not_exercised": is_undecided_by(Undecided::NotExercised),
        "verdict": judgement.map(|judgement| judgement.verdict),
        "beyond_margin": judgement.map(|judgement| judgement.beyond_margin),
        "small_but_real": judgement.map(|judgement| judgement.small_but_real),
        "withheld": judgement.map(|judgement| judgement.withheld.is_some()),
        "boots_needed": boots_needed,
        "unseen_slow_share": judgement.and_then(|judgement| judgement.unseen_slow_share),
    })
}

fn comparison(row: &Comparison) -> Value {
    let (key, sides) = (&row.key, &row.sides);
    let rate = |kind| sides.map(|side| side.switches(kind).per_second());
    let rate_interval = |kind| sides.map(|side| side.switches(kind).rate?.interval());
    let per_work = |kind| sides.map(|side: &Side| side.switches(kind).per_work);
    let hosts = row.hosts.iter().map(|host| {
        merged([
            json!({ "host": host.host, "counted": host.counted }),
            estimate(host.estimate),
        ])
    });
    let names = json!({
        "variant": row.variant,
        "workload": key.workload,
        "metric": key.metric,
        "primary": key.primary,
        "unit": key.unit,
        "better": key.better,
        "built_in": key.built_in,
        "artefact": key.artefact,
    });
    let figures = json!({
        "value": sides.map(|side| side.value),
        "boots": sides.map(|side| side.boots),
        "failures": sides.map(|side| side.failures),
        "saturated_at": sides.map(|side| side.saturated_at),
        "boot_sd": sides.map(|side| side.boot_sd),
        "repeat_sd": sides.map(|side| side.repeat_sd),
        "host_switch_rate": rate(SwitchKind::Host),
        "guest_switch_rate": rate(SwitchKind::Guest),
        "task_switch_rate": rate(SwitchKind::Task),
        "full_switch_rate": rate(SwitchKind::Full),
        "lazy_switch_rate": rate(SwitchKind::Lazy),
        "neighbour_switch_rate": rate(SwitchKind::Neighbour),
        "unit_of_work": key.unit_of_work(),
        "host_switches_per_work": per_work(SwitchKind::Host),
        "guest_switches_per_work": per_work(SwitchKind::Guest),
        "task_switches_per_work": per_work(SwitchKind::Task),
        "full_switches_per_work": per_work(SwitchKind::Full),
        "lazy_switches_per_work": per_work(SwitchKind::Lazy),
        "dom0_share": sides.map(|side| side.dom0_share),
        "hosts": list(hosts),
        "moved_events": list(row.moved_events.iter().map(|(event, added)| json!({ "event": event.key(), "added": added }))),
    });
    let rate_intervals = json!({
        "host_switch_rate_interval": rate_interval(SwitchKind::Host),
        "guest_switch_rate_interval": rate_interval(SwitchKind::Guest),
        "task_switch_rate_interval": rate_interval(SwitchKind::Task),
        "full_switch_rate_interval": rate_interval(SwitchKind::Full),
        "lazy_switch_rate_interval": rate_interval(SwitchKind::Lazy),
        "neighbour_switch_rate_interval": rate_interval(SwitchKind::Neighbour),
    });
    merged([
        names,
        estimate(row.estimate),
        judgement(row.judgement),
        on_other_cpus(row.price_range, row.with_pcid),
        figures,
        rate_intervals,
    ])
}

fn geomean(comparison: &VariantComparison) -> Option<Value> {
    let mean = comparison.geomean.as_ref()?;
    let names = json!({ "variant": comparison.variant, "workloads": mean.workloads });
    Some(merged([
        names,
        estimate(Some(mean.estimate)),
        judgement(mean.judgement),
        on_other_cpus(mean.price_range, mean.with_pcid),
    ]))
}

fn correlation(comparison: &VariantComparison) -> Option<Value> {
    let correlation = comparison.correlation.as_ref()?;
    let test = correlation.test;
    Some(json!({
        "variant": comparison.variant,
        "against": correlation.against,
        "n": correlation.points.len(),
        "spearman": test.map(|test| test.spearman),
        "p": test.map(|test| test.p),
        "exact": test.map(|test| test.exact),
        "leave_one_out": test.and_then(|test| test.leave_one_out),
        "finding": correlation.finding(),
    }))
}

fn costs(comparison: &VariantComparison) -> Option<Value> {
    let (attribution, costs) = (comparison.attribution.as_ref()?, comparison.costs.as_ref());
    let cost = |cost: Option<Cost>| {
        json!({
            "value": cost.map(|cost| cost.added.value),
            "interval": cost.and_then(|cost| cost.added.interval()),
            "share_of_probe": cost.map(|cost| cost.share_of_probe),
            "drives": cost.and_then(|cost| cost.drives),
        })
    };
    let predictions = costs.iter().flat_map(|it| &it.predictions).map(|row| {
        json!({
            "workload": row.workload,
            "switches": row.switches,
            "syscalls": row.syscalls,
            "faults": row.faults,
            "predicted": row.predicted(),
            "measured": row.measured,
            "unexplained": row.unexplained(),
            "entries_per_second": row.per_second,
        })
    });
    let in_unit = |unit: &str, costs: Option<&Costs>| {
        let cost_by_event = [
            ("switch", costs.and_then(|it| it.per_switch.ok())),
            ("full_switch", costs.and_then(|it| it.per_full_switch)),
            ("lazy_switch", costs.and_then(|it| it.per_lazy_switch)),
            ("syscall", costs.and_then(|it| it.per_syscall)),
            ("fault", costs.and_then(|it| it.per_fault)),
        ];
        Value::from_iter(
            cost_by_event.map(|(event, added)| (format!("per_{event}_{unit}"), cost(added))),
        )
    };
    let (in_cycles, in_nanoseconds) = match costs {
        Some(costs) if costs.in_cycles => (Some(costs), costs.in_nanoseconds.as_deref()),
        _ => (None, costs),
    };
    let workloads = (attribution.workloads.iter())
        .map(|(workload, shares)| json!({ "workload": workload, "shares": shares }));
    let findings = json!({
        "variant": comparison.variant,
        "driver": attribution.driver,
        "source": attribution.source,
        "explained": attribution.explained,
        "shares": attribution.shares,
        "workloads": list(workloads),
        "predictions": list(predictions),
    });
    Some(merged([
        findings,
        in_unit("ns", in_nanoseconds),
        in_unit("cycles", in_cycles),
    ]))
}

fn ranking(ranking: &Ranking) -> Value {
    let saving = |saving: &Saving| {
        json!({
            "name": saving.name, "variant": saving.variant, "saves": saving.share, "interval": saving.interval,
            "price_range": saving.price_range, "saves_with_pcid": saving.with_pcid,
        })
    };
    json!({
        "workload": ranking.workload,
        "ranking": list(ranking.parts.iter().map(saving)),
        "sum_of_parts": ranking.sum(),
        "whole": ranking.whole.as_ref().map(saving),
        "sum_less_whole": ranking.sum_less_whole.and_then(|it| it.interval()),
        "unranked": ranking.unranked,
    })
}

fn effect(effect: &Effect) -> Value {
    let interval = effect.estimate.interval;
    json!({
        "option": effect.option,
        "against": effect.against,
        "workload": effect.workload,
        "slowdown": effect.estimate.slowdown(),
        "interval": interval.map(|it| [it.low, it.high]),
        "verdict": effect.judgement.map(|it| it.verdict),
        "range": effect.range,
    })
}

fn gate(gate: &Gate) -> Value {
    let rows = gate.rows.iter().map(|row| {
        json!({
            "variant": row.comparison.variant,
            "workload": row.comparison.key.workload,
            "p": row.p,
            "adjusted_p": row.adjusted_p,
            "regressed": row.regressed(),
            "no_slower": row.no_slower,
            "detectable": row.detectable,
        })
    });
    merged([
        json!(gate.rules),
        json!({ "outcome": gate.outcome(), "rows": list(rows) }),
    ])
}

fn informational(analysis: &Analysis) -> Value {
    list(analysis.informational.iter().flat_map(|series| {
        let (key, cells) = (series.key, analysis.variants.iter().zip(&series.cells));
        cells.map(move |(variant, cell)| {
            json!({
                "variant": variant, "workload": key.workload, "metric": key.metric,
                "unit": key.unit, "mean": cell.plain_mean(),
            })
        })
    }))
}
