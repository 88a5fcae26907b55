//! Prepares Xen's `.config`, and checks that Kconfig accepted every requested option.

use std::collections::BTreeMap;

/// Kconfig derives these options from the toolchain. A `.config` from another machine has other
/// values for them, which is not an error.
const TOOLCHAIN_PREFIXES: [&str; 6] = ["CC_", "GCC_", "CLANG_", "AS_", "LD_", "ARCH_DEFCONFIG"];
const MAX_LISTED: usize = 5;

/// Returns the last value of each option. An option that "is not set" has the value `n`.
fn values(config: &str) -> BTreeMap<&str, &str> {
    let lines = config.lines().map(str::trim);
    let options = lines.filter_map(|line| match line.strip_prefix("# CONFIG_") {
        Some(rest) => Some((rest.strip_suffix(" is not set")?, "n")),
        None => line.strip_prefix("CONFIG_")?.split_once('='),
    });
    options.collect()
}

/// Turns `CONFIG_DEBUG` off unless `config` sets it. Xen's development branches default to debug
/// builds.
pub fn release_unless_set(config: &str) -> String {
    match values(config).contains_key("DEBUG") {
        true => config.into(),
        false => format!("# CONFIG_DEBUG is not set\n{config}"),
    }
}

/// Names the first few options of `requested` that have a different value in `completed`.
pub fn rejected_options(requested: &str, completed: &str) -> Option<String> {
    let completed = values(completed);
    let is_rejected = |(name, value): &(&str, &str)| {
        completed.get(name).unwrap_or(&"n") != value
            && !TOOLCHAIN_PREFIXES
                .iter()
                .any(|start| name.starts_with(start))
    };
    let rejected = values(requested).into_iter().filter(is_rejected);
    let rejected = Vec::from_iter(rejected.map(|(name, value)| format!("CONFIG_{name}={value}")));
    match rejected.len() {
        0 => None,
        1..=MAX_LISTED => Some(rejected.join(", ")),
        all => Some(format!(
            "{} and {} more",
            rejected[..MAX_LISTED].join(", "),
            all - MAX_LISTED
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_is_dropped_changed_or_left_on_is_named() {
        let requested =
            "CONFIG_A=y\r\nCONFIG_B=64\n# CONFIG_C is not set\nCONFIG_D=n\nCONFIG_GCC_VERSION=1\n";
        assert_eq!(
            rejected_options(requested, "CONFIG_B=64\nCONFIG_A=y\n"),
            None
        );
        assert_eq!(
            rejected_options(requested, "CONFIG_B=256\nCONFIG_C=y\n").unwrap(),
            "CONFIG_A=y, CONFIG_B=64, CONFIG_C=n"
        );
    }

    #[test]
    fn debug_information_makes_no_debug_build() {
        let debug = |config| values(&release_unless_set(config))["DEBUG"].to_owned();
        assert_eq!(
            [debug("CONFIG_DEBUG_INFO=y"), debug("CONFIG_DEBUG=y")],
            ["n", "y"]
        );
    }
}
