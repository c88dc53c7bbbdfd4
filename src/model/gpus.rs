//! Judges a node's GPUs from what `probe-gpus` reports.

use serde::Serialize;

use super::{GpuSet, Report};

/// The Xids after which AWS replaces a node, less 63, which NVIDIA calls informational.
const FATAL_XIDS: [u32; 20] =
    [46, 48, 54, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 142, 143, 151, 155, 156, 158];
const TIMED_OUT: [&str; 2] = ["124", "137"];
const CUDA_CAUSES: [(&str, &str); 2] = [
    ("802", "Fabric Manager is not running; the `nvidia` plugin installs it"),
    ("803", "libcuda and the loaded driver are of different versions"),
];

#[derive(Clone, Debug, Default, Serialize)]
pub struct Gpu {
    pub index: u32,
    pub name: String,
    pub uuid: String,
    pub bus_id: String,
    pub driver: String,
    pub utilization_percent: Option<u32>,
    pub memory_used_mib: Option<u32>,
    pub memory_total_mib: Option<u32>,
    pub temperature_c: Option<u32>,
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub gpus: Vec<Gpu>,
    /// Those that belong to no GPU in the list.
    pub faults: Vec<String>,
    pub driver: Driver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    /// Or the node needs none.
    #[default]
    Answers,
    Fails,
    Missing,
}

impl Health {
    pub fn judge(report: &Report, gpus: &GpuSet) -> Self {
        let (mut health, expected) = (Self::default(), gpus.count);
        if expected == 0 {
            return health;
        }
        let word = |name: &str| report.get(name).map_or("", String::as_str);
        let text = |name: &str| word(name).replace('\t', "\n");
        let (listing, status) = (text("smi"), word("smi_status"));
        if status == "missing" {
            health.faults.push("there is no NVIDIA driver".into());
            return Self { driver: Driver::Missing, ..health };
        }
        if status.is_empty() {
            health.faults.push("it stopped answering during the check".into());
            return Self { driver: Driver::Fails, ..health };
        }
        health.gpus = listing.lines().filter_map(Gpu::parse).collect();
        let found = health.gpus.len();
        if status != "0" {
            health.driver = Driver::Fails;
            let said: Vec<&str> =
                listing.lines().filter(|it| !it.is_empty() && Gpu::parse(it).is_none()).collect();
            health.faults.push(match TIMED_OUT.contains(&status) {
                true => "nvidia-smi hangs".to_owned(),
                false => format!("nvidia-smi failed with status {status}: {}", said.join("; ")),
            });
        } else if found != expected as usize {
            let fault = format!("nvidia-smi shows {found} GPU(s), but this node should have {expected}");
            health.faults.push(fault);
        } else if !word("devices").is_empty() {
            health.faults.push(word("devices").to_owned());
        } else if gpus.are_real() {
            health.note_cuda(word("cuda_status"), &text("cuda"));
        }
        // A container sees the log of the whole machine, and so of GPUs that are not its own.
        let are_all_listed = found >= expected as usize;
        text("xids").lines().for_each(|line| health.note_xid(line, are_all_listed));
        health
    }

    /// From what `open_gpus.py` printed. The status is empty if it was not run.
    fn note_cuda(&mut self, status: &str, said: &str) {
        if TIMED_OUT.contains(&status) {
            return self.faults.push("CUDA hangs".to_owned());
        } else if !["", "0"].contains(&status) {
            let last = said.lines().last().unwrap_or_default();
            return self.faults.push(format!("the CUDA check failed with status {status}: {last}"));
        }
        for line in said.lines() {
            let [address, code, words] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
            let cause = CUDA_CAUSES.iter().find(|(known, _)| *known == code);
            let fault = cause.map_or(words.to_owned(), |(_, cause)| format!("{words}: {cause}"));
            match self.gpus.iter_mut().find(|gpu| gpu.bus_id == address) {
                // Out of memory, or in exclusive use: a job has just begun to take the GPU.
                Some(gpu) if ["2", "46"].contains(&code) && gpu.memory_used_mib > Some(10) => {}
                Some(gpu) => gpu.faults.push(fault),
                None if address == "-" => {
                    self.driver = Driver::Fails;
                    self.faults.push(format!("CUDA cannot start: {fault}"));
                }
                None => {}
            }
        }
    }

    /// From such as `NVRM: Xid (PCI:0000:90:1d): 79, pid=…`.
    fn note_xid(&mut self, line: &str, are_all_listed: bool) {
        let Some((_, event)) = line.split_once("Xid (") else { return };
        let Some((device, rest)) = event.split_once("): ") else { return };
        let code = rest.split(',').next().and_then(|code| code.trim().parse().ok());
        let Some(code) = code.filter(|code| FATAL_XIDS.contains(code)) else { return };
        let address = device.trim_start_matches("PCI:").split(' ').next().unwrap_or_default().to_lowercase();
        let is_there = |gpu: &&mut Gpu| gpu.bus_id.to_lowercase().contains(&format!("{address}."));
        let (faults, fault) = match self.gpus.iter_mut().find(is_there) {
            Some(gpu) => (&mut gpu.faults, format!("fatal Xid {code}")),
            None if are_all_listed => return,
            None => (&mut self.faults, format!("fatal Xid {code} on the GPU at {address}")),
        };
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }

    pub fn all_faults(&self) -> Vec<String> {
        self.with_those_of_gpus(&self.faults, |gpu| &gpu.faults)
    }

    pub fn all_warnings(&self) -> Vec<String> {
        self.with_those_of_gpus(&[], |gpu| &gpu.warnings)
    }

    fn with_those_of_gpus(&self, own: &[String], of: fn(&Gpu) -> &Vec<String>) -> Vec<String> {
        let of_gpus =
            self.gpus.iter().flat_map(|gpu| of(gpu).iter().map(|it| format!("GPU {}: {it}", gpu.index)));
        own.iter().cloned().chain(of_gpus).collect()
    }
}

fn is_yes(value: &str) -> bool {
    matches!(value.trim(), "Yes" | "1")
}

impl Gpu {
    /// A value that the GPU lacks is any text that is no number.
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(", ").map(str::trim).collect();
        let [
            index,
            uuid,
            name,
            bus_id,
            driver,
            total,
            used,
            load,
            temperature,
            ecc,
            retiring,
            ref remap @ ..,
        ] = fields[..]
        else {
            return None;
        };
        let ecc = ecc.parse::<u64>().ok().filter(|errors| *errors > 0);
        let is_lost = fields.iter().any(|field| ["[GPU is lost]", "[GPU requires reset]"].contains(field));
        let (remap_failed, remap_waits) = match remap {
            [] => (false, false),
            [failure, pending] => (is_yes(failure), is_yes(pending)),
            _ => return None,
        };
        let warnings = [
            is_yes(retiring).then(|| "retiring a page waits for a reboot".to_owned()),
            (remap_waits && !remap_failed).then(|| "a row remap waits for a reboot".to_owned()),
        ];
        let faults = [
            ecc.map(|errors| format!("{errors} uncorrected ECC error(s)")),
            is_lost.then(|| "it is lost or needs a reset".to_owned()),
            remap_failed.then(|| "a failed row remap".to_owned()),
        ];
        Some(Self {
            index: index.parse().ok()?,
            name: name.to_owned(),
            uuid: uuid.to_owned(),
            bus_id: bus_id.to_owned(),
            driver: driver.to_owned(),
            utilization_percent: load.parse().ok(),
            memory_used_mib: used.parse().ok(),
            memory_total_mib: total.parse().ok(),
            temperature_c: temperature.parse().ok(),
            faults: faults.into_iter().flatten().collect(),
            warnings: warnings.into_iter().flatten().collect(),
        })
    }
}
