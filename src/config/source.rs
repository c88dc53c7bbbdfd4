//! A TOML file, and errors that point into it.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};

const LARGEST: u64 = 1 << 20;

#[derive(Clone, Debug)]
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
        toml::from_str(&self.text).map_err(|error| self.point(error.span(), explain(error.message())))
    }

    pub fn has_line_like(&self, starts: &[&str]) -> bool {
        self.text.lines().any(|line| starts.iter().any(|start| line.starts_with(start)))
    }

    /// A string from a file that may not parse as a whole.
    pub fn salvage(&self, path: &[&str]) -> Option<String> {
        let root = DeValue::Table(DeTable::parse_recoverable(&self.text).0.into_inner());
        let value = path.iter().try_fold(&root, |value, key| Some(value.get(*key)?.get_ref()))?;
        value.as_str().map(str::to_owned)
    }

    /// Where the last key of `path` stands.
    pub fn locate(&self, path: &[&str]) -> Option<Range<usize>> {
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let (last, parents) = path.split_last()?;
        let parent = parents.iter().try_fold(&root, |value, key| Some(value.get(*key)?.get_ref()))?;
        parent.as_table()?.keys().find(|key| key.get_ref() == last).map(|key| key.span())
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
        let place = if ["secret", "password", "token", "access_key"].iter().any(|w| text.contains(w)) {
            format!("--> {}:{line} (not shown, as it may hold a secret)", self.name)
        } else {
            let snippet =
                Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(span));
            Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])
        };
        error.details.insert(0, place);
        error
    }
}

/// Reads a file that must be small, such as a config or a key, whatever the path really names.
pub fn read_small(path: &Path, largest: u64) -> Result<Vec<u8>> {
    use std::io::Read;

    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(largest + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", path.display())))?;
    if bytes.len() as u64 > largest {
        let limit = largest / 1024;
        return Err(Error::usage(format!("{} is larger than the limit of {limit} KB", path.display())));
    }
    Ok(bytes)
}

/// UTF-8, or the UTF-16 that PowerShell writes, with no BOM and with Unix line ends.
pub fn decode_text(name: &str, bytes: &[u8]) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| format!("{name} is damaged UTF-16 text"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("line {line} of {name} is not UTF-8 text")
        }),
    }
    .map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    .map_err(|message| Error::usage(message).hint("save the file as UTF-8"))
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
            ("expected f64", "expected a number, without quotes"),
            ("expected a boolean", "expected true or false, without quotes"),
            ("expected a sequence", "expected a list in [square brackets]"),
            ("expected a map", "expected a table"),
            ("invalid type: map", "invalid type: table"),
            ("invalid type: sequence", "invalid type: list"),
        ];
        Error::usage(plain.iter().fold(message.to_owned(), |text, (from, to)| text.replace(from, to)))
    }
}
