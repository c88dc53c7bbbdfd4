//! A job that must end by a certain time. Times are in seconds, on the provider's clock.

use serde::{Deserialize, Serialize};

use super::Report;

const FORMAT: u32 = 1;
/// Starts the job's comment in Slurm. The slurm plugin and the master's scripts know it too.
const MARK: &str = "gcluster-deadline";

/// What `run --deadline` has asked for. Slurm keeps it with the job, so neither can exist without the other.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct DeadlineTerms {
    pub submitted: i64,
    pub due: i64,
    pub work: i64,
    /// The work that each move is taken to lose.
    pub loss: i64,
    /// Those that sell the workers on spot, best first.
    pub zones: Vec<String>,
    /// Dollars an hour for all of the workers.
    pub spot_price: f64,
    pub on_demand_price: f64,
}

impl DeadlineTerms {
    pub fn to_comment(&self) -> String {
        format!("{MARK} {FORMAT} {}", serde_json::json!(self))
    }

    fn from_comment(comment: &str) -> Option<Self> {
        serde_json::from_str(comment.strip_prefix(&format!("{MARK} {FORMAT} "))?).ok()
    }
}

/// What a job says of itself, as shares of its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobProgress {
    pub done: f64,
    /// In its last checkpoint.
    pub saved: Option<f64>,
}

impl JobProgress {
    /// One or two of `0.42`, `42%` and `420/1000`.
    pub fn parse(line: &str) -> Option<Self> {
        let share = |word: &str| {
            let (part, whole) =
                word.strip_suffix('%').map(|it| (it, "100")).or(word.split_once('/')).unwrap_or((word, "1"));
            Some(part.parse::<f64>().ok()? / whole.parse::<f64>().ok()?).filter(|it| (0.0..=1.0).contains(it))
        };
        match Vec::from_iter(line.split_whitespace())[..] {
            [done] => Some(Self { done: share(done)?, saved: None }),
            [done, saved] => Some(Self { done: share(done)?, saved: Some(share(saved)?.min(share(done)?)) }),
            _ => None,
        }
    }
}

/// What the master reports of such a job, while it is in the queue.
#[derive(Clone, Debug)]
pub struct DueJob {
    pub id: String,
    pub terms: DeadlineTerms,
    pub is_running: bool,
    /// For how long it has run each time, the last included.
    pub runs: Vec<i64>,
    /// The first line of its progress file.
    pub progress: String,
    /// How often spot has been asked for, and when last.
    pub tries: u32,
    pub last_try: i64,
}

impl DueJob {
    pub fn from_report(report: &Report) -> Option<Self> {
        let text = |name: &str| report.get(name).map_or("", String::as_str);
        let numbers = |name| Vec::from_iter(text(name).split_whitespace().flat_map(str::parse::<i64>));
        let (tries, last_try) = match numbers("tries")[..] {
            [tries, last_try] => (tries as u32, last_try),
            _ => (0, 0),
        };
        Some(Self {
            id: report.get("job")?.clone(),
            terms: DeadlineTerms::from_comment(text("comment"))?,
            is_running: text("state") == "RUNNING",
            runs: numbers("runs"),
            progress: text("progress").to_owned(),
            tries,
            last_try,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_a_share_in_any_of_three_forms() {
        for line in ["0.5 0.25", "50% 25%\r", " 500/1000\t250/1000 "] {
            assert_eq!(
                JobProgress::parse(line),
                Some(JobProgress { done: 0.5, saved: Some(0.25) }),
                "{line}"
            );
        }
        assert_eq!(JobProgress::parse("1"), Some(JobProgress { done: 1.0, saved: None }));
        for line in ["", "42", "0/0", "nan", "-1%", "step 3", "0,5", "0.1 0.1 0.1"] {
            assert_eq!(JobProgress::parse(line), None, "{line}");
        }
    }

    #[test]
    fn the_comment_of_format_1_is_read() {
        let comment = r#"gcluster-deadline 1 {"submitted":1,"due":9,"work":5,"loss":2,"zones":["a"],"spot_price":0.5,"on_demand_price":2.0}"#;
        let terms = DeadlineTerms::from_comment(comment).unwrap();
        assert_eq!((terms.due, terms.work, terms.loss, terms.spot_price), (9, 5, 2, 0.5));
        assert_eq!(DeadlineTerms::from_comment(&terms.to_comment()), Some(terms));
        assert_eq!(DeadlineTerms::from_comment(&comment.replace(" 1 ", " 2 ")), None);
    }
}
