//! How much of a request is text, which decides what a budget holds for it. Media costs far less for each byte.

/// One sample stands for this many bytes, so a large body is measured without being read.
const STRIDE: usize = 8 << 10;
/// Prose has a space or a comma in any sample of this length, and base64 has none.
const SAMPLE: usize = 64;
/// Escaped Chinese has neither, but has this many backslashes and more. Escaped base64 has about one.
const SIGNS_OF_TEXT: u8 = 8;

/// However the body is cut, the result is the same.
#[derive(Default)]
pub(super) struct RequestSize {
    pub(super) total: u64,
    media: u64,
    /// The signs of text so far in the sample that the last frame ended in.
    signs: u8,
}

impl RequestSize {
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        // How far these bytes start past the start of a sample. Each is in the middle of its stride.
        let past = ((self.total + STRIDE as u64 / 2) % STRIDE as u64) as usize;
        self.total += bytes.len() as u64;
        if past < SAMPLE {
            self.sample(bytes, SAMPLE - past);
        }
        for stride in bytes.get(STRIDE - past..).unwrap_or_default().chunks(STRIDE) {
            self.sample(stride, SAMPLE);
        }
    }

    /// Takes the `due` bytes that complete a sample, as far as they have come.
    fn sample(&mut self, bytes: &[u8], due: usize) {
        let sample = &bytes[..due.min(bytes.len())];
        let has_prose = sample.iter().fold(false, |any, &byte| any | is_of_prose(byte));
        let backslashes = sample.iter().fold(0, |count, &byte| count + u8::from(byte == b'\\'));
        self.signs = if has_prose { SIGNS_OF_TEXT } else { self.signs + backslashes };
        if sample.len() == due && std::mem::take(&mut self.signs) < SIGNS_OF_TEXT {
            self.media += STRIDE as u64;
        }
    }

    pub(super) fn media(&self) -> u64 {
        self.media.min(self.total)
    }
}

/// White space, quotes, the comma and all that is not ASCII. No alphabet of base64 has any of them.
fn is_of_prose(byte: u8) -> bool {
    (byte.cast_signed() < b'+'.cast_signed()) | (byte == b',')
}
