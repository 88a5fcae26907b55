//! What QEMU calls. Load it with `-plugin FILE,boot=LABEL,folder=PATH`. With `trial=on` as well,
//! QEMU ends as soon as the plugin has found all that it needs.

mod api;

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

use crate::{Mark, Recording, Site, Window};
use api::{Api, Block, Counters, Info};

/// QEMU reads this before it calls anything, and no one value suits both 7.2 and 9.0.
#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: AtomicI32 = AtomicI32::new(1);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_DLOPEN: extern "C" fn() = {
    extern "C" fn choose_version() {
        if api::has_scoreboards() {
            VERSION.store(2, Ordering::Relaxed);
        }
    }
    choose_version
};

unsafe extern "C" {
    fn _exit(status: c_int) -> !;
}

static PLUGIN: Mutex<Option<Plugin>> = Mutex::new(None);

struct Plugin {
    api: Api,
    counters: Counters,
    /// Each block's counter. A block that is translated again keeps it.
    blocks: HashMap<Box<[Site]>, usize>,
    window: Window,
    boot: String,
    folder: PathBuf,
}

/// # Safety
/// `info` and the `count` strings of `arguments` must be as QEMU passes them.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    info: &Info,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    let arguments: Vec<_> = (0..count as usize)
        // SAFETY: the caller vouches for that many strings.
        .map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_string_lossy())
        .collect();
    let argument = |key: &str| {
        let value = arguments.iter().find_map(|word| word.strip_prefix(key));
        value.ok_or(format!("the argument {key} is missing"))
    };
    let install = || {
        let plugin = Plugin {
            api: Api::find(info.version)?,
            counters: Counters::find()?,
            blocks: HashMap::new(),
            window: Window::default(),
            boot: argument("boot=")?.into(),
            folder: argument("folder=")?.into(),
        };
        if argument("trial=").is_ok() {
            // SAFETY: it touches no memory. QEMU's exit handlers expect a machine, and are not run.
            unsafe { _exit(0) }
        }
        (plugin.api.on_translation)(id, translated);
        *PLUGIN.lock().map_err(|error| error.to_string())? = Some(plugin);
        Ok::<_, String>(())
    };
    c_int::from(install().inspect_err(|why| complain(why)).is_err())
}

fn complain(why: &str) {
    eprintln!("xptibench's plugin: {why}");
}

fn with_plugin(act: impl FnOnce(&mut Plugin)) {
    if let Ok(Some(plugin)) = PLUGIN.lock().as_deref_mut() {
        act(plugin);
    }
}

extern "C" fn translated(_: u64, block: Block) {
    with_plugin(|plugin| plugin.instrument(block));
}

extern "C" fn marked(_: c_uint, mark: usize) {
    with_plugin(|plugin| {
        if let Some(&mark) = Mark::ALL.get(mark)
            && let Some((run, rises)) = plugin.window.mark(mark, || plugin.counters.read())
        {
            plugin.write(run, &rises);
        }
    });
}

impl Plugin {
    fn instrument(&mut self, block: Block) {
        let api = &self.api;
        let site = |instruction| {
            api.with_bytes(instruction, |bytes| {
                if let Some(mark) = Mark::decode(bytes) {
                    api.call_at(instruction, marked, mark as usize);
                }
                Site::new((api.address)(instruction), bytes)
            })
        };
        let sites = api.instructions(block).map(site).collect();
        let next = self.blocks.len();
        let counter = *self.blocks.entry(sites).or_insert(next);
        self.counters.attach(block, counter);
    }

    fn write(&self, run: usize, rises: &[u64]) {
        let mut counts = BTreeMap::new();
        for (sites, &counter) in &self.blocks {
            if let Some(&rise @ 1..) = rises.get(counter) {
                for &site in sites {
                    *counts.entry(site).or_default() += rise;
                }
            }
        }
        let boot = self.boot.clone();
        let file = self.folder.join(Recording::file_name(run));
        if let Err(error) = std::fs::write(&file, Recording { boot, run, counts }.encode()) {
            complain(&format!("cannot write {}: {error}", file.display()));
        }
    }
}
