//! Arguments that come as values at JSON paths, as Vertex AI streams them.

use serde_json::Value;

/// Deeper paths are left out.
const MAX_DEPTH: usize = 32;

/// Puts `value` at a path such as `$.a[0]['b c']`. A string adds to the string that is there.
pub(super) fn put(root: &mut Value, path: &str, value: Value) {
    match (locate(root, path), value) {
        (Some(Value::String(so_far)), Value::String(more)) => so_far.push_str(&more),
        (Some(place), value) => *place = value,
        (None, _) => {}
    }
}

/// About how many bytes the containers along `path` may take.
pub(super) fn size(path: &[u8]) -> usize {
    const MAP: usize = 640;
    path.iter().filter(|byte| matches!(byte, b'.' | b'[')).count().min(MAX_DEPTH) * MAP
}

fn locate<'a>(mut place: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    let mut path = path.strip_prefix('$')?;
    for _ in 0..=MAX_DEPTH {
        (place, path) = match path.as_bytes() {
            [] => return Some(place),
            [b'[', quote @ (b'\'' | b'"'), ..] => {
                let (key, rest) = path[2..].split_once(char::from(*quote))?;
                (member(place, key)?, rest.strip_prefix(']')?)
            }
            [b'[', ..] => {
                let (index, rest) = path[1..].split_once(']')?;
                (element(place, index.parse().ok()?)?, rest)
            }
            _ => {
                let path = path.strip_prefix('.')?;
                let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
                (member(place, key)?, rest)
            }
        };
    }
    None
}

/// Indexing makes an object of `null`, and adds a missing member.
fn member<'a>(place: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    (place.is_null() || place.is_object()).then(|| &mut place[key])
}

/// Elements come in order, so an index makes room for one at most.
fn element(place: &mut Value, index: usize) -> Option<&mut Value> {
    if place.is_null() {
        *place = Value::Array(Vec::new());
    }
    let elements = place.as_array_mut()?;
    if index == elements.len() {
        elements.push(Value::Null);
    }
    elements.get_mut(index)
}
