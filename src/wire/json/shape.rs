/// Which objects and arrays of a document are worth entering.
///
/// Every string, number and boolean directly inside an entered container is kept, so a shape names containers only.
/// Arrays are transparent: their elements have the array's shape.
pub(in crate::wire) enum Shape {
    /// Enter the members that this finds a shape for, and `usage` and `error`, which any format may have at any depth.
    /// Others are content, and are entered only when content is wanted. [`shape!`] writes the function.
    Members(fn(&[u8]) -> Option<&'static Shape>),
    /// These members, at the top or inside a member `data`, in which some gateways wrap a reply.
    MaybeWrapped(&'static Shape),
    /// Enter everything.
    All,
    /// Enter everything, but of each array keep the first element only, and the length if that is a number.
    First,
    /// Enter an array to count its elements, which are content.
    List,
    /// Never enter, even for content.
    Skip,
}

/// Writes [`Shape::Members`] as the outline of a document: `shape! { a, b: All, c: { d }, ..OTHER }`.
///
/// A key alone is [`Shape::FLAT`]. After a colon comes a variant, a constant or another outline. The members of the
/// shapes at the end are added, and the first shape that names a key decides.
macro_rules! shape {
    (@member) => { &Shape::FLAT };
    (@member { $($outline:tt)* }) => { &const { shape!($($outline)*) } };
    (@member $name:ident) => {{
        #[allow(unused_imports, reason = "the name may be a constant's")]
        use Shape::*;
        &$name
    }};
    ($($key:ident $(: $member:tt)?),* $(,)? $(..$other:expr),*) => {
        Shape::Members(|key| {
            None$(.or_else(|| (key == stringify!($key).as_bytes()).then_some(shape!(@member $($member)?))))*
                $(.or_else(|| $other.member(key)))*
        })
    };
}

pub(in crate::wire) use shape;

impl Shape {
    /// A container of which only the scalars are needed.
    pub(in crate::wire) const FLAT: Self = Self::Members(|_| None);
    const ERROR: Self = shape! { details };

    /// The shape of the member `key`, unless it is content.
    #[inline(always)]
    pub(in crate::wire) fn member(&'static self, key: &[u8]) -> Option<&'static Self> {
        match self {
            Self::MaybeWrapped(inner) if key == b"data" => Some(inner),
            Self::Members(find) | Self::MaybeWrapped(Self::Members(find)) => match key {
                b"usage" => Some(&Self::All),
                b"error" => Some(&Self::ERROR),
                _ => find(key),
            },
            Self::List => None,
            _ => Some(self),
        }
    }
}
