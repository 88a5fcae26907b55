//! Where a run's instructions went, on the lab's instruction clock.
//!
//! The lab's QEMU plugin leaves a [`Recording`] of each run: how often each address was executed
//! in the run's measured window. That is the window that xentrace's records are cut to, and the one in which
//! a workload counts its operations. It holds all that the machine did then, dom0's few
//! instructions included, and no idle time. A boot's [`Symbols`] turn a recording into a [`Profile`].
//!
//! An address gives the [`Layer`], and a function's name its [`Activity`]. vCPUs that share a
//! pCPU spin for one another in a way that they would not on hardware, and for a time that is a
//! matter of luck. So spinning is set apart, and a variant is judged on the rest.

mod event;
pub mod kallsyms;
mod layer;
pub mod lines;
mod symbols;

use std::collections::BTreeMap;
use std::sync::Arc;

use xptibench_lab_plugin::Operation;
pub use xptibench_lab_plugin::{Damage, Recording};

pub use event::Event;
pub use layer::{Activity, Layer};
pub use symbols::{Line, Lines, Map, MapError, Symbols};

/// The counts of one run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// In order of address. Static functions may share a name.
    pub functions: Vec<Function>,
    /// Has every [`Event`].
    pub events: BTreeMap<Event, u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// Code with no symbol is named in brackets: `[user]`, `[modules]`, `[stubs]` or `[unknown]`.
    pub name: Arc<str>,
    pub layer: Layer,
    pub activity: Activity,
    pub start: u64,
    pub instructions: u64,
    /// Those of `instructions` that were steps of a string instruction.
    pub string_steps: u64,
    /// Those that were executed, in order. All of `[user]` is at 0.
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub address: u64,
    pub instructions: u64,
    /// The source file and line, where the build has debug information.
    pub line: Option<Line>,
}

impl Function {
    /// Its name without the `.cold`, `.part.0` or `.isra.0` that GCC adds, which differ between builds.
    pub fn source_name(&self) -> &str {
        let stem = self.name.split('.').next().filter(|stem| !stem.is_empty());
        stem.unwrap_or(&self.name)
    }
}

impl Profile {
    pub fn new(recording: &Recording, symbols: &Symbols) -> Self {
        let mut events: BTreeMap<Event, u64> = Event::ALL.map(|event| (event, 0)).into();
        let mut functions = BTreeMap::new();
        for (site, &count) in &recording.counts {
            let layer = Layer::of(site.address);
            if let Some(event) = Event::of(site.operation, layer) {
                *events.entry(event).or_default() += count;
            }
            let (start, name) = symbols.function_at(site.address);
            let function = functions.entry(start).or_insert_with(|| Function {
                activity: Activity::of(layer, &name),
                name,
                layer,
                start,
                instructions: 0,
                string_steps: 0,
                addresses: Vec::new(),
            });
            function.instructions += count;
            if site.operation == Operation::StringStep {
                function.string_steps += count;
            }
            match function.addresses.last_mut() {
                Some(last) if last.address == site.address => last.instructions += count,
                _ => function.addresses.push(Address {
                    address: site.address,
                    instructions: count,
                    line: symbols.lines.0.get(&site.address).cloned(),
                }),
            }
        }
        Self {
            functions: functions.into_values().collect(),
            events,
        }
    }

    pub fn instructions(&self, activity: Activity) -> u64 {
        let functions = self.functions.iter();
        let chosen = functions.filter(|function| function.activity == activity);
        chosen.map(|function| function.instructions).sum()
    }
}

#[cfg(test)]
mod tests {
    use xptibench_lab_plugin::Site;

    use super::*;

    #[test]
    fn counts_fall_to_their_function_layer_and_event() {
        let xen = "ffff82d040201000 t x86_64/entry.S#restore_all_guest\nffff82d040201100 T next\n";
        let linux = "ffffffff81000000 T xen_hypercall_pv\n\
                     ffffffff81000100 T __pv_queued_spin_lock_slowpath\n";
        let symbols = Symbols {
            xen: xen.parse().unwrap(),
            linux: linux.parse().unwrap(),
            lines: "ffff82d040201010 170 entry.S\n".parse().unwrap(),
        };
        let counts = [
            (0, Operation::Ordinary, 50),
            (0, Operation::Syscall, 1),
            (0xffff_82d0_4020_1010, Operation::StringStep, 512),
            (0xffff_82d0_4020_10ff, Operation::Cr3Write, 2),
            (0xffff_82d0_7fff_f000, Operation::Ordinary, 7),
            (0xffff_ffff_8100_0005, Operation::Syscall, 3),
            (0xffff_ffff_8100_0100, Operation::Ordinary, 900),
            (0xffff_ffff_c000_1000, Operation::Ordinary, 4),
        ];
        let recording = Recording {
            boot: String::new(),
            run: 0,
            counts: (counts.map(|(address, operation, n)| (Site { address, operation }, n))).into(),
        };
        let profile = Profile::new(&recording, &symbols);
        let found: Vec<_> = (profile.functions.iter())
            .map(|it| (&*it.name, it.layer, it.instructions, it.string_steps))
            .collect();
        let expected = [
            ("[user]", Layer::User, 51, 0),
            ("restore_all_guest", Layer::Xen, 514, 512),
            ("[stubs]", Layer::Xen, 7, 0),
            ("xen_hypercall_pv", Layer::Linux, 3, 0),
            ("__pv_queued_spin_lock_slowpath", Layer::Linux, 900, 0),
            ("[modules]", Layer::Linux, 4, 0),
        ];
        assert_eq!(found, expected);
        assert_eq!(profile.instructions(Activity::Spinning), 900);
        let line = &profile.functions[1].addresses[0].line;
        assert_eq!(*line, Some(("entry.S".into(), 170)));
        let events = [
            Event::SystemCalls,
            Event::Hypercalls,
            Event::Cr3Writes,
            Event::Verw,
        ];
        assert_eq!(events.map(|event| profile.events[&event]), [1, 3, 2, 0]);
    }
}
