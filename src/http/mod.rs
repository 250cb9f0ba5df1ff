//! The HTTP server of a lake. docs/http.md has its routes and limits.

mod body;
mod connection;
mod health;
mod reply;
mod routes;
mod settings;

pub use settings::Settings;

use crate::error::{Context, Result, bail, error};
use crate::host;
use crate::runtime::OpenLake;
use crate::time::WAIT_LIMIT;
use settings::Token;
use std::sync::Arc;
use std::thread::JoinHandle;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, watch};

/// The threads that read requests. One can keep several commits' worth of small writes coming.
const MOST_WORKERS: usize = 8;
/// The requests that may each have a thread, and a connection to DuckDB, at one time.
const MOST_BLOCKING: usize = 16;
const ACCEPT_QUEUE: u32 = 1024;

/// What all requests share.
struct Shared {
    lake: Arc<OpenLake>,
    token: Token,
    time_zone: Option<String>,
    /// The bytes that bodies may still take.
    budget: Arc<Semaphore>,
    blocking: Arc<Semaphore>,
    health: health::Health,
}

impl Shared {
    /// Runs `work`, which may block, on a thread of its own. Once it has begun, it ends even if its request does not.
    async fn on_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Ok(Ok(turn)) = tokio::time::timeout(WAIT_LIMIT, self.blocking.clone().acquire_owned()).await else {
            bail!(Unavailable, "nothing was written: the server has been busy for {WAIT_LIMIT:?}. Try again");
        };
        let shared = self.clone();
        let task = tokio::task::spawn_blocking(move || (crate::error::guard(|| work(&shared)), drop(turn)).0);
        task.await.map_err(|cause| error!(Internal, "{cause}"))?
    }
}

/// Dropping it stops it, and waits for the requests under way.
struct Server {
    settings: Settings,
    url: String,
    token: String,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// Returns the URL and the token. A second call with the same settings returns them again.
pub fn serve(lake: &Arc<OpenLake>, settings: Settings) -> Result<(String, String)> {
    let mut slot = lake.server.lock();
    if slot.is_none() {
        *slot = Some(Box::new(Server::start(lake, settings.clone())?));
    }
    match slot.as_ref().and_then(|server| server.downcast_ref::<Server>()) {
        Some(server) if server.settings == settings => Ok((server.url.clone(), server.token.clone())),
        _ => bail!(Invalid, "it is being served with other options: call lakefront_stop_serving first"),
    }
}

impl Server {
    fn start(lake: &Arc<OpenLake>, settings: Settings) -> Result<Self> {
        let (address, tls, token) = (settings.address()?, settings.tls()?, settings.token()?);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(std::thread::available_parallelism()?.get().min(MOST_WORKERS))
            .thread_name("lakefront-http")
            .thread_stack_size(host::STACK_BYTES)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(async { listen(address) }).context(|| format!("cannot listen on {address}"))?;
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        let shared = Arc::new(Shared {
            lake: lake.clone(),
            token: Token::new(&token),
            time_zone: settings.time_zone.clone(),
            budget: Arc::new(Semaphore::new(body::MOST_IN_FLIGHT)),
            blocking: Arc::new(Semaphore::new(MOST_BLOCKING)),
            health: health::Health::default(),
        });
        let (stop, stopped) = watch::channel(false);
        let thread = host::spawn("server", move || {
            runtime.block_on(connection::accept_until_stopped(listener, tls, shared, stopped));
            // A write whose client has left may still be under way.
            runtime.shutdown_timeout(WAIT_LIMIT);
        })?;
        Ok(Self { settings, url, token, stop, thread: Some(thread) })
    }
}

fn listen(address: std::net::SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another program take the port over.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(ACCEPT_QUEUE)
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        self.thread.take().map(JoinHandle::join);
    }
}
