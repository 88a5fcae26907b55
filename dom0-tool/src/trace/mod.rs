//! From the bytes that xentrace writes to counts.
//!
//! `window` cuts a stream into pieces and `record` decodes a piece. On those stand `span`, for one
//! measured run; `live`, for a pipe that never ends; and `scan`, for all that a trace can tell.
//!
//! `scan` runs `tally` on every thread of a `pipeline`, joins the pieces in `stitch` and, if asked,
//! merges the pCPUs in time in `detail`. `assemble` turns what they hold into a `Summary`.

mod assemble;
mod detail;
mod entries;
mod error;
mod live;
mod pipeline;
mod record;
mod roster;
mod scan;
mod span;
mod stitch;
mod summary;
mod tally;
mod timeline;
mod units;
mod window;

pub use detail::Loads;
pub use entries::Entries;
pub use error::{Fault, TraceError};
pub use live::{Follower, Progress};
pub use scan::{Options, summarize};
pub use span::{SpanSummary, count, count_span, switches_into};
pub use summary::{
    Activity, Bin, Detail, DomainSummary, PcpuSummary, Source, Summary, SwitchKinds, VcpuSummary,
    Waits, Warning,
};
pub use units::{BadMhz, Cycles, DomId, Mhz, Pcpu, Vcpu};
