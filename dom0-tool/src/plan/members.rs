//! The guests that a boot makes, and the memory and disks that they take.

use serde::{Deserialize, Serialize};

use super::{Guest, Plan, PlannedWorkload, Variant};
use crate::units::Mebibytes;

/// Guests that run one workload throughout every run. They are the same in every variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Neighbour {
    pub workload: PlannedWorkload,
    pub guest: Guest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestRole {
    Measured,
    /// Sends load to the measured guest, over the bridge.
    Client,
    Neighbour,
}

/// One guest of a boot.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub part: GuestRole,
    pub guest: &'a Guest,
    pub disk: Option<Mebibytes>,
}

impl Plan {
    /// In the order of their parts. Plain Linux counts as a measured guest.
    pub fn members<'a>(&'a self, variant: &'a Variant) -> Vec<Member<'a>> {
        let (guest, mut all) = (&variant.guest, Vec::new());
        let mut add = |count: u32, part, guest, disk| {
            all.extend((0..count).map(|_| Member { part, guest, disk }));
        };
        if self.runs_in_guests() {
            add(guest.count, GuestRole::Measured, guest, self.scratch_disk());
        }
        add(
            self.has_client_guest().into(),
            GuestRole::Client,
            guest,
            None,
        );
        if let Some(Neighbour { workload, guest }) = &self.neighbour {
            let disk = workload.job.scratch_disk().map(Mebibytes);
            add(guest.count, GuestRole::Neighbour, guest, disk);
        }
        all
    }

    pub fn runs_in_guests(&self) -> bool {
        !self.workloads.iter().all(|it| it.job.is_in_dom0())
    }

    pub fn runs_in_dom0(&self) -> bool {
        self.workloads.iter().any(|it| it.job.is_in_dom0())
    }

    /// The size of disk that serves every measured workload that needs one.
    pub fn scratch_disk(&self) -> Option<Mebibytes> {
        let sizes = self.workloads.iter().filter_map(|it| it.job.scratch_disk());
        sizes.max().map(Mebibytes)
    }

    pub fn has_disks(&self) -> bool {
        self.jobs().any(|job| job.scratch_disk().is_some())
    }

    pub fn has_client_guest(&self) -> bool {
        self.workloads.iter().any(|it| it.job.peer().is_some())
    }

    /// Of all guests of a boot.
    pub fn guest_memory(&self, variant: &Variant) -> Mebibytes {
        let each = self.members(variant).into_iter();
        Mebibytes(each.map(|it| it.guest.shape.memory.0).sum())
    }

    /// [`Self::guest_memory`], and a generous share for Xen's page tables and vCPU state.
    pub fn overall_memory(&self, variant: &Variant) -> Mebibytes {
        let memory = self.guest_memory(variant).0;
        let guests = self.members(variant).into_iter().map(|it| it.guest);
        let state = guests.chain([&variant.guest]).map(|it| 16 + it.shape.vcpus);
        Mebibytes(memory + memory / 64 + u64::from(state.sum::<u32>()))
    }

    /// How many times as long a run may take, for what its neighbours take of the pCPUs.
    pub fn crowding(&self) -> u32 {
        self.neighbour.as_ref().map_or(1, |it| 1 + it.guest.count)
    }
}
