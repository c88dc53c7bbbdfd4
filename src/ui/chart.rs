//! Prices drawn: as a sparkline, in the terminal, and as SVG.

use jiff::Timestamp;
use plotters::prelude::*;
use textplots::{ColorPlot, LabelBuilder, LabelFormat, Plot, Shape, TickDisplay, TickDisplayBuilder};

use crate::billing::spot::Series;
use crate::model::{ErrorContext, Result};

/// One instance type's price in each of its zones, the cheapest first.
pub struct Panel<'a> {
    pub title: &'a str,
    pub lines: Vec<(&'a str, &'a Series)>,
}

fn top(lines: &[(&str, &Series)]) -> f64 {
    lines.iter().map(|(_, series)| series.max()).fold(0.001, f64::max) * 1.05
}

pub fn sparkline(series: &Series) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let slices = series.slices(16);
    let prices = || slices.iter().flatten().copied();
    let (low, high) = (prices().fold(f64::INFINITY, f64::min), prices().fold(0.0, f64::max));
    // A price that hardly moves must look flat.
    let range = (high - low).max(high * 0.2).max(1e-6);
    let level = |price: f64| LEVELS[(((price - low) / range * 7.0).round() as usize).min(7)];
    slices.iter().map(|price| price.map_or('·', level)).collect()
}

/// Seconds from the window's start and price, with a point on each side of every change.
fn corners(series: &Series) -> impl Iterator<Item = (f64, f64)> {
    series.spans().flat_map(|(held, price)| {
        [held.start, held.end].map(|second| ((second - series.window.start) as f64, price))
    })
}

fn time_label(start: i64, offset: f64) -> String {
    let time = Timestamp::from_second(start + offset as i64);
    time.map(|time| time.strftime("%b %d %H:%M").to_string()).unwrap_or_default()
}

pub fn terminal(panel: &Panel) -> String {
    // The only colours that the canvas knows, with their ANSI numbers.
    const COLOURS: [([u8; 3], u8); 6] = [
        ([0, 205, 0], 2),
        ([0, 205, 205], 6),
        ([205, 205, 0], 3),
        ([205, 0, 205], 5),
        ([205, 0, 0], 1),
        ([80, 80, 255], 12),
    ];
    let coloured = console::colors_enabled();
    // Without colour, several lines could not be told apart.
    let lines = &panel.lines[..panel.lines.len().min(if coloured { COLOURS.len() } else { 1 })];
    let Some(window) = lines.first().map(|(_, series)| series.window.clone()) else { return String::new() };
    let points_of = |series: &Series| Vec::from_iter(corners(series).map(|(x, y)| (x as f32, y as f32)));
    let points = Vec::from_iter(lines.iter().map(|(_, series)| points_of(series)));
    let shapes: Vec<Shape> = points.iter().map(|points| Shape::Lines(points)).collect();
    let columns = u32::from(console::Term::stdout().size().1).clamp(50, 130) - 12;
    let seconds = (window.end - window.start) as f32;
    let mut chart = textplots::Chart::new_with_y_range(columns * 2, 64, 0.0, seconds, 0.0, top(lines) as f32);
    let mut chart = chart
        .x_label_format(LabelFormat::Custom(Box::new(move |x| time_label(window.start, x.into()))))
        .y_label_format(LabelFormat::Custom(Box::new(|y| format!("${y:.3}"))))
        .y_tick_display(TickDisplay::Sparse);
    for (shape, (colour, _)) in shapes.iter().zip(COLOURS).rev() {
        chart = if coloured { chart.linecolorplot(shape, colour.into()) } else { chart.lineplot(shape) };
    }
    chart.axis();
    chart.figures();
    let zones = lines.iter().zip(COLOURS);
    let legend = zones.map(|((zone, _), (_, number))| console::style(zone).color256(number).to_string());
    format!("{}, dollars an hour (UTC): {}\n{chart}", panel.title, legend.collect::<Vec<_>>().join("  "))
}

pub fn svg(panels: &[Panel]) -> Result<String> {
    let mut text = String::new();
    draw(panels, &mut text).context("cannot draw the chart")?;
    Ok(text)
}

fn draw(panels: &[Panel], text: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    const COLOURS: [RGBColor; 8] = [
        RGBColor(0, 114, 178),
        RGBColor(213, 94, 0),
        RGBColor(0, 158, 115),
        RGBColor(204, 121, 167),
        RGBColor(230, 159, 0),
        RGBColor(86, 180, 233),
        RGBColor(0, 0, 0),
        RGBColor(130, 130, 130),
    ];
    let root = SVGBackend::with_string(text, (960, 360 * panels.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(root.split_evenly((panels.len(), 1))) {
        let Some(window) = panel.lines.first().map(|(_, series)| series.window.clone()) else { continue };
        let mut chart = ChartBuilder::on(&area)
            .caption(format!("{} spot price", panel.title), ("sans-serif", 22))
            .margin(16)
            .margin_right(160)
            .x_label_area_size(44)
            .y_label_area_size(72)
            .build_cartesian_2d(0.0..(window.end - window.start) as f64, 0.0..top(&panel.lines))?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_labels(7)
            .x_label_formatter(&|x| time_label(window.start, *x))
            .y_label_formatter(&|y| format!("${y:.2}"))
            .x_desc("UTC")
            .y_desc("dollars an hour")
            .draw()?;
        for ((zone, series), colour) in panel.lines.iter().zip(COLOURS.into_iter().cycle()) {
            let line = chart.draw_series(LineSeries::new(corners(series), colour))?;
            line.label(*zone)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(3)));
        }
        // In the right margin, where it hides no price.
        let mut legend = chart.configure_series_labels();
        legend
            .position(SeriesLabelPosition::Coordinate(724, 0))
            .label_font(("sans-serif", 15))
            .background_style(WHITE.mix(0.9))
            .border_style(BLACK.mix(0.3))
            .draw()?;
    }
    Ok(root.present()?)
}
