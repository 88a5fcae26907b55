//! What a terminal shows of a run: one line for the whole, and one for each boot under way.

use std::collections::BTreeMap;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::report::printable;
use crate::sys::say;

const STEPS: f64 = 1000.0;
/// More lines than these would scroll a small terminal.
const MOST_BOOTS: usize = 8;

pub struct Bar {
    lines: MultiProgress,
    whole: ProgressBar,
    /// By slot.
    boots: BTreeMap<usize, ProgressBar>,
}

fn line(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    let style = style.progress_chars("=> ").tick_chars(r"|/-\ ");
    ProgressBar::new(STEPS as u64).with_style(style)
}

impl Bar {
    pub fn new() -> Self {
        let lines = MultiProgress::new();
        Self {
            whole: lines.add(line("[{bar:24}] {percent:>3}% {wide_msg}")),
            lines,
            boots: BTreeMap::new(),
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.lines.is_hidden()
    }

    /// A line that stays.
    pub fn say(&self, text: &str) {
        self.lines.suspend(|| say!("{text}"));
    }

    pub fn show_whole(&self, share_done: f64, text: String) {
        self.whole.set_position((share_done * STEPS) as u64);
        self.whole.set_message(text);
        self.boots.values().for_each(ProgressBar::tick);
    }

    pub fn show_boot(&mut self, slot: usize, text: &str) {
        if self.boots.len() < MOST_BOOTS && !self.boots.contains_key(&slot) {
            (self.boots).insert(slot, self.lines.add(line("{spinner} {wide_msg}")));
        }
        if let Some(line) = self.boots.get(&slot) {
            line.set_message(printable(text));
        }
    }

    pub fn end_boot(&mut self, slot: usize) {
        if let Some(line) = self.boots.remove(&slot) {
            line.finish_and_clear();
            self.lines.remove(&line);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        for line in self.boots.values().chain([&self.whole]) {
            line.finish_and_clear();
        }
    }
}
