//! A report's blocks as HTML.

use maud::{Markup, html};

use crate::report::document::{Align, Block, Table, UNKNOWN, printable};

/// A name shorter than this is not broken at its hyphens.
const SHORT: usize = 28;

pub fn blocks(blocks: &[Block]) -> Markup {
    html! {
        @for block in blocks {
            @match block {
                Block::Heading(text) => h2 { (printable(text)) },
                Block::Paragraph(text) => p { (printable(text)) },
                Block::Caution(text) => p.caution { (printable(text)) },
                Block::List(items) => ul { @for item in items { li { (printable(item)) } } },
                Block::Table(content) => (table(content)),
                Block::HeatMap(map) => (super::heat::map(map)),
                Block::Folded(what, inner) => details { summary { (what) } (self::blocks(inner)) },
                Block::Facts(title, facts) => {
                    h3 { (printable(title)) }
                    dl {
                        @for (label, value) in facts {
                            dt { (printable(label)) }
                            dd { (printable(value)) }
                        }
                    }
                },
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    let figure = |column: usize| table.columns[column].1 == Align::Right;
    html! {
        div.table.stacked[table.columns.len() > 2] {
            table {
                thead {
                    tr {
                        @for (column, (name, _)) in table.columns.iter().enumerate() {
                            th.figure[figure(column)] { (printable(name)) }
                        }
                    }
                }
                tbody {
                    @for row in &table.rows {
                        tr.continued[row[0].is_empty()] {
                            @for (column, cell) in row.iter().enumerate() {
                                // A phone has no room for columns, so each cell carries its heading.
                                td.figure[figure(column)].unknown[cell == UNKNOWN].word[cell.len() < SHORT && !cell.contains(' ')]
                                    data-heading=(printable(&table.columns[column].0)) { (printable(cell)) }
                            }
                        }
                    }
                }
            }
        }
    }
}
