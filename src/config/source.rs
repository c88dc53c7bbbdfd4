//! A TOML file, and errors that point into it.

use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::model::{Error, Result};
use crate::ports::read_small;

const LARGEST: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct TomlSource {
    pub name: String,
    text: String,
}

impl TomlSource {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self { name: name.into(), text: text.to_owned() }
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self> {
        Ok(Self { text: decode_text(&name, bytes)?, name })
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path.display().to_string(), &read_small(path, LARGEST)?)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span();
            let pasted = span.as_ref().and_then(|span| paste_hint(&self.text, span.start));
            self.point(span, pasted.into_iter().fold(explain(error.message()), Error::hint))
        })
    }

    pub fn is_starcluster(&self) -> bool {
        self.text.lines().any(|line| line.starts_with("[cluster ") || line.starts_with("[aws info]"))
    }

    /// A value from a file that may not parse as a whole.
    pub fn recover<T: FromStr>(&self, table: &str, key: &str) -> Option<T> {
        let root = DeTable::parse_recoverable(&self.text).0.into_inner();
        root.get(table)?.get_ref().get(key)?.get_ref().as_str()?.parse().ok()
    }

    /// Where the last key of `path` stands, and where its value does.
    pub fn spans(&self, path: &[&str]) -> Option<(Range<usize>, Range<usize>)> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (last, parents) = path.split_last()?;
        let parent = parents.iter().try_fold(&root, |value, key| Some(value.get(*key)?.get_ref()))?;
        let (key, value) = parent.as_table()?.iter().find(|(key, _)| key.get_ref() == last)?;
        Some((key.span(), value.span()))
    }

    pub fn locate(&self, path: &[&str]) -> Option<Range<usize>> {
        self.spans(path).map(|(key, _)| key)
    }

    pub fn at(&self, path: &[&str], error: Error) -> Error {
        self.point(self.locate(path), error)
    }

    pub fn point(&self, span: Option<Range<usize>>, mut error: Error) -> Error {
        let Some(span) = span.filter(|span| self.text.get(span.clone()).is_some()) else {
            return error;
        };
        let line_end = self.text[span.start..].find('\n').map_or(span.end, |at| span.start + at);
        let span = span.start..span.end.min(line_end);
        let line = self.text[..span.start].matches('\n').count() + 1;
        let text = self.text.lines().nth(line - 1).unwrap_or_default().to_lowercase();
        let is_address = text.trim_start().starts_with(['"', '\'']) && text.contains('/');
        let words = ["secret", "password", "token", "access_key", "notify", "hooks."];
        let excerpt = if is_address || words.iter().any(|word| text.contains(word)) {
            format!("--> {}:{line} (not shown, as it may hold a secret)", self.name)
        } else {
            let snippet =
                Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
            Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])
        };
        error.details.insert(0, excerpt);
        error
    }
}

/// UTF-8, or the UTF-16 that a byte-order mark announces, with Unix line ends.
pub fn decode_text(name: &str, bytes: &[u8]) -> Result<String> {
    let message = match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => return Ok(text.replace("\r\n", "\n")),
        (_, encoding, _) if encoding != encoding_rs::UTF_8 => format!("{name} is damaged UTF-16 text"),
        _ => {
            let valid = &bytes[..encoding_rs::Encoding::utf8_valid_up_to(bytes)];
            format!("line {} of {name} is not UTF-8 text", valid.split(|byte| *byte == b'\n').count())
        }
    };
    Err(Error::usage(message).hint("save the file as UTF-8"))
}

/// For what a web page or a word processor has left on the line at `offset`, which is hard to see.
fn paste_hint(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |at| at + 1);
    let line = text[start..].lines().next()?.split('#').next()?;
    if line.starts_with("```") {
        Some("remove the lines with ```, which are Markdown")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("this line has curly quotes; type straight ones")
    } else if line.contains(|it: char| !it.is_ascii() && (it.is_whitespace() || it == '\u{200b}')) {
        Some("this line has a no-break or invisible space; type it again")
    } else {
        None
    }
}

/// Puts serde's complaints in the user's terms.
pub fn explain(message: &str) -> Error {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let first = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        let error = Error::usage(format!("unknown key `{first}`"));
        if first.to_lowercase().contains("access_key") {
            return error.hint("credentials never go in this file; run `aws configure`");
        }
        error.suggest(first, quoted)
    } else if message.starts_with("unknown variant") {
        Error::usage(format!("unknown value `{first}`")).suggest(first, quoted)
    } else if message.starts_with("missing field") {
        Error::usage(format!("the key `{first}` is missing here")).hint(format!("add `{first} = …`"))
    } else {
        let plain = [
            ("expected i64", "expected a whole number, without quotes"),
            ("expected a boolean", "expected true or false, without quotes"),
            ("expected a sequence", "expected a list in [square brackets]"),
            ("expected a map", "expected a table"),
            ("invalid type: map", "invalid type: table"),
            ("invalid type: sequence", "invalid type: list"),
        ];
        Error::usage(plain.iter().fold(message.to_owned(), |text, (from, to)| text.replace(from, to)))
    }
}
