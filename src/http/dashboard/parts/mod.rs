//! What pages are made of.

pub mod chart;
pub mod diff;
pub mod format;
pub mod forms;
pub mod icons;
pub mod json;
pub mod rules;
pub mod steps;
pub mod text;
pub mod widgets;
