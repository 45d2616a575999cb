use std::{
    marker::PhantomData,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use opentelemetry::{Context, Key, KeyValue, StringValue, Value, trace::TraceContextExt};

use super::{
    Level, OpenLevel,
    open::{Notes, add_own},
};
use crate::{
    conventions::{LevelContent, upsert},
    model::{Failure, plausible::is_label},
    span::Enclosing,
    unwind::contain,
    usage::{Account, NotCounted, Totals},
};

/// A cheap, cloneable reference to a level, such as `Handle<Agent>`. See `docs/guide.md`.
///
/// Code inside a level gets one from `current()`, and a layer's hooks are given one. With tracing off, outside
/// such a level, or after it has ended, the methods that record something do nothing.
pub struct Handle<L> {
    account: Option<Arc<Account>>,
    seen_from: Context,
    level: PhantomData<fn() -> L>,
}

impl<L> Handle<L> {
    /// What the model calls in this level have been billed so far, and whether that is all.
    ///
    /// It does not depend on sampling. A handle that is kept gives the final totals after the level has ended, with
    /// any call that outlived it.
    ///
    /// # Errors
    ///
    /// The handle was taken outside such a level, or nothing asks for usage to be
    /// [counted](crate::Config::count_usage).
    pub fn usage(&self) -> Result<Totals, NotCounted> {
        NotCounted::unless(self.account.as_deref())
    }

    /// Sets an attribute of your own on this level's span. The names that hold usage and totals are refused.
    pub fn attribute(&self, key: impl Into<Key>, value: impl Into<Value>) -> &Self {
        self.if_recording(
            || KeyValue::new(key, value),
            |notes, attribute| add_own(&mut notes.own_attributes, attribute),
        )
    }

    /// Marks this level as failed although it returns `Ok`, or names the error that it returns.
    ///
    /// The name becomes `error.type`, so keep such names few and free of private text.
    pub fn fail(&self, error_type: impl AsRef<str>) -> &Self {
        self.open().inspect(|level| level.set_failure(Some(Failure::new(error_type.as_ref().to_owned()))));
        self
    }

    /// Whether the span is recorded, for skipping work that only telemetry needs.
    pub fn is_recording(&self) -> bool {
        self.open().is_some_and(|level| level.is_recording.load(Relaxed))
    }

    /// The context of this level, to carry to another task or thread or to put in a request's extensions.
    pub fn context(&self) -> Context {
        let (Some(own), Some(level)) = (&self.account, self.open()) else { return self.seen_from.clone() };
        let mut enclosing = Enclosing::of(&self.seen_from).clone();
        // Work that a node starts during an attempt belongs to that attempt.
        let is_here = |account: &&Arc<Account>| {
            account.outwards().find(|outer| OpenLevel::of(outer).is_some()).is_some_and(|outer| Arc::ptr_eq(outer, own))
        };
        let account = enclosing.accounts().find(is_here).unwrap_or(own).clone();
        enclosing.account = Some(account);
        let context = enclosing.enter(&self.seen_from);
        let own = level.span_context.get().filter(|&own| own != context.span().span_context());
        own.map(|own| context.with_remote_span_context(own.clone())).unwrap_or(context)
    }

    pub(crate) fn untyped(&self) -> Handle<()> {
        Handle { account: self.account.clone(), seen_from: self.seen_from.clone(), level: PhantomData }
    }

    pub(crate) fn open(&self) -> Option<&OpenLevel> {
        OpenLevel::of(self.account.as_ref()?)
    }

    /// Makes `value` outside the lock, since it may run the user's code.
    fn if_recording<T>(&self, value: impl FnOnce() -> T, store: impl FnOnce(&mut Notes, T)) -> &Self {
        if let Some(level) = self.open().filter(|_| self.is_recording()) {
            let value = value();
            level.with_notes(|notes| store(notes, value));
        }
        self
    }

    pub(crate) fn note(&self, name: &'static str, value: impl Into<Value>) -> &Self {
        self.if_recording(|| KeyValue::new(name, value), |notes, attribute| upsert(&mut notes.noted, attribute))
    }

    pub(crate) fn note_count(&self, name: &'static str, count: usize) -> &Self {
        self.note(name, i64::try_from(count).unwrap_or(i64::MAX))
    }

    /// No text, or an empty one, removes the attribute.
    pub(crate) fn note_text<'a>(&self, name: &'static str, text: impl Into<Option<&'a str>>) -> &Self {
        match text.into() {
            Some(text) if self.is_recording() && !text.is_empty() => self.note(name, text.to_owned()),
            _ => self.if_recording(|| (), |notes, ()| notes.noted.retain(|noted| noted.key.as_str() != name)),
        }
    }

    /// For a name or an id that a peer or a model may have chosen.
    pub(crate) fn note_label(&self, name: &'static str, text: &str) -> &Self {
        self.note_text(name, Some(text).filter(|text| self.is_recording() && is_label(text)))
    }

    pub(crate) fn note_list<'a>(&self, name: &'static str, items: impl ExactSizeIterator<Item = &'a str>) -> &Self {
        if self.is_recording() && items.len() > 0 {
            let items: Vec<_> = items.map(|item| StringValue::from(item.to_owned())).collect();
            self.note(name, Value::Array(items.into()));
        }
        self
    }
}

#[allow(private_bounds)]
impl<L: Level> Handle<L> {
    pub(crate) fn of(context: Context) -> Self {
        let is_it = |account: &&Arc<Account>| OpenLevel::of(account).is_some_and(OpenLevel::is::<L>);
        let account = Enclosing::of(&context).accounts().find(is_it).cloned();
        Self { account, seen_from: context, level: PhantomData }
    }

    pub(crate) fn edit(&self, edit: impl FnOnce(&mut L::State)) -> &Self {
        self.open().and_then(|level| level.edit(edit));
        self
    }

    /// Makes `value` only with content capture on, and outside the lock, since it runs the user's code.
    pub(crate) fn if_captured<T>(&self, value: impl FnOnce() -> T) -> Option<T> {
        self.open().filter(|level| level.captures_content.load(Relaxed)).and_then(|_| contain(value))
    }

    pub(crate) fn capture<T>(&self, value: impl FnOnce() -> T, store: impl FnOnce(&mut LevelContent, T)) -> &Self {
        if let (Some(level), Some(value)) = (self.open(), self.if_captured(value)) {
            level.with_notes(|notes| store(notes.content.get_or_insert_default(), value));
        }
        self
    }
}

impl<L> Clone for Handle<L> {
    fn clone(&self) -> Self {
        Self { account: self.account.clone(), seen_from: self.seen_from.clone(), level: PhantomData }
    }
}

crate::model::opaque_debug!(Handle<L>);
