//! From `run`'s flags to a batch script.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::container::{ContainerImage, launcher_words};
use super::environment::Environment;
use super::fit::Fit;
use super::record::Word;
use crate::model::{DeadlineTerms, Error, Memory, Result, Span, shell};

const MOST_TASKS: u64 = 100_000;
/// In an array or a sweep, this stands for the task's number.
const TASK: &str = "task";

/// One hyperparameter and its values.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sweep {
    pub name: String,
    pub values: Vec<String>,
}

impl FromStr for Sweep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, values) = text.split_once('=').unwrap_or((text, ""));
        let is_variable = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_variable || values.split(',').any(str::is_empty) {
            return Err("write a name of letters, digits and `_`, and its values: lr=0.1,0.01".into());
        }
        Ok(Self { name: name.to_owned(), values: values.split(',').map(str::to_owned).collect() })
    }
}

/// Task numbers as Slurm takes them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Array(pub String);

impl FromStr for Array {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |text: &str| text.parse::<u64>().ok().filter(|it| *it <= MOST_TASKS && !text.starts_with('+'));
        let is_count = |text: Option<&str>| text.is_none_or(|it| number(it).is_some_and(|it| it > 0));
        fn split(text: &str, at: char) -> (&str, Option<&str>) {
            text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
        }
        let is_range = |text| {
            let (range, step) = split(text, ':');
            let (first, last) = split(range, '-');
            is_count(step) && number(first).zip(number(last.unwrap_or(first))).is_some_and(|(a, b)| a <= b)
        };
        let (ranges, at_once) = split(text, '%');
        let is_valid = is_count(at_once) && ranges.split(',').all(is_range);
        let examples = "such as 1-20 or 1,5,9; 1-20%4 runs four at a time";
        let advice = || format!("write task numbers up to {MOST_TASKS}, {examples}");
        is_valid.then(|| Self(text.to_owned())).ok_or_else(advice)
    }
}

/// What a job has from the cluster that it is submitted to.
pub struct Placement<'a> {
    pub fit: Fit,
    /// Just these of its tasks, if any.
    pub tasks: &'a [u32],
    pub after: &'a [String],
    pub has_terminal: bool,
    pub volumes: Vec<String>,
    pub environment: &'a Environment,
    /// On the master. Empty without secrets.
    pub secrets_file: String,
    /// Tells this submission from others.
    pub id: &'a str,
    pub deadline: Option<DeadlineTerms>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Job {
    pub command: Vec<Word>,
    pub setup: Option<Word>,
    pub image: Option<ContainerImage>,
    pub nodes: u32,
    pub cpus: Option<u32>,
    pub array: Option<Array>,
    pub sweeps: Vec<Sweep>,
    pub name: Option<String>,
    pub time: Option<Span>,
    pub memory: Option<Memory>,
    pub sbatch: Vec<String>,
}

impl Job {
    pub fn check(&self) -> Result<()> {
        for (index, sweep) in self.sweeps.iter().enumerate() {
            if self.sweeps[..index].iter().any(|other| other.name == sweep.name) {
                return Err(Error::usage(format!("{} is swept twice", sweep.name))
                    .hint("give all of its values at once"));
            }
        }
        if self.sweep_size() > MOST_TASKS {
            return Err(Error::usage(format!("that sweep has more than {MOST_TASKS} tasks"))
                .hint("sweep fewer values"));
        }
        Ok(())
    }

    /// All that the job's name and script are made of.
    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        let values = self.sweeps.iter().flat_map(|sweep| &sweep.values).chain(&self.name).chain(&self.sbatch);
        self.command.iter().chain(&self.setup).map(|word| word.as_os_str()).chain(values.map(OsStr::new))
    }

    /// 1 without a sweep.
    fn sweep_size(&self) -> u64 {
        self.sweeps.iter().map(|sweep| sweep.values.len() as u64).fold(1, u64::saturating_mul)
    }

    /// None without a sweep.
    pub fn sweep_tasks(&self) -> RangeInclusive<u64> {
        1..=if self.sweeps.is_empty() { 0 } else { self.sweep_size() }
    }

    /// The values of the task with this number, from 1. The last sweep changes fastest, as in the script.
    pub fn values(&self, task: u64) -> Vec<(&str, &str)> {
        let values = self.with_periods().map(|(Sweep { name, values }, period)| {
            (name.as_str(), values[(task.saturating_sub(1) / period) as usize % values.len()].as_str())
        });
        values.collect()
    }

    /// Each sweep, with how many tasks in a row have the same value of it.
    fn with_periods(&self) -> impl Iterator<Item = (&Sweep, u64)> {
        self.sweeps.iter().scan(self.sweep_size(), |period, sweep| {
            *period /= sweep.values.len() as u64;
            Some((sweep, *period))
        })
    }

    /// A program that starts its own ranks runs on the first node alone.
    fn is_launcher(&self) -> bool {
        let first = self.command[0].to_string_lossy();
        ["mpirun", "mpiexec", "srun"].contains(&first.split(' ').next().unwrap_or_default())
    }

    /// Such as `lr=0.1 seed=2`. Empty without a sweep.
    pub fn label(&self, task: u64) -> String {
        Vec::from_iter(self.values(task).iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    pub fn is_array(&self) -> bool {
        self.array.is_some() || !self.sweeps.is_empty()
    }

    fn slurm_name(&self) -> String {
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| Vec::from_iter(self.command.iter().map(Word::to_text)).join(" "));
        format!("{:.60}", name.replace(|c: char| c.is_control() || c == '|', " "))
    }

    /// As `--array` takes them.
    fn task_list(&self, only: &[u32]) -> Option<String> {
        if only.is_empty() {
            let swept = (!self.sweeps.is_empty()).then(|| format!("1-{}", self.sweep_size()));
            return self.array.clone().map(|array| array.0).or(swept);
        }
        let runs = only
            .chunk_by(|one, next| one + 1 == *next)
            .map(|run| format!("{}-{}", run[0], run[run.len() - 1]));
        let at_once = self.array.as_ref().and_then(|Array(text)| Some(&text[text.find('%')?..]));
        Some(Vec::from_iter(runs).join(",") + at_once.unwrap_or_default())
    }

    pub fn sbatch_flags(&self, Placement { fit, deadline, tasks: only, .. }: &Placement) -> Vec<String> {
        let Fit { gpus, cpus, excluded, .. } = fit;
        let tasks = if self.is_launcher() { 1.max(*gpus) } else { 1 };
        let flags = [
            Some(format!("--job-name={}", self.slurm_name())),
            Some(format!("--nodes={}", self.nodes)),
            Some(format!("--ntasks-per-node={tasks}")),
            (*gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
            (!excluded.is_empty()).then(|| format!("--exclude={}", excluded.join(","))),
            cpus.map(|cpus| format!("--cpus-per-task={}", cpus.div_ceil(tasks))),
            self.memory.map(|memory| format!("--mem={memory}")),
            self.time.map(|time| format!("--time={}", time.0.as_secs().div_ceil(60))),
            deadline.as_ref().map(|terms| format!("--comment={}", terms.to_comment())),
            self.task_list(only).map(|tasks| format!("--array={tasks}")),
        ];
        flags.into_iter().flatten().chain(self.sbatch.iter().cloned()).collect()
    }

    pub fn script(&self, placement: &Placement) -> String {
        let mut lines = vec!["#!/bin/bash".to_owned(), "variables=() values=() label=".to_owned()];
        let mut names: Vec<&str> = Vec::new();
        for (sweep, period) in self.with_periods() {
            let values: Vec<String> = sweep.values.iter().map(shell::quote).collect();
            lines.push(format!("all=({})", values.join(" ")));
            let index = format!("(SLURM_ARRAY_TASK_ID - 1) / {period} % {}", values.len());
            lines.push(format!("values+=(\"${{all[{index}]}}\")"));
            lines.push(format!("variables+=(\"{}=${{values[-1]}}\") label=${{variables[*]}}", sweep.name));
            names.push(&sweep.name);
        }
        let is_taken = names.contains(&TASK) || placement.environment.pairs().any(|(name, _)| name.0 == TASK);
        if self.array.is_some() || (self.is_array() && !is_taken) {
            let number = "$SLURM_ARRAY_TASK_ID";
            lines.push(format!("values+=(\"{number}\") variables+=(\"{TASK}={number}\")"));
            names.push(TASK);
        }
        lines.push(format!("make_command() {{ command=({}); }}", self.command_words(&names)));
        lines.push(format!("is_launcher={} has_terminal={}", self.is_launcher(), placement.has_terminal));
        lines.extend(self.settings(placement));
        lines.join("\n") + "\n" + include_str!("scripts/job.sh")
    }

    /// For bash, once it knows the task's values and the words that enter the container.
    fn command_words(&self, names: &[&str]) -> String {
        const CONTAINER: &str = r#""${container[@]}""#;
        let is_split = self.is_launcher() && self.image.is_some();
        let outside = |words: &[&str]| if is_split { launcher_words(words) } else { 0 };
        let [line] = &self.command[..] else {
            let value = |index| format!("\"${{values[{index}]}}\"");
            let mut words = Vec::from_iter(self.command.iter().map(|word| fill(word, names, value)));
            let typed = Vec::from_iter(self.command.iter().map(|word| word.to_str().unwrap_or_default()));
            words.insert(outside(&typed), CONTAINER.into());
            return words.join(" ");
        };
        // A line for the shell refers to the variable, so that a value is never read as code.
        let variable = |index: usize| shell::quote(format!("\"${{{}}}\"", names[index]));
        let Some(text) = line.to_str().filter(|_| is_split) else {
            return format!(r#"{CONTAINER} "${{shell[@]}}" {}"#, fill(line, names, variable));
        };
        let words = Vec::from_iter(text.split_whitespace());
        let program =
            words[..outside(&words)].iter().fold(text, |rest, word| &rest.trim_start()[word.len()..]);
        let line = format!("{} \"$@\"{program}", &text[..text.len() - program.len()]);
        format!("/bin/bash -c {} bash {CONTAINER}", fill(line.as_ref(), names, variable))
    }

    fn settings(&self, Placement { environment, volumes, secrets_file, id, .. }: &Placement) -> Vec<String> {
        // Hiding a shorter value would garble the output, and give the value away too.
        const SHORTEST_MASKED: usize = 4;
        fn list(items: impl Iterator<Item = impl AsRef<OsStr>>) -> String {
            format!("({})", Vec::from_iter(items.map(shell::quote)).join(" "))
        }
        let pairs = environment.variables.0.iter().map(|(name, value)| format!("{name}={value}"));
        let masked = environment.secrets.iter().filter(|(_, value)| value.len() >= SHORTEST_MASKED);
        let shell: &[&str] = match self.image {
            Some(_) => &["sh", "-c", r#"command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0""#],
            None => &["/bin/bash", "-c"],
        };
        let settings = [
            ("gcluster_environment", list(pairs)),
            ("secrets_file", shell::quote(secrets_file)),
            ("masked", list(masked.map(|(name, _)| &name.0))),
            ("mask", shell::quote(include_str!("scripts/mask.pl"))),
            ("job_name", shell::quote(self.name.as_ref().map(|_| self.slurm_name()).unwrap_or_default())),
            ("setup", shell::quote(self.setup.clone().unwrap_or_default().0)),
            ("set_up_job", shell::quote(include_str!("scripts/set-up-job.sh"))),
            ("submission", shell::quote(id)),
            ("image", shell::quote(self.image.as_ref().map(ContainerImage::file).unwrap_or_default())),
            ("volumes", list(volumes.iter())),
            ("shell", list(shell.iter())),
        ];
        settings.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// One word of bash, in which each `{name}` has become `reference` to that name's index in the list.
fn fill(word: &OsStr, names: &[&str], reference: impl Fn(usize) -> String) -> String {
    let (bytes, mut filled) = (word.as_bytes(), String::new());
    let placeholders = Vec::from_iter(names.iter().map(|name| format!("{{{name}}}")));
    let mut copied = 0;
    for at in (0..bytes.len()).filter(|at| !bytes[..*at].ends_with(b"$")) {
        if let Some(index) = placeholders.iter().position(|it| bytes[at..].starts_with(it.as_bytes())) {
            filled += &(shell::quote(OsStr::from_bytes(&bytes[copied..at])) + &reference(index));
            copied = at + placeholders[index].len();
        }
    }
    filled + &shell::quote(OsStr::from_bytes(&bytes[copied..]))
}
