//! Receiving a body, and decoding it, within the limits of size, memory and time.

use super::Shared;
use super::reply::Refusal;
use crate::error::{Reason, Result, error};
use crate::log::check_size;
use crate::write::{self, Body};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::{Request, StatusCode};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

/// The bytes of all bodies that are under way, as they were sent and decoded.
pub const MOST_IN_FLIGHT: usize = 256 << 20;
/// Checking a larger body would hold up the other requests of its thread.
const LIGHT_BYTES: usize = 256 << 10;
/// The longest that a body may stall. It must also keep up [`SLOWEST`] beyond that time.
const STALL: Duration = Duration::from_secs(10);
/// In bytes a second.
const SLOWEST: u32 = 8 << 10;
const DECODE_STEP: u64 = 1 << 20;
/// zstd's window is allocated as a frame's header says. At 8 MiB, this is what HTTP lets a client assume.
const ZSTD_WINDOW_LOG: u32 = 23;
const ARROW: &str = "application/vnd.apache.arrow.stream";

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

/// A request's share of [`MOST_IN_FLIGHT`], until it is dropped.
pub struct Room {
    budget: Arc<Semaphore>,
    taken: Option<OwnedSemaphorePermit>,
}

impl Room {
    fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(self.taken.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        let Ok(mut permit) = self.budget.clone().try_acquire_many_owned(more as u32) else {
            let cause = error!(Unavailable, "nothing was written: 256 MiB of requests are under way. Try again");
            return Err(cause.because(Reason::Full));
        };
        self.taken.take().into_iter().for_each(|earlier| permit.merge(earlier));
        self.taken = Some(permit);
        Ok(())
    }
}

pub struct Received {
    bytes: Vec<u8>,
    encoding: Encoding,
    is_arrow: bool,
    room: Room,
}

pub async fn receive(shared: &Shared, request: Request<Incoming>) -> Result<Received, Refusal> {
    let (head, mut body) = request.into_parts();
    let encodings: Vec<_> = head.headers.get_all(CONTENT_ENCODING).iter().map(|one| one.as_bytes()).collect();
    let encoding = match encodings.join(&b',').to_ascii_lowercase().as_slice() {
        b"" | b"identity" => Encoding::Identity,
        b"gzip" | b"x-gzip" => Encoding::Gzip,
        b"zstd" => Encoding::Zstd,
        _ => return Err(error!(Invalid, "Content-Encoding must be gzip or zstd, if it is given").into()),
    };
    let media_type = head.headers.get(CONTENT_TYPE).and_then(|header| header.to_str().ok()?.split(';').next());
    let is_arrow = media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case(ARROW));

    let declared = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
    let mut room = Room { budget: shared.budget.clone(), taken: None };
    check_size(declared).and_then(|()| room.grow_to(declared))?;
    let (mut bytes, mut deadline) = (Vec::with_capacity(declared), Instant::now() + STALL);
    let too_slow =
        |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "nothing was written: the body came too slowly".into());
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let frame = frame.map_err(|cause| error!(Invalid, "nothing was written: the body is cut short ({cause})"))?;
        let data = frame.into_data().unwrap_or_default();
        let size = bytes.len() + data.len();
        check_size(size).and_then(|()| if size > declared { room.grow_to(size) } else { Ok(()) })?;
        bytes.extend_from_slice(&data);
        if body.is_end_stream() {
            break;
        }
        deadline = (deadline + Duration::from_secs(data.len() as u64) / SLOWEST).min(Instant::now() + STALL);
    }
    Ok(Received { bytes, encoding, is_arrow, room })
}

impl Received {
    /// Whether it is sure to be little work.
    pub fn is_light(&self) -> bool {
        self.bytes.len() <= LIGHT_BYTES && self.encoding == Encoding::Identity && !self.is_arrow
    }

    /// Keep the room for as long as the body.
    pub fn decode(self) -> Result<(Body, Room)> {
        let Self { bytes, encoding, is_arrow, mut room } = self;
        let bytes = match encoding {
            Encoding::Identity => bytes,
            Encoding::Gzip => expand(flate2::bufread::MultiGzDecoder::new(&bytes[..]), "gzip", &mut room)?,
            Encoding::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(&bytes[..])?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                expand(decoder, "zstd with a window of at most 8 MiB", &mut room)?
            }
        };
        if !is_arrow {
            return Ok((Body::Json(bytes.into()), room));
        }
        let rows = write::from_arrow_stream(bytes.into())?;
        room.grow_to(rows.size())?;
        Ok((Body::Table(rows), room))
    }
}

fn expand(mut decoder: impl Read, format: &str, room: &mut Room) -> Result<Vec<u8>> {
    let (sent, mut bytes) = (room.taken.as_ref().map_or(0, OwnedSemaphorePermit::num_permits), Vec::new());
    let damaged = |cause| error!(Invalid, "the body is not {format}, as its Content-Encoding needs: {cause}");
    while decoder.by_ref().take(DECODE_STEP).read_to_end(&mut bytes).map_err(damaged)? > 0 {
        check_size(bytes.len())?;
        room.grow_to(sent + bytes.len())?;
    }
    Ok(bytes)
}
