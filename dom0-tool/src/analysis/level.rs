//! Student's t between groups that share one spread, as the builds of one bisection and the
//! stretches of one history do. Pooling it lets a group of two be judged.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::mean;

/// Below this, a spread is floating-point residue.
const LEAST_SD: f64 = 1e-9;
/// Groups whose difference would be seen this seldom in one direction are on different levels.
const APART: f64 = 0.005;

/// The mean of some figures.
#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub mean: f64,
    pub count: f64,
}

impl Level {
    pub fn of(figures: &[f64]) -> Self {
        Self {
            mean: mean(figures.iter().copied()).unwrap_or_default(),
            count: figures.len() as f64,
        }
    }

    fn and(self, other: Self) -> Self {
        let count = self.count + other.count;
        Self {
            mean: (self.mean * self.count + other.mean * other.count) / count,
            count,
        }
    }
}

/// The spread of figures around their own group's mean.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub sd: f64,
    degrees_of_freedom: f64,
}

impl Noise {
    pub fn of(groups: impl Iterator<Item: AsRef<[f64]>>) -> Self {
        let (mut squares, mut degrees_of_freedom) = (0.0, 0.0);
        for group in groups {
            let (figures, level) = (group.as_ref(), Level::of(group.as_ref()));
            squares += figures
                .iter()
                .map(|it| (it - level.mean).powi(2))
                .sum::<f64>();
            degrees_of_freedom += (level.count - 1.0).max(0.0);
        }
        Self {
            sd: (squares / degrees_of_freedom).sqrt().max(LEAST_SD),
            degrees_of_freedom,
        }
    }

    fn student(self, from: Level, to: Level) -> Option<StudentsT> {
        let error = self.sd * (from.count.recip() + to.count.recip()).sqrt();
        StudentsT::new(0.0, error, self.degrees_of_freedom).ok()
    }

    /// The one-sided p-value for "`to` lies from `from` in the direction of `sign`".
    pub fn p(self, from: Level, to: Level, sign: f64) -> f64 {
        let student = self.student(from, to);
        student.map_or(1.0, |student| student.sf((to.mean - from.mean) * sign))
    }

    /// Of the 95% interval of their difference.
    pub fn half_width(self, from: Level, to: Level) -> f64 {
        let student = self.student(from, to);
        student.map_or(f64::INFINITY, |student| {
            -student.inverse_cdf(super::welch::TAIL)
        })
    }

    /// The level of the first group and of those that follow it, up to one that is apart.
    pub fn plateau(self, groups: impl Iterator<Item: AsRef<[f64]>>) -> Level {
        let mut levels = groups.map(|group| Level::of(group.as_ref()));
        let mut plateau = levels.next().unwrap_or_default();
        for level in levels {
            if self.p(plateau, level, (level.mean - plateau.mean).signum()) < APART {
                break;
            }
            plateau = plateau.and(level);
        }
        plateau
    }
}
