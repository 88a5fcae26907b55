//! Draws progress on a terminal: a bar for the whole plan, and a line for each boot in progress.

use std::collections::BTreeMap;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::report::printable;
use crate::sys::say;

/// The number of positions that the bar can take.
const BAR_RESOLUTION: f64 = 1000.0;
/// Showing more boots than this would scroll a small terminal.
const MAX_BOOT_LINES: usize = 8;

pub struct ProgressDisplay {
    lines: MultiProgress,
    overall: ProgressBar,
    /// The line of each boot in progress, by slot.
    boots: BTreeMap<usize, ProgressBar>,
}

fn line(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    let style = style.progress_chars("=> ").tick_chars(r"|/-\ ");
    ProgressBar::new(BAR_RESOLUTION as u64).with_style(style)
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let lines = MultiProgress::new();
        Self {
            overall: lines.add(line("[{bar:24}] {percent:>3}% {wide_msg}")),
            lines,
            boots: BTreeMap::new(),
        }
    }

    pub fn is_hidden(&self) -> bool {
        self.lines.is_hidden()
    }

    /// Prints a permanent line above the bar.
    pub fn say(&self, text: &str) {
        self.lines.suspend(|| say!("{text}"));
    }

    pub fn show_overall(&self, share_done: f64, text: String) {
        self.overall
            .set_position((share_done * BAR_RESOLUTION) as u64);
        self.overall.set_message(text);
        self.boots.values().for_each(ProgressBar::tick);
    }

    pub fn show_boot(&mut self, slot: usize, text: &str) {
        if self.boots.len() < MAX_BOOT_LINES && !self.boots.contains_key(&slot) {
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

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        for line in self.boots.values().chain([&self.overall]) {
            line.finish_and_clear();
        }
    }
}
