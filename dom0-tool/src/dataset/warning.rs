//! Every warning that a report can show, with its wording.
//!
//! A warning is a reason why a comparison may not show what its reader expects. To add one, add a
//! variant here, and return it from a check in `import::checks` or `analysis::checks`.

use std::path::PathBuf;

use super::Text;

/// The `Display` text of a warning is one or more whole sentences.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    // Damage to a results folder.
    #[error(
        "Boot {boot} ({variant}, round {round}) is damaged and left out: {reason}.{}",
        if *.is_pending { " `xptibench resume` boots it again." } else { "" }
    )]
    DamagedBoot {
        boot: String,
        variant: String,
        round: u32,
        reason: String,
        is_pending: bool,
    },
    #[error(
        "The folder's journal.jsonl is missing or cut short. These boots were found through their \
         per-boot journals, but any record of failed boots is lost: {0}."
    )]
    TruncatedJournal(String),
    #[error("boots/{0} holds no boot of this plan, and is left out.")]
    ForeignBootFolder(String),

    // Saved benchmark output.
    #[error("Left out {files}: {reason}.")]
    FilesLeftOut { files: String, reason: String },
    #[error("{files}: {text}.")]
    AboutFiles { files: String, text: String },
    #[error("{copy} has every figure that {original} has, and is left out as a copy.")]
    CopiedOutput { copy: PathBuf, original: PathBuf },

    // Variants that differ by more or less than the matrix intended.
    #[error(
        "The builds of {0} differ in configuration ({1}), which contributes to any difference \
         between them."
    )]
    BuildConfigsDiffer(VariantNames, String),
    #[error("The boots of {0} differ in build, kernel or state: the host changed during the run.")]
    HostChanged(String),
    #[error("{0} ended up with the same build and state, so any difference between them is noise.")]
    IdenticalVariants(VariantNames),
    #[error(
        "{0} ran on different kernels, {1} and {2}, which contributes to any difference between Xen \
         and bare metal. Give [guest] a `kernel` to use one for both."
    )]
    BareMetalKernelDiffers(VariantNames, String, String),
    #[error("Xen rejected one of the host's own options: {0}")]
    XenRejectedOption(String),
    #[error(
        "Linux lists `{option}` of {variant} among the options that it does not know; check the \
         spelling."
    )]
    UnknownLinuxOption { option: String, variant: String },
    #[error(
        "{0} differ in Linux's KPTI. The instruction clock cannot see most of its cost, which is \
         in CR3 writes and TLB refills."
    )]
    KptiOnInstructionClock(VariantNames),
    #[error(
        "{0} differ in their speculation controls, yet Xen logs the same mitigations for both: \
         the CPU may lack the feature, or the host's own options may override it."
    )]
    SpeculationControlsHadNoEffect(VariantNames),
    #[error(
        "Only one of {0} is a debug build, and its assertions contribute to any difference \
         between them."
    )]
    OneDebugBuild(VariantNames),
    #[error("{0} differ in domU XPTI, which cannot reach workloads in dom0.")]
    DomuXptiWithoutGuests(VariantNames),
    #[error(
        "{0} differ in domU XPTI, which applies to PV guests only and cannot reach a {1} guest."
    )]
    DomuXptiWithoutPv(VariantNames, String),
    #[error("{0} differ in dom0 XPTI, which does nothing in this host's {1} dom0.")]
    Dom0XptiWithoutPv(VariantNames, String),
    #[error(
        "{0} differ in dom0 XPTI, which cannot reach these workloads: none does I/O through dom0."
    )]
    Dom0XptiWithoutIo(VariantNames),
    #[error("{0} also moved other defaults, which are part of what it saves: {1}.")]
    OtherDefaultsChanged(String, String),
    #[error("{0} was not in force in the baseline's boots, so leaving it out saves nothing.")]
    MitigationNeverOn(String),
    #[error("{0} was still in force under {1}.")]
    MitigationStillOn(String, String),

    // The host environment.
    #[error(
        "Boot {} and boot {} differ in a setting that no variant changes, which contributes to \
         any difference. {label}: \"{}\" and \"{}\".{}",
        .boots.names[0], .boots.names[1], .values[0], .values[1], .boots.describe_other_variants()
    )]
    HostSettingDiffers {
        boots: DifferingBoots,
        label: &'static str,
        values: [String; 2],
    },
    #[error(
        "Boot {} and boot {} differ in the mitigations that Linux chose for itself, whose cost \
         contributes to any difference: {changes}.{}",
        .boots.names[0], .boots.names[1], .boots.describe_other_variants()
    )]
    LinuxMitigationsDiffer {
        boots: DifferingBoots,
        changes: String,
    },
    #[error("The host's own `{0}` stays in force in every variant.")]
    HostOptionStays(String),
    #[error(
        "Xen uses FRED, whose entry code may not implement XPTI even though the log reports it; \
         give every variant fred=0."
    )]
    XptiWithFred,

    // Single runs and their profiles.
    #[error("Counts are void for a run of {0} under {1}: {2}.")]
    VoidCounts(String, String, String),
    #[error(
        "Xen's performance counters and the trace differ by over 2% in a run of {0} under {1}."
    )]
    CountersDisagree(String, String),
    #[error(
        "The lab's count of vCPU switches and xentrace's differ by over 2% in a run of {0} under \
         {1}, so its switch rates are uncertain."
    )]
    PluginDisagrees(String, String),
    #[error("Runs that stalled at their start and were made again: {0}.")]
    RetriedRuns(usize),
    #[error("Runs of boots that did not finish are kept but left out of the analysis: {0}.")]
    RunsOfUnfinishedBoots(usize),
    #[error("Boot {0} is left out of the counts of {1}: {2}.")]
    UnreadableBootProfile(String, &'static str, String),
    #[error("A run of {0} under {1} is left out of the counts of {2}: {3}.")]
    UnreadableRunProfile(Text, Text, &'static str, String),
    #[error("Some or all boots have no counts of {0}, functions or costly operations, since {1}.")]
    NoProfiles(&'static str, String),
    #[error(
        "Spinning differs widely between {0} and the baseline in {1}. No verdict includes \
         spinning; if the variant changes locking or scheduling, measure that on hardware."
    )]
    SpinningDiffers(String, String),
    #[error(
        "Runs of {0} get no cycles, because their client spent over 10% of the run outside the time \
         that it measures, as on starting up. Make the run longer, or set client = \"guest\"."
    )]
    ClientStartUpIsLarge(Text),
    #[error(
        "Runs of {0} get no cycles, because a rate alone does not show how much of the run was its \
         client's start-up. Give it `operations`."
    )]
    ClientStartUpUnknown(Text),
    #[error(
        "The cycles of {0} include its client's start-up, whose share is unknown. Give it `operations` \
         and a metric in operations per second, or set client = \"guest\"."
    )]
    ClientStartUpIsCounted(Text),

    // Inputs that are not results folders.
    /// An exported file carries the warnings of the report that it came from.
    #[error("{0}")]
    Imported(String),
    #[error("The column {0} is ignored. Did you mean `{1}`?")]
    MisspeltColumn(String, &'static str),
    #[error("Left out of the Phoronix results: {0}")]
    InvalidPhoronixResults(String),
    #[error(
        "The geometric mean of the runs is used, and is far from the value that the Phoronix file \
         states, so those runs vary widely or the value was not computed from them: {0}"
    )]
    PhoronixValueDiffers(String),
    #[error(
        "Left out {0} of the Phoronix results, such as {1}: only bar graphs that are better when \
         higher or when lower can be compared."
    )]
    UnsupportedPhoronixResults(usize, String),

    // Samples that are pooled or compared.
    #[error(
        "{0} names its boots as an earlier input does, but has other values. They are taken as \
         further boots."
    )]
    BootNamesReused(PathBuf),
    #[error(
        "The inputs' levels differ: under every variant, {workload} reads {percent:.0}% higher in \
         {high} than in {low}. Variants are compared within each input."
    )]
    InputLevelsDiffer {
        workload: String,
        percent: f64,
        high: PathBuf,
        low: PathBuf,
    },
    #[error("{0} has one side only, and so is left out of every comparison.")]
    OneSidedInput(PathBuf),
    #[error("\"{0}\" and \"{1}\" look like one name, but are treated as two.")]
    SimilarNames(String, String),
    #[error(
        "No boots are paired by round, because boot {0} of {1} has no round. Report on paired \
         inputs by themselves."
    )]
    BootWithoutRound(Text, Text),
    #[error(
        "No boots are paired by round, because round {0} has two boots of {1}. Give each round a \
         unique name."
    )]
    RoundWithTwoBoots(Text, Text),
    #[error(
        "Some samples of {workload} under {variant} do not state their {condition}; they are \
         pooled with those that have \"{value}\"."
    )]
    ConditionNotStated {
        workload: Text,
        variant: Text,
        condition: &'static str,
        value: Text,
    },
    #[error(
        "{workload} differs in {condition}: \"{}\" in the baseline, \"{}\" under {variant}. Its \
         slowdown includes that difference.",
        .values[0], .values[1]
    )]
    ConditionDiffers {
        workload: Text,
        variant: Text,
        condition: &'static str,
        values: [Text; 2],
    },
}

/// The two variants that a warning is about.
#[derive(Clone, Debug, PartialEq)]
pub struct VariantNames(pub String, pub String);

impl std::fmt::Display for VariantNames {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} and {}", self.0, self.1)
    }
}

/// The boots that differ in something that their variants do not ask for.
#[derive(Clone, Debug, PartialEq)]
pub struct DifferingBoots {
    /// The first two that differ, such as "0003 of xpti-on".
    pub names: [String; 2],
    /// The variants of the remaining boots that differ.
    pub other_variants: Vec<String>,
}

impl DifferingBoots {
    fn describe_other_variants(&self) -> String {
        match self.other_variants.as_slice() {
            [] => String::new(),
            names => format!(" Such a difference also affects {}.", names.join(", ")),
        }
    }
}
