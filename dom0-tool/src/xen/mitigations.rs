//! Xen's speculation mitigations: which its log shows in force, and what options ask of them.
//!
//! The log's words are those of `print_details()` in `xen/arch/x86/spec_ctrl.c`.

mod demands;

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use super::options::{LONGEST_FOR_XEN, Options, boolean, name_of};
use super::{BootLog, GuestType};
pub use demands::Demand;
use demands::{controls, demands, speculation_control};

/// Which of the log's lines shows a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Xen,
    Pv,
    Hvm,
    Dom0,
    DomU,
}

/// One thing that is on or off. It has the name of its option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub name: &'static str,
    scope: Scope,
}

impl fmt::Display for Setting {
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
/// It only chooses the code that `bhb-entry` runs.
const BHB_SEQUENCE: &str = "bhb-seq";
/// Each `spec-ctrl=` option, and its word after `Xen settings:`.
const OF_XEN: [(&str, &str); 11] = [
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
/// The same after `Support for PV VMs:` and `Support for HVM VMs:`.
const OF_GUESTS: [(&str, &str); 6] = [
    ("msr-sc", "MSR_SPEC_CTRL"),
    ("rsb", "RSB"),
    ("verw", "VERW"),
    ("ibpb-entry", "IBPB-entry"),
    ("bhb-entry", "BHB-entry"),
    ("eager-fpu", "EAGER_FPU"),
];
/// Mitigations in microcode. The log shows only that the CPU has the control, by this word after
/// `Hardware features:`. Xen then turns it on, unless its command line says otherwise.
const BY_FEATURE: [(&str, &str); 2] = [("gds-mit", "GDS_CTRL"), ("bp-spec-reduce", "SRSO_MSR_FIX")];
/// Words of `spec-ctrl=` that no line of the log shows.
const UNLOGGED: [&str; 2] = ["unpriv-mmio", "ibpb-alt"];
/// The bits that Xen sets in MSR_SPEC_CTRL for itself. Only `msr-sc` clears them again for guests.
const SPEC_CTRL_BITS: [&str; 5] = ["ibrs", "stibp", "ssbd", "psfd", "bhi-dis-s"];

/// A default of Xen's that follows from another mitigation.
struct DependentDefault {
    setting: Setting,
    follows: &'static str,
    /// Its state beside that mitigation, which it would leave without it.
    is_on: bool,
    /// The word of `spec-ctrl=` that keeps it in that state.
    kept_by: &'static str,
}

const fn dependent(
    name: &'static str,
    scope: Scope,
    follows: &'static str,
    kept_by: &'static str,
    is_on: bool,
) -> DependentDefault {
    DependentDefault {
        setting: Setting { name, scope },
        follows,
        is_on,
        kept_by,
    }
}

/// From `init_speculation_mitigations()` and the functions that it calls.
const DEPENDENT_DEFAULTS: [DependentDefault; 7] = [
    dependent("ibpb", Scope::Xen, "ibpb-entry", "no-ibpb", false),
    dependent(BHB_SEQUENCE, Scope::Xen, "bhi-dis-s", "bhb-seq=none", false),
    dependent("stibp", Scope::Xen, "ibrs", "stibp", true),
    dependent("psfd", Scope::Xen, "ssbd", "psfd", true),
    dependent("verw", Scope::Hvm, "l1d-flush", "verw=no-hvm", false),
    dependent(
        "ibpb-entry",
        Scope::Hvm,
        "bp-spec-reduce",
        "ibpb-entry=no-hvm",
        false,
    ),
    dependent("srb-lock", Scope::Xen, "tsx", "no-srb-lock", false),
];

/// The first of each pair may be given only to hold it still while the second moves.
const HELD: [(&str, &str); 4] = [
    (THUNK, "ibrs"),
    ("ibrs", THUNK),
    ("bhb-entry", "bhi-dis-s"),
    // dom0's and domU's.
    ("xpti", "xpti"),
];

fn is_held_for(name: &str, moved: &str) -> bool {
    let is_dependent = |it: &DependentDefault| it.setting.name == name && it.follows == moved;
    HELD.contains(&(name, moved)) || DEPENDENT_DEFAULTS.iter().any(is_dependent)
}

/// The settings that are on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mitigations {
    on: BTreeMap<Setting, String>,
    /// The lines that the log has. A Xen without `CONFIG_PV` prints none on PV guests.
    shown: Vec<Scope>,
    /// What the log shows the CPU not to have.
    lacking: Vec<&'static str>,
    /// What the firmware does not let Xen change.
    locked: Vec<&'static str>,
    has_thunks: bool,
    /// This Xen calls `verw` by its older name.
    says_md_clear: bool,
}

/// A mitigation's scope is given only where it is on for one kind of domain.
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
    /// `None` if the log lacks the lines.
    pub fn read(log: &BootLog<'_>) -> Option<Self> {
        let lines = log.mitigations();
        let lines = lines.iter().map(String::as_str).chain(log.xpti_line());
        let found = Self::from_lines(lines.chain(log.microcode_lines()))?;
        let given = [log.built_in_command_line(), log.command_line()];
        Some(found.booted_with(&given.into_iter().flatten().join(" ")))
    }

    /// Takes out the mitigations that the log cannot show to be off, if the command line turns them off.
    pub fn booted_with(mut self, command_line: &str) -> Self {
        let controls = command_line
            .split(' ')
            .filter(|it| name_of(it) == "spec-ctrl");
        let options = Options::try_from(controls.collect_vec().join(" ")).unwrap_or_default();
        for (Setting { name, scope }, demand) in demands(&options) {
            let is_by_feature = BY_FEATURE.iter().any(|(other, _)| *other == name);
            if is_by_feature && demand.value.is_none() && !self.locked.contains(&name) {
                self.set(name, scope, None);
            }
        }
        self
    }

    /// Those of [`BootLog::mitigations`], with or without XPTI's and those of [`BootLog::microcode_lines`].
    pub fn from_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let lines: Vec<&str> = lines.into_iter().collect();
        let line = |start| lines.iter().copied().find(|line| line.starts_with(start));
        let words = |start| {
            Some(
                line(start)?
                    .split([' ', ',', ':'])
                    .filter(|it| !it.is_empty())
                    .collect_vec(),
            )
        };
        let (of_xen, mut found) = (words("Xen settings:")?, Self::default());
        found.shown.push(Scope::Xen);
        let after = |label| {
            of_xen
                .iter()
                .skip_while(|word| **word != label)
                .nth(1)
                .map(|word| word.to_lowercase())
        };
        found.has_thunks = after("BTI-Thunk").is_some_and(|thunk| thunk != "n/a");
        for (name, label) in [(THUNK, "BTI-Thunk"), (BHB_SEQUENCE, "BHB-Seq")] {
            let value = after(label).filter(|value| !matches!(&**value, "jmp" | "none" | "n/a"));
            found.set(name, Scope::Xen, value.as_deref());
        }
        for (name, word) in OF_XEN {
            let is_on = of_xen.contains(&word) || name == "ibpb" && of_xen.contains(&"IBPB");
            found.set(name, Scope::Xen, is_on.then_some(ON));
            if word.ends_with('+') && !is_on && !of_xen.contains(&&*word.replace('+', "-")) {
                found.lacking.extend(
                    [name]
                        .into_iter()
                        .chain((name == "ibrs").then_some("msr-sc")),
                );
            }
        }
        if !of_xen.iter().any(|word| word.starts_with("SRB_LOCK")) {
            found.lacking.push("srb-lock");
        }
        let features = words("Hardware features:").unwrap_or_default();
        for (name, feature) in BY_FEATURE {
            let is_on = features.contains(&feature)
                || name == "gds-mit" && line("Mitigating GDS by disabling AVX").is_some();
            found.set(name, Scope::Xen, is_on.then_some(ON));
            found.lacking.extend((!is_on).then_some(name));
        }
        found
            .locked
            .extend(line("GDS_MIT locked").map(|_| "gds-mit"));
        // Here the mitigation is that TSX is off.
        found.set("tsx", Scope::Xen, of_xen.contains(&"TSX-").then_some(ON));
        for (scope, start) in [
            (Scope::Pv, "Support for PV VMs:"),
            (Scope::Hvm, "Support for HVM VMs:"),
        ] {
            let Some(of_guests) = words(start) else {
                continue;
            };
            found.shown.push(scope);
            // Some releases print that whenever the microcode has it, in use or not.
            let md_clear = of_guests.contains(&"MD_CLEAR");
            found.says_md_clear |= md_clear;
            for (name, word) in OF_GUESTS {
                let is_on = of_guests.contains(&word)
                    || name == "verw" && md_clear && of_xen.contains(&word);
                found.set(name, scope, is_on.then_some(ON));
            }
        }
        for (name, start) in [("xpti", "XPTI"), ("pv-l1tf", "PV L1TF shadowing:")] {
            for (scope, word) in [(Scope::Dom0, "Dom0 enabled"), (Scope::DomU, "DomU enabled")] {
                let Some(line) = line(start) else { continue };
                found.shown.push(scope);
                found.set(
                    name,
                    scope,
                    (line.contains(word) || line == "XPTI: enabled").then_some(ON),
                );
            }
        }
        Some(found)
    }

    fn set(&mut self, name: &'static str, scope: Scope, value: Option<&str>) {
        match value {
            Some(value) => self.on.insert(Setting { name, scope }, value.to_owned()),
            None => self.on.remove(&Setting { name, scope }),
        };
    }

    fn value(&self, setting: &Setting) -> Option<&str> {
        self.on.get(setting).map(String::as_str)
    }

    /// The names of the mitigations in force.
    pub fn names(&self) -> Vec<&'static str> {
        let names = self.on.keys().map(|setting| setting.name);
        let names = names.filter(|name| *name != BHB_SEQUENCE).dedup();
        names.sorted_by_key(|name| *name != "xpti").collect()
    }

    /// Whether that mitigation can cost a dom0 and guests of these types anything.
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

    /// Those mitigations, and any others that must be left out with them. Without `msr-sc`, guests
    /// would run with Xen's own bits of MSR_SPEC_CTRL, and so more slowly.
    pub fn with_prerequisites<'a>(&self, names: &[&'a str]) -> Vec<&'a str> {
        let is_needed = |name: &&str| names.contains(&"msr-sc") && SPEC_CTRL_BITS.contains(name);
        let bits = self.names().into_iter().filter(is_needed);
        let mut all = names.to_vec();
        all.extend(
            bits.filter(|bit| !names.contains(bit))
                .map(|bit| -> &'a str { bit }),
        );
        all
    }

    /// The options that leave those mitigations out, and keep all others as they are.
    pub fn leaving_out(&self, names: &[&str]) -> String {
        let would_move = |default: &&DependentDefault| {
            let setting = &default.setting;
            let is_left_out = names.contains(&setting.name);
            names.contains(&default.follows)
                && !is_left_out
                && self.value(setting).is_some() == default.is_on
                && self.shown.contains(&setting.scope)
                && !self.lacking.contains(&setting.name)
                // Such a Xen may not know the word, and its log could not show the effect.
                && !(setting.name == "verw" && self.says_md_clear)
        };
        let kept = DEPENDENT_DEFAULTS.iter().filter(would_move);
        let kept = kept.map(|default| format!("spec-ctrl={}", default.kept_by));
        [self.off(names)].into_iter().chain(kept).join(" ")
    }

    /// The options that turn those mitigations off, whatever defaults that moves.
    fn off(&self, names: &[&str]) -> String {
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
        // Given one of these two, Xen turns the other on. So both are always given.
        if names.contains(&THUNK) || names.contains(&"ibrs") {
            let kept = |name| {
                self.value(&Setting {
                    name,
                    scope: Scope::Xen,
                })
                .filter(|_| !names.contains(&name))
            };
            controls.extend(
                self.has_thunks
                    .then(|| format!("{THUNK}={}", kept(THUNK).unwrap_or("jmp"))),
            );
            controls.push(kept("ibrs").map_or("no-ibrs", |_| "ibrs").into());
        }
        const START: &str = "spec-ctrl=";
        let lists = controls.into_iter().coalesce(|list: String, word| {
            match START.len() + list.len() + 1 + word.len() <= LONGEST_FOR_XEN {
                true => Ok(format!("{list},{word}")),
                false => Err((list, word)),
            }
        });
        options.extend(lists.map(|list| format!("{START}{list}")));
        options.join(" ")
    }

    /// The first word of the options that these mitigations belie, and the setting that does.
    pub fn contradiction<'a>(&self, options: &'a Options) -> Option<(Setting, Demand<'a>)> {
        demands(options).into_iter().find(|(setting, demand)| {
            self.shown.contains(&setting.scope)
                && !demand.where_possible
                && self.value(setting) != demand.value
                && !(demand.value.is_some() && self.has_no_use_for(setting))
        })
    }

    /// Whether Xen leaves it out of the log even when it is asked for, and means no refusal.
    fn has_no_use_for(&self, setting: &Setting) -> bool {
        let is_on = |name, scope| self.value(&Setting { name, scope }).is_some();
        match (setting.name, setting.scope) {
            // L1D_FLUSH clears the same buffers.
            ("verw", Scope::Hvm) => is_on("l1d-flush", Scope::Xen),
            // On AMD, PV guests get no MSR_SPEC_CTRL.
            ("msr-sc", Scope::Pv) => is_on("msr-sc", Scope::Hvm),
            // The log cannot show these to be on without their control.
            ("gds-mit" | "bp-spec-reduce", _) => true,
            _ => false,
        }
    }

    /// What is to be expected with those options added. Of the defaults that they move, only those
    /// of `spec-ctrl=no` are foreseen.
    pub fn with(&self, options: &Options) -> Self {
        let mut changed = self.clone();
        if controls(options).any(|word| boolean(word) == Some(false)) {
            (changed.on).retain(|setting, _| !["xpti", "pv-l1tf"].contains(&setting.name));
        }
        for (Setting { name, scope }, demand) in demands(options) {
            if self.shown.contains(&scope) && !self.lacking.contains(&name) {
                changed.set(name, scope, demand.value);
            }
        }
        changed
    }

    /// The words on whose settings all those states agree.
    pub fn idle_words(options: &Options, states: &[Self]) -> Vec<String> {
        let moves =
            |setting: &Setting| !states.iter().map(|state| state.value(setting)).all_equal();
        let moved = states.iter().flat_map(|state| state.on.keys());
        let moved = moved.filter(|it| moves(it)).map(|it| it.name).collect_vec();
        let matters = |setting: &Setting| {
            moves(setting)
                || moved.iter().any(|other| is_held_for(setting.name, other))
                || states
                    .iter()
                    .any(|state| !state.shown.contains(&setting.scope) && setting.name == "xpti")
        };
        let by_word = demands(options)
            .into_iter()
            .into_group_map_by(|(_, demand)| (demand.option, demand.word));
        let idle = by_word
            .into_iter()
            .filter(|(_, asked)| !asked.iter().any(|(setting, _)| matters(setting)));
        idle.map(|((option, word), _)| format!("{option}={word}"))
            .sorted()
            .collect()
    }

    /// The words of `spec-ctrl=` that Xen, up to 4.20, would reject.
    pub fn unknown_words(options: &Options) -> impl Iterator<Item = &str> {
        controls(options).filter(|word| {
            speculation_control(word).0.is_empty() && !UNLOGGED.contains(&name_of(word))
        })
    }

    /// Every name that [`Self::names`] can give.
    pub fn known_names() -> Vec<&'static str> {
        let all = OF_XEN.into_iter().chain(OF_GUESTS).chain(BY_FEATURE);
        let of_spec_ctrl = all.map(|(name, _)| name);
        ["xpti", "pv-l1tf", "tsx", THUNK]
            .into_iter()
            .chain(of_spec_ctrl)
            .collect()
    }

    /// Each setting that differs in `other`, and what it is there: `on`, `off` or a value.
    pub fn changes_in<'a>(&self, other: &'a Self) -> Vec<(Setting, &'a str)> {
        let settings = self.on.keys().merge(other.on.keys()).dedup();
        let changed = settings.filter(|setting| self.value(setting) != other.value(setting));
        changed
            .map(|setting| (*setting, other.value(setting).unwrap_or("off")))
            .collect()
    }
}

#[cfg(test)]
mod tests;
