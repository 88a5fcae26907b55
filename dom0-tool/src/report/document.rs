//! The blocks that a report for people is made of. Their text is raw: each format escapes it.

#[derive(Debug)]
pub enum Block {
    Heading(String),
    Paragraph(String),
    /// Something that changes how the figures must be read.
    Caution(String),
    List(Vec<String>),
    Table(Table),
    /// Labels and values under a title.
    Facts(String, Vec<(String, String)>),
    HeatMap(HeatMap),
    /// Blocks that a reader must ask for, under a few words on what they are.
    Folded(String, Vec<Block>),
}

/// A row for each workload, with a cell for each variant.
#[derive(Debug)]
pub struct HeatMap {
    /// In the order of their ranks.
    pub variants: Vec<String>,
    pub rows: Vec<(String, Vec<Heat>)>,
}

#[derive(Debug)]
pub struct Heat {
    pub text: String,
    /// The slowdown, if the verdict is slower or faster.
    pub proven: Option<f64>,
}

impl HeatMap {
    /// For formats with no colours: tables of up to `most` variants, which go by their ranks.
    pub fn tables(&self, most: usize) -> impl Iterator<Item = Table> {
        (0..self.variants.len()).step_by(most).map(move |first| {
            let shown = first..self.variants.len().min(first + most);
            let ranks = shown
                .clone()
                .map(|it| (format!("#{}", it + 1), Align::Right));
            let row = |(workload, cells): &(String, Vec<Heat>)| {
                let cells = cells[shown.clone()].iter().map(|cell| &cell.text);
                [workload].into_iter().chain(cells).cloned().collect()
            };
            Table {
                columns: [("Workload".into(), Align::Left)]
                    .into_iter()
                    .chain(ranks)
                    .collect(),
                rows: self.rows.iter().map(row).collect(),
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// Words, which may wrap.
    Left,
    /// Figures, which do not.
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
}

/// Stands in a cell for what the data cannot say.
pub const UNKNOWN: &str = "-";

pub fn or_unknown(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| UNKNOWN.into())
}

/// A table without the columns that no row knows, or nothing if it has no rows.
pub fn table<const N: usize>(
    columns: [(&str, Align); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Option<Block> {
    fn keep<T>(cells: impl IntoIterator<Item = T>, known: &[bool]) -> Vec<T> {
        let cells = cells.into_iter().zip(known);
        cells
            .filter_map(|(cell, known)| known.then_some(cell))
            .collect()
    }
    let rows: Vec<_> = rows.into_iter().collect();
    let known: [bool; N] =
        std::array::from_fn(|column| column == 0 || rows.iter().any(|row| row[column] != UNKNOWN));
    (!rows.is_empty()).then(|| {
        Block::Table(Table {
            columns: keep(columns.map(|(name, align)| (name.into(), align)), &known),
            rows: rows.into_iter().map(|row| keep(row, &known)).collect(),
        })
    })
}

/// Text that cannot move a cursor, end a line, turn the writing round or upset an XML parser.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        c if c.is_control() => '\u{fffd}',
        c => c,
    };
    text.chars().map(shown).collect()
}
