//! The headline rates as an SVG of bars. It has no background, and its colours suit light and dark.

const WIDTH: f64 = 720.0;
const BARS_FROM: f64 = 210.0;
const LONGEST_BAR: f64 = 430.0;
const ROW_HEIGHT: f64 = 24.0;

const TEXT: &str = "#737d89";
const OURS: &str = "#2f7de1";
const THEIRS: &str = "#8c959f";

#[derive(Clone, Copy, PartialEq)]
pub enum Panel {
    Guards,
    Steps,
    BatchedSteps,
}

const PANELS: [(Panel, &str); 3] = [
    (Panel::Guards, "Guard calls a second, 64 connections"),
    (Panel::Steps, "Durable steps a second, 64 connections"),
    (Panel::BatchedSteps, "Durable steps a second, 100 at a time"),
];

pub struct Bar {
    panel: Panel,
    name: String,
    per_second: f64,
}

impl Bar {
    pub fn new(panel: Panel, name: &str, per_second: f64) -> Self {
        Self { panel, name: name.into(), per_second }
    }

    fn label(&self) -> &str {
        match self.name.as_str() {
            "checkrein" => "Checkrein",
            "empty floor" => "Own floor: empty handler",
            "synced floor" => "Own floor: sync only",
            "opa-schema" => "OPA, schema",
            "opa-typed" => "OPA, typed checks",
            "fastify" => "Fastify, stateless",
            "fastify-postgres" => "Fastify with Postgres",
            "redis" => "Redis",
            "redis, pipelined" => "Redis, pipelined",
            name => name,
        }
    }

    /// A floor does none of the work, so it is only an outline.
    fn draw(&self, top: f64, fastest: f64) -> String {
        let (paint, text) = match self.name.as_str() {
            "checkrein" => {
                (format!(r#"fill="{OURS}""#), format!(r#" fill="{OURS}" font-weight="600""#))
            }
            name if name.contains("floor") => {
                (format!(r#"fill="none" stroke="{THEIRS}""#), String::new())
            }
            _ => (format!(r#"fill="{THEIRS}""#), String::new()),
        };
        let (length, baseline) = (LONGEST_BAR * self.per_second / fastest, top + 12.5);
        let (label, rate) = (self.label(), grouped(self.per_second.round() as u64));
        let (before, after) = (BARS_FROM - 10.0, BARS_FROM + length + 8.0);
        format!(
            r#"<text x="{before}" y="{baseline}" text-anchor="end"{text}>{label}</text>
<rect x="{BARS_FROM}" y="{top}" width="{length:.1}" height="16" rx="2" {paint}/>
<text x="{after:.1}" y="{baseline}"{text}>{rate}</text>
"#
        )
    }
}

/// Each panel has a scale of its own, from zero.
pub fn draw(bars: &[Bar]) -> String {
    let (mut shapes, mut top) = (String::new(), 0.0);
    for (panel, title) in PANELS {
        let mut bars: Vec<_> = bars.iter().filter(|bar| bar.panel == panel).collect();
        bars.sort_by(|a, b| b.per_second.total_cmp(&a.per_second));
        let Some(fastest) = bars.first().map(|bar| bar.per_second) else { continue };
        let baseline = top + 20.0;
        shapes += &format!(
            r#"<text x="{BARS_FROM}" y="{baseline}" font-size="15" font-weight="600">{title}</text>"#
        );
        shapes.push('\n');
        top += 32.0;
        for bar in bars {
            shapes += &bar.draw(top, fastest);
            top += ROW_HEIGHT;
        }
        top += 12.0;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {top}" width="{WIDTH}" height="{top}"
 role="img" font-family="system-ui, sans-serif" font-size="13" fill="{TEXT}">
<title>Checkrein's rates beside floors and other systems. Longer is faster.</title>
{shapes}</svg>
"#
    )
}

fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
