//! `deadline-policy`, which is hidden: only benchmarks call it.

use crate::model::{ErrorContext, Result};
use crate::ops::deadline_policy::Replay;
use crate::ui;

pub fn run() -> Result<()> {
    let mut replay = Replay::default();
    for (index, line) in std::io::stdin().lines().enumerate() {
        let answer = replay.answer(&line.context("cannot read the input")?).map_err(|error| {
            let error = error.detail(format!("in line {} of the input", index + 1));
            error.hint("docs/performance.md describes the lines, under \"Deadlines\"")
        })?;
        answer.map(ui::result).transpose()?;
    }
    Ok(())
}
