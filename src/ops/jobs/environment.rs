//! A job's variables and secrets, from the template, the flags and the caller's own environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::dotenv;
use crate::config::source::decode_text;
use crate::model::{Error, Result, Template, VariableName, Variables, is_secret_name};
use crate::ports::{Events, read_small};

/// Linux refuses to start a program with a variable of 128 KB.
const LONGEST: usize = 100_000;
/// A shorter value may be in any text by chance.
const SHORTEST_RECOGNISED: usize = 6;

#[derive(Default)]
pub struct EnvironmentFlags {
    /// Each `NAME=VALUE`, or `NAME` for the caller's own.
    pub variables: Vec<String>,
    pub files: Vec<PathBuf>,
    pub secrets: Vec<String>,
}

#[derive(Default)]
pub struct Environment {
    pub variables: Variables,
    pub secrets: BTreeMap<VariableName, OsString>,
}

impl Environment {
    /// Flags win over the template, and a single variable over a file's.
    pub fn gather(flags: &EnvironmentFlags, template: Option<&Template>, events: &Events) -> Result<Self> {
        let (mut all, mut names) = (Self::default(), BTreeSet::new());
        if let Some(template) = template {
            template.env_file.iter().try_for_each(|path| all.read_file(path))?;
            all.variables.0.extend(template.env.0.clone());
            names.extend(template.secrets.iter().cloned());
        }
        flags.files.iter().try_for_each(|path| all.read_file(path))?;
        flags.variables.iter().try_for_each(|text| all.assign(text))?;
        for word in flags.secrets.iter().flat_map(|list| list.split(',')) {
            names.insert(secret_name(word)?);
        }
        for name in names {
            let from_file = all.variables.0.remove(&name).map(OsString::from);
            let value = std::env::var_os(&name.0).filter(|value| !value.is_empty()).or(from_file);
            let value = value.filter(|value| !value.is_empty()).ok_or_else(|| {
                Error::usage(format!("the secret {name} is not set in your environment, or is empty"))
                    .hint(format!("set it first, as by `read -rs {name}; export {name}`"))
            })?;
            all.secrets.insert(name, value);
        }
        if let Some((name, _)) = all.pairs().find(|(_, value)| value.len() > LONGEST) {
            return Err(Error::usage(format!("{name} is over 100 KB")).hint("send it as a file, with --sync"));
        }
        for name in
            all.variables.0.keys().filter(|name| is_secret_name(&name.0) && !name.0.contains("TOKENIZER"))
        {
            events.warn(format!(
                "{name} is stored with the job, on the master's disk; `--secret {name}` keeps it in memory"
            ));
        }
        Ok(all)
    }

    fn read_file(&mut self, path: &Path) -> Result<()> {
        let name = path.display().to_string();
        let text = decode_text(&name, &read_small(path, 1 << 20)?)?;
        dotenv::read(&text, &mut self.variables).map_err(|(line, fault)| {
            Error::usage(format!("line {line} of {name}: {fault}"))
                .hint("each line is NAME=VALUE, or a # comment")
        })
    }

    fn assign(&mut self, text: &str) -> Result<()> {
        let assigned = match std::env::var(text).ok().filter(|_| !text.contains('=')) {
            Some(own) => self.variables.set(text, &own),
            None => self.variables.assign(text),
        };
        assigned
            .map_err(|fault| Error::usage(format!("in --env, {fault}")).hint("for example: --env RATE=0.1"))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&VariableName, &OsStr)> {
        let plain = self.variables.0.iter().map(|(name, value)| (name, OsStr::new(value)));
        plain.chain(self.secrets.iter().map(|(name, value)| (name, &**value)))
    }

    /// The caller's shell may have filled a secret in, where it would be stored and listed.
    pub fn check_hidden<'a>(&'a self, words: impl Iterator<Item = &'a OsStr>) -> Result<()> {
        let words = Vec::from_iter(words.chain(self.variables.0.values().map(OsStr::new)));
        for (name, value) in self.secrets.iter().filter(|(_, value)| value.len() >= SHORTEST_RECOGNISED) {
            if words.iter().any(|word| word.as_bytes().windows(value.len()).any(|it| it == value.as_bytes()))
            {
                return Err(Error::usage(format!(
                    "the value of the secret {name} is in the command or in a variable"
                ))
                .hint(format!(
                    "let the job read it: write the command as one word, in single quotes, with \"${name}\""
                )));
            }
        }
        Ok(())
    }
}

/// No fault repeats the word: it may be the secret itself.
fn secret_name(word: &str) -> Result<VariableName> {
    let is_value = std::env::var_os(word).is_none() && std::env::vars_os().any(|(_, value)| value == word);
    let refusal = |fault: &str| {
        Error::usage(format!("--secret takes a variable's name, and not its value{fault}"))
            .hint("export the variable, and write such as `--secret HF_TOKEN`, without `$` or `=`")
    };
    match word.parse() {
        _ if is_value || word.contains('=') => Err(refusal("")),
        name => name.map_err(|fault| refusal(&format!(": {fault}"))),
    }
}

/// For a script's stdin: each `NAME=VALUE` and a NUL.
pub fn to_input<'a>(pairs: impl Iterator<Item = (&'a VariableName, &'a OsStr)>) -> Vec<u8> {
    pairs.flat_map(|(name, value)| [name.0.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).collect()
}
