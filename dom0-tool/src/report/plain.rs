//! Plain text: the terminal's table, and the mail.

use std::path::Path;

use textwrap::{Options, WordSeparator, WordSplitter, WrapAlgorithm};
use unicode_width::UnicodeWidthStr;

use super::document::{Align, Block, Table, printable};
use super::sections::{self, brief, overview, setup, verdicts};
use crate::analysis::{Analysis, Gate};

const GAP: &str = "  ";

struct Page {
    width: usize,
    clean: fn(&str) -> String,
    /// Whether a table has a rule under its headings.
    ruled: bool,
}

const TERMINAL: Page = Page {
    width: 80,
    clean: printable,
    ruled: true,
};
/// Leaves room for quoting in replies.
const MAIL: Page = Page {
    width: 72,
    clean: ascii,
    ruled: true,
};
/// One line a row, however long, for `grep` and `awk`.
const LISTING: Page = Page {
    width: usize::MAX,
    clean: printable,
    ruled: false,
};

/// A table by itself, as commands other than `report` print one: aligned, and never wrapped.
pub fn plain_table(table: &Table) -> String {
    joined(&LISTING.table(table))
}

fn joined(lines: &[String]) -> String {
    lines
        .iter()
        .flat_map(|line| [line.trim_end(), "\n"])
        .collect()
}

pub fn table(analysis: &Analysis, gate: &Gate) -> String {
    TERMINAL.lay_out(&sections::body(analysis, gate))
}

/// `page` is where the whole report is, if anywhere.
pub fn brief_table(analysis: &Analysis, gate: &Gate, page: Option<&Path>) -> String {
    TERMINAL.lay_out(&brief::body(analysis, gate)) + &TERMINAL.pointer(page)
}

pub fn brief_mail(analysis: &Analysis, gate: &Gate, page: Option<&Path>) -> String {
    let mut blocks = brief::body(analysis, gate);
    let signature = format!("Reported by {}.", super::PRODUCER);
    let last: Vec<_> = brief::setup(analysis)
        .into_iter()
        .chain([signature])
        .collect();
    blocks.push(Block::Paragraph(last.join(" ")));
    MAIL.lay_out(&blocks) + &MAIL.pointer(page)
}

/// The slowdowns alone, for a run that is still going.
pub fn interim_table(analysis: &Analysis) -> String {
    let mut blocks = sections::cautions(analysis);
    match &analysis.variant_comparisons[..] {
        [] => {}
        [only] => {
            blocks.push(Block::Heading(verdicts::title(analysis, only)));
            blocks.extend(verdicts::primary_table(analysis, only));
        }
        _ => blocks.extend(overview::tables(analysis)),
    }
    TERMINAL.lay_out(&blocks)
}

pub fn mail(analysis: &Analysis, gate: &Gate) -> String {
    let mut blocks = sections::body(analysis, gate);
    blocks.extend(setup::section(analysis));
    blocks.push(Block::Paragraph(format!(
        "Reported by {}.",
        super::PRODUCER
    )));
    MAIL.lay_out(&blocks)
}

/// Other characters are written as code points, so that different names stay different.
pub(super) fn ascii(text: &str) -> String {
    let shown = |c: char| match c {
        'µ' | 'μ' => "u".into(),
        c if c.is_ascii() => c.to_string(),
        c => c.escape_unicode().to_string(),
    };
    printable(text).chars().map(shown).collect()
}

/// Breaks only at spaces, so that names and options stay whole wherever they fit.
pub(super) fn wrap(text: &str, width: usize, first: &str, later: &str) -> Vec<String> {
    // Keeps `p = 0.05` on one line.
    const BOUND: &str = "p\u{a0}=\u{a0}";
    let text = text.replace("p = ", BOUND);
    let options = Options::new(width)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit)
        .initial_indent(first)
        .subsequent_indent(later);
    textwrap::wrap(&text, options)
        .into_iter()
        .map(|line| line.replace(BOUND, "p = "))
        .collect()
}

/// A point of a sweep that does not fit breaks before its bracket.
fn wrap_cell(cell: &str, width: usize) -> Vec<String> {
    match cell.width() > width {
        true => wrap(&cell.replacen('[', " [", 1), width, "", ""),
        false => vec![cell.into()],
    }
}

impl Page {
    fn lay_out(&self, blocks: &[Block]) -> String {
        let text = |block| joined(&self.lines(block));
        blocks.iter().map(text).collect::<Vec<String>>().join("\n")
    }

    /// Never wrapped, so that it can be copied.
    fn pointer(&self, page: Option<&Path>) -> String {
        let line =
            |page: &Path| format!("Full report: {}\n", (self.clean)(&page.to_string_lossy()));
        page.map(line).unwrap_or_default()
    }

    fn lines(&self, block: &Block) -> Vec<String> {
        let wrapped =
            |text: &str, first, later| wrap(&(self.clean)(text), self.width, first, later);
        match block {
            Block::Heading(text) => {
                let mut lines = wrapped(text, "", "");
                let widest = lines.iter().map(|line| line.width()).max();
                lines.push("=".repeat(widest.unwrap_or(0)));
                lines
            }
            Block::Paragraph(text) | Block::Caution(text) => wrapped(text, "", ""),
            Block::List(items) => items
                .iter()
                .flat_map(|item| wrapped(item, "  * ", "    "))
                .collect(),
            Block::Facts(title, facts) => {
                let facts = facts.iter().flat_map(|(label, value)| {
                    wrapped(&format!("{label}: {value}"), "  ", "      ")
                });
                wrapped(title, "", "").into_iter().chain(facts).collect()
            }
            Block::Table(table) => self.table(table),
            Block::HeatMap(map) => {
                // The width of a workload's name, and of a cell like `?+10.5%` with its gap.
                let tables = map.tables((self.width - 16) / 9);
                let tables: Vec<_> = tables.map(|table| self.table(&table)).collect();
                tables.join(&String::new())
            }
            Block::Folded(what, _) => wrapped(
                &format!("{what} are folded away; the page and --format json have them."),
                "",
                "",
            ),
        }
    }

    fn table(&self, table: &Table) -> Vec<String> {
        let clean = |text: &String| (self.clean)(text);
        let header: Vec<_> = table
            .columns
            .iter()
            .map(|column| clean(&column.0))
            .collect();
        let rows: Vec<Vec<_>> = table
            .rows
            .iter()
            .map(|row| row.iter().map(clean).collect())
            .collect();
        let aligns: Vec<_> = table.columns.iter().map(|column| column.1).collect();
        let widths = self.fit(&header, &rows, &aligns);

        let lines_of = |row: &[String]| {
            let cells: Vec<_> = row
                .iter()
                .zip(&widths)
                .map(|(cell, &width)| wrap_cell(cell, width))
                .collect();
            let line = |line: usize| {
                let parts = cells
                    .iter()
                    .zip(&widths)
                    .zip(&aligns)
                    .map(|((cell, width), align)| {
                        let text = cell.get(line).map_or("", String::as_str);
                        let padding = " ".repeat(width.saturating_sub(text.width()));
                        match align {
                            Align::Left => format!("{text}{padding}"),
                            Align::Right => format!("{padding}{text}"),
                        }
                    });
                parts.collect::<Vec<_>>().join(GAP)
            };
            (0..cells.iter().map(Vec::len).max().unwrap_or(0))
                .map(line)
                .collect::<Vec<_>>()
        };
        let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
        let rule = self.ruled.then_some(&rule);
        let all = [&header].into_iter().chain(rule).chain(&rows);
        all.flat_map(|row| lines_of(row)).collect()
    }

    /// Narrows the columns until they fit, by the least harmful means first: wrapping headings,
    /// wrapping phrases, breaking long names, and last of all breaking figures.
    fn fit(&self, header: &[String], rows: &[Vec<String>], aligns: &[Align]) -> Vec<usize> {
        const SHORTEST_NAME: usize = 10;
        const NARROWEST: usize = 4;
        let word = |text: &String| text.split(' ').map(str::width).max().unwrap_or(0);
        let stages = |column: usize| {
            let cells = rows.iter().map(|row| &row[column]);
            let whole = cells.clone().map(|cell| cell.width()).max().unwrap_or(0);
            let words = cells
                .map(word)
                .max()
                .unwrap_or(0)
                .max(word(&header[column]));
            let unwrapped = whole.max(words);
            let (wrapped, broken) = match aligns[column] {
                Align::Left => (words, words.min(SHORTEST_NAME)),
                Align::Right => (unwrapped, unwrapped),
            };
            [
                whole.max(header[column].width()),
                unwrapped,
                wrapped,
                broken,
                NARROWEST,
            ]
        };
        let stages: Vec<_> = (0..header.len()).map(stages).collect();
        let mut widths: Vec<_> = stages
            .iter()
            .map(|stages| stages[0].min(self.width))
            .collect();
        let room = self.width - GAP.len() * (header.len() - 1);
        for stage in 1..5 {
            while widths.iter().sum::<usize>() > room {
                let slack = (widths.iter_mut().zip(&stages))
                    .filter(|(width, least)| **width > least[stage]);
                match slack.max_by_key(|(width, _)| **width) {
                    Some((width, _)) => *width -= 1,
                    None => break,
                }
            }
        }
        widths
    }
}
