//! When a run was made, and from what its hypervisor was built.

use super::Text;

/// `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// When its plan was made.
    pub date: Option<jiff::Timestamp>,
    /// A hash, with `-dirty` after it if there was uncommitted work too.
    pub commit: Option<Text>,
    pub compiler: Option<Text>,
    /// The clone that xptibench built the commit from.
    pub repository: Option<Text>,
}

impl Origin {
    /// The commit, if it is all that was built.
    pub fn clean_commit(&self) -> Option<&str> {
        let is_hash = |it: &&str| it.bytes().all(|byte| byte.is_ascii_hexdigit());
        self.commit.as_deref().filter(is_hash)
    }

    /// With twelve digits of the hash.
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
