//! Whose code or data an address is.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Layer {
    Xen,
    /// The guests' kernel, and dom0's, which has the same addresses.
    Linux,
    User,
}

impl Layer {
    pub const ALL: [Self; 3] = [Self::Xen, Self::Linux, Self::User];

    /// Linux leaves the first 16 slots of the upper half to a hypervisor, whether it has one or not.
    pub fn of(address: u64) -> Self {
        match address {
            ..0xffff_8000_0000_0000 => Self::User,
            0xffff_8000_0000_0000..0xffff_8800_0000_0000 => Self::Xen,
            _ => Self::Linux,
        }
    }

    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Xen => "xen",
            Self::Linux => "linux",
            Self::User => "user",
        }
    }
}
