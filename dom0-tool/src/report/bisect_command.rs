//! Builds the `xptibench bisect` command that a history or a bisection suggests as the next step.

use std::path::Path;

use itertools::Itertools;

use super::document::printable;
use crate::analysis::Margin;
use crate::sys::files::as_argument;

/// Returns the command, quoted for a shell. Each of `options` is `--name` or `--name=value`.
pub fn bisect_command(repository: &Path, [good, bad]: [&str; 2], options: &[String]) -> String {
    let quoted = options.iter().map(|word| {
        let word = printable(word);
        let (option, value) = word.split_once('=').unwrap_or((&word, ""));
        match shlex::try_quote(value) {
            _ if value.is_empty() => option.to_owned(),
            Ok(plain) if !value.starts_with('-') => format!("{option} {plain}"),
            quoted => format!("{option}={}", quoted.unwrap_or_default()),
        }
    });
    let repository = as_argument(printable(&repository.to_string_lossy()).as_ref());
    let start = format!("xptibench bisect {repository} {good} {bad}");
    [start].into_iter().chain(quoted).join(" ")
}

/// Returns a `--margin` option that is small enough for `bisect` to detect `slowdown`, or `None` if
/// the default margin is small enough.
pub fn margin_option(slowdown: f64, user_margin: Margin) -> Option<String> {
    let margin = (slowdown.ln().abs() / 2.0)
        .exp_m1()
        .min(user_margin.fraction());
    (margin < Margin::default().fraction()).then(|| format!("--margin={:.2}%", margin * 100.0))
}
