//! A report's JSON as one HTML file, and as XML. It knows hardly any field, so new ones come along.
//!
//! The page's code is in `web/`, from which `assets/report.html` is built.

pub mod html;
mod markup;
mod processes;
pub mod xml;
