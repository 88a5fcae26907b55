//! How a workload is cut short for the pass in which its switches are counted, and drawn out for a neighbour.

use crate::{Parameter, Settings, Size, Value};

/// A counted pass does one part in this many of the work.
const PARTS: u64 = 5;
/// A neighbour's round in the lab does this many times the work.
const TIMES: u64 = 50;

/// The parameter to which a run's work is proportional.
#[derive(Clone, Copy, Debug)]
pub struct Length {
    pub parameter: Parameter,
    /// Below this, starting and stopping would show in the counts.
    pub shortest: u64,
}

impl Length {
    pub(crate) const SECONDS: Self = Self::of(Parameter::SECONDS, 1);

    pub(crate) const fn of(parameter: Parameter, shortest: u64) -> Self {
        Self {
            parameter,
            shortest,
        }
    }

    /// Leaves any length but the lab's default as it is.
    pub(crate) fn stretch(self, settings: &mut Settings) {
        let longer = Value::Integer(settings.integer(&self.parameter).saturating_mul(TIMES));
        let is_usual = settings.value(&self.parameter) == self.parameter.default(Size::Lab);
        if is_usual && self.parameter.accepts(&longer) {
            (settings.0).insert(self.parameter.name.to_owned(), longer);
        }
    }

    /// Gives the share of the work that is left.
    pub(crate) fn cut(self, settings: &mut Settings) -> f64 {
        let whole = settings.integer(&self.parameter).max(1);
        let short = (whole / PARTS).max(self.shortest).min(whole);
        (settings.0).insert(self.parameter.name.to_owned(), Value::Integer(short));
        short as f64 / whole as f64
    }
}
