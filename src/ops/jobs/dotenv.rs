//! The `.env` files of `--env-file`. The crates for these fill `$NAME` in, which would change a password.

use crate::model::Variables;

/// A fault comes with its line's number, and never with its text.
pub fn read(text: &str, variables: &mut Variables) -> Result<(), (usize, String)> {
    let text = text.replace('\r', "\n");
    let mut rest = text.as_str();
    loop {
        rest = rest.trim_start();
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        if line.is_empty() {
            return Ok(());
        } else if line.starts_with('#') {
            rest = after;
            continue;
        }
        let number = text[..text.len() - rest.len()].matches('\n').count() + 1;
        let (name, _) = line.split_once('=').ok_or_else(|| (number, "it has no `=`".to_owned()))?;
        let (value, after) = value(rest[name.len() + 1..].trim_start_matches([' ', '\t']))
            .map_err(|it| (number, it.into()))?;
        variables
            .set(name.strip_prefix("export ").unwrap_or(name), &value)
            .map_err(|fault| (number, fault))?;
        rest = after;
    }
}

/// The value that `text` begins with, and the lines after it. One in quotes may have several lines.
fn value(text: &str) -> Result<(String, &str), &'static str> {
    let Some(quote) = text.chars().next().filter(|c| ['"', '\''].contains(c)) else {
        let (line, after) = text.split_once('\n').unwrap_or((text, ""));
        let comment = line.find(" #").into_iter().chain(line.find("\t#")).min();
        return Ok((line[..comment.unwrap_or(line.len())].trim_end().to_owned(), after));
    };
    let (mut value, mut characters) = (String::new(), text[1..].chars());
    loop {
        match characters.next().ok_or("its quote is never closed")? {
            end if end == quote => break,
            '\\' if quote == '"' => match characters.next() {
                Some('n') => value.push('\n'),
                Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                other => value.extend(['\\'].into_iter().chain(other)),
            },
            other => value.push(other),
        }
    }
    let (line, after) = characters.as_str().split_once('\n').unwrap_or((characters.as_str(), ""));
    let is_done = line.trim().is_empty() || line.trim_start().starts_with('#');
    if is_done { Ok((value, after)) } else { Err("there is more after its closing quote") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Result<Vec<String>, (usize, String)> {
        let mut all = Variables::default();
        read(text, &mut all).map(|()| all.0.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    #[test]
    fn values_are_taken_as_written() {
        let text = "# note\n\nexport A = one two  # why\nB='x $y # z'\nC=\"l1\nl2\\n\\\"q\\\" \\d\" # c\nD=\nE=p$w#d=\rF=1";
        let expected = ["A=one two", "B=x $y # z", "C=l1\nl2\n\"q\" \\d", "D=", "E=p$w#d=", "F=1"];
        assert_eq!(pairs(text).unwrap(), expected);
    }

    #[test]
    fn a_fault_has_its_line_and_not_its_text() {
        for (text, line) in
            [("A=1\n\nhunter2", 3), ("A='hunter2\nB=2", 1), ("A=1\nB='a'hunter2", 2), ("hunter2 x=1", 1)]
        {
            let (number, fault) = pairs(text).unwrap_err();
            assert!(number == line && !fault.contains("hunter2"), "{text}: {number} {fault}");
        }
    }
}
