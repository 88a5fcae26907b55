//! Reads values from a TOML document, and reports every mistake with its line number.
//!
//! Keys and keywords are case-insensitive, and `_` is equivalent to `-`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::xen::Options;

#[derive(Debug, thiserror::Error)]
#[error("{}{message}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct MatrixError {
    pub line: Option<usize>,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, MatrixError>;

/// A position in a matrix's text: a byte offset, or `None` for the file as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(Option<usize>);

impl Position {
    pub const WHOLE_FILE: Self = Self(None);

    pub(super) fn error(self, text: &str, message: impl Display) -> MatrixError {
        MatrixError {
            line: self.0.map(|offset| line_at(text, offset)),
            message: message.to_string(),
        }
    }
}

/// A path that the matrix names, with its position. The path may not exist.
#[derive(Clone, Debug)]
pub struct NamedPath {
    pub path: PathBuf,
    pub place: Position,
}

pub fn parse(text: &str) -> Result<Spanned<DeValue<'_>>> {
    let table = DeTable::parse(text).map_err(|error| {
        let line = error.span().map(|span| line_at(text, span.start));
        let shown = line.and_then(|line| text.lines().nth(line - 1));
        let has_no_break_space = shown.is_some_and(|line| line.contains('\u{a0}'));
        let shown: String = shown.unwrap_or_default().trim().chars().take(80).collect();
        let hint = if shown.contains(['“', '”', '‘', '’']) {
            "; use straight quotes"
        } else if has_no_break_space {
            "; the line has a no-break space, so retype its spaces"
        } else {
            ""
        };
        MatrixError {
            line,
            message: format!(
                "not valid TOML: {}{hint}, in: {shown}",
                error.message().trim()
            ),
        }
    })?;
    Ok(Spanned::new(0..0, DeValue::Table(table.into_inner())))
}

fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    before.filter(|&byte| byte == b'\n').count() + 1
}

/// Returns the form in which keys, keywords and names are compared.
pub fn normalize(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

/// Returns a hint for a message about an unknown word: the most similar known word, or else the
/// list of all known words.
pub fn suggest(word: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let word: String = normalize(word).chars().take(100).collect();
    let similarity = |other: &str| strsim::normalized_damerau_levenshtein(&word, &normalize(other));
    let nearest = known
        .iter()
        .rev()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
        .filter(|nearest| similarity(nearest) >= 0.5);
    match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none to choose from".into(),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// A TOML value, with its key and its position.
#[derive(Clone, Copy)]
pub struct TomlNode<'a> {
    text: &'a str,
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    pub place: Position,
}

impl<'a> TomlNode<'a> {
    pub fn root(text: &'a str, document: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            text,
            key: "the matrix",
            value: document.get_ref(),
            place: Position::WHOLE_FILE,
        }
    }

    pub fn error(&self, message: impl Display) -> MatrixError {
        self.place.error(self.text, message)
    }

    /// Moves the node to another position, to report an error about that part of the text.
    pub fn at(mut self, place: Position) -> Self {
        self.place = place;
        self
    }

    pub fn must_be(&self, wanted: impl Display) -> MatrixError {
        self.error(format!("`{}` must be {wanted}", self.key))
    }

    pub fn string(&self) -> Result<&'a str> {
        let text = self.value.as_str();
        text.ok_or_else(|| self.must_be("text in quotes"))
    }

    /// Reads a path. A relative path is resolved against `base`.
    pub fn path(&self, base: &Path) -> Result<NamedPath> {
        Ok(NamedPath {
            path: base.join(self.string()?),
            place: self.place,
        })
    }

    /// Reads a name that reports will show.
    pub fn name(&self) -> Result<&'a str> {
        self.check_name(self.string()?.trim())
    }

    pub fn check_name<'n>(&self, name: &'n str) -> Result<&'n str> {
        const MAX_LENGTH: usize = 100;
        if name.is_empty() || name.chars().count() > MAX_LENGTH || name.contains(char::is_control) {
            return Err(self.error(format!(
                "a name must be 1 to {MAX_LENGTH} characters on one line"
            )));
        }
        Ok(name)
    }

    pub fn flag(&self) -> Result<bool> {
        (self.value.as_bool()).ok_or_else(|| self.must_be("true or false"))
    }

    pub fn unsigned(&self) -> Option<u64> {
        match self.value {
            DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> Result<u32> {
        self.unsigned()
            .and_then(|number| u32::try_from(number).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| {
                let (low, high) = range.into_inner();
                self.must_be(format!("a whole number from {low} to {high}"))
            })
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.string()?;
        let found = choices.iter().find(|(name, _)| *name == normalize(word));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            let hint = suggest(word, &names);
            self.error(format!("`{}` cannot be \"{word}\"; {hint}", self.key))
        })
    }

    /// Reads command-line options from a string or a list of strings, and appends them to `earlier`.
    pub fn options(&self, earlier: &Options) -> Result<Options> {
        self.items().iter().try_fold(earlier.clone(), |all, item| {
            Options::try_from(item.string()?.to_owned())
                .and_then(|more| all.and(&more))
                .map_err(|error| item.error(error))
        })
    }

    /// Returns the items of a list. Any other value is treated as a list with one item.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| Self {
                    value: item.get_ref(),
                    place: Position(Some(item.span().start)),
                    ..*self
                })
                .collect(),
            _ => vec![*self],
        }
    }

    /// Reads a table that may have any keys. Its entries keep the order of the file.
    pub fn any_keys_table(&self) -> Result<TomlTable<'a>> {
        let table = self.value.as_table();
        let table = table.ok_or_else(|| self.must_be(format!("a table: [{}]", self.key)))?;
        let mut entries: Vec<Self> = table
            .iter()
            .map(|(key, value)| Self {
                text: self.text,
                key: key.get_ref(),
                value: value.get_ref(),
                place: Position(Some(key.span().start)),
            })
            .collect();
        entries.sort_by_key(|entry| entry.place);
        let mut seen = std::collections::HashSet::new();
        match entries
            .iter()
            .find(|entry| !seen.insert(normalize(entry.key)))
        {
            Some(duplicate) => {
                Err(duplicate.error(format!("`{}` is given twice; keep one", duplicate.key)))
            }
            None => Ok(TomlTable {
                node: *self,
                entries,
            }),
        }
    }

    /// Reads a table that may have only these keys.
    pub fn table(&self, keys: &[&str]) -> Result<TomlTable<'a>> {
        let table = self.any_keys_table()?;
        let known = |entry: &&Self| {
            keys.iter()
                .any(|key| normalize(key) == normalize(entry.key))
        };
        match table.entries.iter().find(|entry| !known(entry)) {
            Some(unknown) => {
                let (key, hint) = (unknown.key, suggest(unknown.key, keys));
                Err(unknown.error(format!("unknown key `{key}` in {}; {hint}", self.key)))
            }
            None => Ok(table),
        }
    }
}

pub struct TomlTable<'a> {
    pub node: TomlNode<'a>,
    pub entries: Vec<TomlNode<'a>>,
}

impl<'a> TomlTable<'a> {
    pub fn get(&self, key: &str) -> Option<TomlNode<'a>> {
        let key = normalize(key);
        let mut entries = self.entries.iter().copied();
        entries.find(|entry| normalize(entry.key) == key)
    }

    /// Reads the value of an optional key.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(TomlNode<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Returns the items of an optional list.
    pub fn list(&self, key: &str) -> Vec<TomlNode<'a>> {
        self.get(key).map_or_else(Vec::new, |list| list.items())
    }

    /// Returns the entries of an optional table that may have any keys.
    pub fn entries_of(&self, key: &str) -> Result<Vec<TomlNode<'a>>> {
        self.get(key)
            .map_or(Ok(Vec::new()), |node| Ok(node.any_keys_table()?.entries))
    }

    /// Returns the value of a required key. The error message suggests `example` as a value.
    pub fn require(&self, key: &str, example: &str) -> Result<TomlNode<'a>> {
        self.get(key).ok_or_else(|| {
            let owner = self.node.key;
            (self.node).error(format!("{owner} has no `{key}`; add {key} = {example}"))
        })
    }
}
