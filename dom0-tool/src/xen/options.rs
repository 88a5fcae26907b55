//! Boot options, for Xen or Linux.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Xen keeps 1,023 bytes of its command line, and the host's own options need room too.
const LONGEST: usize = 600;
/// Xen cuts each option at `MAX_PARAM_SIZE`, and says nothing.
pub const LONGEST_FOR_XEN: usize = 127;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OptionsError {
    #[error(
        "options cannot hold {0:?}, which boot loaders do not pass on unchanged; \
         write them in plain ASCII on one line, with spaces between"
    )]
    Character(char),
    #[error("`--` would end the kernel's options; remove it")]
    Terminator,
    #[error("the options are over {LONGEST} bytes long; shorten them")]
    TooLong,
    #[error(
        "Xen would cut `{0}=` at {LONGEST_FOR_XEN} bytes; give the option twice, with a part of its list in each"
    )]
    CutByXen(String),
}

/// Command-line options. They hold only printable ASCII, with no quote or backslash, so quoting
/// them in a GRUB entry or an xl.cfg needs no escapes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Options(String);

impl TryFrom<String> for Options {
    type Error = OptionsError;

    fn try_from(text: String) -> Result<Self, OptionsError> {
        let plain = |c: &char| (c.is_ascii_graphic() || *c == ' ') && !"\"'\\".contains(*c);
        if let Some(bad) = text.trim().chars().find(|c| !plain(c)) {
            return Err(OptionsError::Character(bad));
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        if words.contains(&"--") {
            return Err(OptionsError::Terminator);
        }
        let text = words.join(" ");
        if text.len() > LONGEST {
            return Err(OptionsError::TooLong);
        }
        Ok(Self(text))
    }
}

impl From<Options> for String {
    fn from(options: Options) -> Self {
        options.0
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Options {
    pub fn and(&self, later: &Self) -> Result<Self, OptionsError> {
        format!("{self} {later}").try_into()
    }

    pub fn check_for_xen(&self) -> Result<(), OptionsError> {
        match self.words().find(|word| word.len() > LONGEST_FOR_XEN) {
            Some(word) => Err(OptionsError::CutByXen(name_of(word).into())),
            None => Ok(()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn words(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split_whitespace()
    }

    /// Each setting of the option `name`, in order. A bare name is "true", and `no-name` "false".
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let ours = self.words().filter(move |word| name_of(word) == name);
        ours.map(|word| match word.split_once('=') {
            _ if word.starts_with("no-") => "false",
            Some((_, value)) => value,
            None => "true",
        })
    }
}

/// The option that a word sets: `xpti` for `xpti=true` and for `no-xpti`.
pub fn name_of(word: &str) -> &str {
    let key = word.split_once('=').map_or(word, |(key, _)| key);
    key.strip_prefix("no-").unwrap_or(key)
}

/// Xen's spellings of a boolean.
pub fn boolean(value: &str) -> Option<bool> {
    match value {
        "1" | "yes" | "on" | "true" | "enable" => Some(true),
        "0" | "no" | "off" | "false" | "disable" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(text: &str) -> Result<Options, OptionsError> {
        text.to_owned().try_into()
    }

    #[test]
    fn refuses_what_no_quoting_would_carry() {
        for bad in ['"', '\'', '\\', '\n', '\t', '\0', '–'] {
            let text = format!("a={bad}b");
            assert_eq!(options(&text), Err(OptionsError::Character(bad)));
        }
        assert_eq!(options("a -- b"), Err(OptionsError::Terminator));
        assert_eq!(options(&"x".repeat(601)), Err(OptionsError::TooLong));
        assert_eq!(options(" a=$x;y   b\n").unwrap().to_string(), "a=$x;y b");
    }

    #[test]
    fn finds_each_spelling_of_an_option() {
        let options = options("xpti no-xpti smt=1 xpti=dom0=0,domu=1").unwrap();
        let values: Vec<&str> = options.values("xpti").collect();
        assert_eq!(values, ["true", "false", "dom0=0,domu=1"]);
    }
}
