//! XML as a tree of elements with text, of bounded depth and size.

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

use super::PhoronixError;
use crate::import::names::quote;

const DEEPEST: usize = 32;
const MOST_ELEMENTS: usize = 2_000_000;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub name: String,
    pub line: u32,
    text: String,
    children: Vec<Node>,
}

impl Node {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Node> {
        self.children
            .iter()
            .filter(move |child| child.name.eq_ignore_ascii_case(name))
    }

    /// The text of the child called `name`, or none.
    pub fn text(&self, name: &str) -> &str {
        self.all(name).next().map_or("", |child| child.text.trim())
    }
}

/// The root element. Entities that the file declares are never expanded.
pub(super) fn parse(text: &str) -> Result<Node, PhoronixError> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut open, mut root) = (Vec::<Node>::new(), None);
    let (mut line, mut counted, mut elements) = (1, 0, 0);
    loop {
        let position = (reader.buffer_position() as usize).clamp(counted, text.len());
        line += text.as_bytes()[counted..position]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count() as u32;
        counted = position;
        let broken = |why: String| PhoronixError::Syntax(line, why);
        let mut append = |text: &str| open.last_mut().map(|node| node.text += text);
        match reader
            .read_event()
            .map_err(|error| broken(error.to_string()))?
        {
            Event::Start(_) if root.is_some() => {
                return Err(broken(
                    "a second document follows the first; give each as a file of its own".into(),
                ));
            }
            Event::Start(start) => {
                elements += 1;
                if open.len() >= DEEPEST || elements > MOST_ELEMENTS {
                    return Err(PhoronixError::TooLarge(line, DEEPEST, MOST_ELEMENTS));
                }
                let name = start.local_name().as_ref().into();
                open.push(Node {
                    name,
                    line,
                    ..Node::default()
                });
            }
            Event::End(_) => match (open.pop(), open.last_mut()) {
                (Some(node), Some(parent)) => parent.children.push(node),
                (node, _) => root = node,
            },
            Event::Text(text) => drop(append(&text)),
            Event::CData(text) => drop(append(&text)),
            Event::GeneralRef(name) => {
                let character = name
                    .resolve_char_ref()
                    .map_err(|error| broken(error.to_string()))?;
                let text = character
                    .map(String::from)
                    .or_else(|| resolve_predefined_entity(&name).map(String::from));
                append(&text.ok_or_else(|| broken(format!("unknown entity {}", quote(&name))))?);
            }
            Event::Eof => return root.ok_or_else(|| broken("the file is cut short".into())),
            _ => {}
        }
    }
}
