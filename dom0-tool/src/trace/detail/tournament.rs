//! Finds which of several lanes has the earliest step.
//!
//! A binary heap would do, but its branches cannot be predicted, and this has none.

use crate::trace::Cycles;

/// A time above a lane's index, so that the lower lane wins a tie.
type Key = u128;

/// A complete binary tree whose leaves are the lanes, and whose every other node holds the lesser
/// of its children. The root is node 1.
pub(super) struct Tournament {
    nodes: Vec<Key>,
}

impl Tournament {
    pub fn new(lanes: usize) -> Self {
        Self {
            nodes: vec![Key::MAX; 2 * lanes.next_power_of_two()],
        }
    }

    /// `None` takes the lane out.
    #[inline(always)]
    pub fn set(&mut self, lane: usize, time: Option<Cycles>) {
        let mut key = time.map_or(Key::MAX, |time| Key::from(time.0) << 64 | lane as Key);
        let mut node = self.nodes.len() / 2 + lane;
        while node > 1 {
            self.nodes[node] = key;
            key = key.min(self.nodes[node ^ 1]);
            node /= 2;
        }
        self.nodes[1] = key;
    }

    /// An index past every lane's if all are out.
    #[inline(always)]
    pub fn earliest(&self) -> usize {
        self.nodes[1] as usize
    }
}
