//! What a program's sources need that the twin lacks. The command finds it, and the library acts on it.

use serde::{Deserialize, Serialize};

/// The answer of `ferry survey OBJECT...`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// For each object, whether `ferry flags` were given for some part of it.
    pub has_flags: Vec<bool>,
    /// Sources that cannot be read, and so may need anything.
    pub unread: Vec<String>,
    pub needs: Vec<Need>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Need {
    /// A clause of a sentence, with the file and line.
    pub text: String,
    /// The program is certain to require unified shared memory.
    pub is_shared_memory: bool,
    /// The regions that are certain to have this need: each one's object, and its address as the linker saw it.
    pub regions: Vec<(usize, u64)>,
}

impl Survey {
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }
}
