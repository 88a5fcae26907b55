//! Student's t distribution. With no degrees of freedom, no result is significant.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// Returns the one-sided p-value of the statistic `t`.
pub fn p_value(t: f64, degrees_of_freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(1.0, |student| student.sf(t))
}

/// Returns the value that t exceeds with the probability `tail`.
pub fn critical_value(tail: f64, degrees_of_freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom)
        .map_or(f64::INFINITY, |student| -student.inverse_cdf(tail))
}
