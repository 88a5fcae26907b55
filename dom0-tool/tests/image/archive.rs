//! A Debian archive in a folder, and a cache that apt fills from it alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use xptibench::image::Checksum;

const MATRIX: &str = r#"
workloads = ["probe-cpu"]
guest.type = "none"

[[variant]]
name = "off"
linux = "nopti"

[[variant]]
name = "on"
linux = "pti=on"
"#;

/// Name, version and dependencies.
const PACKAGES: [(&str, &str, &str); 8] = [
    ("linux-image-amd64", "1", "linux-image-1"),
    ("linux-image-1", "1", ""),
    ("libc6", "1", ""),
    ("libgcc-s1", "1", ""),
    ("busybox", "1", ""),
    (
        "xen-system-amd64",
        "4.20.1-1",
        "xen-hypervisor-4.20-amd64, xen-utils-4.20",
    ),
    ("xen-hypervisor-4.20-amd64", "4.20.1-1", ""),
    ("xen-utils-4.20", "4.20.1-1", ""),
];

pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let kernel = "trees/linux-image-1";
        site.write(&format!("{kernel}/boot/vmlinuz-1"), bz_image());
        let built_in = "virtio_ring.ko\nvirtio.ko\nvirtio_pci.ko\n9pnet_virtio.ko\n9p.ko\n";
        site.write(&format!("{kernel}/lib/modules/1/modules.builtin"), built_in);
        fs::create_dir(site.path("archive")).unwrap();
        site.write(
            "archive/Packages",
            PACKAGES.map(|package| site.pack(package)).concat(),
        );

        let root = site.0.path().display();
        site.write(
            "sources.list",
            format!("deb [trusted=yes] copy:{root}/archive ./\n"),
        );
        let config = format!(
            "Dir::Etc::SourceList \"{root}/sources.list\";\nDir::Etc::SourceParts \"-\";\n"
        );
        site.write("apt.conf", config);
        site.write("matrix.toml", MATRIX);
        site
    }

    /// Gives the package's paragraph in the list.
    fn pack(&self, (name, version, depends): (&str, &str, &str)) -> String {
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\nDepends: {depends}\n\
             Maintainer: nobody\nDescription: made up\n"
        );
        self.write(&format!("trees/{name}/DEBIAN/control"), &control);
        let deb = self.path(&format!("archive/{name}.deb"));
        let mut build = Command::new("dpkg-deb");
        build.args(["--root-owner-group", "-Znone", "-b"]);
        let built = build
            .arg(self.path("trees").join(name))
            .arg(&deb)
            .output()
            .unwrap();
        assert!(built.status.success(), "{built:?}");
        let Checksum { bytes, sha256 } = Checksum::of(&deb).unwrap();
        format!("{control}Filename: ./{name}.deb\nSize: {bytes}\nSHA256: {sha256}\n\n")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path());
        command.env("APT_CONFIG", self.path("apt.conf"));
        command.env("XPTIBENCH_CACHE", self.0.path());
        command
    }

    pub fn xptibench(&self, arguments: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_xptibench").as_ref());
        command.args(arguments.split(' '));
        command
    }

    /// The image's folder, and what was said on the way.
    pub fn build(&self) -> (PathBuf, String) {
        let built = self.xptibench("image build matrix.toml").output().unwrap();
        let [folder, said] =
            [built.stdout, built.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(built.status.success(), "{said}");
        (folder.trim().into(), said)
    }
}

/// A boot protocol header, a gzipped program as the payload, and a decompressor's worth of bytes.
fn bz_image() -> Vec<u8> {
    let gzip = Command::new("gzip").args(["-c", "/bin/true"]).output();
    let payload = gzip.unwrap().stdout;
    let mut bytes = [&[0; 1024][..], &payload, &[0x90; 4096]].concat();
    bytes.resize(bytes.len().next_multiple_of(16), 0);
    let paragraphs = (bytes.len() - 1024) / 16;
    bytes[0x1f1] = 1;
    bytes[0x1f4..0x1f8].copy_from_slice(&(paragraphs as u32).to_le_bytes());
    bytes[0x202..0x206].copy_from_slice(b"HdrS");
    bytes[0x24c..0x250].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    bytes
}

pub fn cut(file: &Path, bytes: u64) {
    let file = fs::File::options().write(true).open(file).unwrap();
    file.set_len(file.metadata().unwrap().len() - bytes)
        .unwrap();
}
