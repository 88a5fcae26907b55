//! The cache after builds that went wrong.

use std::fs;

use crate::archive::Site;

#[test]
fn what_killed_builds_left_is_swept_and_nothing_else() {
    let site = Site::new();
    let (image, _) = site.build();
    let state = fs::read_dir(site.path("xptibench-cache/apt"))
        .unwrap()
        .next()
        .unwrap();
    let apt = format!("apt/{}", state.unwrap().file_name().display());
    site.write("xptibench-cache/qemu/qemu-system-x86_64", "");
    let listing = || {
        let all = walkdir::WalkDir::new(site.path("xptibench-cache")).sort_by_file_name();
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
        site.write(&format!("xptibench-cache/{left}"), "left over");
    }
    assert_eq!(site.build(), (image, String::new()));
    assert_eq!(listing(), before);
}

#[test]
fn a_full_or_closed_stderr_stops_no_build() {
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = fs::File::create("/dev/full").unwrap();
    for stderr in [std::process::Stdio::from(closed), full.into()] {
        let site = Site::new();
        let built = site
            .xptibench("image build matrix.toml")
            .stderr(stderr)
            .output();
        assert_eq!(built.unwrap().status.code(), Some(0));
    }
}

#[test]
fn an_error_in_the_cache_names_its_path() {
    let site = Site::new();
    site.write("xptibench-cache/lock/in-the-way", "");
    let built = site.xptibench("image build matrix.toml").output().unwrap();
    let said = String::from_utf8(built.stderr).unwrap();
    assert!(
        built.status.code() == Some(3) && said.contains("xptibench-cache/lock"),
        "{said}"
    );
}

#[test]
fn files_that_were_in_the_chosen_folder_are_left_alone() {
    let site = Site::new();
    let own = [
        "images/debian.qcow2",
        "images/holiday/a.jpg",
        "packages/mine.deb",
        "scratch/notes.txt",
        "crates/mine/lib.rs",
        "lock",
    ];
    for name in own {
        site.write(name, "precious");
    }
    site.build();
    for name in own {
        assert_eq!(fs::read_to_string(site.path(name)).unwrap(), "precious");
    }
}
