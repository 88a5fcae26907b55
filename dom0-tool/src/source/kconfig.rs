//! The configuration that a build is given, and whether Kconfig kept it.

use std::collections::BTreeMap;

/// Kconfig works these out from the toolchain, so a whole `.config` has another machine's.
const DETECTED: [&str; 6] = ["CC_", "GCC_", "CLANG_", "AS_", "LD_", "ARCH_DEFCONFIG"];
const MOST_NAMED: usize = 5;

/// Each option's last value. One that is not set has `n`.
fn values(config: &str) -> BTreeMap<&str, &str> {
    let lines = config.lines().map(str::trim);
    let options = lines.filter_map(|line| match line.strip_prefix("# CONFIG_") {
        Some(rest) => Some((rest.strip_suffix(" is not set")?, "n")),
        None => line.strip_prefix("CONFIG_")?.split_once('='),
    });
    options.collect()
}

/// Xen's development branches are debug builds unless they are told otherwise.
pub fn release_unless_set(config: &str) -> String {
    match values(config).contains_key("DEBUG") {
        true => config.into(),
        false => format!("# CONFIG_DEBUG is not set\n{config}"),
    }
}

/// The first few options of `asked` that have another value in `completed`.
pub fn unmet(asked: &str, completed: &str) -> Option<String> {
    let completed = values(completed);
    let is_unmet = |(name, value): &(&str, &str)| {
        completed.get(name).unwrap_or(&"n") != value
            && !DETECTED.iter().any(|start| name.starts_with(start))
    };
    let lost = values(asked).into_iter().filter(is_unmet);
    let lost = Vec::from_iter(lost.map(|(name, value)| format!("CONFIG_{name}={value}")));
    match lost.len() {
        0 => None,
        1..=MOST_NAMED => Some(lost.join(", ")),
        all => Some(format!(
            "{} and {} more",
            lost[..MOST_NAMED].join(", "),
            all - MOST_NAMED
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_that_is_dropped_changed_or_left_on_is_named() {
        let asked =
            "CONFIG_A=y\r\nCONFIG_B=64\n# CONFIG_C is not set\nCONFIG_D=n\nCONFIG_GCC_VERSION=1\n";
        assert_eq!(unmet(asked, "CONFIG_B=64\nCONFIG_A=y\n"), None);
        assert_eq!(
            unmet(asked, "CONFIG_B=256\nCONFIG_C=y\n").unwrap(),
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
