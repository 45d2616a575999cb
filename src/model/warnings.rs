use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
    panic::Location,
    sync::Mutex,
};

use crate::unwind::{contain, lock};

const MAX_OF_A_KIND: usize = 64;

type Hook = dyn Fn(&str) + Send + Sync;

/// Where warnings go, and which have gone there.
#[derive(Default)]
pub(crate) struct Warnings {
    hook: Option<Box<Hook>>,
    /// The place in the code that gives a warning is its kind, so no kind can use up another's share.
    given: Mutex<HashMap<&'static Location<'static>, HashSet<String>>>,
}

impl Warnings {
    pub(crate) fn to(hook: Box<Hook>) -> Self {
        Self { hook: Some(hook), given: Mutex::default() }
    }

    /// Gives each distinct warning once.
    #[track_caller]
    pub(crate) fn give(&self, message: &str) {
        let mut given = lock(&self.given);
        let of_kind = given.entry(Location::caller()).or_default();
        if of_kind.len() == MAX_OF_A_KIND || of_kind.contains(message) {
            return;
        }
        of_kind.insert(message.to_owned());
        let ending = if of_kind.len() == MAX_OF_A_KIND { " (this is the last warning of its kind)" } else { "" };
        drop(given);
        match &self.hook {
            Some(hook) => _ = contain(|| hook(&format!("{message}{ending}"))),
            None => _ = writeln!(io::stderr(), "tower-genai: {message}{ending}"),
        }
    }
}
