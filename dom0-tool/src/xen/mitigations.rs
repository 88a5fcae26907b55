//! Models Xen's speculation mitigations. It reads from the boot log which ones are active, checks
//! them against the boot options, and generates the options that turn chosen ones off.
//!
//! The log lines are printed by `print_details()` in `xen/arch/x86/spec_ctrl.c`. A *word* is one
//! item of such a line, or one item of an option's comma-separated list.

mod requests;

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use super::options::{MAX_XEN_OPTION_BYTES, Options, boolean, name_of};
use super::{BootLog, GuestType};
pub use requests::OptionRequest;
use requests::{parse_spec_ctrl, requests, spec_ctrl_words};

/// What a mitigation applies to. Xen logs the state of each scope separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Xen,
    Pv,
    Hvm,
    Dom0,
    DomU,
}

impl Scope {
    const fn setting(self, name: &'static str) -> MitigationSetting {
        MitigationSetting { name, scope: self }
    }
}

/// One mitigation in one scope, such as `verw` for PV. The name is that of its boot option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MitigationSetting {
    pub name: &'static str,
    scope: Scope,
}

impl fmt::Display for MitigationSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match self.scope {
            Scope::Xen => "",
            Scope::Pv => " for PV",
            Scope::Hvm => " for HVM",
            Scope::Dom0 => " for dom0",
            Scope::DomU => " for domU",
        };
        write!(f, "{}{whose}", self.name)
    }
}

const ON: &str = "on";
const THUNK: &str = "bti-thunk";
/// `bhb-seq` is not a mitigation in itself. It selects the code sequence that `bhb-entry` runs.
const BHB_SEQUENCE: &str = "bhb-seq";
/// Each global `spec-ctrl=` option, and the word that shows it in the `Xen settings:` line.
const XEN_LOG_WORDS: [(&str, &str); 11] = [
    ("ibrs", "IBRS+"),
    ("stibp", "STIBP+"),
    ("ssbd", "SSBD+"),
    ("psfd", "PSFD+"),
    ("bhi-dis-s", "BHI_DIS_S+"),
    ("srb-lock", "SRB_LOCK+"),
    ("ibpb", "IBPB-ctxt"),
    ("l1d-flush", "L1D_FLUSH"),
    ("div-scrub", "DIV"),
    ("branch-harden", "BRANCH_HARDEN"),
    ("lock-harden", "LOCK_HARDEN"),
];
/// Each per-guest option, and the word that shows it in the `Support for PV VMs:` and
/// `Support for HVM VMs:` lines.
const GUEST_LOG_WORDS: [(&str, &str); 6] = [
    ("msr-sc", "MSR_SPEC_CTRL"),
    ("rsb", "RSB"),
    ("verw", "VERW"),
    ("ibpb-entry", "IBPB-entry"),
    ("bhb-entry", "BHB-entry"),
    ("eager-fpu", "EAGER_FPU"),
];
/// Each mitigation in microcode, and the word for its control in the `Hardware features:` line. The
/// log shows only that the CPU has the control. Xen enables it unless the command line says
/// otherwise.
const MICROCODE_FEATURES: [(&str, &str); 2] =
    [("gds-mit", "GDS_CTRL"), ("bp-spec-reduce", "SRSO_MSR_FIX")];
/// The `spec-ctrl=` options whose state Xen does not log.
const UNLOGGED: [&str; 2] = ["unpriv-mmio", "ibpb-alt"];
/// The bits that Xen sets in MSR_SPEC_CTRL for itself. Only `msr-sc` clears them again for guests.
const SPEC_CTRL_BITS: [&str; 5] = ["ibrs", "stibp", "ssbd", "psfd", "bhi-dis-s"];

/// A setting whose default in Xen depends on whether another mitigation is on.
struct DependentDefault {
    setting: MitigationSetting,
    /// The mitigation that the default depends on.
    follows: &'static str,
    /// The default while `follows` is on. Turning `follows` off flips it.
    is_on: bool,
    /// The `spec-ctrl=` option that prevents the flip.
    kept_by: &'static str,
}

const fn dependent(
    setting: MitigationSetting,
    follows: &'static str,
    kept_by: &'static str,
    is_on: bool,
) -> DependentDefault {
    DependentDefault {
        setting,
        follows,
        is_on,
        kept_by,
    }
}

/// These are taken from `init_speculation_mitigations()` and the functions that it calls.
#[rustfmt::skip]
const DEPENDENT_DEFAULTS: [DependentDefault; 7] = [
    dependent(Scope::Xen.setting("ibpb"), "ibpb-entry", "no-ibpb", false),
    dependent(Scope::Xen.setting(BHB_SEQUENCE), "bhi-dis-s", "bhb-seq=none", false),
    dependent(Scope::Xen.setting("stibp"), "ibrs", "stibp", true),
    dependent(Scope::Xen.setting("psfd"), "ssbd", "psfd", true),
    dependent(Scope::Hvm.setting("verw"), "l1d-flush", "verw=no-hvm", false),
    dependent(Scope::Hvm.setting("ibpb-entry"), "bp-spec-reduce", "ibpb-entry=no-hvm", false),
    dependent(Scope::Xen.setting("srb-lock"), "tsx", "no-srb-lock", false),
];

/// A user may set the first mitigation of a pair only to pin its value while the second varies.
const PINNED: [(&str, &str); 4] = [
    (THUNK, "ibrs"),
    ("ibrs", THUNK),
    ("bhb-entry", "bhi-dis-s"),
    // XPTI may be pinned for dom0 while it varies for domU, or the reverse.
    ("xpti", "xpti"),
];

/// Whether there is a reason to set the mitigation `name` explicitly when `changing` varies.
fn is_pinned_for(name: &str, changing: &str) -> bool {
    let is_dependent = |it: &DependentDefault| it.setting.name == name && it.follows == changing;
    PINNED.contains(&(name, changing)) || DEPENDENT_DEFAULTS.iter().any(is_dependent)
}

/// The state of Xen's mitigations in one boot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mitigations {
    /// The settings that are on. The value is `ON`, or a choice such as `retpoline`.
    on: BTreeMap<MitigationSetting, String>,
    /// The scopes that the log reports. A Xen without `CONFIG_PV` prints no line for PV guests.
    logged_scopes: Vec<Scope>,
    /// The mitigations that the CPU does not support, according to the log.
    unsupported: Vec<&'static str>,
    /// The mitigations that the firmware has locked, so that Xen cannot change them.
    locked: Vec<&'static str>,
    has_thunks: bool,
    /// Whether this Xen calls `verw` by its older name, `md-clear`.
    says_md_clear: bool,
}

/// Lists the active mitigations. A scope is shown only if a mitigation is on for one kind of
/// domain.
impl fmt::Display for Mitigations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.on.is_empty() {
            return f.write_str("none");
        }
        let by_name = self
            .on
            .iter()
            .dedup_by_with_count(|a, b| a.0.name == b.0.name);
        let words = by_name.map(|(scopes, (setting, value))| match (scopes, &**value) {
            (1, ON) => setting.to_string(),
            (_, ON) => setting.name.into(),
            _ => format!("{setting}={value}"),
        });
        write!(f, "{}", words.format(", "))
    }
}

impl Mitigations {
    /// Reads the state from a boot log. Returns `None` if the log has no `Xen settings:` line.
    pub fn read(log: &BootLog<'_>) -> Option<Self> {
        let lines = log.mitigations();
        let lines = lines.iter().map(String::as_str).chain(log.xpti_line());
        let found = Self::from_lines(lines.chain(log.microcode_lines()))?;
        let given = [log.built_in_command_line(), log.command_line()];
        Some(found.booted_with(&given.into_iter().flatten().join(" ")))
    }

    /// Removes the microcode mitigations that the command line disables. The log does not show
    /// that.
    pub fn booted_with(mut self, command_line: &str) -> Self {
        let controls = command_line
            .split(' ')
            .filter(|it| name_of(it) == "spec-ctrl");
        let options = Options::try_from(controls.collect_vec().join(" ")).unwrap_or_default();
        for (setting, request) in requests(&options) {
            let name = setting.name;
            let is_in_microcode = MICROCODE_FEATURES.iter().any(|(other, _)| *other == name);
            if is_in_microcode && request.value.is_none() && !self.locked.contains(&name) {
                self.on.remove(&setting);
            }
        }
        self
    }

    /// Parses the lines of [`BootLog::mitigations`]. The XPTI line and [`BootLog::microcode_lines`]
    /// may be included too.
    pub fn from_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let lines: Vec<&str> = lines.into_iter().collect();
        let line = |start| lines.iter().copied().find(|line| line.starts_with(start));
        let words = |start| {
            let words = line(start)?.split([' ', ',', ':']);
            Some(words.filter(|it| !it.is_empty()).collect_vec())
        };
        let (xen_words, mut found) = (words("Xen settings:")?, Self::default());
        found.logged_scopes.push(Scope::Xen);
        let after = |label| {
            let mut rest = xen_words.iter().skip_while(|word| **word != label);
            rest.nth(1).map(|word| word.to_lowercase())
        };
        found.has_thunks = after("BTI-Thunk").is_some_and(|thunk| thunk != "n/a");
        for (name, label) in [(THUNK, "BTI-Thunk"), (BHB_SEQUENCE, "BHB-Seq")] {
            let value = after(label).filter(|value| !matches!(&**value, "jmp" | "none" | "n/a"));
            found.set(name, Scope::Xen, value.as_deref());
        }
        // A word that ends in `+` is logged with `-` when it is off, and not at all if unsupported.
        for (name, word) in XEN_LOG_WORDS {
            let is_on = xen_words.contains(&word) || name == "ibpb" && xen_words.contains(&"IBPB");
            found.set(name, Scope::Xen, is_on.then_some(ON));
            if word.ends_with('+') && !is_on && !xen_words.contains(&&*word.replace('+', "-")) {
                found.unsupported.push(name);
                found
                    .unsupported
                    .extend((name == "ibrs").then_some("msr-sc"));
            }
        }
        if !xen_words.iter().any(|word| word.starts_with("SRB_LOCK")) {
            found.unsupported.push("srb-lock");
        }
        // Microcode mitigations are assumed to be on wherever the CPU has their control.
        let features = words("Hardware features:").unwrap_or_default();
        for (name, feature) in MICROCODE_FEATURES {
            let is_on = features.contains(&feature)
                || name == "gds-mit" && line("Mitigating GDS by disabling AVX").is_some();
            found.set(name, Scope::Xen, is_on.then_some(ON));
            found.unsupported.extend((!is_on).then_some(name));
        }
        found
            .locked
            .extend(line("GDS_MIT locked").map(|_| "gds-mit"));
        // For TSX, the mitigation is on when the feature is off.
        found.set("tsx", Scope::Xen, xen_words.contains(&"TSX-").then_some(ON));
        for (scope, start) in [
            (Scope::Pv, "Support for PV VMs:"),
            (Scope::Hvm, "Support for HVM VMs:"),
        ] {
            let Some(guest_words) = words(start) else {
                continue;
            };
            found.logged_scopes.push(scope);
            // Some releases print MD_CLEAR whenever the microcode supports it, even if it is
            // unused.
            let md_clear = guest_words.contains(&"MD_CLEAR");
            found.says_md_clear |= md_clear;
            for (name, word) in GUEST_LOG_WORDS {
                let is_on = guest_words.contains(&word)
                    || name == "verw" && md_clear && xen_words.contains(&word);
                found.set(name, scope, is_on.then_some(ON));
            }
        }
        for (name, start) in [("xpti", "XPTI"), ("pv-l1tf", "PV L1TF shadowing:")] {
            for (scope, word) in [(Scope::Dom0, "Dom0 enabled"), (Scope::DomU, "DomU enabled")] {
                let Some(line) = line(start) else { continue };
                found.logged_scopes.push(scope);
                let is_on = line.contains(word) || line == "XPTI: enabled";
                found.set(name, scope, is_on.then_some(ON));
            }
        }
        Some(found)
    }

    fn set(&mut self, name: &'static str, scope: Scope, value: Option<&str>) {
        match value {
            Some(value) => self.on.insert(scope.setting(name), value.to_owned()),
            None => self.on.remove(&scope.setting(name)),
        };
    }

    fn value(&self, setting: &MitigationSetting) -> Option<&str> {
        self.on.get(setting).map(String::as_str)
    }

    /// Returns the names of the active mitigations, with `xpti` first.
    pub fn names(&self) -> Vec<&'static str> {
        let names = self.on.keys().map(|setting| setting.name);
        let names = names.filter(|name| *name != BHB_SEQUENCE).dedup();
        names.sorted_by_key(|name| *name != "xpti").collect()
    }

    /// Whether the mitigation `name` is active for a dom0 or guests of these types.
    pub fn reaches(&self, name: &str, dom0: GuestType, guests: GuestType) -> bool {
        let [dom0_is_pv, guests_are_pv] = [dom0, guests].map(|kind| kind == GuestType::Pv);
        let has_hvm = !(dom0_is_pv && guests_are_pv);
        let mut settings = self.on.keys().filter(|setting| setting.name == name);
        settings.any(|setting| match setting.scope {
            Scope::Xen => name != "l1d-flush" || has_hvm,
            Scope::Pv => dom0_is_pv || guests_are_pv,
            Scope::Dom0 => dom0_is_pv,
            Scope::DomU => guests_are_pv,
            Scope::Hvm => has_hvm,
        })
    }

    /// Returns `names`, plus any mitigations that must be disabled together with them. Disabling
    /// `msr-sc` alone would leave Xen's MSR_SPEC_CTRL bits set while guests run, and slow them
    /// down.
    pub fn with_prerequisites<'a>(&self, names: &[&'a str]) -> Vec<&'a str> {
        let mut all = names.to_vec();
        if names.contains(&"msr-sc") {
            for name in self.names() {
                if SPEC_CTRL_BITS.contains(&name) && !names.contains(&name) {
                    all.push(name);
                }
            }
        }
        all
    }

    /// Returns the boot options that disable the mitigations in `names` and keep all others
    /// unchanged.
    pub fn leaving_out(&self, names: &[&str]) -> String {
        let would_change = |default: &&DependentDefault| {
            let setting = &default.setting;
            let is_left_out = names.contains(&setting.name);
            names.contains(&default.follows)
                && !is_left_out
                && self.value(setting).is_some() == default.is_on
                && self.logged_scopes.contains(&setting.scope)
                && !self.unsupported.contains(&setting.name)
                // A Xen that says MD_CLEAR may not accept `verw=`, and its log cannot confirm it.
                && !(setting.name == "verw" && self.says_md_clear)
        };
        let kept = DEPENDENT_DEFAULTS.iter().filter(would_change);
        let kept = kept.map(|default| format!("spec-ctrl={}", default.kept_by));
        [self.disabling_options(names)]
            .into_iter()
            .chain(kept)
            .join(" ")
    }

    /// Returns the boot options that disable the mitigations in `names`, ignoring dependent
    /// defaults.
    fn disabling_options(&self, names: &[&str]) -> String {
        let (mut options, mut controls) = (Vec::new(), Vec::<String>::new());
        for &name in names {
            match name {
                "xpti" | "pv-l1tf" => options.push(format!("{name}=false")),
                "tsx" => options.push("tsx=true".into()),
                "verw" if self.says_md_clear => controls.push("no-md-clear".into()),
                THUNK | "ibrs" => {}
                _ => controls.push(format!("no-{name}")),
            }
        }
        // If only one of `bti-thunk` and `ibrs` is specified, Xen enables the other, so specify
        // both.
        if names.contains(&THUNK) || names.contains(&"ibrs") {
            let kept = |name| {
                let value = self.value(&Scope::Xen.setting(name));
                value.filter(|_| !names.contains(&name))
            };
            if self.has_thunks {
                controls.push(format!("{THUNK}={}", kept(THUNK).unwrap_or("jmp")));
            }
            controls.push(kept("ibrs").map_or("no-ibrs", |_| "ibrs").into());
        }
        const START: &str = "spec-ctrl=";
        let lists = controls.into_iter().coalesce(|list: String, word| {
            match START.len() + list.len() + 1 + word.len() <= MAX_XEN_OPTION_BYTES {
                true => Ok(format!("{list},{word}")),
                false => Err((list, word)),
            }
        });
        options.extend(lists.map(|list| format!("{START}{list}")));
        options.join(" ")
    }

    /// Finds the first setting whose logged state contradicts `options`, and the request that it
    /// fails.
    pub fn contradiction<'a>(
        &self,
        options: &'a Options,
    ) -> Option<(MitigationSetting, OptionRequest<'a>)> {
        requests(options).into_iter().find(|(setting, request)| {
            self.logged_scopes.contains(&setting.scope)
                && !request.where_possible
                && !self.locked.contains(&setting.name)
                && self.value(setting) != request.value
                && !(request.value.is_some() && self.is_omitted_from_log(setting))
        })
    }

    /// Whether the log can omit this setting even though Xen accepted the request to enable it.
    fn is_omitted_from_log(&self, setting: &MitigationSetting) -> bool {
        let is_on = |name, scope: Scope| self.value(&scope.setting(name)).is_some();
        match (setting.name, setting.scope) {
            // L1D_FLUSH clears the same buffers.
            ("verw", Scope::Hvm) => is_on("l1d-flush", Scope::Xen),
            // On AMD, PV guests get no MSR_SPEC_CTRL.
            ("msr-sc", Scope::Pv) => is_on("msr-sc", Scope::Hvm),
            // The log shows these only if the CPU has the microcode control.
            ("gds-mit" | "bp-spec-reduce", _) => true,
            _ => false,
        }
    }

    /// Predicts the state after a boot with `options` added. The only side effect on defaults that
    /// it models is that `spec-ctrl=no` also disables `xpti` and `pv-l1tf`.
    pub fn with(&self, options: &Options) -> Self {
        let mut changed = self.clone();
        if spec_ctrl_words(options).any(|word| boolean(word) == Some(false)) {
            (changed.on).retain(|setting, _| !["xpti", "pv-l1tf"].contains(&setting.name));
        }
        for (setting, request) in requests(options) {
            if self.logged_scopes.contains(&setting.scope)
                && !self.unsupported.contains(&setting.name)
            {
                changed.set(setting.name, setting.scope, request.value);
            }
        }
        changed
    }

    /// Returns the words of `options` that have no effect, because their settings are the same in
    /// all `states` and do not need to be pinned.
    pub fn idle_words(options: &Options, states: &[Self]) -> Vec<String> {
        let varies = |setting: &MitigationSetting| {
            !states.iter().map(|state| state.value(setting)).all_equal()
        };
        let changing = states.iter().flat_map(|state| state.on.keys());
        let changing = changing
            .filter(|it| varies(it))
            .map(|it| it.name)
            .collect_vec();
        let matters = |setting: &MitigationSetting| {
            varies(setting)
                || changing
                    .iter()
                    .any(|other| is_pinned_for(setting.name, other))
                || states.iter().any(|state| {
                    !state.logged_scopes.contains(&setting.scope) && setting.name == "xpti"
                })
        };
        let by_word = requests(options)
            .into_iter()
            .into_group_map_by(|(_, request)| (request.option, request.word));
        let idle = by_word
            .into_iter()
            .filter(|(_, asked)| !asked.iter().any(|(setting, _)| matters(setting)));
        idle.map(|((option, word), _)| format!("{option}={word}"))
            .sorted()
            .collect()
    }

    /// Yields the words of `spec-ctrl=` that Xen, up to 4.20, would reject.
    pub fn unknown_words(options: &Options) -> impl Iterator<Item = &str> {
        spec_ctrl_words(options)
            .filter(|word| parse_spec_ctrl(word).0.is_empty() && !UNLOGGED.contains(&name_of(word)))
    }

    /// Returns every name that [`Self::names`] can return.
    pub fn known_names() -> Vec<&'static str> {
        let all = XEN_LOG_WORDS
            .into_iter()
            .chain(GUEST_LOG_WORDS)
            .chain(MICROCODE_FEATURES);
        let of_spec_ctrl = all.map(|(name, _)| name);
        ["xpti", "pv-l1tf", "tsx", THUNK]
            .into_iter()
            .chain(of_spec_ctrl)
            .collect()
    }

    /// Returns each setting that differs in `other`, with its value there: `on`, `off` or a choice.
    pub fn changes_in<'a>(&self, other: &'a Self) -> Vec<(MitigationSetting, &'a str)> {
        let settings = self.on.keys().merge(other.on.keys()).dedup();
        let changed = settings.filter(|setting| self.value(setting) != other.value(setting));
        changed
            .map(|setting| (*setting, other.value(setting).unwrap_or("off")))
            .collect()
    }
}

#[cfg(test)]
mod tests;
