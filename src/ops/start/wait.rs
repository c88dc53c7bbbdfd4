//! Tries each location in turn, and with `--wait` again and again.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::attempt::Tried;
use super::{Attempt, Options, Started};
use crate::model::{Error, Kind, Location, Result, text};
use crate::ops::{Found, stop};

const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2 * 60);
/// A stopped cluster's master is booted for each try, and billed for a minute.
const PAUSE_OF_STOPPED: Duration = Duration::from_secs(10 * 60);

impl Attempt<'_> {
    pub async fn run_in_any(&self, locations: &[Location]) -> Result<Started> {
        let (env, began, mut pause) = (self.env, Instant::now(), FIRST_PAUSE);
        let mut tried = Vec::from_iter(locations.iter().map(|_| Tried::default()));
        let mut tries = 0;
        loop {
            let error = match self.try_each(locations, &mut tried).await {
                Err(error) if error.kind == Kind::NoCapacity && !self.options.dry_run => error,
                outcome => return outcome,
            };
            let Some(wait) = self.options.wait else { return Err(error) };
            let (interrupts, mut error) = (env.system.interrupts()?, error);
            for (location, tried) in locations.iter().zip(&mut tried).filter(|(_, it)| it.woke_master) {
                let provider = env.open(location).await?;
                let found = Found { cluster: provider.cluster(self.name).await?, provider, mine: true };
                stop::stop_cluster(env, &found, false, &interrupts)
                    .await
                    .map_err(|it| error.clone().and(it))?;
                error.hints.pop();
                (tried.woke_master, pause) = (false, PAUSE_OF_STOPPED);
            }
            tries += 1;
            let (left, count) = (wait.saturating_sub(began.elapsed()), text::count(tries, "round"));
            let span = |time: Duration| text::span(time.as_secs().cast_signed());
            if left.is_zero() {
                return Err(error.detail(format!("it has waited for {}, in {count} of tries", span(wait))));
            }
            env.events.status(format!(
                "No capacity after {count} of tries. The next is in {}, and {} of --wait is left.",
                span(pause.min(left)),
                span(left)
            ));
            interrupts.until(1, sleep(pause.min(left)).map(Ok)).await?;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn try_each(&self, locations: &[Location], tried: &mut [Tried]) -> Result<Started> {
        let mut may_pass = false;
        for (index, (location, tried)) in locations.iter().zip(tried).enumerate() {
            let options = Options { may_move_on: index + 1 < locations.len(), ..self.options };
            match (Attempt { options, ..*self }).run_again(location, tried).await {
                Err(error) if error.kind.is_shortage() && options.may_move_on => {
                    may_pass |= error.kind == Kind::NoCapacity;
                    self.env.events.warn(format!("{location}: {}; trying the next region", error.message))
                }
                // An earlier region is still worth waiting for.
                Err(error) if error.kind.is_shortage() && may_pass => {
                    return Err(error.with_kind(Kind::NoCapacity));
                }
                outcome => return outcome,
            }
        }
        Err(Error::usage("there is no region to start in"))
    }
}
