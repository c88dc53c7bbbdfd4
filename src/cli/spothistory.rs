//! `spothistory`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use futures::future::{join_all, try_join_all};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use rayon::prelude::*;
use serde_json::json;

use super::Globals;
use crate::config::values::{Gpus, InstanceType, ProviderKind, Region, Zone};
use crate::config::{Config, Lineage, Machines};
use crate::error::{Context, Error, Result};
use crate::money::spot::{Quote, Series};
use crate::provider::ec2::Ec2;
use crate::provider::gcp::Gcp;
use crate::provider::{Place, Provider};
use crate::ui::{self, chart};

const DAY: i64 = 86_400;
/// All that EC2 keeps.
const MOST_DAYS: i64 = 90;

#[derive(clap::Args)]
pub struct Args {
    /// Instance types. Default: those of the default template
    #[arg(value_name = "TYPE", value_delimiter = ',')]
    types: Vec<InstanceType>,
    /// Every type with this GPU: L4, or L4:4 for four to a node
    #[arg(long, value_name = "MODEL")]
    gpus: Option<Gpus>,
    /// How many days back to look
    #[arg(short, long, default_value_t = 30, value_parser = clap::value_parser!(i64).range(1..=MOST_DAYS))]
    days: i64,
    /// Look back to this date or time, in UTC, instead
    #[arg(short, long, value_name = "TIME", value_parser = parse_time, conflicts_with = "days")]
    start_time: Option<Timestamp>,
    /// End at this date or time, in UTC
    #[arg(short, long, value_name = "TIME", value_parser = parse_time)]
    end_time: Option<Timestamp>,
    /// Only this zone
    #[arg(short, long)]
    zone: Option<Zone>,
    /// Draw a chart in the terminal, or save it to FILE.svg
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<Option<PathBuf>>,
    /// The same as --plot without a file
    #[arg(short = 'p')]
    plot_here: bool,
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    text.parse()
        .or_else(|_| in_utc())
        .map_err(|_| "write a time such as 2026-01-31 or 2026-01-31T14:00:00Z".into())
}

struct Row {
    quote: Quote,
    region: String,
    series: Series,
    average: f64,
}

impl Row {
    fn per_gpu(&self) -> Option<f64> {
        let Quote { gpus, is_fractional, .. } = &self.quote;
        (gpus.count > 0 && !is_fractional).then(|| self.series.current() / f64::from(gpus.count))
    }

    fn saving(&self) -> Option<f64> {
        self.quote.on_demand.map(|price| 1.0 - self.series.current() / price)
    }
}

enum Wanted {
    Asked(Vec<InstanceType>, Option<Gpus>),
    Template(Vec<Machines>),
}

pub async fn run(globals: &Globals, mut args: Args) -> Result<()> {
    if globals.local {
        return Err(Error::usage("local clusters are free, and have no spot price").hint("remove --local"));
    }
    let svg = args.plot.clone().flatten();
    if let Some(path) =
        svg.as_ref().filter(|path| !path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg")))
    {
        return Err(Error::usage(format!(
            "--plot saves only SVG, and {} does not end in .svg",
            path.display()
        ))
        .hint("for a chart in the terminal, put --plot after the instance types"));
    }
    let plot_here = args.plot_here || args.plot == Some(None);
    if plot_here {
        globals.refuse_json("--plot")?;
    }
    let window = window(&args)?;
    // In `--region A B`, B arrives as a type.
    let mut regions = globals.region.clone();
    if !regions.is_empty() {
        let is_region = |word: &mut InstanceType| word.0.parse::<Region>().is_ok();
        regions.extend(args.types.extract_if(.., is_region).map(|word| Region(word.0)));
    }
    let (config, wanted) = wanted(globals, &args, &mut regions)?;
    let mut places: Vec<Place> = regions.iter().map(|region| globals.place_in(&config, region)).collect();
    places.sort();
    places.dedup();
    if places.is_empty() {
        let default = config
            .default_template()
            .and_then(|name| Lineage::of(&config, name)?.resolve(&Default::default()));
        let is_gcp = globals.project.is_some() || default.is_ok_and(|it| it.provider == ProviderKind::Gcp);
        let gcp = globals.usual_gcp_place(&config).filter(|_| is_gcp);
        places.push(gcp.unwrap_or_else(|| globals.ec2_place(&config, None)));
    }
    if places.iter().any(|place| place.provider == ProviderKind::Gcp) {
        ui::notice("Google Cloud publishes no history of spot prices, so its rows have only today's.");
    }

    let rows = fetch_all(&places, &wanted, args.zone.as_ref(), window.clone()).await?;
    if let Some(path) = &svg {
        std::fs::write(path, chart::svg(&panels(&rows))?)
            .context(format!("cannot write {}", path.display()))?;
        ui::status(format!("Saved the chart as {}", path.display()));
    }
    if globals.json {
        return ui::json(&rows.iter().map(to_json).collect());
    }
    print_table(&rows, &window)?;
    panels(&rows)
        .iter()
        .filter(|_| plot_here)
        .try_for_each(|panel| ui::result(format!("\n{}", chart::terminal(panel).trim_end())))
}

fn window(args: &Args) -> Result<Range<i64>> {
    let now = Timestamp::now().as_second();
    let end = args.end_time.map_or(now, |time| time.as_second().min(now));
    let start = args.start_time.map_or(end - args.days * DAY, Timestamp::as_second);
    let start = start.max(now - MOST_DAYS * DAY);
    if start >= end {
        return Err(Error::usage("there is no time between the start and the end")
            .hint(format!("EC2 keeps prices for the past {MOST_DAYS} days")));
    }
    Ok(start..end)
}

fn wanted(globals: &Globals, args: &Args, regions: &mut Vec<Region>) -> Result<(Config, Wanted)> {
    if !args.types.is_empty() || args.gpus.is_some() {
        return Ok((globals.lenient_config(), Wanted::Asked(args.types.clone(), args.gpus.clone())));
    }
    let config = globals.config()?;
    let template = Lineage::of(&config, config.default_template()?)?.resolve(&Default::default())?;
    if regions.is_empty() {
        regions.clone_from(&template.region);
    }
    let pools = template.pools().into_iter().filter(|pool| !pool.is_master() || template.size == 1);
    let machines: Vec<Machines> = pools
        .map(|pool| pool.machines)
        .filter(|it| it.gpus.is_some() || !it.instance_type.is_empty())
        .collect();
    if machines.is_empty() {
        return Err(
            Error::usage("the default template names no instance type").hint("name one, or pass --gpus L4")
        );
    }
    Ok((config, Wanted::Template(machines)))
}

/// A type or zone that only some of the regions have is no error.
async fn fetch_all(
    places: &[Place],
    wanted: &Wanted,
    zone: Option<&Zone>,
    window: Range<i64>,
) -> Result<Vec<Row>> {
    let outcomes = join_all(places.iter().map(|place| fetch(place, wanted, zone, window.clone()))).await;
    let (mut rows, mut absences) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(found) => rows.extend(found),
            Err(error) if error.kind == crate::error::Kind::Usage => absences.push(error),
            Err(error) => return Err(error),
        }
    }
    if rows.is_empty() {
        return Err(absences.into_iter().reduce(Error::and).unwrap_or_else(|| {
            Error::failed("there are no spot prices for that")
                .hint("the type may not be sold as spot in this zone or region; Google's prices need its Cloud Billing API")
        }));
    }
    absences.iter().for_each(|absence| ui::warn(&absence.message));
    let mut cheapest: BTreeMap<String, f64> = BTreeMap::new();
    for row in &rows {
        cheapest
            .entry(row.quote.instance_type.clone())
            .and_modify(|price| *price = price.min(row.average))
            .or_insert(row.average);
    }
    rows.sort_by(|a, b| {
        let (first, second) = (&a.quote.instance_type, &b.quote.instance_type);
        cheapest[first]
            .total_cmp(&cheapest[second])
            .then(first.cmp(second))
            .then(a.average.total_cmp(&b.average))
    });
    Ok(rows)
}

async fn fetch(place: &Place, wanted: &Wanted, zone: Option<&Zone>, window: Range<i64>) -> Result<Vec<Row>> {
    let (region, quotes) = match place.provider {
        ProviderKind::Gcp => gcp_quotes(&Gcp::open(place)?, wanted, zone).await?,
        _ => ec2_quotes(&Ec2::open(place).await?, wanted, zone, &window).await?,
    };
    let summarise = move || {
        let rows = quotes.into_par_iter().filter_map(|mut quote| {
            let series = Series::new(std::mem::take(&mut quote.changes), window.clone())?;
            Some(Row { quote, region: region.clone(), average: series.average(), series })
        });
        rows.collect()
    };
    tokio::task::spawn_blocking(summarise).await.context("cannot work out the statistics")
}

async fn gcp_quotes(gcp: &Gcp, wanted: &Wanted, zone: Option<&Zone>) -> Result<(String, Vec<Quote>)> {
    let asked: Vec<_> = match wanted {
        Wanted::Asked(types, gpus) => vec![(types, gpus)],
        Wanted::Template(machines) => machines.iter().map(|it| (&it.instance_type, &it.gpus)).collect(),
    };
    let quotes =
        try_join_all(asked.into_iter().map(|(types, gpus)| gcp.quotes(types, gpus.as_ref()))).await?;
    let quotes = quotes.into_iter().flatten().filter(|quote| zone.is_none_or(|zone| zone.0 == quote.zone));
    Ok((gcp.place().region.clone(), quotes.collect()))
}

async fn ec2_quotes(
    ec2: &Ec2,
    wanted: &Wanted,
    zone: Option<&Zone>,
    window: &Range<i64>,
) -> Result<(String, Vec<Quote>)> {
    let region = ec2.place().region.clone();
    if let Some(Zone(zone)) = zone {
        let zones = ec2.zones().await?;
        if !zones.contains(zone) {
            return Err(Error::usage(format!("{region} has no zone {zone}"))
                .hint(format!("it has {}; --region looks elsewhere", zones.join(", "))));
        }
    }
    let found = match wanted {
        Wanted::Template(machines) => {
            try_join_all(machines.iter().map(|machines| ec2.likely_types(machines))).await?.concat()
        }
        Wanted::Asked(types, None) => ec2.named_types(types).await?,
        Wanted::Asked(types, Some(gpus)) => {
            [ec2.named_types(types).await?, ec2.types_with_gpus(gpus).await?].concat()
        }
    };
    let machines: BTreeMap<String, _> =
        found.into_iter().map(|machine| (machine.name.clone(), machine)).collect();
    let names: Vec<String> = machines.keys().cloned().collect();
    let time = |second| Timestamp::from_second(second).context("that time is out of range");
    let (start, end) = (time(window.start)?, time(window.end)?);
    let zone = zone.map(|zone| zone.0.as_str());
    let histories = ec2.long_spot_history(&names, zone, start, end);
    let (histories, on_demand) = tokio::join!(histories, ec2.on_demand_prices(&names));
    let quotes = histories?.into_iter().filter_map(|((instance_type, zone), changes)| {
        let (machine, on_demand) = (machines.get(&instance_type)?, on_demand.get(&instance_type).copied());
        Some(Quote {
            instance_type,
            gpus: machine.gpus.clone(),
            is_fractional: machine.fractional,
            zone,
            changes,
            on_demand,
        })
    });
    Ok((region, quotes.collect()))
}

fn panels(rows: &[Row]) -> Vec<chart::Panel<'_>> {
    let by_type = rows.chunk_by(|a, b| a.quote.instance_type == b.quote.instance_type);
    let panel = by_type.map(|rows| chart::Panel {
        title: &rows[0].quote.instance_type,
        lines: rows.iter().map(|row| (row.quote.zone.as_str(), &row.series)).collect(),
    });
    panel.collect()
}

fn to_json(row: &Row) -> serde_json::Value {
    let rounded = |value: f64| (value * 1e6).round() / 1e6;
    json!({
        "instance_type": row.quote.instance_type,
        "region": row.region,
        "zone": row.quote.zone,
        "current": row.series.current(),
        "min": row.series.min(),
        "max": row.series.max(),
        "average": rounded(row.average),
        "gpus": row.quote.gpus.count,
        "per_gpu": row.per_gpu().map(rounded),
        "on_demand": row.quote.on_demand,
        "saving": row.saving().map(rounded),
    })
}

fn print_table(rows: &[Row], window: &Range<i64>) -> Result<()> {
    let price = |price: f64| format!("{price:.4}");
    let cells = rows.iter().map(|row| {
        vec![
            row.quote.instance_type.clone(),
            if row.quote.is_fractional {
                format!("part of {}", row.quote.gpus.model)
            } else {
                row.quote.gpus.to_string()
            },
            row.quote.zone.clone(),
            price(row.series.current()),
            price(row.series.min()),
            price(row.series.max()),
            price(row.average),
            row.per_gpu().map_or("-".to_owned(), price),
            row.saving().map_or("unknown".to_owned(), |saving| format!("{:.0}%", saving * 100.0)),
            chart::sparkline(&row.series),
        ]
    });
    ui::result(ui::table(
        &["TYPE", "GPUS", "ZONE", "CURRENT", "MIN", "MAX", "AVERAGE", "PER GPU", "SAVING", "TREND"],
        cells,
    ))?;
    let days = ui::count(((window.end - window.start + DAY / 2) / DAY).max(1), "day");
    ui::status(format!(
        "Dollars an hour over {days}; the average is weighted by time. A low price is no promise of capacity."
    ));
    if rows.iter().any(|row| row.quote.on_demand.is_none()) {
        ui::status(format!("The saving on on-demand needs {}.", crate::money::PRICE_ACCESS));
    }
    Ok(())
}
