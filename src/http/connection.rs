//! Connections: how many there may be, how long each may idle, and how they end.

use super::{Shared, reply, routes};
use crate::error::error;
use crate::host;
use crate::time::WAIT_LIMIT;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;

const MOST_CONNECTIONS: usize = 4096;
/// So many more are accepted only to be told that there are too many.
const OVERFLOW: usize = 32;
const HEADER_BYTES: usize = 64 << 10;
/// For the TLS handshake, and again for the first request's head. Until then, a client has shown no token.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than load balancers keep an idle connection by default, so that it is they who close it.
const IDLE: Duration = Duration::from_secs(120);
/// How long a client may go on sending after its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// How long a client may be silent during that time.
const LINGER_PAUSE: Duration = Duration::from_millis(200);

pub async fn accept_until_stopped(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    shared: Arc<Shared>,
    mut stopped: watch::Receiver<bool>,
) {
    // The lake needs descriptors too.
    let most = host::open_file_limit().map_or(MOST_CONNECTIONS, |files| (files / 2).min(MOST_CONNECTIONS));
    let (slots, unshared) = (Arc::new(Semaphore::new(most + OVERFLOW)), host::keep_from_children(&listener));
    loop {
        let accept = async { (slots.clone().acquire_owned().await, listener.accept().await) };
        let (slot, accepted) = tokio::select! {
            accepted = accept => accepted,
            _ = stopped.changed() => break,
        };
        let Ok((socket, _)) = accepted else {
            // The process may be out of descriptors for a moment.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let too_many = (slots.available_permits() < OVERFLOW).then_some(most);
        let (client, tls) = (Client { shared: shared.clone(), stopped: stopped.clone(), too_many }, tls.clone());
        tokio::spawn(async move { (client.serve(socket, tls).await, drop(slot)) });
    }
    drop((unshared, listener));
    let _ = timeout(WAIT_LIMIT, slots.acquire_many((most + OVERFLOW) as u32)).await;
}

struct Client {
    shared: Arc<Shared>,
    stopped: watch::Receiver<bool>,
    /// The limit, if this connection is past it.
    too_many: Option<usize>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// It is closed if no request has begun by then.
    Waiting(Instant),
    /// The request sets its own limits.
    Answering,
}

impl Client {
    async fn serve(mut self, mut socket: TcpStream, tls: Option<TlsAcceptor>) {
        let _unshared = host::keep_from_children(&socket);
        let _ = socket.set_nodelay(true);
        let has_ended_in_order = match tls {
            None => self.converse(&mut socket).await,
            Some(tls) => {
                let secured = tokio::select! {
                    secured = timeout(FIRST_REQUEST, tls.accept(&mut socket)) => secured,
                    _ = self.stopped.changed() => return,
                };
                let Ok(Ok(secured)) = secured else { return };
                self.converse(secured).await
            }
        };
        if has_ended_in_order {
            let _ = timeout(LINGER, discard_input(&socket)).await;
        }
    }

    /// Returns false if the client was cut off.
    async fn converse(&mut self, stream: impl AsyncRead + AsyncWrite + Unpin) -> bool {
        let phase = Mutex::new(Phase::Waiting(Instant::now() + FIRST_REQUEST));
        let service = service_fn(async |request| {
            *phase.lock() = Phase::Answering;
            let is_known = self.too_many.is_none() && routes::has_token(&self.shared, &request);
            let mut response = match self.too_many {
                Some(most) => {
                    reply::error(&error!(Unavailable, "the server has {most} connections, its limit: try again"))
                }
                None => routes::answer(&self.shared, request, is_known).await,
            };
            if !is_known {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            *phase.lock() = Phase::Waiting(Instant::now() + if is_known { IDLE } else { LINGER });
            Ok::<_, Infallible>(response)
        });
        // With `half_close`, a write is answered and counted even if its client has shut its own side.
        let mut builder = http1::Builder::new();
        builder.max_buf_size(HEADER_BYTES).half_close(true).header_read_timeout(None);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        let (mut stopped, mut is_stopping) = (self.stopped.clone(), false);
        let mut look_at = Instant::now() + LINGER;
        loop {
            tokio::select! {
                biased;
                _ = connection.as_mut() => return true,
                () = sleep_until(look_at) => match *phase.lock() {
                    Phase::Waiting(until) if is_stopping || until <= Instant::now() => return false,
                    _ => look_at = Instant::now() + LINGER,
                },
                _ = stopped.changed(), if !is_stopping => {
                    (is_stopping, look_at) = (true, Instant::now() + LINGER);
                    connection.as_mut().graceful_shutdown();
                }
            }
        }
    }
}

/// Closing a socket with unread input resets it, and the client may then never see why its request was refused.
async fn discard_input(socket: &TcpStream) {
    let mut scrap = vec![0; 64 << 10];
    while let Ok(Ok(())) = timeout(LINGER_PAUSE, socket.readable()).await {
        match socket.try_read(&mut scrap) {
            Ok(1..) => tokio::task::yield_now().await,
            Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {}
            _ => return,
        }
    }
}
