//! `run --image`: a job in a container, through Apptainer.

use std::str::FromStr;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::environment::{Environment, to_input};
use crate::model::Result;
use crate::ports::Remote;

/// Such as `docker://ubuntu:24.04`.
#[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
pub struct ContainerImage(pub String);

impl FromStr for ContainerImage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, name) = text.trim().split_once("://").unwrap_or(("docker", text.trim()));
        let (scheme, untagged) = (scheme.to_lowercase(), name.split("@sha256:").next().unwrap_or_default());
        let is_plain = untagged.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c))
            && name[untagged.len()..].chars().all(|c| c.is_ascii_alphanumeric() || "@:".contains(c));
        let is_named =
            is_plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && !name.ends_with(['/', ':']);
        if is_named && ["docker", "oras"].contains(&&*scheme) {
            return Ok(Self(format!("{scheme}://{name}")));
        }
        Err("write such as docker://ubuntu:24.04; a registry's password goes in --secret APPTAINER_DOCKER_PASSWORD".into())
    }
}

impl ContainerImage {
    /// In the shared home.
    pub fn file(&self) -> String {
        let name = self.0.rsplit('/').next().unwrap_or_default().replace([':', '@'], "_");
        format!(".gcluster/images/{name:.60}-{}.sif", HEXLOWER.encode(&Sha256::digest(&self.0)[..6]))
    }

    /// Unless the cluster has it. Apptainer gets those of the job's variables that are meant for it.
    pub async fn pull(&self, master: &Remote, environment: &Environment) -> Result<()> {
        let is_wanted = |name: &str| {
            name.starts_with("APPTAINER_")
                || name.starts_with("DOCKER_")
                || name.to_lowercase().ends_with("_proxy")
        };
        let input = to_input(environment.pairs().filter(|(name, _)| is_wanted(&name.0)));
        let waiting = master.events.waiting();
        waiting.set(&format!("Pulling {}", self.0));
        if !master.ask(include_str!("scripts/pull.sh"), &[&self.0, &self.file()], &input).await?.is_empty() {
            master.events.status(format!("Pulled {}, once for the cluster, to ~/{}.", self.0, self.file()));
        }
        Ok(())
    }
}

/// How many of a launcher's words come before its program, which alone runs in the container.
pub fn launcher_words(words: &[&str]) -> usize {
    const WITH_VALUE: &str = "x H host hostfile machinefile map-by bind-to rank-by wdir wd path prefix output-filename \
        w nodelist p partition J job-name o output e error D chdir t time mpi gres cpu-bind gpu-bind export mem m distribution";
    let mut count = 1;
    while let Some(flag) = words.get(count).and_then(|word| word.strip_prefix('-')) {
        let (flag, next) = (flag.trim_start_matches('-'), words.get(count + 1).copied().unwrap_or_default());
        count += match flag {
            "" => return count + 1,
            _ if flag.ends_with("mca") => 3,
            _ if next.parse::<u32>().is_ok() || WITH_VALUE.split(' ').any(|known| known == flag) => 2,
            _ => 1,
        };
    }
    count.min(words.len())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_launchers_program_is_found_after_its_flags() {
        for line in [
            "mpirun ./a 1",
            "mpirun -np 4 --oversubscribe ./a -n 2",
            "mpirun --mca btl tcp,self -x NCCL_DEBUG=INFO --map-by node ./a",
            "srun --mpi=pmix -n2 --label -- ./a",
        ] {
            let words = Vec::from_iter(line.split(' '));
            assert_eq!(words[super::launcher_words(&words)], "./a", "{line}");
        }
    }
}
