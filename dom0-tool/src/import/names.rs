//! Interns the names and values that many runs share, and formats names for messages.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use itertools::Itertools;

use crate::dataset::Text;

/// Quotes text for a message, shortened and made safe for a terminal.
pub(super) fn quote(text: &str) -> String {
    xptibench_workloads::quote_up_to(text, 60)
}

/// Joins the first `limit` items with commas, and says how many more there are.
pub(super) fn list_up_to(
    mut items: impl Iterator<Item: std::fmt::Display>,
    limit: usize,
) -> String {
    let list = items.by_ref().take(limit).join(", ");
    match items.count() {
        0 => list,
        more => format!("{list} and {more} more"),
    }
}

/// The longest name of a variant, workload, metric, boot or host, in bytes.
pub(super) const LONGEST_NAME: usize = 1000;

/// Keeps one copy of each name.
#[derive(Default)]
pub(super) struct Names(HashSet<Text>);

impl Names {
    pub fn get(&mut self, name: &str) -> Text {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Text::from(name);
            self.0.insert(name.clone());
            name
        })
    }
}

/// Keeps one copy of each value that many runs share.
pub(super) struct Shared<T>(HashSet<Arc<T>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Eq + Hash> Shared<T> {
    pub fn get(&mut self, value: T) -> Arc<T> {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            let shared = Arc::new(value);
            self.0.insert(shared.clone());
            shared
        })
    }
}
