//! YAML documents as the tree that TOML gives, so that one reader and its errors serve both.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, MessageFormatter, Options, Spanned, UserMessageFormatter};
use toml::de::DeValue;

use super::document::Value;
use super::files::Text;
use super::report::{Report, Span};

/// Aliases of aliases let a few lines stand for more than the agent has memory for.
const MOST_ALIASED_EVENTS: usize = 20_000;

/// The documents that aren't empty. Every scalar is text, as it was written: `1.10` is a fine value for a label.
pub fn documents(file: &Text, report: &mut Report) -> Vec<Value<'static>> {
    let mut options = Options::default();
    options.alias_limits.max_total_replayed_events = MOST_ALIASED_EVENTS;
    match serde_saphyr::from_multiple_with_options::<Spanned<Node<true>>>(&file.text, options) {
        Ok(documents) => documents.into_iter().filter_map(|node| convert(located(node), false, file)).collect(),
        Err(error) => {
            let span = error.location().map_or(file.start..file.start, |at| span_of(at, file));
            let message = UserMessageFormatter.format_message(error.without_snippet());
            report.error(span, format!("this is not valid YAML: {message}"), "");
            Vec::new()
        }
    }
}

enum Tree {
    Null,
    Text(String),
    /// A number or a boolean.
    Other,
    List(Vec<Located>),
    Map(Vec<(Spanned<String>, Located)>),
}

type Located = (Location, Tree);

/// `OBJECT` is whether it is a Kubernetes object, whose `status` can be large and is of no use here.
struct Node<const OBJECT: bool>(Tree);

fn located<const OBJECT: bool>(node: Spanned<Node<OBJECT>>) -> Located {
    (node.defined, node.value.0)
}

fn span_of(location: Location, file: &Text) -> Span {
    let span = location.span();
    let start = match span.byte_offset() {
        Some(offset) => offset as usize,
        None => file.text.char_indices().nth(span.offset() as usize).map_or(file.text.len(), |(at, _)| at),
    };
    let within = |at: usize| file.start + at.min(file.text.len());
    within(start)..within(start + span.byte_len().unwrap_or(0) as usize)
}

/// A null counts as absent, but as a label's value it is empty text: dropping the label would select more nodes.
fn convert((location, tree): Located, are_labels: bool, file: &Text) -> Option<Value<'static>> {
    let span = span_of(location, file);
    let value = match tree {
        Tree::Null => return None,
        Tree::Text(text) => DeValue::String(text.into()),
        Tree::Other => {
            let written = file.text.get(span.start - file.start..span.end - file.start).unwrap_or_default();
            DeValue::String(written.to_owned().into())
        }
        Tree::List(items) => DeValue::Array(items.into_iter().filter_map(|item| convert(item, false, file)).collect()),
        Tree::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, Located)| {
                let key_span = span_of(key.defined, file);
                let mut value = match value {
                    (_, Tree::Null) if are_labels => toml::Spanned::new(key_span.clone(), DeValue::String("".into())),
                    _ => convert(value, key.value == "matchLabels", file)?,
                };
                // A block has no mark of its own to point at.
                if value.get_ref().is_table() || value.get_ref().is_array() {
                    value = toml::Spanned::new(key_span.clone(), value.into_inner());
                }
                Some((toml::Spanned::new(key_span, key.value.into()), value))
            };
            DeValue::Table(entries.into_iter().filter_map(entry).collect())
        }
    };
    Some(toml::Spanned::new(span, value))
}

impl<'de, const OBJECT: bool> Deserialize<'de> for Node<OBJECT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder::<OBJECT>).map(Self)
    }
}

struct Builder<const OBJECT: bool>;

impl<'de, const OBJECT: bool> Visitor<'de> for Builder<OBJECT> {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Tree, E> {
        Ok(Tree::Null)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Tree, E> {
        Ok(Tree::Text(text.into()))
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Tree, E> {
        Ok(Tree::Other)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Tree, E> {
        Ok(Tree::Other)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Tree, E> {
        Ok(Tree::Other)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Tree, E> {
        Ok(Tree::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Tree, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<Spanned<Node<OBJECT>>>()? {
            items.push(located(item));
        }
        Ok(Tree::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            match key.value.as_str() {
                "status" if OBJECT => map.next_value::<IgnoredAny>().map(|_| ())?,
                "items" if OBJECT => entries.push((key, located::<true>(map.next_value()?))),
                _ => entries.push((key, located::<false>(map.next_value()?))),
            }
        }
        Ok(Tree::Map(entries))
    }
}
