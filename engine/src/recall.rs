//! Loads and saves the node's memory, and carries on in the runtime directory while the state disk fails.
//!
//! Forgetting would do harm: the log would be read again, and faults that an admin has answered would drain the node.

use std::fs;

use gpuvet_model::memory::Memory;
use gpuvet_node::store::Durability;
use tracing::error;

use crate::Context;

/// Newer than the store's copy, which could not be written.
const UNSAVED: &str = "memory.unsaved.json";
/// Begun from nothing, because the store could not be read.
const SCRATCH: &str = "memory.scratch.json";

pub struct Recalled {
    pub memory: Memory,
    /// Why earlier faults may be missing.
    pub incomplete: Option<String>,
    /// Nothing at all is known, so what the log holds so far may have been answered.
    pub blank: bool,
}

pub fn unsaved(context: &Context) -> Option<Memory> {
    spilled(context, UNSAVED)
}

fn spilled(context: &Context, name: &str) -> Option<Memory> {
    serde_json::from_slice(&fs::read(context.runtime(name)).ok()?).ok()
}

pub fn load(context: &Context) -> Recalled {
    match unsaved(context).map_or_else(|| context.store(|store| store.memory()), Ok) {
        Ok(memory) => Recalled { memory, incomplete: None, blank: false },
        Err(error) => {
            let scratch = spilled(context, SCRATCH);
            Recalled {
                blank: scratch.is_none(),
                memory: scratch.unwrap_or_default(),
                incomplete: Some(error.to_string()),
            }
        }
    }
}

/// Writes to the store, which outdates any copy in the runtime directory.
pub fn commit(context: &Context, memory: &Memory, durability: Durability) -> anyhow::Result<()> {
    context.store(|store| store.save_memory(memory, durability))?;
    for name in [UNSAVED, SCRATCH] {
        let _ = fs::remove_file(context.runtime(name));
    }
    Ok(())
}

impl Recalled {
    pub fn save(&self, context: &Context, durability: Durability) {
        let (name, trouble) = match &self.incomplete {
            Some(trouble) => (SCRATCH, trouble.clone()),
            None => match commit(context, &self.memory, durability) {
                Ok(()) => return,
                Err(error) => (UNSAVED, error.to_string()),
            },
        };
        let (path, draft) = (context.runtime(name), context.runtime("memory.draft"));
        let json = serde_json::to_vec(&self.memory).map_err(std::io::Error::from);
        match json.and_then(|json| fs::write(&draft, json)).and_then(|()| fs::rename(&draft, &path)) {
            Ok(()) => error!("{trouble}; checks go on, but a reboot would lose what they find"),
            Err(error) => error!("{trouble}; nor can {} be written: {error}", path.display()),
        }
    }
}
