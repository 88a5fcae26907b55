//! An axis: the range that it covers, and its ticks.

use super::text_width;

#[derive(Clone, Debug)]
pub struct Axis {
    low: f64,
    high: f64,
    log: bool,
    pub ticks: Vec<(f64, String)>,
}

/// The least and the greatest, or `[1, 1]` of nothing.
pub fn extent(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    let ends = values.into_iter().map(|value| [value, value]);
    ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
        .unwrap_or([1.0; 2])
}

impl Axis {
    pub fn linear([low, high]: [f64; 2]) -> Self {
        let least = (high.abs() * 0.002).max(1e-30);
        let padding = ((high - low) * 0.06).max(if high == 0.0 { 1.0 } else { least });
        let (low, high) = (if low == 0.0 { 0.0 } else { low - padding }, high + padding);
        Self {
            low,
            high,
            log: false,
            ticks: even_ticks(low, high),
        }
    }

    /// For values above zero.
    pub fn log([low, high]: [f64; 2]) -> Self {
        let padding = ((high / low).ln() * 0.06).max(0.002).exp();
        let (low, high) = (low / padding, high * padding);
        let multiples: &[f64] = match high / low {
            ..3.0 => {
                return Self {
                    low,
                    high,
                    log: true,
                    ticks: even_ticks(low, high),
                };
            }
            ..12.0 => &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0],
            ..400.0 => &[1.0, 2.0, 5.0],
            _ => &[1.0],
        };
        let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
        let values =
            decades.flat_map(|decade| multiples.iter().map(move |it| it * 10_f64.powi(decade)));
        let inside = values.filter(|value| (low..=high).contains(value));
        let ticks = inside
            .map(|value| (value, label(value, value, value / 100.0)))
            .collect();
        Self {
            low,
            high,
            log: true,
            ticks,
        }
    }

    /// Names at 0, 1, 2 and so on.
    pub fn names(names: impl Iterator<Item = String>) -> Self {
        let ticks: Vec<_> = names
            .enumerate()
            .map(|(place, name)| (place as f64, name))
            .collect();
        Self {
            low: -0.5,
            high: ticks.len().max(1) as f64 - 0.5,
            log: false,
            ticks,
        }
    }

    pub fn holds(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    /// Where `value` lies between two coordinates. Values beyond the axis stop at its ends.
    pub fn place(&self, value: f64, [start, end]: [f64; 2]) -> f64 {
        let value = value.max(self.low).min(self.high);
        let scaled = |value: f64| if self.log { value.ln() } else { value };
        let share = (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low));
        start + share * (end - start)
    }

    /// The ticks' coordinates and labels, without those that would run into the one before.
    pub fn spaced(&self, span: [f64; 2], across: bool) -> Vec<(f64, &str)> {
        let size = |label: &str| {
            if across {
                text_width(label) + 4.0
            } else {
                16.0
            }
        };
        let mut kept: Vec<(f64, &str)> = Vec::new();
        for (value, label) in &self.ticks {
            let at = self.place(*value, span);
            if kept
                .last()
                .is_none_or(|last| (at - last.0).abs() >= (size(label) + size(last.1)) / 2.0)
            {
                kept.push((at, label));
            }
        }
        kept
    }
}

fn even_ticks(low: f64, high: f64) -> Vec<(f64, String)> {
    let rough = (high - low) / 7.0;
    let decade = 10_f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .find(|it| it * decade >= rough)
        .unwrap_or(10.0)
        * decade;
    let first = (low / step).ceil();
    let values = (0..9).map(|count| (first + f64::from(count)) * step);
    let inside = values.take_while(|value| *value <= high);
    inside
        .map(|value| (value, label(value, high, step)))
        .collect()
}

/// Short, in a unit that suits `size`, and exact to `step`.
fn label(value: f64, size: f64, step: f64) -> String {
    let (unit, suffix) = match size.abs() {
        _ if value == 0.0 => return "0".into(),
        ..1e-4 | 1e12.. => return format!("{:e}", format!("{value:.4e}").parse().unwrap_or(value)),
        1e9.. => (1e9, "G"),
        1e6.. => (1e6, "M"),
        1e4.. => (1e3, "k"),
        _ => (1.0, ""),
    };
    let decimals = (-(step / unit).log10()).ceil().max(0.0) as usize;
    let figure = format!("{:.decimals$}", value / unit);
    format!("{}{suffix}", figure.parse().unwrap_or(value / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks.iter().map(|tick| tick.1.as_str()).collect()
    }

    #[test]
    fn ticks_are_round_numbers() {
        assert_eq!(
            labels(&Axis::linear([0.0, 28_000.0])),
            ["0", "5k", "10k", "15k", "20k", "25k"]
        );
        assert_eq!(
            labels(&Axis::log([0.98, 6.4])),
            ["1", "1.5", "2", "3", "5", "7"]
        );
        assert_eq!(
            labels(&Axis::log([0.98, 1.02])),
            ["0.98", "0.99", "1", "1.01", "1.02"]
        );
    }

    #[test]
    fn a_single_value_of_any_size_lies_on_its_axis() {
        for value in [1e-30, 0.24, 1.0, 1e30] {
            for axis in [Axis::linear([value; 2]), Axis::log([value; 2])] {
                let place = axis.place(value, [0.0, 100.0]);
                assert!((49.0..51.0).contains(&place), "{value} at {place}");
                assert!(!axis.ticks.is_empty(), "{value}");
            }
        }
    }
}
