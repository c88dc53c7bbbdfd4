//! The numbers in a file that a job writes: JSON, or the last row of JSON Lines or CSV. Its content tells which.

use regex_lite::{Captures, Regex};
use serde_json::{Map, Value};

use super::csv;

const MOST_VALUES: usize = 200;

#[derive(Debug, Default)]
pub struct Metrics {
    /// A nested name has dots.
    pub values: Map<String, Value>,
    /// It reads on from the file's name.
    pub problem: Option<String>,
}

const HALF_WRITTEN: &str = "is half-written";
const ROW_BEFORE: &str = "has an unfinished last row, so this is the one before";

impl Metrics {
    pub fn lacking(problem: impl Into<String>) -> Self {
        Self { values: Map::new(), problem: Some(problem.into()) }
    }

    /// Unless the task `has_finished`, a last line with no newline may be cut.
    pub fn parse(bytes: &[u8], has_finished: bool) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let mut metrics = match text.trim_start().chars().next() {
            None => Self::lacking("is empty"),
            _ if text.contains('\0') => Self::lacking("is not text"),
            Some('{' | '[') => from_json(&quote_non_numbers(&text)),
            _ => from_csv(text.trim_start_matches(['\r', '\n']), has_finished),
        };
        if metrics.values.len() > MOST_VALUES {
            metrics.values = metrics.values.into_iter().take(MOST_VALUES).collect();
            metrics.problem = Some(format!("has more than these {MOST_VALUES} values"));
        } else if metrics.values.is_empty() {
            metrics.problem.get_or_insert("has no named value".into());
        }
        metrics
    }
}

/// Python writes a loss that has diverged as a bare word, which is not JSON.
fn quote_non_numbers(text: &str) -> String {
    let has_any = text.contains("NaN") || text.contains("Infinity");
    let Some(Ok(word)) = has_any.then(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#)) else {
        return text.to_owned();
    };
    let quoted =
        |found: &Captures| found.get(1).map_or(found[0].to_owned(), |it| format!("\"{}\"", it.as_str()));
    word.replace_all(text, quoted).into_owned()
}

fn from_json(text: &str) -> Metrics {
    let row = |line: &str| serde_json::from_str(line).ok().filter(Value::is_object);
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    let (document, problem) = match serde_json::from_str(text) {
        Ok(Value::Array(mut rows)) => (rows.pop(), None),
        Ok(document) => (Some(document), None),
        Err(_) if row(lines[0]).is_some() => match row(lines[lines.len() - 1]) {
            None => (lines.iter().rev().find_map(|line| row(line)), Some(ROW_BEFORE.to_owned())),
            last => (last, None),
        },
        Err(fault) if fault.is_eof() => (None, Some(HALF_WRITTEN.to_owned())),
        Err(fault) => (None, Some(format!("is not JSON: {fault}"))),
    };
    let mut values = Map::new();
    if let Some(Value::Object(document)) = document {
        flatten("", document, &mut values);
    }
    Metrics { values, problem }
}

fn flatten(prefix: &str, object: Map<String, Value>, flat: &mut Map<String, Value>) {
    for (name, value) in object {
        match value {
            Value::Object(inner) => flatten(&format!("{prefix}{name}."), inner, flat),
            Value::Array(_) | Value::Null => {}
            value => drop(flat.insert(format!("{prefix}{name}"), value)),
        }
    }
}

fn from_csv(text: &str, has_finished: bool) -> Metrics {
    // Excel's line that names the separator.
    let text = text.split_once('\n').filter(|(first, _)| first.starts_with("sep=")).map_or(text, |it| it.1);
    let unquoted: String = text.lines().next().unwrap_or_default().split('"').step_by(2).collect();
    let separator =
        [b'\t', b';', b','].into_iter().find(|it| unquoted.as_bytes().contains(it)).unwrap_or(b',');
    let mut rows = csv::read(text, separator);
    rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
    let number = |cell: &str| match separator {
        b';' => to_number(&cell.replace(',', ".")),
        _ => to_number(cell),
    };
    let Some((header, mut rows)) = rows.split_first() else { return Metrics::lacking("is empty") };
    if header.iter().all(|cell| number(cell).is_some()) {
        return Metrics::lacking("has no first row with names");
    }
    let is_open = !text.ends_with(['\n', '\r']);
    let is_cut = rows.last().is_some_and(|last| is_open && (!has_finished || last.len() < header.len()));
    rows = &rows[..rows.len() - usize::from(is_cut)];
    let Some(last) = rows.last() else {
        return Metrics::lacking(if is_cut { HALF_WRITTEN } else { "has no row" });
    };
    if last.len() != header.len() {
        return Metrics::lacking(format!(
            "has {} names, but {} values in its last row",
            header.len(),
            last.len()
        ));
    }
    // As under a title. The first column may be an index, which pandas gives no name.
    let is_unnamed = header.iter().zip(last).skip(1).any(|(name, cell)| name.is_empty() && !cell.is_empty());
    if is_unnamed || rows.iter().any(|row| row.len() > header.len()) {
        return Metrics::lacking("has no first row with a name for each column");
    }
    let cells = header.iter().zip(last).filter(|(name, cell)| !name.is_empty() && !cell.is_empty());
    let values =
        cells.map(|(name, cell)| (name.to_owned(), number(cell).unwrap_or(cell.as_str().into()))).collect();
    Metrics { values, problem: is_cut.then(|| ROW_BEFORE.to_owned()) }
}

/// None for `nan` and `inf`, which JSON has no number for.
pub fn to_number(text: &str) -> Option<Value> {
    let real = || serde_json::Number::from_f64(text.parse().ok()?).map(Value::Number);
    text.parse::<i64>().ok().map(Value::from).or_else(real)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str, has_finished: bool) -> (Value, String) {
        let Metrics { values, problem } = Metrics::parse(text.as_bytes(), has_finished);
        (values.into(), problem.unwrap_or_default())
    }

    #[test]
    fn every_form_gives_the_same_numbers() {
        for text in [
            "{\"step\": 2, \"loss\": 0.5, \"all\": [1, 2], \"none\": null}",
            "\u{feff}{\r\n \"step\": 2,\r\n \"loss\": 5e-1\r\n}\r\n",
            "[{\"step\": 1}, {\"step\": 2, \"loss\": 0.5}]",
            "{\"step\": 1}\n{\"ste\n{\"step\": 2, \"loss\": 0.5}\n\n",
            "step,loss\n1,0.9\n2,0.5",
            "\u{feff}\"step\",\"loss\",note\r\n1,0.9,\"a,\r\nb\"\r\n2, 0.5 ,\r\n,,\r\n",
            ",step,loss\r0,2,0.5\r",
            "sep=;\nstep;loss\n2;0,5\n",
            "step\tloss\n2\t.5\n",
        ] {
            assert_eq!(read(text, true), (json!({ "step": 2, "loss": 0.5 }), String::new()), "{text:?}");
        }
        let utf16 = Vec::from_iter("\u{feff}a\n1\n".encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(Metrics::parse(&utf16, true).values["a"], 1);
    }

    #[test]
    fn nested_names_and_diverged_losses_are_kept() {
        let (values, _) = read(r#"{"eval": {"loss": NaN, "gain": -Infinity}, "note": "a \" NaN"}"#, true);
        assert_eq!(values, json!({ "eval.loss": "NaN", "eval.gain": "-Infinity", "note": "a \" NaN" }));
    }

    #[test]
    fn a_cut_file_never_gives_a_wrong_number() {
        for whole in
            ["{\n \"loss\": 0.123\n}", "{\"loss\": 0.123}\n{\"loss\": 0.456}\n", "a,loss\n1,0.123\n2,0.456\n"]
        {
            for end in 0..whole.len() {
                let (values, problem) = read(&whole[..end], false);
                let is_right = values["loss"] == 0.123 || values["loss"] == 0.456;
                assert!(is_right || (values == json!({}) && !problem.is_empty()), "{:?}", &whole[..end]);
            }
        }
        assert_eq!(read("a,b\n1,2\n3", true), (json!({ "a": 1, "b": 2 }), ROW_BEFORE.into()));
    }

    #[test]
    fn what_is_wrong_is_named() {
        for (text, problem) in [
            (" \n", "is empty"),
            ("{\"a\": 1", HALF_WRITTEN),
            ("{'a': 1}", "is not JSON"),
            ("[1, 2]", "has no named value"),
            ("PK\0\0", "is not text"),
            ("1,2\n3,4\n", "has no first row with names"),
            ("Report,\na,b\n1,2\n", "has no first row with a name"),
            ("```csv\na,b\n1,2\n```\n", "has no first row with a name"),
            ("a,b\n", "has no row"),
            ("a,b\n1,2,3\n", "has 2 names, but 3 values"),
        ] {
            assert!(read(text, true).1.starts_with(problem), "{text:?}");
        }
    }
}
