//! Reads values as people type them: in any letter case, with or without quotes, and one value for a list.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Value;

/// Reads and writes a type as the text of its `FromStr` and `Display`.
macro_rules! as_text {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::model::spelling::parsed(deserializer)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

/// A string that is first put in its usual spelling, and must then pass a test.
macro_rules! checked_text {
    ($name:ident, $clean:expr, $test:expr, $rule:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
        pub struct $name(pub String);

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let (clean, test): (fn(&str) -> String, fn(&str) -> bool) = ($clean, $test);
                let value = clean(text.trim());
                if test(&value) { Ok(Self(value)) } else { Err(format!("{text:?} is not {}", $rule)) }
            }
        }

        as_text!($name);
    };
}

/// For an enum that derives serde's traits with `remote = "Self"`.
macro_rules! in_any_case {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let word = $crate::model::spelling::kebab_case(&String::deserialize(deserializer)?);
                Self::deserialize(serde::de::value::StringDeserializer::new(word))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }
    )*};
}

/// The same for a table that has a short form, such as `8888` for `{ port = 8888 }`. `$expand` gives the table for that.
macro_rules! with_short_form {
    ($name:ty, $expand:expr) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let table = $crate::model::spelling::expanded(deserializer, $expand)?;
                Self::deserialize(table).map_err(|error| serde::de::Error::custom(error.message()))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }
    };
}

pub(super) use {as_text, checked_text, in_any_case, with_short_form};

pub fn kebab_case(text: &str) -> String {
    text.trim().to_lowercase().replace(['_', ' '], "-")
}

/// A string's own text, or a number or boolean as TOML writes it.
pub fn text_of(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => Err(format!("expected one value, and not a {}", kind_of(value))),
        other => Ok(other.to_string()),
    }
}

fn kind_of(value: &Value) -> &'static str {
    if value.is_table() { "table" } else { "list" }
}

pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    text_of(&Value::deserialize(deserializer)?).and_then(|text| text.parse()).map_err(D::Error::custom)
}

pub fn parse_flag(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "1" | "y" | "yes" | "t" | "true" | "on" => Ok(true),
        "0" | "n" | "no" | "f" | "false" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// For a `bool` or an `Option<bool>`.
pub fn flag<'de, D: Deserializer<'de>, T: From<bool>>(deserializer: D) -> Result<T, D::Error> {
    let text = text_of(&Value::deserialize(deserializer)?);
    text.and_then(|text| parse_flag(&text)).map(T::from).map_err(D::Error::custom)
}

/// A list of words, which may also be one string with commas or spaces between them.
pub fn words<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<Vec<T>>, D::Error> {
    from.deserialize_any(List { splits: true, items: PhantomData }).map(Some)
}

/// A list, or its only item. Unlike a word, an item may hold commas and spaces.
pub fn items<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<Vec<T>>, D::Error> {
    from.deserialize_any(List { splits: false, items: PhantomData }).map(Some)
}

struct List<T> {
    splits: bool,
    items: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list, or one value")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
        Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        let words = text.split(|c: char| self.splits && (c == ',' || c.is_whitespace()));
        words.filter(|word| !word.is_empty()).map(|word| T::deserialize(word.into_deserializer())).collect()
    }
}

/// Words, of which there is at least one, and none twice.
#[derive(Clone, Debug)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de> + PartialEq> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut distinct = Vec::new();
        for word in words(deserializer)?.unwrap_or_default() {
            if !distinct.contains(&word) {
                distinct.push(word);
            }
        }
        match distinct.is_empty() {
            true => Err(D::Error::custom("this list is empty; fill it, or remove the key")),
            false => Ok(Self(distinct)),
        }
    }
}

pub(super) fn expanded<'de, D: Deserializer<'de>>(
    deserializer: D,
    expand: fn(&str) -> Vec<(&'static str, &str)>,
) -> Result<Value, D::Error> {
    match Value::deserialize(deserializer)? {
        table @ Value::Table(_) => Ok(table),
        short => {
            let text = text_of(&short).map_err(D::Error::custom)?;
            Ok(Value::Table(expand(&text).into_iter().map(|(key, it)| (key.into(), it.into())).collect()))
        }
    }
}
