//! Line icons, on a grid of 16.

use maud::{Markup, Render, html};

#[derive(Clone, Copy)]
pub enum Icon {
    Agent,
    Alert,
    Blocked,
    Braces,
    Chart,
    Check,
    Coin,
    Contrast,
    Flag,
    Inbox,
    Key,
    Keyboard,
    Leave,
    Ledger,
    Pause,
    Power,
    Pulse,
    Send,
    Spark,
    Speech,
    Tool,
}

impl Icon {
    fn path(self) -> &'static str {
        match self {
            Self::Agent => "M3 5.5h10v8H3zM8 5.5v-3M6 9v1M10 9v1M1 9v1.5M15 9v1.5",
            Self::Alert => "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
            Self::Blocked => "M8 2a6 6 0 100 12A6 6 0 008 2zM3.8 3.8l8.4 8.4",
            Self::Braces => "M6 2.5H4.5v4L2.5 8l2 1.5v4H6M10 2.5h1.5v4l2 1.5-2 1.5v4H10",
            Self::Chart => "M3 13.5v-4M8 13.5v-11M13 13.5v-7",
            Self::Check => "M3 8.5l3.5 3.5L13 4.5",
            Self::Coin => "M8 1.5v13M11.5 4H6.5a2 2 0 000 4h3a2 2 0 010 4h-5",
            Self::Contrast => "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5h5M8 8h6M8 11h5",
            Self::Flag => "M3.5 14V2.5h9l-2 3 2 3h-9",
            Self::Inbox => "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
            Self::Key => "M5 8a3 3 0 100 6 3 3 0 000-6zM7.2 8.8L13.5 2.5M11.5 4.5l2 2",
            Self::Keyboard => "M1.5 4h13v8h-13zM4.5 6.7v.01M8 6.7v.01M11.5 6.7v.01M5 9.5h6",
            Self::Leave => "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
            Self::Ledger => "M3 2h10v12H3zM5.5 5.5h5M5.5 8h5M5.5 10.5h3",
            Self::Pause => "M5.5 3.5v9M10.5 3.5v9",
            Self::Power => "M8 2v6M4.5 4.2a5.5 5.5 0 107 0",
            Self::Pulse => "M1.5 8h3l2-5 3 10 2-5h3",
            Self::Send => "M14 2L2 6.5l5 2.5 2.5 5zM14 2L7 9",
            Self::Spark => "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14 6.4 9.6 2 8l4.4-1.6z",
            Self::Speech => "M2.5 3h11v8H8l-3 2.5V11H2.5z",
            Self::Tool => "M3 4.5L6.5 8 3 11.5M8.5 12H13",
        }
    }
}

impl Render for Icon {
    fn render(&self) -> Markup {
        html! { svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(self.path()) {} } }
    }
}
