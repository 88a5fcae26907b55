//! schbench's output, from 2016 to today.
//!
//! Until 2023 there is one block of percentiles, named here `p99` and so on. Since then there are
//! three, named `wakeup_p99`, `request_p99` and `rps_p50`: the algorithm changed too, so the
//! generations must not share a name. From 2020, interim reports precede the final one.

use crate::reading::{count_before, lines, number, quote, set_once};
use crate::{Better, Metric, Parsed, ReadError};

pub const P99: u16 = 990;

/// A percentile needs ten samples beyond it, or one stray wake-up decides it.
pub fn samples_needed(permille: u16) -> u64 {
    10_000_u64.div_ceil(1000_u64.saturating_sub(permille.into()).max(1))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// Before 2023.
    Latency,
    Wakeup,
    Request,
    Rps,
}

pub struct Row {
    pub permille: u16,
    value: f64,
}

/// One table of percentiles.
pub struct Block {
    label: Label,
    runtime: Option<u64>,
    pub samples: Option<u64>,
    /// p99 first, then in the order printed.
    pub rows: Vec<Row>,
    /// Whether the closing `min=, max=` line was seen.
    whole: bool,
}

impl Block {
    fn open(line: &str) -> Option<Self> {
        let (label, _) = line.split_once("percentiles (")?;
        let label = match label.split_whitespace().collect::<Vec<_>>()[..] {
            [.., "Latency"] => Label::Latency,
            [.., "Wakeup", "Latencies"] => Label::Wakeup,
            [.., "Request", "Latencies"] => Label::Request,
            [.., "RPS"] => Label::Rps,
            _ => return None,
        };
        Some(Self {
            label,
            runtime: count_before(line, "(s)"),
            samples: count_before(line, "total samples"),
            rows: Vec::new(),
            whole: false,
        })
    }

    fn add(&mut self, line: &str) -> Result<(), ReadError> {
        if line.contains("min=") && line.contains("max=") {
            self.whole = true;
        } else if let Some((rank, rest)) = line.split_once("th:") {
            let percent = number(rank.trim_start_matches('*').trim(), line)?;
            let permille = (percent * 10.0).round() as u16;
            if permille >= 1000 || self.rows.iter().any(|row| row.permille == permille) {
                return Err(ReadError::BadNumber(quote(line)));
            }
            let value = number(rest.split_whitespace().next().unwrap_or_default(), line)?;
            let place = if permille == P99 { 0 } else { self.rows.len() };
            self.rows.insert(place, Row { permille, value });
        }
        Ok(())
    }

    pub fn metric(&self, row: &Row) -> Metric {
        let (prefix, unit, better) = match self.label {
            Label::Latency => ("", "us", Better::Lower),
            Label::Wakeup => ("wakeup_", "us", Better::Lower),
            Label::Request => ("request_", "us", Better::Lower),
            Label::Rps => ("rps_", "requests/s", Better::Higher),
        };
        let percent = f64::from(row.permille) / 10.0;
        Metric::new(format!("{prefix}p{percent}"), row.value, unit, better)
    }

    /// Zero latencies are never recorded, so a zero means an empty histogram.
    fn is_empty(&self) -> bool {
        self.rows.iter().all(|row| row.value == 0.0)
    }
}

#[derive(Default)]
pub struct Run {
    /// The last block of each label.
    pub blocks: Vec<Block>,
    /// Pipe mode's mean rate for one worker.
    pub transfer: Option<f64>,
    pub average_rps: Option<f64>,
    /// Whether a line that only the final report has was seen.
    ended: bool,
}

impl Run {
    pub fn parse(text: &str) -> Result<Self, ReadError> {
        let mut run = Self::default();
        let mut samples = None;
        for line in lines(text) {
            let figure = |label| {
                let rest = line.strip_prefix(label)?;
                Some(number(
                    rest.split_whitespace().next().unwrap_or_default(),
                    line,
                ))
            };
            if let Some(block) = Block::open(line) {
                run.replace(block)?;
            } else if let Some(rate) = figure("avg worker transfer:") {
                if !line.contains("ops/sec") {
                    return Err(cut_short());
                }
                set_once(&mut run.transfer, rate?)?;
                run.ended = true;
            } else if let Some(rate) = figure("average rps:").or_else(|| figure("rps:")) {
                // schbench prints two decimals.
                if !line.split_whitespace().any(|word| {
                    word.split_once('.')
                        .is_some_and(|(_, rest)| rest.len() == 2)
                }) {
                    return Err(rate.err().unwrap_or_else(cut_short));
                }
                set_once(&mut run.average_rps, rate?)?;
                run.ended = true;
            } else if line.starts_with("final rps goal") {
                run.ended = true;
            } else if line.starts_with(crate::builtin::SCHBENCH_LABEL) {
                set_once(&mut samples, count_before(line, "samples"))?;
            } else if let Some(block) = run.blocks.last_mut().filter(|block| !block.whole) {
                block.add(line)?;
            }
        }
        for block in &mut run.blocks {
            block.samples = block.samples.or(samples.flatten());
        }
        run.check()?;
        Ok(run)
    }

    fn replace(&mut self, block: Block) -> Result<(), ReadError> {
        if let Some(place) = self.blocks.iter().position(|old| old.label == block.label) {
            let old = self.blocks.remove(place);
            // Only reports that state a runtime repeat, and within one run it never falls.
            let ended = self.ended && block.label != Label::Latency;
            if ended || old.runtime.is_none() || block.runtime < old.runtime {
                return Err(ReadError::SeveralRuns);
            }
        }
        self.blocks.push(block);
        Ok(())
    }

    fn check(&self) -> Result<(), ReadError> {
        let has_rate = self.transfer.is_some() || self.average_rps.is_some();
        if self.blocks.is_empty() && !has_rate {
            return Err(ReadError::Missing(
                "percentiles; schbench writes them to stderr, so save both streams".to_owned(),
            ));
        }
        if self
            .blocks
            .iter()
            .any(|block| !block.whole || (block.label != Label::Latency && !self.ended))
        {
            return Err(cut_short());
        }
        let rate = self.transfer.or(self.average_rps);
        if rate == Some(0.0) || (rate.is_none() && self.blocks.iter().all(Block::is_empty)) {
            return Err(ReadError::NotDone(
                "schbench's workers did nothing".to_owned(),
            ));
        }
        Ok(())
    }
}

fn cut_short() -> ReadError {
    ReadError::Missing(
        "end to schbench's final report; the run was interrupted or its output cut short"
            .to_owned(),
    )
}

pub fn parse(text: &str) -> Result<Parsed, ReadError> {
    // With `-j -` both forms may be there. The text has more: the samples and the mean rate.
    let (reports, text) = super::json::take_out(text)?;
    if !text.contains("percentiles (") {
        match reports[..] {
            [] => {}
            [report] => return super::json::parse(report),
            _ => return Err(ReadError::SeveralRuns),
        }
    }
    let run = Run::parse(&text)?;
    let mut parsed = Parsed::default();
    parsed.metrics.extend(
        run.transfer
            .map(|rate| Metric::new("worker_transfer", rate, "ops/s", Better::Higher)),
    );
    for block in run.blocks.iter().filter(|block| !block.is_empty()) {
        for row in &block.rows {
            let metric = block.metric(row);
            let needed = samples_needed(row.permille);
            // The RPS block has one sample a second by design.
            if let Some(samples) = block
                .samples
                .filter(|&n| n < needed && block.label != Label::Rps)
            {
                let name = &metric.name;
                parsed.warnings.push(format!(
                    "{name} rests on {samples} samples; it needs {needed}"
                ));
            }
            parsed.metrics.push(metric);
        }
    }
    parsed.metrics.extend(
        run.average_rps
            .map(|rate| Metric::new("average_rps", rate, "requests/s", Better::Higher)),
    );
    Ok(parsed)
}
