//! The gcluster that a master runs to heal its cluster.

use std::fs::File;
use std::path::Path;
use std::time::UNIX_EPOCH;

use data_encoding::HEXLOWER;
use elf::ElfStream;
use elf::abi::{EM_AARCH64, EM_X86_64};
use elf::endian::AnyEndian;
use sha2::{Digest, Sha256};
use tokio::io::AsyncSeekExt;

use super::steps::StepRunner;
use crate::model::{Error, ErrorContext, Platform, Result, Template, paths, text};
use crate::ports::{Context, Request};

const REMEDY: &str = "set `heal_binary` to the path of a gcluster built for the master's Linux, or to its URL with `heal_checksum`";

/// It replaces the file only when all of it has come.
const RECEIVE: &str = r#"cat >"$1.part"
[[ $(stat -c %s "$1.part") == "$2" ]]
chmod 755 "$1.part"
mv -f "$1.part" "$1"
echo "$3" >"$1.stamp""#;

pub struct HealerBinary {
    file: File,
    /// Changes whenever the file does.
    stamp: String,
}

impl HealerBinary {
    /// Fails unless it can run on the master.
    pub async fn choose(cx: &Context, template: &Template, master: &Platform) -> Result<Self> {
        let (name, program) = match (&template.heal_binary, &template.heal_checksum) {
            (Some(url), Some(checksum)) => {
                (text::without_secrets(url), Self::download(cx, url, &checksum.0).await?)
            }
            (Some(path), None) => (path.clone(), Self::open(Path::new(path))?),
            (None, _) => {
                // uv and pipx put only a link on the PATH.
                let own = std::env::current_exe().and_then(std::fs::canonicalize);
                let own = own.context("cannot find this program's own file")?;
                let prefix = own.ancestors().nth(2).unwrap_or(&own);
                match prefix.join(format!("libexec/gcluster/gcluster-{}-linux", architecture(master))) {
                    packaged if packaged.exists() => (packaged.display().to_string(), Self::open(&packaged)?),
                    _ => ("this gcluster".to_owned(), Self::open(&own)?),
                }
            }
        };
        match misfit(&program.file, master) {
            Ok(None) => Ok(program),
            misfit => {
                let why = misfit.ok().flatten().unwrap_or("it is not a Linux program".into());
                Err(Error::usage(format!("the master cannot run {name} to heal the cluster: {why}"))
                    .hint(REMEDY))
            }
        }
    }

    fn open(path: &Path) -> Result<Self> {
        let opened = || {
            let facts = path.metadata()?;
            if !facts.is_file() {
                return Err(std::io::Error::other("it is not a file"));
            }
            let changed = facts.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            Ok(Self { file: File::open(path)?, stamp: format!("{}-{}", facts.len(), changed.as_nanos()) })
        };
        opened()
            .map_err(|cause| Error::usage(format!("cannot read {}: {cause}", path.display())).hint(REMEDY))
    }

    async fn download(cx: &Context, url: &str, checksum: &str) -> Result<Self> {
        use std::io::Write;
        let (shown, mut digest) = (text::without_secrets(url), Sha256::new());
        cx.events.status(format!("Downloading {shown}"));
        let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut keep = |bytes: &[u8]| {
            digest.update(bytes);
            file.write_all(bytes)
        };
        cx.web.download(url, &mut keep).await.context(format!("cannot download {shown}"))?;
        let stamp = format!("sha256:{}", HEXLOWER.encode(&digest.finalize()));
        if !stamp.eq_ignore_ascii_case(checksum) {
            return Err(Error::usage(format!("{shown} does not have the checksum in `heal_checksum`"))
                .detail(format!("it has {stamp}"))
                .hint("check the address, and take the checksum from a source that you trust"));
        }
        Ok(Self { file, stamp })
    }

    pub(super) async fn send(&self, master: &mut StepRunner) -> Result<()> {
        const WHAT: &str = "cannot read the master's gcluster";
        let report = master.step("healing", Request::ReadHealerStamp).await?;
        if report.get("stamp") == Some(&self.stamp) {
            return Ok(());
        }
        let mut file = tokio::fs::File::from_std(self.file.try_clone().context(WHAT)?);
        file.rewind().await.context(WHAT)?;
        let size = file.metadata().await.context(WHAT)?.len().to_string();
        let arguments = [paths::HEALER, &size, &self.stamp];
        master.remote().await?.pipe(RECEIVE, &arguments, file, tokio::io::sink()).await.map(drop)
    }
}

fn architecture(master: &Platform) -> &'static str {
    if master.is_arm { "arm64" } else { "x86_64" }
}

/// Why a program cannot run there.
fn misfit(file: &File, master: &Platform) -> Result<Option<String>, elf::ParseError> {
    let mut program = ElfStream::<AnyEndian, _>::open_stream(file)?;
    if program.ehdr.e_machine != if master.is_arm { EM_AARCH64 } else { EM_X86_64 } {
        return Ok(Some(format!("it is not built for {}", architecture(master))));
    }
    if let Some(section) = program.section_header_by_name(".interp")?.copied() {
        let loader = String::from_utf8_lossy(program.section_data(&section)?.0).into_owned();
        if !loader.starts_with("/lib/ld-linux") && !loader.starts_with("/lib64/ld-linux") {
            return Ok(Some(format!("it needs the loader {}", loader.trim_end_matches('\0'))));
        }
    }
    let symbols = program.dynamic_symbol_table()?.map_or(0, |(table, _)| table.len());
    let mut needs = 0;
    if let Some(versions) = program.symbol_version_table()? {
        for index in 0..symbols {
            let version = versions.get_requirement(index)?.and_then(|it| it.name.strip_prefix("GLIBC_2."));
            needs = needs.max(version.and_then(|it| it.split('.').next()?.parse().ok()).unwrap_or(0));
        }
    }
    let too_old = master.glibc_minor.filter(|has| *has < needs);
    Ok(too_old.map(|has| format!("it needs glibc 2.{needs}, and the image has 2.{has}")))
}
