//! The build cache rebuilds what has changed, and nothing else.

use std::fs;

use itertools::Itertools;
use xptibench::source::{BuildCache, BuildError};

use crate::tree::Tree;

#[test]
fn only_what_changed_is_compiled_and_nothing_twice() {
    let tree = Tree::new();
    tree.commit(
        "xen/a.c",
        "/* A comment. */\nint a(void) { return 1; }\n",
        "comment",
    );
    tree.commit("docs/page", "words", "docs");
    tree.commit(
        "xen/b.c",
        "int a(void);\nint b(void) { return a() + 2; }\n",
        "code",
    );

    let first = tree.build("HEAD~3");
    assert_eq!(tree.compiled(), ["a.o", "b.o"]);
    assert!(first.compiler.starts_with("gcc") && first.tools.is_none());
    let comment = tree.build("HEAD~2");
    assert_eq!(tree.compiled(), ["a.o"]);
    assert!(comment.code == first.code && comment.hypervisor != first.hypervisor);
    assert_eq!(tree.build("HEAD~1"), comment);
    let code = tree.build("HEAD");
    assert_eq!(tree.compiled(), ["b.o"]);
    assert!(code.code != first.code && code.text_bytes > first.text_bytes);

    assert_eq!([tree.build("HEAD~3"), tree.build("HEAD")], [first, code]);
    assert!(tree.compiled().is_empty());
}

#[test]
fn a_build_is_a_release_unless_it_is_given_a_configuration() {
    let tree = Tree::new();
    let starts = |config, text: &str| {
        let built = tree.build_with("HEAD", config).unwrap();
        fs::read(built.hypervisor)
            .unwrap()
            .starts_with(text.as_bytes())
    };
    assert!(starts(None, "# CONFIG_DEBUG is not set\n"));
    assert!(starts(Some("CONFIG_DEBUG=y\n"), "CONFIG_DEBUG=y\n"));
}

#[test]
fn a_damaged_build_is_made_again_and_a_removed_file_clears_the_tree() {
    let tree = Tree::new();
    tree.commit("xen/old.h", "", "add");
    let built = tree.build("HEAD");
    let whole = fs::read(&built.hypervisor).unwrap();
    fs::write(&built.hypervisor, &whole[..100]).unwrap();
    assert_eq!(fs::read(tree.build("HEAD").hypervisor).unwrap(), whole);
    tree.compiled();
    tree.build("HEAD~1");
    assert_eq!(tree.compiled(), ["a.o", "b.o"]);
}

#[test]
fn a_broken_commit_gives_the_first_error_and_spoils_no_other() {
    let tree = Tree::new();
    tree.commit(
        "xen/a.c",
        "int a(void) { return x; }\nint c(void) { return y; }\n",
        "break",
    );
    let Err(BuildError::Broken(error)) = tree.build_with("HEAD", None) else {
        panic!("it was built");
    };
    assert!(
        error.starts_with("a.c:1:22: error: 'x' undeclared") && !error.contains("'y'"),
        "{error}"
    );
    assert!(tree.build("HEAD~1").text_bytes > 0);
}

#[test]
fn tools_are_built_only_if_the_available_ones_do_not_match() {
    let tree = Tree::new();
    tree.commit("xen/a.c", "int a(void) { return 2; }\n", "hypervisor");
    tree.commit("tools/xl/xl.c", "", "tools");
    let (repository, cache) = (tree.open(), tree.cache());
    let [first, second, third] =
        ["HEAD~2", "HEAD~1", "HEAD"].map(|it| repository.commit(it).unwrap());
    let build_cache = BuildCache::open(&repository.objects, &cache).unwrap();
    // `needs_tools` fails if tools are needed and this machine lacks the packages to build them.
    let needs = |commits: &[_], available: &str| {
        build_cache
            .needs_tools(commits, |release| release.to_string() == available)
            .unwrap_or(true)
    };
    assert!(!needs(&[&first, &second], "4.17"));
    assert!(needs(&[&first, &second], "4.20"));
    assert!(needs(&[&second, &third], "4.17"));
}

#[test]
fn a_new_header_a_changed_link_and_an_edit_behind_a_link_are_all_built() {
    let tree = Tree::new();
    let mut codes = Vec::new();
    let mut build_after = |file: &str, text: &str| {
        tree.commit(file, text, "change");
        codes.push(tree.build("HEAD").code);
    };
    let link = |target: &str| {
        fs::remove_file(tree.path().join("xen/a.c")).unwrap();
        std::os::unix::fs::symlink(target, tree.path().join("xen/a.c")).unwrap();
    };
    let returning = |value: &str| format!("int a(void) {{ return {value}; }}\n");
    build_after(
        "xen/a.c",
        &format!("#include \"stdbool.h\"\n{}", returning("true")),
    );
    build_after("xen/stdbool.h", "#define true 2\n");
    tree.write("three.c", &returning("3"));
    link("../three.c");
    build_after("four.c", &returning("4"));
    link("../four.c");
    build_after("notes", "");
    build_after("four.c", &returning("5"));
    assert!(codes.iter().all_unique(), "{codes:?}");
}
