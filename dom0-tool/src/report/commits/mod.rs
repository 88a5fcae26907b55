//! The results of `series` and `bisect`, as plain text that can be pasted into a mail.

mod bisection;
mod cover_letter;
mod failures;
mod range;
mod rows;

pub use bisection::bisection;
pub use cover_letter::cover_letter;
pub use range::{Commits, Conclusion, MeasuredStep};
