//! The image cache recovers from killed or failed builds, and leaves the user's files alone.

use std::fs;

use crate::archive::Sandbox;

#[test]
fn what_killed_builds_left_is_swept_and_nothing_else() {
    let sandbox = Sandbox::new();
    let (image, _) = sandbox.build();
    let state = fs::read_dir(sandbox.path("xptibench-cache/apt"))
        .unwrap()
        .next()
        .unwrap();
    let apt = format!("apt/{}", state.unwrap().file_name().display());
    sandbox.write("xptibench-cache/qemu/qemu-system-x86_64", "");
    let listing = || {
        let all = walkdir::WalkDir::new(sandbox.path("xptibench-cache")).sort_by_file_name();
        all.into_iter()
            .map(|found| found.unwrap().into_path())
            .collect::<Vec<_>>()
    };
    let before = listing();
    for left in [
        "scratch/.tmpA/target/release/half.o",
        "packages/.tmpB/part/boot/vmlinuz",
        "packages/gone_1.digest",
        "crates/oha-1.0/bin/cargo-installC/oha",
        "images/part/image.json",
        "images/0123456789abcdef/guest.cpio",
        &format!("{apt}/lists/partial/Packages.xz"),
        &format!("{apt}/archives/partial/a.deb"),
        &format!("{apt}/pkgcache.bin.D1e2F3"),
    ] {
        sandbox.write(&format!("xptibench-cache/{left}"), "left over");
    }
    assert_eq!(sandbox.build(), (image, String::new()));
    assert_eq!(listing(), before);
}

#[test]
fn a_full_or_closed_stderr_stops_no_build() {
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = fs::File::create("/dev/full").unwrap();
    for stderr in [std::process::Stdio::from(closed), full.into()] {
        let sandbox = Sandbox::new();
        let built = sandbox
            .xptibench("image build matrix.toml")
            .stderr(stderr)
            .output();
        assert_eq!(built.unwrap().status.code(), Some(0));
    }
}

#[test]
fn an_error_in_the_cache_names_its_path() {
    let sandbox = Sandbox::new();
    sandbox.write("xptibench-cache/lock/in-the-way", "");
    let built = sandbox
        .xptibench("image build matrix.toml")
        .output()
        .unwrap();
    let stderr = String::from_utf8(built.stderr).unwrap();
    assert!(
        built.status.code() == Some(3) && stderr.contains("xptibench-cache/lock"),
        "{stderr}"
    );
}

#[test]
fn files_that_were_in_the_chosen_folder_are_left_alone() {
    let sandbox = Sandbox::new();
    let user_files = [
        "images/debian.qcow2",
        "images/holiday/a.jpg",
        "packages/mine.deb",
        "scratch/notes.txt",
        "crates/mine/lib.rs",
        "lock",
    ];
    for name in user_files {
        sandbox.write(name, "precious");
    }
    sandbox.build();
    for name in user_files {
        assert_eq!(fs::read_to_string(sandbox.path(name)).unwrap(), "precious");
    }
}
