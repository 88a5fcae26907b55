//! What a user's workload holds that no report may show: `env` values, and credentials in URLs.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::UserCommand;

/// A shorter value, such as `1`, would be found in every message, and is no secret.
const SHORTEST: usize = 4;

/// The `://user:password@` of each URL that has one.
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
    /// Puts `$NAME` in the place of each `env` value in what a command printed.
    pub fn redact(&self, text: &str) -> String {
        let mut values = Vec::from_iter(self.env.iter().filter(|it| it.1.len() >= SHORTEST));
        values.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let hide = |text: String, (name, value): (&String, &String)| {
            text.replace(value, &format!("${name}"))
        };
        without_credentials(&values.into_iter().fold(text.to_owned(), hide))
    }

    /// Tells two workloads' secrets apart. Its key lasts only as long as this process, so a guess
    /// cannot be checked against it.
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
