//! The deadline policy's JSON lines.

use crate::harness::*;

const JOB: &str = r#"{"work_s": 172800, "deadline_s": 216000, "changeover_s": 720, "tick_s": 600, "zones": 2, "spot_price": 0.918, "on_demand_price": 3.06}"#;

fn tick(now: u32, on: &str, spot: &str) -> String {
    format!(r#"{{"now_s": {now}, "done_s": 0, "on": {on}, "spot": [{spot}]}}"#)
}

fn ask(lines: &[&str]) -> Run {
    let user = User::new();
    user.write("lines", lines.join("\r\n"));
    user.shell("gcluster deadline-policy < lines")
}

#[test]
fn each_tick_gets_one_line_and_the_command_is_hidden() {
    let none = tick(0, "null", "false, false");
    let (second, last) = (tick(600, "null", "false, true"), tick(42_000, "null", "true, true"));
    let answers = ask(&[JOB, &none, &second, &last, JOB, &none]).exits(0).stdout;
    assert_eq!(answers, "null\n1\n\"on-demand\"\nnull\n");
    assert!(!User::new().ok("--help").stdout.contains("deadline-policy"));
}

#[test]
fn a_bad_line_is_named() {
    ask(&[&tick(0, "null", "true")]).exits(2).says(&["before any job", "line 1 of"]);
    ask(&[&JOB.replace("216000", "100")]).exits(2).says(&["100 s is too short for 172800 s"]);
    ask(&[&JOB.replace("600,", "0,")]).exits(2).says(&["must be above 0"]);
    ask(&[JOB, &tick(0, "null", "true")]).exits(2).says(&["each of the 2 zones", "line 2 of"]);
    ask(&[JOB, &tick(0, "2", "true, true")]).exits(2).says(&["a zone that has spot"]);
    ask(&[JOB, "{}"]).exits(2).says(&["missing field `now_s`"]);
}
