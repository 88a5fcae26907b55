//! The `[source]` table, and a variant's `rev`.

use std::path::Path;

use super::VariantKeys;
use super::document::{NamedPath, Node, Place, Result, Table};

#[derive(Clone, Debug, Default)]
pub struct SourceKeys {
    pub git: Option<NamedPath>,
    /// In place of a release build's.
    pub config: Option<NamedPath>,
}

/// Only git can tell what it names.
#[derive(Clone, Debug)]
pub struct Revision {
    pub name: String,
    pub place: Place,
}

impl SourceKeys {
    pub(super) fn read(matrix: &Table<'_>, base: &Path) -> Result<Self> {
        let Some(table) = matrix.read("source", |node| node.table(&["git", "config"]))? else {
            return Ok(Self::default());
        };
        Ok(Self {
            git: table.read("git", |node| node.path(base))?,
            config: table.read("config", |node| node.path(base))?,
        })
    }

    pub(super) fn check_serves(&self, variants: &[VariantKeys], matrix: Node<'_>) -> Result<()> {
        match variants.iter().find_map(|variant| variant.rev.as_ref()) {
            Some(rev) if self.git.is_none() => Err((matrix.at(rev.place))
                .error("`rev` needs a repository; add [source] with git = \"../xen\"")),
            _ => Ok(()),
        }
    }
}

impl Revision {
    pub(super) fn read(node: Node<'_>) -> Result<Self> {
        Ok(Self {
            name: node.string()?.to_owned(),
            place: node.place,
        })
    }
}
