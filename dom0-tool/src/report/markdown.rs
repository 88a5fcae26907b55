//! Markdown, in GitHub's dialect.

use std::path::Path;

use super::document::{Align, Block, Table, printable};
use super::sections::{self, brief, setup};
use crate::analysis::{Analysis, Gate};

/// As many as fit a pull request's column.
const HEAT_MAP_COLUMNS: usize = 10;

pub fn render(analysis: &Analysis, gate: &Gate) -> String {
    let mut blocks = sections::body(analysis, gate);
    blocks.extend(setup::section(analysis));
    joined(&blocks)
}

pub fn brief(analysis: &Analysis, gate: &Gate, page: Option<&Path>) -> String {
    let mut blocks = brief::body(analysis, gate);
    let pointer = page.map(|page| format!("Full report: {}", page.display()));
    let closing = brief::setup(analysis).into_iter().chain(pointer);
    blocks.extend(closing.map(Block::Paragraph));
    joined(&blocks)
}

fn joined(blocks: &[Block]) -> String {
    blocks.iter().map(block).collect::<Vec<_>>().join("\n")
}

fn block(block: &Block) -> String {
    match block {
        Block::Heading(text) => format!("## {}\n", escape(text)),
        Block::Paragraph(text) => format!("{}\n", opening(text)),
        Block::Caution(text) => format!("> {}\n", opening(text)),
        Block::List(items) => items
            .iter()
            .map(|item| format!("- {}\n", opening(item)))
            .collect(),
        Block::Facts(title, facts) => {
            let fact = |(label, value): &(String, String)| {
                format!("- {}: {}\n", opening(label), escape(value))
            };
            format!(
                "### {}\n\n{}",
                escape(title),
                facts.iter().map(fact).collect::<String>()
            )
        }
        Block::Table(table) => self::table(table),
        Block::HeatMap(map) => {
            let tables = map.tables(HEAT_MAP_COLUMNS).map(Block::Table);
            joined(&tables.collect::<Vec<_>>())
        }
        // What it says is ours, and holds no markup.
        Block::Folded(what, blocks) => format!(
            "<details><summary>{what}</summary>\n\n{}\n</details>\n",
            joined(blocks)
        ),
    }
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let rule = |align| match align {
        Align::Left => "---".into(),
        Align::Right => "---:".into(),
    };
    let mut text = line(
        table
            .columns
            .iter()
            .map(|column| escape(&column.0))
            .collect(),
    );
    text += &line(table.columns.iter().map(|column| rule(column.1)).collect());
    text.extend(
        table
            .rows
            .iter()
            .map(|row| line(row.iter().map(|cell| escape(cell)).collect())),
    );
    text
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            // Some dialects know no backslash before these.
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

/// Text at the start of a line, where `-`, `+` and `1.` would begin a list.
fn opening(text: &str) -> String {
    let mut text = escape(text.trim_start());
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let marks = if digits == 0 { ['-', '+'] } else { ['.', ')'] };
    if text[digits..].starts_with(marks) {
        text.insert(digits, '\\');
    }
    text
}
