//! Puts the pCPUs' steps in order of time, holding back only as many as it must.
//!
//! xentrace empties the buffers in rounds, each in rising order of pCPU, so a window whose pCPU is
//! no higher than the last one's opens a new round. Whatever happened before a round began has
//! been written when it ends. So at the end of a round, all steps are in that are no later than
//! the latest of the round before, even those of pCPUs that have been silent.

use std::io;
use std::ops::Range;

use super::lanes::Lanes;
use super::machine::Machine;
use super::step::{Step, Steps, Stretch};
use super::tournament::Tournament;
use super::{Export, Lives};
use crate::trace::{Cycles, Pcpu, Source, TraceError};

/// The first merge waits for this many steps, so in a short trace the windows' order is free.
const FIRST_STEPS: usize = 1 << 18;
/// A merge visits every lane, so later ones wait for this many.
const FEW_STEPS: usize = 1 << 13;
/// Up to this many, wait also for the pCPU that is furthest behind: it may have a gap to report.
const MANY_STEPS: usize = 1 << 19;

pub(in crate::trace) struct Merger<'a> {
    machine: Machine<'a>,
    lanes: Lanes,
    held: usize,
    /// The latest window's pCPU and offset.
    window: Option<(Pcpu, u64)>,
    latest: Cycles,
    /// `latest` as it stood when this round began.
    before_round: Cycles,
    /// No earlier step is still to come.
    settled: Cycles,
    /// How many steps the next merge waits for.
    wanted: usize,
}

impl<'a> Merger<'a> {
    /// Full and lazy switches are those at the `counted` times.
    pub fn new(export: Option<Export<'a>>, counted: Range<Cycles>) -> Self {
        Self {
            machine: Machine::new(export, counted),
            lanes: Lanes::default(),
            held: 0,
            window: None,
            latest: Cycles(0),
            before_round: Cycles(0),
            settled: Cycles(0),
            wanted: FIRST_STEPS,
        }
    }

    pub fn add(&mut self, steps: &Steps) -> Result<(), TraceError> {
        for stretch in steps.stretches() {
            let window = (stretch.pcpu, stretch.window_offset);
            let last = self.window.replace(window);
            if last.is_some_and(|last| last != window && last.0 >= stretch.pcpu) {
                self.end_round().map_err(TraceError::Spill)?;
            }
            self.take_in(&stretch).map_err(TraceError::Spill)?;
        }
        self.machine.check()
    }

    /// Merges the rest. The vCPUs are taken to stay in their last states until `end`, or in a
    /// trace that was `cut` short, only as long as every pCPU is accounted for.
    pub fn finish(
        mut self,
        end: Cycles,
        cut: bool,
    ) -> Result<(Lives, Option<Export<'a>>), TraceError> {
        let end = if cut {
            self.settled.max(self.furthest_behind())
        } else {
            end
        };
        self.merge_until(end).map_err(TraceError::Spill)?;
        self.machine.finish(end)
    }

    /// Keeps the steps of mask 0x21000 if the trace has any, and those of 0x28000 until then.
    fn take_in(&mut self, stretch: &Stretch<'_>) -> io::Result<()> {
        let mut steps = stretch.steps;
        if self.machine.source() == Source::Switches {
            let Some(first) = steps.iter().position(|step| step.is_change()) else {
                return self.hold(stretch.pcpu, steps);
            };
            // Holding these too keeps the result the same wherever the piece began.
            self.hold(stretch.pcpu, &steps[..first])?;
            self.machine.turn_to_runstates();
            steps = &steps[first..];
        }
        let mut wanted = steps.split(|step| step.is_hint());
        wanted.try_for_each(|steps| self.hold(stretch.pcpu, steps))
    }

    fn hold(&mut self, pcpu: Pcpu, steps: &[Step]) -> io::Result<()> {
        self.held += steps.len();
        self.wanted = self.wanted.saturating_sub(steps.len());
        self.latest = steps
            .iter()
            .map(|step| step.at)
            .fold(self.latest, Cycles::max);
        self.lanes.push(pcpu, steps)
    }

    fn end_round(&mut self) -> io::Result<()> {
        self.settled = std::mem::replace(&mut self.before_round, self.latest);
        if self.wanted > 0 {
            return Ok(());
        }
        self.wanted = FEW_STEPS;
        self.merge_until(self.settled.min(self.furthest_behind()))?;
        if self.held > MANY_STEPS {
            self.merge_until(self.settled)?;
        }
        Ok(())
    }

    fn furthest_behind(&self) -> Cycles {
        let latest = self.lanes.lanes.values().map(|lane| lane.latest);
        latest.min().unwrap_or_default()
    }

    fn merge_until(&mut self, limit: Cycles) -> io::Result<()> {
        let Lanes { lanes, store } = &mut self.lanes;
        let mut lanes: Vec<_> = lanes.iter_mut().collect();
        let mut heads = Tournament::new(lanes.len());
        for (index, (_, lane)) in lanes.iter_mut().enumerate() {
            lane.load(store)?;
            heads.set(index, lane.peek().map(|step| step.at));
        }
        while let Some((pcpu, lane)) = lanes.get_mut(heads.earliest())
            && let Some(&step) = lane.peek().filter(|step| step.at <= limit)
        {
            lane.advance();
            lane.load(store)?;
            heads.set(heads.earliest(), lane.peek().map(|step| step.at));
            self.machine.apply(**pcpu, step);
            self.held -= 1;
        }
        Ok(())
    }
}
