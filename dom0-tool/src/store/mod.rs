//! The results folder: a plan, the files that it names, and journals. `docs/results.md` has the layout.

mod files;
pub mod journal;
mod records;
mod run;
mod state;

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::unistd::Pid;

use crate::plan::{FORMAT, Plan};
use crate::sys::files::{replace_file, sync_folder_of};
use journal::Journal;
pub use records::{BootNumber, Ending, Event, HostFacts, Step, XenFacts};
pub use run::{Counted, RunResult};
pub use state::{Attempt, State};

/// On the kernel command line of each boot that we start, followed by the boot's label.
pub const MARK: &str = "xptibench.boot=";

const PLAN: &str = "plan.json";
const LOCK: &str = "lock";
/// The longest plan that a matrix can make is about 15 MB.
const LARGEST_PLAN: u64 = 256 << 20;

/// A results folder, for reading.
pub struct Folder {
    pub root: PathBuf,
    pub plan: Plan,
}

/// A results folder that no other process can write to.
pub struct Held {
    pub folder: Folder,
    journal: Journal<Event>,
    _lock: File,
}

impl Folder {
    pub fn is_at(root: &Path) -> bool {
        root.join(PLAN).exists()
    }

    pub fn open(root: &Path) -> Result<Self> {
        let (file, shown) = (root.join(PLAN), root.display());
        ensure!(
            root.is_dir(),
            "{shown} is no folder; name one that `xptibench run` made"
        );
        ensure!(
            file.is_file(),
            "{shown} has no {PLAN}; name a folder that `xptibench run` made"
        );
        ensure!(
            file.metadata()?.len() <= LARGEST_PLAN,
            "{} is too large to be a plan",
            file.display()
        );
        let damaged = || format!("{} is damaged; restore it from a copy", file.display());
        let text = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let plan: serde_json::Value = serde_json::from_slice(&text).with_context(damaged)?;
        if let Some(format) = plan["format"]
            .as_u64()
            .filter(|&format| format > FORMAT.into())
        {
            bail!("{shown} is in format {format}, which needs a newer xptibench than this one");
        }
        let plan: Plan = serde_json::from_value(plan).with_context(damaged)?;
        ensure!(plan.is_whole(), damaged());
        Ok(Self {
            root: root.canonicalize()?,
            plan,
        })
    }

    pub fn state(&self) -> Result<State> {
        State::read(self)
    }

    fn journal_file(&self) -> PathBuf {
        self.root.join("journal.jsonl")
    }

    pub fn boot_folder(&self, boot: BootNumber) -> PathBuf {
        self.root.join("boots").join(boot.to_string())
    }

    pub fn boot_journal(&self, boot: BootNumber) -> PathBuf {
        self.boot_folder(boot).join("journal.jsonl")
    }

    /// What only an unfinished plan needs: the image, and a copy of this program.
    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn boot_label(&self, boot: BootNumber) -> String {
        format!("{}-{boot}", self.plan.id)
    }

    /// The process that is working in this folder. Never call it from that process: closing any
    /// descriptor of the file would drop the lock.
    pub fn holder(&self) -> Option<Pid> {
        let mut lock = whole_file_lock();
        fcntl(
            File::open(self.root.join(LOCK)).ok()?,
            FcntlArg::F_GETLK(&mut lock),
        )
        .ok()?;
        (i32::from(lock.l_type) != libc::F_UNLCK).then(|| Pid::from_raw(lock.l_pid))
    }

    pub fn hold(self) -> Result<Held> {
        let shown = self.root.display();
        let lock = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.root.join(LOCK));
        let lock = lock.with_context(|| format!("cannot write in {shown}"))?;
        match fcntl(&lock, FcntlArg::F_SETLK(&whole_file_lock())) {
            Err(Errno::EAGAIN | Errno::EACCES) => bail!(
                "another xptibench{} is working in {shown}; wait for it, or stop it with `xptibench abort`",
                self.holder()
                    .map(|pid| format!(" (process {pid})"))
                    .unwrap_or_default()
            ),
            locked => locked.with_context(|| format!("cannot lock {shown}"))?,
        };
        Ok(Held {
            journal: Journal::open(&self.journal_file())?,
            folder: self,
            _lock: lock,
        })
    }
}

/// A POSIX lock: it names its holder, no child inherits it, and it goes with its process.
fn whole_file_lock() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

pub fn check_unused(root: &Path) -> Result<()> {
    let empty = fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none());
    let shown = root.display();
    ensure!(
        !Folder::is_at(root),
        "{shown} already holds a run; continue it with `xptibench resume`, or choose another --out"
    );
    ensure!(
        empty || root.symlink_metadata().is_err(),
        "{shown} already exists; choose another --out"
    );
    ensure!(
        root.to_str()
            .is_some_and(|name| !name.contains(char::is_control)),
        "the name {root:?} cannot be passed to xl or QEMU; choose another --out"
    );
    Ok(())
}

impl Held {
    /// `fill` adds the work folder's contents. The plan goes in last: without it, this is no run.
    pub fn create(
        root: &Path,
        plan: Plan,
        matrix: &str,
        fill: impl FnOnce(&mut Folder) -> Result<()>,
    ) -> Result<Self> {
        check_unused(root)?;
        let cannot = || format!("cannot make the results folder {}", root.display());
        fs::create_dir_all(root).with_context(cannot)?;
        File::create_new(root.join(LOCK)).with_context(cannot)?;
        let mut held = Folder {
            root: root.canonicalize()?,
            plan,
        }
        .hold()?;
        let folder = &mut held.folder;
        let filled = (|| {
            fs::write(root.join("matrix.toml"), matrix)?;
            files::take_in(&mut folder.plan, root)?;
            fs::create_dir(folder.work())?;
            fill(folder)?;
            nix::unistd::syncfs(File::open(root)?)?;
            Ok(replace_file(
                &root.join(PLAN),
                &serde_json::to_vec_pretty(&folder.plan)?,
            )?)
        })();
        // All that is in it is ours, and none of it is a result.
        filled
            .inspect_err(|_: &anyhow::Error| drop(fs::remove_dir_all(root)))
            .with_context(cannot)?;
        Ok(held)
    }

    pub fn record(&mut self, event: &Event) -> Result<()> {
        self.journal.append(event)
    }

    /// Records an attempt before it is made, under a number that no boot has had.
    pub fn begin_attempt(&mut self, slot: usize, from: String) -> Result<BootNumber> {
        let mut boot = BootNumber(1);
        while self.folder.boot_folder(boot).exists() {
            boot.0 += 1;
        }
        let place = self.folder.boot_folder(boot);
        fs::create_dir_all(&place).with_context(|| format!("cannot make {}", place.display()))?;
        sync_folder_of(&place)?;
        self.record(&Event::Attempt { boot, slot, from })?;
        Ok(boot)
    }
}
