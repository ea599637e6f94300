//! Who may use the debugger. It can run code as its user, and every user of a node can reach loopback.

use axum::extract::Request;
use axum::http::header::{self, HeaderName};
use subtle::ConstantTimeEq;

/// The port is not checked, since a tunnel may have any at its other end.
fn is_loopback(host: &str) -> bool {
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    let name = host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// Gives the reason for a refusal.
pub fn check(request: &Request, token: &str) -> Result<(), &'static str> {
    let text = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    // Any other name could be one that a foreign site has pointed at loopback.
    let host = text(header::HOST)
        .filter(|host| is_loopback(host))
        .ok_or("This is served only as 127.0.0.1 or localhost.")?;
    if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return Err("Pages of another origin may not use the debugger.");
    }
    // No cookie: a browser would send that to every other port of this host too.
    let in_header = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let in_address = || request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
    let given = in_header.or_else(in_address).unwrap_or("");
    match given.as_bytes().ct_eq(token.as_bytes()).into() {
        true => Ok(()),
        false => Err("The token is missing or wrong. Open the whole address that rankscope has printed."),
    }
}
