//! The table of `results`: a row for each task.

use std::cmp::Ordering;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Error, Result, to_number};

#[derive(Default, Serialize)]
pub struct ResultRow {
    /// Of its latest run.
    pub id: String,
    pub task: Option<u32>,
    pub values: Map<String, Value>,
    pub state: String,
    pub exit_code: Option<u8>,
    pub cost: Option<f64>,
    pub metrics: Map<String, Value>,
    pub file: Option<String>,
    pub problem: Option<String>,
    /// Its file is from before the job, so it is never ranked.
    #[serde(skip)]
    pub is_stale: bool,
}

#[derive(Clone, PartialEq)]
pub enum Column {
    Id,
    Swept(String),
    State,
    Cost,
    Metric(String),
    Problem,
}

impl ResultRow {
    pub fn cell(&self, column: &Column) -> Value {
        match column {
            Column::Id => self.id.clone().into(),
            Column::Swept(name) => self.values.get(name).cloned().into(),
            Column::State => self.state.clone().into(),
            Column::Cost => self.cost.into(),
            Column::Metric(name) => self.metrics.get(name).cloned().into(),
            Column::Problem => self.problem.clone().into(),
        }
    }
}

/// Each with its heading. No two headings are the same.
pub fn result_columns(rows: &[ResultRow]) -> Vec<(String, Column)> {
    const OWN: [&str; 4] = ["job", "state", "cost", "problem"];
    let mut columns = vec![(OWN[0].to_owned(), Column::Id)];
    let add = |columns: &mut Vec<(String, Column)>, group: &str, name: &str, column: Column| {
        if !columns.iter().any(|it| it.1 == column) {
            let is_taken = OWN.contains(&name) || columns.iter().any(|it| it.0 == name);
            columns.push((if is_taken { format!("{group}.{name}") } else { name.to_owned() }, column));
        }
    };
    for name in rows.iter().flat_map(|row| row.values.keys()) {
        add(&mut columns, "values", name, Column::Swept(name.clone()));
    }
    columns.extend([(OWN[1].to_owned(), Column::State), (OWN[2].to_owned(), Column::Cost)]);
    for name in rows.iter().flat_map(|row| row.metrics.keys()) {
        add(&mut columns, "metrics", name, Column::Metric(name.clone()));
    }
    columns.push((OWN[3].to_owned(), Column::Problem));
    columns
}

/// Lowest first, or with `-` before the heading highest first. Rows that lack a number come last either way.
pub fn sort_results(rows: &mut [ResultRow], key: &str) -> Result<()> {
    let (name, descends) = key.trim().strip_prefix('-').map_or((key.trim(), false), |name| (name, true));
    let columns = result_columns(rows);
    let found =
        columns.iter().find(|it| it.0 == name).or(columns.iter().find(|it| it.0.eq_ignore_ascii_case(name)));
    let Some((_, column)) = found else {
        let error = Error::usage(format!("there is no column `{name}` to sort by"));
        return Err(error.suggest(name, columns.iter().map(|it| &it.0)));
    };
    let rank = |row: &ResultRow| match row.cell(column) {
        _ if *column == Column::Id => (0, row.task.map_or(0.0, f64::from), String::new()),
        Value::Null => (3, 0.0, String::new()),
        _ if row.is_stale && matches!(column, Column::Metric(_)) => (2, 0.0, String::new()),
        Value::Number(number) => (0, number.as_f64().unwrap_or_default(), String::new()),
        Value::String(text) => match to_number(&text).and_then(|it| it.as_f64()) {
            Some(number) => (0, number, String::new()),
            None => (1, 0.0, text),
        },
        other => (1, 0.0, other.to_string()),
    };
    rows.sort_by(|one, other| {
        let (one, other) = (rank(one), rank(other));
        let order: Ordering = one.1.total_cmp(&other.1).then(one.2.cmp(&other.2));
        one.0.cmp(&other.0).then(if descends { order.reverse() } else { order })
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rows() -> Vec<ResultRow> {
        let losses = [json!(null), json!("NaN"), json!(10), json!(0.1), json!(9.5), json!(0)];
        let row = |(task, loss): (u32, Value)| ResultRow {
            task: Some(task),
            values: Map::from_iter([("lr".into(), format!("1e-{task}").into())]),
            metrics: Map::from_iter([
                ("loss".into(), loss),
                ("lr".into(), 1.into()),
                ("cost".into(), 1.into()),
            ]),
            is_stale: task == 6,
            ..ResultRow::default()
        };
        (1..).zip(losses).map(row).collect()
    }

    #[test]
    fn rows_without_a_number_of_this_job_are_last_in_both_orders() {
        for (key, order) in
            [("loss", [4, 5, 3, 2, 6, 1]), ("-LOSS", [3, 5, 4, 2, 6, 1]), ("lr", [6, 5, 4, 3, 2, 1])]
        {
            let mut rows = rows();
            sort_results(&mut rows, key).unwrap();
            assert_eq!(Vec::from_iter(rows.iter().flat_map(|row| row.task)), order, "{key}");
        }
        assert_eq!(sort_results(&mut rows(), "los").unwrap_err().hints, ["did you mean `loss`?"]);
    }

    #[test]
    fn a_metric_never_hides_another_column() {
        let headings = Vec::from_iter(result_columns(&rows()).into_iter().map(|it| it.0));
        assert_eq!(headings.join(" "), "job lr state cost loss metrics.lr metrics.cost problem");
    }
}
