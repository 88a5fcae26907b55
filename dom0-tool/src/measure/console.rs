//! Saves the start of a guest's console output in a file, and keeps its end in memory.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use fs_err::os::unix::fs::OpenOptionsExt;
use fs_err::{File, OpenOptions};

const MAX_SAVED_BYTES: usize = 1 << 20;
const TAIL_BYTES: usize = 8 << 10;

#[derive(Default)]
pub struct Console {
    tail: Arc<Mutex<Vec<u8>>>,
}

impl Console {
    /// Reads the terminal that xenconsoled made, in a thread, until the domain is destroyed.
    pub fn follow(&self, terminal: &Path, save_to: &Path) -> io::Result<()> {
        let mut input = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOCTTY)
            .open(terminal)?;
        let mut saved = File::create(save_to)?;
        let tail = Arc::clone(&self.tail);
        thread::spawn(move || {
            let (mut buffer, mut total) = ([0; 4096], 0);
            while let Ok(length @ 1..) = input.read(&mut buffer) {
                if let Ok(mut tail) = tail.lock() {
                    tail.extend(&buffer[..length]);
                    let excess = tail.len().saturating_sub(TAIL_BYTES);
                    tail.drain(..excess);
                }
                total += length;
                if total <= MAX_SAVED_BYTES {
                    // If the disk is full, writing the journal fails too, and that is reported.
                    let _ = saved.write_all(&buffer[..length]);
                }
            }
        });
        Ok(())
    }

    pub fn tail(&self) -> String {
        let text = self
            .tail
            .lock()
            .map(|tail| String::from_utf8_lossy(&tail).into_owned());
        crate::sys::process::last_lines(&text.unwrap_or_default(), 100)
    }
}
