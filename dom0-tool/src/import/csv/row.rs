//! One row of a table, cell by cell.

use csv::StringRecord;
use xptibench_workloads::Better;

use super::columns::from_text;
use super::layout::{Layout, bare};
use super::number::Notation;
use super::{Column, CsvError};
use crate::dataset::{Clock, Counts};
use crate::import::names::{LONGEST_NAME, quote};

/// How spreadsheets and statistics packages write "unknown".
const UNKNOWN: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "null", "none"];
/// Whole numbers above this are not exact as floats.
const LARGEST_COUNT: f64 = 9e15;

pub(super) struct Row<'r> {
    pub layout: &'r Layout<'r>,
    pub notation: Notation,
    pub record: &'r StringRecord,
    pub line: u32,
}

impl<'r> Row<'r> {
    /// Refuses rows whose cells have slipped out of their columns.
    pub fn check_shape(&self) -> Result<(), CsvError> {
        let (line, width) = (self.line, self.layout.header.len());
        let swallowed_rows = |cell: &str| {
            let separators = |line: &str| {
                line.bytes()
                    .filter(|&byte| byte == self.layout.separator)
                    .count()
            };
            cell.lines()
                .skip(1)
                .any(|line| separators(line) + 1 >= Column::required().len())
        };
        if self.record.as_slice().contains('\n') && self.record.iter().any(swallowed_rows) {
            return Err(CsvError::OpenQuote(line));
        }
        // Trailing separators give the header nameless columns, which must stay empty too.
        let named = width
            - self
                .layout
                .header
                .iter()
                .rev()
                .take_while(|it| bare(it).is_empty())
                .count();
        match self
            .record
            .iter()
            .skip(named)
            .any(|cell| !bare(cell).is_empty())
        {
            true => Err(CsvError::TooManyCells(line, named)),
            false => Ok(()),
        }
    }

    fn cell(&self, column: Column) -> &'r str {
        self.layout.cell(self.record, column)
    }

    fn fault(&self, column: Column, fault: impl ToString) -> CsvError {
        CsvError::Cell {
            line: self.line,
            column: column.name(),
            cell: quote(self.cell(column)),
            fault: fault.to_string(),
        }
    }

    /// Free text, if the cell has any.
    pub fn text(&self, column: Column) -> Option<&'r str> {
        Some(from_text(self.cell(column))).filter(|text| !text.is_empty())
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

    /// `1`, `01` and `1.0` are one boot.
    pub fn boot(&self) -> Result<&'r str, CsvError> {
        let name = self.name(Column::Boot)?;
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
        let cell = self.cell(column);
        !UNKNOWN
            .iter()
            .any(|unknown| cell.eq_ignore_ascii_case(unknown))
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

    pub fn counts(&self) -> Result<Counts, CsvError> {
        let count = |column| {
            self.has(column)
                .then(|| self.whole(column, LARGEST_COUNT))
                .transpose()
        };
        Ok(Counts {
            seconds: self.positive(Column::Seconds)?,
            host_switches: count(Column::HostSwitches)?,
            guest_switches: count(Column::GuestSwitches)?,
            dom0_switches: count(Column::Dom0Switches)?,
            task_switches: count(Column::TaskSwitches)?,
            scheduler_runs: count(Column::SchedulerRuns)?,
            operations: self.positive(Column::Operations)?,
            timeline: Vec::new(),
        })
    }

    /// The meaning of the cell among `choices`, whose first spellings the error offers.
    fn choice<T: Copy>(&self, column: Column, choices: &[(&[&str], T)]) -> Result<T, CsvError> {
        let cell = self.name(column)?;
        let spelt = |spellings: &[&str]| spellings.iter().any(|it| it.eq_ignore_ascii_case(cell));
        let found = choices.iter().find(|choice| spelt(choice.0));
        found.map(|choice| choice.1).ok_or_else(|| {
            let offered: Vec<_> = choices.iter().map(|choice| choice.0[0]).collect();
            self.fault(column, format!("must be {}", offered.join(" or ")))
        })
    }

    /// Nothing for an informational metric.
    pub fn better(&self) -> Result<Option<Better>, CsvError> {
        let choices: [(&[&str], _); 3] = [
            (
                &["higher", "high", "hib", "more", "higher is better"],
                Some(Better::Higher),
            ),
            (
                &["lower", "low", "lib", "less", "lower is better"],
                Some(Better::Lower),
            ),
            (&["neither"], None),
        ];
        self.choice(Column::Better, &choices)
    }

    pub fn flag(&self, column: Column) -> Result<Option<bool>, CsvError> {
        let choices: [(&[&str], _); 2] = [
            (&["true", "yes", "y", "t", "1", "wahr", "vrai"], true),
            (&["false", "no", "n", "f", "0", "falsch", "faux"], false),
        ];
        self.has(column)
            .then(|| self.choice(column, &choices))
            .transpose()
    }

    pub fn clock(&self) -> Result<Option<Clock>, CsvError> {
        let choices: [(&[&str], _); 2] = [
            (&["instructions"], Clock::Instructions),
            (&["wall"], Clock::Wall),
        ];
        self.has(Column::Clock)
            .then(|| self.choice(Column::Clock, &choices))
            .transpose()
    }
}
