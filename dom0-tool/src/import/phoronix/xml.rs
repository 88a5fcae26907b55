//! Wraps roxmltree to match element names in any letter case and to give line numbers quickly.

use roxmltree::{Document, Error, ParsingOptions};
use xptibench_workloads::quote_up_to;

use super::PhoronixError;

/// The limit counts both elements and text nodes.
const MAX_NODES: u32 = 6_000_000;

pub(super) struct Xml<'t> {
    document: Document<'t>,
    /// The offset of each line's end. roxmltree would rescan the text from the start for every line
    /// number.
    line_ends: Vec<usize>,
    /// The number of blank lines before the document. XML forbids them, but pasted files often have
    /// them.
    lines_above: u32,
}

impl<'t> Xml<'t> {
    /// A DTD is refused, so no entity is ever expanded.
    pub fn parse(whole: &'t str) -> Result<Self, PhoronixError> {
        let text = whole.trim_start();
        let lines_above = whole[..whole.len() - text.len()].matches('\n').count() as u32;
        let options = ParsingOptions {
            nodes_limit: MAX_NODES,
            ..ParsingOptions::default()
        };
        let document =
            Document::parse_with_options(text, options).map_err(|error| match error {
                Error::NodesLimitReached => PhoronixError::TooLarge(MAX_NODES),
                Error::DtdDetected => PhoronixError::Doctype,
                Error::UnclosedRootNode | Error::UnexpectedEndOfStream => PhoronixError::CutShort,
                Error::UnexpectedDeclaration(at) => {
                    PhoronixError::SecondDocument(lines_above + at.row)
                }
                _ => PhoronixError::Syntax(
                    lines_above + error.pos().row,
                    quote_up_to(&error.to_string(), 200),
                ),
            })?;
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self {
            document,
            line_ends,
            lines_above,
        })
    }

    pub fn root(&self) -> XmlElement<'_> {
        XmlElement {
            xml: self,
            element: self.document.root_element(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct XmlElement<'x> {
    xml: &'x Xml<'x>,
    element: roxmltree::Node<'x, 'x>,
}

impl<'x> XmlElement<'x> {
    pub fn name(self) -> &'x str {
        self.element.tag_name().name()
    }

    pub fn line(self) -> u32 {
        let start = self.element.range().start;
        self.xml.lines_above + 1 + self.xml.line_ends.partition_point(|&end| end < start) as u32
    }

    pub fn all(self, name: &'static str) -> impl Iterator<Item = Self> {
        let children = self
            .element
            .children()
            .map(move |element| Self { element, ..self });
        children.filter(move |child| child.name().eq_ignore_ascii_case(name))
    }

    /// Returns the text of the first child called `name`, or an empty string.
    pub fn text(self, name: &'static str) -> String {
        let parts = self
            .all(name)
            .take(1)
            .flat_map(|child| child.element.children());
        let text: String = parts
            .filter(|part| part.is_text())
            .filter_map(|part| part.text())
            .collect();
        text.trim().to_owned()
    }
}
