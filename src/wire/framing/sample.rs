//! The events of a stream start and end alike, so most of a frame need not be searched again.

use fearless_simd::{prelude::*, u8x64};

use super::Sieve;

const BLOCK: usize = 64;
/// Enough for the id, the model and the other members that OpenAI repeats before each delta.
const HEAD_BLOCKS: usize = 4;
/// How many frames a sample serves. A stream's shape changes now and then, as from reasoning to text.
const LIFETIME: u8 = 32;

/// The two ends of a recent frame in which the sieve found nothing.
#[derive(Default)]
pub(super) struct Sample {
    ends: Option<Box<Ends>>,
    uses_left: u8,
}

struct Ends {
    /// Zeros follow a frame that is shorter.
    head: [[u8; BLOCK]; HEAD_BLOCKS],
    tail: [u8; BLOCK],
}

impl Sample {
    /// Gives what [`Sieve::find`] gives. Every call must have the same sieve.
    #[inline(always)]
    pub(super) fn find<S: Simd>(&mut self, simd: S, sieve: &Sieve, frame: &[u8]) -> Option<usize> {
        let (start, end) = self.shared_with(simd, frame);
        let found = sieve.find_between(simd, frame, start, end);
        if found.is_none() {
            match self.uses_left.checked_sub(1) {
                Some(uses_left) => self.uses_left = uses_left,
                None => self.renew(frame),
            }
        }
        found
    }

    /// How many bytes at its start, and how many at its end, `frame` is known to share with the sample.
    #[inline(always)]
    fn shared_with<S: Simd>(&self, simd: S, frame: &[u8]) -> (usize, usize) {
        #[inline(always)]
        fn same<S: Simd>(simd: S, a: &[u8; BLOCK], b: &[u8; BLOCK]) -> u64 {
            u8x64::from_slice(simd, a).simd_eq(u8x64::from_slice(simd, b)).to_bitmask()
        }
        let (Some(ends), Some(tail)) = (&self.ends, frame.last_chunk()) else { return (0, 0) };
        let mut start = 0;
        for (known, block) in ends.head.iter().zip(frame.as_chunks().0) {
            let same = same(simd, known, block);
            if same != u64::MAX {
                start += same.trailing_ones() as usize;
                break;
            }
            start += BLOCK;
        }
        (start, same(simd, &ends.tail, tail).leading_ones() as usize)
    }

    #[cold]
    fn renew(&mut self, frame: &[u8]) {
        let Some(tail) = frame.last_chunk() else { return };
        let len = frame.len().min(HEAD_BLOCKS * BLOCK);
        let mut ends = Ends { head: [[0; BLOCK]; HEAD_BLOCKS], tail: *tail };
        ends.head.as_flattened_mut()[..len].copy_from_slice(&frame[..len]);
        match &mut self.ends {
            Some(old) => **old = ends,
            None => self.ends = Some(Box::new(ends)),
        }
        self.uses_left = LIFETIME;
    }
}
