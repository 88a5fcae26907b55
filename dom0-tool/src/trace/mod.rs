//! From the bytes that xentrace writes to counts.
//!
//! `window` cuts a stream into pieces and `record` decodes a piece. On those stand `span`, for one
//! measured run, and `live`, for a pipe that never ends.

mod entries;
mod error;
mod live;
mod record;
mod span;
mod units;
mod window;

pub use entries::Entries;
pub use error::{Fault, TraceError};
pub use live::{Follower, Progress};
pub use span::{SpanCounts, count_span};
pub use units::{Cycles, DomId, Pcpu, Vcpu};
