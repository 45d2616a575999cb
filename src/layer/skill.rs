//! What a tool call does with a skill, or which program it runs.

use super::{
    level::Handle,
    tool::{Tool, word_or_other},
};
use crate::{
    conventions::names,
    model::{plausible::is_label, without_uri_secrets},
};

/// A model chooses these names, so each follows the rule for a [tool's name](Tool::new).
impl Tool {
    /// The [skill](https://agentskills.io) that the call loads, reads from or runs a script of.
    pub fn skill(mut self, name: impl AsRef<str>) -> Self {
        self.0.facts.set_text(names::SKILL_NAME, word_or_other(name.as_ref()));
        self
    }

    /// The skill's file that the call reads or runs, such as `scripts/fill.py`.
    pub fn skill_resource(mut self, name: impl AsRef<str>) -> Self {
        self.0.facts.set_text(names::SKILL_RESOURCE_NAME, word_or_other(name.as_ref()));
        self
    }

    /// The one program that the call runs, without its folder or arguments.
    pub fn executable(mut self, name: impl AsRef<str>) -> Self {
        self.0.facts.set_text(names::EXECUTABLE_NAME, word_or_other(name.as_ref()));
        self
    }
}

impl Handle<Tool> {
    /// What the skill is for. It is recorded whether or not content is.
    pub fn skill_description(&self, description: &str) -> &Self {
        self.note_text(names::SKILL_DESCRIPTION, description)
    }

    /// Where the skill was loaded from. The URI loses its query, fragment, user information and `data:` payload.
    pub fn skill_source(&self, uri: &str) -> &Self {
        let uri = self.is_recording().then(|| without_uri_secrets(uri));
        self.note_text(names::SKILL_SOURCE_URI, uri.as_deref().filter(|uri| is_label(uri)))
    }

    /// The full path of the program that the call runs.
    pub fn executable_path(&self, path: &str) -> &Self {
        self.note_label(names::EXECUTABLE_PATH, path)
    }

    /// The program's exit code. It does not [fail](Self::fail) the span.
    pub fn exit_code(&self, code: i32) -> &Self {
        self.note(names::EXIT_CODE, i64::from(code))
    }
}
