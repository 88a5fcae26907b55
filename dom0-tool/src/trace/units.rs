//! The names and quantities that a trace speaks of.

use std::fmt;

use serde::Serialize;

pub use crate::units::{BadMhz, Cycles, DomId, Mhz};

/// A physical CPU's number. A host's numbers can have gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Pcpu(pub u16);

/// One vCPU of one domain, packed as Xen's runstate records pack it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vcpu(pub(super) u32);

impl Vcpu {
    pub fn new(domain: DomId, number: u16) -> Self {
        Self(u32::from(domain.0) << 16 | u32::from(number))
    }

    pub fn domain(self) -> DomId {
        DomId((self.0 >> 16) as u16)
    }

    pub fn number(self) -> u16 {
        self.0 as u16
    }

    pub fn is_idle(self) -> bool {
        self.domain() == DomId::IDLE
    }

    /// Whether `logger` scheduling this vCPU proves core or socket scheduling. Only there does one
    /// pCPU decide for another, and an idle vCPU shows which pCPU it decided for.
    pub(super) fn is_idle_of_another(self, logger: Pcpu) -> bool {
        self.is_idle() & (self.number() != logger.0)
    }
}

impl fmt::Display for Pcpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Vcpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "d{}v{}", self.domain(), self.number())
    }
}
