//! Renderers, which turn a [`Document`](super::document::Document) into text, Markdown or HTML.

mod heat_map;
pub mod html;
pub mod markdown;
pub mod text;
