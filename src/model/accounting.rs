//! What Slurm knows of each task of a job, and of each attempt at it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};

use super::{Hosts, job_exit_code, job_state};

/// One stay of a task on its nodes. Times are the master's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Attempt {
    pub state: String,
    pub exit_code: Option<u8>,
    #[serde(serialize_with = "as_timestamp")]
    pub started: Option<i64>,
    #[serde(serialize_with = "as_timestamp")]
    pub ended: Option<i64>,
    pub nodes: Vec<String>,
    /// On each node.
    pub gpus: u32,
    pub cpus: u32,
    /// In words, once it has ended.
    pub why_ended: Option<String>,
    pub instance_type: Option<String>,
    pub gpu_model: Option<String>,
    pub cost: Option<f64>,
    /// A requeue sets it anew, so it tells attempts apart.
    #[serde(skip)]
    submitted: i64,
}

pub fn as_timestamp<S: Serializer>(second: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    second.and_then(|it| jiff::Timestamp::from_second(it).ok()).map(|it| it.to_string()).serialize(serializer)
}

/// A job, or one task of an array.
#[derive(Clone, Debug, Default)]
pub struct JobTask {
    pub job: u32,
    pub number: Option<u32>,
    pub folder: String,
    /// The `sbatch` or `srun` line.
    pub submit_line: String,
    /// Oldest first, and never empty. The last may be yet to start.
    pub attempts: Vec<Attempt>,
}

impl JobTask {
    pub fn id(&self) -> String {
        self.number.map_or(self.job.to_string(), |number| format!("{}_{number}", self.job))
    }

    pub fn latest(&self) -> &Attempt {
        &self.attempts[self.attempts.len() - 1]
    }

    pub fn submitted(&self) -> i64 {
        self.attempts[0].submitted
    }

    pub fn has_ended(&self) -> bool {
        self.latest().exit_code.is_some()
    }

    /// None if any attempt's is unknown.
    pub fn cost(&self) -> Option<f64> {
        self.attempts.iter().filter(|it| it.started.is_some()).try_fold(0.0, |sum, it| Some(sum + it.cost?))
    }
}

/// As `read-jobs.sh` prints it.
#[derive(Default)]
pub struct Accounting {
    pub now: i64,
    pub home: String,
    pub tasks: BTreeMap<(u32, Option<u32>), JobTask>,
    /// What `run` has stored for each of its jobs, as JSON.
    pub records: BTreeMap<u32, String>,
    /// When a sync has changed a job's files while it was in the queue.
    pub syncs: Vec<(u32, i64)>,
    pub snapshots: BTreeSet<String>,
    /// Each node's GPUs and CPUs.
    pub shapes: BTreeMap<String, (u32, u32)>,
}

/// Of `12` or `12_3`.
pub fn split_job_id(id: &str) -> Option<(u32, Option<u32>)> {
    match id.split_once('_') {
        Some((job, number)) => Some((job.parse().ok()?, Some(number.parse().ok()?))),
        None => Some((id.parse().ok()?, None)),
    }
}

/// Of Slurm's `[1,4-8:2%3]`.
pub fn task_numbers(text: &str) -> Vec<u32> {
    let range = |text: &str| {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((first.parse().ok()?..=last.parse::<u32>().ok()?).step_by(step.parse::<usize>().ok()?.max(1)))
    };
    text.trim_matches(['[', ']'])
        .split('%')
        .take(1)
        .flat_map(|it| it.split(','))
        .filter_map(range)
        .flatten()
        .collect()
}

impl Accounting {
    pub fn parse(text: &str) -> Self {
        let (mut all, mut over127, mut closings) = (Self::default(), BTreeSet::new(), Vec::new());
        let (mut folder, mut submit_line) = ("", "");
        for line in text.lines() {
            match Vec::from_iter(line.split('\x1f'))[..] {
                ["master", now, home] => {
                    (all.now, all.home) = (now.parse().unwrap_or_default(), home.to_owned())
                }
                ["record", job, json] => {
                    all.records.extend(job.parse().ok().map(|job| (job, json.to_owned())))
                }
                ["synced", job, time] => all.syncs.extend(job.parse().ok().zip(time.parse().ok())),
                ["snapshot", id] => drop(all.snapshots.insert(id.to_owned())),
                ["over127", id] => drop(over127.insert(id)),
                ["node", name, gpus, cpus] => all
                    .shapes
                    .extend(gpus.parse().ok().zip(cpus.parse().ok()).map(|shape| (name.to_owned(), shape))),
                ["closed", node, time, reason] => {
                    closings.extend(time.parse().map(|time: i64| (node, time, reason)))
                }
                ["from", new_folder, new_line] => (folder, submit_line) = (new_folder, new_line),
                ["attempt", id, state, code, submitted, started, ended, nodes, resources] => {
                    let mut attempt =
                        Attempt::new(state, code, [submitted, started, ended], nodes, resources);
                    attempt.exit_code =
                        attempt.exit_code.map(|code| match state == "FAILED" && over127.contains(id) {
                            true => code | 128,
                            false => code,
                        });
                    all.add(id, &attempt, folder, submit_line);
                }
                _ => {}
            }
        }
        for task in all.tasks.values_mut() {
            task.attempts.sort_by_key(|it| it.submitted);
            for index in 0..task.attempts.len() {
                let next = task.attempts.get(index + 1).map(|it| it.submitted);
                task.attempts[index].explain(next, &closings);
            }
        }
        all
    }

    /// Of two lines for one attempt, the later counts, unless the earlier has its end: a restart of Slurm loses facts.
    fn add(&mut self, id: &str, attempt: &Attempt, folder: &str, submit_line: &str) {
        let (job, numbers) = match id.split_once('_') {
            Some((job, numbers)) => (job, Vec::from_iter(task_numbers(numbers).into_iter().map(Some))),
            None => (id, vec![None]),
        };
        let Ok(job) = job.parse() else { return };
        for number in numbers {
            let (folder, submit_line) = (folder.to_owned(), submit_line.to_owned());
            let task = self.tasks.entry((job, number)).or_insert(JobTask {
                job,
                number,
                folder,
                submit_line,
                attempts: Vec::new(),
            });
            // The history may keep a task that has started among those that never did.
            let outranks = |it: &Attempt| match attempt.started {
                None => it.started.is_some(),
                started => it.started == started && it.ended.is_some(),
            };
            let is_same = |it: &Attempt| it.submitted == attempt.submitted;
            if !task.attempts.iter().any(|it| is_same(it) && outranks(it)) {
                task.attempts.retain(|it| !is_same(it) || (it.started.is_some() && it.ended.is_some()));
                task.attempts.push(attempt.clone());
            }
        }
    }

    /// All of a job's, or the one that the id names.
    pub fn tasks_of(&self, (job, number): (u32, Option<u32>)) -> impl Iterator<Item = &JobTask> {
        let all = self.tasks.range((job, None)..=(job, Some(u32::MAX))).map(|(_, task)| task);
        all.filter(move |task| number.is_none() || task.number == number)
    }
}

impl Attempt {
    fn new(state: &str, code: &str, times: [&str; 3], nodes: &str, resources: &str) -> Self {
        const UNDER_WAY: [&str; 6] =
            ["PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", "REQUEUED"];
        let [submitted, started, ended] = times.map(|time| time.parse::<i64>().ok());
        let nodes = nodes.parse::<Hosts>().ok().filter(|_| state != "PENDING" && !nodes.starts_with("None"));
        let nodes =
            Vec::from_iter(nodes.iter().flat_map(|it| &it.0).map(|host| host.destination.to_string()));
        let each = |name: &str| {
            let count = resources.split(',').find_map(|it| it.strip_prefix(name)?.parse::<u32>().ok());
            count.unwrap_or(0).checked_div(nodes.len() as u32).unwrap_or(0)
        };
        // squeue may give the status as `wait` does.
        let code = code.parse::<u16>().map_or(code.to_owned(), |it| format!("{}:{}", it >> 8, it & 127));
        let has_ended = !UNDER_WAY.contains(&state);
        Self {
            state: job_state(state),
            exit_code: has_ended.then(|| job_exit_code(state, &code).unwrap_or(1)),
            started: started.filter(|_| !nodes.is_empty()),
            ended: ended.filter(|_| has_ended || state == "REQUEUED"),
            gpus: each("gres/gpu="),
            cpus: each("cpu="),
            nodes,
            submitted: submitted.unwrap_or_default(),
            ..Self::default()
        }
    }

    /// `next` is when it was requeued. Each closing is a node, a time, and gcluster's reason.
    fn explain(&mut self, next: Option<i64>, closings: &[(&str, i64, &str)]) {
        // A node is closed when its notice comes, or up to some minutes after its loss was felt.
        const NEAR: i64 = 300;
        if next.is_some() && self.exit_code.is_none() {
            (self.state, self.ended) = ("requeued".into(), self.ended.or(next));
        }
        let Some(ended) = self.ended else { return };
        let near = closings.iter().filter(|(node, time, _)| {
            self.nodes.iter().any(|it| it == node)
                && (time - ended).abs() < NEAR
                && Some(*time) >= self.started
        });
        let closed = near.min_by_key(|(_, time, reason)| (*reason != "eviction", (time - ended).abs()));
        self.why_ended = Some(match (self.state.as_str(), closed) {
            ("requeued" | "node_fail", Some((node, _, "eviction"))) => {
                format!("{node} was reclaimed or replaced, with notice")
            }
            ("requeued" | "node_fail", Some((node, _, "loss"))) => format!("{node} was lost"),
            ("node_fail", _) => "a node was lost".into(),
            ("requeued", _) => "it was requeued".into(),
            ("completed", _) => "it finished".into(),
            ("failed", _) => format!("it exited with status {}", self.exit_code.unwrap_or(1)),
            ("cancelled", _) => "it was cancelled".into(),
            ("timeout", _) => "it reached its time limit".into(),
            ("out_of_memory", _) => "it ran out of memory".into(),
            (state, _) => format!("it ended as {state}"),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(lines: &str) -> Accounting {
        Accounting::parse(&lines.replace('|', "\x1f"))
    }

    #[test]
    fn ranges_of_tasks_are_spelled_out() {
        assert_eq!(task_numbers("[1,4-8:2,10-11%3]"), [1, 4, 6, 8, 10, 11]);
        assert_eq!(task_numbers("7"), [7]);
    }

    #[test]
    fn the_queue_completes_a_history_that_lags() {
        let all = parse(
            "over127|5_2\nclosed|node002|1190|loss\nclosed|node002|1100|eviction\nfrom|/home/p|sbatch\n\
             attempt|5_1|REQUEUED|0:0|1000|1001|1150|node[001-002]|cpu=4,gres/gpu=2,node=2\n\
             attempt|5_2|FAILED|9:0|1000|1001|1010|node003|cpu=1,node=1\n\
             attempt|5_3|RUNNING|0:0|1000|1010|Unknown|node003|cpu=1,node=1\n\
             attempt|5_[3-5]|PENDING|0:0|1000|Unknown|Unknown|None assigned|\n\
             attempt|5_[1-2]|CANCELLED by 0|0:0|1000|None|1300|None assigned|\n\
             attempt|5_2|FAILED|0|1000|1001|1010|node003|\n\
             attempt|5_1|RUNNING|0|1150|1200|9999|node001|cpu=2,gres/gpu=1\n\
             attempt|5_4|FAILED|1792|1000|1020|1030|node003|cpu=1",
        );
        let told = all.tasks.values().flat_map(|task| {
            task.attempts.iter().map(|it| {
                format!(
                    "{} {} {:?} {}",
                    task.id(),
                    it.state,
                    it.ended,
                    it.why_ended.as_deref().unwrap_or("-")
                )
            })
        });
        let expected = [
            "5_1 requeued Some(1150) node002 was reclaimed or replaced, with notice",
            "5_1 running None -",
            "5_2 failed Some(1010) it exited with status 137",
            "5_3 running None -",
            "5_4 failed Some(1030) it exited with status 7",
            "5_5 pending None -",
        ];
        assert_eq!(Vec::from_iter(told), expected);
        let first = &all.tasks[&(5, Some(1))].attempts[0];
        assert_eq!((first.nodes.join(" "), first.gpus, first.cpus), ("node001 node002".into(), 1, 2));
    }
}
