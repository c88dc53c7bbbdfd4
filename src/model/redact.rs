//! Takes secrets and keys out of text that may be sent to someone else.

use std::ffi::OsString;

use regex_lite::Regex;

const MARK: &str = "[removed]";
/// Each with what stays of a match.
const PATTERNS: [(&str, &str); 7] = [
    (r"(?s)-----BEGIN [A-Z ]+-----.*?(-----END [A-Z ]+-----|\z)", ""),
    (r"\b(ssh-(ed25519|rsa|dss)|ecdsa-sha2-\w+) AAAA[\w+/=]+", "$1 "),
    (r"(://)[^/\s]*@", "$1"),
    (r#"(://[^\s?"]+\?)[^\s"]+"#, "$1"),
    (r"\b((AKIA|ASIA)[A-Z0-9]{16}|(hf|gh[pousr]|github_pat)_\w{20,}|sk-[\w-]{20,}|ya29\.[\w.-]+)", ""),
    (r"(?i)\b(bearer|basic) [\w.+/=-]{8,}", "$1 "),
    (
        r#"(?i)((secret|token|passw(or)?d|credential|api[_-]?key|access[_-]?key)\w*\\?["']?\s*[=:]\s*)("[^"\n]*"|'[^'\n]*'|\S+)"#,
        "$1",
    ),
];

pub struct Redactor {
    /// Values that are known to be secret.
    values: Vec<String>,
    patterns: Vec<(Regex, &'static str)>,
}

pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let words = ["secret", "token", "passw", "credential", "api_key", "apikey", "access_key"];
    words.iter().any(|word| name.contains(word))
}

impl Redactor {
    /// Knows the secrets among these variables.
    pub fn new(environment: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let variables = environment.filter(|(name, _)| is_secret_name(&name.to_string_lossy()));
        let values = variables.filter_map(|(_, value)| value.into_string().ok());
        let patterns = PATTERNS.iter().filter_map(|(pattern, kept)| Some((Regex::new(pattern).ok()?, *kept)));
        Self { values: Vec::new(), patterns: patterns.collect() }
            .knowing(values.filter(|value| !value.starts_with('/') && value.len() > 11))
    }

    pub fn knowing(mut self, values: impl IntoIterator<Item = String>) -> Self {
        // A shorter one would be found in any text.
        self.values.extend(values.into_iter().filter(|value| value.len() > 3));
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        self
    }

    pub fn apply(&self, text: &str) -> String {
        let text = self.values.iter().fold(text.to_owned(), |text, value| text.replace(value, MARK));
        self.patterns.iter().fold(text, |text, (pattern, kept)| {
            pattern.replace_all(&text, format!("{kept}{MARK}")).into_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Redactor;

    #[test]
    fn each_kind_of_secret_goes_and_its_context_stays() {
        let redactor = Redactor::new(std::iter::empty()).knowing(["hunter2".to_owned(), String::new()]);
        for (text, left) in [
            (
                "a -----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n-----END OPENSSH PRIVATE KEY----- z",
                "a [removed] z",
            ),
            ("cut -----BEGIN RSA PRIVATE KEY-----\nb3Bl", "cut [removed]"),
            ("ssh-ed25519 AAAAC3Nz+/a= me", "ssh-ed25519 [removed] me"),
            ("https://me:p@ss@host/a?sig=1 next", "https://[removed]host/a?[removed] next"),
            ("id AKIAIOSFODNN7EXAMPLE, hf_abcdefghijklmnopqrstuvwx", "id [removed], [removed]"),
            ("Authorization: Bearer abc.def-123", "Authorization: Bearer [removed]"),
            ("WANDB_API_KEY=abc def", "WANDB_API_KEY=[removed] def"),
            ("\"password\": \"two words\", x", "\"password\": [removed], x"),
            ("said hunter2!", "said [removed]!"),
            ("ec2:RunInstances 400 InvalidParameterValue", "ec2:RunInstances 400 InvalidParameterValue"),
        ] {
            assert_eq!(redactor.apply(text), left);
        }
    }
}
