/// Which objects and arrays of a document are worth entering.
///
/// Every string, number and boolean directly inside an entered container is kept, so a shape names containers only.
/// Arrays are transparent: their elements have the array's shape.
#[derive(Debug)]
pub(in crate::wire) enum Shape {
    /// Enter these members, and `usage` and `error`, which any format may have at any depth. Others are content,
    /// and are entered only when content is wanted.
    Fields(&'static [(&'static str, Shape)]),
    /// This shape, at the top or inside a member `data`, in which some gateways wrap a reply.
    MaybeWrapped(&'static Shape),
    /// Enter what any of these enters, as the first of them does.
    AnyOf(&'static [&'static Shape]),
    /// Enter every member, with this shape.
    Each(&'static Shape),
    /// Enter everything.
    All,
    /// Enter everything, but of each array keep the first element only, and the length if that is a number.
    First,
    /// Enter an array to count its elements, which are content.
    List,
    /// Never enter, even for content.
    Skip,
}

impl Shape {
    /// A container of which only the scalars are needed.
    pub(in crate::wire) const FLAT: Self = Self::Fields(&[]);
    const ERROR: Self = Self::Fields(&[("details", Self::FLAT)]);

    /// The shape of the member `key`, unless it is content.
    #[inline(always)]
    pub(super) fn member(&'static self, key: &[u8]) -> Option<&'static Self> {
        match self {
            Self::MaybeWrapped(inner) if key == b"data" => Some(inner),
            Self::Fields(_) | Self::MaybeWrapped(_) if key == b"usage" => Some(&Self::All),
            Self::Fields(_) | Self::MaybeWrapped(_) if key == b"error" => Some(&Self::ERROR),
            Self::Fields(fields) | Self::MaybeWrapped(Self::Fields(fields)) => {
                fields.iter().find(|(name, _)| name.as_bytes() == key).map(|(_, shape)| shape)
            }
            Self::MaybeWrapped(inner) | Self::Each(inner) => Some(inner),
            Self::AnyOf(shapes) => Self::member_of_any(shapes, key),
            Self::List => None,
            _ => Some(self),
        }
    }

    #[inline(never)]
    fn member_of_any(shapes: &[&'static Self], key: &[u8]) -> Option<&'static Self> {
        shapes.iter().find_map(|shape| shape.member(key))
    }
}
