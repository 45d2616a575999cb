/// Which objects and arrays of a document are worth entering.
///
/// Every string, number and boolean directly inside an entered container is kept, so a shape names containers only.
/// Arrays are transparent: their elements have the array's shape.
#[derive(Debug)]
pub(in crate::wire) enum Shape {
    /// Enter these members. Others are content, and are entered only when content is wanted.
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

    /// The shape of the member `key`, unless it is content.
    #[inline(always)]
    pub(super) fn member(&'static self, key: &[u8]) -> Option<&'static Self> {
        match self {
            Self::MaybeWrapped(inner) if key == b"data" => Some(inner),
            Self::Fields(fields) | Self::MaybeWrapped(Self::Fields(fields)) => {
                for (name, shape) in *fields {
                    if same_key(name.as_bytes(), key) {
                        return Some(shape);
                    }
                }
                None
            }
            Self::MaybeWrapped(inner) | Self::Each(inner) => Some(inner),
            Self::AnyOf(shapes) => member_of_any(shapes, key),
            Self::List => None,
            _ => Some(self),
        }
    }
}

/// Kept apart, so that the recursion does not stop [`Shape::member`] from being inlined.
#[inline(never)]
fn member_of_any(shapes: &[&'static Shape], key: &[u8]) -> Option<&'static Shape> {
    shapes.iter().find_map(|shape| shape.member(key))
}

/// `a == b`, without the call that comparing slices of unknown length costs.
#[inline(always)]
pub(super) fn same_key(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            2..4 => same_ends::<2>(a, b),
            4..8 => same_ends::<4>(a, b),
            8..16 => same_ends::<8>(a, b),
            16..=32 => same_ends::<16>(a, b),
            _ => a == b,
        }
}
