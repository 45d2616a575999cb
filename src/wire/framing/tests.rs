//! Where the sieve finds its words, with and without a sample.

use fastrand::Rng;
use fearless_simd::{Level, dispatch};

use super::{Sieve, sample::Sample};

static SIEVE: Sieve = Sieve::new(&["\"usage"]);

#[test]
fn the_sieve_finds_a_word_at_every_offset() {
    for before in 0..200 {
        for after in [0, 1, 70] {
            let around = |word| format!("{}{word}{}", " ".repeat(before), " ".repeat(after));
            assert_eq!(SIEVE.find(around("error").as_bytes()), Some(before));
            assert_eq!(SIEVE.find(around("\"usage\"\t: null, \"error\":\"\"").as_bytes()), None);
        }
    }
}

#[test]
fn a_word_that_starts_prose_does_not_count() {
    for (text, counts) in [(r#"" error""#, false), (r#""error in""#, false), (r#""error""#, true), (": error\n", true)]
    {
        assert_eq!(SIEVE.find(text.as_bytes()).is_some(), counts, "{text}");
    }
}

#[test]
fn a_sample_hides_no_word() {
    let pieces =
        ["\"usage\":null", "\"usage\" : \"\"", "\" error\"", "\"error \"", "\"erro\"", "[DONE", "some other text"];
    let mut random = Rng::with_seed(3);
    for _ in 0..100 {
        let usual: String = (0..random.usize(1..40)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let mut sample = Sample::default();
        for _ in 0..100 {
            let mut frame = usual.clone().into_bytes();
            let at = random.usize(..frame.len());
            let change = ["", "r", "]", "1", " ", "\0"][random.usize(..6)];
            frame.splice(at..at + random.usize(..2), change.bytes());
            frame.truncate(if random.u8(..4) == 0 { random.usize(..=frame.len()) } else { frame.len() });
            let found = dispatch!(Level::new(), simd => sample.find(simd, &SIEVE, &frame));
            assert_eq!(found, SIEVE.find(&frame), "{}", frame.escape_ascii());
        }
    }
}
