//! `iam-policy`.

use super::Globals;
use crate::config::values::ProviderKind;
use crate::error::{Error, Result};
use crate::provider::ec2::iam_policy;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Default: the config's default template
    template: Option<String>,
}

pub fn run(globals: &Globals, args: Args) -> Result<()> {
    let (name, template) = globals.template(&globals.config()?, args.template.as_deref())?;
    if template.provider != ProviderKind::Ec2 {
        return Err(Error::usage(format!("the template {name} does not use EC2, so it needs no policy")));
    }
    if template.instance_profile.is_some() {
        ui::warn(
            "PassNodeRole assumes that the instance profile's role has the profile's name; correct it if not",
        );
    }
    ui::json(&iam_policy(&template))
}
