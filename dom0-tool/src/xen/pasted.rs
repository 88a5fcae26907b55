//! Recovers the output of `xl info` and `xl dmesg` from text that was pasted into a mail or a log,
//! where it may be quoted, indented, time-stamped or wrapped.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{BootLog, XlInfo};

const PREFIX: &str = "(XEN) ";
/// Mail programs and terminals wrap at a width between these.
const MIN_WRAP_WIDTH: usize = 64;
const MAX_WRAP_WIDTH: usize = 100;

/// Rejoins wrapped lines, and drops unrelated ones. If a line starts a record, `record_start`
/// returns the line without any prefix.
fn unwrap_records<'a>(text: &'a str, record_start: impl Fn(&'a str) -> Option<&'a str>) -> String {
    let unquoted = |line: &'a str| line.trim_start_matches(['>', ' ', '\t']);
    let lines = text.lines().collect_vec();
    let first_lines = lines
        .iter()
        .filter(|line| record_start(unquoted(line)).is_some());
    let widest = first_lines.map(|line| line.len()).max().unwrap_or(0);
    // Each kept line is paired with the width of the line that it continues, if any.
    let (mut kept, mut last_width) = (Vec::new(), None);
    for line in lines {
        let rest = unquoted(line);
        // Lines from guests and from dom0's Linux may be interleaved with Xen's.
        let is_other = rest.is_empty() || rest.starts_with('[') || rest.starts_with("(d");
        let word = rest.split(' ').next().unwrap_or_default();
        let did_not_fit =
            |width: &usize| widest <= MAX_WRAP_WIDTH && width + 1 + word.len() > MIN_WRAP_WIDTH;
        let entry = match (record_start(rest), last_width.filter(did_not_fit)) {
            (Some(start), _) => Some((start, None)),
            (None, Some(width)) if !is_other => Some((line.trim_start_matches('>'), Some(width))),
            (None, _) => None,
        };
        last_width = entry.map(|_| line.len());
        kept.extend(entry);
    }
    // A terminal wraps at a fixed column, even within a word, so its lines are joined with no
    // space.
    let widths = kept.iter().filter_map(|(_, width)| *width).collect_vec();
    let is_by_column = widths.len() > 1 && widths.iter().all_equal();
    let parts = kept.into_iter().flat_map(|(part, width)| match width {
        None => ["\n", part],
        Some(_) if is_by_column => ["", part],
        Some(_) => [" ", part.trim_start()],
    });
    parts
        .chain(["\n"])
        .collect::<String>()
        .trim_start()
        .to_owned()
}

/// Extracts Xen's lines from pasted `xl dmesg` output, which must cover exactly one boot.
pub fn log(text: &str) -> Result<String> {
    let log = unwrap_records(text, |line| Some(&line[line.find(PREFIX)?..]));
    ensure!(
        !log.is_empty(),
        "it has no line that starts with `(XEN)`; save what `xl dmesg` prints"
    );
    let boots = BootLog(&log).boots();
    ensure!(
        boots <= 1,
        "the log covers {boots} boots; keep only the lines of one boot"
    );
    Ok(log)
}

/// Parses pasted `xl info` output.
pub fn info(text: &str) -> Result<XlInfo> {
    let is_key = |key: &str| key.bytes().all(|it| it.is_ascii_lowercase() || it == b'_');
    let is_field = |line: &&str| {
        line.split_once(':')
            .is_some_and(|it| is_key(it.0.trim_end()) && (it.1.is_empty() || it.1.starts_with(' ')))
    };
    XlInfo::parse(&unwrap_records(text, |line| Some(line).filter(is_field)))
}

/// Fails if the two outputs disagree on Xen's version or command line.
pub fn check_one_boot(info: &XlInfo, log: &BootLog<'_>) -> Result<()> {
    for (what, in_info, in_log) in [
        ("version", &info.version, log.version()),
        ("command line", &info.command_line, log.command_line()),
    ] {
        let in_log = in_log.unwrap_or(in_info);
        ensure!(
            in_info.replace(' ', "") == in_log.replace(' ', ""),
            "`xl info` and `xl dmesg` come from different boots: Xen's {what} is `{in_info}` in one and \
             `{in_log}` in the other; save both again"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LOG: &str = include_str!("../../tests/samples/xl-dmesg-xpti-on.txt");
    const INFO: &str = include_str!("../../tests/samples/xl-info.txt");

    fn prefixed(text: &str, prefix: &str) -> String {
        text.lines()
            .map(|line| format!("{prefix}{line}\n"))
            .join("")
    }

    fn wrapped(text: &str, width: usize) -> String {
        let options = textwrap::Options::new(width).break_words(false);
        textwrap::fill(
            text,
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        )
    }

    #[test]
    fn a_log_reads_the_same_however_it_was_passed_on() {
        let words = |text: &str| {
            log(text)
                .unwrap()
                .lines()
                .map(|it| it.split_whitespace().join(" "))
                .collect_vec()
        };
        let by_column = LOG.lines().flat_map(|line| line.as_bytes().chunks(80));
        for form in [
            prefixed(LOG, "> > "),
            prefixed(LOG, "    "),
            prefixed(LOG, "[2026-03-01 10:00:00] "),
            wrapped(LOG, 72),
            prefixed(&wrapped(LOG, 72), "> "),
            by_column.map(String::from_utf8_lossy).join("\n"),
        ] {
            assert_eq!(words(&form), words(LOG));
        }
        assert!(
            log(&LOG.repeat(2))
                .unwrap_err()
                .to_string()
                .contains("2 boots")
        );
    }

    #[test]
    fn xl_info_reads_the_same_however_it_was_passed_on() {
        for form in [prefixed(INFO, "> "), wrapped(INFO, 72)] {
            assert_eq!(info(&form).unwrap(), XlInfo::parse(INFO).unwrap());
        }
    }

    #[test]
    fn a_log_of_another_boot_is_refused() {
        let info = info(INFO).unwrap();
        let log = |options| {
            format!(
                "(XEN) Xen version {} (a@b)\n(XEN) Command line: {options}\n",
                info.version
            )
        };
        assert!(check_one_boot(&info, &BootLog(&log(&*info.command_line))).is_ok());
        assert!(check_one_boot(&info, &BootLog(&log("xpti=false"))).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_refused_or_gives_only_lines_of_xen(text in r"((> |\(XEN\) )?[a-zé\[ ]{0,80}\n){0,8}") {
            if let Ok(log) = log(&text) {
                prop_assert!(log.lines().all(|line| line.starts_with(PREFIX)));
            }
        }
    }
}
