//! Responses: their statuses, headers and text.

use crate::error::{Error, Kind, Reason};
use crate::runtime::Metric;
use crate::store::Written;
use bytes::Bytes;
use http_body_util::Full;
use hyper::StatusCode;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};

pub type Response = hyper::Response<Full<Bytes>>;

const JSON: &str = "application/json";

/// An error, with its status.
pub struct Refusal {
    status: StatusCode,
    pub cause: Error,
}

impl Refusal {
    /// For a fault of the request that only HTTP has.
    pub fn new(status: StatusCode, message: String) -> Self {
        Self { status, cause: Error::new(Kind::Invalid, message) }
    }

    pub fn response(&self) -> Response {
        let body = serde_json::json!({"kind": self.cause.kind.name(), "message": self.cause.redacted()});
        let response = response(self.status, JSON, format!("{body}\n"));
        if self.status == StatusCode::TOO_MANY_REQUESTS { with(response, RETRY_AFTER, "1") } else { response }
    }
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Self {
        let status = match (cause.reason, cause.kind) {
            (Some(Reason::NoSuchTable), _) => StatusCode::NOT_FOUND,
            (Some(Reason::TooLarge), _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Some(Reason::Full), _) => StatusCode::TOO_MANY_REQUESTS,
            (Some(Reason::OutOfMemory), _) => StatusCode::SERVICE_UNAVAILABLE,
            (Some(Reason::Drift), _) | (None, Kind::Invalid) => StatusCode::BAD_REQUEST,
            (None, Kind::ConditionFailed) => StatusCode::CONFLICT,
            (None, Kind::Corrupt | Kind::Internal) => StatusCode::INTERNAL_SERVER_ERROR,
            (None, Kind::Conflict | Kind::Unavailable | Kind::Denied | Kind::Closed | Kind::Unknown) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self { status, cause }
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    with(response, CONTENT_TYPE, content_type)
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub fn written((Written { lsn, row_count, duplicate, rejected, .. }, may_reject): &(Written, bool)) -> Response {
    let rejected = if *may_reject { format!(",\"rejected\":{rejected}") } else { String::new() };
    let lsn = lsn.map_or_else(|| "null".into(), |lsn| lsn.to_string());
    response(
        StatusCode::OK,
        JSON,
        format!("{{\"lsn\":{lsn},\"row_count\":{row_count},\"duplicate\":{duplicate}{rejected}}}\n"),
    )
}

pub fn rows(json: String) -> Response {
    response(StatusCode::OK, JSON, json)
}

pub fn error(cause: &Error) -> Response {
    Refusal::from(cause.clone()).response()
}

pub fn unauthorized() -> Response {
    let message = "the token is missing or wrong: send the header 'Authorization: Bearer <token>'".into();
    with(Refusal::new(StatusCode::UNAUTHORIZED, message).response(), WWW_AUTHENTICATE, "Bearer")
}

pub fn wrong_method(allowed: &'static str) -> Response {
    with(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {allowed}")).response(), ALLOW, allowed)
}

pub fn health(is_good: bool) -> Response {
    let (status, word) =
        if is_good { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "unavailable") };
    response(status, "text/plain", format!("{word}\n"))
}

/// In Prometheus's text format.
pub fn metrics(lake: &str, metrics: &[Metric]) -> Response {
    let lake = lake.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let mut text = String::new();
    for Metric { name, kind, help, samples } in metrics {
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for sample in samples {
            let label = sample.label.as_ref().map(|(key, value)| format!(",{key}=\"{value}\"")).unwrap_or_default();
            text += &format!("{name}{}{{lake=\"{lake}\"{label}}} {}\n", sample.suffix, sample.value);
        }
    }
    response(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text)
}
