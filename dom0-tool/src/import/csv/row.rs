//! Reads and validates the cells of one row of a CSV table.

use csv::StringRecord;
use itertools::Itertools;
use xptibench_workloads::{Amount, Better, Work};

use super::columns::unescape;
use super::layout::{CsvLayout, trim_cell};
use super::number::Notation;
use super::{COUNT_PREFIX, Column, CsvError, Keyword, NONE};
use crate::dataset::{Counts, Sweep, Text};
use crate::import::convention;
use crate::import::names::{LONGEST_NAME, quote};

/// How spreadsheets and statistics packages write "unknown".
const UNKNOWN: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "null", "none"];
/// Whole numbers above this are not exact as floats.
const MAX_COUNT: f64 = 9e15;

fn is_known(cell: &str) -> bool {
    !UNKNOWN
        .iter()
        .any(|unknown| cell.eq_ignore_ascii_case(unknown))
}

pub(super) struct CsvRow<'r> {
    pub layout: &'r CsvLayout<'r>,
    pub notation: Notation,
    pub record: &'r StringRecord,
    pub line: u32,
}

impl<'r> CsvRow<'r> {
    /// Refuses a row that has an unclosed quote, or more cells than the header.
    pub fn check_shape(&self) -> Result<(), CsvError> {
        let separator = char::from(self.layout.separator);
        let is_a_row = |line: &str| line.split(separator).count() >= Column::required().len();
        let contains_rows = |cell: &str| cell.lines().skip(1).any(is_a_row);
        if self.record.as_slice().contains('\n') && self.record.iter().any(contains_rows) {
            return Err(CsvError::OpenQuote(self.line));
        }
        // Trailing separators give the header nameless columns, which must stay empty too.
        let (header, is_empty) = (&self.layout.header, |cell: &str| trim_cell(cell).is_empty());
        let width = header.len() - header.iter().rev().take_while(|it| is_empty(it)).count();
        match self.record.iter().skip(width).all(is_empty) {
            true => Ok(()),
            false => Err(CsvError::TooManyCells(self.line, width)),
        }
    }

    fn cell(&self, column: Column) -> &'r str {
        self.layout.cell(self.record, column)
    }

    pub fn fault(&self, column: Column, fault: impl ToString) -> CsvError {
        CsvError::Cell {
            line: self.line,
            column: column.name().into(),
            cell: quote(self.cell(column)),
            fault: fault.to_string(),
        }
    }

    /// Returns the text of a cell, or `None` if it is empty.
    pub fn text(&self, column: Column) -> Option<&'r str> {
        Some(unescape(self.cell(column))).filter(|text| !text.is_empty())
    }

    pub fn optional_name(&self, column: Column) -> Result<Option<&'r str>, CsvError> {
        match self.text(column) {
            Some(name) if name.len() > LONGEST_NAME => Err(self.fault(
                column,
                format!("is longer than {LONGEST_NAME} bytes; shorten it"),
            )),
            name => Ok(name),
        }
    }

    pub fn name(&self, column: Column) -> Result<&'r str, CsvError> {
        self.optional_name(column)?
            .ok_or(CsvError::Empty(self.line, column.name()))
    }

    /// Reads the name of a boot or a round. Numbers are normalised, so `1`, `01` and `1.0` are the
    /// same name.
    pub fn label(&self, column: Column) -> Result<&'r str, CsvError> {
        let name = self.name(column)?;
        let whole = match name.split_once(['.', ',']) {
            Some((whole, zeros)) if zeros.bytes().all(|byte| byte == b'0') => whole,
            _ => name,
        };
        if whole.is_empty() || !whole.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(name);
        }
        let digits = whole.trim_start_matches('0');
        Ok(if digits.is_empty() { "0" } else { digits })
    }

    /// Whether the cell says something other than "unknown".
    pub fn has(&self, column: Column) -> bool {
        is_known(self.cell(column))
    }

    pub fn number(&self, column: Column) -> Result<f64, CsvError> {
        let cell = self.name(column)?;
        let read = self.notation.read(cell, self.layout.separator == b';');
        read.map_err(|error| self.fault(column, error))
    }

    pub fn positive(&self, column: Column) -> Result<Option<f64>, CsvError> {
        match self.has(column).then(|| self.number(column)).transpose()? {
            Some(value) if !(1e-30..=1e30).contains(&value) => Err(self.fault(
                column,
                "must be above zero and below 1e30; leave it empty if unknown",
            )),
            value => Ok(value),
        }
    }

    fn whole(&self, column: Column, largest: f64) -> Result<u64, CsvError> {
        match self.number(column)? {
            value if (0.0..=largest).contains(&value) && value.fract() == 0.0 => Ok(value as u64),
            _ => Err(self.fault(
                column,
                format!("must be a whole number from 0 to {largest}"),
            )),
        }
    }

    pub fn repeat(&self) -> Result<u32, CsvError> {
        Ok(self.whole(Column::Repeat, u32::MAX.into())? as u32)
    }

    /// Reads the row's counts. `fixed` has the names of [`Column::COUNTS`], and `extra` comes from
    /// [`CsvLayout::extra_counts`].
    pub fn counts(&self, fixed: &[Text], extra: &[(usize, Text)]) -> Result<Counts, CsvError> {
        let mut counts = Counts::default();
        for (column, name) in Column::COUNTS.into_iter().zip(fixed) {
            let value = match column {
                Column::Seconds | Column::Operations => self.positive(column)?,
                _ if self.has(column) => Some(self.whole(column, MAX_COUNT)? as f64),
                _ => None,
            };
            counts.extend(value.map(|value| (name.clone(), value)));
        }
        for (position, name) in extra {
            let cell = self.record.get(*position).map_or("", trim_cell);
            if !is_known(cell) {
                continue;
            }
            let fault = |fault: &str| CsvError::Cell {
                line: self.line,
                column: format!("{COUNT_PREFIX}{name}"),
                cell: quote(cell),
                fault: fault.into(),
            };
            let value = self.notation.read(cell, self.layout.separator == b';');
            let value = value.map_err(|error| fault(&error.to_string()))?;
            if !(0.0..=1e30).contains(&value) {
                return Err(fault("must be from 0 to 1e30; leave it empty if unknown"));
            }
            counts.set(name.clone(), value);
        }
        Ok(counts)
    }

    /// Reads a cell that holds a keyword. Returns `None` if the cell is empty or says "unknown".
    pub fn keyword<T: Keyword>(&self, column: Column) -> Result<Option<T>, CsvError> {
        let cell = self.cell(column);
        let matches =
            |value: &T| (value.spellings().iter()).any(|it| it.eq_ignore_ascii_case(cell));
        match T::ALL.iter().copied().find(matches) {
            None if self.has(column) => Err(self.not_a_keyword::<T>(column)),
            found => Ok(found),
        }
    }

    fn not_a_keyword<T: Keyword>(&self, column: Column) -> CsvError {
        let keywords = T::ALL.iter().map(|value| value.keyword()).join(" or ");
        self.fault(column, format!("must be {keywords}"))
    }

    /// Returns `Some(None)` if the row states that its workload is not a sweep, and `None` if it
    /// does not say.
    pub fn sweep(&self) -> Result<Option<Option<Sweep>>, CsvError> {
        match self.optional_name(Column::Sweep)? {
            Some(text) if text.eq_ignore_ascii_case(NONE) => Ok(Some(None)),
            Some(text) if is_known(text) => match convention::sweep(text) {
                None => Err(self.fault(
                    Column::Sweep,
                    "must be like `hackbench[groups=4]`, or `none`",
                )),
                sweep => Ok(Some(sweep)),
            },
            _ => Ok(None),
        }
    }

    /// Returns `Some(None)` if the row states that its metric has no unit of work, and `None` if it
    /// does not say.
    pub fn work(&self) -> Result<Option<Option<Work>>, CsvError> {
        let unit = self.optional_name(Column::UnitOfWork)?.unwrap_or_default();
        let work = |amount| Work {
            unit: unit.into(),
            amount,
        };
        let amount = self.keyword::<Option<Amount>>(Column::Work)?;
        Ok(amount.map(|amount| amount.map(work)))
    }

    /// Reads the required `better` column. Returns `None` for an informational metric.
    pub fn better(&self) -> Result<Option<Better>, CsvError> {
        self.name(Column::Better)?;
        let better = self.keyword(Column::Better)?;
        better.ok_or_else(|| self.not_a_keyword::<Option<Better>>(Column::Better))
    }

    /// Reads the date. A date with no time means midnight UTC.
    pub fn date(&self) -> Result<Option<jiff::Timestamp>, CsvError> {
        let cell = self.cell(Column::Date);
        let read = || cell.parse().or_else(|_| format!("{cell}T00:00Z").parse());
        (self.has(Column::Date).then(read).transpose()).map_err(|_| {
            self.fault(
                Column::Date,
                "must be like 2026-03-01 or 2026-03-01T02:00:00Z",
            )
        })
    }
}
