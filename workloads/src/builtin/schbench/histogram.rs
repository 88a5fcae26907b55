//! schbench's histogram of microseconds: exact below 512, and within 0.2% above.

/// Buckets for each power of two.
const PER_GROUP: usize = 256;
const BUCKETS: usize = 19 * PER_GROUP;

pub struct LatencyHistogram {
    counts: Vec<u64>,
    pub samples: u64,
    pub max: u64,
}

impl Default for LatencyHistogram {
    fn default() -> Self {
        Self {
            counts: vec![0; BUCKETS],
            samples: 0,
            max: 0,
        }
    }
}

impl LatencyHistogram {
    pub fn record(&mut self, micros: u64) {
        self.counts[bucket(micros)] += 1;
        self.samples += 1;
        self.max = self.max.max(micros);
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(&other.counts) {
            *count += more;
        }
        self.samples += other.samples;
        self.max = self.max.max(other.max);
    }

    /// Returns the midpoint of the first non-empty bucket, or 0 if there are no samples.
    pub fn min(&self) -> u64 {
        self.counts
            .iter()
            .position(|&count| count > 0)
            .map_or(0, middle)
    }

    /// Returns the midpoint of the bucket that contains the percentile, or 0 if there are no
    /// samples.
    pub fn percentile(&self, permille: u64) -> u64 {
        let mut seen = 0;
        let reached = self.counts.iter().position(|count| {
            seen += count;
            seen * 1000 >= self.samples * permille
        });
        reached.map_or(0, middle)
    }
}

fn bucket(micros: u64) -> usize {
    if micros < 2 * PER_GROUP as u64 {
        return micros as usize;
    }
    let shift = micros.ilog2() - PER_GROUP.ilog2();
    (PER_GROUP * shift as usize + (micros >> shift) as usize).min(BUCKETS - 1)
}

fn middle(bucket: usize) -> u64 {
    if bucket < 2 * PER_GROUP {
        return bucket as u64;
    }
    let shift = bucket / PER_GROUP - 1;
    (((PER_GROUP + bucket % PER_GROUP) as u64) << shift) + (1 << (shift - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_give_the_figures_of_the_2018_report() {
        assert_eq!(middle(bucket(36_608)), 36_672);
        assert_eq!(middle(bucket(36_735)), 36_672);
        assert_eq!(middle(bucket(1_324)), 1_326);
    }

    #[test]
    fn a_bucket_is_within_a_fifth_of_a_percent() {
        for micros in (0..1 << 26).step_by(97) {
            assert!(
                middle(bucket(micros)).abs_diff(micros) * 512 <= micros,
                "{micros}"
            );
        }
        assert_eq!(bucket(u64::MAX), BUCKETS - 1);
    }

    #[test]
    fn percentiles_of_merged_histograms() {
        let (mut low, mut high) = (LatencyHistogram::default(), LatencyHistogram::default());
        assert_eq!(low.percentile(990), 0);
        (1..=100).for_each(|micros| low.record(micros));
        (101..=200).for_each(|micros| high.record(micros));
        low.merge(&high);
        assert_eq!([500, 990, 999].map(|p| low.percentile(p)), [100, 198, 200]);
        assert_eq!((low.samples, low.max), (200, 200));
    }
}
