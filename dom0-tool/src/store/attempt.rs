//! One attempt at a slot, and the proof that the journal in its folder is that attempt's.

use xptibench_agent::protocol::GuestFacts;

use super::journal::{JournalError, Reader};
use super::{AttemptId, BootEnding, BootEvent, BootNumber, Folder, HostFacts, MARK, RunResult};
use crate::plan::Site;

/// One physical boot. Its runs' output stays on disk: see [`Folder::runs`].
pub struct Attempt {
    pub boot: BootNumber,
    pub slot: usize,
    /// Linux's id of the boot during which this one was decided on.
    pub from: String,
    /// When the plan's journal recorded it, and its completion.
    pub began: Option<jiff::Timestamp>,
    pub completed: Option<jiff::Timestamp>,
    pub interrupted: bool,
    pub died: Option<String>,
    /// It died before the user asked for a retry, and is no longer held against its variant.
    pub forgiven: bool,
    pub damage: Option<Damage>,
    pub journal: Summary,
}

/// What a boot's journal holds.
#[derive(Default)]
pub struct Summary {
    pub started: bool,
    host: Option<HostFacts>,
    guest: Option<GuestFacts>,
    pub reached_a_workload: bool,
    pub finished_runs: usize,
    pub ending: Option<BootEnding>,
}

/// Why nothing in a boot's journal is used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Damage {
    #[error("its journal is missing or empty")]
    Missing,
    #[error("its journal is cut short")]
    Cut,
    #[error("line {0} of its journal cannot be read")]
    Unreadable(usize),
    #[error("its journal is that of another boot or another plan")]
    Foreign,
    #[error("its journal lacks records, or has them twice")]
    Spliced,
}

impl Attempt {
    /// As the plan's journal first names it.
    pub(super) fn new(AttemptId { boot, slot }: AttemptId, from: String) -> Self {
        Self {
            boot,
            slot,
            from,
            began: None,
            completed: None,
            interrupted: false,
            died: None,
            forgiven: false,
            damage: None,
            journal: Summary::default(),
        }
    }

    pub fn id(&self) -> AttemptId {
        AttemptId {
            boot: self.boot,
            slot: self.slot,
        }
    }

    pub fn host(&self) -> Option<&HostFacts> {
        self.journal.host.as_ref()
    }

    /// The first guest's.
    pub fn guest(&self) -> Option<&GuestFacts> {
        self.journal.guest.as_ref()
    }

    pub fn is_complete(&self) -> bool {
        self.journal.ending == Some(BootEnding::Complete)
    }

    /// Nothing has been concluded about it yet.
    pub fn is_open(&self) -> bool {
        !self.is_complete() && !self.interrupted && self.died.is_none() && self.damage.is_none()
    }

    pub fn counts_as_death(&self) -> bool {
        self.died.is_some() && !self.forgiven
    }

    /// The plan's journal says that this boot was once complete.
    pub(super) fn expect_complete(&mut self) {
        if !self.is_complete() && self.damage.is_none() {
            self.damage = Some(if self.journal.started {
                Damage::Cut
            } else {
                Damage::Missing
            });
        }
    }

    pub(super) fn read(mut self, folder: &Folder) -> std::io::Result<Self> {
        for step in Reader::new(&folder.boot_journal(self.boot)) {
            let taken = match step {
                Ok(step) => self.take(folder, step),
                Err(JournalError::Damaged { line, .. }) => Err(Damage::Unreadable(line)),
                Err(JournalError::Io(error)) => return Err(error),
            };
            if let Err(damage) = taken {
                (self.damage, self.journal) = (Some(damage), Summary::default());
                break;
            }
        }
        Ok(self)
    }

    fn take(&mut self, folder: &Folder, step: BootEvent) -> Result<(), Damage> {
        let require = |holds: bool, damage| holds.then_some(()).ok_or(damage);
        let (id, plan, seen) = (self.id(), &folder.plan, &mut self.journal);
        let planned_runs = plan.slots[id.slot].runs.len();
        let is_start = matches!(step, BootEvent::Started { .. });
        require(
            is_start != seen.started && seen.ending.is_none(),
            Damage::Spliced,
        )?;
        match step {
            BootEvent::Started {
                slot,
                plan: named,
                boot,
                ..
            } => {
                let is_ours = match named.zip(boot) {
                    Some((named, boot)) => named == plan.id && boot == id.boot,
                    None => plan.format == 1,
                };
                require(is_ours && slot == id.slot, Damage::Foreign)?;
                seen.started = true;
            }
            BootEvent::Verified { host } => {
                require(was_booted_for(folder, id, &host), Damage::Foreign)?;
                require(seen.host.replace(*host).is_none(), Damage::Spliced)?;
            }
            BootEvent::GuestUp { guest } => drop(seen.guest.get_or_insert(guest)),
            BootEvent::RunStarted { .. } | BootEvent::RunStalled { .. } => {
                seen.reached_a_workload = true
            }
            BootEvent::RunFinished { run, .. } => {
                require(
                    run == seen.finished_runs && run < planned_runs,
                    Damage::Spliced,
                )?;
                seen.finished_runs += 1;
            }
            BootEvent::Ended { ending } => {
                let is_whole = seen.host.is_some() && seen.finished_runs == planned_runs;
                require(is_whole || ending != BootEnding::Complete, Damage::Spliced)?;
                seen.ending = Some(ending);
            }
        }
        Ok(())
    }
}

/// By the command lines that Xen and Linux saw, which in format 1 are the only proof.
fn was_booted_for(folder: &Folder, id: AttemptId, host: &HostFacts) -> bool {
    let (plan, variant) = (&folder.plan, folder.plan.variant_of(id.slot));
    let has = |line: &str, word: &str| line.split_whitespace().any(|given| given == word);
    let linux = &host.kernel_command_line;
    let xen = host.xen.as_ref().map_or("", |xen| &xen.command_line);
    (plan.site == Site::ByHand || has(linux, &format!("{MARK}{}", folder.boot_label(id.boot))))
        && variant.xen.words().all(|word| has(xen, word))
        && plan
            .host_linux_options(variant)
            .words()
            .all(|word| has(linux, word))
}

impl Folder {
    /// What keeps an attempt's journal from proving a complete boot.
    pub fn damage_of(&self, id: AttemptId) -> std::io::Result<Option<Damage>> {
        let mut attempt = Attempt::new(id, String::new()).read(self)?;
        attempt.expect_complete();
        Ok(attempt.damage)
    }

    /// The attempt's finished runs, each with its index in the slot, read one at a time.
    pub fn runs(
        &self,
        attempt: &Attempt,
    ) -> impl Iterator<Item = Result<(usize, RunResult), JournalError>> + use<> {
        let finished =
            Reader::new(&self.boot_journal(attempt.boot)).filter_map(|step| match step {
                Ok(BootEvent::RunFinished { run, result }) => Some(Ok((run, *result))),
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            });
        // A boot that is under way has written more since it was proved.
        finished.take(attempt.journal.finished_runs)
    }
}
