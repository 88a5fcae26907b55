//! Records when a run was made, and which source its hypervisor was built from.

use super::Text;

/// The date and source of a run. A field is `None` if it is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// The time at which the run's plan was created.
    pub date: Option<jiff::Timestamp>,
    /// The commit hash, followed by `-dirty` if the tree had uncommitted changes.
    pub commit: Option<Text>,
    pub compiler: Option<Text>,
    /// The clone that xptibench built the commit from.
    pub repository: Option<Text>,
}

impl Origin {
    /// Returns the commit, unless the tree had uncommitted changes.
    pub fn clean_commit(&self) -> Option<&str> {
        let is_hash = |it: &&str| it.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.commit.as_deref().filter(is_hash)
    }

    /// Returns the commit with its hash shortened to twelve digits.
    pub fn short_commit(&self) -> Option<String> {
        let commit = self.commit.as_deref()?;
        let rest = commit.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        Some(format!(
            "{:.12}{rest}",
            &commit[..commit.len() - rest.len()]
        ))
    }

    pub fn day(&self) -> Option<String> {
        self.date.map(|date| date.strftime("%Y-%m-%d").to_string())
    }
}
