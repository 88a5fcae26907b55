//! Reads pCPU 0's frequency scaling and idle states with `xenpm`.

use super::info::field;
use super::{TOOL_TIMEOUT, Tools};
use crate::sys::process;

/// The host's power management. A field is `None` if Xen does not control or report it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Power {
    pub governor: Option<String>,
    pub turbo: Option<bool>,
    /// The deepest C-state that an idle pCPU may enter, as Xen numbers them.
    pub deepest_c_state: Option<u32>,
}

impl Tools {
    pub fn power(&self) -> Power {
        let ask = |what| process::run(self.command("xenpm").args([what, "0"]), TOOL_TIMEOUT);
        let answers =
            ["get-cpufreq-para", "get-cpuidle-states"].map(|what| ask(what).unwrap_or_default());
        Power::parse(&answers.concat())
    }
}

impl Power {
    fn parse(text: &str) -> Self {
        let value = |key| field::<String>(text, key).ok();
        let number = |key| value(key)?.trim_start_matches('C').parse::<u32>().ok();
        // The total includes C0.
        let deepest = number("total C-states").and_then(|total| total.checked_sub(1));
        Self {
            governor: value("current_governor"),
            turbo: value("turbo mode").map(|mode| mode == "enabled"),
            deepest_c_state: deepest
                .map(|deepest| deepest.min(number("Max possible C-state").unwrap_or(deepest))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Composed from the format strings of `tools/misc/xenpm.c`.
    #[test]
    fn reads_the_governor_turbo_and_the_limit_on_c_states() {
        let text = "current_governor     : ondemand\nturbo mode           : disabled or n/a\n\
                    All C-states allowed\n\ntotal C-states       : 5\n";
        let expected = Power {
            governor: Some("ondemand".into()),
            turbo: Some(false),
            deepest_c_state: Some(4),
        };
        assert_eq!(Power::parse(text), expected);
        let limited = text.replace("All C-states allowed", "Max possible C-state: C1");
        assert_eq!(Power::parse(&limited).deepest_c_state, Some(1));
        assert_eq!(Power::parse(""), Power::default());
    }
}
