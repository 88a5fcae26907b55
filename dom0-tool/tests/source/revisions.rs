//! Revisions resolve to the right commits, and the user's repository is left unchanged.

use itertools::Itertools;
use xptibench::source::{Range, UNCOMMITTED};

use crate::tree::Tree;

fn subjects(range: &Range) -> String {
    range.iter().map(|commit| &commit.subject).join(" ")
}

#[test]
fn uncommitted_work_is_built_and_no_byte_of_the_repository_changes() {
    let tree = Tree::new();
    let head = tree.commit(".gitignore", "*.junk\n", "ignore");
    tree.write("xen/b.c", "int b(void) { return 5; }\n");
    tree.git(&["add", "--all"]);
    tree.write(
        "xen/a.c",
        "#include \"new.h\"\nint a(void) { return NEW; }\n",
    );
    tree.write("xen/new.h", "#define NEW 7\n");
    let before = tree.contents();

    let work = tree.open().commit(UNCOMMITTED).unwrap();
    assert_eq!(work.recorded_id(), format!("{head}-dirty"));
    let built = tree.build(UNCOMMITTED);
    assert_ne!(built.code, tree.build("HEAD").code);
    assert!(tree.contents() == before);

    tree.write("xen/left.junk", "");
    assert_eq!(tree.open().commit(UNCOMMITTED).unwrap(), work);
    tree.commit("docs", "", "all of it");
    assert_eq!(tree.build("HEAD"), built);
}

#[test]
fn a_revision_is_never_an_option_or_a_command() {
    let tree = Tree::new();
    let trap = tree.beside("written");
    let (repository, shown) = (tree.open(), trap.display());
    for revision in [
        format!("--output={shown}"),
        format!("$(touch {shown})"),
        "--".into(),
        "--all".into(),
        "^HEAD".into(),
        "HEAD:xen".into(),
        "HEAD..HEAD".into(),
        String::new(),
    ] {
        let error = repository.commit(&revision).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("{revision:?} is not a commit")),
            "{error}"
        );
    }
    assert!(!trap.exists());
    tree.git(&["tag", "--annotate", "--message=a", "$(odd)--<b>"]);
    assert_eq!(repository.commit("$(odd)--<b>").unwrap().subject, "first");
}

#[test]
fn a_series_starts_where_it_left_its_base_and_a_bisection_follows_first_parents() {
    let tree = Tree::new();
    tree.git(&["branch", "topic"]);
    tree.commit("upstream", "", "upstream");
    tree.git(&["checkout", "--quiet", "topic"]);
    tree.commit("one", "", "one");
    tree.commit("two", "", "two");
    let repository = tree.open();
    let [main, topic] = ["main", "topic"].map(|name| repository.commit(name).unwrap());
    assert_eq!(
        subjects(&repository.series(&main, &topic).unwrap()),
        "first one two"
    );
    let error = repository.between(&main, &topic).unwrap_err();
    assert!(error.to_string().contains("where they diverge"), "{error}");

    tree.git(&["checkout", "--quiet", "main"]);
    tree.git(&["merge", "--quiet", "--message=merge", "topic"]);
    let [first, merge] = ["main~2", "main"].map(|name| repository.commit(name).unwrap());
    assert_eq!(
        subjects(&repository.between(&first, &merge).unwrap()),
        "first upstream merge"
    );
    let error = repository.between(&merge, &first).unwrap_err();
    assert!(
        error.to_string().ends_with("name the older commit first"),
        "{error}"
    );
}
