//! The `[volume.NAME]` tables.

use super::Config;
use crate::model::{Error, Result, VolumeSpec, VolumeTable, check_throughput, names};

/// With the root disk, this leaves room for several network cards among an instance's 28 attachments.
const MOST_VOLUMES: usize = 10;

impl Config {
    /// The volumes of these names. `at_list` points an error at the list of names.
    pub fn volumes(&self, names: &[String], at_list: impl Fn(Error) -> Error) -> Result<Vec<VolumeSpec>> {
        if names.len() > MOST_VOLUMES {
            return Err(at_list(Error::usage(format!("a cluster can have {MOST_VOLUMES} volumes"))));
        }
        let mut volumes: Vec<VolumeSpec> = Vec::new();
        for name in names {
            let Some(table) = self.file.volume.get(name) else {
                let error = Error::usage(format!("there is no [volume.{name}] in {}", self.source.name));
                let error = error.suggest(name, self.file.volume.keys());
                return Err(at_list(error.hint("add that table, with a `size` and a `mount`")));
            };
            table.check(name).map_err(|error| self.source.at(&["volume", name], error))?;
            let clashes = |it: &&VolumeSpec| {
                let overlaps = it.table.partition.zip(table.partition).is_none_or(|(a, b)| a == b);
                it.table.mount == table.mount || (table.id.is_some() && it.table.id == table.id && overlaps)
            };
            if let Some(other) = volumes.iter().find(clashes) {
                let message = format!("the volumes {} and {name} have the same `mount` or `id`", other.name);
                let hint = "list each volume once, with a folder of its own";
                return Err(at_list(Error::usage(message).hint(hint)));
            }
            volumes.push(VolumeSpec { name: name.clone(), table: table.clone() });
        }
        Ok(volumes)
    }
}

impl VolumeTable {
    fn check(&self, name: &str) -> Result<()> {
        let fault = |what: &str, hint: &str| Err(Error::usage(format!("[volume.{name}] {what}")).hint(hint));
        match (self.size, &self.id) {
            _ if !names::is_valid(&name.replace('_', "-")) => {
                fault("has a name that no tag can hold", names::NAME_RULE)
            }
            (None, None) => {
                fault("has neither `size` nor `id`", "add `size = \"100GB\"`, and it is made on first use")
            }
            (Some(_), Some(_)) => fault("has both `size` and `id`", "keep `id` for a volume that exists"),
            (Some(_), None) if self.partition.is_some() => fault(
                "has a `partition`, but gcluster makes volumes without any",
                "remove it, or give an `id`",
            ),
            (None, _) if self.throughput.is_some() => {
                fault("has a `throughput`, which is only for a volume that gcluster makes", "remove it")
            }
            (None, _) if self.partition == Some(0) => fault("has `partition = 0`", "partitions count from 1"),
            (size, _) => size.map_or(Ok(()), |size| check_throughput(self.throughput, size)),
        }
    }
}
