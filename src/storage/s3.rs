//! An S3 bucket, with fixed credentials. Without them `object_store` would ask the cloud's metadata address.

use super::Backend;
use super::remote::{Protocol, Remote, client_options, retries};
use crate::error::{Result, bail, error};
use crate::s3::S3Options;
use crate::sql;
use object_store::aws::AmazonS3Builder;
use object_store::path::Path;
use url::Url;

/// `location` is what follows `s3://`.
pub(super) fn open(location: &str, options: Option<S3Options>) -> Result<(String, Box<dyn Backend>)> {
    if location.contains(['?', '@']) {
        bail!(Invalid, "an s3:// location may not hold credentials or settings: pass them in s3 =>");
    }
    let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
    if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        bail!(Invalid, "{} is not a bucket's name: write s3://bucket/prefix", sql::literal(bucket));
    }
    let options = options.or_else(S3Options::from_env);
    let Some(options @ S3Options { key_id: Some(key_id), secret: Some(secret), .. }) = &options else {
        bail!(
            Invalid,
            "there are no credentials for s3://{location}: pass s3 => {{key_id: ..., secret: ...}}, or set \
             AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. lakefront cannot read DuckDB's secrets"
        );
    };
    let region = options.region.as_deref().unwrap_or("us-east-1");
    // `object_store` panics on text that it cannot put in a header.
    let in_headers = [key_id, region, options.session_token.as_deref().unwrap_or_default()];
    if !in_headers.iter().all(|text| text.bytes().all(|byte| byte.is_ascii_graphic())) {
        bail!(Invalid, "the S3 key_id, region and session_token may hold only printable ASCII, without spaces");
    }
    let (endpoint, virtual_host) = endpoint(options, bucket, region)?;
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(region)
        .with_access_key_id(key_id)
        .with_secret_access_key(secret)
        .with_client_options(client_options(endpoint.scheme() == "http"))
        .with_endpoint(endpoint.as_str().trim_end_matches('/'))
        .with_virtual_hosted_style_request(virtual_host)
        .with_retry(retries());
    if let Some(token) = &options.session_token {
        builder = builder.with_token(token);
    }
    let prefix = Path::parse(prefix).map_err(|cause| error!(Invalid, "s3://{location} is not valid: {cause}"))?;
    Ok((
        format!("s3://{bucket}/{prefix}"),
        Remote::start(builder.build().map_err(|cause| super::remote::explain(&cause))?, prefix, Protocol::S3)?,
    ))
}

/// Where requests go, and whether the bucket is part of the host's name.
fn endpoint(options: &S3Options, bucket: &str, region: &str) -> Result<(Url, bool)> {
    let virtual_host = match options.url_style.as_deref() {
        Some(style) => style != "path",
        None => options.endpoint.is_none() && !bucket.contains('.'),
    };
    let scheme = if options.ssl == Some(false) { "http" } else { "https" };
    let host = options.endpoint.clone().unwrap_or_else(|| format!("s3.{region}.amazonaws.com"));
    let url = if virtual_host { format!("{scheme}://{bucket}.{host}") } else { format!("{scheme}://{host}") };
    let url = Url::parse(&url).map_err(|cause| error!(Invalid, "the S3 endpoint is not valid: {cause}"))?;
    Ok((url, virtual_host))
}
