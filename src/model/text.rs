use std::{borrow::Cow, fmt};

/// A piece of private text, made with `From` or `into`.
///
/// It is held as the inside of a JSON string, so that it travels from the wire to a span without being
/// decoded and encoded again. `Debug` shows its length only.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Text(String);

impl Text {
    /// The text itself.
    pub fn to_plain(&self) -> Cow<'_, str> {
        if !self.0.contains('\\') {
            return Cow::Borrowed(&self.0);
        }
        Cow::Owned(serde_json::from_str(&["\"", &self.0, "\""].concat()).unwrap_or_default())
    }

    /// Whether there is no text.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds more text at the end.
    pub fn push_str(&mut self, plain: &str) {
        self.0.push_str(&Self::from(plain).0);
    }

    /// `escaped` must already be all that [`escaped`](Self::escaped) promises.
    pub(crate) fn from_escaped(escaped: String) -> Self {
        Self(escaped)
    }

    /// Valid between the quotes of a JSON string: whole escapes, paired surrogates, no control characters.
    pub(crate) fn escaped(&self) -> &str {
        &self.0
    }

    /// Keeps at most `max_len` escaped bytes, in whole characters, and appends `mark`.
    pub(crate) fn cut(&mut self, max_len: usize, mark: &str) {
        /// The length of `\uXXXX`.
        const LONGEST_ESCAPE: usize = 6;
        let bytes = self.0.as_bytes();
        let mut end = max_len.min(bytes.len());
        while !self.0.is_char_boundary(end) {
            end -= 1;
        }
        // In a run of backslashes, every second one starts an escape.
        let starts_escape = |at: usize| bytes[..=at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        if let Some(escape) = (end.saturating_sub(LONGEST_ESCAPE)..end).rfind(|&at| starts_escape(at)) {
            let is_low_surrogate = matches!(bytes[escape + 1..], [b'u', b'd' | b'D', b'c'..=b'f' | b'C'..=b'F', ..]);
            end = if is_low_surrogate { escape.saturating_sub(LONGEST_ESCAPE) } else { escape };
        }
        self.0.truncate(end);
        self.0.push_str(mark);
    }
}

impl From<&str> for Text {
    fn from(plain: &str) -> Self {
        let mut quoted = serde_json::to_string(plain).unwrap_or_default();
        quoted.pop();
        quoted.remove(0);
        Self(quoted)
    }
}

impl From<String> for Text {
    fn from(plain: String) -> Self {
        plain.as_str().into()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Text({} bytes)", self.0.len())
    }
}

/// A private JSON value, held as valid JSON text. `Debug` shows its length only.
#[derive(Clone, PartialEq, Eq)]
pub struct Json(String);

impl Json {
    /// The value that `text` spells if it is JSON, and otherwise `text` as a JSON string.
    pub fn parse_or_quote(text: &str) -> Self {
        match serde_json::from_str::<&serde_json::value::RawValue>(text) {
            Ok(value) => Self(value.get().to_owned()),
            Err(_) => Text::from(text).into(),
        }
    }

    /// Serialises `value`; `null` if it has no JSON form.
    pub fn from_value(value: &(impl serde::Serialize + ?Sized)) -> Self {
        Self(serde_json::to_string(value).unwrap_or_else(|_| "null".to_owned()))
    }

    /// `json` must already be valid.
    pub(crate) fn from_valid(json: String) -> Self {
        Self(json)
    }

    /// A string's text, or any other value's JSON.
    pub(crate) fn to_text(&self) -> Text {
        match serde_json::from_str::<String>(self.as_str()) {
            Ok(text) => text.into(),
            Err(_) => self.as_str().into(),
        }
    }

    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Text> for Json {
    fn from(text: Text) -> Self {
        Self(format!("\"{}\"", text.0))
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Json({} bytes)", self.0.len())
    }
}
