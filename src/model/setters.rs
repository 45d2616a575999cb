//! Setters for the public structs, which code outside this crate cannot build with a literal.

/// Inside an `impl`, makes a setter for each field. The fields before the semicolon take any text, and are optional
/// unless they are in the brackets.
macro_rules! setters {
    ($([$($required:ident),*])? $($text:ident),* ; $($field:ident: $value:ty),* $(,)?) => {
        $($(
            #[doc = concat!("Sets the field `", stringify!($required), "`.")]
            #[must_use]
            pub fn $required(mut self, text: impl AsRef<str>) -> Self {
                self.$required = text.as_ref().to_owned().into();
                self
            }
        )*)?
        $(
            #[doc = concat!("Sets the field `", stringify!($text), "`.")]
            #[must_use]
            pub fn $text(mut self, text: impl AsRef<str>) -> Self {
                self.$text = Some(text.as_ref().to_owned().into());
                self
            }
        )*
        $(
            #[doc = concat!("Sets the field `", stringify!($field), "`.")]
            #[must_use]
            pub fn $field(mut self, value: $value) -> Self {
                self.$field = value.into();
                self
            }
        )*
    };
}

pub(crate) use setters;
