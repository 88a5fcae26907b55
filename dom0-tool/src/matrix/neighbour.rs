//! The `[neighbour]` table.

use std::path::Path;

use xptibench_workloads::Pinning;

use super::document::{Node, Result};
use super::workloads::{Definitions, WorkloadKeys};
use super::{GuestKeys, Platform};

const KEYS: &[&str] = &["workload", "count", "type", "vcpus", "memory", "cpus"];

#[derive(Clone, Debug)]
pub struct NeighbourKeys {
    pub workload: WorkloadKeys,
    /// They boot the image, and have the matrix's `[guest]` keys unless they are given their own.
    pub guest: GuestKeys,
}

impl NeighbourKeys {
    pub(super) fn read(
        node: Node<'_>,
        usual: &GuestKeys,
        definitions: &mut Definitions<'_>,
    ) -> Result<Self> {
        let table = node.table(KEYS)?;
        let like_usual = GuestKeys {
            kind: usual.kind,
            vcpus: usual.vcpus,
            memory: usual.memory,
            cpus: usual.cpus.clone(),
            ..GuestKeys::default()
        };
        let guest = like_usual.with_table(&table, Path::new(""))?;
        let named = table.require("workload", "\"stress-ng-cpu\"")?;
        let Ok([mut workload]) = <[_; 1]>::try_from(definitions.points(named)?) else {
            return Err(named.error("a neighbour runs one workload, and this one is swept; give each of its parameters one value"));
        };
        workload.job = workload.job.sustained();
        let job = &workload.job;
        let fault = match guest.platform {
            Platform::PlainLinux => "a neighbour is a guest, so its type cannot be \"none\"",
            _ if job.is_in_dom0() => "a neighbour is a guest, and this workload runs in dom0",
            _ if job.peer().is_some() => "a neighbour has no second guest; set client = \"local\"",
            _ if job.pinning() != Pinning::AsGuest => {
                "a neighbour's vCPUs are not pinned for it; choose another workload"
            }
            _ => return Ok(Self { workload, guest }),
        };
        Err(named.error(fault))
    }
}
