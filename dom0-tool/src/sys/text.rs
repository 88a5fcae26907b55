//! Decodes the text files that users supply. No other module deals with character encodings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use charset_normalizer_rs::entity::NormalizerSettings;

/// The supported encodings. UTF-16 needs a byte-order mark. Windows-1252 accepts any bytes.
const ENCODINGS: [&str; 4] = ["utf-8", "utf-16le", "utf-16be", "windows-1252"];

/// Decodes text in one of the supported encodings, and converts every line ending to `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let settings = NormalizerSettings {
        include_encodings: ENCODINGS.map(String::from).into(),
        // Do not sample the text for natural language, so that the first valid encoding wins.
        // Tables and terminal output are not prose, and sampling misjudges them.
        chunk_size: 0,
        // Ignore any `charset=` in the text, which may be part of a user's command.
        preemptive_behaviour: false,
        ..NormalizerSettings::default()
    };
    let matches = charset_normalizer_rs::from_bytes(bytes, Some(settings)).unwrap_or_default();
    let text = matches.get_best().and_then(|best| best.decoded_payload());
    let text = text.unwrap_or_default();
    text.replace("\r\n", "\n").replace('\r', "\n")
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
    fn short_tables_read_the_same_in_every_supported_encoding() {
        let lines = [
            "w,p99,us,1\u{a0}234",
            "a\u{a0}b",
            "w,p99,µs,12",
            "w;p99;µs/op;1,5",
            "März",
            "café,größe",
            "25 °C – hot",
            "xen’s ±2",
            "\x1b[1m±\x1b[0m 12 µs",
            "charset=windows-1252,µs",
        ];
        for (line, rows) in itertools::iproduct!(lines, [1, 8]) {
            assert_decodes(&format!(
                "variant,unit\n{}",
                format!("{line}\n").repeat(rows)
            ));
        }
    }

    #[test]
    fn empty_and_large_files_are_decoded() {
        assert_decodes("");
        assert_decodes(&format!("{}w,p99,µs,12\n", "w,p99,ms,12\n".repeat(100_000)));
    }

    fn assert_decodes(text: &str) {
        let with_bom = format!("\u{feff}{text}");
        let utf_16 = |bytes: fn(u16) -> [u8; 2]| with_bom.encode_utf16().flat_map(bytes).collect();
        let encoded: [(&str, Vec<u8>); 5] = [
            (
                "Windows-1252",
                encoding_rs::WINDOWS_1252.encode(text).0.into(),
            ),
            ("UTF-8", text.into()),
            ("UTF-8 with a BOM", with_bom.clone().into()),
            ("UTF-16LE", utf_16(u16::to_le_bytes)),
            ("UTF-16BE", utf_16(u16::to_be_bytes)),
        ];
        for (encoding, bytes) in encoded {
            let decoded = decode(&bytes);
            assert!(decoded == text, "{encoding}: {decoded:.200}");
        }
    }
}
