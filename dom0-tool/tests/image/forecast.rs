//! `foresee` says what `obtain` would give, or fails as it would.

use std::path::Path;

use xptibench::image::{self, ImageRequirements, NoPackageLists, PackageSource, UnknownPackage};
use xptibench_workloads::Needs;

use crate::archive::{Site, cut};

/// The library reads the environment, so the test runs again as a process in a site's.
fn in_a_site(test: fn(&PackageSource)) {
    const INSIDE: &str = "XPTIBENCH_IN_TEST_SITE";
    if std::env::var_os(INSIDE).is_some() {
        return test(&PackageSource::default());
    }
    let (site, thread) = (Site::new(), std::thread::current());
    let mut again = site.command(&std::env::current_exe().unwrap());
    again
        .args(["--exact", thread.name().unwrap()])
        .env(INSIDE, "1");
    let said = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

fn wants(plain_linux: bool, packages: &[&str]) -> ImageRequirements {
    let needs = |name: &&str| Needs {
        packages: vec![name.to_string()],
        ..Needs::default()
    };
    ImageRequirements {
        lab: true,
        plain_linux,
        hvm: false,
        disk: false,
        network: false,
        needs: packages.iter().map(needs).collect(),
    }
}

#[test]
fn it_names_the_release_and_a_whole_cached_image_and_fetches_no_package() {
    in_a_site(|source| {
        let resolve_without_building = |plain_linux| {
            image::resolve_without_building(&wants(plain_linux, &[]), source).unwrap()
        };
        assert_eq!(
            resolve_without_building(false).xen.unwrap().to_string(),
            "4.20"
        );
        assert!(
            resolve_without_building(true).xen.is_none()
                && resolve_without_building(true).cached.is_none()
        );
        assert!(!Path::new("xptibench-cache/packages").exists());

        // Inside `obtain` the cache is locked, as it is during another's build.
        let found = image::obtain(&wants(true, &[]), source, |image| {
            assert_eq!(
                resolve_without_building(true).cached.unwrap().folder,
                image.folder
            );
            Ok(image.folder.clone())
        });
        cut(&found.unwrap().join(image::GUEST), 1);
        assert!(resolve_without_building(true).cached.is_none());
    });
}

fn errors(wants: &ImageRequirements, source: &PackageSource) -> [anyhow::Error; 2] {
    let obtained = image::obtain(wants, source, |_| Ok(()));
    [
        image::resolve_without_building(wants, source)
            .err()
            .unwrap(),
        obtained.unwrap_err(),
    ]
}

#[test]
fn an_unknown_package_is_told_by_its_type() {
    in_a_site(|source| {
        for name in ["bussybox", "busy.ox"] {
            for error in errors(&wants(true, &["busybox", name]), source) {
                assert_eq!(error.downcast_ref::<UnknownPackage>().unwrap().name, name);
            }
        }
    });
}

#[test]
fn without_lists_no_package_is_blamed() {
    in_a_site(|source| {
        std::fs::remove_dir_all("archive").unwrap();
        for error in errors(&wants(true, &["bussybox"]), source) {
            assert!(
                error.is::<NoPackageLists>() && !error.is::<UnknownPackage>(),
                "{error:#}"
            );
        }
    });
}

#[test]
fn the_unpacked_qemu_is_found_where_none_is_installed() {
    in_a_site(|_| {
        let unpacked = std::env::current_dir()
            .unwrap()
            .join("xptibench-cache/qemu/qemu-system-x86_64");
        std::fs::create_dir_all(unpacked.parent().unwrap()).unwrap();
        std::fs::copy("/bin/true", &unpacked).unwrap();
        let installed = xptibench::sys::process::which("qemu-system-x86_64");
        assert_eq!(image::qemu(), installed.or(Some(unpacked)));
    });
}
