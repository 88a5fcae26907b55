//! Builds Xen from a git revision.
//!
//! The user's [`Repository`] is only read. It resolves names to [`Commit`]s, and a private
//! repository in the cache uses its [`Objects`] as an alternate. The [`BuildCache`] checks a commit
//! out in the cache, runs Xen's make targets there, and stores the result under a digest of its
//! source, configuration and compiler.
//!
//! | Path in the cache's `source/` | Contents |
//! |---|---|
//! | `git/` | A bare repository for each user repository. It stores only snapshots of uncommitted
//! work |
//! | `hypervisor/`, `tools/` | One checkout each, with the output and log of its last build |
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

/// Returns a digest that is short enough for a folder name.
fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..12])
}
