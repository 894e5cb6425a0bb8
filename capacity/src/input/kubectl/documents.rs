//! Finds the objects in JSON one at a time, since a list can be many gigabytes.

use std::fmt;
use std::io::{BufRead, BufReader};

use anyhow::{Result, anyhow, ensure};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::inventory::{Inventory, Snapshot};
use super::objects::Unparsed;
use crate::input::json_limits::LimitedJson;
use crate::input::notes::shortened;

/// The command that the manual gives, and that an error recommends.
pub const ADVISED_COMMAND: &str = "kubectl get jobs,pods --all-namespaces --output json";

/// Visits an object, a list of them, an event of a watch, or an array of any of those.
struct Objects<'a, 'b> {
    inventory: &'a mut Inventory<'b>,
    snapshot: &'a mut Snapshot,
}

impl<'b> Objects<'_, 'b> {
    fn again(&mut self) -> Objects<'_, 'b> {
        Objects {
            inventory: self.inventory,
            snapshot: self.snapshot,
        }
    }

    /// A list shows the cluster at one moment, which need not be that of the file's other lists.
    fn read_list<'de, A: MapAccess<'de>>(&mut self, list: &mut A) -> Result<(), A::Error> {
        let mut snapshot = Snapshot::default();
        list.next_value_seed(Objects {
            inventory: self.inventory,
            snapshot: &mut snapshot,
        })?;
        self.inventory.close(snapshot);
        Ok(())
    }
}

impl<'de> Visitor<'de> for Objects<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of Kubernetes, or a list of them")
    }

    /// An empty list may have null for its items.
    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(self.again())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut keys: A) -> Result<(), A::Error> {
        let mut object = Unparsed::default();
        let mut is_list = false;
        let mut is_deleted = false;
        let mut of_event: Option<Unparsed> = None;
        while let Some(key) = keys.next_key::<String>()? {
            match key.as_str() {
                "apiVersion" => object.api_version = keys.next_value()?,
                "kind" => object.kind = keys.next_value()?,
                "metadata" => object.metadata = keys.next_value()?,
                "spec" => object.spec = keys.next_value()?,
                "status" => object.status = keys.next_value()?,
                "type" => is_deleted = keys.next_value::<serde_json::Value>()? == "DELETED",
                "object" => of_event = keys.next_value()?,
                "items" => {
                    is_list = true;
                    self.read_list(&mut keys)?;
                }
                "jobs" => return Err(de::Error::custom("give sacct's output with --sacct")),
                _ => drop(keys.next_value::<IgnoredAny>()?),
            }
        }
        if is_list {
            return Ok(());
        }
        let object = of_event.unwrap_or(object);
        let added = self.inventory.add(&object, is_deleted, self.snapshot);
        added.map_err(de::Error::custom)
    }
}

impl<'de> DeserializeSeed<'de> for Objects<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Adds the objects of one document, or of several that follow one another.
pub(super) fn read(text: &mut dyn BufRead, inventory: &mut Inventory) -> Result<()> {
    ensure!(
        matches!(text.fill_buf()?.trim_ascii_start(), [b'{' | b'[', ..]),
        "it is not JSON. Export it with:\n  {ADVISED_COMMAND}"
    );
    // serde_json reads byte by byte, which is fast only on a `BufReader` that it can see.
    let text = BufReader::new(LimitedJson::new(text));
    let mut documents = serde_json::Deserializer::from_reader(text);
    let explain = |error: serde_json::Error| anyhow!("{}", shortened(&error.to_string()));

    // Objects outside any list are from a watch, which goes on until the file ends.
    let mut watch = Snapshot::default();
    loop {
        let snapshot = &mut watch;
        let objects = Objects {
            inventory,
            snapshot,
        };
        objects.deserialize(&mut documents).map_err(explain)?;
        match documents.end() {
            Ok(()) => break,
            Err(error) if error.is_io() => return Err(explain(error)),
            Err(_) => {}
        }
    }
    inventory.close(watch);
    Ok(())
}
