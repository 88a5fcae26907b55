//! Small text files as people save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// UTF-8, UTF-16 or Windows-1252, with plain spaces and with every line ending made `\n`.
pub fn decode(bytes: Vec<u8>) -> String {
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

/// With plain line ends and no byte-order mark.
pub fn read(source: impl Read, largest_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take((largest_mib << 20) + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= largest_mib << 20,
        "it is larger than the limit of {largest_mib} MiB"
    );
    let text = decode(bytes);
    ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A matrix or an xl.cfg.
pub fn read_settings(file: &Path) -> Result<String> {
    let text = File::open(file)
        .map_err(Into::into)
        .and_then(|file| read(file, 1));
    text.with_context(|| format!("cannot read {}", file.display()))
}
