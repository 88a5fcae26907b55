//! Turns the raw counts into a `Summary`, leaving out every figure that the trace cannot vouch for.

use std::collections::BTreeMap;
use std::ops::Range;

use super::detail::{Life, Lives};
use super::stitch::{Stitcher, hull};
use super::tally::{Kind, Sums, Tally};
use super::timeline::Timeline;
use super::{
    Activity, Bin, Cycles, DomId, DomainSummary, Mhz, Pcpu, PcpuSummary, Source, Summary,
    SwitchKinds, Vcpu, VcpuSummary, Warning,
};

pub(super) struct Scanned {
    pub tally: Tally,
    pub stitcher: Stitcher,
    pub lives: Option<Lives>,
    pub cut_at: Option<u64>,
    pub cpu_mhz: Option<Mhz>,
}

/// What the trace's mask and the host's scheduling let us say.
#[derive(Clone, Copy)]
struct Evidence {
    source: Option<Source>,
    core_scheduling: bool,
    runstates: bool,
    switch_records: bool,
    entries: bool,
}

pub(super) fn assemble(scanned: Scanned) -> Summary {
    let Scanned {
        tally,
        mut stitcher,
        lives,
        cut_at,
        cpu_mhz,
    } = scanned;
    let (mut host, mut lost_records) = (Sums::default(), 0_u64);
    for pcpu in stitcher.pcpus.values() {
        host += &pcpu.sums;
        lost_records = lost_records.saturating_add(pcpu.lost_records);
    }
    let mut warnings = Vec::from_iter(cut_at.map(|offset| Warning::CutShort { offset }));
    if lost_records > 0 {
        warnings.push(Warning::LostRecords(lost_records));
    }
    let evidence = Evidence::weigh(
        &host,
        tally.seen_runstates,
        &stitcher,
        cut_at.is_some(),
        &mut warnings,
    );
    let complete = warnings.is_empty();
    let usable = evidence.source.is_some() && !warnings.contains(&Warning::MaskChanged);
    let lives = lives.filter(|_| usable).and_then(|lives| {
        warnings.extend(lives.warning());
        (!lives.out_of_order).then_some(lives)
    });

    let extent = stitcher.extents().reduce(|one, other| hull(&one, &other));
    let extent = extent.unwrap_or_default();
    let mut gaps = std::mem::take(&mut stitcher.gaps);
    if cut_at.is_some() {
        let silent = stitcher.extents().map(|extent| extent.end).min();
        gaps.extend(silent.map(|since| since..Cycles(u64::MAX)));
    }
    let cycles = Cycles(extent.end.0 - extent.start.0);
    let switches = evidence.switches(&host);
    let units = host.decisions[Source::Switches as usize].switches();
    let domains = Domains {
        evidence,
        lives: lives.as_ref(),
        is_whole: lost_records == 0 && cut_at.is_none(),
        cpu_mhz,
    };
    Summary {
        format: 1,
        switches,
        kinds: domains.kinds(&lives.as_ref().map(Lives::all).unwrap_or_default()),
        counts: evidence.counts(&host),
        unit_switches: (evidence.core_scheduling && evidence.switch_records).then_some(units),
        lost_records,
        truncated: cut_at.is_some(),
        source: evidence.source,
        core_scheduling: evidence.core_scheduling,
        cpu_mhz,
        cycles,
        seconds: cpu_mhz.map(|mhz| mhz.seconds(cycles.0 as f64)),
        switch_rate: switches
            .filter(|_| complete)
            .and_then(|n| rate(n, cycles, cpu_mhz)),
        detail: lives
            .as_ref()
            .map(|lives| lives.guests().detail(lives.source, cpu_mhz)),
        warnings,
        pcpus: pcpus(&mut stitcher, evidence),
        domains: domains.list(&tally),
        timeline: evidence.source.map_or(Vec::new(), |source| {
            bins(&tally.timelines[source as usize], &extent, &gaps, cpu_mhz)
        }),
    }
}

impl Evidence {
    fn weigh(
        host: &Sums,
        runstates: bool,
        stitcher: &Stitcher,
        cut: bool,
        warnings: &mut Vec<Warning>,
    ) -> Self {
        let [by_runstates, by_switches] = host.decisions;
        let switch_records = by_switches.switches() + by_switches.stays + host.wake_calls > 0;
        let core_scheduling = stitcher.cores.seen();
        // A pCPU's records can stop between the two accounts of a switch: at the end, or at a gap.
        let lost = stitcher.pcpus.values().map(|pcpu| pcpu.lost_records);
        let slack = lost.fold(stitcher.pcpus.len() as u64, u64::saturating_add);
        let outnumbered = by_switches.switches() > by_runstates.switches().saturating_add(slack);
        if runstates && outnumbered {
            warnings.push(Warning::MaskChanged);
        }
        let source = if runstates && !outnumbered {
            Some(Source::Runstates)
        } else if core_scheduling {
            warnings.push(Warning::OnlyUnits);
            None
        } else if switch_records {
            Some(Source::Switches)
        } else if cut {
            Some(Source::Runstates)
        } else {
            warnings.push(Warning::NoSchedulerRecords);
            None
        };
        Self {
            source,
            core_scheduling,
            runstates: source == Some(Source::Runstates),
            switch_records,
            entries: host.entries.total() > 0,
        }
    }

    fn switches(self, sums: &Sums) -> Option<u64> {
        Some(sums.decisions[self.source? as usize].switches())
    }

    fn counts(self, sums: &Sums) -> Activity {
        let decisions = self.source.map(|source| sums.decisions[source as usize]);
        let kind = |kind: Kind| decisions.map(|decisions| decisions.switches[kind as usize]);
        Activity {
            guest_to_guest: kind(Kind::GuestToGuest),
            guest_to_idle: kind(Kind::GuestToIdle),
            idle_to_guest: kind(Kind::IdleToGuest),
            unknown_to_guest: kind(Kind::UnknownToGuest),
            // Under core scheduling a sibling that only follows writes the same records.
            scheduler_runs: decisions
                .filter(|_| !self.core_scheduling)
                .map(|decisions| decisions.switches() + decisions.stays),
            wakeups: self.runstates.then_some(sums.wakeups),
            wake_calls: self.switch_records.then_some(sums.wake_calls),
            entries: self.entries.then_some(sums.entries),
        }
    }
}

fn pcpus(stitcher: &mut Stitcher, evidence: Evidence) -> Vec<PcpuSummary> {
    let mut cores = BTreeMap::<Pcpu, (Sums, u64, Vec<Pcpu>)>::new();
    for (&pcpu, tally) in &stitcher.pcpus {
        let (sums, lost, _) = cores.entry(stitcher.cores.leader(pcpu)).or_default();
        *sums += &tally.sums;
        *lost = lost.saturating_add(tally.lost_records);
    }
    for pcpu in stitcher.cores.followers() {
        let (_, _, siblings) = cores.entry(stitcher.cores.leader(pcpu)).or_default();
        siblings.push(pcpu);
    }
    let row = |(pcpu, (sums, lost_records, siblings))| PcpuSummary {
        pcpu,
        siblings,
        switches: evidence.switches(&sums),
        counts: evidence.counts(&sums),
        lost_records,
    };
    cores.into_iter().map(row).collect()
}

struct Domains<'a> {
    evidence: Evidence,
    lives: Option<&'a Lives>,
    /// No record is known to be missing.
    is_whole: bool,
    cpu_mhz: Option<Mhz>,
}

impl Domains<'_> {
    fn kinds(&self, life: &Life) -> SwitchKinds {
        (self.lives.filter(|_| self.is_whole))
            .and_then(|lives| lives.loads(life))
            .into()
    }

    fn list(mut self, tally: &Tally) -> Vec<DomainSummary> {
        // An entry is known by the vCPU last switched in on its pCPU, which takes records that are
        // the pCPU's own.
        self.evidence.entries &= self.evidence.source.is_some() && !self.evidence.core_scheduling;
        let mut domains = BTreeMap::<DomId, BTreeMap<Vcpu, Sums>>::new();
        let lived = self.lives.into_iter().flat_map(|lives| lives.vcpus.keys());
        let lived = lived.map(|vcpu| (*vcpu, Sums::default()));
        for (vcpu, sums) in lived.chain(tally.vcpus.iter().copied()) {
            domains.entry(vcpu.domain()).or_default().insert(vcpu, sums);
        }
        domains
            .iter()
            .map(|(domid, vcpus)| self.domain(*domid, vcpus))
            .collect()
    }

    fn domain(&self, domid: DomId, vcpus: &BTreeMap<Vcpu, Sums>) -> DomainSummary {
        let detail = |life: &Life| {
            let detail = life.detail(self.lives?.source, self.cpu_mhz);
            Some(if domid == DomId::IDLE {
                detail.of_idle()
            } else {
                detail
            })
        };
        let (mut all_sums, mut all_lives) = (Sums::default(), Life::default());
        let unseen = Life::default();
        let mut rows = Vec::new();
        for (vcpu, sums) in vcpus {
            let life = self
                .lives
                .and_then(|lives| lives.vcpus.get(vcpu))
                .unwrap_or(&unseen);
            all_sums += sums;
            all_lives += life;
            rows.push(VcpuSummary {
                vcpu: vcpu.number(),
                switches_in: self.evidence.switches(sums),
                kinds: self.kinds(life),
                counts: self.evidence.counts(sums),
                detail: detail(life),
            });
        }
        DomainSummary {
            domid,
            switches_in: self.evidence.switches(&all_sums),
            kinds: self.kinds(&all_lives),
            counts: self.evidence.counts(&all_sums),
            detail: detail(&all_lives),
            vcpus: rows,
        }
    }
}

fn bins(
    switches: &Timeline,
    extent: &Range<Cycles>,
    gaps: &[Range<Cycles>],
    cpu_mhz: Option<Mhz>,
) -> Vec<Bin> {
    if extent.is_empty() {
        return Vec::new();
    }
    let mut switches = switches.clone();
    switches.add(extent.start, 0);
    switches.add(extent.end, 0);
    let bin = |(time, switches): (Range<Cycles>, u64)| {
        let (start, end) = (time.start.max(extent.start), time.end.min(extent.end));
        let (start_cycles, cycles) = (Cycles(start.0 - extent.start.0), Cycles(end.0 - start.0));
        let complete = !gaps
            .iter()
            .any(|gap| gap.start < time.end && gap.end >= start);
        Bin {
            start_cycles,
            cycles,
            start_seconds: cpu_mhz.map(|mhz| mhz.seconds(start_cycles.0 as f64)),
            switches,
            complete,
            switch_rate: rate(switches, cycles, cpu_mhz).filter(|_| complete),
        }
    };
    switches.bins().map(bin).collect()
}

fn rate(count: u64, cycles: Cycles, cpu_mhz: Option<Mhz>) -> Option<f64> {
    let seconds = cpu_mhz?.seconds(cycles.0 as f64);
    (seconds > 0.0).then(|| count as f64 / seconds)
}
