//! Keeps the secrets of a user-defined workload out of reports. Secrets are `env` values and
//! credentials in URLs.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::UserCommand;

/// Shorter values are not redacted. A value such as `1` is not a secret, and would match in most
/// messages.
const SHORTEST: usize = 4;

/// Returns the `://user:password@` part of each URL that has one.
fn credentials(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("://").filter_map(|(at, mark)| {
        let mut parts =
            text[at + mark.len()..].split(|c: char| c.is_whitespace() || "/\"'".contains(c));
        Some(&text[at..=at + mark.len() + parts.next()?.rfind('@')?])
    })
}

pub(super) fn without_credentials(text: &str) -> String {
    credentials(text).fold(text.to_owned(), |text, it| text.replace(it, "://***@"))
}

impl UserCommand {
    /// Replaces each `env` value in a command's output with `$NAME`, and hides credentials in URLs.
    pub fn redact(&self, text: &str) -> String {
        let mut values = Vec::from_iter(self.env.iter().filter(|it| it.1.len() >= SHORTEST));
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let hide = |text: String, (name, value): (&String, &String)| {
            text.replace(value, &format!("${name}"))
        };
        without_credentials(&values.into_iter().fold(text.to_owned(), hide))
    }

    /// Returns a hash with which to compare two workloads' secrets. The hash key is random and
    /// lasts only as long as this process, so nobody can check a guess against the hash.
    pub fn digest_of_secrets(&self) -> Option<String> {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let texts = self
            .scripts()
            .map(|it| it.1)
            .chain(self.parameters.values());
        let credentials = Vec::from_iter(texts.flat_map(|text| credentials(text)));
        (!self.env.is_empty() || !credentials.is_empty())
            .then(|| format!("{:016x}", KEY.hash_one((&self.env, credentials))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(password: &str, command: &str) -> UserCommand {
        UserCommand {
            command: command.into(),
            env: [
                ("PASSWORD".into(), password.into()),
                ("N".into(), "1".into()),
            ]
            .into(),
            ..UserCommand::default()
        }
    }

    #[test]
    fn a_message_loses_values_and_credentials() {
        let said = "exit 1: hunter2 was refused by db://me:p@ss@127.0.0.1/a@b";
        assert_eq!(
            with("hunter2", "").redact(said),
            "exit 1: $PASSWORD was refused by db://***@127.0.0.1/a@b"
        );
    }

    #[test]
    fn the_digest_follows_what_is_hidden() {
        let digest = |password, command| with(password, command).digest_of_secrets().unwrap();
        assert_eq!(digest("a", "x://a@h"), digest("a", "x://a@h"));
        assert_ne!(digest("a", "x://a@h"), digest("b", "x://a@h"));
        assert_ne!(digest("a", "x://a@h"), digest("a", "x://b@h"));
        assert_eq!(UserCommand::default().digest_of_secrets(), None);
    }
}
