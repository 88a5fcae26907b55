//! Substitutes values for `{name}` in a user's commands. The shell always receives a value as data,
//! never as code.

use std::collections::BTreeMap;

/// The placeholders for the server's address and port, which are known only at run time.
pub const HOST: &str = "host";
pub const PORT: &str = "port";

pub type Values = BTreeMap<String, String>;

#[derive(Clone, Copy)]
enum Quoting {
    None,
    Single,
    Double,
}

/// The name of the environment variable that carries a value which contains shell metacharacters.
pub fn variable(name: &str) -> String {
    format!("XPTIBENCH_VALUE_{name}")
}

pub fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.len() <= 64
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Returns the position and name of each `{name}`. It skips `${name}`, which belongs to the shell.
pub fn names(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let (name, _) = text[at + 1..].split_once('}')?;
        (is_name(name) && !text[..at].ends_with('$')).then_some((at, name))
    })
}

fn fill(text: &str, values: &Values, mut spell: impl FnMut(&str, &str, &str) -> String) -> String {
    let (mut filled, mut done) = (String::new(), 0);
    for (at, name) in names(text) {
        if let Some(value) = values.get(name) {
            filled += &text[done..at];
            filled += &spell(&text[..at], name, value);
            done = at + name.len() + 2;
        }
    }
    filled + &text[done..]
}

/// Substitutes the values literally, for text that no shell will read.
pub fn as_text(text: &str, values: &Values) -> String {
    fill(text, values, |_, _, value| value.to_owned())
}

/// Substitutes the values in a script for `sh -c`. The caller must export each value as its
/// [`variable`].
pub fn as_script(text: &str, values: &Values) -> String {
    fill(text, values, |before, name, value| {
        let expansion = format!("${{{}}}", variable(name));
        match quoting_after(before) {
            _ if is_plain(value) => value.to_owned(),
            Quoting::None => format!("\"{expansion}\""),
            Quoting::Single => format!("'\"{expansion}\"'"),
            Quoting::Double => expansion,
        }
    })
}

/// Whether `value` needs no quoting in any shell context.
fn is_plain(value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:,+@%".contains(c);
    !value.is_empty() && value.chars().all(is_plain)
}

/// Returns the first placeholder whose value needs quoting, in a context where [`as_script`] cannot
/// tell which quoting applies.
pub fn unquotable<'a>(script: &'a str, values: &Values) -> Option<&'a str> {
    let is_obscure = |before: &str| {
        let has_case = |(_, inside): (&str, &str)| {
            (inside.split(|c: char| !c.is_alphanumeric())).any(|word| word == "case")
        };
        before.contains("<<")
            || before.contains('`')
            || before.split_once("$(").is_some_and(has_case)
    };
    names(script).find_map(|(at, name)| {
        (!is_plain(values.get(name)?) && is_obscure(&script[..at])).then_some(name)
    })
}

/// Returns the quoting that is in force at the end of `script`. Here-documents, backquotes and
/// `case` are not understood.
fn quoting_after(script: &str) -> Quoting {
    let (mut quoting, mut outer, mut last) = (Quoting::None, Vec::new(), ' ');
    let mut characters = script.chars();
    while let Some(c) = characters.next() {
        match (quoting, c) {
            (Quoting::Single, '\'') | (Quoting::Double, '"') => quoting = Quoting::None,
            (Quoting::Single, _) => {}
            (_, '\\') => drop(characters.next()),
            (Quoting::None, '\'') => quoting = Quoting::Single,
            (Quoting::None, '"') => quoting = Quoting::Double,
            (Quoting::None, '#') if last.is_whitespace() || ";&|(".contains(last) => {
                characters.find(|&c| c == '\n');
                continue;
            }
            (Quoting::Double, '(') if last != '$' => {}
            (_, '(') => outer.push(std::mem::replace(&mut quoting, Quoting::None)),
            (Quoting::None, ')') => quoting = outer.pop().unwrap_or(quoting),
            _ => {}
        }
        last = c;
    }
    quoting
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_a_known_name_in_plain_braces_is_filled() {
        let values = Values::from([("n".into(), "7".into())]);
        let text = "{n} ${n} {m} {{n}} awk '{print}' {n";
        assert_eq!(as_script(text, &values), "7 ${n} {m} {7} awk '{print}' {n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn any_value_reaches_the_shell_as_one_word(value in r#"(\$\(echo x\)|[a-c*~ ;'"`$\\{}#=é]){0,8}"#) {
            let script = "# it's a comment\ntrue;# so's this\nprintf '<%s>' {v} 'a {v}' \"b {v}\" \"$(printf %s {v})\" \\'{v}";
            let values = Values::from([("v".into(), value.clone())]);
            let mut shell = Command::new("sh");
            shell.args(["-c", &as_script(script, &values)]).env(variable("v"), &value);
            let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            prop_assert_eq!(printed, format!("<{value}><a {value}><b {value}><{value}><'{value}>"));
        }
    }
}
