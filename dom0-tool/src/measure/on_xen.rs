//! Runs a boot's workloads in guests. A guest that fails costs one run, and is made again.

use fs_err as fs;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::runtime::Runtime;
use xptibench_agent::protocol::{GuestFacts, Task};
use xptibench_workloads::{DISK_VARIABLE, Job, Pinning, SERVER_VARIABLE};

use super::brisk::briskly;
use super::counting::Recorder;
use super::guests::{Guests, SERVER, is_ours};
use super::{Log, Measurement, Review, Runner, dom0_clock, tuning, verify};
use crate::plan::{Counters, Pass, Plan};
use crate::store::{Ending, HostFacts, RunResult, Step};
use crate::sys::interrupt::Interrupted;
use crate::sys::process::last_lines;
use crate::units::DomId;
use crate::xen::xentrace::Buffer;
use crate::xen::{Affinity, BootLog, Power, Tools};
use itertools::Itertools;

/// Lets a new guest finish what its kernel put off.
const SETTLE: Duration = Duration::from_secs(1);

pub struct OnXen<'a> {
    work: &'a Measurement<'a>,
    // Before the runtime, which its watches need until they are dropped.
    guests: Guests<'a>,
    runtime: Runtime,
    counter: Recorder,
    pcpus: u32,
    numa_nodes: u32,
    boots_briskly: bool,
}

impl<'a> OnXen<'a> {
    pub(super) fn start(work: &'a Measurement<'a>, log: &mut Log<'_>) -> Result<Self> {
        let (plan, variant) = (work.plan(), work.variant());
        let tools = super::tools_of(variant, &work.files);
        let failed = |error: anyhow::Error| Ending::Failed(format!("{error:#}"));
        let info = tools
            .ensure_daemons()
            .and_then(|()| tools.info())
            .map_err(failed)?;
        let text = tools.boot_log()?;
        fs::write(work.boot_folder().join("xen.log"), &text)?;
        let (boot_log, linux) = (BootLog(&text), super::linux_facts());
        verify::xen(variant, &info, &boot_log, &linux.kernel_command_line)
            .map_err(|why| verify::refusal(variant, &why))?;
        let xen = verify::xen_facts(&info, &boot_log);
        let source = plan.counters_of(variant);
        let cpu_mhz = crate::units::Mhz::new(info.cpu_mhz)?;
        let guests = variant.guest.overall_memory(&plan.workloads);
        let mut buffer = Buffer::beside(guests, &info, plan.widest_events());
        let mut dom0_offset = Some(0);
        // Xen makes its trace buffers when they are first asked for, and the guests may leave it nothing.
        if source.needs_xentrace() && linux.dom0_type.as_deref() == Some("PVH") {
            dom0_offset = dom0_clock::measure(&tools, buffer, cpu_mhz)?;
        } else if source.needs_xentrace() && !work.is_disposable() {
            tools.trace_briefly(buffer)?;
        }
        let (power, made) = match work.is_disposable() {
            true => (Power::default(), Buffer::made(&boot_log)),
            false => (tools.power(), Buffer::made(&BootLog(&tools.boot_log()?))),
        };
        buffer = made.unwrap_or(buffer);
        let counter = Recorder {
            source,
            has_perf: source != Counters::None && tools.perf_counters().is_ok(),
            buffer,
            cpu_mhz,
            dom0_offset,
            core_scheduling: xen.granularity.as_ref().is_some_and(|unit| unit != "cpu"),
            trace_file: work.scratch.join("trace"),
            tools: tools.clone(),
        };
        ensure!(
            source != Counters::Perf || counter.has_perf,
            "the Xen of variant {} has no perf counters; build it with CONFIG_PERF_COUNTERS, or set counters = \"trace\"",
            variant.name
        );
        let is_crowded = variant.guest.shape.vcpus > info.pcpus;
        let boots_briskly = plan.profiled && is_crowded && xen.scheduler == "credit2";
        let host = HostFacts {
            pcpus: info.pcpus,
            xen: Some(xen),
            tuning: tuning::of_xen(&info, &boot_log, power),
            ..linux
        };
        log.write(Step::Verified {
            host: Box::new(host),
        })?;

        if plan.profiled {
            (work.folder).save_xen_map(work.attempt.boot, &crate::xen::symbols())?;
        }
        if !work.is_disposable() {
            check_alone(plan, &tools)?;
        }
        let runtime = super::runtime()?;
        let guests = runtime.block_on(Guests::connect(work, tools))?;
        let mut this = Self {
            work,
            guests,
            runtime,
            counter,
            pcpus: info.pcpus,
            numa_nodes: info.numa_nodes,
            boots_briskly,
        };
        for guest in this.start_guests()? {
            log.write(Step::GuestUp { guest })?;
        }
        Ok(this)
    }

    fn start_guests(&mut self) -> Result<Vec<GuestFacts>> {
        let variant = self.work.variant();
        let mut start = || self.runtime.block_on(self.guests.start());
        let started = match self.boots_briskly {
            true => briskly(&self.counter.tools, start),
            false => start(),
        };
        let mut facts = match started {
            Err(error) if !error.is::<Interrupted>() => {
                thread::sleep(SETTLE);
                let console = last_lines(&self.guests.consoles(), 12);
                let why = format!("the guest did not start: {error:#}\n{console}");
                return Err(Ending::Failed(why.trim().to_owned()).into());
            }
            started => started?,
        };
        for facts in &facts {
            verify::guest(&variant.guest, facts).map_err(|why| verify::refusal(variant, &why))?;
        }
        for (facts, id) in facts
            .iter_mut()
            .zip(self.guests.ids())
            .filter(|_| self.numa_nodes > 1)
        {
            let affinities = self.counter.tools.affinities(id)?;
            let mut each = affinities
                .iter()
                .unique()
                .map(|Affinity { hard, soft }| format!("hard {hard}, soft {soft}"));
            facts.placement = Some(each.join("; "));
        }
        thread::sleep(SETTLE);
        Ok(facts)
    }

    fn tasks(&self, job: &Job) -> Vec<Task> {
        let guest = &self.work.variant().guest;
        // Pinned guests may all be on one pCPU.
        let pcpus = if guest.cpus.is_some() { 1 } else { self.pcpus };
        let share = (pcpus / guest.count).clamp(1, guest.shape.vcpus);
        // More guests than pCPUs take turns.
        let deadline = job.deadline(share) * guest.count.div_ceil(pcpus);
        let mut environment = Vec::new();
        environment.extend(
            job.scratch_disk()
                .map(|_| (DISK_VARIABLE.to_owned(), "/dev/xvda".to_owned())),
        );
        environment.extend(
            job.peer()
                .map(|_| (SERVER_VARIABLE.to_owned(), SERVER.to_owned())),
        );
        let program = match guest.config {
            Some(_) => job.program(),
            None => job.program_in_image(),
        };
        let programs = (0..guest.count).map(|_| program.clone()).chain(job.peer());
        programs
            .map(|program| Task {
                program,
                deadline,
                environment: environment.iter().cloned().collect(),
            })
            .collect()
    }

    /// Puts each guest's first two vCPUs on one pCPU, and returns how to put them back.
    fn pin_together(&self) -> Result<Vec<(DomId, u32, String)>> {
        let (tools, mut undo) = (&self.counter.tools, Vec::new());
        for id in self.guests.ids() {
            let affinities = tools.affinities(id)?;
            let first = affinities
                .first()
                .ok_or_else(|| anyhow!("xl lists no vCPU of domain {id}"))?;
            // pCPU 0 takes more interrupts, and pCPU 1 is parked without SMT.
            let beside_its_memory = if first.hard == "all" {
                &first.soft
            } else {
                &first.hard
            };
            let pcpu = match beside_its_memory.split([',', '-']).next() {
                Some("all") | None => {
                    if self.pcpus > 2 {
                        "2"
                    } else {
                        "0"
                    }
                }
                Some(pcpu) => pcpu,
            };
            for (vcpu, affinity) in (0..2).zip(&affinities) {
                tools.pin(id, vcpu, pcpu)?;
                undo.push((id, vcpu, affinity.hard.clone()));
            }
        }
        Ok(undo)
    }

    fn measure(&mut self, job: &Job, pass: Pass, index: usize) -> Result<RunResult> {
        let (tasks, ids) = (self.tasks(job), self.guests.ids());
        let (count, deadline) = (tasks.len(), tasks[0].deadline);
        let (plan, slot) = (self.work.plan(), self.work.attempt.slot);
        let is_watched = plan.watches(slot, plan.slots[slot].runs[index]);
        let counting = self.counter.begin(pass, is_watched)?;
        let talk = self.runtime.block_on(async {
            let pings = self.guests.prepare(tasks).await?;
            anyhow::Ok((pings, self.guests.go(count, deadline).await?))
        });
        let (pings, mut outcomes) = match talk {
            Ok(answers) => answers,
            Err(error) => {
                return Ok(RunResult {
                    lost: Some(format!("{error:#}")),
                    ..RunResult::default()
                });
            }
        };
        let peer = job.peer().and_then(|_| outcomes.pop());
        let runs: Vec<_> = pings.into_iter().zip(&outcomes).collect();
        let keep = self
            .work
            .plan()
            .keep_traces
            .then(|| self.work.boot_folder().join(format!("run-{index}.trace")));
        let counted = counting.end(&runs, &ids, keep)?;
        Ok(RunResult {
            outcomes,
            peer,
            counted,
            ..RunResult::default()
        })
    }
}

impl Runner for OnXen<'_> {
    fn run(&mut self, job: &Job, pass: Pass, index: usize) -> Result<RunResult> {
        if !self.work.is_disposable() {
            check_alone(self.work.plan(), &self.counter.tools)?;
        }
        if self.guests.ids().is_empty() {
            self.start_guests()?;
        }
        let pinned = job.pinning() == Pinning::FirstTwoTogether;
        let undo = if pinned {
            self.pin_together()?
        } else {
            Vec::new()
        };
        let mut result = self.measure(job, pass, index)?;
        if (self.work.review)(job, &result) != Review::Valid {
            // The last words may still be on their way.
            thread::sleep(SETTLE);
            result.console = Some(self.guests.consoles());
        }
        if result.lost.is_some() || result.timed_out() {
            self.guests.destroy()?;
            return Ok(result);
        }
        for (id, vcpu, affinity) in undo {
            self.counter.tools.pin(id, vcpu, &affinity)?;
        }
        Ok(result)
    }
}

/// Other domains spoil the measurement, and would run with a mitigation off.
pub fn check_alone(plan: &Plan, tools: &Tools) -> Result<()> {
    if plan.allow_domains {
        return Ok(());
    }
    let domains = tools.domains()?;
    let others = domains
        .iter()
        .filter(|domain| domain.is_a_guest() && !is_ours(plan, domain));
    let names: Vec<&str> = others.map(|domain| &*domain.name).collect();
    ensure!(
        names.is_empty(),
        "other domains are running ({}); shut them down",
        names.join(", ")
    );
    Ok(())
}
