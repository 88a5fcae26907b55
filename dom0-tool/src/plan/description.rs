//! Describes, for people, the domains in which a plan runs its workloads.

use xptibench_workloads::Job;

use super::{Neighbour, Plan, Variant};
use crate::matrix::Platform;
use crate::xen::Shape;

impl Plan {
    /// Describes where a variant's workloads run, such as `1 x pv, 16 vCPUs, 512 MiB`, `dom0` or
    /// `plain Linux`, followed by any neighbours.
    pub fn describe_guests(&self, variant: &Variant) -> String {
        let jobs = || self.workloads.iter().map(|it| &it.job);
        self.describe_domains(
            variant,
            jobs().all(Job::is_in_dom0),
            self.has_client_guest(),
        )
    }

    /// Describes the domains that take part in one job.
    pub fn describe_guests_of(&self, variant: &Variant, job: &Job) -> String {
        self.describe_domains(variant, job.is_in_dom0(), job.peer().is_some())
    }

    fn describe_domains(&self, variant: &Variant, in_dom0: bool, has_client: bool) -> String {
        let Shape { vcpus, memory, .. } = variant.guest.shape;
        let mut measured = match variant.platform {
            Platform::Xen if in_dom0 => "dom0".into(),
            Platform::Xen => variant.guest.to_string(),
            Platform::PlainLinux if self.uses_xen() => {
                format!("bare metal, {vcpus} CPUs, {memory}")
            }
            Platform::PlainLinux => "plain Linux".into(),
        };
        if let Some(client) = self.client.as_ref().filter(|_| has_client) {
            measured += &format!(", with its client in {client}");
            measured.extend(client.release.as_ref().map(|it| format!(", Linux {it}")));
            measured.extend((!client.linux.is_empty()).then(|| format!(", {}", client.linux)));
        }
        match &self.neighbour {
            Some(Neighbour { workload, guest }) => format!(
                "{measured}, beside {guest} running {} ({})",
                workload.name,
                workload.job.describe_parameters()
            ),
            None => measured,
        }
    }
}
