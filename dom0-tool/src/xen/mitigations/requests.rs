//! Works out which mitigation settings a set of boot options requests. `spec-ctrl=` is parsed in
//! the same way as by Xen's `parse_spec_ctrl()`.

use std::collections::BTreeMap;

use super::{
    BHB_SEQUENCE, GUEST_LOG_WORDS, MICROCODE_FEATURES, MitigationSetting, ON, Scope, THUNK,
    XEN_LOG_WORDS,
};
use crate::xen::options::{Options, boolean, name_of};

/// The mitigations that `spec-ctrl=no` leaves at Xen's defaults.
const KEPT_BY_NO: [&str; 3] = ["stibp", "psfd", "bhi-dis-s"];
/// The further mitigations that `spec-ctrl=no-xen` leaves at their defaults.
const KEPT_BY_NO_XEN: [&str; 2] = ["msr-sc", "eager-fpu"];

/// The value that one word of a boot option requests for one setting.
#[derive(Clone, Debug, PartialEq)]
pub struct OptionRequest<'a> {
    /// The option's name, such as `spec-ctrl` or `xpti`.
    pub option: &'static str,
    /// One item of that option's list.
    pub word: &'a str,
    /// The requested value. `None` means off.
    pub(super) value: Option<&'a str>,
    /// Whether the word enables a group of settings, of which the CPU may support only some.
    pub(super) where_possible: bool,
}

pub(super) fn spec_ctrl_words(options: &Options) -> impl Iterator<Item = &str> {
    options.values("spec-ctrl").flat_map(|list| list.split(','))
}

/// Returns the last request for each setting. Words that are unknown or never logged are ignored.
pub(super) fn requests(options: &Options) -> BTreeMap<MitigationSetting, OptionRequest<'_>> {
    let mut all = BTreeMap::new();
    for option in ["spec-ctrl", "xpti", "pv-l1tf"] {
        for word in options.values(option).flat_map(|list| list.split(',')) {
            let (settings, value) = match option {
                "spec-ctrl" => parse_spec_ctrl(word),
                _ => parse_per_domain(option, word),
            };
            let where_possible = value.is_some() && matches!(name_of(word), "pv" | "hvm");
            let request = OptionRequest {
                option,
                word,
                value,
                where_possible,
            };
            for setting in settings {
                match word {
                    "default" => all.remove(&setting),
                    _ => all.insert(setting, request.clone()),
                };
            }
        }
    }
    all
}

/// Parses `name`, `no-name` or `name=BOOLEAN` like Xen's `parse_boolean()`. The outer `None` means
/// that the value is not a boolean, and the inner `None` means off.
fn parse_boolean(word: &str) -> Option<Option<&'static str>> {
    let is_on = match word.split_once('=') {
        Some((_, value)) => boolean(value)?,
        None => !word.starts_with("no-"),
    };
    Some(is_on.then_some(ON))
}

/// Parses one word of `xpti=` or `pv-l1tf=` into the settings that it affects and their value.
fn parse_per_domain(
    name: &'static str,
    word: &str,
) -> (Vec<MitigationSetting>, Option<&'static str>) {
    let (scopes, value) = match (name_of(word), parse_boolean(word), boolean(word)) {
        ("dom0", Some(value), _) => (&[Scope::Dom0][..], value),
        ("domu", Some(value), _) => (&[Scope::DomU][..], value),
        ("" | "default", ..) => (&[Scope::Dom0, Scope::DomU][..], Some(ON)),
        (.., Some(is_on)) => (&[Scope::Dom0, Scope::DomU][..], is_on.then_some(ON)),
        _ => (&[][..], None),
    };
    let settings = scopes.iter().map(|scope| scope.setting(name));
    (settings.collect(), value)
}

/// Lists every setting that `spec-ctrl=` can turn on or off.
fn spec_ctrl_settings() -> impl Iterator<Item = MitigationSetting> {
    let global = XEN_LOG_WORDS
        .into_iter()
        .chain(MICROCODE_FEATURES)
        .map(|(name, _)| name);
    let global = global.chain([THUNK]).map(|name| Scope::Xen.setting(name));
    let pv_and_hvm = |(name, _)| [Scope::Pv.setting(name), Scope::Hvm.setting(name)];
    global.chain(GUEST_LOG_WORDS.into_iter().flat_map(pv_and_hvm))
}

/// Parses one word of `spec-ctrl=` into the settings that it affects and their value.
pub(super) fn parse_spec_ctrl(word: &str) -> (Vec<MitigationSetting>, Option<&str>) {
    let select = |include: &dyn Fn(&MitigationSetting) -> bool| {
        spec_ctrl_settings().filter(include).collect()
    };
    let scope_of = |word: &str| match name_of(word) {
        "pv" => Some(Scope::Pv),
        "hvm" => Some(Scope::Hvm),
        _ => None,
    };
    let name = match name_of(word) {
        "md-clear" => "verw",
        name => name,
    };
    let rest = word.split_once('=').map_or("", |(_, rest)| rest);
    match (name, parse_boolean(word)) {
        _ if boolean(word) == Some(false) => (select(&|it| !KEPT_BY_NO.contains(&it.name)), None),
        ("xen", Some(None)) => (
            select(&|it| !KEPT_BY_NO.contains(&it.name) && !KEPT_BY_NO_XEN.contains(&it.name)),
            None,
        ),
        ("pv" | "hvm", Some(value)) => (
            select(&|it| Some(it.scope) == scope_of(word) && it.name != "eager-fpu"),
            value,
        ),
        (THUNK, _) => (
            select(&|it| it.name == THUNK),
            Some(rest).filter(|thunk| *thunk != "jmp"),
        ),
        (BHB_SEQUENCE, _) => (
            vec![Scope::Xen.setting(BHB_SEQUENCE)],
            Some(rest).filter(|sequence| *sequence != "none"),
        ),
        (_, Some(value)) => (select(&|it| it.name == name), value),
        (_, None) => (
            select(&|it| it.name == name && Some(it.scope) == scope_of(rest)),
            parse_boolean(rest).flatten(),
        ),
    }
}
