//! Decodes the text files that users supply. No other module deals with character encodings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// In the encoding that a byte-order mark names, or else in the one that chardetng finds, and with
/// every line ending made `\n`. Nothing within a line is changed.
pub fn decode(bytes: &[u8]) -> String {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    // An en dash and a space are valid in UTF-8 and in no double-byte encoding. Leading with them
    // keeps `µs` in Windows-1252 from being guessed as Big5.
    detector.feed("– ".as_bytes(), false);
    detector.feed(bytes, true);
    // A table has few letters to go by. A western top-level domain favours Windows-1252.
    let encoding: &encoding_rs::Encoding = detector.guess(Some(b"de"), Utf8Detection::Allow);
    let (text, ..) = encoding.decode(bytes);
    match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n"),
        false => text.into_owned(),
    }
}

/// Reads and decodes at most `largest_mib` MiB of text. The result has Unix line endings and no
/// byte-order mark.
pub fn read(source: impl Read, largest_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take((largest_mib << 20) + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= largest_mib << 20,
        "it is larger than the limit of {largest_mib} MiB"
    );
    let text = decode(&bytes);
    ensure!(!text.contains('\0'), "it is not text; save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a configuration file, such as a matrix or an xl.cfg.
pub fn read_settings(file: &Path) -> Result<String> {
    read_file(file, 1)
}

/// Reads the saved output of one of Xen's tools.
pub fn read_output(file: &Path) -> Result<String> {
    read_file(file, 64)
}

fn read_file(file: &Path, largest_mib: u64) -> Result<String> {
    let text = File::open(file)
        .map_err(Into::into)
        .and_then(|file| read(file, largest_mib));
    text.with_context(|| format!("cannot read {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_command_keeps_its_no_break_spaces() {
        let matrix = "command = \"grep '1\u{a0}000 µs' log\"\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{}", matrix.replace('\n', "\r\n"))).unwrap();
        assert_eq!(read_settings(file.path()).unwrap(), matrix);
    }

    #[test]
    fn windows_1252_is_found_from_little_text() {
        let lines = [
            "w,p99,us,1\u{a0}234",
            "a\u{a0}b",
            "w,p99,µs,12",
            "w;p99;µs/op;1,5",
            "März",
            "café,größe",
            "25 °C – hot",
            "xen’s ±2",
        ];
        for line in lines {
            let text = format!("variant,unit\n{}", format!("{line}\n").repeat(8));
            let (bytes, ..) = encoding_rs::WINDOWS_1252.encode(&text);
            assert_eq!(decode(&bytes), text);
        }
    }
}
