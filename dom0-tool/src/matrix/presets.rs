//! The matrices that are built into the binary.

macro_rules! matrices {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../xen-configs/", $name, ".toml")))),*]
    };
}

/// Name and text. The first line of each is a comment that says what it asks.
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
    let name = super::document::normal(name);
    let found = MATRICES.iter().find(|(known, _)| *known == name);
    found.map(|&(_, text)| text)
}
