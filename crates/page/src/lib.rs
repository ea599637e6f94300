//! A report's JSON as one HTML file, and as XML. It knows hardly any field, so new ones come along.
//!
//! The page's code is in `web/`, from which `assets/report.html` is built.

mod columns;
pub mod html;
mod markup;
pub mod xml;
