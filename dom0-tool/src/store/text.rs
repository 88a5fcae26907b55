//! Text as editors and spreadsheets save it, and names that many samples share.

use std::collections::HashSet;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::dataset::Text;

/// UTF-8, UTF-16 or Windows-1252, with plain spaces and with every line ending made `\n`.
pub(crate) fn decode(bytes: Vec<u8>) -> String {
    let encoding = match bytes[..] {
        [first, 0, _, 0, ..] if first != 0 => Some(UTF_16LE),
        [0, first, 0, ..] if first != 0 => Some(UTF_16BE),
        _ => Encoding::for_bom(&bytes).map(|(encoding, _)| encoding),
    };
    let text = match encoding {
        Some(encoding) => encoding.decode(&bytes).0.into_owned(),
        None => String::from_utf8(bytes)
            .unwrap_or_else(|error| WINDOWS_1252.decode(error.as_bytes()).0.into_owned()),
    };
    match text.contains(['\r', '\u{a0}']) {
        true => text
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace('\u{a0}', " "),
        false => text,
    }
}

/// A cell for an error message: short, and harmless to a terminal.
pub(super) fn quote(text: &str) -> String {
    xptibench_workloads::quote_up_to(text, 60)
}

/// The longest name of a variant, workload, metric, boot or host, in bytes.
pub(super) const LONGEST_NAME: usize = 1000;

/// Keeps one copy of each name.
#[derive(Default)]
pub(super) struct Names(HashSet<Text>);

impl Names {
    pub fn get(&mut self, name: &str) -> Text {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Text::from(name);
            self.0.insert(name.clone());
            name
        })
    }
}
