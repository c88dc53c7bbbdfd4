//! Puts the deadline policy behind JSON lines, for a program that replays recorded spot availability.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Error, Result};
use crate::plan::{DeadlineJob, Place, SpotRecord};

const MOST_ZONES: usize = 1000;

#[derive(Deserialize)]
struct JobLine {
    work_s: f64,
    deadline_s: f64,
    changeover_s: f64,
    tick_s: f64,
    zones: usize,
    spot_price: f64,
    on_demand_price: f64,
}

#[derive(Deserialize)]
struct TickLine {
    now_s: f64,
    done_s: f64,
    on: Value,
    spot: Vec<bool>,
}

#[derive(Default)]
pub struct Replay(Option<(DeadlineJob, usize, SpotRecord)>);

impl Replay {
    /// A line with `work_s` begins a job, and has no answer. Any other is a tick.
    pub fn answer(&mut self, line: &str) -> Result<Option<Value>> {
        let refuse = |error: serde_json::Error| Error::usage(error.to_string());
        let line: Value = serde_json::from_str(line).map_err(refuse)?;
        if line.get("work_s").is_some() {
            self.begin(serde_json::from_value(line).map_err(refuse)?).map(|()| None)
        } else {
            self.tick(serde_json::from_value(line).map_err(refuse)?).map(Some)
        }
    }

    fn begin(&mut self, line: JobLine) -> Result<()> {
        let JobLine { work_s: work, deadline_s: deadline, changeover_s: changeover, tick_s: tick, .. } = line;
        let JobLine { zones, spot_price, on_demand_price, .. } = line;
        if work.min(tick).min(on_demand_price) <= 0.0 || changeover.min(spot_price) < 0.0 {
            return Err(Error::usage("work, tick and on-demand price must be above 0, and nothing below 0"));
        } else if deadline < work + changeover {
            return Err(Error::usage(format!(
                "a deadline of {deadline} s is too short for {work} s of work and a changeover of {changeover} s"
            )));
        } else if zones > MOST_ZONES {
            return Err(Error::usage(format!("there may be at most {MOST_ZONES} zones")));
        }
        let job = DeadlineJob { work, deadline, changeover, tick, spot_price, on_demand_price };
        self.0 = Some((job, zones, SpotRecord::new(zones)));
        Ok(())
    }

    fn tick(&mut self, TickLine { now_s, done_s, on, spot }: TickLine) -> Result<Value> {
        let (job, zones, record) =
            self.0.as_mut().ok_or_else(|| Error::usage("a tick came before any job"))?;
        if spot.len() != *zones {
            return Err(Error::usage(format!("`spot` must have one entry for each of the {zones} zones")));
        }
        let on = match on.as_u64().map(|zone| zone as usize) {
            Some(zone) if spot.get(zone) == Some(&true) => Place::Spot(zone),
            None if on.is_null() => Place::Nowhere,
            None if on == "on-demand" => Place::OnDemand,
            _ => return Err(Error::usage("`on` must be null, \"on-demand\", or a zone that has spot")),
        };
        record.observe(now_s, &spot);
        Ok(match job.next_place(record, done_s, on) {
            Place::Nowhere => Value::Null,
            Place::OnDemand => json!("on-demand"),
            Place::Spot(zone) => json!(zone),
        })
    }
}
