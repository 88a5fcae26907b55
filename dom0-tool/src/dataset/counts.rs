//! The named counts, such as switches and operations, that were taken during a run's measurement
//! window.
//!
//! The journal, the dataset and the CSV table all keep whatever names a source gives, so a new
//! count needs no code here.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::Text;
use crate::profile::{PerEvent, PricedEvent};
use crate::trace::Entries;

/// The names that the analysis looks for. Journals and tables store them, so they never change.
pub mod count {
    pub use crate::trace::count::*;

    /// The length of the window.
    pub const SECONDS: &str = "seconds";
    /// Linux's context switches between tasks, in the guests.
    pub const TASK_SWITCHES: &str = "task_switches";
    /// The operations that the workload completed in the window, if it counts them.
    pub const OPERATIONS: &str = "operations";
    /// The cycles estimated for the window on a CPU with PCID.
    pub const CYCLES_WITH_PCID: &str = "cycles_with_pcid";
    /// The prefix for the count of a priced event. These counts exclude spinning.
    pub const PRICED: &str = "priced_";
}

/// The counts of one run. A count that is absent is unknown, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    #[serde(flatten, serialize_with = "write", deserialize_with = "read")]
    named: Vec<(Text, f64)>,
    /// The number of guest switches in each of several equal parts of the window.
    pub timeline: Box<[u64]>,
    /// Entries to Xen by kind, in the pass that traces them.
    pub entries: Option<Box<Entries>>,
}

impl Counts {
    pub fn get(&self, name: &str) -> Option<f64> {
        let found = self.named.iter().find(|count| *count.0 == *name);
        found.map(|count| count.1)
    }

    pub fn set(&mut self, name: impl Into<Text>, value: f64) {
        let name = name.into();
        match self.named.iter_mut().find(|count| count.0 == name) {
            Some(count) => count.1 = value,
            None => {
                // A large table has millions of these vectors, so avoid spare capacity.
                self.named.reserve_exact(1);
                self.named.push((name, value));
            }
        }
    }

    /// Returns the counts of the priced events, or `None` if the run's cycles were not estimated.
    pub fn priced(&self) -> Option<PerEvent> {
        let count = |event: PricedEvent| self.get(&format!("{}{}", count::PRICED, event.key()));
        let counts = PerEvent::from_fn(|event| count(event).unwrap_or(0.0));
        (counts[PricedEvent::OrdinaryInstructions] > 0.0).then_some(counts)
    }

    pub fn set_priced(&mut self, counts: &PerEvent) {
        let happened = counts.iter().filter(|&(_, count)| count > 0.0);
        self.extend(
            happened.map(|(event, count)| (format!("{}{}", count::PRICED, event.key()), count)),
        );
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.named.iter().map(|(name, value)| (&**name, *value))
    }
}

impl<N: Into<Text>> Extend<(N, f64)> for Counts {
    fn extend<I: IntoIterator<Item = (N, f64)>>(&mut self, counts: I) {
        for (name, value) in counts {
            self.set(name, value);
        }
    }
}

impl<N: Into<Text>> FromIterator<(N, f64)> for Counts {
    fn from_iter<I: IntoIterator<Item = (N, f64)>>(named: I) -> Self {
        let mut counts = Self::default();
        counts.extend(named);
        counts
    }
}

/// Writes whole numbers without a decimal point, as results format 1 does.
fn write<S: Serializer>(named: &[(Text, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    let number = |value: f64| match value as u64 {
        whole if whole as f64 == value => Value::from(whole),
        _ => Value::from(value),
    };
    serializer.collect_map(named.iter().map(|(name, value)| (name, number(*value))))
}

/// Reads the numeric keys and ignores the others. Results format 1 writes `null` for what was not
/// counted.
fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Text, f64)>, D::Error> {
    let keys = IndexMap::<Text, Value>::deserialize(deserializer)?.into_iter();
    let numbers = keys.filter_map(|(name, value)| Some((name, value.as_f64()?)));
    Ok(numbers.collect())
}
