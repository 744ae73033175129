//! Reading one table into a type, with an error for every bad key where serde would stop at the first.

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Error, ValueDeserializer};

use super::document::Value;
use super::report::{Report, Span, nearest};
use super::secrecy::{SECRET_KEYS, has_url_with_secret};

/// The span that marks an error as the whole table's.
const WHOLE: Span = usize::MAX..usize::MAX;

pub struct Table<'i> {
    /// What messages call it: "probe `cni`".
    pub title: String,
    pub span: Span,
    pub keys: DeTable<'i>,
}

/// How to read a table.
pub struct Shape<T> {
    pub parse: fn(ValueDeserializer<'_>) -> Result<T, Error>,
    /// Only built for errors.
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// Keys that the table may also have, and that were taken out before.
    pub siblings: &'static [&'static str],
}

impl<T: DeserializeOwned + JsonSchema> Shape<T> {
    pub fn beside(siblings: &'static [&'static str]) -> Self {
        Self { parse: |keys| T::deserialize(keys), schema: T::json_schema, siblings }
    }
}

impl<'i> Table<'i> {
    /// `example` shows how to write it, in case the value is no table.
    pub fn new(title: String, value: Value<'i>, example: &str, report: &mut Report) -> Option<Self> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(keys) => Some(Self { title, span, keys }),
            other => {
                report.error(span, format!("{title} must be a table, not {}", sort_of(&other)), example);
                None
            }
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    /// The key's value, or the table if it has no such key.
    pub fn span_of(&self, key: &str) -> Span {
        self.keys.get(key).map_or(self.span.clone(), Spanned::span)
    }

    pub fn take(&mut self, key: &str) -> Option<Value<'i>> {
        self.keys.remove(key)
    }

    /// Takes out a list's items. `None` if the key is absent or, with an error, no list.
    pub fn take_list(&mut self, key: &str, report: &mut Report) -> Option<Vec<Value<'i>>> {
        let value = self.take(key)?;
        let span = value.span();
        match value.into_inner() {
            DeValue::Array(items) => Some(items.into_iter().collect()),
            other => {
                report.error(span, format!("`{key}` must be a list, not {}", sort_of(&other)), IN_BRACKETS);
                None
            }
        }
    }

    /// Moves the named keys to a table of their own.
    pub fn split_off(&mut self, names: &[&str]) -> Self {
        let keys = names.iter().filter_map(|name| self.keys.remove_entry(*name)).collect();
        Self { title: self.title.clone(), span: self.span.clone(), keys }
    }

    pub fn read<T: DeserializeOwned + JsonSchema>(&self, report: &mut Report) -> Option<T> {
        self.read_as(&Shape::beside(&[]), report)
    }

    /// Reports the bad keys and reads the others. `None` if those don't suffice.
    pub fn read_as<T>(&self, shape: &Shape<T>, report: &mut Report) -> Option<T> {
        let parse = |keys: DeTable<'i>| (shape.parse)(Spanned::new(WHOLE, DeValue::Table(keys)).into());
        if let Ok(read) = parse(self.keys.clone()) {
            return Some(read);
        }
        let mut good = DeTable::new();
        for (key, value) in &self.keys {
            if report.overflowed {
                return None;
            }
            match parse([(key.clone(), value.clone())].into_iter().collect()) {
                Err(error) if error.span() != Some(WHOLE) => self.explain(key, value, &error, shape.siblings, report),
                _ => drop(good.insert(key.clone(), value.clone())),
            }
        }
        parse(good).map_err(|error| self.explain_whole(&error, shape, report)).ok()
    }

    fn explain(
        &self,
        key: &Spanned<impl AsRef<str>>,
        value: &Value,
        error: &Error,
        more: &[&str],
        report: &mut Report,
    ) {
        let span = error.span().unwrap_or_else(|| value.span());
        let name = key.get_ref().as_ref();
        let message = error.message();
        if let Some((unknown, mut known)) = unknown_word(message, "field") {
            known.extend(more.iter().filter(|_| unknown == name));
            let owner = if unknown == name { self.title.clone() } else { format!("`{name}`") };
            report.unknown(span, format!("{owner} has no key `{unknown}`"), unknown, "keys", &known);
        } else if let Some((unknown, known)) = unknown_word(message, "variant") {
            report.unknown(span, format!("`{unknown}` is no choice for `{name}`"), unknown, "choices", &known);
        } else if let Some(missing) = message.strip_prefix("missing field ") {
            report.error(span, format!("`{name}` lacks {missing}"), "add it");
        } else if let Some((found, expected)) = mismatch(message) {
            let (expected, help) = match expectation(found, expected) {
                (list, IN_BRACKETS) if name == "command" => {
                    (list, "there is no shell: write [\"program\", \"argument\"]")
                }
                (text, "") if name.ends_with("selector") => (text, "use kubectl's syntax, as in \"a=b,c!=d\""),
                (table, "") if name == "env" && span == value.span() => (table, "write it as { NAME = \"value\" }"),
                general => general,
            };
            let whole = if span == value.span() { "" } else { "this part of " };
            report.error(span, format!("{whole}`{name}` must be {expected}"), help);
        } else {
            let message = without_secrets(message, name, value);
            let (wrong, help) = split_advice(&message);
            report.error(span, wrong, help);
        }
    }

    fn explain_whole<T>(&self, error: &Error, shape: &Shape<T>, report: &mut Report) {
        if !error.message().starts_with("missing field") {
            return report.error(self.span.clone(), format!("{}: {}", self.title, error.message()), "");
        }
        let schema = (shape.schema)(&mut SchemaGenerator::default()).to_value();
        let required = schema["required"].as_array().into_iter().flatten().filter_map(|key| key.as_str());
        let mut missing: Vec<_> = required.chain(error.message().split('`').nth(1)).collect();
        // One that is there but wrong or misspelt has its error already.
        let unknown: Vec<&str> = self.names().filter(|name| schema["properties"][*name].is_null()).collect();
        missing.retain(|key| !self.has(key) && nearest(key, unknown.iter().copied()).is_none());
        missing.sort_unstable();
        missing.dedup();
        for key in missing {
            let help = schema["properties"][key]["description"].as_str().map(|about| format!("add `{key}`. {about}"));
            report.error(self.span.clone(), format!("{} lacks `{key}`", self.title), help.unwrap_or("add it".into()));
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.keys.keys().map(|key| key.get_ref().as_ref())
    }
}

const IN_BRACKETS: &str = "put it in brackets, as in [\"a\"] or [\"a\", \"b\"]";

/// A value's own error reads "what is wrong: what to do", and may begin with the value in quotes.
pub fn split_advice(message: &str) -> (&str, &str) {
    let after_quote = message.find("\" ").filter(|_| message.starts_with('"')).unwrap_or(0);
    let colon = message.match_indices(": ").find(|(at, _)| *at >= after_quote);
    colon.map_or((message, ""), |(at, colon)| (&message[..at], &message[at + colon.len()..]))
}

pub fn sort_of(value: &DeValue) -> &'static str {
    match value {
        DeValue::String(_) => "text",
        DeValue::Integer(_) | DeValue::Float(_) => "a number",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

/// Takes apart serde's "unknown field `a`, expected one of `b`, `c`".
fn unknown_word<'a>(message: &'a str, sort: &str) -> Option<(&'a str, Vec<&'a str>)> {
    let rest = message.strip_prefix("unknown ")?.strip_prefix(sort)?.strip_prefix(" `")?;
    let (word, known) = rest.rsplit_once("`, expected ").or_else(|| rest.rsplit_once("`, there are "))?;
    Some((word, known.split('`').skip(1).step_by(2).collect()))
}

/// Takes apart serde's "invalid type: string "a", expected u32".
fn mismatch(message: &str) -> Option<(&str, &str)> {
    if message == "wanted string or table" {
        return Some(("", "a string"));
    }
    message.strip_prefix("invalid type: ").or(message.strip_prefix("invalid value: "))?.rsplit_once(", expected ")
}

/// Rust's names for types, in the user's words. What was found is not repeated, since it may be a secret.
fn expectation<'a>(found: &str, expected: &'a str) -> (&'a str, &'static str) {
    let unquote = if found.starts_with("string") { "write it without quotes" } else { "" };
    match expected {
        "a boolean" => ("true or false", unquote),
        "a string" if found == "sequence" => ("one text", "remove the brackets"),
        "a string" if found == "map" => ("text", ""),
        "a string" => ("text", "put it in quotes"),
        "a sequence" => ("a list", IN_BRACKETS),
        "u8" => ("a whole number from 0 to 255", unquote),
        "u16" => ("a whole number from 0 to 65535", unquote),
        "u32" => ("a whole number from 0 to 4294967295", unquote),
        "u64" | "usize" => ("a whole number, 0 or more", unquote),
        _ if expected.starts_with("a nonzero") => ("a whole number, 1 or more", unquote),
        _ if expected == "a map" || expected.starts_with("struct ") => ("a table of keys and values", ""),
        _ => (expected, ""),
    }
}

fn without_secrets(message: &str, key: &str, value: &Value) -> String {
    fn scrub(message: String, value: &DeValue, is_secret: bool) -> String {
        match value {
            DeValue::String(text) if is_secret || has_url_with_secret(text) => {
                message.replace(&format!("{text:?}"), "this value").replace(&format!("`{text}`"), "this value")
            }
            DeValue::Array(items) => items.iter().fold(message, |left, item| scrub(left, item.get_ref(), is_secret)),
            DeValue::Table(keys) => keys.values().fold(message, |left, item| scrub(left, item.get_ref(), is_secret)),
            _ => message,
        }
    }
    scrub(message.into(), value.get_ref(), SECRET_KEYS.contains(&key))
}
