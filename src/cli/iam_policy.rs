//! `iam-policy`.

use super::{Globals, selftest};
use crate::config::values::ProviderKind;
use crate::error::{Error, Result};
use crate::provider::ec2::{Role, check_policy_size, check_region, iam_policy, image_policy, role_policy};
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
    /// Print the policy that `selftest` needs, in the default template's region and network
    #[arg(long, conflicts_with_all = ["template", "role", "images"])]
    selftest: bool,
    /// The cluster that the master's role is for. Default: one with the template's name
    #[arg(long, value_name = "NAME", requires = "role")]
    cluster: Option<String>,
}

pub fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.config()?;
    let (name, template) = match args.selftest {
        true => ("selftest".to_owned(), selftest::template(globals, &config, &selftest::Args::on_ec2())?),
        false => globals.template(&config, args.template.as_deref())?,
    };
    if template.provider != ProviderKind::Ec2 {
        return Err(Error::usage(format!("the template {name} does not use EC2, so it needs no policy")));
    }
    template.region.iter().try_for_each(|region| check_region(&region.0))?;
    globals.place_of(&config, &template).check_supported()?;
    let print = |policy| check_policy_size(&policy, args.role.is_some()).and_then(|()| ui::json(&policy));
    if template.instance_profile.is_some() {
        ui::warn(
            "PassNodeRole assumes that the instance profile's role has the profile's name; correct it if not",
        );
    }
    if args.images {
        return print(image_policy(&template));
    }
    if let Some(role) = args.role {
        if !role.is_needed(&template) {
            return Err(Error::usage(format!("such a node of {name} needs no role"))
                .hint("only `buckets` and `heal` call for one"));
        }
        let region =
            template.region.first().filter(|_| template.region.len() == 1).map(|region| region.0.as_str());
        return print(role_policy(&template, role, args.cluster.as_ref().unwrap_or(&name), region));
    }
    if Role::Master.is_made(&template) {
        ui::warn(
            "whoever may make roles can give them any right; with `instance_profile`, gcluster makes none",
        );
    }
    print(iam_policy(&template))
}
