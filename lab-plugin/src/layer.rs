//! Classifies a virtual address as belonging to Xen, Linux or user space.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    Xen,
    /// The kernel of any domain. dom0's and the guests' kernels use the same addresses.
    Linux,
    User,
}

impl Layer {
    pub const ALL: [Self; 3] = [Self::Xen, Self::Linux, Self::User];

    /// Linux always reserves the first 16 top-level page-table slots of the upper half for a
    /// hypervisor.
    pub fn of(address: u64) -> Self {
        match address {
            ..0xffff_8000_0000_0000 => Self::User,
            0xffff_8000_0000_0000..0xffff_8800_0000_0000 => Self::Xen,
            _ => Self::Linux,
        }
    }

    /// Returns the layer's key in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Xen => "xen",
            Self::Linux => "linux",
            Self::User => "user",
        }
    }
}
