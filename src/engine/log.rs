//! A node's log on this machine. It is open only during a step, and each run adds a bounded amount.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use crate::error::{Context, Result};
use crate::state;

const LARGEST: usize = 64 << 20;

pub struct Log {
    pub path: PathBuf,
    size: usize,
}

pub struct Pen<'a> {
    file: Option<File>,
    size: &'a mut usize,
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        let log = Self { path, size: 0 };
        let made = log.path.parent().map_or(Ok(()), state::make_private_folder);
        made.and_then(|()| log.file()).context(format!("cannot write {}", log.path.display()))?;
        Ok(log)
    }

    fn file(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(&self.path)
    }

    pub fn open(&mut self) -> Pen<'_> {
        Pen { file: self.file().ok(), size: &mut self.size }
    }
}

impl Pen<'_> {
    /// One of gcluster's own lines, which even a full log takes.
    pub fn note(&mut self, line: &str) {
        if let Some(file) = &mut self.file {
            let _ = file.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn output(&mut self, line: &str) {
        if *self.size < LARGEST {
            *self.size += line.len() + 1;
            self.note(line);
            if *self.size >= LARGEST {
                self.note("[the log is full]");
            }
        }
    }
}
