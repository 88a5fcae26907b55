//! The matrix file as a whole.

use std::path::Path;

use xptibench_workloads::Size;

use super::document::{self, Node, Result, normal, suggest};
use super::{Counters, Guest, GuestType, Lab, Mebibytes, Variant, Workload, variants, workloads};
use crate::dataset::Clock;

const KEYS: &[&str] = &[
    "baseline",
    "boots",
    "repeats",
    "workloads",
    "counters",
    "seed",
    "workload",
    "guest",
    "lab",
    "variant",
    "cross",
];

/// What a guest gets in the lab, unless `[lab] memory` says otherwise.
const LAB_MEMORY: Mebibytes = Mebibytes(512);

#[derive(Clone, Debug)]
pub struct Matrix {
    pub baseline: String,
    pub boots: u32,
    pub repeats: u32,
    pub counters: Counters,
    pub seed: Option<u32>,
    pub lab: Lab,
    pub workloads: Vec<Workload>,
    pub variants: Vec<Variant>,
    /// Sentences to show before the run.
    pub notes: Vec<String>,
}

impl Matrix {
    pub const MOST_BOOTS: u32 = 100;
    /// Over all boots. A year of runs of five minutes.
    const MOST_RUNS: usize = 100_000;

    /// Paths in `text` start at `base`.
    pub fn read(text: &str, base: &Path, size: Size) -> Result<Self> {
        let document = document::parse(text)?;
        let table = Node::root(text, &document).table(KEYS)?;
        let mut notes = Vec::new();
        let workloads = workloads::read(&table, base, size, &mut notes)?;
        let guest = table.read("guest", |node| Guest::default().with(node, base))?;
        let mut variants = variants::read(&table, &guest.unwrap_or_default(), base)?;
        let (lab, lab_memory) = lab(table.get("lab"))?;
        if size == Size::Lab {
            notes.push(shrink(&mut variants, lab_memory));
        }
        let matrix = Self {
            baseline: baseline(table.get("baseline"), &variants)?,
            boots: (table.read("boots", |node| node.number(1..=Self::MOST_BOOTS))?).unwrap_or(5),
            repeats: (table.read("repeats", |node| node.number(1..=100))?).unwrap_or(3),
            counters: (table.read("counters", |node| node.choice(&Counters::NAMES))?)
                .unwrap_or(Counters::Trace),
            seed: table.read("seed", |node| node.number(0..=u32::MAX))?,
            lab,
            workloads,
            variants,
            notes,
        };
        matrix.check_length().map_err(|why| table.node.error(why))?;
        matrix.check_guests().map_err(|why| table.node.error(why))?;
        Ok(matrix)
    }

    pub fn is_plain_linux(&self) -> bool {
        self.variants[0].guest.kind == GuestType::None
    }

    /// Whether every workload can run in every variant's guests.
    fn check_guests(&self) -> std::result::Result<(), String> {
        for Workload { name, job, .. } in &self.workloads {
            for guest in self.variants.iter().map(|variant| &variant.guest) {
                let own = guest.config.is_some();
                if job.peer().is_some() && (own || guest.count > 1 || guest.kind == GuestType::None)
                {
                    return Err(format!(
                        "{name} has its client in a second guest, which needs count = 1, no `config`, and Xen"
                    ));
                }
                if job.workload().starts_with("probe-") && guest.count > 1 {
                    return Err(format!(
                        "{name} times one operation on a quiet pCPU, so it needs count = 1"
                    ));
                }
                if job.scratch_disk().is_some() && own {
                    return Err(format!(
                        "{name} formats a scratch disk, so it does not run in a guest with its own `config`"
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn check_length(&self) -> std::result::Result<(), String> {
        let each = self.workloads.len() * self.repeats as usize;
        match each * self.variants.len() * self.boots as usize {
            runs if runs > Self::MOST_RUNS => Err(format!(
                "the matrix makes {runs} runs, and the limit is {}; lower `boots` or `repeats`",
                Self::MOST_RUNS
            )),
            _ => Ok(()),
        }
    }
}

fn baseline(node: Option<Node<'_>>, variants: &[Variant]) -> Result<String> {
    let names: Vec<&str> = variants.iter().map(|variant| &*variant.name).collect();
    let Some(node) = node else {
        return Ok(names[0].to_owned());
    };
    let wanted = node.string()?;
    let found = names.iter().find(|name| normal(name) == normal(wanted));
    found.map(|&name| name.to_owned()).ok_or_else(|| {
        let hint = suggest(wanted, &names);
        node.error(format!("the baseline `{wanted}` is no variant; {hint}"))
    })
}

fn lab(node: Option<Node<'_>>) -> Result<(Lab, Mebibytes)> {
    let mut lab = Lab {
        clock: Clock::Instructions,
        pcpus: 1,
        threads: 1,
    };
    let Some(node) = node else {
        return Ok((lab, LAB_MEMORY));
    };
    let table = node.table(&["clock", "pcpus", "threads", "memory"])?;
    let clocks = [("instructions", Clock::Instructions), ("wall", Clock::Wall)];
    lab.clock = (table.read("clock", |node| node.choice(&clocks))?).unwrap_or(lab.clock);
    lab.threads = (table.read("threads", |node| node.number(1..=2))?).unwrap_or(lab.threads);
    lab.pcpus = (table.read("pcpus", |node| node.number(1..=64))?).unwrap_or(lab.threads);
    if !lab.pcpus.is_multiple_of(lab.threads) {
        return Err(node.error("with threads = 2, `pcpus` must be even"));
    }
    let memory = table.read("memory", Mebibytes::read)?;
    Ok((lab, memory.unwrap_or(LAB_MEMORY)))
}

/// Scales all guests alike, so that variants which differ in memory still do.
fn shrink(variants: &mut [Variant], most: Mebibytes) -> String {
    let largest = variants.iter().map(|variant| variant.guest.memory).max();
    let Some(largest) = largest.filter(|&largest| largest > most) else {
        return "To fit emulation, workloads run at lab size.".into();
    };
    for variant in variants {
        let memory = &mut variant.guest.memory;
        *memory = Mebibytes((memory.0 * most.0 / largest.0).max(256));
    }
    format!(
        "To fit emulation, workloads run at lab size and guest memory is cut from {largest} to {most}."
    )
}

#[cfg(test)]
mod tests;
