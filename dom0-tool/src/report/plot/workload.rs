//! The small plots of one workload: its samples, percentiles, sweep and switch-rate timeline.

use itertools::Itertools;
use maud::html;

use super::axis::{Axis, extent};
use super::chart::{Frame, Mark};
use super::{NARROW, Plot, fitted};
use crate::analysis::{Analysis, Cell, MetricKey, MetricSeries, SwitchKind, group_by};
use crate::dataset::{Sample, count};
use crate::report::sections::switching::noun;

/// A plot under its caption.
pub type Captioned = (String, Plot);
type Points = Vec<[f64; 2]>;

fn heights(variants: &[Points]) -> [f64; 2] {
    extent(variants.iter().flatten().map(|point| point[1]))
}

fn value_title(key: &MetricKey) -> String {
    let better = match key.better {
        xptibench_workloads::Better::Higher => "higher",
        xptibench_workloads::Better::Lower => "lower",
    };
    match key.unit {
        "" => format!("{}; {better} is better", key.metric),
        unit => format!("{}, {unit}; {better} is better", key.metric),
    }
}

fn primaries<'a>(analysis: &'a Analysis) -> impl Iterator<Item = &'a MetricSeries<'a>> {
    let measured = |series: &MetricSeries| series.cells.iter().any(|cell| !cell.samples.is_empty());
    (analysis.series.iter()).filter(move |series| series.key.primary && measured(series))
}

/// Every sample, in a column for each boot, with the outliers ringed.
pub fn samples(analysis: &Analysis) -> Vec<Captioned> {
    let outliers = analysis
        .outliers
        .iter()
        .map(|outlier| std::ptr::from_ref(outlier.sample.measurement));
    let outliers: std::collections::HashSet<_> = outliers.collect();
    let plot = |series: &MetricSeries| {
        let mut ringed = Vec::new();
        let points = |(column, cell): (usize, &Cell)| -> Points {
            let boots = cell.boots().count() as f64;
            let mut points = Vec::new();
            for (place, boot) in cell.boots().enumerate() {
                let x = column as f64 + 0.8 * ((place as f64 + 0.5) / boots - 0.5);
                for &sample in boot.samples {
                    points.push([x, sample.value]);
                    ringed.extend(
                        outliers
                            .contains(&std::ptr::from_ref(sample.measurement))
                            .then_some([x, sample.value]),
                    );
                }
            }
            points
        };
        let variants: Vec<_> = series.cells.iter().enumerate().map(points).collect();
        let room = (NARROW - 70.0) / variants.len() as f64;
        let names = analysis.variants.iter().map(|name| fitted(name, room));
        let frame = Frame::small(Axis::names(names), Axis::linear(heights(&variants)));
        let rings = ringed
            .iter()
            .map(|&point| frame.point(point).map(|it| it.round() as i32))
            .unique()
            .collect_vec();
        let marks = html! {
            (frame.draw(&variants, Mark::Dots))
            @for [x, y] in rings { circle.ring cx=(x) cy=(y) r="6" {} }
        };
        let titles = ["a column for each boot", &value_title(&series.key)];
        (series.key.workload.into(), frame.plot(titles, marks))
    };
    primaries(analysis).map(plot).collect()
}

/// A line for each variant through its value of each series, which stands at the given place.
fn curves(analysis: &Analysis, series: &[(f64, &MetricSeries)]) -> Vec<Points> {
    let curve = |column: usize| {
        let point = |&(x, series): &(f64, &MetricSeries)| Some([x, series.cells[column].value()?]);
        series.iter().filter_map(point).collect()
    };
    (0..analysis.variants.len()).map(curve).collect()
}

pub fn percentiles(analysis: &Analysis) -> Vec<Captioned> {
    let all = (analysis.series.iter()).filter_map(|series| {
        let percentile = series.key.percentile?;
        Some(((&*percentile.of, percentile.rank), series))
    });
    let sets = group_by(all, |&((kind, _), series)| {
        (series.key.workload, kind, series.key.unit)
    });
    let mut plots = Vec::new();
    for ((workload, kind, unit), mut set) in sets.into_iter().filter(|set| set.1.len() > 1) {
        set.sort_by(|a, b| a.0.1.total_cmp(&b.0.1));
        let placed: Vec<_> = set
            .iter()
            .enumerate()
            .map(|(x, it)| (x as f64, it.1))
            .collect();
        let variants = curves(analysis, &placed);
        let names = Axis::names(
            set.iter()
                .map(|((_, percentile), _)| percentile.to_string()),
        );
        let frame = Frame::small(names, Axis::log(heights(&variants)));
        let plot = frame.plot(
            ["percentile", &format!("{unit} (log axis)")],
            frame.draw(&variants, Mark::LineWithDots),
        );
        plots.push((format!("{workload} {kind}").trim_end().into(), plot));
    }
    plots
}

/// Each sweep against its parameter with the most values. Any others get a plot for each value.
pub fn sweeps(analysis: &Analysis) -> Vec<Captioned> {
    let points = primaries(analysis).filter_map(|series| {
        let sweep = series.key.sweep?;
        let settings = sweep
            .settings
            .iter()
            .map(|(name, value)| (&**name, &**value));
        Some((&*sweep.family, settings.collect_vec(), series))
    });
    let mut plots = Vec::new();
    for (family, points) in group_by(points, |point| point.0) {
        let all = points
            .iter()
            .flat_map(|point| point.1.iter().copied())
            .unique()
            .collect_vec();
        let swept = group_by(all, |setting| setting.0).into_iter().rev();
        let Some((parameter, _)) = swept.max_by_key(|(_, values)| values.len()) else {
            continue;
        };
        let split = points.iter().filter_map(|(_, settings, series)| {
            let value = settings.iter().find(|setting| setting.0 == parameter)?.1;
            let others = settings.iter().filter(|setting| setting.0 != parameter);
            let others = others.map(|(name, value)| format!(", {name}={value}"));
            Some((
                family.to_owned() + &others.collect::<String>(),
                value,
                *series,
            ))
        });
        let split: Vec<_> = split.collect();
        for ((caption, ..), points) in
            group_by(&split, |it| (&it.0, it.2.key.metric, it.2.key.unit))
        {
            let points: Vec<_> = points.iter().map(|point| (point.1, point.2)).collect();
            plots.extend(sweep(analysis, parameter, &points).map(|plot| (caption.clone(), plot)));
        }
    }
    plots
}

fn sweep(analysis: &Analysis, parameter: &str, points: &[(&str, &MetricSeries)]) -> Option<Plot> {
    let key = points.get(1)?.1.key;
    let number = |value: &str| value.parse().ok().filter(|it: &f64| it.abs() < 1e30);
    let numbers: Option<Vec<f64>> = points.iter().map(|point| number(point.0)).collect();
    let (mut axis, places) = match numbers {
        Some(numbers) => match extent(numbers.iter().copied()) {
            [low, high] if low > 1e-30 && high / low >= 8.0 => (Axis::log([low, high]), numbers),
            ends => (Axis::linear(ends), numbers),
        },
        None => {
            let names = Axis::names(points.iter().map(|point| point.0.into()));
            (names, (0..points.len()).map(|place| place as f64).collect())
        }
    };
    let mut placed: Vec<_> = places.into_iter().zip(points).collect();
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    axis.ticks = placed
        .iter()
        .map(|(x, point)| (*x, fitted(point.0, 80.0)))
        .collect();
    let placed: Vec<_> = placed.into_iter().map(|(x, point)| (x, point.1)).collect();
    let variants = curves(analysis, &placed);
    let frame = Frame::small(axis, Axis::linear([0.0, heights(&variants)[1]]));
    Some(frame.plot(
        [parameter, &value_title(&key)],
        frame.draw(&variants, Mark::LineWithDots),
    ))
}

/// The switch rate through a run, averaged over each variant's runs.
pub fn timelines(analysis: &Analysis) -> Vec<Captioned> {
    let plot = |series: &MetricSeries| {
        let mut samples = series.cells.iter().flat_map(|cell| &cell.samples);
        let first = samples.find(|sample| !sample.run.counts.timeline.is_empty())?;
        let bins = first.run.counts.timeline.len();
        let variants: Vec<_> = series
            .cells
            .iter()
            .map(|cell| timeline(&cell.samples, bins))
            .collect();
        let longest = variants
            .iter()
            .flatten()
            .map(|point| point[0])
            .reduce(f64::max)?;
        let frame = Frame::small(
            Axis::linear([0.0, longest]),
            Axis::linear([0.0, heights(&variants)[1]]),
        );
        let titles = [
            "seconds into the run",
            &format!("{} a second", noun(SwitchKind::Guest)),
        ];
        Some((
            series.key.workload.into(),
            frame.plot(titles, frame.draw(&variants, Mark::Line)),
        ))
    };
    primaries(analysis).filter_map(plot).collect()
}

/// Steps, one for each bin. Runs of different lengths are stretched to their mean length.
fn timeline(samples: &[Sample], bins: usize) -> Points {
    let (mut switches, mut seconds, mut runs) = (vec![0.0; bins], 0.0, 0.0);
    for counts in samples.iter().map(|sample| &sample.run.counts) {
        if let Some(length) = counts
            .get(count::SECONDS)
            .filter(|it| *it > 0.0 && counts.timeline.len() == bins)
        {
            (switches.iter_mut().zip(&counts.timeline))
                .for_each(|(sum, &count)| *sum += count as f64);
            (seconds, runs) = (seconds + length, runs + 1.0);
        }
    }
    let bin = seconds / runs / bins as f64;
    let steps = switches
        .iter()
        .enumerate()
        .filter(|_| runs > 0.0)
        .flat_map(|(place, count)| {
            [place, place + 1].map(|edge| [edge as f64 * bin, count / runs / bin])
        });
    steps.collect()
}
