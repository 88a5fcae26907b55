//! The table's columns, and how text is kept from being taken for a formula.

use xptibench_workloads::{Amount, CostProbe, Role};

/// Before the name of a count that has no fixed column.
pub const COUNT_PREFIX: &str = "xptibench_count_";
/// Says that a workload is no sweep, or has no unit of work. An empty cell does not say.
pub const NOTHING: &str = "none";

macro_rules! columns {
    ($($column:ident = $name:literal,)*) => {
        /// In the order in which they are written.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Column { $($column,)* }

        impl Column {
            pub const ALL: [Self; [$($name,)*].len()] = [$(Self::$column,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$column => $name,)* }
            }
        }
    };
}

columns! {
    Variant = "variant",
    Workload = "workload",
    Metric = "metric",
    Unit = "unit",
    Better = "better",
    Boot = "boot",
    Repeat = "repeat",
    Value = "value",
    HostSwitches = "host_switches",
    GuestSwitches = "guest_switches",
    SchedulerRuns = "scheduler_runs",
    Seconds = "seconds",
    Host = "host",
    Emulated = "emulated",
    Clock = "clock",
    Parameters = "parameters",
    Tool = "tool",
    Guest = "guest",
    Dom0Switches = "dom0_switches",
    TaskSwitches = "task_switches",
    Operations = "operations",
    Failure = "failure",
    SaturatedAt = "saturated_at",
    Baseline = "baseline",
    Interim = "interim",
    NoHypervisor = "no_hypervisor",
    Note = "xptibench_note",
    Warning = "xptibench_warning",
    Primary = "primary",
    Role = "xptibench_role",
    BuiltIn = "xptibench_built_in",
    Sweep = "xptibench_sweep",
    Work = "xptibench_work",
    UnitOfWork = "xptibench_unit_of_work",
    Artefact = "xptibench_artefact",
    Date = "xptibench_date",
    Commit = "xptibench_commit",
    Compiler = "xptibench_compiler",
    LeavesOut = "xptibench_leaves_out",
    NotExercisedAgainst = "xptibench_not_exercised_against",
    PairedRound = "xptibench_paired_round",
    Choices = "xptibench_choices",
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Ordinary => "ordinary",
        Role::Probe => "probe",
        Role::Cost(CostProbe::Cpu) => "cost-cpu",
        Role::Cost(CostProbe::Syscall) => "cost-syscall",
        Role::Cost(CostProbe::Fault) => "cost-fault",
        Role::Cost(CostProbe::PipeSame) => "cost-pipe-same",
        Role::Cost(CostProbe::PipeCross) => "cost-pipe-cross",
        Role::Cost(CostProbe::IdleWake) => "cost-idle-wake",
    }
}

pub fn amount_name(amount: Option<Amount>) -> &'static str {
    match amount {
        Some(Amount::Operations) => "operations",
        Some(Amount::Fixed) => "fixed",
        Some(Amount::Rate) => "rate",
        None => NOTHING,
    }
}

impl Column {
    /// The columns that hold the count of the same name.
    pub const COUNTS: [Self; 7] = [
        Self::Seconds,
        Self::HostSwitches,
        Self::GuestSwitches,
        Self::Dom0Switches,
        Self::TaskSwitches,
        Self::SchedulerRuns,
        Self::Operations,
    ];

    pub(super) fn required() -> &'static [Self] {
        &Self::ALL[..=Self::Value as usize]
    }

    /// Whatever the letter case, and with spaces, hyphens or nothing between the words.
    pub(super) fn named(heading: &str) -> Option<Self> {
        let letters = |text: &str| -> String {
            text.chars()
                .filter(|c| c.is_alphanumeric())
                .flat_map(char::to_lowercase)
                .collect()
        };
        let heading = letters(heading);
        Self::ALL
            .into_iter()
            .find(|column| letters(column.name()) == heading)
    }
}

fn looks_like_a_formula(text: &str) -> bool {
    text.trim_start_matches('\'')
        .trim_start()
        .starts_with(['=', '+', '-', '@'])
}

/// A cell that a spreadsheet shows as text, on one line.
pub fn as_text(text: &str) -> String {
    let guard = if looks_like_a_formula(text) { "'" } else { "" };
    let chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    guard.chars().chain(chars).collect()
}

/// Undoes [`as_text`].
pub(super) fn from_text(cell: &str) -> &str {
    let bare = cell.strip_prefix('\'');
    bare.filter(|bare| looks_like_a_formula(bare))
        .unwrap_or(cell)
}
