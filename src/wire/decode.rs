//! Undoes `content-encoding`, a frame at a time.

use http::{HeaderMap, header::CONTENT_ENCODING};

use super::Gap;

/// The decoder of one body.
pub(super) enum Decoder {
    Identity,
    #[cfg(feature = "compression")]
    Compressed(Box<super::decompress::Decompressor>),
    Failed(Gap),
}

impl Decoder {
    pub(super) fn new(headers: &HeaderMap) -> Self {
        if !headers.keys().any(|name| name == CONTENT_ENCODING) {
            return Self::Identity;
        }
        let values = headers.get_all(CONTENT_ENCODING).into_iter();
        let mut codings = values
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .map(<[u8]>::trim_ascii)
            .filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"));
        match (codings.next(), codings.next()) {
            (None, _) => Self::Identity,
            #[cfg(feature = "compression")]
            (Some(coding), None) => super::decompress::Decompressor::new(coding)
                .map_or(Self::Failed(Gap::UnknownEncoding), Self::Compressed),
            _ => Self::Failed(Gap::UnknownEncoding),
        }
    }

    /// Passes the decoded bytes to `read`, for as long as it returns that it wants more.
    #[inline]
    pub(super) fn feed(&mut self, input: &[u8], mut read: impl FnMut(&[u8]) -> bool) {
        match self {
            Self::Identity => {
                read(input);
            }
            #[cfg(feature = "compression")]
            Self::Compressed(decompressor) => {
                if let Err(gap) = decompressor.feed(input, &mut read) {
                    *self = Self::Failed(gap);
                }
            }
            Self::Failed(_) => {}
        }
    }

    pub(super) fn gap(&self) -> Option<Gap> {
        if let Self::Failed(gap) = self { Some(*gap) } else { None }
    }
}
