//! StarCluster's flags before the command, and advice for the commands and flags that gcluster lacks.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};

use crate::model::Error;

const NO_HOST: &str = "no machine is launched for this any more, so leave it out";
const NO_CLASSIC: &str = "EC2-Classic is gone, and all prices are the VPC's; leave it out";
const GROWS_IN_PLACE: &str = "a volume now grows in place, with its file system; leave it out";
const SIZE_OF_DISK: &str = "the image has the size of the node's disk, and `disk` in a template enlarges it";
const HOST_FLAGS: &str = "-k --keypair -H --host-instance -i --image-id -I --instance-type -d --detach-volume -s --shutdown-volume-host";

const COMMANDS: [(&str, &str); 5] = [
    ("listbuckets lb showbucket sb", "use `aws s3 ls`"),
    ("s3image simg createimage", "S3-backed images are obsolete; use `gcluster ebsimage`"),
    ("showimage shimg", "use `gcluster listimages`"),
    ("downloadimage di", "S3-backed images are obsolete; `aws ec2 create-store-image-task` exports today's"),
    ("shell sh", "most commands take --json, for use from any language"),
];

/// A command, its flags, and the advice.
const FLAGS: [(&str, &str, &str); 12] = [
    ("spothistory", "-v --vpc -c --classic", NO_CLASSIC),
    ("listvolumes", "-a --attach-status", "use --status in-use or --status available"),
    ("listvolumes", "-i --snapshot-id", "--json shows each volume's snapshot"),
    ("listvolumes", "-d --show-deleted", "EC2 forgets a deleted volume within minutes; leave it out"),
    ("createvolume", "-m --mkfs-cmd", "a volume becomes ext4 when a cluster first mounts it; leave it out"),
    ("createvolume", "-b --bid", NO_HOST),
    ("createvolume", HOST_FLAGS, NO_HOST),
    ("resizevolume", HOST_FLAGS, NO_HOST),
    ("resizevolume", "-z --zone -r --resizefs-cmd", GROWS_IN_PLACE),
    ("ebsimage", "-k --kernel-id -r --ramdisk-id", "today's images boot their own kernel; leave it out"),
    ("ebsimage", "-s --root-volume-size", SIZE_OF_DISK),
    ("ebsimage", "-D --snapshot-description", "the snapshot gets the image's name; use -d for the image"),
];

/// Before the command, `-c`, `-r` and `-d` are the config, the region and debugging.
pub fn arguments() -> Vec<OsString> {
    const WITH_VALUE: [&str; 3] = ["--config", "--region", "--profile"];
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut index = 1;
    while let Some(word) = words.get(index).and_then(|it| it.to_str()).filter(|it| it.starts_with('-')) {
        let long = match word.split_at_checked(2) {
            Some(("-c", "")) => "--config".to_owned(),
            Some(("-r", "")) => "--region".to_owned(),
            Some(("-c", value)) => format!("--config={}", value.trim_start_matches('=')),
            Some(("-r", value)) => format!("--region={}", value.trim_start_matches('=')),
            Some(("-d", "") | ("--", "debug")) => "--verbose".to_owned(),
            _ => word.to_owned(),
        };
        let step = if WITH_VALUE.contains(&long.as_str()) { 2 } else { 1 };
        words[index] = long.into();
        index += step;
    }
    words
}

/// For a command line that the parser has refused.
pub fn advice(refusal: &clap::Error, cli: &clap::Command, words: &[OsString]) -> Option<Error> {
    let has = |list: &str, word: &str| list.split(' ').any(|item| item == word);
    if refusal.kind() == ErrorKind::InvalidSubcommand {
        let name = refusal.get(ContextKind::InvalidSubcommand)?.to_string();
        let (_, advice) = COMMANDS.iter().find(|(names, _)| has(names, &name))?;
        return Some(Error::usage(format!("gcluster does not have StarCluster's `{name}`")).hint(*advice));
    }
    let is_unknown = refusal.kind() == ErrorKind::UnknownArgument;
    let flag = refusal.get(ContextKind::InvalidArg).filter(|_| is_unknown)?.to_string();
    let command = words.iter().find_map(|word| cli.find_subcommand(word))?.get_name();
    let (.., advice) = FLAGS.iter().find(|(name, flags, _)| *name == command && has(flags, &flag))?;
    Some(Error::usage(format!("`{command}` does not have StarCluster's {flag}")).hint(*advice))
}
