//! How much of a request is text, which decides what a budget holds for it. Media costs far less for each byte.

/// One sample stands for this many bytes, so a large body is measured without being read.
const STRIDE: u64 = 8 << 10;
/// Prose has a space or a comma in any sample of this length, and base64 has none.
const SAMPLE: u64 = 64;

/// However the body is cut, the result is the same.
#[derive(Default)]
pub(super) struct RequestSize {
    pub(super) total: u64,
    media: u64,
    /// The start of the stride whose sample is next, and whether that sample has shown text so far.
    stride: u64,
    has_text: bool,
}

impl RequestSize {
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let offset = self.total;
        self.total += bytes.len() as u64;
        while self.stride + STRIDE / 2 < self.total {
            let (start, end) = (self.stride + STRIDE / 2, self.stride + STRIDE / 2 + SAMPLE);
            let sample = &bytes[start.saturating_sub(offset) as usize..(end.min(self.total) - offset) as usize];
            self.has_text |= sample.iter().fold(false, |any, &byte| any | is_of_prose(byte));
            if end > self.total {
                return;
            }
            self.media += if std::mem::take(&mut self.has_text) { 0 } else { STRIDE };
            self.stride += STRIDE;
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
