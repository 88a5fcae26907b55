//! What the slow tests share: the release files, a guest image, and the test host's disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Static binaries and the .deb.
pub static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(given) = std::env::var_os("XPTIBENCH_DIST") {
        return given.into();
    }
    let folder = Path::new(SCRATCH).join("dist");
    run(Command::new(format!("{PROJECT}/packaging/build")).arg(&folder));
    folder
});

pub static DEB: LazyLock<PathBuf> =
    LazyLock::new(|| DIST.join(format!("xptibench_{}_amd64.deb", env!("CARGO_PKG_VERSION"))));

/// What `make-disk` makes. It is kept until that script changes.
pub static DISK: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = Path::new(PROJECT).join("dom0-tool/tests/host/make-disk");
    let folder = Path::new(SCRATCH).join("test-host");
    if fs::read(folder.join("made-by")).ok() != fs::read(&script).ok() {
        run(Command::new(script).arg(&folder).arg(qemu()));
    }
    folder
});

pub fn qemu() -> PathBuf {
    xptibench::image::qemu().expect("there is no QEMU; run `scripts/setup lab`")
}

/// For every matrix that `matrix` makes.
pub static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| image("image", &matrix("", XPTI)));

/// Built here, for a test host that has no apt and no network.
pub fn image(name: &str, matrix: &str) -> PathBuf {
    let folder = fresh_folder(name);
    let (file, image) = (folder.join("matrix.toml"), folder.join("image"));
    fs::write(&file, matrix).unwrap();
    let mut build = Command::new(DIST.join("xptibench"));
    run(build
        .args(["image", "build"])
        .arg(file)
        .arg("--out")
        .arg(&image));
    image
}

pub const XPTI: &str = r#"
[[variant]]
name = "xpti-off"
xen = "xpti=false"

[[variant]]
name = "xpti-on"
xen = "xpti=no-dom0,domu"
"#;

/// The least that can be measured. `settings` are top-level keys.
pub fn matrix(settings: &str, variants: &str) -> String {
    let repeats = if settings.contains("repeats") {
        ""
    } else {
        "repeats = 1"
    };
    let guest = if variants.contains("[guest]") {
        ""
    } else {
        "[guest]\nvcpus = 1\nmemory = \"256M\""
    };
    format!(
        "boots = 1\n{repeats}\n{settings}\nworkloads = [\"probe-cpu\"]\n\
         [workload.probe-cpu]\nmilliseconds = 1000\n{guest}\n{variants}"
    )
}

pub fn fresh_folder(name: &str) -> PathBuf {
    let folder = Path::new(SCRATCH).join("host-tests").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// The output of a command that must succeed.
pub fn run(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed\n{text}");
    text
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
