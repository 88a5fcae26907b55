//! File operations that several modules share, including writes that survive a power cut or a full
//! disk.

use std::fs::TryLockError;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use fs_err::{self as fs, File};

use super::{interrupt, say};

/// Replaces a file atomically: after a power cut it has either its old or its new contents.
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

/// Makes a folder that only its owner can read. Results need this, since they include the matrix's
/// `env` values and the host's boot entry.
pub fn make_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, std::fs::Permissions::from_mode(0o700))
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    File::open(folder.unwrap_or(Path::new(".")))?.sync_all()
}

/// Flushes the whole file system that contains `path` to disk.
pub fn sync_file_system(path: &Path) -> io::Result<()> {
    Ok(nix::unistd::syncfs(File::open(path)?)?)
}

/// Locks a cache through the file `path`. If another process has it, this prints `notice` and
/// waits until the lock is free or a signal is received.
pub fn lock_cache(path: &Path, notice: &str) -> anyhow::Result<File> {
    let (lock, mut has_printed) = (File::create(path)?, false);
    while let Err(why) = lock.file().try_lock() {
        if let TryLockError::Error(error) = why {
            return Err(error).context("cannot lock the cache; set XPTIBENCH_CACHE");
        }
        if !std::mem::replace(&mut has_printed, true) {
            say!("{notice}");
        }
        interrupt::check()?;
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(lock)
}

/// Removes a file or a whole folder. It is not an error if the path does not exist.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Lists the paths in a folder. A folder that is missing or unreadable gives none.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Marks an entry of a cache folder as just used, and removes the least recently used of the
/// others until the folder has `limit` entries.
pub fn prune_cache(just_used: &Path, limit: usize) -> io::Result<()> {
    File::open(just_used)?.set_modified(SystemTime::now())?;
    let mut others: Vec<_> = entries(&just_used.with_file_name("")).collect();
    others.retain(|entry| entry != just_used);
    others.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    others
        .iter()
        .rev()
        .skip(limit - 1)
        .try_for_each(|entry| remove(entry))
}

/// Appends `suffix` to the file name, keeping any extension that it has.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Appends the bytes and syncs them. On failure, the file is truncated to its old length.
pub fn append(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    #[cfg(test)]
    faults::inject(Some(file.path()))?;
    let length = file.metadata()?.len();
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    // A partial record must not be followed by a later one. If truncation fails too, the file
    // system is broken and later appends will also fail.
    written.inspect_err(|_| drop(file.set_len(length)))
}

/// Fails if the disk is nearly full, early enough that a journal can still record the failure.
pub fn check_space(folder: &Path) -> anyhow::Result<()> {
    const MIN_FREE_MIB: u64 = 32;
    #[cfg(test)]
    faults::inject(None)?;
    anyhow::ensure!(
        free_mebibytes(folder)? >= MIN_FREE_MIB,
        "the disk that holds {} is full; free some space",
        folder.display()
    );
    Ok(())
}

pub fn free_mebibytes(folder: &Path) -> anyhow::Result<u64> {
    let stat = nix::sys::statvfs::statvfs(folder)
        .with_context(|| format!("cannot find the free space in {}", folder.display()))?;
    // Root may use the reserved blocks as well.
    let blocks = if nix::unistd::geteuid().is_root() {
        stat.blocks_free()
    } else {
        stat.blocks_available()
    };
    Ok(blocks.saturating_mul(stat.fragment_size()) >> 20)
}

/// Quotes a path for use in a shell command that a message tells the user to type.
pub fn as_argument(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = format!("{}{text}", if text.starts_with('-') { "./" } else { "" });
    shlex::try_quote(&text).map_or(text.clone(), Into::into)
}

/// Lets a test make this thread's appends and space checks fail.
#[cfg(test)]
pub mod faults {
    use std::cell::RefCell;
    use std::io;
    use std::path::Path;

    /// Receives the file that is about to be appended to, or `None` for a space check.
    pub type Hook = Box<dyn Fn(Option<&Path>) -> io::Result<()>>;

    thread_local! {
        pub static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
    }

    pub(super) fn inject(file: Option<&Path>) -> io::Result<()> {
        HOOK.with_borrow(|hook| hook.as_ref().map_or(Ok(()), |hook| hook(file)))
    }
}
