//! A sandbox for image tests: a small Debian archive in a folder, and a cache that is filled only
//! from it.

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

/// The name, version and dependencies of each fake package.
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

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let kernel = "trees/linux-image-1";
        sandbox.write(&format!("{kernel}/boot/vmlinuz-1"), bz_image());
        let built_in = "virtio_ring.ko\nvirtio.ko\nvirtio_pci.ko\n9pnet_virtio.ko\n9p.ko\n";
        sandbox.write(&format!("{kernel}/lib/modules/1/modules.builtin"), built_in);
        fs::create_dir(sandbox.path("archive")).unwrap();
        sandbox.write(
            "archive/Packages",
            PACKAGES.map(|package| sandbox.pack(package)).concat(),
        );

        let root = sandbox.0.path().display();
        sandbox.write(
            "sources.list",
            format!("deb [trusted=yes] copy:{root}/archive ./\n"),
        );
        let config = format!(
            "Dir::Etc::SourceList \"{root}/sources.list\";\nDir::Etc::SourceParts \"-\";\n"
        );
        sandbox.write("apt.conf", config);
        sandbox.write("matrix.toml", MATRIX);
        sandbox
    }

    /// Builds a package and returns its paragraph for the `Packages` file.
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

    /// Builds the image, and returns its folder and the command's stderr.
    pub fn build(&self) -> (PathBuf, String) {
        let built = self.xptibench("image build matrix.toml").output().unwrap();
        let [folder, stderr] =
            [built.stdout, built.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(built.status.success(), "{stderr}");
        (folder.trim().into(), stderr)
    }
}

/// Returns a fake bzImage: a boot protocol header, a gzipped program as payload, and filler in
/// place of the decompressor.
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
