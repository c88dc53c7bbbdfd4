//! `-vv` and `GCLUSTER_LOG`.

use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::model::{Error, ErrorContext, Result};

pub fn set_up(is_flagged: bool) -> Result<()> {
    let wanted = match std::env::var("GCLUSTER_LOG").ok().filter(|text| !text.is_empty()) {
        Some(text) => text.parse().ok().filter(is_ours).ok_or_else(|| {
            Error::usage(format!("GCLUSTER_LOG={text} names no level and no part of gcluster"))
                .hint("write debug, trace, or such as gcluster::engine=trace")
        })?,
        None if is_flagged => Targets::new().with_default(LevelFilter::DEBUG),
        None => return Ok(()),
    };
    // The SDKs' own traces hold user data and tokens.
    let own = filter_fn(|event| event.target().starts_with("gcluster"));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(wanted).with(own).with(lines))
        .context("cannot trace")
}

fn is_ours(targets: &Targets) -> bool {
    targets.iter().all(|(target, _)| target.starts_with("gcluster"))
}
