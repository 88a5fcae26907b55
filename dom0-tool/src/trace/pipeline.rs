//! Decodes a stream's batches on several threads, and hands on the results in the stream's order.
//!
//! Each thread reads the batch that it then decodes, so the bytes stay in its core's cache, and a
//! pipe is no different from a file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::TraceError;
use super::window::{Batch, Reader};

/// How many results may wait for their turn before the threads stop reading. Bounds the memory.
const MAX_WAITING: usize = 16;

pub(super) struct Outcome<W> {
    /// Each thread's state. Which batches went to which thread differs from run to run.
    pub workers: Vec<W>,
    pub cut_at: Option<u64>,
}

struct Queue<T> {
    waiting: BTreeMap<u64, Result<T, TraceError>>,
    next: u64,
    /// Results that have been committed, kept for their memory.
    spare: Vec<T>,
    error: Option<TraceError>,
    /// A result will never be committed, so none after it will be.
    stopped: bool,
}

struct Shared<R, T, C> {
    /// With the number of the next batch.
    reader: Mutex<(Reader<R>, u64)>,
    queue: Mutex<Queue<T>>,
    room: Condvar,
    commit: Mutex<C>,
}

/// Runs `decode` on every batch, and `commit` on each result in order. `decode` is given a used
/// result to overwrite. Of several errors, the one earliest in the stream is returned.
pub(super) fn run<W: Default + Send, T: Default + Send>(
    input: impl Read + Send,
    threads: NonZeroUsize,
    decode: impl Fn(&mut W, &Batch, &mut T) -> Result<(), TraceError> + Sync,
    commit: impl FnMut(&T) -> Result<(), TraceError> + Send,
) -> Result<Outcome<W>, TraceError> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.get());
    let pool = pool
        .build()
        .map_err(|error| TraceError::Threads(io::Error::other(error)))?;
    let shared = Shared {
        reader: Mutex::new((Reader::new(input), 0)),
        queue: Mutex::new(Queue {
            waiting: BTreeMap::new(),
            next: 0,
            spare: Vec::new(),
            error: None,
            stopped: false,
        }),
        room: Condvar::new(),
        commit: Mutex::new(commit),
    };
    let workers = pool.broadcast(|_| {
        let _alarm = PanicAlarm(&shared.queue, &shared.room);
        let (mut worker, mut batch) = (W::default(), Batch::default());
        while let Some(mut result) = shared.wait_for_room() {
            let Some((number, read)) = shared.read(&mut batch) else {
                break;
            };
            let decoded = read.and_then(|()| decode(&mut worker, &batch, &mut result));
            shared.hand_in(number, decoded.map(|()| result));
        }
        worker
    });
    let cut_at = lock(&shared.reader).0.cut_at();
    let error = lock(&shared.queue).error.take();
    error.map_or(Ok(Outcome { workers, cut_at }), Err)
}

impl<R: Read, T: Default, C: FnMut(&T) -> Result<(), TraceError>> Shared<R, T, C> {
    /// Gives a result to fill, or `None` once the run has failed.
    fn wait_for_room(&self) -> Option<T> {
        let full = |queue: &mut Queue<T>| queue.waiting.len() >= MAX_WAITING && !queue.stopped;
        let queue = self.room.wait_while(lock(&self.queue), full);
        let mut queue = queue.unwrap_or_else(PoisonError::into_inner);
        let result = queue.spare.pop().unwrap_or_default();
        (!queue.stopped).then_some(result)
    }

    fn read(&self, batch: &mut Batch) -> Option<(u64, Result<(), TraceError>)> {
        let (reader, next) = &mut *lock(&self.reader);
        let read = match reader.read(batch) {
            Ok(false) => return None,
            other => other.map(drop),
        };
        *next += 1;
        Some((*next - 1, read))
    }

    /// Queues a result, then commits all whose turn has come. `next` moves on only after a commit,
    /// so a thread that arrives during one finds nothing to do and goes back to decoding.
    fn hand_in(&self, number: u64, result: Result<T, TraceError>) {
        let mut guard = lock(&self.queue);
        guard.waiting.insert(number, result);
        loop {
            let queue = &mut *guard;
            let Some(result) = queue.waiting.remove(&queue.next) else {
                return;
            };
            drop(guard);
            let committed = result.and_then(|result| lock(&self.commit)(&result).map(|()| result));
            guard = lock(&self.queue);
            match committed {
                Ok(result) => {
                    guard.spare.push(result);
                    guard.next += 1;
                }
                Err(error) => (guard.error, guard.stopped) = (Some(error), true),
            }
            self.room.notify_all();
        }
    }
}

/// Stops the other threads if this one panics. They would wait for its result for ever.
struct PanicAlarm<'a, T>(&'a Mutex<Queue<T>>, &'a Condvar);

impl<T> Drop for PanicAlarm<'_, T> {
    fn drop(&mut self) {
        lock(self.0).stopped |= std::thread::panicking();
        self.1.notify_all();
    }
}

/// A thread's panic reaches the caller through rayon, so a poisoned lock needs no report.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
