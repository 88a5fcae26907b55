//! Reads the `[source]` table and a variant's `rev`, which say how to build Xen from git.

use std::path::Path;

use super::document::{NamedPath, Position, Result, TomlNode, TomlTable};

#[derive(Clone, Debug, Default)]
pub struct SourceKeys {
    pub git: Option<NamedPath>,
    /// A Kconfig `.config` to use instead of the default release configuration.
    pub config: Option<NamedPath>,
}

/// A git revision as the matrix spells it. It is resolved later, by git.
#[derive(Clone, Debug)]
pub struct Revision {
    pub name: String,
    pub place: Position,
}

impl SourceKeys {
    pub(super) fn read(matrix: &TomlTable<'_>, base: &Path) -> Result<Self> {
        let Some(table) = matrix.read("source", |node| node.table(&["git", "config"]))? else {
            return Ok(Self::default());
        };
        Ok(Self {
            git: table.read("git", |node| node.path(base))?,
            config: table.read("config", |node| node.path(base))?,
        })
    }
}

impl Revision {
    pub(super) fn read(node: TomlNode<'_>) -> Result<Self> {
        Ok(Self {
            name: node.string()?.to_owned(),
            place: node.place,
        })
    }
}
