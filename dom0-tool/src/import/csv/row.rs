//! One row of a table, cell by cell.

use csv::StringRecord;
use itertools::Itertools;
use xptibench_workloads::{Amount, Better, CostProbe, Role, Work};

use super::columns::from_text;
use super::layout::{Layout, bare};
use super::number::Notation;
use super::{COUNT_PREFIX, Column, CsvError, NOTHING, amount_name, role_name};
use crate::dataset::{Clock, Counts, Sweep, Text};
use crate::import::convention;
use crate::import::names::{LONGEST_NAME, quote};

/// How spreadsheets and statistics packages write "unknown".
const UNKNOWN: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "null", "none"];
/// Whole numbers above this are not exact as floats.
const LARGEST_COUNT: f64 = 9e15;

fn is_known(cell: &str) -> bool {
    !UNKNOWN
        .iter()
        .any(|unknown| cell.eq_ignore_ascii_case(unknown))
}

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

    pub fn fault(&self, column: Column, fault: impl ToString) -> CsvError {
        CsvError::Cell {
            line: self.line,
            column: column.name().into(),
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

    /// `1`, `01` and `1.0` are one boot, or one round.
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

    /// `fixed` has the names of [`Column::COUNTS`], and `further` is [`Layout::further_counts`].
    pub fn counts(&self, fixed: &[Text], further: &[(usize, Text)]) -> Result<Counts, CsvError> {
        let mut counts = Counts::default();
        for (column, name) in Column::COUNTS.into_iter().zip(fixed) {
            let value = match column {
                Column::Seconds | Column::Operations => self.positive(column)?,
                _ if self.has(column) => Some(self.whole(column, LARGEST_COUNT)? as f64),
                _ => None,
            };
            counts.extend(value.map(|value| (name.clone(), value)));
        }
        for (place, name) in further {
            let Some(cell) = self
                .record
                .get(*place)
                .map(bare)
                .filter(|cell| is_known(cell))
            else {
                continue;
            };
            let fault = |fault: String| CsvError::Cell {
                line: self.line,
                column: format!("{COUNT_PREFIX}{name}"),
                cell: quote(cell),
                fault,
            };
            match self.notation.read(cell, self.layout.separator == b';') {
                Ok(value) if (0.0..=1e30).contains(&value) => counts.set(name.clone(), value),
                Ok(_) => {
                    return Err(fault(
                        "must be from 0 to 1e30; leave it empty if unknown".into(),
                    ));
                }
                Err(error) => return Err(fault(error.to_string())),
            }
        }
        Ok(counts)
    }

    /// The one of `all` that the cell names, if it is not empty.
    fn one_of<T: Copy>(
        &self,
        column: Column,
        all: impl Iterator<Item = T> + Clone,
        name: fn(T) -> &'static str,
    ) -> Result<Option<T>, CsvError> {
        let cell = self.cell(column);
        match all.clone().find(|&it| name(it).eq_ignore_ascii_case(cell)) {
            None if self.has(column) => {
                Err(self.fault(column, format!("must be {}", all.map(name).join(" or "))))
            }
            found => Ok(found),
        }
    }

    pub fn role(&self) -> Result<Option<Role>, CsvError> {
        let all = [Role::Ordinary, Role::Probe, Role::Cost(CostProbe::IdleWake)]
            .into_iter()
            .chain(CostProbe::ALL.map(Role::Cost));
        self.one_of(Column::Role, all, role_name)
    }

    /// `Some(None)` where the row says that its workload is no sweep.
    pub fn sweep(&self) -> Result<Option<Option<Sweep>>, CsvError> {
        match self.optional_name(Column::Sweep)? {
            Some(text) if text.eq_ignore_ascii_case(NOTHING) => Ok(Some(None)),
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

    /// `Some(None)` where the row says that its metric has no unit of work.
    pub fn work(&self) -> Result<Option<Option<Work>>, CsvError> {
        let all = [
            Some(Amount::Operations),
            Some(Amount::Fixed),
            Some(Amount::Rate),
            None,
        ];
        let unit = self.optional_name(Column::UnitOfWork)?.unwrap_or_default();
        let work = |amount| Work {
            unit: unit.into(),
            amount,
        };
        let amount = self.one_of(Column::Work, all.into_iter(), amount_name)?;
        Ok(amount.map(|amount| amount.map(work)))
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

    /// A day alone stands for its start in UTC.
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
