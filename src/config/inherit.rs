//! How the settings of a level or a scope reach the layers beneath it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{Config, ContentMode, Settings, SharedSettings, settings::Chosen};

static SOME_LEVEL_LISTENS: AtomicBool = AtomicBool::new(false);
static SOME_LEVEL_CAPTURES: AtomicBool = AtomicBool::new(false);

/// Whether any level or scope of this process has a budget, or has passed down a provider, a hook or a request to count.
///
/// Beneath a `Buffer`, a layer learns its caller's settings only after the request is gone. It reads the request
/// ahead only in a process where those settings could want it.
pub(crate) fn some_level_listens() -> bool {
    SOME_LEVEL_LISTENS.load(Relaxed)
}

pub(crate) fn note_level_listens() {
    set(&SOME_LEVEL_LISTENS);
}

/// As [`some_level_listens`], for content capture.
pub(crate) fn some_level_captures() -> bool {
    SOME_LEVEL_CAPTURES.load(Relaxed)
}

impl Config {
    /// The settings of a layer that has this `Config`, beneath levels and scopes that passed down `inherited`.
    #[inline]
    pub(crate) fn beneath(&self, inherited: &SharedSettings) -> SharedSettings {
        if self.0.follows_process() || inherited.follows_process() {
            return SharedSettings(self.0.0.clone().or_else(|| inherited.0.clone()));
        }
        let (own, outer) = (&*self.0, &**inherited);
        let shows_forbidden_content = outer.forbids_content && own.content != ContentMode::NoContent;
        if !own.lacks_choice_of(outer) && !shows_forbidden_content {
            return self.0.clone();
        }
        SharedSettings(Some(Arc::new(merge(Settings::clone(own), outer))))
    }

    pub(crate) fn opts_out_of_content(&self) -> bool {
        self.0.chosen.content && self.0.content == ContentMode::NoContent
    }

    /// What a level or a scope that has this `Config` passes down, unless that is just what it inherited.
    pub(crate) fn pass_down(&self, inherited: &SharedSettings) -> Option<SharedSettings> {
        let own = self.0.0.as_ref().map(|_| &*self.0).filter(|own| own.chosen != Chosen::default())?;
        let mut settings = Settings::clone(&SharedSettings::PROCESS);
        settings.fill_from(own);
        settings.forbids_content = self.opts_out_of_content();

        let has_provider = own.tracer.is_some() || own.meter_provider.is_some() || own.logger.is_some();
        if own.asks_for_counting() || (own.enabled && (has_provider || own.chosen.enabled)) {
            note_level_listens();
        }
        if own.chosen.content && !settings.forbids_content {
            set(&SOME_LEVEL_CAPTURES);
        }
        Some(SharedSettings(Some(Arc::new(merge(settings, inherited)))))
    }
}

impl SharedSettings {
    /// These settings, with content forbidden if `other` forbids it.
    pub(crate) fn with_opt_out_of(self, other: &Self) -> Self {
        if !other.forbids_content || self.forbids_content {
            return self;
        }
        let mut settings = Settings::clone(&self);
        (settings.content, settings.chosen.content, settings.forbids_content) = (ContentMode::NoContent, true, true);
        Self(Some(Arc::new(settings)))
    }
}

fn merge(mut own: Settings, outer: &Settings) -> Settings {
    own.fill_from(outer);
    if outer.forbids_content {
        (own.content, own.forbids_content) = (ContentMode::NoContent, true);
    }
    own
}

/// Reads before it writes, so that threads do not contend for a flag that is set already.
fn set(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}
