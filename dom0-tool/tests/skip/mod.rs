//! The one way for a test to leave something out. Each test target that needs it includes this file.
#![cfg(test)]

use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Allowed {
    reason: String,
    tests: Vec<String>,
}

/// Says that the calling test goes without `lacking`. With `CI=true` that fails the test, unless
/// allowed.toml lists the two together.
#[track_caller]
pub fn skip(lacking: &str) {
    // The harness names each test's thread after it.
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let list: BTreeMap<String, Allowed> = toml::from_str(include_str!("allowed.toml")).unwrap();
    let names_it = |allowed: &&Allowed| allowed.tests.iter().any(|name| name == test);
    let allowed = list.get(lacking).filter(names_it);
    assert!(
        allowed.is_some() || std::env::var_os("CI").is_none_or(|ci| ci != "true"),
        "{test} lacks {lacking}, and CI may not skip it; have scripts/setup provide that, or give \
         the reason in dom0-tool/tests/skip/allowed.toml"
    );
    let reason = allowed.map_or("", |allowed| &allowed.reason);
    // The harness captures eprintln!, but not this.
    writeln!(io::stderr(), "SKIPPED: {test} lacks {lacking}. {reason}").unwrap();
}
