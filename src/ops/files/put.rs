//! Copies files to a node, as one tar stream.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tar::{Builder, EntryType, Header};
use tokio_util::io::SyncIoBridge;

use super::{BUFFER, CopyStats, Metered, on_node};
use crate::model::{Error, ErrorContext, Result};
use crate::ports::{Events, Progress, ProgressKind, Remote};

struct Entry {
    path: PathBuf,
    /// Its path in the stream, which starts with its source's index in the list.
    packed_as: PathBuf,
    facts: Metadata,
}

/// All that is to be copied. It is walked twice, to check it and to send it, so no list is kept.
pub struct Upload {
    sources: Vec<PathBuf>,
    names: Vec<OsString>,
    pub stats: CopyStats,
}

type Unreadable = (PathBuf, io::Error);

impl Upload {
    /// A link that is named is followed, and one inside a folder stays a link.
    pub fn list(sources: &[OsString], events: &Events) -> Result<Self> {
        let unreadable =
            |(path, cause): Unreadable| Error::usage(format!("cannot read {}: {cause}", path.display()));
        let sources = sources.iter().map(PathBuf::from).collect();
        let mut upload = Self { sources, names: Vec::new(), stats: CopyStats::default() };
        for path in &upload.sources {
            let facts = path.metadata().map_err(|cause| unreadable((path.clone(), cause)))?;
            if !facts.is_file() && !facts.is_dir() {
                return Err(Error::usage(format!("{} is neither a file nor a folder", path.display())));
            }
            let name = name_of(path.as_os_str()).unwrap_or(OsStr::new(".")).to_owned();
            if name != "." && upload.names.contains(&name) {
                return Err(Error::usage(format!("two of these are called {}", name.display()))
                    .hint("copy them one by one"));
            }
            upload.names.push(name);
        }
        let mut stats = CopyStats::default();
        let count = &mut |Entry { path, facts, .. }: &Entry| {
            if facts.is_file() {
                (stats.files, stats.bytes) = (stats.files + 1, stats.bytes + facts.len());
            } else if !facts.is_dir() && !facts.is_symlink() {
                events.warn(format!("{} is left out: it is no file, folder or link", path.display()));
            }
            Ok(())
        };
        upload.walk(count).map_err(unreadable)?;
        Ok(Self { stats, ..upload })
    }

    fn walk(&self, visit: &mut impl FnMut(&Entry) -> io::Result<()>) -> Result<(), Unreadable> {
        for (index, path) in self.sources.iter().enumerate() {
            let facts = path.metadata().map_err(|cause| (path.clone(), cause))?;
            Entry { path: path.clone(), packed_as: index.to_string().into(), facts }.walk(visit)?;
        }
        Ok(())
    }

    pub async fn send(self, remote: &Remote, target: &OsStr) -> Result<()> {
        let arguments = [vec![on_node(target)], self.names.clone()].concat();
        let (stream, packed) = tokio::io::duplex(BUFFER);
        let meter = remote.events.progress(ProgressKind::Bytes(self.stats.bytes));
        let packed = BufWriter::with_capacity(BUFFER, SyncIoBridge::new(packed));
        let packing = tokio::task::spawn_blocking(move || self.pack(packed, &meter));
        let sent = remote.pipe(include_str!("scripts/put.sh"), &arguments, stream, tokio::io::sink()).await;
        match packing.await.context("the copy crashed")? {
            // Otherwise it only found that the node had stopped listening.
            Err((path, cause)) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::failed(format!("cannot read {}: {cause}", path.display()))
                    .hint("nothing was copied"))
            }
            _ => sent.map(|said| said.iter().for_each(|line| remote.events.warn(line))),
        }
    }

    fn pack(&self, output: impl Write, meter: &Arc<dyn Progress>) -> Result<(), Unreadable> {
        let mut archive = Builder::new(output);
        self.walk(&mut |entry: &Entry| entry.pack(&mut archive, meter))?;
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
struct ExactReader<'a>(io::Take<&'a File>);

impl Read for ExactReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let is_short = count == 0 && self.0.limit() > 0 && !buffer.is_empty();
        if is_short { Err(io::Error::other("it shrank while it was read")) } else { Ok(count) }
    }
}

impl Entry {
    fn walk(&self, visit: &mut impl FnMut(&Entry) -> io::Result<()>) -> Result<(), Unreadable> {
        let here = |cause| (self.path.clone(), cause);
        visit(self).map_err(here)?;
        if self.facts.is_dir() {
            for child in fs::read_dir(&self.path).map_err(here)? {
                let child = child.map_err(here)?;
                let facts = child.metadata().map_err(|cause| (child.path(), cause))?;
                Self { path: child.path(), packed_as: self.packed_as.join(child.file_name()), facts }
                    .walk(visit)?;
            }
        }
        Ok(())
    }

    fn pack(&self, archive: &mut Builder<impl Write>, meter: &Arc<dyn Progress>) -> io::Result<()> {
        let mut header = header(EntryType::Regular, self.facts.mode());
        header.set_mtime(self.facts.mtime().max(0).cast_unsigned());
        if self.facts.is_symlink() {
            header.set_entry_type(EntryType::Symlink);
            archive.append_link(&mut header, &self.packed_as, fs::read_link(&self.path)?)
        } else if self.facts.is_dir() {
            header.set_entry_type(EntryType::Directory);
            archive.append_data(&mut header, &self.packed_as, io::empty())
        } else if !self.facts.is_file() {
            Ok(())
        } else {
            let file = File::open(&self.path)?;
            let version = || file.metadata().map(|facts| (facts.len(), facts.modified().ok()));
            let before @ (size, _) = version()?;
            header.set_size(size);
            let content = Metered(ExactReader((&file).take(size)), meter.clone());
            archive.append_data(&mut header, &self.packed_as, content)?;
            if version()? == before { Ok(()) } else { Err(io::Error::other("it changed while it was read")) }
        }
    }
}
