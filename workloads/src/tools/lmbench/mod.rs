//! lmbench's raw results, and the tables of its `make summary`.

pub mod raw;
pub mod summary;

use crate::reading::slug;
use crate::{Parsed, ReadError};

/// Where a summary compares systems, each name starts with its row's: `alpha-linux-6-1.lat_pipe`.
pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    if !summary::is_in(text) {
        return raw::parse(text);
    }
    let (runs, warnings) = summary::runs(text)?;
    let mut parsed = Parsed {
        warnings,
        ..Parsed::default()
    };
    let is_alone = runs.len() == 1;
    for run in runs {
        let metrics = run.metrics.into_iter().map(|metric| match is_alone {
            true => metric,
            false => metric.under(&slug(&run.system)),
        });
        parsed.metrics.extend(metrics);
    }
    parsed.distinct()
}
