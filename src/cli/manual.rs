//! `completions` and `manpages`.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Globals, help};
use crate::model::{ErrorContext, Result};
use crate::ui;

pub fn completions(globals: &Globals, shell: Shell) -> Result<()> {
    globals.refuse_json("completions")?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gcluster", &mut script);
    ui::raw_stdout(&script).map(drop)
}

pub fn pages(globals: &Globals, folder: &Path) -> Result<()> {
    globals.refuse_json("manpages")?;
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(help::command(), folder))
        .context(format!("cannot write in {}", folder.display()))?;
    ui::status(format!("Wrote gcluster.1, and a page for each command, to {}", folder.display()));
    Ok(())
}
