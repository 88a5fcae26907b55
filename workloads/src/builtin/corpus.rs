//! Generates pseudo-random text that is identical in every run and every version.

use super::random::Random;

/// Generates lines of words. A few words are common and most are rare, so the text compresses about
/// as well as prose.
pub fn text(bytes: usize) -> Vec<u8> {
    const LETTERS: &[u8] = b"eeeettaaooiinnsshrdlcumwfgypbvk";
    const LOG2_WORDS: u64 = 12;
    let mut random = Random::new();
    let mut word = |_| {
        let letters = 0..2 + random.below(8);
        letters
            .map(|_| LETTERS[random.below(LETTERS.len() as u64) as usize])
            .collect()
    };
    let words: Vec<Vec<u8>> = (0..1 << LOG2_WORDS).map(&mut word).collect();
    let mut text = Vec::with_capacity(bytes + 16);
    while text.len() < bytes {
        // Choose among the first 2, 4, ... or 4,096 words, so that earlier words occur more often.
        let candidates = 2 << random.below(LOG2_WORDS);
        text.extend(&words[random.below(candidates) as usize]);
        text.push(if random.below(10) == 0 { b'\n' } else { b' ' });
    }
    text.truncate(bytes);
    text
}
