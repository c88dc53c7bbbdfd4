//! What `run` stores on the master for each job, so that it can be shown and submitted again.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::model::{Commit, Error, ErrorContext, Result, VariableName, Variables};

pub const FORMAT: u32 = 1;

/// `~/.gcluster/logs/ID.json`, on one line. Scripts search its text for some of the fields.
#[derive(Clone, Deserialize, Serialize)]
pub struct JobRecord {
    pub format: u32,
    /// The first job of all that repeat one another.
    pub rerun_of: Option<u32>,
    pub submission: String,
    pub snapshot: Option<String>,
    /// As scripts take it.
    pub folder: Word,
    pub commit: Option<Commit>,
    pub job: Job,
    pub gpus: u32,
    pub gpu_model: Option<String>,
    pub variables: Variables,
    /// Only their names, and the files on the user's machine that may have their values.
    pub secrets: Vec<VariableName>,
    pub env_files: Vec<Word>,
    pub has_cpu_share: bool,
    pub has_deadline: bool,
    pub has_terminal: bool,
}

impl JobRecord {
    pub fn parse(job: u32, json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        if serde_json::from_str(json).is_ok_and(|it: Version| it.format > FORMAT) {
            return Err(
                Error::failed(format!("a newer gcluster submitted job {job}")).hint("upgrade gcluster")
            );
        }
        serde_json::from_str(json).context(format!("~/.gcluster/logs/{job}.json on the master is damaged"))
    }
}

/// Any bytes. JSON has them as a string if they are text.
#[derive(Clone, Default, Deserialize, Serialize, derive_more::Deref)]
#[serde(from = "StoredWord", into = "StoredWord")]
pub struct Word(pub OsString);

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum StoredWord {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Word> for StoredWord {
    fn from(Word(word): Word) -> Self {
        word.into_string().map_or_else(|word| Self::Bytes(word.as_bytes().to_vec()), Self::Text)
    }
}

impl From<StoredWord> for Word {
    fn from(stored: StoredWord) -> Self {
        match stored {
            StoredWord::Text(text) => Self(text.into()),
            StoredWord::Bytes(bytes) => Self(OsString::from_vec(bytes)),
        }
    }
}

impl Word {
    pub fn to_text(&self) -> String {
        self.to_string_lossy().into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::JobRecord;

    const STORED: &str = concat!(
        r#"{"format":1,"rerun_of":3,"submission":"0123456789abcdef","snapshot":"0123456789abcdee","#,
        r#""folder":"./.gcluster/snapshots/0123456789abcdee/p","commit":{"id":"a977","is_clean":false},"#,
        r#""job":{"command":["cat",[233]],"setup":"make","image":"docker://a","nodes":1,"cpus":2,"array":null,"#,
        r#""sweeps":[{"name":"lr","values":["1"]}],"name":"a","time":"1h","memory":"512M","sbatch":["--nice"]},"#,
        r#""gpus":1,"gpu_model":"L4","variables":{"A":"1"},"secrets":["TOKEN"],"env_files":["/a/.env"],"#,
        r#""has_cpu_share":false,"has_deadline":false,"has_terminal":false}"#
    );

    #[test]
    fn format_1_opens_whole_and_a_newer_one_is_refused() {
        assert_eq!(serde_json::to_string(&JobRecord::parse(1, STORED).unwrap()).unwrap(), STORED);
        let newer = JobRecord::parse(1, &STORED.replace(r#""format":1"#, r#""format":2"#));
        assert_eq!(newer.err().unwrap().hints, ["upgrade gcluster"]);
    }
}
