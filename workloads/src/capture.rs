//! Reads one output stream of a program as it is written, and keeps a bounded part of it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

/// How long to wait for a pipe to close. A process that left its process group may keep it open.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A pipe, and a background thread that reads it.
pub struct Capture {
    kept: Arc<Mutex<Excerpt>>,
    closed: mpsc::Receiver<()>,
}

impl Capture {
    /// Starts reading, and returns the write end of the pipe. Only the first `head` bytes and the
    /// last `tail` bytes are kept.
    pub fn start(head: usize, tail: usize) -> io::Result<(Self, io::PipeWriter)> {
        let (mut reader, writer) = io::pipe()?;
        let kept = Arc::new(Mutex::new(Excerpt {
            limits: (head, tail),
            ..Excerpt::default()
        }));
        let (open, closed) = mpsc::channel();
        let shared = Arc::clone(&kept);
        thread::Builder::new().spawn(move || {
            let _open: mpsc::Sender<()> = open;
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                if let Ok(mut excerpt) = shared.lock() {
                    excerpt.push(&buffer[..length]);
                }
            }
        })?;
        Ok((Self { kept, closed }, writer))
    }

    pub fn finish(self) -> Excerpt {
        let _ = self.closed.recv_timeout(CLOSE_TIMEOUT);
        let kept = self.kept.lock();
        kept.map(|mut it| std::mem::take(&mut *it))
            .unwrap_or_default()
    }
}

/// The start and the end of a stream. Tools print banners at the start and results at the end.
#[derive(Default)]
pub struct Excerpt {
    limits: (usize, usize),
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: usize,
}

impl Excerpt {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.limits.0 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.limits.1);
        self.tail.drain(..excess);
        self.dropped += excess;
    }

    pub fn is_whole(&self) -> bool {
        self.dropped == 0
    }

    pub fn into_text(self) -> String {
        let mut bytes = self.head;
        if self.dropped > 0 {
            bytes.extend(gap(self.dropped).bytes());
        }
        bytes.extend(&self.tail);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The line that replaces the middle of a long output.
pub(crate) fn gap(bytes: usize) -> String {
    format!("\n[{bytes}{GAP_END}\n")
}

const GAP_END: &str = " bytes left out]";

pub(crate) fn is_gap(line: &str) -> bool {
    line.starts_with('[') && line.trim_end().ends_with(GAP_END)
}
