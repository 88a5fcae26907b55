//! A table of text cells, and a builder that defines each column by its heading and its value.

/// The text of a cell whose value is not known.
pub const UNKNOWN: &str = "-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For text, which may be wrapped.
    Left,
    /// For numbers, which are wrapped only as a last resort.
    Right,
}

#[derive(Debug)]
pub struct Table {
    pub columns: Vec<(String, Align)>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        columns: [(&str, Align); N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        Self {
            columns: columns.map(|(name, align)| (name.into(), align)).into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }

    /// Starts a table that has one row for each item. The caller then adds the columns.
    pub(super) fn of<T: Copy>(items: impl IntoIterator<Item = T>) -> TableBuilder<T> {
        let items = Vec::from_iter(items);
        let (columns, rows) = (Vec::new(), vec![Vec::new(); items.len()]);
        TableBuilder {
            items,
            table: Self { columns, rows },
        }
    }

    /// Blanks each cell of the first column that repeats the cell above it.
    pub(super) fn grouped(mut self) -> Self {
        for row in (1..self.rows.len()).rev() {
            if self.rows[row][0] == self.rows[row - 1][0] {
                self.rows[row][0].clear();
            }
        }
        self
    }

    /// Removes every column, except the first, in which all cells are blank or unknown.
    pub(super) fn without_empty_columns(mut self) -> Self {
        for column in (1..self.columns.len()).rev() {
            if self
                .rows
                .iter()
                .all(|row| ["", UNKNOWN].contains(&&*row[column]))
            {
                self.columns.remove(column);
                self.rows
                    .iter_mut()
                    .for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }
}

pub struct TableBuilder<T> {
    items: Vec<T>,
    table: Table,
}

impl<T: Copy> TableBuilder<T> {
    /// Adds a left-aligned column. `cell` returns the column's value for one item.
    pub fn text<C: CellValue>(self, heading: &str, cell: impl Fn(T) -> C) -> Self {
        self.column(heading, Align::Left, cell)
    }

    /// Adds a right-aligned column.
    pub fn number<C: CellValue>(self, heading: &str, cell: impl Fn(T) -> C) -> Self {
        self.column(heading, Align::Right, cell)
    }

    fn column<C: CellValue>(mut self, heading: &str, align: Align, cell: impl Fn(T) -> C) -> Self {
        self.table.columns.push((heading.into(), align));
        for (row, &item) in self.table.rows.iter_mut().zip(&self.items) {
            row.push(cell(item).into_text());
        }
        self
    }

    pub fn build(self) -> Table {
        self.table
    }
}

/// A value that can fill a cell. `None` is shown as [`UNKNOWN`].
pub trait CellValue {
    fn into_text(self) -> String;
}

impl CellValue for String {
    fn into_text(self) -> String {
        self
    }
}

impl<T: ToString + ?Sized> CellValue for &T {
    fn into_text(self) -> String {
        self.to_string()
    }
}

impl<T: ToString> CellValue for Option<T> {
    fn into_text(self) -> String {
        self.map_or(UNKNOWN.into(), |value| value.to_string())
    }
}
