//! The TLB-flush probe, which causes flushes by changing the protection of mapped pages.

use std::io;
use std::time::Duration;

use crate::builtin::mapping::{Mapping, PAGE_BYTES};
use crate::builtin::timing::{self, Timing};

/// Linux flushes up to 33 pages one by one, and the whole TLB for more than that.
const MANY_PAGES: usize = 40;

/// One operation write-protects and restores a single page, and then does the same for
/// [`MANY_PAGES`].
pub fn measure(length: Duration) -> io::Result<Timing> {
    let mut mapping = Mapping::anonymous(MANY_PAGES * PAGE_BYTES)?;
    (0..MANY_PAGES).for_each(|page| mapping.write(page));
    timing::measure(length, || {
        mapping.protect_and_restore(1)?;
        mapping.protect_and_restore(MANY_PAGES)
    })
}
