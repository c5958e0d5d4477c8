//! Charts as SVG. A series keeps its colour by its place, whether or not it has a figure.

use crate::report::Latency;
use crate::units::{show_count, show_nanos};

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
/// Below the title and the legend.
const TOP: f64 = 76.0;
/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const GRID: &str = "#e1e4e8";

struct Svg(String);

impl Svg {
    fn new<'a>(height: f64, title: &str, legend: impl Iterator<Item = (usize, &'a str)>) -> Self {
        let mut svg = Self(format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' viewBox='0 0 {WIDTH} {height}' \
             font-family='Helvetica, Arial, sans-serif' font-size='12' fill='#24292f'>\n"
        ));
        svg.rectangle(0.0, 0.0, WIDTH, height, "#fff");
        svg.text(MARGIN, 28.0, "font-size='15' font-weight='bold'", title);
        let mut x = MARGIN;
        for (series, name) in legend {
            svg.rectangle(x, 43.0, 12.0, 12.0, colour(series));
            svg.text(x + 17.0, 53.0, "", name);
            x += 38.0 + 7.0 * name.chars().count() as f64;
        }
        svg
    }

    fn rectangle(&mut self, x: f64, y: f64, width: f64, height: f64, fill: &str) {
        self.0 += &format!("<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{fill}'/>\n");
    }

    fn text(&mut self, x: f64, y: f64, attributes: &str, text: &str) {
        let text = text.replace('&', "&amp;").replace('<', "&lt;");
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{text}</text>\n");
    }

    fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>, stroke: &str, width: f64) {
        let points: String = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        self.0 += &format!("<polyline points='{points}' fill='none' stroke='{stroke}' stroke-width='{width}'/>\n");
    }

    fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

fn colour(series: usize) -> &'static str {
    COLOURS[series % COLOURS.len()]
}

/// A bar for each broker in each scenario. Rates span five decades, so each scenario has its own linear scale.
pub fn bars(title: &str, names: &[&str], scenarios: &[(String, Vec<Option<f64>>)]) -> String {
    const BAR: f64 = 14.0;
    const GAP: f64 = 14.0;
    const LEFT: f64 = 160.0;
    const LONGEST: f64 = WIDTH - LEFT - 70.0;
    let height_of = |rates: &[Option<f64>]| rates.iter().flatten().count().max(1) as f64 * BAR + GAP;
    let height = TOP + scenarios.iter().map(|(_, rates)| height_of(rates)).sum::<f64>();
    let legend =
        names.iter().copied().enumerate().filter(|(n, _)| scenarios.iter().any(|(_, rates)| rates[*n].is_some()));
    let mut svg = Svg::new(height, &format!("{title}: rate a second, each scenario to its own scale"), legend);
    let mut top = TOP;
    for (label, rates) in scenarios {
        svg.line([(MARGIN, top - GAP / 2.0), (WIDTH - MARGIN, top - GAP / 2.0)], GRID, 1.0);
        svg.text(MARGIN, top + (height_of(rates) - GAP) / 2.0 + 4.0, "", label);
        let best = rates.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let present = rates.iter().enumerate().filter_map(|(series, rate)| Some((series, (*rate)?)));
        for (place, (series, rate)) in present.enumerate() {
            let (y, length) = (top + place as f64 * BAR, (rate / best * LONGEST).max(1.0));
            svg.rectangle(LEFT, y + 1.0, length, BAR - 2.0, colour(series));
            svg.text(LEFT + length + 5.0, y + 11.0, "font-size='11'", &show_count(rate));
        }
        top += height_of(rates);
    }
    svg.finish()
}

/// Latency by percentile, both on logarithmic scales. A line ends where its samples do.
pub fn percentiles(title: &str, series: &[(&str, Option<&Latency>)]) -> String {
    const LABELS: [&str; 7] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%", "99.9999%"];
    const HEIGHT: f64 = 420.0;
    const STEPS_A_NINE: f64 = 40.0;
    let (left, right, bottom) = (76.0, WIDTH - 40.0, HEIGHT - 36.0);
    let present = || series.iter().enumerate().filter_map(|(n, (name, latency))| Some((n, *name, (*latency)?)));
    let nines_of = |latency: &Latency| (latency.count() as f64).log10().min(LABELS.len() as f64 - 1.0);
    let decade_at = |latency: &Latency, nines: f64| latency.at(100.0 - 100.0 * 0.1f64.powf(nines)).max(1.0).log10();

    let nines = present().map(|(.., latency)| nines_of(latency).ceil()).fold(1.0, f64::max);
    let low = present().map(|(.., latency)| decade_at(latency, 0.0).floor()).reduce(f64::min).unwrap_or(3.0);
    let high = present().map(|(.., latency)| decade_at(latency, nines_of(latency)).ceil()).fold(low + 1.0, f64::max);
    let x = |at: f64| left + at / nines * (right - left);
    let y = |decade: f64| bottom - (decade - low) / (high - low) * (bottom - TOP);

    let mut svg = Svg::new(HEIGHT, title, present().map(|(n, name, _)| (n, name)));
    for (at, label) in LABELS.iter().enumerate().take(nines as usize + 1) {
        svg.line([(x(at as f64), TOP), (x(at as f64), bottom)], GRID, 1.0);
        svg.text(x(at as f64), bottom + 18.0, "text-anchor='middle'", label);
    }
    let marks = (low as i32..=high as i32).flat_map(|decade| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(decade)));
    for nanos in marks.filter(|nanos| nanos.log10() <= high + 1e-9) {
        let level = y(nanos.log10());
        svg.line([(left, level), (right, level)], GRID, 1.0);
        let label = show_nanos(nanos).replace(".00 ", " ").replace(".0 ", " ");
        svg.text(left - 8.0, level + 4.0, "text-anchor='end'", &label);
    }
    for (n, _, latency) in present() {
        let steps = (0..=(nines_of(latency) * STEPS_A_NINE) as u32).map(|step| f64::from(step) / STEPS_A_NINE);
        svg.line(steps.map(|at| (x(at), y(decade_at(latency, at)))), colour(n), 2.0);
    }
    svg.finish()
}
