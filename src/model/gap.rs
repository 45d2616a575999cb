/// Why a body was not read in full. The call itself is never affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    /// The `content-encoding` is not one that this build decodes.
    UnknownEncoding,
    /// The body is not valid in its `content-encoding`.
    #[cfg(feature = "compression")]
    CorruptEncoding,
    /// The body expands far more than any real one does.
    #[cfg(feature = "compression")]
    DecompressionLimit,
    /// The body, or an event in it, is not what the format sends.
    Malformed,
    /// The API is known to be billed, and this crate has no reader for it.
    UnknownFormat,
    /// JSON is nested too deeply.
    DepthLimit,
    /// A document, an event or the captured content is too large.
    SizeLimit,
    /// A format panicked, or a frame's bytes could not be seen.
    Unreadable,
}

impl Gap {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::UnknownEncoding => "unknown_encoding",
            #[cfg(feature = "compression")]
            Self::CorruptEncoding => "corrupt_encoding",
            #[cfg(feature = "compression")]
            Self::DecompressionLimit => "decompression_limit",
            Self::Malformed => "malformed",
            Self::UnknownFormat => "unknown_format",
            Self::DepthLimit => "depth_limit",
            Self::SizeLimit => "size_limit",
            Self::Unreadable => "unreadable",
        }
    }
}
