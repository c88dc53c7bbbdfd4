//! A step for a node, and the shell text that carries it out.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use data_encoding::BASE64;

use crate::model::shell::quote;
use crate::model::{Error, Result};

pub const SHELL_FUNCTIONS: &str = include_str!("scripts/shell.sh");

/// Its variables and files travel on the shell's stdin, so no process shows them in its argv.
#[derive(Clone)]
pub struct Script {
    text: String,
    pub timeout: Duration,
    /// None for gcluster's own.
    user: Option<String>,
    variables: Vec<(String, String)>,
    files: Vec<(String, u32, Vec<u8>)>,
    /// Each with its owner, and whether one that is there already is emptied.
    folders: Vec<(String, String, bool)>,
}

impl Script {
    /// One of gcluster's own: bash, run by root, with no secret in its text.
    pub fn new(text: &str, timeout: Duration) -> Self {
        let text = if text.starts_with("#!") { text.to_owned() } else { format!("#!/bin/bash -e\n{text}\n") };
        Self { text, timeout, user: None, variables: Vec::new(), files: Vec::new(), folders: Vec::new() }
    }

    /// A plugin's, in any language. It runs from a file, since its text may be secret too.
    pub fn of_plugin(text: &str, timeout: Duration, user: &str) -> Self {
        Self { user: Some(user.to_owned()), ..Self::new(text, timeout) }
    }

    /// Sets `GCLUSTER_<name>`.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((format!("GCLUSTER_{name}"), value.to_string()));
        self
    }

    /// Puts a file in place, owned by root, before the script runs.
    pub fn with_file(mut self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.to_owned(), mode, content.as_ref().to_vec()));
        self
    }

    /// Starts this folder afresh, for the script's user alone, before any file is put in it.
    pub fn with_private_folder(mut self, path: &str) -> Self {
        self.folders.push((path.to_owned(), self.user.clone().unwrap_or("root".into()), true));
        self
    }

    /// Takes over the files that `other` would put in place each time that it runs.
    pub fn with_files_of(mut self, other: &mut Self) -> Self {
        self.files.append(&mut other.files);
        self.folders.extend(other.folders.drain(..).map(|(path, owner, _)| (path, owner, false)));
        self
    }

    /// A root-only program that does what running this script does, for a node to run by itself.
    pub fn to_program(&self) -> Result<String> {
        Ok(format!("#!/bin/bash\n{SHELL_FUNCTIONS}{}\n", self.to_subshell()?))
    }

    /// All of it is ASCII.
    pub fn to_subshell(&self) -> Result<String> {
        let mut input = String::from("(\nset -e\n");
        for (path, owner, afresh) in &self.folders {
            let unless = if *afresh { String::new() } else { format!("[[ -d {} ]] || ", quote(path)) };
            let _ = writeln!(input, "{unless}renew {} {}", quote(path), quote(owner));
        }
        for (path, mode, content) in &self.files {
            let _ = writeln!(input, "put {} {mode:o} {}", quote(path), put_argument(content));
        }
        for (name, value) in &self.variables {
            if value.contains('\0') {
                return Err(Error::failed(format!("cannot pass {name} to a script: it has a NUL character")));
            }
            let _ = writeln!(input, "export {name}={}", quote(value));
        }
        let seconds = self.timeout.as_secs();
        let run = match &self.user {
            Some(user) => format!("run {} {seconds} {}", quote(user), put_argument(self.text.as_bytes())),
            None => format!("run_own {seconds} {}", quote(&self.text)),
        };
        Ok(format!("{input}{run}\n)"))
    }
}

/// Short text goes as an argument of a shell function, which starts no process. All else needs decoding.
fn put_argument(content: &[u8]) -> String {
    match content.len() < 64 << 10 && !content.contains(&0) {
        true => quote(OsStr::from_bytes(content)),
        false => format!("<<<'{}'", BASE64.encode(content)),
    }
}
