//! The regular expressions that find figures in a user's output.

use regex_lite::{Captures, Regex, RegexBuilder};

use crate::capture::{gap, is_gap};
use crate::reading::{first_and_last_lines, number, quote};
use crate::{Output, ReadError};

const LONGEST_PATTERN: usize = 1024;
/// The number of bytes that are kept from each end of a long output.
const KEPT_END: usize = 96 * 1024;
/// The longest match that is kept from the middle of a long output. The whole lines around a match
/// are kept if they fit in this length.
const LONGEST_MATCH: usize = 1024;

pub struct Pattern(Regex);

impl Pattern {
    /// Compiles a pattern. The error completes the sentence "`pattern` must be ...".
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST_PATTERN {
            return Err(format!("at most {LONGEST_PATTERN} bytes long"));
        }
        let regex = RegexBuilder::new(text)
            .multi_line(true)
            .crlf(true)
            .size_limit(1 << 18)
            .build()
            .map_err(|error| format!("a regular expression ({error})"))?;
        match regex.captures_len() - 1 {
            1 => Ok(Self(regex)),
            groups => Err(format!(
                "a regular expression with one group around the figure, such as \
                 'Time: ([0-9.]+)'; it has {groups} (write others as (?:...))"
            )),
        }
    }

    /// Reads the number in the last match, because progress lines come before results. stderr is
    /// searched only if stdout has no match.
    pub fn read(&self, output: &Output) -> Result<f64, ReadError> {
        let streams = [&output.stdout, &output.stderr];
        let last = |text: &String| {
            let text = without_gaps(text);
            let groups = self.0.captures_iter(&text).last()?;
            Some(number(groups.get(1)?.as_str().trim(), &groups[0]))
        };
        streams.into_iter().find_map(last).unwrap_or_else(|| {
            let printed = match streams
                .into_iter()
                .find_map(|text| first_and_last_lines(text))
            {
                Some(printed) => format!("the command printed {printed}"),
                None => "the command printed nothing".to_owned(),
            };
            let pattern = quote(self.0.as_str());
            Err(ReadError::Missing(format!(
                "match for the pattern {pattern}; {printed}"
            )))
        })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

fn without_gaps(text: &str) -> String {
    (text.split_inclusive('\n').filter(|it| !is_gap(it))).collect()
}

/// Shortens a long output. It keeps whole lines from both ends, and each pattern's last match from
/// the middle.
pub fn abridge(text: String, patterns: &[Pattern]) -> Result<String, String> {
    if text.len() <= 2 * KEPT_END {
        return Ok(text);
    }
    let (bytes, is_break) = (text.as_bytes(), |byte: &u8| b"\n\r".contains(byte));
    let head = bytes[..KEPT_END].iter().rposition(is_break).unwrap_or(0);
    let late = bytes.len() - KEPT_END;
    let tail = (bytes[late..].iter().position(is_break)).map_or(bytes.len(), |at| late + at + 1);
    let lost = patterns.iter().filter(|it| !it.matches(&text[tail..]));
    let last = lost.filter_map(|it| Some((it, it.0.captures_iter(&text).last()?)));
    let last: Vec<_> = last.collect();
    let mut found: Vec<_> = last.iter().filter_map(|(_, it)| it.get(0)).collect();
    found.sort_by_key(regex_lite::Match::start);
    let mut kept = text[..head].to_owned() + &gap(tail - head);
    for found in found {
        if found.len() > LONGEST_MATCH {
            return Err(format!(
                "a pattern matches over {LONGEST_MATCH} bytes in the middle of a long output; make it match less"
            ));
        }
        let (before, after) = (&bytes[..found.start()], &bytes[found.end()..]);
        let start = before.iter().rposition(is_break).map_or(0, |at| at + 1);
        let end = found.end() + after.iter().position(is_break).unwrap_or(after.len());
        kept += match &text[start..end] {
            lines if lines.len() <= LONGEST_MATCH => lines,
            _ => found.as_str(),
        };
        // A pattern may need to match the end of the line.
        kept.push('\n');
    }
    kept += &text[tail..];
    let read = without_gaps(&kept);
    let figure = |groups: &Captures| groups.get(1).map(|it| it.as_str().to_owned());
    for (pattern, groups) in &last {
        let now = pattern.0.captures_iter(&read).last();
        if now.and_then(|it| figure(&it)) != figure(groups) {
            return Err(format!(
                "the pattern {} would read another figure once this long output is cut; print less",
                quote(pattern.0.as_str())
            ));
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pattern: &str, text: String) -> f64 {
        let patterns = [Pattern::new(pattern).unwrap()];
        let stdout = abridge(text, &patterns).unwrap();
        assert!(stdout.len() < 2 * KEPT_END + 100);
        let output = Output {
            stdout,
            ..Output::default()
        };
        patterns[0].read(&output).unwrap()
    }

    #[test]
    fn the_last_match_is_read_wherever_a_long_output_has_it() {
        for filler in ["some progress é\n", "one long line "] {
            let filler = filler.repeat(20_000);
            let middle = format!("took 1 s\n{filler}took 2 s{filler}");
            assert_eq!(read("took ([0-9]+) s", middle.clone()), 2.0);
            assert_eq!(read("([0-9]+)", middle.clone()), 2.0);
            assert_eq!(read("took ([0-9]+) s", middle + "\ntook 3 s"), 3.0);
        }
    }

    #[test]
    fn one_patterns_match_does_not_become_anothers() {
        let patterns =
            ["^time: ([0-9.]+)", "time: ([0-9.]+) ms"].map(|it| Pattern::new(it).unwrap());
        let filler = "progress\n".repeat(20_000);
        let cut = |what: &str| {
            let text = format!("{filler}time: 12.5 s\n{what} time: 3 ms\n{filler}");
            abridge(text, &patterns)
        };
        let output = Output {
            stdout: cut("commit").unwrap(),
            ..Output::default()
        };
        assert_eq!(
            patterns.each_ref().map(|it| it.read(&output)),
            [Ok(12.5), Ok(3.0)]
        );
        assert!(
            cut(&"x".repeat(2000))
                .unwrap_err()
                .contains("another figure")
        );
    }

    #[test]
    fn no_figure_is_cut_in_two() {
        for padding in KEPT_END - 12..KEPT_END {
            let text = format!(
                "{}123456789\n{}",
                "x".repeat(2 * KEPT_END),
                "y".repeat(padding)
            );
            assert_eq!(read("([0-9]+)", text), 123_456_789.0);
        }
    }
}
