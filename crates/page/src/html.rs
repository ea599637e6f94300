//! One file with the page's code and the report, which can be read back from it.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde_json::{Value, json};

use crate::columns;
use crate::markup::escape;

/// Its three holes take the title, the text and the data.
const TEMPLATE: &str = include_str!("../assets/report.html");
const HOLE: &str = "<!--hole-->";
const DATA_START: &str = "<script id=\"report\" type=\"application/json\">";
const DATA_END: &str = "</script>";
/// Mail filters distrust pages with encoded data, so only what is larger is compressed.
const LARGEST_PLAIN: usize = 256 << 10;
const LONGEST_TEXT: usize = 32 << 10;

/// An object, or a string that has it compressed. Neither has a `<`, which could end the script.
fn encode(data: &Value) -> io::Result<String> {
    let plain = data.to_string();
    if plain.len() <= LARGEST_PLAIN {
        return Ok(plain.replace('<', "\\u003c"));
    }
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain.as_bytes())?;
    Ok(format!("\"{}\"", BASE64_STANDARD.encode(encoder.finish()?)))
}

/// `text` is the verdict for readers that run no scripts, such as a mail program's preview.
pub fn render(mut report: Value, headline: &str, text: &str) -> io::Result<String> {
    columns::pack(&mut report);
    let data = json!({"report": report, "headline": headline, "version": env!("CARGO_PKG_VERSION")});
    let text: String = text.chars().take(LONGEST_TEXT).collect();
    let data = format!("{DATA_START}{}{DATA_END}", encode(&data)?);
    let fillings = [escape(headline), escape(&text), data, String::new()];
    Ok(TEMPLATE.split(HOLE).zip(&fillings).flat_map(|(part, filling)| [part, filling]).collect())
}

/// The report in a page that [`render`] made, or None for any other file.
pub fn extract(file: &[u8], largest: u64) -> Option<io::Result<Value>> {
    let page =
        std::str::from_utf8(file).ok().filter(|text| text.trim_start_matches('\u{feff}').starts_with('<'))?;
    let (_, rest) = page.split_once(DATA_START)?;
    let decode = || {
        let mut data: Value = serde_json::from_str(rest.split(DATA_END).next().unwrap_or(rest))?;
        if let Some(packed) = data.as_str() {
            let packed = BASE64_STANDARD.decode(packed).map_err(io::Error::other)?;
            let mut plain = Vec::new();
            ZlibDecoder::new(&packed[..]).take(largest).read_to_end(&mut plain)?;
            data = serde_json::from_slice(&plain)?;
        }
        let mut report = data.get_mut("report").map(Value::take).unwrap_or_default();
        columns::unpack(&mut report);
        Ok(report)
    };
    Some(decode())
}
