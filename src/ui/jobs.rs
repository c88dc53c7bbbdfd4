//! One job in full, and the table of `results`.

use serde_json::Value;

use super::limits::clock;
use super::{or_dash, row, table};
use crate::model::{Column, JobDetails, ListedJob, ResultRow, csv, result_columns, text, to_number};

fn dollars(cost: Option<f64>) -> String {
    cost.map_or("unknown".to_owned(), |cost| format!("${cost:.4}"))
}

fn label(details: &JobDetails) -> String {
    let pairs =
        details.values.iter().map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
    Vec::from_iter(pairs).join(" ")
}

/// What its tasks have in common, and then each attempt. None without details.
pub fn details(jobs: &[ListedJob]) -> Option<String> {
    let tasks = Vec::from_iter(jobs.iter().filter_map(|job| Some((job, job.details.as_ref()?))));
    let (first, all) = (tasks.first()?.1, tasks.iter().map(|it| it.1));
    let command = match &first.command[..] {
        [line] => line.clone(),
        words => {
            let is_plain = |word: &str| {
                !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "{}=/.,:+-_@%".contains(c))
            };
            let quoted = words.iter().map(|word| {
                if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
            });
            Vec::from_iter(quoted).join(" ")
        }
    };
    let state = if first.is_clean == Some(true) { "clean" } else { "with changes that were not committed" };
    let kind = match first.snapshot {
        Some("pruned") => " (a snapshot, since pruned)",
        Some(_) => " (a snapshot)",
        None => "",
    };
    let changed = all.clone().filter_map(|it| it.changed_by_sync).max();
    let reruns = Vec::from_iter(all.clone().flat_map(|it| it.reruns.clone()));
    let facts = [
        ("Command", Some(command)),
        ("Set-up", first.setup.clone()),
        ("Image", first.image.clone()),
        ("Commit", first.commit.as_ref().map(|commit| format!("{commit}, {state}"))),
        ("Folder", Some(format!("{}{kind}", first.folder))),
        (
            "Warning",
            changed.map(|time| format!("a sync changed its files at {}, before it had ended", clock(time))),
        ),
        ("Submitted", all.clone().filter_map(|it| it.submitted).min().map(clock)),
        (
            "Ended",
            all.clone()
                .map(|it| it.ended)
                .collect::<Option<Vec<_>>>()
                .and_then(|it| it.into_iter().max())
                .map(clock),
        ),
        ("Cost", Some(format!("{}, as its share of its nodes", dollars(all.map(|it| it.cost).sum())))),
        ("Rerun of", first.rerun_of.clone()),
        ("Reruns", (!reruns.is_empty()).then(|| reruns.join(", "))),
    ];
    let facts = facts.into_iter().filter_map(|(name, fact)| {
        Some(format!("{name:11}{}\n", text::printable(&fact?).replace('\n', " ")))
    });

    let mut rows = Vec::new();
    for (job, details) in tasks {
        let values = or_dash(Some(label(details)).filter(|it| !it.is_empty()));
        for (number, attempt) in (1..).zip(&details.attempts) {
            let took = attempt.ended.zip(attempt.started).map(|(end, start)| text::span(end - start));
            let gpus = attempt
                .gpu_model
                .iter()
                .fold(attempt.gpus.to_string(), |count, model| format!("{model}:{count}"));
            let (started, end) =
                (attempt.started.map(clock), attempt.why_ended.as_ref().unwrap_or(&attempt.state));
            rows.push(row![
                job.id,
                values,
                number,
                or_dash(started),
                or_dash(took),
                attempt.nodes.join(","),
                gpus,
                attempt.cpus,
                dollars(attempt.cost),
                end
            ]);
        }
        if details.attempts.is_empty() {
            rows.push(row![job.id, values, "-", "-", "-", "-", or_dash(details.gpus), "-", "-", job.state]);
        }
    }
    let header = ["JOB", "VALUES", "ATTEMPT", "STARTED", "TOOK", "NODES", "GPUS", "CPUS", "COST", "END"];
    Some(format!("\n{}\n{}", String::from_iter(facts), table(&header, rows)))
}

/// Numbers have six figures here, and all of them in CSV and JSON.
pub fn results_table(rows: &[ResultRow]) -> String {
    const LONGEST_TEXT: usize = 40;
    let mut columns = result_columns(rows);
    columns.retain(|(_, column)| *column != Column::Problem || rows.iter().any(|row| row.problem.is_some()));
    let cell = |row: &ResultRow, column: &Column| match (row.cell(column), column) {
        (_, Column::Cost) => dollars(row.cost),
        (Value::Null, Column::Problem) => String::new(),
        (Value::Null, _) => "-".to_owned(),
        (Value::String(text), Column::Metric(_)) => {
            console::truncate_str(&text::printable(&text), LONGEST_TEXT, "…").into_owned()
        }
        (Value::String(text), _) => text,
        (Value::Number(number), _) if number.is_f64() => {
            or_dash(to_number(&format!("{:.5e}", number.as_f64().unwrap_or_default())))
        }
        (other, _) => other.to_string(),
    };
    let heading = |(name, column): &(String, Column)| match column {
        Column::Swept(_) | Column::Metric(_) => {
            format!("{:.LONGEST_TEXT$}", text::printable(name).replace('\n', " "))
        }
        _ => name.to_uppercase(),
    };
    let cells = rows.iter().map(|row| columns.iter().map(|(_, column)| cell(row, column)).collect());
    table(&Vec::from_iter(columns.iter().map(heading)), cells)
}

pub fn results_csv(rows: &[ResultRow]) -> String {
    let cell = |value: Value| match value {
        Value::Null => String::new(),
        Value::String(text) if to_number(&text).is_some() => text,
        Value::String(text) => csv::text_cell(&text::printable(&text)),
        other => other.to_string(),
    };
    let columns = result_columns(rows);
    let header = Vec::from_iter(columns.iter().map(|(name, _)| cell(name.as_str().into())));
    let rows =
        rows.iter().map(|row| Vec::from_iter(columns.iter().map(|(_, column)| cell(row.cell(column)))));
    Vec::from_iter([header].into_iter().chain(rows).map(|cells| cells.join(","))).join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rows() -> [ResultRow; 1] {
        let metrics =
            json!({ "=A1": "=1+1", "b": " @x", "c": -0.123456789, "d": "\u{1b}[2J-x", "e": "a;=\"b\"\n" });
        let values = json!({ "shift": "-1" }).as_object().unwrap().clone();
        [ResultRow {
            id: "1_1".into(),
            values,
            metrics: metrics.as_object().unwrap().clone(),
            ..ResultRow::default()
        }]
    }

    #[test]
    fn text_from_a_job_stays_text_in_a_spreadsheet() {
        let expected = "job,shift,state,cost,'=A1,b,c,d,e,problem\n1_1,-1,,,'=1+1,' @x,-0.123456789,'-x,\"a;=\"\"b\"\"\n\",";
        assert_eq!(results_csv(&rows()), expected);
    }

    #[test]
    fn the_table_has_one_line_for_a_task_and_no_escape() {
        let table = results_table(&rows());
        assert!(
            table.lines().count() == 2 && table.contains(" -0.123457 ") && !table.contains('\u{1b}'),
            "{table}"
        );
    }
}
