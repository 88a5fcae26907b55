//! What options ask of the mitigations. `spec-ctrl=` is parsed as Xen's `parse_spec_ctrl()` does it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{BHB_SEQUENCE, BY_FEATURE, OF_GUESTS, OF_XEN, ON, Scope, Setting, THUNK};
use crate::xen::options::{Options, boolean, name_of};

/// What `spec-ctrl=no` leaves to Xen's defaults.
const OUTLAST_NO: [&str; 3] = ["stibp", "psfd", "bhi-dis-s"];
/// What `spec-ctrl=no-xen` leaves besides.
const OUTLAST_NO_XEN: [&str; 2] = ["msr-sc", "eager-fpu"];

/// What one word of an option asks of one setting.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand<'a> {
    /// `spec-ctrl` or `xpti`, for instance.
    pub option: &'static str,
    /// One item of that option's list.
    pub word: &'a str,
    /// `None` is off.
    pub(super) value: Option<&'a str>,
    /// The word covers several settings, of which the CPU may have only some.
    pub(super) where_possible: bool,
}

pub(super) fn controls(options: &Options) -> impl Iterator<Item = &str> {
    options.values("spec-ctrl").flat_map(|list| list.split(','))
}

/// The last word on each setting. Words that Xen does not know, or gives no line, ask nothing.
pub(super) fn demands(options: &Options) -> BTreeMap<Setting, Demand<'_>> {
    let mut all = BTreeMap::new();
    for option in ["spec-ctrl", "xpti", "pv-l1tf"] {
        for word in options.values(option).flat_map(|list| list.split(',')) {
            let (settings, value) = match option {
                "spec-ctrl" => speculation_control(word),
                _ => by_domain(option, word),
            };
            let where_possible = value.is_some() && matches!(name_of(word), "pv" | "hvm");
            for setting in settings {
                if word == "default" {
                    all.remove(&setting);
                } else {
                    all.insert(
                        setting,
                        Demand {
                            option,
                            word,
                            value,
                            where_possible,
                        },
                    );
                }
            }
        }
    }
    all
}

/// `name`, `no-name` or `name=BOOLEAN`, as `parse_boolean()` reads them.
fn switch(word: &str) -> Option<Option<&'static str>> {
    let is_on = match word.split_once('=') {
        Some((_, value)) => boolean(value)?,
        None => !word.starts_with("no-"),
    };
    Some(is_on.then_some(ON))
}

fn by_domain(name: &'static str, word: &str) -> (Vec<Setting>, Option<&'static str>) {
    let (scopes, value) = match (name_of(word), switch(word), boolean(word)) {
        ("dom0", Some(value), _) => (&[Scope::Dom0][..], value),
        ("domu", Some(value), _) => (&[Scope::DomU][..], value),
        ("" | "default", ..) => (&[Scope::Dom0, Scope::DomU][..], Some(ON)),
        (.., Some(is_on)) => (&[Scope::Dom0, Scope::DomU][..], is_on.then_some(ON)),
        _ => (&[][..], None),
    };
    (
        scopes
            .iter()
            .map(|&scope| Setting { name, scope })
            .collect(),
        value,
    )
}

pub(super) fn speculation_control(word: &str) -> (Vec<Setting>, Option<&str>) {
    let of_xen = OF_XEN
        .map(|(name, _)| name)
        .into_iter()
        .chain(BY_FEATURE.map(|(name, _)| name))
        .chain([THUNK])
        .map(|name| Setting {
            name,
            scope: Scope::Xen,
        });
    let of_guests = (OF_GUESTS
        .into_iter()
        .cartesian_product([Scope::Pv, Scope::Hvm]))
    .map(|((name, _), scope)| Setting { name, scope });
    let those = |wanted: &dyn Fn(&Setting) -> bool| {
        of_xen
            .clone()
            .chain(of_guests.clone())
            .filter(wanted)
            .collect()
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
    match (name, switch(word)) {
        _ if boolean(word) == Some(false) => (those(&|it| !OUTLAST_NO.contains(&it.name)), None),
        ("xen", Some(None)) => (
            those(&|it| !OUTLAST_NO.contains(&it.name) && !OUTLAST_NO_XEN.contains(&it.name)),
            None,
        ),
        ("pv" | "hvm", Some(value)) => (
            those(&|it| Some(it.scope) == scope_of(word) && it.name != "eager-fpu"),
            value,
        ),
        (THUNK, _) => (
            those(&|it| it.name == THUNK),
            Some(rest).filter(|thunk| *thunk != "jmp"),
        ),
        (BHB_SEQUENCE, _) => (
            vec![Setting {
                name: BHB_SEQUENCE,
                scope: Scope::Xen,
            }],
            Some(rest).filter(|sequence| *sequence != "none"),
        ),
        (_, Some(value)) => (those(&|it| it.name == name), value),
        (_, None) => (
            those(&|it| it.name == name && Some(it.scope) == scope_of(rest)),
            switch(rest).flatten(),
        ),
    }
}
