//! A web server. Reading needs only GET and HEAD, writing needs PUT, and listing needs WebDAV's PROPFIND.

use super::remote::{Protocol, Remote, client_options, retries, unavailable};
use super::{Backend, Condition, Tag};
use crate::error::{Result, bail, error, remember_secret};
use object_store::http::{HttpBuilder, HttpStore};
use object_store::path::Path;
use object_store::{HeaderMap, HeaderValue};
use std::fs::File;
use std::io::Read;
use url::{Host, Url};

const PIECE_BYTES: u64 = 1 << 20;

pub(super) struct Server {
    origin: String,
    plain: bool,
    /// The HTTP client drops `Authorization` when a redirect leaves the origin.
    headers: HeaderMap,
}

pub(super) fn open(location: &str, token: Option<&str>) -> Result<(String, Box<dyn Backend>)> {
    // These messages leave the URL out, since it may hold a secret.
    let url = Url::parse(location).map_err(|cause| error!(Invalid, "the URL is not valid: {cause}"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        bail!(Invalid, "the URL may not have a user, a password, a query or a fragment: pass a token => instead");
    }
    let plain = url.scheme() == "http";
    if plain && !is_loopback(&url) {
        bail!(Invalid, "{url} is plain http, which is for this machine only: use https://");
    }
    let mut headers = HeaderMap::new();
    if let Some(token) = token {
        remember_secret(token);
        let mut value = header(&format!("Bearer {token}"), "the token")?;
        value.set_sensitive(true);
        headers.insert("authorization", value);
    }
    let server = Server { origin: url.origin().ascii_serialization(), plain, headers };
    let prefix = Path::from_url_path(url.path()).map_err(|cause| error!(Invalid, "the URL is not valid: {cause}"))?;
    Ok((url.into(), Remote::start(server.store(&Condition::Always)?, prefix, Protocol::Http(server))?))
}

impl Server {
    /// `object_store` has no conditional PUT over HTTP, so the condition is a header of a client of its own.
    pub fn store(&self, condition: &Condition) -> Result<HttpStore> {
        let mut headers = self.headers.clone();
        match condition {
            Condition::Always => None,
            Condition::Absent => headers.insert("if-none-match", HeaderValue::from_static("*")),
            Condition::Unchanged(Tag(tag)) => {
                headers.insert("if-match", header(tag.as_deref().unwrap_or_default(), "the server's ETag")?)
            }
        };
        let options = client_options(self.plain).with_default_headers(headers);
        HttpBuilder::new()
            .with_url(&self.origin)
            .with_client_options(options)
            .with_retry(retries())
            .build()
            .map_err(|cause| super::remote::explain(&cause))
    }

    /// One `PUT`, whose body is read from `file` as it goes.
    pub async fn send(&self, path: &Path, mut file: File, size: u64) -> Result<()> {
        let mut url = Url::parse(&self.origin).map_err(|cause| error!(Internal, "{cause}"))?;
        url.path_segments_mut().map_err(|()| error!(Internal, "the URL has no path"))?.extend(path.parts());
        let pieces = std::iter::from_fn(move || {
            let mut piece = Vec::new();
            let read = file.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
            read.map(|count| (count > 0).then_some(piece)).transpose()
        });
        let body = reqwest::Body::wrap_stream(futures::stream::iter(pieces));
        let client = reqwest::Client::builder().http1_only().build().map_err(|cause| unavailable(&cause))?;
        let request = client.put(url).headers(self.headers.clone()).header("content-length", size).body(body);
        match request.send().await.map_err(|cause| unavailable(&cause))?.status() {
            status if status.is_success() => Ok(()),
            status => bail!(Unavailable, "the server answered {status} to a file of {size} bytes"),
        }
    }
}

fn header(text: &str, what: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(text).map_err(|_| error!(Invalid, "{what} has characters that an HTTP header cannot hold"))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
