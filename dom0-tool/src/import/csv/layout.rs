//! Finds a CSV table's header, which gives the separator and the position of each column.

use csv::{ReaderBuilder, StringRecord};
use itertools::Itertools;
use strum::VariantArray;

use super::{COUNT_PREFIX, Column, CsvError};
use crate::dataset::{Text, Warning};
use crate::import::names::quote;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header must be within this many lines of the top. Titles and comments may come before it.
pub(super) const MAX_HEADER_LINE: usize = 100;
const MAX_HEADER_BYTES: usize = 1 << 16;

pub(super) struct CsvLayout<'t> {
    pub separator: u8,
    pub header: StringRecord,
    positions: [Option<usize>; Column::VARIANTS.len()],
    /// The text below the header. `lines_above` is the number of lines before that text.
    body: &'t str,
    lines_above: u32,
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder
        .has_headers(false)
        .flexible(true)
        .delimiter(separator);
    builder.from_reader(text.as_bytes())
}

/// Trims a cell. The CSV parser does not remove quotes that follow a space, so this does.
pub(super) fn trim_cell(cell: &str) -> &str {
    let padded = cell.starts_with(' ');
    let cell = cell.trim();
    let quoted = cell
        .strip_prefix('"')
        .and_then(|cell| cell.strip_suffix('"'));
    quoted.filter(|_| padded).unwrap_or(cell)
}

impl<'t> CsvLayout<'t> {
    pub fn find(text: &'t str) -> Result<Self, CsvError> {
        let mut closest: Option<Self> = None;
        let mut offset = 0;
        for (lines_above, line) in (1..).zip(text.split_inclusive('\n').take(MAX_HEADER_LINE)) {
            offset += line.len();
            for separator in SEPARATORS
                .into_iter()
                .filter(|_| line.len() <= MAX_HEADER_BYTES)
            {
                let Some(Ok(header)) = reader(line, separator).records().next() else {
                    continue;
                };
                let named: Vec<_> = header.iter().map(Column::named).collect();
                let layout = Self {
                    separator,
                    positions: std::array::from_fn(|index| {
                        named
                            .iter()
                            .position(|it| *it == Some(Column::VARIANTS[index]))
                    }),
                    header,
                    body: &text[offset..],
                    lines_above,
                };
                if layout.missing().is_empty() {
                    return match named.iter().flatten().duplicates().next() {
                        Some(column) => Err(CsvError::ColumnTwice(lines_above, column.name())),
                        None => Ok(layout),
                    };
                }
                if closest
                    .as_ref()
                    .is_none_or(|it| layout.missing().len() < it.missing().len())
                {
                    closest = Some(layout);
                }
            }
        }
        // A line that has at least half of the required names was probably meant as the header.
        match closest.filter(|layout| layout.missing().len() <= Column::required().len() / 2) {
            Some(layout) => Err(CsvError::MissingColumns(
                layout.lines_above,
                layout.missing().join(", "),
            )),
            None => Err(CsvError::NoHeader),
        }
    }

    fn missing(&self) -> Vec<&'static str> {
        let required = Column::required().iter();
        required
            .filter(|&&column| self.positions[column as usize].is_none())
            .map(|column| column.name())
            .collect()
    }

    /// Returns a cell, which is empty if the table or the row lacks the column.
    pub fn cell<'r>(&self, record: &'r StringRecord, column: Column) -> &'r str {
        let position = self.positions[column as usize];
        position
            .and_then(|position| record.get(position))
            .map_or("", trim_cell)
    }

    /// Returns the position and name of each count that has no fixed column.
    pub fn extra_counts(&self) -> Vec<(usize, Text)> {
        let named = |(position, heading): (usize, &str)| {
            let heading = trim_cell(heading).to_lowercase().replace(' ', "_");
            Some((position, heading.strip_prefix(COUNT_PREFIX)?.into()))
        };
        self.header.iter().enumerate().filter_map(named).collect()
    }

    /// Warns about headings that look like a misspelt column. Unknown columns are ignored, so a
    /// misspelling would silently lose a label such as `emulated`.
    pub fn misspellings(&self) -> impl Iterator<Item = Warning> {
        let unknown = self
            .header
            .iter()
            .filter(|heading| Column::named(heading).is_none());
        unknown.filter_map(|heading| {
            let lower = heading.trim().to_lowercase();
            let meant = Column::VARIANTS.iter().find(|&&column| {
                self.positions[column as usize].is_none()
                    && strsim::normalized_damerau_levenshtein(&lower, column.name()) >= 0.8
            })?;
            Some(Warning::MisspeltColumn(quote(heading), meant.name()))
        })
    }

    /// Visits each row with its line number. Blank rows, comments and repeated headers are skipped.
    pub fn each_row(
        &self,
        mut visit: impl FnMut(u32, &StringRecord) -> Result<(), CsvError>,
    ) -> Result<(), CsvError> {
        let (mut reader, mut record) = (reader(self.body, self.separator), StringRecord::new());
        while reader.read_record(&mut record)? {
            // The csv crate reports the position of the blank lines before a record, so skip those.
            let (line, byte) = record
                .position()
                .map_or((0, 0), |at| (at.line(), at.byte()));
            let rest = self.body.as_bytes().iter().skip(byte as usize);
            let blank = rest.take_while(|&&byte| byte == b'\n').count();
            let line = self.lines_above + line as u32 + blank as u32;

            let first = record.iter().map(trim_cell).find(|cell| !cell.is_empty());
            let comment = |first: &str| {
                (first.starts_with('#') || first.starts_with("```"))
                    && self.cell(&record, Column::Boot).is_empty()
            };
            let heading = |column: Column| {
                self.cell(&record, column)
                    .eq_ignore_ascii_case(column.name())
            };
            if first.is_none_or(comment) || (heading(Column::Value) && heading(Column::Boot)) {
                continue;
            }
            visit(line, &record)?;
        }
        Ok(())
    }
}
