//! Whose code an instruction is, and whether it did any work.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Work,
    /// Waiting in a loop for another CPU.
    Spinning,
}

/// Linux's functions that run only while another CPU has a lock, or has yet to answer.
const LINUX_WAITS: [&str; 14] = [
    "__pv_queued_spin_lock_slowpath",
    "native_queued_spin_lock_slowpath",
    "queued_read_lock_slowpath",
    "queued_write_lock_slowpath",
    "osq_lock",
    "osq_wait_next",
    "mutex_spin_on_owner",
    "rwsem_optimistic_spin",
    "rwsem_spin_on_owner",
    "smp_call_function_many_cond",
    "smp_call_function_single",
    "multi_cpu_stop",
    "stop_machine_yield",
    "rcu_momentary_eqs",
];

impl Activity {
    pub(super) fn of(layer: Layer, function: &str) -> Self {
        // GCC names a function's clones and cold parts `NAME.constprop.0` and the like.
        let name = function.split('.').next().unwrap_or(function);
        match layer {
            Layer::Linux if LINUX_WAITS.contains(&name) => Self::Spinning,
            _ => Self::Work,
        }
    }
}
