//! Walks a TOML document so that every mistake is reported with its line.
//!
//! Keys and keywords are matched whatever their letter case, and `_` stands for `-`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Debug, thiserror::Error)]
#[error("{}{message}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct MatrixError {
    pub line: Option<usize>,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, MatrixError>;

/// Where something stands in a matrix's text: a byte offset, or nothing for the whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(Option<usize>);

impl Place {
    pub const WHOLE: Self = Self(None);

    pub(super) fn error(self, text: &str, message: impl Display) -> MatrixError {
        MatrixError {
            line: self.0.map(|offset| line_at(text, offset)),
            message: message.to_string(),
        }
    }
}

/// A path that a matrix gives. Nothing has looked at it yet.
#[derive(Clone, Debug)]
pub struct NamedPath {
    pub path: PathBuf,
    pub place: Place,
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

pub fn normal(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

/// The end of a message about an unknown word: the nearest known one, or all of them.
pub fn suggest(word: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let word: String = normal(word).chars().take(100).collect();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&word, &normal(other));
    let nearest = known
        .iter()
        .rev()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|nearest| likeness(nearest) >= 0.5);
    match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "there are none to choose from".into(),
        None => format!("choose from {}", known.join(", ")),
    }
}

/// A value, with its key and its place.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    text: &'a str,
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    pub place: Place,
}

impl<'a> Node<'a> {
    pub fn root(text: &'a str, document: &'a Spanned<DeValue<'a>>) -> Self {
        Self {
            text,
            key: "the matrix",
            value: document.get_ref(),
            place: Place::WHOLE,
        }
    }

    pub fn error(&self, message: impl Display) -> MatrixError {
        self.place.error(self.text, message)
    }

    /// For errors about another part of the same text.
    pub fn at(mut self, place: Place) -> Self {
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

    /// A relative path starts at `base`.
    pub fn path(&self, base: &Path) -> Result<NamedPath> {
        Ok(NamedPath {
            path: base.join(self.string()?),
            place: self.place,
        })
    }

    /// Text that reports will show as the name of something.
    pub fn name(&self) -> Result<&'a str> {
        self.check_name(self.string()?.trim())
    }

    pub fn check_name<'n>(&self, name: &'n str) -> Result<&'n str> {
        const LONGEST: usize = 100;
        if name.is_empty() || name.chars().count() > LONGEST || name.contains(char::is_control) {
            return Err(self.error(format!(
                "a name must be 1 to {LONGEST} characters on one line"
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
        let found = choices.iter().find(|(name, _)| *name == normal(word));
        found.map(|&(_, choice)| choice).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
            let hint = suggest(word, &names);
            self.error(format!("`{}` cannot be \"{word}\"; {hint}", self.key))
        })
    }

    /// The items of a list. A lone value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| Self {
                    value: item.get_ref(),
                    place: Place(Some(item.span().start)),
                    ..*self
                })
                .collect(),
            _ => vec![*self],
        }
    }

    /// A table whose keys are free, in the file's order.
    pub fn open_table(&self) -> Result<Table<'a>> {
        let table = self.value.as_table();
        let table = table.ok_or_else(|| self.must_be(format!("a table: [{}]", self.key)))?;
        let mut entries: Vec<Self> = table
            .iter()
            .map(|(key, value)| Self {
                text: self.text,
                key: key.get_ref(),
                value: value.get_ref(),
                place: Place(Some(key.span().start)),
            })
            .collect();
        entries.sort_by_key(|entry| entry.place);
        let mut seen = std::collections::HashSet::new();
        match entries.iter().find(|entry| !seen.insert(normal(entry.key))) {
            Some(twin) => Err(twin.error(format!("`{}` is given twice; keep one", twin.key))),
            None => Ok(Table {
                node: *self,
                entries,
            }),
        }
    }

    /// A table that may hold only these keys.
    pub fn table(&self, keys: &[&str]) -> Result<Table<'a>> {
        let table = self.open_table()?;
        let known = |entry: &&Self| keys.iter().any(|key| normal(key) == normal(entry.key));
        match table.entries.iter().find(|entry| !known(entry)) {
            Some(stray) => {
                let (key, hint) = (stray.key, suggest(stray.key, keys));
                Err(stray.error(format!("unknown key `{key}` in {}; {hint}", self.key)))
            }
            None => Ok(table),
        }
    }
}

pub struct Table<'a> {
    pub node: Node<'a>,
    pub entries: Vec<Node<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        let key = normal(key);
        let mut entries = self.entries.iter().copied();
        entries.find(|entry| normal(entry.key) == key)
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<Node<'a>> {
        self.get(key).ok_or_else(|| {
            let owner = self.node.key;
            (self.node).error(format!("{owner} has no `{key}`; add {key} = {example}"))
        })
    }
}
