//! `iam-policy`.

use super::Globals;
use crate::config::values::ProviderKind;
use crate::error::{Error, Result};
use crate::provider::ec2::{Role, iam_policy, image_policy, role_policy};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Default: the config's default template
    template: Option<String>,
    /// Print the policy of a node's role instead, for an `instance_profile` of your own
    #[arg(long, value_enum)]
    role: Option<Role>,
    /// Print a second policy instead, which the commands for images, key pairs and consoles also need
    #[arg(long, conflicts_with = "role")]
    images: bool,
    /// The cluster that the master's role is for. Default: one with the template's name
    #[arg(long, value_name = "NAME", requires = "role")]
    cluster: Option<String>,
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
    if args.images {
        return ui::json(&image_policy(&template));
    }
    if let Some(role) = args.role {
        if !role.is_needed(&template) {
            return Err(Error::usage(format!("such a node of {name} needs no role"))
                .hint("only `buckets` and `heal` call for one"));
        }
        let region =
            template.region.first().filter(|_| template.region.len() == 1).map(|region| region.0.as_str());
        return ui::json(&role_policy(&template, role, args.cluster.as_ref().unwrap_or(&name), region));
    }
    if Role::Master.is_made(&template) {
        ui::warn(
            "whoever may make roles can give them any right; with `instance_profile`, gcluster makes none",
        );
    }
    ui::json(&iam_policy(&template))
}
