//! How figures are written for people.

use crate::analysis::Interval;

/// A slowdown, or an end of its interval.
pub fn ratio(value: f64) -> String {
    match value {
        0.01..100.0 => format!("{value:.3}"),
        _ => digits(value, 3),
    }
}

/// With more decimals where three would give both ends the same figure.
pub fn interval(interval: &Interval) -> String {
    let Interval { low, high, .. } = *interval;
    let mut ends = [low, high].map(ratio);
    for decimals in 4..=9 {
        if ends[0] == ends[1] {
            ends = [low, high].map(|end| format!("{end:.decimals$}"));
        }
    }
    ends.join(" to ")
}

/// A measured value.
pub fn value(value: f64) -> String {
    digits(value, 4)
}

/// At least `significant` digits, with the thousands marked.
pub fn digits(value: f64, significant: usize) -> String {
    let size = value.abs();
    if size == 0.0 {
        return "0".into();
    }
    if !(1e-4..1e10).contains(&size) {
        return format!("{value:.*e}", significant - 1);
    }
    let decimals = (significant as f64 - 1.0 - size.log10().floor()).max(0.0) as usize;
    let plain = format!("{size:.decimals$}");
    let (whole, fraction) = plain.split_at(plain.find('.').unwrap_or(plain.len()));
    let mut text = String::from(if value < 0.0 { "-" } else { "" });
    for (position, digit) in whole.chars().enumerate() {
        if position > 0 && (whole.len() - position) % 3 == 0 {
            text.push(',');
        }
        text.push(digit);
    }
    text + fraction
}

pub fn percent(fraction: f64) -> String {
    let percent = fraction * 100.0;
    match percent.abs() {
        ..0.005 => "0.00%".into(),
        ..0.995 => format!("{percent:.2}%"),
        ..99.95 => format!("{percent:.1}%"),
        ..999.5 => format!("{percent:.0}%"),
        _ => factor(fraction),
    }
}

/// A change of 1000% or more, which no one reads as a percentage: `11.0x` the baseline's.
fn factor(fraction: f64) -> String {
    match 1.0 + fraction {
        ..0.0 => "below -999%".into(),
        times @ ..999.5 => format!("{}x", digits(times, 3)),
        _ => "over 999x".into(),
    }
}

/// An upper bound, which must not be rounded down.
pub fn percent_at_most(fraction: f64) -> String {
    let steps = match fraction {
        ..0.0099 => 1e4,
        ..0.999 => 1e3,
        ..9.99 => 1e2,
        _ => 1.0,
    };
    percent((fraction * steps).ceil() / steps)
}

/// A change in either direction, to a tenth of a percent.
pub fn change(fraction: f64) -> String {
    match fraction * 100.0 {
        -0.05..0.05 => "0.0%".into(),
        percent @ -99.95..99.95 => format!("{percent:+.1}%"),
        percent @ -999.5..999.5 => format!("{percent:+.0}%"),
        _ => factor(fraction),
    }
}

/// With a plus sign where `write` gives a figure above zero.
pub fn signed(value: f64, write: fn(f64) -> String) -> String {
    match write(value) {
        text if value > 0.0 && text != "0" => format!("+{text}"),
        text => text,
    }
}

pub fn p_value(p: f64) -> String {
    match p {
        ..0.001 => "p < 0.001".into(),
        _ => format!("p = {p:.3}"),
    }
}

/// `1 boot`, `2 boots`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_digits_at_every_size() {
        let values = [1_775_035.18, 1821.6, 60.961, 0.24, -1234.4, 0.0, 3e-9, 1e12];
        let expected = [
            "1,775,035",
            "1,822",
            "60.96",
            "0.2400",
            "-1,234",
            "0",
            "3.000e-9",
            "1.000e12",
        ];
        assert_eq!(values.map(value), expected);
    }

    #[test]
    fn a_huge_change_is_a_factor() {
        assert_eq!(
            [9.5, 10.0, 372.31, 1e9].map(percent),
            ["950%", "11.0x", "373x", "over 999x"]
        );
        assert_eq!(
            [0.25, 1.5, 372.31, -50.0].map(change),
            ["+25.0%", "+150%", "373x", "below -999%"]
        );
    }

    #[test]
    fn an_upper_bound_is_rounded_up() {
        let bounds = [0.000_001, 0.020_01, 1.231].map(percent_at_most);
        assert_eq!(bounds, ["0.01%", "2.1%", "124%"]);
    }
}
