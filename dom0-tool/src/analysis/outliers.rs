//! Flags samples that lie far from the others of their variant. Flagged samples stay in every
//! result.

use statrs::statistics::{Data, OrderStatistics};

use super::MetricSeries;
use crate::dataset::Sample;

/// With fewer samples, the spread cannot be estimated.
const MIN_SAMPLES: usize = 5;
/// The distance of an outlier from the median, in robust standard deviations. The usual 3.5 flags
/// too many among a dozen samples.
const OUTLIER_SDS: f64 = 5.0;
/// On the instruction clock the spread can be zero, so an outlier must also be this far from the
/// median.
const MIN_LOG_DISTANCE: f64 = 0.02;
/// Turns a median absolute deviation into a standard deviation.
const MAD_TO_SD: f64 = 1.4826;

#[derive(Clone, Copy, Debug)]
pub struct Outlier<'a> {
    pub sample: Sample<'a>,
    /// The median of the same variant's samples on the same host.
    pub median: f64,
}

/// Returns the outliers of each workload's primary metric.
pub(super) fn flag<'a>(all: &[MetricSeries<'a>]) -> Vec<Outlier<'a>> {
    let primaries = all.iter().filter(|series| series.key.primary);
    let cells = primaries.flat_map(|series| &series.cells);
    let same_host = |a: &Sample, b: &Sample| a.run.boot.host == b.run.boot.host;
    let mut outliers = Vec::new();
    for samples in cells.flat_map(|cell| cell.samples.chunk_by(same_host)) {
        if samples.len() < MIN_SAMPLES {
            continue;
        }
        let logs: Vec<f64> = samples.iter().map(|sample| sample.value.ln()).collect();
        let centre = Data::new(logs.clone()).median();
        let distances: Vec<f64> = logs.iter().map(|log| (log - centre).abs()).collect();
        let spread = MAD_TO_SD * Data::new(distances.clone()).median();
        let limit = (OUTLIER_SDS * spread).max(MIN_LOG_DISTANCE);
        let far = samples.iter().zip(distances).filter(|pair| pair.1 > limit);
        let median = centre.exp();
        outliers.extend(far.map(|(&sample, _)| Outlier { sample, median }));
    }
    outliers
}
