//! Tests which commits share a build of Xen's tools. It needs the packages that the tools build
//! with.

use std::os::unix::fs::PermissionsExt;

use crate::tree::Tree;

/// Returns a makefile in which, as in Xen, an object depends on its source but not on the flags.
fn makefile(flags: &str) -> String {
    format!(
        "subdir-all-xl: xl/xl\n\
         xl/xl: xl/xl.c\n\
         \techo $@ >>../../../../compiled && gcc {flags} -o $@ $<\n\
         subdir-install-xl:\n\
         \tfor name in xl xentrace xenstored xen-init-dom0 xenconsoled; do install -D xl/xl $(DESTDIR)/$$name; done\n"
    )
}

#[test]
#[ignore = "slow: make test-slow"]
fn tools_are_shared_until_their_source_or_their_flags_change() {
    let tree = Tree::new();
    tree.write("configure", "#!/bin/sh\ntouch config/Tools.mk\n");
    let executable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(tree.path().join("configure"), executable).unwrap();
    tree.write("config/x86_64.mk", "");
    tree.write("Makefile", "build-tools-public-headers:\n");
    tree.write("tools/xl/Makefile", "");
    tree.write("tools/xl/xl.c", "int main(void) { return STATUS; }\n");
    let built_after = |file: &str, text: &str| {
        tree.commit(file, text, file);
        let tools = tree.build_tools("HEAD");
        let status = std::process::Command::new(tools.join("bin/xl")).status();
        let was_compiled = tree.compiled().contains(&"xl/xl".into());
        (tools, status.unwrap().code().unwrap(), was_compiled)
    };

    let (first, status, was_compiled) = built_after("tools/Makefile", &makefile("-DSTATUS=3"));
    assert_eq!((status, was_compiled), (3, true));
    let hypervisor = built_after("xen/a.c", "int a(void) { return 2; }\n");
    assert_eq!(hypervisor, (first, 3, false));
    assert_eq!(built_after("xen/arch/x86/lib/copy-guest.c", ""), hypervisor);
    assert_eq!(built_after("tools/Makefile", &makefile("-DSTATUS=4")).1, 4);
    let source = "int main(void) { return STATUS + 1; }\n";
    assert_eq!(built_after("tools/xl/xl.c", source).1, 5);
}
