//! Copies files to a node, as one tar stream.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};
use tokio_util::io::SyncIoBridge;

use super::{BUFFER, Metered, Tally, on_node};
use crate::error::{Context, Error, Result};
use crate::ssh::Remote;
use crate::ui::{self, Meter};

struct Entry {
    path: PathBuf,
    /// Its path in the stream, which starts with its source's place in the list.
    packed_as: PathBuf,
    facts: Metadata,
}

/// All that is to be copied, listed before anything is sent.
pub struct Parcel {
    names: Vec<OsString>,
    entries: Vec<Entry>,
    pub tally: Tally,
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::usage(format!("cannot read {}: {cause}", path.display()))
}

impl Parcel {
    /// A link that is named is followed, and one inside a folder stays a link.
    pub fn list(sources: &[OsString]) -> Result<Self> {
        let mut parcel = Self { names: Vec::new(), entries: Vec::new(), tally: Tally::default() };
        for (index, source) in sources.iter().enumerate() {
            let path = PathBuf::from(source);
            let facts = path.metadata().map_err(unreadable(&path))?;
            if !facts.is_file() && !facts.is_dir() {
                return Err(Error::usage(format!("{} is neither a file nor a folder", path.display())));
            }
            let name = name_of(source).unwrap_or(OsStr::new(".")).to_owned();
            if name != "." && parcel.names.contains(&name) {
                return Err(Error::usage(format!("two of these are called {}", name.display()))
                    .hint("copy them one by one"));
            }
            parcel.names.push(name);
            parcel.add(Entry { path, packed_as: index.to_string().into(), facts })?;
        }
        Ok(parcel)
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        let (path, packed_as, kind) = (entry.path.clone(), entry.packed_as.clone(), entry.facts.file_type());
        if kind.is_file() {
            self.tally.files += 1;
            self.tally.bytes += entry.facts.len();
        } else if !kind.is_dir() && !kind.is_symlink() {
            ui::warn(format!("{} is left out: it is no file, folder or link", path.display()));
            return Ok(());
        }
        self.entries.push(entry);
        if kind.is_dir() {
            for child in fs::read_dir(&path).map_err(unreadable(&path))? {
                let child = child.map_err(unreadable(&path))?;
                let facts = child.metadata().map_err(unreadable(&child.path()))?;
                self.add(Entry { path: child.path(), packed_as: packed_as.join(child.file_name()), facts })?;
            }
        }
        Ok(())
    }

    pub async fn send(self, remote: &Remote, target: &OsStr) -> Result<()> {
        let arguments = [vec![on_node(target)], self.names.clone()].concat();
        let (stream, packed) = tokio::io::duplex(BUFFER);
        let (meter, packed) = (Meter::new(self.tally.bytes), SyncIoBridge::new(packed));
        let packing =
            tokio::task::spawn_blocking(move || self.pack(BufWriter::with_capacity(BUFFER, packed), &meter));
        let sent = remote.pipe(include_str!("scripts/put.sh"), &arguments, stream, tokio::io::sink()).await;
        match packing.await.context("the copy crashed")? {
            // Otherwise it only found that the node had stopped listening.
            Err((path, cause)) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::failed(format!("cannot read {}: {cause}", path.display()))
                    .hint("nothing was copied"))
            }
            _ => sent,
        }
    }

    fn pack(&self, output: impl Write, meter: &Meter) -> Result<(), (PathBuf, io::Error)> {
        let mut archive = Builder::new(output);
        for entry in &self.entries {
            entry.pack(&mut archive, meter).map_err(|cause| (entry.path.clone(), cause))?;
        }
        // tar takes a stream that ends between two files for a whole one.
        let end = archive.append_data(&mut header(EntryType::Regular, 0o600), "whole", io::empty());
        end.and_then(|()| archive.into_inner()?.flush()).map_err(|cause| (PathBuf::new(), cause))
    }
}

/// None for `.` and `folder/.`, which stand for a folder's contents.
pub(super) fn name_of(path: &OsStr) -> Option<&OsStr> {
    Path::new(path).file_name().filter(|_| !path.as_encoded_bytes().ends_with(b"/."))
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(0);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Fails where a file ends early, which would put the rest of the stream out of step.
struct Exactly(io::Take<File>);

impl Read for Exactly {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("it shrank while it was read"))
            }
            count => Ok(count),
        }
    }
}

impl Entry {
    fn pack(&self, archive: &mut Builder<impl Write>, meter: &Meter) -> io::Result<()> {
        let mut header = header(EntryType::Regular, self.facts.mode());
        header.set_mtime(self.facts.mtime().max(0).cast_unsigned());
        if self.facts.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            archive.append_link(&mut header, &self.packed_as, fs::read_link(&self.path)?)
        } else if self.facts.is_dir() {
            header.set_entry_type(EntryType::Directory);
            archive.append_data(&mut header, &self.packed_as, io::empty())
        } else {
            let file = File::open(&self.path)?;
            let size = file.metadata()?.len();
            header.set_size(size);
            archive.append_data(
                &mut header,
                &self.packed_as,
                Metered(Exactly(file.take(size)), meter.clone()),
            )
        }
    }
}
