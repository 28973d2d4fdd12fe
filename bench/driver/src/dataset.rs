//! Makes the records: distinct keys, and values of text that compresses as text does.

use bench_job::KEY_SIZE;

/// Enough that no record comes round again within one batch at 12 partitions.
const SIZE: usize = 16 << 20;
const WORDS: usize = 512;

/// The content of a dataset file, the same on every run.
pub(crate) fn generate(value_size: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..WORDS)
        .map(|_| (0..random.usize(3..10)).map(|_| random.lowercase()).chain([' ']).collect())
        .collect();
    let mut text = std::iter::repeat_with(|| words[random.usize(..WORDS)].bytes()).flatten();

    let mut bytes = Vec::with_capacity(SIZE);
    for index in 0..SIZE / (KEY_SIZE + value_size) {
        bytes.extend(format!("{index:0KEY_SIZE$}").bytes());
        bytes.extend(text.by_ref().take(value_size));
    }
    bytes
}
