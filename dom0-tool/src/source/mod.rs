//! A git revision to a built Xen.
//!
//! The user's [`Repository`] is only read: it turns names into [`Commit`]s, and lends its
//! [`Objects`] to a git folder of ours. The [`BuildCache`] checks those out in the cache, runs Xen's
//! own make targets there, and keeps each result under a digest of its source, configuration and
//! compiler.
//!
//! | Below the cache's `source/` | Holds |
//! |---|---|
//! | `git/` | A bare repository for each of the user's, with nothing of its own but uncommitted work |
//! | `hypervisor/`, `tools/` | A checkout each, with what its last build left and that build's log |
//! | `builds/` | Finished builds |

mod build_cache;
mod checkout;
mod code;
mod git;
mod kconfig;
mod make;
mod packages;

use sha2::{Digest, Sha256};

pub use build_cache::{BuildCache, Built};
pub use git::{Commit, Objects, Range, Repository, UNCOMMITTED};
pub use make::BuildError;
pub use packages::check_hypervisor_packages;

/// Short enough to name a folder.
fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    crate::sys::elf::hex(&hash.finalize()[..12])
}
