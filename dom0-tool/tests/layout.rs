//! A top-level module uses only those on lower rows, so there can be no cycle between them.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const ROWS: [&[&str]; 10] = [
    &["cli"],
    &["experiment"],
    &["host", "report"],
    &["measure", "import"],
    &["store", "analysis"],
    &["plan"],
    &["matrix", "image", "source"],
    &["xen", "dataset"],
    &["trace", "profile"],
    &["sys", "units"],
];

fn row_of(module: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&module))
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// Notes what every path that passes through the crate's root names there. `depth` is how many
/// modules lie between the root and these tokens. Tokens, unlike a syntax tree, show macros' insides.
fn scan(tokens: TokenStream, depth: usize, named: &mut BTreeSet<String>) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    for (at, token) in tokens.iter().enumerate() {
        let follows = |text| at >= 2 && is(&tokens[at - 2], text);
        match token {
            TokenTree::Group(group) => {
                let is_module = follows("mod") && group.delimiter() == Delimiter::Brace;
                scan(group.stream(), depth + usize::from(is_module), named);
            }
            _ if is(token, "crate") || is(token, "super") => follow(&tokens[at..], depth, named),
            _ => {}
        }
    }
}

/// Follows one path or `use` tree from a module at `depth`.
fn follow(path: &[TokenTree], depth: usize, named: &mut BTreeSet<String>) {
    match path {
        [first, rest @ ..] if is(first, "crate") || is(first, "super") => {
            let depth = if is(first, "crate") {
                0
            } else {
                depth.saturating_sub(1)
            };
            match rest {
                [a, b, rest @ ..] if is(a, ":") && is(b, ":") => follow(rest, depth, named),
                // Another name for the root would hide what is reached through it.
                [next, ..] if is(next, "as") && depth == 0 => drop(named.insert("self".into())),
                _ => {}
            }
        }
        [TokenTree::Group(group), ..] => {
            let tokens: Vec<TokenTree> = group.stream().into_iter().collect();
            for branch in tokens.split(|token| is(token, ",")) {
                follow(branch, depth, named);
            }
        }
        [name, ..] if depth == 0 => drop(named.insert(name.to_string())),
        _ => {}
    }
}

/// `file` is relative to src/.
fn faults(file: &str, text: &str) -> Vec<String> {
    let path = file.trim_end_matches(".rs").trim_end_matches("/mod");
    let module = path.split('/').next().unwrap();
    let Some(row) = row_of(module) else {
        return vec![format!("{file}: `{module}` has no row")];
    };
    let mut named = BTreeSet::new();
    scan(text.parse().unwrap(), path.split('/').count(), &mut named);
    named.retain(|used| used != module && row_of(used).is_none_or(|other| other <= row));
    let fault = |used| format!("{file}: `{used}` is on no row below `{module}`");
    named.into_iter().map(fault).collect()
}

#[test]
fn every_module_has_a_row_and_uses_only_lower_ones() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut files) = (Vec::new(), 0);
    for entry in walkdir::WalkDir::new(&source).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let file = path.strip_prefix(&source).unwrap().to_str().unwrap();
        if file.ends_with(".rs") && !["lib.rs", "main.rs"].contains(&file) {
            found.extend(faults(file, &fs::read_to_string(&path).unwrap()));
            files += 1;
        }
    }
    assert!(
        files > ROWS.len() && found.is_empty(),
        "\n{}",
        found.join("\n")
    );
}

#[test]
fn a_planted_import_is_caught_however_it_is_written() {
    for (file, text, used) in [
        ("xen/xl.rs", "use crate::plan::Plan;", "plan"),
        ("xen/xl.rs", "use crate::dataset::Dataset;", "dataset"),
        (
            "xen/xl.rs",
            "use crate::{sys::{elf, process}, host};",
            "host",
        ),
        ("xen/xl.rs", "use crate::{{units, cli::Exit}};", "cli"),
        ("xen/xl.rs", "use super::super::plan;", "plan"),
        ("xen/xl.rs", "use super::{Tools, super::plan};", "plan"),
        ("xen/xl.rs", "use self::super::super::plan;", "plan"),
        ("xen/mod.rs", "fn f(_: super::plan::Plan) {}", "plan"),
        ("units.rs", "use super::*;", "*"),
        ("units.rs", "use crate as root;", "self"),
        (
            "units.rs",
            "fn f() { format!(\"{}\", crate::cli::NAME); }",
            "cli",
        ),
        (
            "units.rs",
            "macro_rules! m { () => { $crate::cli::f() } }",
            "cli",
        ),
        (
            "units.rs",
            "#[cfg(test)] mod tests { use super::super::xen; }",
            "xen",
        ),
        ("units.rs", "use crate::Reexported;", "Reexported"),
    ] {
        let found = faults(file, text);
        let names_it = |fault: &String| fault.contains(&format!("`{used}` is on no row"));
        assert!(found.len() == 1 && names_it(&found[0]), "{text}: {found:?}");
    }
    assert_eq!(faults("new/mod.rs", ""), ["new/mod.rs: `new` has no row"]);
}

#[test]
fn what_stays_within_the_rule_passes() {
    let text = r#"
        use crate::{sys, xen::Tools};
        use super::{plan, super::units};
        // crate::cli
        pub(crate) const TEXT: &str = "crate::cli";
        pub(super) mod tests { use super::super::*; }
    "#;
    assert_eq!(faults("xen/xl.rs", text), [""; 0]);
}
