//! `spothistory`.

use crate::harness::*;

fn types(rows: &Value) -> Vec<String> {
    let mut names: Vec<String> = serde_json::from_value(column(rows, "instance_type")).unwrap();
    names.dedup();
    names
}

#[test]
fn the_average_is_weighted_by_time_and_every_page_is_read() {
    let bed = Bed::new(PAIR);
    bed.fault("pages", json!({ "size": 50 }));
    let rows = bed.json("spothistory g6.12xlarge --days 7");
    assert_eq!(
        column(&rows, "zone"),
        json!(["us-east-1b", "us-east-1d", "us-east-1a", "us-east-1c", "us-east-1f"])
    );
    for row in rows.as_array().unwrap() {
        let truth = bed.ask("price", json!({ "kind": "g6.12xlarge", "zone": row["zone"] }));
        let [average, current, on_demand] =
            ["average", "current", "on_demand"].map(|key| truth[key].as_f64().unwrap());
        assert_near(&row["average"], average);
        assert_near(&row["current"], current);
        assert_near(&row["min"], average * 0.8);
        assert_near(&row["max"], average * 2.0);
        assert_near(&row["per_gpu"], current / 4.0);
        assert_near(&row["saving"], 1.0 - current / on_demand);
    }
    let table = bed.ok("shi g6.xlarge -z us-east-1b -d 1").stdout;
    let cells: Vec<&str> =
        table.lines().nth(1).unwrap().split("  ").map(str::trim).filter(|it| !it.is_empty()).collect();
    assert_eq!(
        cells[..9],
        ["g6.xlarge", "1 x L4", "us-east-1b", "0.2320", "0.2320", "0.5800", "0.2900", "0.2320", "80%"]
    );
    assert!(cells[9].contains('▁') && cells[9].contains('█') && table.lines().count() == 2, "{table}");

    bed.fault("error", json!({ "action": "GetProducts", "code": "AccessDeniedException" }));
    bed.ok("spothistory g6.xlarge").prints(&["unknown"]).says(&["pricing:GetProducts"]);
    assert_eq!(bed.json("spothistory g6.xlarge")[0]["saving"], Value::Null);
}

#[test]
fn types_come_from_the_template_a_gpu_or_the_command_line() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'"));
    assert_eq!(types(&bed.json("spothistory -d 1")), ["g6.xlarge"]);
    assert_eq!(types(&bed.json("spothistory -d 1 --gpus a10g:4")), ["g5.12xlarge", "g5.24xlarge"]);
    assert_eq!(types(&bed.json("spothistory -d 1 --gpus A10G")).len(), 8);
    assert_eq!(bed.json("spothistory -d 1 m5.large")[0]["per_gpu"], Value::Null);
    // For `gpus`, those that `start` would try.
    bed.config("[cluster.lab]\nsize = 2\ngpus = 'L4:1'");
    assert_eq!(types(&bed.json("spothistory -d 1")), ["g6.xlarge", "g6.2xlarge", "g6.4xlarge"]);
    for regions in [
        "--region us-east-1 us-west-2",
        "--region us-east-1,us-west-2",
        "--region us-east-1 --region us-west-2",
    ] {
        bed.ok(&format!("spothistory -d 1 g6.xlarge {regions}")).prints(&["us-east-1b", "us-west-2b"]);
    }
    let day = |ago: i64| {
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * ago)).strftime("%F").to_string()
    };
    assert_near(&bed.json(&format!("spothistory g6.xlarge -s {} -e {}", day(9), day(4)))[0]["average"], 0.29);

    bed.fails("spothistory p2.xlarge", 2, &["no instance type p2.xlarge"]);
    bed.fails("spothistory g6.xlarge -z us-west-2a", 2, &["us-east-1 has no zone us-west-2a"]);
    bed.fails("spothistory g6.xlarge -z us-east-1e", 1, &["no spot prices"]);
    bed.fails("spothistory --days 91", 2, &["1..=90"]);
    bed.fails("spothistory -e 2001-01-01", 2, &["past 90 days"]);
    bed.fails("spothistory --plot chart.png", 2, &["only SVG"]);
}

#[test]
fn charts_go_to_the_terminal_or_to_svg() {
    let bed = Bed::new(PAIR);
    for line in ["spothistory -d 3 --plot", "spothistory -d 3 -p g6.xlarge"] {
        let chart = bed.ok(line).prints(&["g6.xlarge, dollars an hour (UTC): us-east-1b", "$0.609", "⡇"]);
        assert!(!chart.stdout.contains('\x1b'));
    }
    bed.ok("spothistory -d 3 g6.xlarge g5.xlarge --plot 'a & b.svg'");
    let read = "import xml.etree.ElementTree as x; print(*(e.text.strip() for e in x.parse('a & b.svg').iter() if e.tag.endswith('text')), sep='|')";
    bed.shell(&format!("python3 -c \"{read}\"")).exits(0).prints(&[
        "g6.xlarge spot price",
        "g5.xlarge spot price",
        "|us-east-1f",
    ]);
    bed.fails("spothistory -d 1 --plot absent/chart.svg", 1, &["cannot write absent/chart.svg"]);
}
