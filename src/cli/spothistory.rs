use std::ops::Range;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde_json::json;

use super::Globals;
use crate::model::{Error, ErrorContext, Gpus, InstanceType, PRICE_ACCESS, Region, Result, Zone, text};
use crate::ops::Env;
use crate::ops::spot::{self, Row};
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
    /// Compare the clouds that you have credentials for, by the price of a GPU
    #[arg(long, requires = "gpus", conflicts_with_all = ["types", "zone", "plot", "plot_here"])]
    all_clouds: bool,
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
    let advice = "write a time such as 2026-01-31 or 2026-01-31T14:00:00Z";
    text.parse().or_else(|_| in_utc()).map_err(|_| advice.into())
}

pub async fn run(globals: &Globals, mut args: Args) -> Result<()> {
    if globals.local {
        return Err(Error::usage("local clusters are free, and have no spot price").hint("remove --local"));
    }
    let svg = args.plot.clone().flatten();
    let is_svg = |path: &&PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    if let Some(path) = svg.iter().find(|path| !is_svg(path)).map(|path| path.display()) {
        return Err(Error::usage(format!("--plot saves only SVG, and {path} does not end in .svg"))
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
    let needs_template = args.types.is_empty() && args.gpus.is_none();
    let env = Env { regions, ..if needs_template { globals.env()? } else { globals.lenient_env() } };
    let rows = match args.gpus {
        Some(gpus) if args.all_clouds => spot::compare_clouds(&env, gpus, window.clone()).await?,
        gpus => spot::history(&env, args.types, gpus, args.zone.as_ref(), window.clone()).await?,
    };
    let panels = panels(&rows);
    if let Some(path) = &svg {
        std::fs::write(path, chart::svg(&panels)?).context(format!("cannot write {}", path.display()))?;
        ui::status(format!("Saved the chart as {}", path.display()));
    }
    if globals.json {
        return ui::json(&rows.iter().map(to_json).collect());
    }
    print_table(&rows, &window, args.all_clouds)?;
    let mut charts = panels.iter().filter(|_| plot_here).map(chart::terminal);
    charts.try_for_each(|chart| ui::result(format!("\n{}", chart.trim_end())))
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
        "provider": row.provider,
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
        "preemption_rate": row.quote.preemption_rate.map(rounded),
    })
}

fn print_table(rows: &[Row], window: &Range<i64>, has_clouds: bool) -> Result<()> {
    let has_rates = rows.iter().any(|row| row.quote.preemption_rate.is_some());
    let price = |price: f64| format!("{price:.4}");
    let cells = rows.iter().map(|row @ Row { quote, series, .. }| {
        let part = quote.is_fractional.then(|| format!("part of {}", quote.gpus.model));
        let gpus = part.unwrap_or_else(|| quote.gpus.to_string());
        let [current, min, max, average] =
            [series.current(), series.min(), series.max(), row.average].map(price);
        let (per_gpu, trend) = (ui::or_dash(row.per_gpu().map(price)), chart::sparkline(series));
        let saving = row.saving().map_or("unknown".to_owned(), |saving| format!("{:.0}%", saving * 100.0));
        let rate = ui::or_dash(quote.preemption_rate.map(|rate| format!("{:.0}%", rate * 100.0)));
        let cells = ui::row![
            quote.instance_type,
            gpus,
            quote.zone,
            current,
            min,
            max,
            average,
            per_gpu,
            saving,
            trend
        ];
        has_clouds
            .then(|| row.provider.to_owned())
            .into_iter()
            .chain(cells)
            .chain(has_rates.then_some(rate))
            .collect()
    });
    let header = ["TYPE", "GPUS", "ZONE", "CURRENT", "MIN", "MAX", "AVERAGE", "PER GPU", "SAVING", "TREND"];
    let header =
        has_clouds.then_some("CLOUD").into_iter().chain(header).chain(has_rates.then_some("PREEMPTED"));
    ui::result(ui::table(&Vec::from_iter(header), cells))?;
    let days = text::count(((window.end - window.start + DAY / 2) / DAY).max(1), "day");
    let caveat = "A low price is no promise of capacity.";
    ui::status(format!("Dollars an hour over {days}; the average is weighted by time. {caveat}"));
    if rows.iter().any(|row| row.quote.on_demand.is_none()) {
        ui::status(format!("The saving on on-demand needs {PRICE_ACCESS}."));
    }
    Ok(())
}
