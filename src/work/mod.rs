//! The daily loop on a running cluster: files in, jobs, and files out.

pub mod get;
mod ignored;
pub mod job;
pub mod put;
pub mod queue;
pub mod sync;

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use crate::ui::Meter;

/// Between the SSH channel and the thread that packs or unpacks.
const BUFFER: usize = 256 << 10;

/// A path on a node as a script can take it: from the home folder unless it is full, and never like a flag.
pub fn on_node(path: &OsStr) -> OsString {
    let relative = match path.as_bytes() {
        [b'/', ..] => return path.to_owned(),
        b"~" => b"",
        [b'~', b'/', rest @ ..] | rest => rest,
    };
    OsStr::from_bytes(&[b"./", relative].concat()).to_owned()
}

fn fields(bytes: &[u8]) -> impl Iterator<Item = &OsStr> {
    bytes.split(|byte| *byte == 0).filter(|field| !field.is_empty()).map(OsStr::from_bytes)
}

struct Metered<R>(R, Meter);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.add(*count as u64))
    }
}

/// What a copy carried.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub files: u64,
    pub bytes: u64,
}
