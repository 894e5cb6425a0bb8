//! Parses a list's items one by one, so that a list of any length takes no memory.

use std::fmt;
use std::io::Read;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

/// Gives `each` every item of the list in `json`.
pub(super) fn for_each<T: DeserializeOwned>(
    json: impl Read,
    each: &mut dyn FnMut(T),
) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(json);
    json.deserialize_map(List(each))?;
    // Only a connection whose answer has been read to its end is used again.
    json.end()
}

struct List<'a, T>(&'a mut dyn FnMut(T));

impl<'de, T: DeserializeOwned> Visitor<'de> for List<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                fields.next_value_seed(Items(self.0))?;
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

struct Items<'a, T>(&'a mut dyn FnMut(T));

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Items<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array, or null")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(item);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_may_be_null_and_one_that_is_cut_short_is_an_error() {
        let sum = |json: &str| {
            let mut sum = 0;
            for_each(json.as_bytes(), &mut |item: u32| sum += item).ok()?;
            Some(sum)
        };
        assert_eq!(
            sum(r#"{"metadata": {"items": [9]}, "items": [1, 2]}"#),
            Some(3)
        );
        assert_eq!(sum(r#"{"items": null}"#), Some(0));
        assert_eq!(sum(r#"{"items": [1, 2"#), None);
    }
}
