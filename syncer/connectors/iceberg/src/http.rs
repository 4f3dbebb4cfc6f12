//! The HTTP client of the catalog and the object store.

use std::time::Duration;

use redoflow_core::db::tls::{self, Pem, Verify};
use redoflow_core::{Error, Result, error};

const BRIEF: Duration = Duration::from_secs(30);
/// Long enough for one part of an upload.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);

pub fn client(url: &str, pem: &Pem) -> Result<reqwest::Client> {
    // Without TLS no certificate is needed, and the system may have none.
    let verify = match url.starts_with("http:") {
        true => Verify::Nothing,
        false => Verify::Full,
    };
    reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(BRIEF)
        .tcp_keepalive(BRIEF)
        .timeout(LONGEST_REQUEST)
        .use_preconfigured_tls(pem.client_config(verify)?)
        .build()
        .map_err(|cause| error!(TlsFailed, "{cause}"))
}

/// For a request that got no answer.
pub fn unreachable(server: &str, cause: &(dyn std::error::Error + 'static)) -> Error {
    let innermost = std::iter::successors(Some(cause), |cause| cause.source()).last();
    let innermost = innermost.unwrap_or(cause);
    tls::failure(cause)
        .unwrap_or_else(|| error!(ConnectionFailed, "no answer from {server}: {innermost}"))
}
