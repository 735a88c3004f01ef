//! Goodput and p99 against offered load, drawn as SVG.

use tower_weir_simulator::Kind;
use tower_weir_simulator::table::{Backend, Score, USUAL, step};

use crate::contender::Contender;
use crate::tables::run;

const LOADS: [f64; 12] = [0.25, 0.5, 0.75, 0.9, 1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 4.0, 5.0];
const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 200.0;

struct Series {
    name: &'static str,
    style: &'static str,
    scores: [Score; LOADS.len()],
}

struct Panel {
    title: &'static str,
    left: f64,
    /// The values of the grid lines, the top of the axis last.
    grid: &'static [f64],
    unit: &'static str,
    value: fn(f64, &Score) -> f64,
}

pub(crate) fn draw() -> String {
    let series = [
        ("tower-weir, queueing server", r##"stroke="#0072b2""##, Contender::Weir, Kind::Pool),
        (
            "tower-weir, thrashing server",
            r##"stroke="#0072b2" stroke-dasharray="6 4""##,
            Contender::Weir,
            Kind::Thrashing,
        ),
        ("no layer, queueing server", r##"stroke="#d55e00""##, Contender::Nothing, Kind::Pool),
        (
            "no layer, thrashing server",
            r##"stroke="#d55e00" stroke-dasharray="6 4""##,
            Contender::Nothing,
            Kind::Thrashing,
        ),
    ]
    .map(|(name, style, contender, kind)| {
        let scores =
            LOADS.map(|load| run(contender, &step(name, load).on(Backend::Single(kind)), USUAL, 1));
        Series { name, style, scores }
    });
    let goodput = Panel {
        title: "Work answered in time, of capacity",
        left: 56.0,
        grid: &[0.0, 25.0, 50.0, 75.0, 100.0],
        unit: "%",
        value: |load, score| 100.0 * score.goodput * load.min(1.0),
    };
    let p99 = Panel {
        title: "p99 latency, over the unloaded p99",
        left: 460.0,
        grid: &[0.0, 5.0, 10.0, 15.0, 20.0],
        unit: "x",
        value: |_, score| score.p99,
    };
    let legend: String =
        series.iter().zip(0..).map(|(series, index)| series.legend(index)).collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 830 340" font-family="sans-serif" font-size="13" fill="#222">
<title>Goodput and p99 latency against offered load, with and without tower-weir</title>
<rect width="830" height="340" fill="#fff"/>
{}{}{legend}</svg>
"##,
        goodput.draw(&series),
        p99.draw(&series),
    )
}

impl Series {
    fn legend(&self, index: u32) -> String {
        let (x, y) = (170 + 280 * (index / 2), 302 + 20 * (index % 2));
        let Self { name, style, .. } = self;
        format!(
            "<path d=\"M{x} {y}h28\" stroke-width=\"2\" {style}/><text x=\"{}\" y=\"{}\">{name}</text>\n",
            x + 36,
            y + 4
        )
    }
}

impl Panel {
    fn draw(&self, series: &[Series]) -> String {
        let Self { title, left, grid, unit, value } = self;
        let x = |load: f64| WIDTH * load / LOADS[LOADS.len() - 1];
        let y = |value: f64| HEIGHT * (1.0 - value / grid[grid.len() - 1]);
        let mut parts = vec![
            format!(
                r#"<g transform="translate({left} 40)"><text y="-18" font-weight="bold">{title}</text>"#
            ),
            format!(
                r#"<text x="{}" y="238" text-anchor="middle">offered load, over capacity</text>"#,
                WIDTH / 2.0
            ),
        ];
        parts.extend(grid.iter().map(|&line| {
            let y = y(line);
            format!(r##"<path d="M0 {y}h{WIDTH}" stroke="#ddd"/><text x="-8" y="{}" text-anchor="end">{line}{unit}</text>"##, y + 4.0)
        }));
        parts.extend((0..=5).map(|load| {
            format!(r#"<text x="{}" y="219" text-anchor="middle">{load}x</text>"#, x(load.into()))
        }));
        parts.extend(series.iter().map(|series| {
            let point = |(&load, score)| format!("{:.1},{:.1}", x(load), y(value(load, score)));
            let points: Vec<_> = LOADS.iter().zip(&series.scores).map(point).collect();
            format!(
                r#"<polyline points="{}" fill="none" stroke-width="2" {}/>"#,
                points.join(" "),
                series.style
            )
        }));
        parts.join("\n") + "\n</g>\n"
    }
}
