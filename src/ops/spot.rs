//! `spothistory`.

use std::collections::BTreeSet;
use std::ops::Range;

use futures::future::join_all;
use rayon::prelude::*;

use super::Env;
use crate::billing::spot::{Quote, Series};
use crate::model::{Error, ErrorContext, Gpus, InstanceType, Kind, Location, Result, Template, Zone};
use crate::ports::PriceQuery;

pub struct Row {
    pub quote: Quote,
    pub provider: &'static str,
    pub region: String,
    pub series: Series,
    pub average: f64,
}

impl Row {
    pub fn per_gpu(&self) -> Option<f64> {
        let Quote { gpus, is_fractional, .. } = &self.quote;
        (gpus.count > 0 && !is_fractional).then(|| self.series.current() / f64::from(gpus.count))
    }

    pub fn saving(&self) -> Option<f64> {
        self.quote.on_demand.map(|price| 1.0 - self.series.current() / price)
    }
}

/// Without `types` and `gpus`, for those of the default template. The cheapest come first.
pub async fn history(
    env: &Env,
    types: Vec<InstanceType>,
    gpus: Option<Gpus>,
    zone: Option<&Zone>,
    window: Range<i64>,
) -> Result<Vec<Row>> {
    let providers = &env.config.providers;
    let default = env.config.default_template().and_then(|name| env.configured(name));
    let (query, regions) = if types.is_empty() && gpus.is_none() {
        let template = default.as_ref().map_err(Error::clone)?;
        (pools_of(template)?, if env.regions.is_empty() { &template.region } else { &env.regions })
    } else {
        (PriceQuery::Types(types, gpus), &env.regions)
    };
    let mut locations = BTreeSet::from_iter(regions.iter().map(|region| providers.locate(Some(region))));
    if locations.is_empty() {
        let configured = default.iter().find_map(|it| providers.named(&it.provider.0).ok());
        let backend = providers.of_project_flag().or(configured);
        let usual = backend.and_then(|it| it.usual_location(&providers.settings, false));
        locations.insert(usual.filter(|it| it.provider.is_billed).unwrap_or_else(|| providers.locate(None)));
    }
    // A type or zone that only some of the regions have is no error.
    let fetches = locations.iter().map(|location| fetch(env, location, &query, zone, window.clone()));
    let (mut rows, mut absences) = (Vec::new(), Vec::new());
    for outcome in join_all(fetches).await {
        match outcome {
            Ok(found) => rows.extend(found),
            Err(error) if error.kind == Kind::Usage => absences.push(error),
            Err(error) => return Err(error),
        }
    }
    if rows.is_empty() {
        let hint = "the type may not be sold as spot in this zone or region; Google's prices need its Cloud Billing API";
        let error = Error::failed("there are no spot prices for that").hint(hint);
        return Err(absences.into_iter().reduce(Error::and).unwrap_or(error));
    }
    absences.iter().for_each(|absence| env.events.warn(&absence.message));
    // Each type's rows stay together, in the order of its cheapest.
    let by_type = |a: &Row, b: &Row| a.quote.instance_type.cmp(&b.quote.instance_type);
    rows.sort_by(|a, b| a.average.total_cmp(&b.average).then(by_type(a, b)));
    let types = Vec::from_iter(rows.iter().map(|row| row.quote.instance_type.clone()));
    rows.sort_by_cached_key(|row| types.iter().position(|it| *it == row.quote.instance_type));
    Ok(rows)
}

/// Of each cloud that answers, in the flags' regions or else in its own. The cheapest for a GPU come first.
pub async fn compare_clouds(env: &Env, gpus: Gpus, window: Range<i64>) -> Result<Vec<Row>> {
    let (providers, query) = (&env.config.providers, PriceQuery::Types(Vec::new(), Some(gpus)));
    let mut locations = Vec::new();
    for backend in providers.backends.iter().filter(|it| it.capabilities().is_billed) {
        let own = Vec::from_iter(env.regions.iter().filter(|region| backend.has_region(region)).map(Some));
        let regions = if own.is_empty() { vec![None] } else { own };
        locations.extend(regions.into_iter().map(|region| backend.locate(&providers.settings, region)));
    }
    let outcomes = join_all(locations.iter().map(|it| fetch(env, it, &query, None, window.clone()))).await;
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (location, outcome) in locations.iter().zip(outcomes) {
        match outcome.map(|found| Vec::from_iter(found.into_iter().filter(|row| row.per_gpu().is_some()))) {
            Ok(found) if !found.is_empty() => rows.extend(found),
            outcome => {
                let error = outcome.err().unwrap_or(Error::failed("it has no spot price for such a GPU"));
                failures
                    .push(Error { message: format!("{location} is left out: {}", error.message), ..error });
            }
        }
    }
    if rows.is_empty() {
        return Err(failures
            .into_iter()
            .fold(Error::failed("no cloud has a spot price for that"), Error::and));
    }
    failures.iter().for_each(|failure| env.events.warn(&failure.message));
    rows.sort_by(|a, b| a.per_gpu().unwrap_or_default().total_cmp(&b.per_gpu().unwrap_or_default()));
    Ok(rows)
}

fn pools_of(template: &Template) -> Result<PriceQuery> {
    let pools = template.pools().into_iter().filter(|pool| !pool.is_master() || template.size == 1);
    let specs = Vec::from_iter(pools.map(|pool| pool.spec).filter(|it| !it.is_automatic()));
    if specs.is_empty() {
        let error = Error::usage("the default template names no instance type");
        return Err(error.hint("name one, or pass --gpus L4"));
    }
    Ok(PriceQuery::Pools(specs))
}

async fn fetch(
    env: &Env,
    location: &Location,
    query: &PriceQuery,
    zone: Option<&Zone>,
    window: Range<i64>,
) -> Result<Vec<Row>> {
    let provider = env.open(location).await?;
    let Some(pricing) = provider.pricing() else { return Ok(Vec::new()) };
    let quotes = pricing.spot_history(query, zone, window.clone()).await?;
    let (name, region) = (location.provider.name, provider.location().region.clone());
    let summarise = move || {
        let rows = quotes.into_par_iter().filter_map(|mut quote| {
            let series = Series::new(std::mem::take(&mut quote.changes), window.clone())?;
            Some(Row { quote, provider: name, region: region.clone(), average: series.average(), series })
        });
        rows.collect()
    };
    tokio::task::spawn_blocking(summarise).await.context("cannot work out the statistics")
}
