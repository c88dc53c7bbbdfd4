//! Decides where a job with a deadline runs next: on spot, on demand, or nowhere. Times are in seconds.
//!
//! Slack is the time to the deadline, less the work that is left. Waiting and changeovers use it up, and
//! nothing wins it back. So the policy waits only while it has more than later changeovers will need, and
//! spends the rest on the stretches of spot that promise to be longest.

/// A changeover is paid time without progress, at the start of each stay in a place.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineJob {
    pub work: f64,
    pub deadline: f64,
    pub changeover: f64,
    /// The longest time between two decisions.
    pub tick: f64,
    pub spot_price: f64,
    pub on_demand_price: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Nowhere,
    OnDemand,
    /// In the zone with this index.
    Spot(usize),
}

// These were fitted to generated traces, never to recorded ones. None bears on being on time.
const HOUR: f64 = 3600.0;
/// What is assumed before anything is seen: a day and a half, with spot for this share of it.
const PRIOR_SPAN: f64 = 36.0 * HOUR;
const PRIOR_SHARE: f64 = 0.15;
/// A zone's stretches of spot are assumed to be this long, with the weight of an eighth of a stretch seen.
const PRIOR_STRETCH: f64 = 3.5 * HOUR;
const PRIOR_WEIGHT: f64 = 0.12;
/// Spot that has lasted tends to last: this share of its age is added to its expected life.
const AGE_WEIGHT: f64 = 0.8;
/// The slack that is kept for changeovers of this length, as a share of the work that is left.
const RESERVE_SHARE: f64 = 0.14;
const USUAL_CHANGEOVER: f64 = 0.2 * HOUR;
/// A gap in spot that has lasted tends to last too. Beyond this age, it tells no more.
const OLD_GAP: f64 = 6.0 * HOUR;
/// To leave on-demand, spot must promise this many times the stay that pays for one changeover.
const LEAST_RETURN: f64 = 1.6;
/// And this many changeovers, if the spot to come is as long as the slack.
const CHANGEOVERS_PER_RETURN: f64 = 4.25;

/// What has been seen of spot since the job began.
#[derive(Clone, Debug)]
pub struct SpotRecord {
    now: f64,
    zones: Vec<ZoneRecord>,
    /// For how long some zone has had spot, and until when.
    available: f64,
    last_available: f64,
}

#[derive(Clone, Debug, Default)]
struct ZoneRecord {
    up_since: Option<f64>,
    /// The stretches of spot that have ended, and their total length.
    ended: f64,
    lasted: f64,
}

impl SpotRecord {
    pub fn new(zones: usize) -> Self {
        Self { now: 0.0, zones: vec![ZoneRecord::default(); zones], available: 0.0, last_available: 0.0 }
    }

    /// `spot` says for each zone whether it has capacity now.
    pub fn observe(&mut self, now: f64, spot: &[bool]) {
        if self.zones.iter().any(|zone| zone.up_since.is_some()) {
            self.available += now - self.now;
            self.last_available = now;
        }
        for (zone, is_up) in self.zones.iter_mut().zip(spot) {
            if *is_up {
                zone.up_since.get_or_insert(now);
            } else if let Some(since) = zone.up_since.take() {
                zone.ended += 1.0;
                zone.lasted += now - since;
            }
        }
        self.now = now;
    }

    /// Of the zones that have spot, the first with the longest expected life, and that life.
    fn best_zone(&self) -> Option<(usize, f64)> {
        let lives = self.zones.iter().enumerate().rev().filter_map(|(index, zone)| {
            let usual = (zone.lasted + PRIOR_STRETCH * PRIOR_WEIGHT) / (zone.ended + PRIOR_WEIGHT);
            Some((index, usual + AGE_WEIGHT * (self.now - zone.up_since?)))
        });
        lives.max_by(|one, other| one.1.total_cmp(&other.1))
    }
}

impl DeadlineJob {
    /// Where to be until the next decision. `on` is `Nowhere` once spot has been reclaimed.
    ///
    /// A job that begins with a changeover of slack is never late: each choice but on-demand leaves enough
    /// for the changeover to on-demand, which is not reclaimed.
    pub fn next_place(&self, record: &SpotRecord, done: f64, on: Place) -> Place {
        let left = self.work - done;
        let slack = self.deadline - record.now - left;
        let discount = 1.0 - self.spot_price / self.on_demand_price;
        if matches!(on, Place::Spot(_)) {
            return on;
        } else if discount <= 0.0 {
            return Place::OnDemand;
        }

        if let Some((zone, life)) = record.best_zone().filter(|_| slack >= 2.0 * self.changeover) {
            let break_even = self.changeover / discount;
            let is_worth_it = if on == Place::OnDemand {
                // The slack pays for only so many moves, so the more spot is to come, the longer each must last.
                let to_come =
                    left * (record.available + PRIOR_SPAN * PRIOR_SHARE) / (record.now + PRIOR_SPAN);
                life.min(left) > LEAST_RETURN * break_even
                    && life >= CHANGEOVERS_PER_RETURN * self.changeover * (to_come / slack).sqrt()
            } else {
                life.min(left) > break_even
            };
            if is_worth_it {
                return Place::Spot(zone);
            }
        }

        // A young gap may close soon, and to wait it out saves a changeover; so the reserve grows with its age.
        let gap = (record.now - record.last_available).min(OLD_GAP);
        let [changeover, with_gap] = [self.changeover, self.changeover + gap].map(|it| it / USUAL_CHANGEOVER);
        let reserve = left * RESERVE_SHARE * changeover.powf(0.2) * with_gap.powf(0.1);
        // To leave on-demand and wait would cost a changeover, and it seldom earns that back.
        let can_wait = on == Place::Nowhere && slack - self.tick >= reserve + self.changeover;
        if can_wait { Place::Nowhere } else { Place::OnDemand }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const JOB: DeadlineJob = DeadlineJob {
        work: 48.0 * HOUR,
        deadline: 60.0 * HOUR,
        changeover: 720.0,
        tick: 600.0,
        spot_price: 1.0,
        on_demand_price: 3.0,
    };

    /// Each place that the job stayed in, or `None` if it was late. `spot` is given the tick and the place.
    fn replay(job: DeadlineJob, spot: impl Fn(usize, Place) -> [bool; 2]) -> Option<Vec<Place>> {
        let (mut record, mut places) = (SpotRecord::new(2), Vec::new());
        let (mut on, mut done, mut changeover) = (Place::Nowhere, 0.0, 0.0);
        for tick in 0..(job.deadline / job.tick) as usize {
            let spot = spot(tick, on);
            if matches!(on, Place::Spot(zone) if !spot[zone]) {
                on = Place::Nowhere;
            }
            record.observe(tick as f64 * job.tick, &spot);
            let next = job.next_place(&record, done, on);
            assert!(!matches!(next, Place::Spot(zone) if !spot[zone]));
            if next != on {
                (on, changeover) = (next, job.changeover);
            }
            if on != Place::Nowhere {
                done += (job.tick - changeover).max(0.0);
                changeover = (changeover - job.tick).max(0.0);
            }
            places.push(on);
            if done >= job.work {
                places.dedup();
                return Some(places);
            }
        }
        None
    }

    #[test]
    fn spot_that_lasts_is_kept_and_without_any_the_job_waits_once() {
        assert_eq!(replay(JOB, |_, _| [false, true]).unwrap(), [Place::Spot(1)]);
        assert_eq!(replay(JOB, |_, _| [false, false]).unwrap(), [Place::Nowhere, Place::OnDemand]);
    }

    #[test]
    fn the_job_goes_back_to_spot_in_whichever_zone_has_it() {
        let places = replay(JOB, |tick, _| [tick < 30, tick > 150]).unwrap();
        assert_eq!(places, [Place::Spot(0), Place::Nowhere, Place::OnDemand, Place::Spot(1)]);
    }

    #[test]
    fn spot_that_is_too_brief_or_no_cheaper_is_passed_over() {
        let moves = replay(JOB, |tick, _| [tick % 2 == 0, false]).unwrap();
        // Three stretches of 600 s bring the expected life below the 1080 s that pay for a changeover.
        assert_eq!(moves.iter().filter(|it| **it == Place::Spot(0)).count(), 3);
        let dear = DeadlineJob { spot_price: 3.0, ..JOB };
        assert_eq!(replay(dear, |_, _| [true, true]).unwrap(), [Place::OnDemand]);
    }

    #[test]
    fn with_the_same_slack_a_young_gap_is_waited_out_and_an_old_one_is_not() {
        let after = |spot_until: f64| {
            let mut record = SpotRecord::new(1);
            for (now, spot) in [(0.0, true), (spot_until, false), (10.0 * HOUR, false)] {
                record.observe(now, &[spot]);
            }
            JOB.next_place(&record, 5.5 * HOUR, Place::Nowhere)
        };
        assert_eq!([after(9.9 * HOUR), after(6.0 * HOUR)], [Place::Nowhere, Place::OnDemand]);
    }

    #[test]
    fn the_zone_whose_spot_has_lasted_is_preferred() {
        let mut record = SpotRecord::new(2);
        for (now, spot) in [(0.0, [true, true]), (600.0, [false, true]), (1200.0, [true, true])] {
            record.observe(now, &spot);
        }
        assert_eq!(JOB.next_place(&record, 0.0, Place::Nowhere), Place::Spot(1));
    }

    proptest! {
        #[test]
        fn a_job_is_never_late(
            work in 1..200_000_u32,
            spare in 0..20_000_u32,
            changeover in 0..3000_u32,
            tick in 60..900_u32,
            stretch in 1..30_usize,
            trace in prop::collection::vec(any::<[bool; 2]>(), 1..50),
            is_reclaimed_on_use in any::<bool>(),
        ) {
            let deadline = (work + changeover + spare).next_multiple_of(tick);
            let [work, deadline, changeover, tick] = [work, deadline, changeover, tick].map(f64::from);
            let places = replay(DeadlineJob { work, deadline, changeover, tick, ..JOB }, |tick, on| match on {
                Place::Spot(_) if is_reclaimed_on_use => [false; 2],
                _ => trace[tick / stretch % trace.len()],
            });
            prop_assert!(places.is_some());
        }
    }
}
