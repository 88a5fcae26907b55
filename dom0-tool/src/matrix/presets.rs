//! The presets: the matrices in `xen-configs/`, which are compiled into the binary.

macro_rules! matrices {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../xen-configs/", $name, ".toml")))),*]
    };
}

/// The name and text of each preset. The first line of the text is a comment that states the
/// question it answers.
pub const MATRICES: &[(&str, &str)] = matrices![
    "quick",
    "xpti",
    "pcid",
    "xpti-domains",
    "mitigations",
    "spec-ctrl",
    "schedulers",
    "pv-pvh",
    "explain",
    "xen-2018-shape",
    "xen-2018-full",
    "redis-kpti",
    "haproxy-kpti",
    "lsm",
    "dom0-xpti",
    "dom0-build",
    "watching",
    "commits",
];

pub fn find(name: &str) -> Option<&'static str> {
    let name = super::document::normalize(name);
    let found = MATRICES.iter().find(|(known, _)| *known == name);
    found.map(|&(_, text)| text)
}
