//! The `[lab]` table.

use serde::{Deserialize, Serialize};

use super::document::{Node, Result};
use super::guest;
use crate::dataset::Clock;
use crate::units::Mebibytes;

pub(super) const LAB_KEYS: &[&str] = &["clock", "cpu", "pcpus", "threads", "memory", "xen"];

/// What a guest gets in the lab, unless `[lab] memory` says otherwise.
const MEMORY: Mebibytes = Mebibytes(512);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lab {
    pub clock: Clock,
    #[serde(default)]
    pub cpu: CpuModel,
    pub pcpus: u32,
    /// Of each core. Two make core scheduling and `smt=` possible.
    pub threads: u32,
}

/// The CPU that QEMU emulates, for every variant of a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CpuModel {
    /// It needs XPTI, and has no microcode for speculation controls.
    Haswell,
    /// It also has IBRS, IBPB, STIBP, SSBD and MD_CLEAR.
    Skylake,
    /// An AMD model. QEMU emulates SVM but not VMX, so only this one runs PVH and HVM guests.
    /// Plans of formats 1 and 2 all had it.
    #[default]
    Qemu64,
}

/// What the rest of the matrix asks of the CPU.
pub(super) struct CpuNeeds {
    pub has_pvh_or_hvm_guests: bool,
    pub ranks_mitigations: bool,
}

impl Lab {
    /// Also gives the most memory that a guest gets.
    pub(super) fn read(node: Option<Node<'_>>, needs: &CpuNeeds) -> Result<(Self, Mebibytes)> {
        let mut lab = Self {
            clock: Clock::Instructions,
            cpu: match (needs.has_pvh_or_hvm_guests, needs.ranks_mitigations) {
                (true, _) => CpuModel::Qemu64,
                (false, true) => CpuModel::Skylake,
                (false, false) => CpuModel::Haswell,
            },
            pcpus: 1,
            threads: 1,
        };
        let Some(node) = node else {
            return Ok((lab, MEMORY));
        };
        let table = node.table(LAB_KEYS)?;
        let clocks = [("instructions", Clock::Instructions), ("wall", Clock::Wall)];
        lab.clock = (table.read("clock", |node| node.choice(&clocks))?).unwrap_or(lab.clock);
        lab.cpu = (table.read("cpu", |node| CpuModel::read(node, needs))?).unwrap_or(lab.cpu);
        lab.threads = (table.read("threads", |node| node.number(1..=2))?).unwrap_or(lab.threads);
        lab.pcpus = (table.read("pcpus", |node| node.number(1..=64))?).unwrap_or(lab.threads);
        if !lab.pcpus.is_multiple_of(lab.threads) {
            return Err(node.error("with threads = 2, `pcpus` must be even"));
        }
        Ok((lab, table.read("memory", guest::memory)?.unwrap_or(MEMORY)))
    }
}

impl CpuModel {
    fn read(node: Node<'_>, needs: &CpuNeeds) -> Result<Self> {
        let names = [
            ("haswell", Self::Haswell),
            ("skylake", Self::Skylake),
            ("qemu64", Self::Qemu64),
        ];
        match node.choice(&names)? {
            Self::Haswell | Self::Skylake if needs.has_pvh_or_hvm_guests => Err(node.error(
                "QEMU cannot run PVH or HVM guests on an Intel model; remove `cpu`, or set it to \"qemu64\"",
            )),
            model => Ok(model),
        }
    }
}
