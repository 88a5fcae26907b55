//! Cuts counters that only ever rise to one run's measured window.

use crate::Mark;

/// The counters as they stood at the first start and at the last end, of however many guests.
#[derive(Default)]
struct Ends {
    start: Option<Vec<u64>>,
    end: Option<Vec<u64>>,
}

impl Ends {
    /// A counter that is missing at the start is for a block translated since.
    fn difference(self) -> Option<Vec<u64>> {
        let (start, mut end) = (self.start?, self.end?);
        for (after, before) in end.iter_mut().zip(start) {
            *after = after.checked_sub(before)?;
        }
        Some(end)
    }
}

/// Follows the marks of one run after another.
#[derive(Default)]
pub struct Window {
    run: Option<usize>,
    process: Ends,
    span: Ends,
}

impl Window {
    /// At [`Mark::Close`], gives the run's index and how far each counter rose in its window: the
    /// span that the workload marked, or else the life of its process. A run that had neither has
    /// no counts.
    pub fn mark(
        &mut self,
        mark: Mark,
        read: impl FnOnce() -> Vec<u64>,
    ) -> Option<(usize, Vec<u64>)> {
        if mark == Mark::Open {
            *self = Self {
                run: Some(0),
                ..Self::default()
            };
        }
        let run = self.run.as_mut()?;
        match mark {
            Mark::Open => {}
            Mark::Tally => *run += 1,
            Mark::Spawned => drop(self.process.start.get_or_insert_with(read)),
            Mark::Reaped => self.process.end = Some(read()),
            Mark::SpanStart => drop(self.span.start.get_or_insert_with(read)),
            Mark::SpanEnd => self.span.end = Some(read()),
            Mark::Close => {
                let Self { run, process, span } = std::mem::take(self);
                let counts = span.difference().or_else(|| process.difference());
                return Some((run?, counts.unwrap_or_default()));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Mark::*;

    /// One counter stands at the square of each mark's place.
    fn runs(marks: &[Mark]) -> Vec<(usize, Vec<u64>)> {
        let mut window = Window::default();
        let each = marks.iter().zip(0..);
        each.filter_map(|(&mark, at)| window.mark(mark, || vec![at * at]))
            .collect()
    }

    #[test]
    fn a_span_takes_the_place_of_the_process() {
        let whole = [Open, Tally, Tally, Spawned, Reaped, Close];
        assert_eq!(runs(&whole), [(2, vec![16 - 9])]);
        let part = [Open, Spawned, SpanStart, SpanEnd, Reaped, Close];
        assert_eq!(runs(&part), [(0, vec![9 - 4])]);
    }

    #[test]
    fn several_guests_count_from_the_first_start_to_the_last_end() {
        let marks = [Open, Spawned, Spawned, Reaped, Reaped, Close];
        assert_eq!(runs(&marks), [(0, vec![16 - 1])]);
    }

    #[test]
    fn nothing_is_carried_from_outside_a_run() {
        let marks = [Spawned, Reaped, Close, Open, Spawned, Open, Reaped, Close];
        assert_eq!(runs(&marks), [(0, vec![])]);
    }
}
