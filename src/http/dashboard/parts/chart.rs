//! Stacked bars over time.

use maud::{Markup, html};

use super::format::time;
use super::text::plain;
use crate::domain::time::Timestamp;

/// For the largest series, in order. The rest go together.
pub const RANKED_COLOURS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];

pub struct Series {
    pub name: String,
    /// The class that colours it.
    pub colour: &'static str,
    /// For each column, its size and how to say it.
    pub values: Vec<(f64, String)>,
}

impl Series {
    fn is_drawn(&self) -> bool {
        self.values.iter().any(|(size, _)| *size > 0.0)
    }
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub total: String,
    /// When each column begins.
    pub starts: &'a [Timestamp],
    /// How the axis and the tips write a time. Both must mean the same zone.
    pub time_styles: [&'a str; 2],
    /// Labels the axis.
    pub say: fn(f64) -> String,
    /// The least that the axis may reach.
    pub floor: f64,
    pub series: Vec<Series>,
}

/// A round number that is at least `highest`, and whose half is round too.
fn ceiling(highest: f64) -> f64 {
    let magnitude = 10_f64.powf(highest.log10().floor());
    let steps = [1.0, 1.2, 1.6, 2.0, 4.0, 6.0, 8.0].map(|step| step * magnitude);
    steps.into_iter().find(|top| *top >= highest).unwrap_or(10.0 * magnitude)
}

impl Chart<'_> {
    pub const LEAST_DOLLARS: f64 = 0.002;

    pub fn in_dollars(level: f64) -> String {
        format!("${}", (level * 1e4).round() / 1e4)
    }

    pub fn draw(&self) -> Markup {
        let columns = self.starts.len();
        let height = |column| self.stack(column).map(|(_, (size, _))| size).sum::<f64>();
        let highest = (0..columns).map(height).fold(0.0, f64::max);
        let top = ceiling(highest.max(self.floor));
        let labelled = [0, columns / 2, columns.saturating_sub(1)];
        html! {
            figure.card.chart {
                figcaption { h2 { (self.title) } strong { (self.total) } }
                .plot {
                    .scale aria-hidden="true" {
                        @for level in [top, top / 2.0, 0.0] { span { ((self.say)(level)) } }
                    }
                    svg viewBox={ "0 0 " (columns) " 100" } preserveAspectRatio="none" role="img"
                        aria-label={ (self.title) " over time: " (self.total) } {
                        path.grid d={ "M0 0H" (columns) "M0 50H" (columns) "M0 100H" (columns) } {}
                        @for column in 0..columns { (self.column(column, top)) }
                    }
                    .axis aria-hidden="true" {
                        @for start in labelled.iter().filter_map(|at| self.starts.get(*at)) {
                            (time(*start, self.time_styles[0]))
                        }
                    }
                }
                ul.legend {
                    @for series in self.series.iter().filter(|series| series.is_drawn()) {
                        li class=(series.colour) { (plain(&series.name, 24)) }
                    }
                }
            }
        }
    }

    fn stack(&self, column: usize) -> impl Iterator<Item = (&Series, &(f64, String))> {
        let all = self.series.iter().filter_map(move |one| Some((one, one.values.get(column)?)));
        all.filter(|(_, (size, _))| *size > 0.0)
    }

    fn column(&self, column: usize, top: f64) -> Markup {
        let line = |(series, (_, said)): (&Series, &(f64, String))| {
            format!("{}: {said}", plain(&series.name, 24))
        };
        let lines = Vec::from_iter(self.stack(column).map(line));
        let bars = self.stack(column).scan(100.0, |y, (series, (size, _))| {
            // A single blocked call among thousands is still worth a sliver.
            let height = (100.0 * size / top).max(1.0);
            *y -= height;
            Some((series.colour, format!("{y:.1}"), format!("{height:.1}")))
        });
        html! {
            @if !lines.is_empty() {
                g data-tip=(lines.join("\n")) data-at=(self.starts[column].to_string())
                    data-style=(self.time_styles[1]) {
                    rect.reach x=(column) width="1" height="100" {}
                    @for (colour, y, height) in bars {
                        rect class=(colour) x={ (column) ".14" } width=".72"
                            y=(y) height=(height) {}
                    }
                }
            }
        }
    }
}
