//! What each request does.

use super::reply::{self, Refusal, Response};
use super::{Shared, body};
use crate::error::{Result, error, guard};
use crate::store::Written;
use crate::write::{Bounds, Options, Target, Verb, Write};
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, StatusCode};
use lakefront_core::log::Executor;
use percent_encoding::percent_decode_str;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BOUNDS: Bounds = Bounds { steps: 10_000, cells: 16_000_000 };

pub fn has_token(shared: &Shared, request: &Request<Incoming>) -> bool {
    request.headers().get(AUTHORIZATION).is_some_and(|header| shared.token.is_in(header.as_bytes()))
}

pub async fn answer(shared: &Arc<Shared>, request: Request<Incoming>, has_token: bool) -> Response {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path() {
        "/healthz" if is_read => reply::health(shared.health.is_good(&shared.lake).await),
        _ if !has_token => reply::unauthorized(),
        "/metrics" if is_read => {
            let metrics = shared.on_thread(|shared| Ok(shared.lake.metrics())).await;
            metrics
                .map_or_else(|cause| reply::error(&cause), |all| reply::metrics(&shared.lake.store.lake().name, &all))
        }
        "/healthz" | "/metrics" => reply::wrong_method("GET"),
        path => match target(path) {
            Ok(_) if request.method() != Method::POST => reply::wrong_method("POST"),
            Ok(target @ Target::Table(_, Verb::Get)) => {
                get(shared, target, request).await.map_or_else(|refusal| refusal.response(), reply::rows)
            }
            Ok(target) => {
                let started = Instant::now();
                let outcome = write(shared, target, request).await;
                shared.lake.counters.count_write(
                    outcome.as_ref().map(|(written, _)| written).map_err(|refusal| &refusal.cause),
                    started,
                );
                outcome.map_or_else(|refusal| refusal.response(), |written| reply::written(&written))
            }
            Err(refusal) => refusal.response(),
        },
    }
}

fn target(path: &str) -> Result<Target, Refusal> {
    let parts = path.strip_prefix("/v1/tables/").and_then(|rest| rest.rsplit_once('/'));
    match parts.and_then(|(table, verb)| Some((table, Verb::parse(verb, Verb::OF_CALLS)?))) {
        Some((table, verb)) => Ok(Target::Table(decode(table)?, verb)),
        None if path == "/v1/write" => Ok(Target::Several),
        None => Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!(
                "there is no route {path:.200}: POST to /v1/write, or to /v1/tables/{{table}}/{{verb}} with one of {}",
                Verb::list(Verb::OF_CALLS)
            ),
        )),
    }
}

fn decode(part: &str) -> Result<String> {
    let text = percent_decode_str(part).decode_utf8();
    text.map(String::from).map_err(|_| error!(Invalid, "'{part:.200}' in the URL is not UTF-8"))
}

fn options(target: &Target, request: &Request<Incoming>) -> Result<Options> {
    let mut options = Options::default();
    // Some clients send the header with every POST, and a read is safe to repeat as it is.
    for key in
        request.headers().get_all("idempotency-key").iter().filter(|_| !matches!(target, Target::Table(_, Verb::Get)))
    {
        let key = str::from_utf8(key.as_bytes()).map_err(|_| error!(Invalid, "Idempotency-Key is not UTF-8"))?;
        options.set(target, "idempotency_key", key)?;
    }
    for pair in request.uri().query().unwrap_or_default().replace('+', " ").split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        options.set(target, &decode(name)?, &decode(value)?)?;
    }
    Ok(options)
}

async fn get(shared: &Arc<Shared>, target: Target, request: Request<Incoming>) -> Result<String, Refusal> {
    let options = options(&target, &request)?;
    let received = body::receive(shared, request).await?;
    let read = move |shared: &Shared| {
        let (body, _room) = received.decode()?;
        shared.lake.get_json(|| Write::of_body(target, (body, BOUNDS), options, shared.time_zone.clone()))
    };
    Ok(shared.on_thread(read).await?)
}

/// A small write that needs only its commit stays in its task. Any other gets a thread.
/// Also returns whether it was allowed to reject rows.
async fn write(shared: &Arc<Shared>, target: Target, request: Request<Incoming>) -> Result<(Written, bool), Refusal> {
    let options = options(&target, &request)?;
    let may_reject = options.may_reject()?;
    let received = body::receive(shared, request).await?;
    let is_light = received.is_light();
    let make = move |shared: &Shared| {
        let (body, room) = received.decode()?;
        Ok((shared.lake.named(Write::of_body(target, (body, BOUNDS), options, shared.time_zone.clone()))?, room))
    };
    let (write, room) = if is_light { guard(|| make(shared)) } else { shared.on_thread(make).await }?;
    if is_light && let Some(outcome) = shared.lake.write_at_once(&write, &Threads(shared)).await {
        return Ok((outcome?, may_reject));
    }
    // A client that is refused can wait as well as the server can, and holds none of its memory meanwhile.
    let written = shared.on_thread(move |shared| (shared.lake.write_within(&write, Duration::ZERO), drop(room)).0);
    Ok((written.await?, may_reject))
}

struct Threads<'a>(&'a Arc<Shared>);

impl Executor for Threads<'_> {
    /// Lends a task its thread. Another takes over the thread's other tasks.
    async fn block(&self, work: impl FnOnce() + Send) {
        tokio::task::block_in_place(work);
    }

    fn delegate(&self) {
        let lake = self.0.lake.clone();
        tokio::task::spawn_blocking(move || lake.store.log().lead_for_others());
    }
}
