//! Renders a document as GitHub-flavoured Markdown. Plots are left out.

use itertools::Itertools;

use crate::report::document::{Block, Document, printable};
use crate::report::table::{Align, Table};

/// A heat map with more columns than this would not fit the width of a pull request.
const HEAT_MAP_COLUMNS: usize = 10;

pub fn render(document: &Document) -> String {
    blocks(&document.blocks)
}

fn blocks(blocks: &[Block]) -> String {
    let texts = blocks.iter().map(block);
    texts.filter(|text| !text.is_empty()).join("\n")
}

fn block(block: &Block) -> String {
    match block {
        Block::Section(section) => format!(
            "## {}\n\n{}",
            escape(&section.heading),
            blocks(&section.blocks)
        ),
        Block::Answer(text) | Block::Paragraph(text) | Block::Footer(text) => {
            format!("{}\n", escape_line(text))
        }
        Block::Notice(text) => format!("> {}\n", escape_line(text)),
        Block::Command(text) => format!("    {}\n", printable(text)),
        Block::List(items) | Block::Lines(items) | Block::Details(items) => {
            items.iter().map(|item| list_item(item)).collect()
        }
        Block::Facts(title, facts) => {
            let mut facts = facts
                .iter()
                .map(|(label, value)| list_item(&format!("{label}: {value}")));
            format!("### {}\n\n{}", escape(title), facts.join(""))
        }
        Block::Table(content) | Block::Listing(content) => table(content),
        Block::HeatMap(map) => map.tables(HEAT_MAP_COLUMNS).map(|it| table(&it)).join("\n"),
        // The summary is a constant with no markup, so it needs no escaping.
        Block::Collapsed(summary, inner) => format!(
            "<details><summary>{summary}</summary>\n\n{}\n</details>\n",
            blocks(inner)
        ),
        Block::Figure(_) | Block::Gallery(_) => String::new(),
    }
}

fn list_item(text: &str) -> String {
    format!("- {}\n", escape_line(text))
}

fn table(table: &Table) -> String {
    let line =
        |cells: &[String]| format!("| {} |\n", cells.iter().map(|it| escape(it)).join(" | "));
    let rule = |align| match align {
        Align::Left => "---".to_owned(),
        Align::Right => "---:".to_owned(),
    };
    let columns = table.columns.iter();
    let (headings, rules): (Vec<_>, Vec<_>) = columns
        .map(|(heading, align)| (heading.clone(), rule(*align)))
        .unzip();
    let rows = [&headings, &rules].into_iter().chain(&table.rows);
    rows.map(|row| line(row)).collect()
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            // Some dialects do not accept a backslash before these three.
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

/// Escapes text that starts a line, where `-`, `+` or `1.` would begin a list.
fn escape_line(text: &str) -> String {
    let mut text = escape(text.trim_start());
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let marks = if digits == 0 { ['-', '+'] } else { ['.', ')'] };
    if text[digits..].starts_with(marks) {
        text.insert(digits, '\\');
    }
    text
}
