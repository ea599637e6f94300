//! A look into a running job, as text.

use rankscope_model::Report;
use rankscope_model::glimpse::Glimpse;

use super::{Detail, Style};

pub fn render(_report: &Report, _glimpse: &Glimpse, _detail: Detail, _style: Style) -> String {
    String::new()
}
