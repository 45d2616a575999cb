//! Remembering what was worked out from borrowed names, without allocating to look it up.

use std::hash::{Hash, Hasher};

use foldhash::HashMap;

const MAX_KEY_BYTES: usize = 768;

/// The bytes that a value's `Hash` writes. Those of two different values differ.
pub(crate) struct MemoKey {
    bytes: [u8; MAX_KEY_BYTES],
    /// Past the maximum if the value did not fit. Nothing is remembered for such a key.
    len: usize,
}

impl MemoKey {
    #[inline]
    pub(crate) fn of(value: &impl Hash) -> Self {
        let mut key = Self { bytes: [0; MAX_KEY_BYTES], len: 0 };
        value.hash(&mut key);
        key
    }

    fn bytes(&self) -> Option<&[u8]> {
        self.bytes.get(..self.len)
    }
}

impl Hasher for MemoKey {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        if let Some(room) = self.bytes.get_mut(self.len..self.len + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    fn finish(&self) -> u64 {
        unreachable!("a key only collects bytes")
    }
}

/// At most `MAX` values.
pub(crate) struct Memo<V, const MAX: usize>(HashMap<Box<[u8]>, V>);

impl<V, const MAX: usize> Default for Memo<V, MAX> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<V, const MAX: usize> Memo<V, MAX> {
    pub(crate) fn get(&self, key: &MemoKey) -> Option<&V> {
        self.0.get(key.bytes()?)
    }

    pub(crate) fn get_mut(&mut self, key: &MemoKey) -> Option<&mut V> {
        self.0.get_mut(key.bytes()?)
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(&V) -> bool) {
        self.0.retain(|_, value| keeps(value));
    }

    pub(crate) fn has_room(&self) -> bool {
        self.0.len() < MAX
    }

    /// A value that is there already stays.
    pub(crate) fn insert(&mut self, key: &MemoKey, value: V) {
        if let Some(bytes) = key.bytes().filter(|_| self.has_room()) {
            self.0.entry(bytes.into()).or_insert(value);
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_join_to_the_same_text_are_different_keys() {
        let names = [(Some("ab"), Some("c")), (Some("a"), Some("bc")), (Some("abc"), None), (Some("abc"), Some(""))];
        let mut memo = Memo::<_, 4>::default();
        names.iter().for_each(|names| memo.insert(&MemoKey::of(names), names));
        assert!(names.iter().all(|names| memo.get(&MemoKey::of(names)) == Some(&names)));
    }

    #[test]
    fn neither_many_keys_nor_long_ones_are_kept() {
        let mut memo = Memo::<_, 4>::default();
        memo.insert(&MemoKey::of(&("x".repeat(MAX_KEY_BYTES), "y")), -1);
        [0, 1, 1, 2, 3, 4].iter().zip(0..).for_each(|(name, value)| memo.insert(&MemoKey::of(name), value));
        let kept = [0, 1, 2, 3, 4].map(|name| memo.get(&MemoKey::of(&name)).copied());
        assert_eq!(kept, [Some(0), Some(1), Some(3), Some(4), None]);
    }
}
