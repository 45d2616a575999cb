//! How much of a request is text, which decides what a budget holds for it. Media costs far less for each byte.

/// One sample stands for this many bytes, so a large body is measured without being read.
const STRIDE: usize = 8 << 10;
/// Prose has a space or a comma in any sample of this length, and base64 has none.
const SAMPLE: usize = 64;

/// However the body is cut, the result is the same.
#[derive(Default)]
pub(super) struct RequestSize {
    pub(super) total: u64,
    media: u64,
    /// Whether the sample that the last frame ended in has shown text so far.
    has_text: bool,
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
        let has_text = |sample: &[u8]| sample.iter().fold(false, |any, &byte| any | is_of_prose(byte));
        match bytes.get(..due) {
            Some(end) if std::mem::take(&mut self.has_text) | has_text(end) => {}
            Some(_) => self.media += STRIDE as u64,
            None => self.has_text |= has_text(bytes),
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
