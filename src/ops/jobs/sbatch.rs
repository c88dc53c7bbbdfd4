//! `run --sbatch`: flags that gcluster passes on.

use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct SbatchFlags(pub Vec<String>);

/// Those with which `run` could not follow the job: each with its letter, and what to do instead.
const REFUSED: [(&str, &str, &str); 11] = [
    ("output", "o", "`gcluster logs` prints the output"),
    ("error", "e", "`gcluster logs` prints the output"),
    ("array", "a", "use --array or --sweep"),
    ("chdir", "D", "use --chdir"),
    ("wrap", "", "put the command after `--`"),
    ("wait", "W", "`run` waits unless you add --detach"),
    ("test-only", "", "run `sbatch` itself on the master"),
    ("quiet", "Q", "use --quiet"),
    ("help", "h", "run `sbatch` itself on the master"),
    ("usage", "", "run `sbatch` itself on the master"),
    ("version", "V", "run `sbatch` itself on the master"),
];

impl FromStr for SbatchFlags {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).ok_or("a quote is not closed")?;
        let mut may_be_value = false;
        for word in &words {
            // sbatch takes the beginning of a flag's name for all of it.
            let long = word.strip_prefix("--").and_then(|flag| flag.split('=').next());
            let is_it = |name: &str, letter: &str| match long {
                Some(long) => long.len() > 1 && name.starts_with(long),
                None => !letter.is_empty() && word.strip_prefix('-').is_some_and(|it| it.starts_with(letter)),
            };
            if let Some((name, _, advice)) = REFUSED.iter().find(|(name, letter, _)| is_it(name, letter)) {
                return Err(format!("--{name} cannot be passed on; {advice}"));
            } else if word == "--" || !(word.starts_with('-') || may_be_value) {
                return Err(format!("{word:?} is not a flag; write such as '--exclusive --nice=10'"));
            }
            may_be_value = word.starts_with('-') && !word.contains('=');
        }
        Ok(Self(words))
    }
}

#[cfg(test)]
mod tests {
    use super::SbatchFlags;

    #[test]
    fn flags_pass_unless_they_would_lose_the_job() {
        let words =
            "--exclusive -w node001 --comment='a b' --wait-all-nodes=1".parse::<SbatchFlags>().unwrap().0;
        assert_eq!(words, ["--exclusive", "-w", "node001", "--comment=a b", "--wait-all-nodes=1"]);
        for text in ["-olog", "--out=log", "--array 1-2", "exclusive", "--nice=1 x.sh", "'--nice", "-- x"] {
            assert!(text.parse::<SbatchFlags>().is_err(), "{text}");
        }
    }
}
