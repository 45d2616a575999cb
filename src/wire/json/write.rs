//! Copies values out of a document, as JSON that is sure to be valid.

use serde::de::IgnoredAny;

use super::{
    Parser, Shape, Value,
    string::{OMITTED, is_blob, push_escaped, to_text},
};
use crate::model::{Json, Text};

impl Value<'_> {
    /// The value as content: compact, and without inline media or encrypted state.
    pub(in crate::wire) fn json(self) -> Option<Json> {
        self.exists().then(|| {
            let mut json = Vec::with_capacity(self.size());
            self.write(b"", &mut json);
            Json::from_valid(String::from_utf8(json).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into()))
        })
    }

    /// The value as it is, for a format that is not ours.
    pub(in crate::wire) fn to_serde(self) -> serde_json::Value {
        let plain = |escaped| to_text(escaped).to_plain().into_owned();
        if self.is_object() {
            self.members().map(|(key, value)| (plain(key), value.to_serde())).collect()
        } else if self.is_array() {
            self.items().map(Self::to_serde).collect()
        } else if self.is_string() {
            plain(self.bytes()).into()
        } else {
            serde_json::from_slice(self.literal()).unwrap_or_default()
        }
    }

    /// `name` is the key that this value has in its object.
    fn write(self, name: &[u8], json: &mut Vec<u8>) {
        if self.is_object() {
            json.push(b'{');
            let members = self.members().filter(|(key, value)| !(value.is_string() && is_opaque(key)));
            for (position, (key, value)) in members.enumerate() {
                json.extend((position > 0).then_some(b','));
                quote(key, json);
                json.push(b':');
                if value.is_string() && self.holds_bytes_in(name, key) {
                    quote(OMITTED.as_bytes(), json);
                } else if self.links_media_in(name, key)
                    && (value.has_scheme() || !is_blob(value.bytes()))
                    && let Some(uri) = value.uri()
                {
                    quote(uri.escaped().as_bytes(), json);
                } else {
                    value.write(key, json);
                }
            }
            json.push(b'}');
        } else if self.is_array() {
            json.push(b'[');
            for (position, item) in self.items().enumerate() {
                json.extend((position > 0).then_some(b','));
                item.write(name, json);
            }
            json.push(b']');
        } else if self.is_string() {
            quote(if is_blob(self.bytes()) { OMITTED.as_bytes() } else { self.bytes() }, json);
        } else {
            let is_valid = self.bool().is_some() || serde_json::from_slice::<f64>(self.literal()).is_ok();
            json.extend_from_slice(if is_valid { self.literal() } else { b"null" });
        }
    }

    /// Whether this object, called `name`, is inline media whose bytes are its member `key`.
    fn holds_bytes_in(self, name: &[u8], key: &[u8]) -> bool {
        match key {
            b"b64_json" | b"file_data" | b"bytesBase64Encoded" => true,
            b"bytes" => name == b"source",
            b"data" | b"blob" => {
                matches!(name, b"input_audio" | b"inlineData" | b"inline_data" | b"resource")
                    || matches!(self.get("type").bytes(), b"base64" | b"image" | b"audio")
                    || self.any(["mimeType", "mime_type"]).is_string()
            }
            _ => false,
        }
    }

    /// Whether this object, called `name`, has the URI of an image, a sound, a video or a file as its member `key`.
    fn links_media_in(self, name: &[u8], key: &[u8]) -> bool {
        let is_link = |key: &[u8]| {
            matches!(key.strip_suffix(b"_url"), Some(b"image" | b"audio" | b"video" | b"document" | b"file"))
        };
        match key {
            b"fileUri" | b"file_uri" => true,
            b"url" => is_link(name) || name == b"source",
            b"uri" => matches!(self.get("type").bytes(), b"image" | b"audio" | b"video" | b"document"),
            _ => is_link(key),
        }
    }
}

fn quote(escaped: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    push_escaped(escaped, json);
    json.push(b'"');
}

/// State that only the provider can read. It can identify an account.
fn is_opaque(key: &[u8]) -> bool {
    key.starts_with(b"encrypted_") || matches!(key, b"thoughtSignature" | b"thought_signature")
}

/// The value that `text` spells if it is JSON, and otherwise `text` as a string. Tool arguments come this way.
pub(in crate::wire) fn embedded_json(text: Text) -> Json {
    let plain = text.to_plain();
    if serde_json::from_str::<IgnoredAny>(&plain).is_err() {
        return text.into();
    }
    without_media(&plain)
}

/// Valid JSON text, without its inline media and encrypted state.
pub(crate) fn without_media(json: &str) -> Json {
    // The brackets let the parser take a scalar too.
    let mut parser = Parser::new(&Shape::All, true);
    for piece in ["[", json, "]"] {
        parser.feed(piece.as_bytes());
    }
    let json = parser.root().first().json();
    parser.recycle();
    json.unwrap_or_else(|| Json::from_value(&()))
}
