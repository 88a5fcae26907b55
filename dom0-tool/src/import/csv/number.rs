//! Parses numbers as spreadsheets write them, with a decimal point or comma and with thousands
//! separators.

/// These characters separate thousands whatever the decimal mark is.
const THOUSANDS_SEPARATORS: [char; 5] = [' ', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("is not a finite number; correct it or remove the row")]
    Unreadable,
    #[error(
        "could have a decimal mark or a thousands separator; write the numbers without thousands separators, or add a trailing zero if this one is a decimal"
    )]
    Ambiguous,
}

/// The decimal marks that a table's unambiguous cells use. They decide how to read a cell such as
/// `1,234`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Notation {
    points: bool,
    commas: bool,
}

/// Parses `cell` with `mark` as the decimal mark.
fn read_with(cell: &str, mark: char) -> Option<f64> {
    let other = if mark == '.' { ',' } else { '.' };
    let (whole, fraction) = cell.split_once(mark).unwrap_or((cell, ""));
    let separates = |c: char| c == other || THOUSANDS_SEPARATORS.contains(&c);
    let value: f64 = if !whole.contains(separates) && (mark == '.' || !cell.contains(mark)) {
        cell.parse().ok()?
    } else {
        let mut groups = whole.split(separates);
        let first = groups.next()?.trim_start_matches(['+', '-']);
        let grouped = whole.contains(separates);
        let first_fits = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if grouped && !(first_fits && groups.all(|group| group.len() == 3)) {
            return None;
        }
        format!("{}.{fraction}", whole.replace(separates, ""))
            .parse()
            .ok()?
    };
    value.is_finite().then_some(value)
}

impl Notation {
    pub fn learn(&mut self, cell: &str) {
        if cell.contains(['.', ',']) {
            match (read_with(cell, '.'), read_with(cell, ',')) {
                (Some(_), None) => self.points = true,
                (None, Some(_)) => self.commas = true,
                _ => {}
            }
        }
    }

    /// Parses a cell. `semicolons` says that semicolons separate the table's cells, which suggests
    /// a decimal comma.
    pub fn read(self, cell: &str, semicolons: bool) -> Result<f64, NumberError> {
        match (read_with(cell, '.'), read_with(cell, ',')) {
            (None, None) => Err(NumberError::Unreadable),
            (Some(value), None) | (None, Some(value)) => Ok(value),
            (Some(a), Some(b)) if a == b => Ok(a),
            (Some(with_point), Some(with_comma)) => match (self.points, self.commas) {
                (true, false) => Ok(with_point),
                (false, true) => Ok(with_comma),
                (false, false) if cell.contains('.') && !semicolons => Ok(with_point),
                (false, false) if cell.contains(',') && semicolons => Ok(with_comma),
                _ => Err(NumberError::Ambiguous),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(cell: &str, others: &[&str]) -> Result<f64, NumberError> {
        let mut notation = Notation::default();
        others.iter().for_each(|cell| notation.learn(cell));
        notation.read(cell, false)
    }

    #[test]
    fn unambiguous_cells_need_no_others() {
        for cell in [
            "1234.5",
            "1234,5",
            "1,234.5",
            "1.234,5",
            "1 234,5",
            "1'234.5",
            "1,2345E+03",
        ] {
            assert_eq!(read(cell, &[]), Ok(1234.5), "{cell}");
        }
        assert_eq!(read("0,125", &[]), Ok(0.125));
        assert_eq!(read("1.234.567", &[]), Ok(1_234_567.0));
    }

    #[test]
    fn three_decimals_are_read_as_the_rest_of_the_table_is() {
        assert_eq!(read("1,234", &["0.5"]), Ok(1234.0));
        assert_eq!(read("1,234", &["0,5"]), Ok(1.234));
        assert_eq!(read("1.234", &["0,5"]), Ok(1234.0));
        assert_eq!(read("1.234", &[]), Ok(1.234));
        assert_eq!(read("1,234", &[]), Err(NumberError::Ambiguous));
        assert_eq!(read("1.234", &["0,5", "0.5"]), Err(NumberError::Ambiguous));
    }

    #[test]
    fn other_things_are_not_numbers() {
        for cell in [
            "", "NaN", "inf", "1e999", "12 ms", "1,23,4", "1 2", "0x10", "5%", ",",
        ] {
            assert_eq!(read(cell, &[]), Err(NumberError::Unreadable), "{cell}");
        }
    }
}
