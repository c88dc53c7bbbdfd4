//! This process's environment.

use crate::ports::Random;

pub fn local_user() -> String {
    let named = ["USER", "LOGNAME"].into_iter().find_map(variable);
    named.unwrap_or_else(|| match rustix::process::getuid().as_raw() {
        0 => "root".to_owned(),
        uid => format!("uid-{uid}"),
    })
}

/// An empty environment variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// For names that only an adapter sees.
pub fn random_id() -> String {
    Random::default().id()
}

/// Whether there is a metadata service to ask. Elsewhere, asking only wastes a second.
pub fn running_on_ec2() -> bool {
    let says = |file: &str, sign: &str| {
        std::fs::read_to_string(file).is_ok_and(|text| text.to_lowercase().starts_with(sign))
    };
    says("/sys/devices/virtual/dmi/id/sys_vendor", "amazon ec2") || says("/sys/hypervisor/uuid", "ec2")
}
