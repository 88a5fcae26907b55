//! Reads a CSV table of samples, as people and spreadsheets save them.

mod columns;
mod layout;
mod number;
mod row;

use std::collections::HashSet;
use std::sync::Arc;

pub use columns::{Column, as_text};
use layout::{HEADER_WITHIN, Layout};
use number::Notation;
use row::Row;
use xptibench_workloads::Better;

use super::names::{Names, quote};
use super::{Loaded, MOST_SAMPLES};
use crate::dataset::{Conditions, FailedRun, Sample, SaturatedRun, Text};

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error(
        "found no header in the first {HEADER_WITHIN} lines; a table needs the columns \
         variant,workload,metric,unit,better,boot,repeat,value"
    )]
    NoHeader,
    #[error("line {0}: the header lacks {1}; add or rename the columns")]
    MissingColumns(u32, String),
    #[error("line {0}: the header has the column `{1}` twice; remove or rename one")]
    ColumnTwice(u32, &'static str),
    #[error("the table has a header but no rows")]
    NoRows,
    #[error("the table has more than {MOST_SAMPLES} rows; report on a part of it")]
    TooManyRows,
    #[error(
        "line {0}: more cells than the header's {1}; put quotes round a cell that holds the separator, such as a number with a decimal comma"
    )]
    TooManyCells(u32, usize),
    #[error("line {0}: a quote is never closed, and takes in the rows below; close or remove it")]
    OpenQuote(u32),
    #[error("line {0}: `{1}` is empty; fill it in or remove the row")]
    Empty(u32, &'static str),
    #[error("line {line}: {column} {cell} {fault}")]
    Cell {
        line: u32,
        column: &'static str,
        cell: String,
        fault: String,
    },
    #[error("line {0}: names {1} as the baseline, but an earlier row names another; keep one")]
    Baselines(u32, String),
    #[error("line {0}: a failed run gives no number; empty either `value` or `failure`")]
    FailedWithValue(u32),
    #[error(transparent)]
    Syntax(#[from] csv::Error),
}

pub fn read(text: &str) -> Result<Loaded, CsvError> {
    let layout = Layout::find(text)?;
    let (mut notation, mut rows) = (Notation::default(), 0);
    layout.each_row(|_, record| {
        for column in [
            Column::Value,
            Column::Seconds,
            Column::Operations,
            Column::HostSwitches,
            Column::GuestSwitches,
        ] {
            notation.learn(layout.cell(record, column));
        }
        rows += 1;
        if rows > MOST_SAMPLES {
            Err(CsvError::TooManyRows)
        } else {
            Ok(())
        }
    })?;
    if rows == 0 {
        return Err(CsvError::NoRows);
    }

    let mut table = Table::default();
    table.loaded.dataset.warnings.extend(layout.misspellings());
    table.loaded.dataset.samples.reserve(rows);
    layout.each_row(|line, record| {
        table.add(&Row {
            layout: &layout,
            notation,
            record,
            line,
        })
    })?;
    Ok(table.loaded)
}

#[derive(Default)]
struct Table {
    loaded: Loaded,
    names: Names,
    conditions: HashSet<Arc<Conditions>>,
    variants: HashSet<Text>,
    workloads: HashSet<Text>,
}

impl Table {
    fn add(&mut self, row: &Row) -> Result<(), CsvError> {
        row.check_shape()?;
        let says_more = self.add_labels(row)?;
        if says_more
            && Column::required()
                .iter()
                .all(|&column| row.text(column).is_none())
        {
            return Ok(());
        }

        let variant = self.names.get(row.name(Column::Variant)?);
        let workload = self.names.get(row.name(Column::Workload)?);
        let boot = self.names.get(row.boot()?);
        let host = row
            .optional_name(Column::Host)?
            .map(|host| self.names.get(host));
        let dataset = &mut self.loaded.dataset;
        dataset.variants.extend(
            self.variants
                .insert(variant.clone())
                .then(|| variant.clone()),
        );
        dataset.workloads.extend(
            self.workloads
                .insert(workload.clone())
                .then(|| workload.clone()),
        );

        if row.has(Column::Failure) {
            if row.has(Column::Value) {
                return Err(CsvError::FailedWithValue(row.line));
            }
            let reason = row.text(Column::Failure).unwrap_or_default().into();
            dataset.failures.push(FailedRun {
                variant,
                workload,
                host,
                boot,
                reason,
            });
            return Ok(());
        }
        if let Some(rate) = row.positive(Column::SaturatedAt)? {
            let (variant, workload, host, boot) = (
                variant.clone(),
                workload.clone(),
                host.clone(),
                boot.clone(),
            );
            dataset.saturations.push(SaturatedRun {
                variant,
                workload,
                host,
                boot,
                rate,
            });
            if !row.has(Column::Value) {
                return Ok(());
            }
        }

        let better = row.better()?;
        let sample = Sample {
            variant,
            workload,
            metric: self.names.get(row.name(Column::Metric)?),
            unit: self
                .names
                .get(row.optional_name(Column::Unit)?.unwrap_or_default()),
            better: better.unwrap_or(Better::Lower),
            informational: better.is_none(),
            boot,
            repeat: row.repeat()?,
            value: row.number(Column::Value)?,
            counts: row.counts()?,
            conditions: self.conditions(row, host)?,
        };
        self.loaded.dataset.samples.push(sample);
        self.loaded.lines.push(row.line);
        Ok(())
    }

    /// Takes what a row says of the whole table, and tells whether it has a note or a warning.
    fn add_labels(&mut self, row: &Row) -> Result<bool, CsvError> {
        let dataset = &mut self.loaded.dataset;
        dataset.interim |= row.flag(Column::Interim)? == Some(true);
        dataset.no_hypervisor |= row.flag(Column::NoHypervisor)? == Some(true);
        if let Some(name) = row.optional_name(Column::Baseline)?
            && **dataset.baseline.get_or_insert_with(|| name.into()) != *name
        {
            return Err(CsvError::Baselines(row.line, quote(name)));
        }
        let warning = row.text(Column::Warning);
        dataset.warnings.extend(warning.map(String::from));
        Ok(warning.or(row.text(Column::Note)).is_some())
    }

    fn conditions(&mut self, row: &Row, host: Option<Text>) -> Result<Arc<Conditions>, CsvError> {
        let mut text = |column| row.text(column).map(|text| self.names.get(text));
        let conditions = Conditions {
            host,
            emulated: row.flag(Column::Emulated)?,
            clock: row.clock()?,
            parameters: text(Column::Parameters),
            tool: text(Column::Tool),
            guest: text(Column::Guest),
        };
        Ok(self
            .conditions
            .get(&conditions)
            .cloned()
            .unwrap_or_else(|| {
                let shared = Arc::new(conditions);
                self.conditions.insert(shared.clone());
                shared
            }))
    }
}
