//! Writing files so that a power cut or a full disk leaves them whole.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fs_err::{self as fs, File};

/// Leaves the old contents or the new, whenever the power goes.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let part = path.with_extension("xptibench-part");
    let write = || {
        let mut file = File::create(&part)?;
        if let Ok(old) = path.metadata() {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&part, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&part)))?;
    sync_folder_of(path)
}

/// For results, which hold the matrix with its `env`, and the host's boot entry.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, std::fs::Permissions::from_mode(0o700))
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}

/// Adds the bytes and syncs them, or leaves the file as it was.
pub fn append(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    #[cfg(test)]
    faults::inject(Some(file.path()))?;
    let length = file.metadata()?.len();
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    // Half a record must not end up before a later one. If this fails too, so will that.
    written.inspect_err(|_| drop(file.set_len(length)))
}

/// Fails while there is still room for a journal to say so.
pub fn check_space(folder: &Path) -> anyhow::Result<()> {
    const LEAST_FREE_MIB: u64 = 32;
    #[cfg(test)]
    faults::inject(None)?;
    anyhow::ensure!(
        free_mebibytes(folder)? >= LEAST_FREE_MIB,
        "the disk that holds {} is full; free some space",
        folder.display()
    );
    Ok(())
}

pub fn free_mebibytes(folder: &Path) -> anyhow::Result<u64> {
    let stat = nix::sys::statvfs::statvfs(folder).map_err(|errno| {
        anyhow::anyhow!(
            "cannot find the free space in {}: {errno}",
            folder.display()
        )
    })?;
    // Root may use the reserved blocks as well.
    let blocks = if nix::unistd::geteuid().is_root() {
        stat.blocks_free()
    } else {
        stat.blocks_available()
    };
    Ok(blocks.saturating_mul(stat.fragment_size()) >> 20)
}

/// The path as one argument of a command that the user is told to type.
pub fn as_argument(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = format!("{}{text}", if text.starts_with('-') { "./" } else { "" });
    shlex::try_quote(&text).map_or(text.clone(), Into::into)
}

/// Lets a test fail this thread's appends and space checks.
#[cfg(test)]
pub mod faults {
    use std::cell::RefCell;
    use std::io;
    use std::path::Path;

    /// Gets the file that is about to grow, if any.
    pub type Hook = Box<dyn Fn(Option<&Path>) -> io::Result<()>>;

    thread_local! {
        pub static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
    }

    pub(super) fn inject(file: Option<&Path>) -> io::Result<()> {
        HOOK.with_borrow(|hook| hook.as_ref().map_or(Ok(()), |hook| hook(file)))
    }
}
